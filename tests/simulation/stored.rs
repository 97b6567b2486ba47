//! Reads a node's hash, with no help from the library, for the checks and for the history.

use std::collections::BTreeMap;

use super::clock::MS;
use super::lists::{List, number_in};
use crate::testing::server::store::{Fields, Store};

pub(super) const HASH: &[u8] = b"redfence:node";

/// How many have had a seat before, and the incarnation that has it. The higher supersedes.
pub(super) type Epoch = (u64, String);

/// A node's own state, and the membership that it stores.
#[derive(Default, PartialEq)]
pub(super) struct Standing {
    pub(super) incarnation: String,
    pub(super) revision: u64,
    pub(super) state: String,
    pub(super) seat: Option<(u64, Epoch)>,
    /// The longest lease that it grants.
    pub(super) limit: i64,
    /// The least token that it offers.
    pub(super) floor: u64,
    pub(super) set: Option<String>,
    pub(super) version: u64,
    pub(super) members: List,
    /// The seats of those members.
    pub(super) seats: Vec<u64>,
    /// The members of the version before, and those that are proposed for the next.
    pub(super) former: List,
    pub(super) proposed: List,
    pub(super) epochs: BTreeMap<u64, Epoch>,
}

/// A lease record.
#[derive(Clone, PartialEq)]
pub(super) struct Record {
    pub(super) name: String,
    pub(super) owner: String,
    pub(super) tick: u64,
    pub(super) lease: i64,
    pub(super) token: u64,
}

fn fields(store: &Store) -> Option<&Fields> {
    store.fields(HASH).unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn number(word: &str) -> u64 {
    word.parse().unwrap_or_else(|_| panic!("a node has stored '{word}' for a number"))
}

impl Standing {
    /// What the node stores now, unless that is still this.
    pub(super) fn changed(&self, store: &Store) -> Option<Self> {
        let field = |name: &str| fields(store)?.get(name.as_bytes()).map(|it| text(it));
        let (incarnation, revision) = (field("incarnation").unwrap_or(""), field("revision"));
        let revision = revision.map_or(0, number);
        if (incarnation, revision) == (&self.incarnation, self.revision) {
            return None;
        }
        let seat = |(seat, count)| (number(seat), (number(count), incarnation.to_owned()));
        let mut read = Self {
            incarnation: incarnation.into(),
            revision,
            state: field("state").unwrap_or("").into(),
            seat: field("seat").and_then(|it| it.split_once(' ')).map(seat),
            limit: field("limit").map_or(0, number).cast_signed() * MS,
            floor: field("floor").map_or(0, number),
            ..Self::default()
        };
        let (mut is_proposal, one) = (false, |address| List::of([number_in(address)]));
        for line in field("membership").unwrap_or("").lines() {
            match *line.split(' ').collect::<Vec<_>>() {
                ["set", set, ..] => read.set = Some(set.into()),
                ["roster", version, _] => read.version = number(version),
                ["proposal", ..] => is_proposal = true,
                ["member", _, _, at] if is_proposal => read.proposed = read.proposed.with(one(at)),
                ["member", seat, _, at] => {
                    read.members = read.members.with(one(at));
                    read.seats.push(number(seat));
                }
                ["former", _, _, at] if !is_proposal => read.former = read.former.with(one(at)),
                ["epoch", seat, count, incarnation] => {
                    read.epochs.insert(number(seat), (number(count), incarnation.into()));
                }
                _ => {}
            }
        }
        Some(read)
    }

    pub(super) fn serves(&self) -> bool {
        self.state == "serving"
    }
}

/// The records of holders. Those that are kept for a minimum hold protect nobody, and are left out.
pub(super) fn records(store: &Store) -> Vec<Record> {
    let read = |(field, value): (&Vec<u8>, &Vec<u8>)| {
        let (_, name) = text(field).split_once('@')?;
        match *text(value).split(' ').collect::<Vec<_>>() {
            [owner, tick, lease, _, _, _, "held", _, _, _, token, ..] => Some(Record {
                name: name.into(),
                owner: owner.into(),
                tick: number(tick),
                lease: number(lease).cast_signed() * MS,
                token: number(token),
            }),
            _ => None,
        }
    };
    fields(store).into_iter().flatten().filter_map(read).collect()
}

/// A place among readers or permits whose owner's record does not name it, if there is one.
pub(super) fn stray_place(store: &Store) -> Option<String> {
    let fields = fields(store)?;
    let mut numbered = fields.range(b"0".to_vec()..b":".to_vec());
    numbered.find_map(|(field, owner)| {
        let (place, name) = text(field).split_once('@')?;
        let record = fields.get(format!("{}@{name}", text(owner)).as_bytes());
        let named = record.and_then(|it| text(it).split(' ').nth(11));
        (named != Some(place)).then(|| text(field).into())
    })
}

/// A key or a field that belongs to a lock or a waiter, if there is one.
pub(super) fn trace_of_a_lock(store: &Store) -> Option<String> {
    let key = store.keys.keys().find(|key| *key != HASH && !key.starts_with(b"redfence:client"));
    let field = || fields(store)?.keys().find(|field| field.contains(&b'@'));
    key.or_else(field).map(|it| text(it).into())
}

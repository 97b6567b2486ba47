//! Reads a node's keys, for the checks of the rules and for the history.

use super::clock::MS;
use super::lists::{ByList, List};
use super::workload::NAMES;
use crate::proto::token::slot;
use crate::testing::server::resp::Reply;
use crate::testing::server::store::{Store, Value};

pub(super) const MARKER: &[u8] = b"redfence:node";
/// The bytes of the marker that come before the marks.
const HEADER: usize = 2048;
/// Where the header has a list's digest, and then `sealed` or a challenge.
const SEAL: usize = 1984;
const PERMITS: &[u8] = b"rf:permits:";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Marker {
    #[default]
    Blank,
    New,
    Recovering,
    Founded,
}

#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub(super) id: Vec<u8>,
    pub(super) permit: Option<u32>,
}

#[derive(Default)]
pub(super) struct Lock {
    /// Each with the last millisecond of its lease on the node's clock.
    pub(super) holders: Vec<(Owner, i64)>,
    pub(super) mark: i64,
    /// How many permits are marked as taken.
    pub(super) taken: usize,
    /// Whether a key of the semaphore expires before the lease of one of its holders ends.
    pub(super) expires_early: bool,
    /// A leader's owner id, token and value, parted by spaces.
    pub(super) shown: Vec<u8>,
}

#[derive(Default, PartialEq)]
pub(super) struct Seal {
    pub(super) digest: Vec<u8>,
    /// `sealed`, or a challenge.
    pub(super) word: Vec<u8>,
}

#[derive(Default)]
pub(super) struct View {
    pub(super) marker: Marker,
    pub(super) seal: Seal,
    pub(super) floor: i64,
    /// When the quarantine that it has completed ended, by its clock.
    pub(super) served_until: i64,
    pub(super) locks: [Lock; NAMES.len()],
}

impl View {
    pub(super) fn of(store: &Store) -> Self {
        let Ok(Some(text)) = store.text(MARKER) else { return Self::default() };
        let word = |index| text.split(|&byte| byte == b' ').nth(index);
        let number = |index| str::from_utf8(word(index).unwrap()).unwrap().parse::<i64>().unwrap();
        let marker = match word(3) {
            Some(b"new") => Marker::New,
            Some(b"recovering") => Marker::Recovering,
            Some(b"founded") => Marker::Founded,
            _ => panic!("a marker in no known state: {}", text[..64].escape_ascii()),
        };
        let lock = |name| {
            let at = HEADER + 8 * slot(name) as usize;
            let text_of = |key: &str| store.text(key.as_bytes()).ok().flatten();
            let marks = text_of(name).and_then(|value| value.strip_prefix(PERMITS));
            let shown = text_of(&format!("redfence:leader:{name}"));
            Lock {
                taken: marks.into_iter().flatten().filter(|&&mark| mark == b'#').count(),
                expires_early: marks.is_some() && permits_expire_early(store, name),
                shown: shown.map_or(Vec::new(), |it| it.to_vec()),
                holders: holders(store, name),
                mark: i64::from_be_bytes(text[at..at + 8].try_into().unwrap()),
            }
        };
        let mut seal = text[SEAL..HEADER].split(|&byte| byte == b' ').map(<[u8]>::to_vec);
        Self {
            marker,
            seal: Seal { digest: seal.next().unwrap(), word: seal.next().unwrap() },
            floor: number(8),
            served_until: number(5) + number(7),
            locks: NAMES.map(lock),
        }
    }
}

/// What the answer to a probe says.
#[derive(Clone, Copy)]
pub(super) struct Shown {
    pub(super) serves: bool,
    /// Whether the probe has registered a view, and so was told of the seal.
    pub(super) registers: bool,
    /// For each list that is among the views, how long it will stay there by the node's clock.
    pub(super) left: ByList<Option<i64>>,
}

impl Shown {
    /// `None` for the reply of another script.
    pub(super) fn of(reply: &Reply, lists: &[List]) -> Option<Self> {
        let Reply::Array(items) = reply else { return None };
        let [
            Reply::Bulk(_),
            ..,
            Reply::Bulk(seal),
            Reply::Bulk(standing),
            _,
            _,
            Reply::Array(views),
        ] = &items[..]
        else {
            return None;
        };
        let mut shown = Self {
            serves: standing == b"serves",
            registers: !seal.is_empty(),
            left: ByList::default(),
        };
        for view in &views[1..] {
            let Reply::Array(fields) = view else { panic!("a view that is no array: {view}") };
            let [Reply::Bulk(text), Reply::Int(left), ..] = &fields[..] else {
                panic!("a view of no known form: {view}")
            };
            // After `max_ttl`, a word for each node, which begins with its address, as in `n3:6379`.
            let members = text.split(|&byte| byte == b' ').skip(1);
            let nodes = List::of(members.map(|word| usize::from(word[1] - b'0')));
            let list = lists.iter().position(|list| *list == nodes).expect("a list of the plan");
            shown.left[list] = shown.left[list].max(Some(left * MS));
        }
        Some(shown)
    }
}

fn holders(store: &Store, name: &str) -> Vec<(Owner, i64)> {
    let Some(entry) = store.keys.get(name.as_bytes()) else { return Vec::new() };
    let last = entry.expires.expect("a lock's key expires");
    let members = |set| {
        let scores = store.scores(format!("redfence:{set}:{name}").as_bytes()).unwrap();
        scores.into_iter().flatten().map(|(id, &score)| (id, score as i64))
    };
    // A member of a set has lapsed in the millisecond of its `end`.
    let holder =
        |id: &Vec<u8>, permit, end: i64| (Owner { id: id.clone(), permit }, last.min(end - 1));
    match &entry.value {
        Value::Text(value) if value.starts_with(PERMITS) => members("permits")
            .map(|(id, score)| holder(id, Some((score % 1024) as u32), score / 1024))
            .collect(),
        Value::Text(id) if id != b"rf:shared" => vec![holder(id, None, i64::MAX)],
        _ => members("readers").map(|(id, end)| holder(id, None, end)).collect(),
    }
}

fn permits_expire_early(store: &Store, name: &str) -> bool {
    let set = format!("redfence:permits:{name}");
    let scores = store.scores(set.as_bytes()).unwrap().into_iter().flatten();
    let last = scores.map(|(_, &score)| score as i64 / 1024 - 1).max();
    [name, &set].iter().any(|key| store.keys.get(key.as_bytes()).and_then(|it| it.expires) < last)
}

pub(super) fn has_tail(store: &Store, name: &str) -> bool {
    store.keys.contains_key(format!("redfence:tickets:{name}").as_bytes())
}

/// Whether the key is a client's record or its view, which last for as long as the client runs.
pub(super) fn is_registration(key: &[u8]) -> bool {
    key.starts_with(b"redfence:client:") || key.starts_with(b"redfence:view")
}

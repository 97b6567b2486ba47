//! Lease records and clients' records, as the nodes report them. `lua/locks/record.lua` has the
//! format. Anybody with access to a node may have written them, so every text is cut to a limit.

use crate::proto::watch::Progress;
use crate::resp;
use crate::token::FencingToken;
use percent_encoding::percent_decode_str;
use redis::Value;
use std::fmt;
use std::time::{Duration, SystemTime};

const OWNER_DIGITS: usize = 32;
/// How many of an owner id's leading digits are its client's id.
pub(super) const CLIENT_DIGITS: usize = 20;
/// The most bytes of a host name, a version, a label or a note.
pub(crate) const LONGEST_TEXT: usize = 256;
/// The most bytes of a leader's value.
pub(crate) const LONGEST_VALUE: usize = 4096;

/// `rf:` and 32 hex digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OwnerId(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldState {
    Held,
    /// Its renewals fail.
    Revoked,
    /// It has ended, and keeps the name for its minimum hold.
    Kept,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredHold {
    pub(crate) owner: OwnerId,
    pub(crate) progress: Progress,
    pub(crate) lease: Duration,
    /// What is left of the lease by the node's clock, or zero once it should be over.
    pub(crate) time_left: Duration,
    /// The time since the grant, by the node's clock.
    pub(crate) held_for: Duration,
    pub(crate) state: HoldState,
    pub(crate) is_shared: bool,
    /// The token, or this node's offer for it.
    pub(crate) token: Option<FencingToken>,
    pub(crate) permit: Option<u32>,
    pub(crate) note: Option<String>,
    /// The value that observers see, if the holder is a leader.
    pub(crate) value: Option<String>,
    pub(crate) client: StoredClient,
}

/// A client's record. A field is `None` if the client does not share it, and all are once the
/// client has stopped.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StoredClient {
    pub(crate) host: Option<String>,
    pub(crate) pid: Option<u32>,
    pub(crate) version: Option<String>,
    pub(crate) started: Option<SystemTime>,
    pub(crate) label: Option<String>,
}

impl OwnerId {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("rf:")?;
        (digits.len() == OWNER_DIGITS && digits.bytes().all(|it| it.is_ascii_hexdigit()))
            .then(|| Self(text.to_owned()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The id of its client.
    pub(crate) fn client(&self) -> &str {
        self.0.get("rf:".len().."rf:".len() + CLIENT_DIGITS).unwrap_or_default()
    }
}

impl StoredHold {
    /// A key that has outlived its record, as across a restart. It ends by the node's clock.
    pub(crate) fn of_key(owner: OwnerId, time_left: Duration) -> Self {
        let (progress, lease, held_for, is_shared, token, permit, note, value, client) =
            Default::default();
        let state = HoldState::Held;
        Self {
            owner,
            progress,
            lease,
            time_left,
            held_for,
            state,
            is_shared,
            token,
            permit,
            note,
            value,
            client,
        }
    }

    /// `time` is the node's, in microseconds.
    pub(super) fn read(record: &Value, time: u64) -> Option<Self> {
        let text = String::from_utf8_lossy(resp::bytes(record)?);
        let fields: Vec<_> = text.splitn(15, ' ').collect();
        let [
            owner,
            tick,
            lease,
            ends,
            watched,
            watched_tick,
            state,
            kind,
            since,
            _keep,
            token,
            place,
            _won,
            note,
            value,
        ] = *fields
        else {
            return None;
        };
        let millis = |field: &str| field.parse().ok().map(Duration::from_millis);
        let now = Duration::from_millis(time / 1000);
        Some(Self {
            owner: OwnerId::parse(owner)?,
            progress: Progress {
                began: tick.parse().ok()?,
                stored: millis(watched)?,
                stored_at: watched_tick.parse().ok()?,
            },
            lease: millis(lease)?,
            time_left: millis(ends)?.saturating_sub(now),
            held_for: now.saturating_sub(millis(since)?),
            state: match state {
                "held" => HoldState::Held,
                "revoked" => HoldState::Revoked,
                _ => HoldState::Kept,
            },
            is_shared: kind == "s",
            token: token.parse().ok().filter(|_| token != "0"),
            permit: place.parse().ok().filter(|_| kind == "p"),
            note: text_field(&percent_decode_str(note).decode_utf8_lossy()),
            value: value.strip_prefix('=').map(|value| cut(value, LONGEST_VALUE)),
            client: StoredClient::default(),
        })
    }
}

/// The holder, on one line and with its texts escaped.
impl fmt::Display for StoredHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = [
            self.client.host.as_ref().map(|host| format!("host {host:?}")),
            self.client.pid.map(|pid| format!("pid {pid}")),
            self.client.label.as_ref().map(|label| format!("label {label:?}")),
            self.note.as_ref().map(|note| format!("note {note:?}")),
            Some(match self.state {
                HoldState::Held => format!("held for {:.1?}", self.held_for),
                HoldState::Revoked => "revoked".to_owned(),
                HoldState::Kept => "released, in its minimum hold".to_owned(),
            }),
        ];
        let known: Vec<_> = known.into_iter().flatten().collect();
        write!(f, "{} ({})", self.owner.as_str(), known.join(", "))
    }
}

impl StoredClient {
    /// `fields` are the host, the process id, the version, the start time and the label.
    pub(super) fn read(fields: &[Value]) -> Self {
        let field = |at: usize| text_field(&resp::text(fields.get(at)?)?);
        let since_epoch =
            |micros| SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros));
        Self {
            host: field(0),
            pid: field(1).and_then(|it| it.parse().ok()),
            version: field(2),
            started: field(3).and_then(|it| since_epoch(it.parse().ok()?)),
            label: field(4),
        }
    }

    /// Reads a list of clients. Each is its id, followed by the fields that `read` takes.
    pub(super) fn read_all(clients: &Value) -> Option<Vec<(String, Self)>> {
        let Value::Array(clients) = clients else { return None };
        let client = |entry: &Value| {
            let Value::Array(entry) = entry else { return None };
            let (id, fields) = entry.split_first()?;
            Some((resp::printable(&resp::text(id)?), Self::read(fields)))
        };
        clients.iter().map(client).collect()
    }
}

fn text_field(text: &str) -> Option<String> {
    Some(cut(text, LONGEST_TEXT)).filter(|text| !text.is_empty())
}

fn cut(text: &str, longest: usize) -> String {
    (0..=longest.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default().into()
}

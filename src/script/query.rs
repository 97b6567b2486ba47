//! The ops of operators, observers and the sweep, and what they find. Most are in
//! `lua/locks/operator.lua`.

use super::ownership::Leadership;
use super::record::{CLIENT_DIGITS, HoldState, OwnerId, StoredClient, StoredHold};
use super::spec::{LockSpec, Mode};
use crate::error::Result;
use crate::resp::{self, Args};
use redis::Value;
use std::sync::Arc;
use std::time::Duration;

/// How many fields of the node's hash one `HSCAN` step reads. That takes a millisecond or two.
const STEP: u64 = 200;

#[derive(Debug)]
pub(crate) enum Query {
    /// Reads a name's state, with at most this many holders and this many waiters.
    Inspect(Arc<LockSpec>, u64),
    /// One step of a walk over the held names. If `ranks` is above 0, the step returns only that
    /// many names that have been held longest, and that many with the longest queues.
    Scan { filter: Arc<NameFilter>, cursor: u64, ranks: u64 },
    /// An operator's unlock of this owner's hold, or with `None` of every hold on the name.
    Unlock(Arc<LockSpec>, Unlocking, Option<OwnerId>),
    /// Asks who leads an election.
    Observe(Arc<LockSpec>),
    /// One step of the sweep for dead holders' records. It finds those whose lease is over by the
    /// node's clock, and those last renewed at or before `old_tick`.
    Sweep { cursor: u64, old_tick: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unlocking {
    /// A dry run: answers as `End` and `Revoke` would, and changes nothing.
    Look,
    End,
    Revoke,
}

#[derive(Clone, Debug)]
pub(crate) enum Finding {
    Key(KeyState),
    /// The names that one step found, and the cursor of the next step, or 0 after the last.
    Names(Vec<HeldName>, u64),
    /// The key is held by clients with this other prefix.
    Prefix(String),
    /// Who leads, and the rest of its lease.
    Leader(Leadership, Duration),
}

#[derive(Clone, Debug)]
pub(crate) struct HeldName {
    pub(crate) name: String,
    pub(crate) held_for: Duration,
    pub(crate) places: u64,
}

/// A name as one node has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyState {
    /// The start of the key's value, if there is a key.
    pub(crate) value: Option<String>,
    pub(crate) time_left: Option<Duration>,
    pub(crate) holds: Vec<StoredHold>,
    /// How many more holds there are.
    pub(crate) left_out: usize,
    pub(crate) waiters: Vec<StoredWaiter>,
    /// How many more places the queue has.
    pub(crate) more_waiters: usize,
    pub(crate) other_prefix: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredWaiter {
    /// The same for all callers of one client that wait for one lock.
    pub(crate) place: String,
    pub(crate) client: StoredClient,
    pub(crate) waiting_for: Duration,
    pub(crate) callers: usize,
}

/// The names that begin with some text.
#[derive(Debug)]
pub(crate) struct NameFilter {
    /// What an error message shows as the lock's name.
    pub(crate) spec: LockSpec,
    pattern: String,
}

impl NameFilter {
    pub(crate) fn new(prefix: &str, name_prefix: &str) -> Result<Self> {
        let name = if name_prefix.is_empty() { "*" } else { name_prefix };
        let spec = LockSpec::new(prefix, [name], Mode::Exclusive)?;
        let mut pattern = String::from('@');
        for c in prefix.chars().chain(name_prefix.chars()) {
            if matches!(c, '*' | '?' | '[' | ']' | '\\') {
                pattern.push('\\');
            }
            pattern.push(c);
        }
        Ok(Self { spec, pattern: pattern + "*" })
    }
}

impl Query {
    pub(super) fn spec(&self) -> Option<&LockSpec> {
        match self {
            Self::Inspect(spec, _) | Self::Unlock(spec, ..) | Self::Observe(spec) => Some(spec),
            Self::Scan { .. } | Self::Sweep { .. } => None,
        }
    }

    /// Whether the query needs a call that writes. A sweep changes no record, but only such a call
    /// returns a tick, which the client needs to watch the leases that it finds.
    pub(super) fn writes(&self) -> bool {
        matches!(self, Self::Unlock(_, Unlocking::End | Unlocking::Revoke, _) | Self::Sweep { .. })
    }

    /// Pushes its arguments, and returns its verb.
    pub(super) fn arguments(&self, args: &mut Args) -> &'static str {
        let (verb, _) = match self {
            Self::Inspect(_, most) => ("inspect", args.number(*most)),
            Self::Scan { filter, cursor, ranks } => {
                ("scan", args.number(*cursor).push(&filter.pattern).number(STEP).number(*ranks))
            }
            Self::Unlock(_, action, owner) => {
                args.push(match action {
                    Unlocking::Look => "look",
                    Unlocking::End => "end",
                    Unlocking::Revoke => "revoke",
                });
                ("unlock", args.push(owner.as_ref().map_or("", OwnerId::as_str)))
            }
            Self::Observe(_) => ("observe", args),
            Self::Sweep { cursor, old_tick } => {
                ("sweep", args.number(*cursor).number(STEP).number(*old_tick))
            }
        };
        verb
    }

    /// `time` is the node's, in microseconds.
    pub(super) fn read(&self, what: &[u8], details: &[Value], time: u64) -> Option<Finding> {
        let cursor = |value| resp::text(value)?.parse().ok();
        Some(match (self, what, details) {
            (Self::Inspect(..), b"seen", _) => Finding::Key(KeyState::read(details, time)?),
            (Self::Scan { .. }, b"names", [next, Value::Array(names)]) => {
                Finding::Names(names.iter().filter_map(HeldName::read).collect(), cursor(next)?)
            }
            (Self::Sweep { .. }, b"cursor", [next]) => Finding::Names(Vec::new(), cursor(next)?),
            (Self::Unlock(..), b"prefix", [prefix]) => Finding::Prefix(resp::text(prefix)?),
            (Self::Observe(_), b"leader", [token, left, value]) => {
                let (token, value) = (resp::text(token)?.parse().ok()?, resp::text(value)?.into());
                Finding::Leader(
                    Leadership { token, value },
                    Duration::from_millis(resp::natural(left)?),
                )
            }
            _ => return None,
        })
    }
}

impl HeldName {
    /// `None` for a name that no caller can have asked for.
    fn read(entry: &Value) -> Option<Self> {
        let Value::Array(fields) = entry else { return None };
        let [name, held_for, places] = fields.as_slice() else { return None };
        let name = str::from_utf8(resp::bytes(name)?).ok()?;
        LockSpec::new("", [name], Mode::Exclusive).ok()?;
        let held_for = Duration::from_millis(resp::natural(held_for)?);
        Some(Self { name: name.to_owned(), held_for, places: resp::natural(places)? })
    }
}

impl KeyState {
    fn read(details: &[Value], time: u64) -> Option<Self> {
        let [
            left,
            value,
            holders,
            Value::Array(holds),
            places,
            Value::Array(waiters),
            clients,
            Value::Array(prefix),
        ] = details
        else {
            return None;
        };
        let count = |value: &Value| usize::try_from(resp::natural(value)?).ok();
        let clients: std::collections::BTreeMap<_, _> =
            StoredClient::read_all(clients)?.into_iter().collect();
        let client = |id: &str| clients.get(id).cloned().unwrap_or_default();
        let hold = |record| {
            let hold = StoredHold::read(record, time)?;
            Some(StoredHold { client: client(hold.owner.client()), ..hold })
        };
        let waiter = |entry: &Value| {
            let Value::Array(fields) = entry else { return None };
            let [id, ticket, callers, lock] = fields.as_slice() else { return None };
            let client_id = resp::text(id)?.get(..CLIENT_DIGITS)?.to_owned();
            let waiting_for = Duration::from_micros(time.saturating_sub(resp::natural(ticket)?));
            Some(StoredWaiter {
                client: client(&client_id),
                place: client_id + &resp::text(lock)?,
                waiting_for,
                callers: count(callers)?,
            })
        };
        let value = resp::text(value).filter(|_| *left != Value::Int(-2));
        let time_left = resp::natural(left).map(Duration::from_millis);
        let bare_key =
            value.as_deref().and_then(OwnerId::parse).zip(time_left).filter(|_| holds.is_empty());
        // The record of a minimum hold stays on the node for a while after its end, but holds
        // nothing.
        let is_over = |it: &StoredHold| it.state == HoldState::Kept && it.time_left.is_zero();
        let stored = holds.iter().filter_map(hold).filter(|it| !is_over(it));
        Some(Self {
            holds: stored
                .chain(bare_key.map(|(owner, left)| StoredHold::of_key(owner, left)))
                .collect(),
            value,
            time_left,
            left_out: count(holders)?.saturating_sub(holds.len()),
            waiters: waiters.iter().filter_map(waiter).collect(),
            more_waiters: count(places)?.saturating_sub(waiters.len()),
            other_prefix: prefix.first().and_then(resp::text),
        })
    }
}

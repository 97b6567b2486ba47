//! Who holds a lock, put together from what each node has.

use crate::proto::quorum::Quorum;
use crate::script::query::KeyState;
use crate::script::record::{HoldState, StoredHold};
use crate::token::FencingToken;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

/// One holder of a lock, from [`Inspection::holders`](crate::Inspection::holders).
///
/// The host, process id, label, version and start come from a record that each client keeps on the
/// nodes. They are `None` once that client has shut down. The texts are whatever was written to the
/// nodes, cut to 256 bytes, so escape them before printing. `Display` and `Debug` escape them for
/// you.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// let client = redfence::Client::builder(nodes.urls()).label("billing").build()?;
/// # client.init().await?;
/// let guard = client.mutex("order:42").lock().await?;
///
/// let seen = client.inspect("order:42").await?;
/// let holder = &seen.holders()[0];
/// assert_eq!((holder.label(), holder.pid()), (Some("billing"), Some(std::process::id())));
/// println!("held by {holder}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct HolderInfo {
    owner: String,
    host: Option<String>,
    pid: Option<u32>,
    label: Option<String>,
    version: Option<String>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "client_started_ms", serialize_with = "super::units::epoch_millis")
    )]
    client_started: Option<SystemTime>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "time_left_ms", serialize_with = "super::units::millis")
    )]
    time_left: Option<Duration>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "held_for_ms", serialize_with = "super::units::millis")
    )]
    held_for: Duration,
    min_hold: bool,
    revoked: bool,
    permit: Option<u32>,
    token: Option<FencingToken>,
    note: Option<String>,
    value: Option<String>,
    /// What `Display` shows.
    #[cfg_attr(feature = "serde", serde(skip))]
    text: String,
}

impl HolderInfo {
    /// The id that [`force_unlock_if`](crate::Client::force_unlock_if) takes. It is new for each
    /// acquisition, except that readers who arrive together in one client share one.
    pub fn owner_id(&self) -> &str {
        &self.owner
    }

    /// The name of the client's machine.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The client's process id on that machine.
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// The client's [`label`](crate::ClientBuilder::label).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// The client's version of redfence. It is `None` if the client has no record.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// When the client started, by a node's clock.
    pub fn client_started(&self) -> Option<SystemTime> {
        self.client_started
    }

    /// How long it has had the lock, by the nodes' clocks.
    pub fn held_for(&self) -> Duration {
        self.held_for
    }

    /// The note that the holder gave to [`with_note`](crate::Mutex::with_note).
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    /// Whether an operator has [revoked](crate::Client::revoke) this hold, so that it cannot be
    /// renewed and ends with its lease.
    pub fn is_revoked(&self) -> bool {
        self.revoked
    }

    /// How much of the lease is left, by the nodes' clocks. Zero means that the holder has stopped
    /// renewing. The name is then free once some client has timed a whole lease on its own clock.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// Whether it has released the lock, and only keeps the name taken for its minimum hold.
    pub fn is_min_hold(&self) -> bool {
        self.min_hold
    }

    /// The number of its permit, if the lock is a semaphore.
    pub fn permit(&self) -> Option<u32> {
        self.permit
    }

    /// Its fencing token.
    pub fn token(&self) -> Option<FencingToken> {
        self.token
    }

    /// The value that it campaigned with, if it is a leader: up to 4 KiB.
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// The holders that may have a quorum, ordered by permit and owner id.
    ///
    /// `states` has each node's answer, or `None` if it gave none. A node that gave none, or that
    /// cut its list of holds short, may have any hold, so it counts for every holder.
    pub(super) fn gather(states: &[Option<&KeyState>], quorum: Quorum) -> Vec<Self> {
        let mut copies: BTreeMap<_, Vec<(&KeyState, &StoredHold)>> = BTreeMap::new();
        for state in states.iter().flatten() {
            for hold in &state.holds {
                copies.entry((hold.permit, &hold.owner)).or_default().push((state, hold));
            }
        }
        let complete = states.iter().flatten().filter(|state| state.left_out == 0).count();
        let unsure = quorum.members().saturating_sub(complete);
        let may_hold = |copies: &Vec<(&KeyState, _)>| {
            unsure + copies.iter().filter(|(state, _)| state.left_out == 0).count()
                >= quorum.needed()
        };
        let holds = copies
            .into_values()
            .filter(may_hold)
            .map(|it| it.into_iter().map(|(_, hold)| hold).collect());
        holds.filter_map(|copies: Vec<_>| Self::of(&copies, quorum)).collect()
    }

    /// Merges the nodes' copies of one hold. A slow node may still store its own offer instead of
    /// the final token, so the token that most copies have is preferred.
    fn of(copies: &[&StoredHold], quorum: Quorum) -> Option<Self> {
        let votes = |hold: &&&StoredHold| {
            let alike = copies.iter().filter(|other| other.token == hold.token).count();
            (hold.value.is_some(), alike, hold.client.version.is_some(), hold.token)
        };
        let hold = (*copies.iter().max_by_key(votes)?).clone();
        Some(Self {
            text: hold.to_string(),
            owner: hold.owner.as_str().to_owned(),
            host: hold.client.host,
            pid: hold.client.pid,
            label: hold.client.label,
            version: hold.client.version,
            client_started: hold.client.started,
            time_left: lasts_on_quorum(copies.iter().map(|it| Some(it.time_left)), quorum),
            held_for: hold.held_for,
            min_hold: hold.state == HoldState::Kept,
            revoked: hold.state == HoldState::Revoked,
            permit: hold.permit,
            token: hold.token,
            note: hold.note,
            value: hold.value,
        })
    }
}

/// How long a quorum keeps a key, given the time that each node has left. If fewer than a quorum
/// are known to have the key, it is the shortest of their times. `None` stands for no expiry.
pub(super) fn lasts_on_quorum(
    leases: impl Iterator<Item = Option<Duration>>,
    quorum: Quorum,
) -> Option<Duration> {
    let mut leases: Vec<_> = leases.collect();
    leases.sort_by_key(|left| std::cmp::Reverse(left.unwrap_or(Duration::MAX)));
    leases.into_iter().take(quorum.needed()).next_back().flatten()
}

/// The owner id and what is known of its client, on one line and escaped.
impl fmt::Display for HolderInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `nodes` has a word for each node. Each digit in it is an owner that has a hold there, `-` is
    /// no hold, `+` marks a list that was cut short, and `?` is no answer. Leases have 1 s left on
    /// the first node, 2 s on the second, and so on.
    fn gather(nodes: &str) -> Vec<(char, u64)> {
        let state = |(node, seconds): (&str, u64)| {
            let hold = |digit: char| {
                let owner = crate::script::record::OwnerId::parse(&format!("rf:{digit:0>32}"));
                StoredHold::of_key(owner.unwrap(), Duration::from_secs(seconds))
            };
            let holds = node.chars().filter(char::is_ascii_digit).map(hold).collect();
            let left_out = node.matches('+').count();
            (node != "?").then_some(KeyState { holds, left_out, ..KeyState::default() })
        };
        let states: Vec<_> = nodes.split(' ').zip(1..).map(state).collect();
        let holders = HolderInfo::gather(
            &states.iter().map(Option::as_ref).collect::<Vec<_>>(),
            Quorum::of(3),
        );
        let digit = |holder: &HolderInfo| holder.owner_id().chars().last().unwrap();
        holders.iter().map(|it| (digit(it), it.time_left().unwrap().as_secs())).collect()
    }

    #[test]
    fn a_holder_needs_a_quorum_and_has_the_lease_that_a_quorum_has() {
        assert_eq!(gather("1 1 1"), [('1', 2)]);
        assert_eq!(gather("1 2 1"), [('1', 1)]);
        assert_eq!(gather("1 2 -"), []);
        assert_eq!(gather("12 23 14"), [('1', 1), ('2', 1)]);
    }

    #[test]
    fn what_is_unknown_counts_for_a_holder_but_only_once() {
        assert_eq!(gather("1 - ?"), [('1', 1)]);
        assert_eq!(gather("1+ - -"), []);
        assert_eq!(gather("1+ 2+ -"), [('1', 1), ('2', 2)]);
    }
}

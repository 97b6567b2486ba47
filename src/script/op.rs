//! What a node can be asked, and what it answers.

use super::LockSpec;
use super::election::Leadership;
use super::query::{Finding, Query};
use super::succession::Step;
use crate::proto::Moment;
use crate::proto::founding::Marker;
use crate::proto::quorum::Vote;
use crate::proto::retry::{Look, Refusal};
use crate::resp::NodeError;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How an owner id ends once its holder has released, and only its minimum hold keeps the name.
/// No attempt has such an id, so no late renewal, heal or release applies to it.
pub(crate) const MIN_HOLD_SUFFIX: &str = "ffffffffffff";

/// One owner id and the keys that it is for: an attempt and, if that wins, the hold.
#[derive(Debug)]
pub(crate) struct Ownership {
    pub(crate) spec: Arc<LockSpec>,
    /// The lock's value: `rf:` and 32 hex digits.
    pub(super) id: [u8; 35],
    /// The id whose keys it takes over, in a hand-off or a downgrade.
    pub(crate) former: std::sync::OnceLock<Arc<Self>>,
    /// The attempt, and each hold that came of it. Readers who arrive together share one attempt.
    users: AtomicU32,
    /// The nodes that may have the key, as a bit mask: it was sent there, and not refused.
    reached: AtomicU64,
    /// Those that were sent a heal, which may set the key although the take before it is refused.
    healed: AtomicU64,
    /// Those that have answered the take with a permit.
    permitted: AtomicU64,
    /// The latest end of a minimum hold among its holds that have ended, in microseconds, or 0.
    retained: AtomicU64,
    /// The number of a semaphore's permit, once it is won.
    pub(crate) permit: OnceLock<u16>,
    /// What a candidate shows, once it has won.
    pub(crate) leader: OnceLock<Box<Leadership>>,
}

impl Ownership {
    pub(crate) fn new(spec: Arc<LockSpec>, number: u128) -> Self {
        let mut id = *b"rf:00000000000000000000000000000000";
        for (place, digit) in id.iter_mut().rev().take(32).enumerate() {
            let value = (number >> (4 * place)) as u8 & 15;
            *digit = if value < 10 { b'0' + value } else { b'a' + value - 10 };
        }
        let (former, reached, healed, permitted, retained, permit, leader) = Default::default();
        let users = 1.into();
        Self { spec, id, former, users, reached, healed, permitted, retained, permit, leader }
    }

    pub(crate) fn id(&self) -> &str {
        std::str::from_utf8(&self.id).unwrap_or_default()
    }

    pub(crate) fn number(&self) -> u128 {
        u128::from_str_radix(self.id().trim_start_matches("rf:"), 16).unwrap_or_default()
    }

    /// Has the release leave the name taken until `end`.
    pub(crate) fn retain_until(&self, end: Moment) {
        self.retained.fetch_max(end.as_micros(), SeqCst);
    }

    pub(crate) fn retained_until(&self) -> Option<Moment> {
        Some(self.retained.load(SeqCst)).filter(|it| *it > 0).map(Moment::from_micros)
    }

    /// The id that has the keys for the rest of a minimum hold.
    pub(super) fn heir(&self) -> String {
        let client = self.id().get(..self.id.len() - MIN_HOLD_SUFFIX.len());
        [client.unwrap_or_default(), MIN_HOLD_SUFFIX].concat()
    }

    /// Only a user may add another.
    pub(crate) fn add_user(&self) {
        self.users.fetch_add(1, SeqCst);
    }

    /// Returns whether that was the last, who must send the release. Nothing else is sent after it.
    pub(crate) fn remove_user(&self) -> bool {
        self.users.fetch_sub(1, SeqCst) == 1
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.users.load(SeqCst) == 0
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached.load(SeqCst) | self.healed.load(SeqCst)
    }

    /// The nodes that were sent the take, and have neither refused it nor needed a heal.
    pub(crate) fn granted(&self) -> u64 {
        self.reached.load(SeqCst) & !self.healed.load(SeqCst)
    }

    pub(crate) fn gave_permit(&self, node: usize) -> bool {
        self.permitted.load(SeqCst) & 1 << node != 0
    }

    pub(crate) fn set_gave_permit(&self, node: usize) {
        self.permitted.fetch_or(1 << node, SeqCst);
    }

    pub(crate) fn set_healed(&self, node: usize) {
        self.healed.fetch_or(1 << node, SeqCst);
    }

    pub(crate) fn set_reached(&self, node: usize, reached: bool) {
        if reached {
            self.reached.fetch_or(1 << node, SeqCst);
        } else {
            self.reached.fetch_and(!(1 << node), SeqCst);
        }
    }
}

/// The one entry that a local queue has in a node's queue: at a ticket, or to be removed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueEntry {
    pub(crate) queue: u64,
    pub(crate) ticket: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// Sets the keys, if they are free and nobody waits ahead.
    Take {
        ownership: Arc<Ownership>,
        ttl: Duration,
        proposal: u64,
        /// Without a ticket, the take yields to every waiter.
        entry: Option<QueueEntry>,
        look: Look,
    },
    /// Takes over the keys of the ownership's former id.
    Succeed {
        ownership: Arc<Ownership>,
        ttl: Duration,
        step: Step,
    },
    /// Raises the marks, where the keys are still this owner's.
    Raise {
        ownership: Arc<Ownership>,
        token: u64,
    },
    Renew {
        ownership: Arc<Ownership>,
        ttl: Duration,
    },
    /// Sets the keys of a lock that is held on a node that lacks them.
    Heal {
        ownership: Arc<Ownership>,
        ttl: Duration,
        token: u64,
        /// An entry to remove in the same step.
        entry: Option<QueueEntry>,
    },
    /// Deletes the keys, where they are this owner's, and wakes the next waiter.
    Release {
        ownership: Arc<Ownership>,
        /// What to raise the marks to, if some may be lower.
        token: Option<u64>,
        /// An entry to move in the same step.
        entry: Option<QueueEntry>,
        /// It gives back what a failed attempt was granted: to the hand-off, if that was an adopter's.
        partial: bool,
        /// When the keys are gone anyway, so that a node that is out need not be told.
        expires: Moment,
    },
    Requeue {
        spec: Arc<LockSpec>,
        entry: QueueEntry,
    },
    Query(Arc<Query>),
    /// Asks who leads an election.
    Observe(Arc<LockSpec>),
    /// Answered once everything before it has been.
    Barrier,
}

impl Op {
    /// Whether the op means nothing on a node in quarantine.
    pub(crate) fn needs_service(&self) -> bool {
        !matches!(self, Self::Release { .. } | Self::Query(_) | Self::Observe(_) | Self::Barrier)
    }

    pub(crate) fn is_release(&self) -> bool {
        matches!(self, Self::Release { .. })
    }

    /// Whether it is the take of a waiter in the tail of a long queue.
    pub(crate) fn is_far_look(&self) -> bool {
        matches!(self, Self::Take { look, .. } if look.is_far)
    }

    pub(crate) fn spec(&self) -> Option<&LockSpec> {
        match self {
            Self::Requeue { spec, .. } | Self::Observe(spec) => Some(spec),
            Self::Query(query) => Some(query.spec()),
            _ => self.ownership().map(|ownership| &*ownership.spec),
        }
    }

    pub(crate) fn ownership(&self) -> Option<&Ownership> {
        match self {
            Self::Take { ownership, .. }
            | Self::Succeed { ownership, .. }
            | Self::Raise { ownership, .. }
            | Self::Renew { ownership, .. }
            | Self::Heal { ownership, .. }
            | Self::Release { ownership, .. } => Some(ownership),
            _ => None,
        }
    }

    pub(super) fn entry(&self) -> Option<QueueEntry> {
        match *self {
            Self::Take { entry, .. } | Self::Heal { entry, .. } | Self::Release { entry, .. } => {
                entry
            }
            Self::Requeue { entry, .. } => Some(entry),
            _ => None,
        }
    }
}

impl AsRef<Self> for Op {
    fn as_ref(&self) -> &Self {
        self
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Answer {
    #[default]
    Pending,
    Failed(NodeError),
    /// A grant, with its offer.
    Granted(u64),
    /// A grant of one of a semaphore's permits. It is no vote, until it is known which is meant.
    Permit {
        number: u16,
        offer: u64,
    },
    Refused(Refusal),
    /// The op took effect; for a renewal or a raise, the key is this owner's.
    Done,
    /// Nobody has the key.
    Free,
    /// Somebody else has the key.
    Other,
    Seen(Box<Finding>),
    /// Who leads, and the rest of its lease.
    Led(Box<(Leadership, Duration)>),
    Probed(Box<Marker>),
}

impl Answer {
    pub(crate) fn vote(&self) -> Vote {
        match self {
            Self::Pending => Vote::Pending,
            Self::Failed(_) | Self::Permit { .. } | Self::Led(_) => Vote::Silent,
            Self::Granted(_) | Self::Done | Self::Seen(_) | Self::Probed(_) => Vote::Yes,
            Self::Refused(refusal) => Vote::No(refusal.holder),
            Self::Free | Self::Other => Vote::No(0),
        }
    }

    pub(crate) fn offer(&self) -> Option<u64> {
        match self {
            Self::Granted(offer) => Some(*offer),
            _ => None,
        }
    }

    pub(crate) fn permit(&self) -> Option<u16> {
        match self {
            Self::Permit { number, .. } => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused(refusal) => Some(*refusal),
            _ => None,
        }
    }

    pub(crate) fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }
}

#[cfg(test)]
pub(crate) mod samples {
    use super::*;
    use crate::script::Mode;

    pub(crate) const TTL: Duration = Duration::from_secs(1);

    pub(crate) fn ownership(name: &str) -> Arc<Ownership> {
        ownership_as(name, Mode::Exclusive)
    }

    fn ownership_as(name: &str, mode: Mode) -> Arc<Ownership> {
        Arc::new(Ownership::new(Arc::new(LockSpec::new("", [name], mode).unwrap()), 1))
    }

    pub(crate) fn take(name: &str, proposal: u64) -> Op {
        take_as(name, Mode::Exclusive, proposal)
    }

    pub(crate) fn take_as(name: &str, mode: Mode, proposal: u64) -> Op {
        Op::Take {
            ownership: ownership_as(name, mode),
            ttl: TTL,
            proposal,
            entry: None,
            look: Look::default(),
        }
    }

    pub(crate) fn renew(name: &str) -> Op {
        Op::Renew { ownership: ownership(name), ttl: TTL }
    }
}

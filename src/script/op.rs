//! What a node can be asked about locks, and what it answers.

use super::ownership::Ownership;
use super::query::{Finding, Query};
use super::record::StoredHold;
use super::spec::LockSpec;
use crate::proto::Moment;
use crate::proto::quorum::Vote;
use crate::proto::retry::Refusal;
use crate::proto::waiting::QueueEntry;
use crate::resp::NodeError;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) enum Op {
    /// Asks for the lock. The node grants it if all its names are free and nobody waits ahead.
    Take {
        ownership: Arc<Ownership>,
        ttl: Duration,
        proposal: u64,
        /// The permit to look at first.
        start: u16,
        /// The waiter's entry, and for how long the take stands in the queue if it is refused.
        /// Without one, the take yields to every waiter.
        waits: Option<(QueueEntry, Duration)>,
    },
    /// Moves the lock from `ownership.former` to this owner. With a proposal it makes a new token,
    /// and is answered as a take is. It must run at most once on a node, so it is never sent again
    /// if it may have run.
    Transfer {
        ownership: Arc<Ownership>,
        ttl: Duration,
        proposal: Option<u64>,
    },
    Renew {
        ownership: Arc<Ownership>,
        ttl: Duration,
        how: Renewing,
    },
    /// Ends the hold, where it is this owner's, and lets the next waiter in.
    Release {
        ownership: Arc<Ownership>,
        /// A waiter's queue entry, to put back or remove in the same step.
        entry: Option<QueueEntry>,
        /// Instead of freeing the lock, gives it back to the hand-off that this owner failed to
        /// adopt.
        undoes: bool,
        /// After this moment the release is dropped if the node is unreachable. The lease is over
        /// by then, so other clients will end the hold by watched time.
        expires: Moment,
    },
    /// Puts a waiter's entry into the node's queue, or removes it.
    Requeue {
        spec: Arc<LockSpec>,
        entry: QueueEntry,
    },
    Credit(Box<Credit>),
    Query(Arc<Query>),
    /// Answered once everything before it has been.
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Renewing {
    Plain,
    /// Also raises the token counters to this token.
    Confirm(u64),
    /// The same, and sets the keys on a node that lacks them.
    Repair(u64),
}

/// A client's report that it has watched so much of another owner's lease, which began at the tick
/// `began`. The node ends the hold if that is the whole lease, and otherwise stores the progress.
#[derive(Clone, Debug)]
pub(crate) struct Credit {
    pub(crate) spec: Arc<LockSpec>,
    pub(crate) owner: String,
    pub(crate) incarnation: u64,
    pub(crate) began: u64,
    pub(crate) watched: Duration,
}

impl Op {
    /// Whether the op means nothing on a node in quarantine.
    pub(crate) fn needs_service(&self) -> bool {
        match self {
            // Such a node may have forgotten the leader.
            Self::Query(query) => matches!(**query, Query::Observe(_)),
            _ => !matches!(self, Self::Release { .. } | Self::Barrier),
        }
    }

    /// Whether its answer is a vote.
    pub(crate) fn votes(&self) -> bool {
        matches!(self, Self::Take { .. } | Self::Transfer { .. } | Self::Renew { .. })
    }

    pub(crate) fn is_release(&self) -> bool {
        matches!(self, Self::Release { .. })
    }

    /// Whether it gives up keys, or a place in a queue.
    pub(crate) fn gives_up(&self) -> bool {
        self.is_release() || matches!(self, Self::Requeue { entry, .. } if entry.ticket.is_none())
    }

    pub(crate) fn ttl(&self) -> Option<Duration> {
        match *self {
            Self::Take { ttl, .. } | Self::Transfer { ttl, .. } | Self::Renew { ttl, .. } => {
                Some(ttl)
            }
            _ => None,
        }
    }

    pub(crate) fn spec(&self) -> Option<&LockSpec> {
        match self {
            Self::Requeue { spec, .. } => Some(spec),
            Self::Credit(credit) => Some(&credit.spec),
            Self::Query(query) => query.spec(),
            _ => self.ownership().map(|ownership| &*ownership.spec),
        }
    }

    pub(crate) fn ownership(&self) -> Option<&Arc<Ownership>> {
        match self {
            Self::Take { ownership, .. }
            | Self::Transfer { ownership, .. }
            | Self::Renew { ownership, .. }
            | Self::Release { ownership, .. } => Some(ownership),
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
    /// A grant of one of a semaphore's permits. Nodes may grant different ones, so it is no vote
    /// until the attempt has settled on a permit.
    Permit {
        number: u16,
        offer: u64,
    },
    /// A refusal, with the hold that is in the way if the node has named one.
    Refused(Box<(Refusal, Option<Arc<StoredHold>>)>),
    /// The op took effect; for a renewal, the keys are this owner's.
    Done,
    /// Nobody has the key. Probes and barriers also use it for a node that they did not ask.
    Free,
    /// Somebody else has the key.
    Other,
    Seen(Box<Finding>),
}

impl Answer {
    pub(crate) fn vote(&self) -> Vote {
        match self {
            Self::Pending => Vote::Pending,
            Self::Failed(_) | Self::Permit { .. } => Vote::Silent,
            Self::Granted(_) | Self::Done | Self::Seen(_) => Vote::Yes,
            Self::Refused(refused) => Vote::No(refused.0.holder),
            Self::Free | Self::Other => Vote::No(0),
        }
    }

    pub(crate) fn is_grant(&self) -> bool {
        matches!(self, Self::Granted(_) | Self::Permit { .. })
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
            Self::Refused(refused) => Some(refused.0),
            _ => None,
        }
    }

    /// Whether it is a refusal that a grant may yet follow.
    pub(crate) fn stands(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.stands)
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
        Arc::new(Ownership::new(Arc::new(LockSpec::new("", [name], Mode::Exclusive).unwrap()), 1))
    }

    pub(crate) fn take(name: &str, proposal: u64) -> Op {
        Op::Take { ownership: ownership(name), ttl: TTL, proposal, start: 0, waits: None }
    }

    pub(crate) fn renew(name: &str) -> Op {
        Op::Renew { ownership: ownership(name), ttl: TTL, how: Renewing::Plain }
    }
}

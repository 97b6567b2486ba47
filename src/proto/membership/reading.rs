//! What one node says of itself, and whose votes count.

use super::stored::{Epoch, Member, Membership};
use crate::proto::quorum::Quorum;
use std::sync::Arc;
use std::time::Duration;

/// How far a node is on its way to a vote. Within one incarnation it only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It has stored format 1. `in_use` says that clients of that format are still registered on
    /// it.
    Outdated {
        in_use: bool,
    },
    /// It is blank or has restarted, and has no new incarnation yet. A read-only client gives it
    /// none.
    Untouched,
    /// It has an incarnation, but no seat yet.
    Unseated,
    /// It has a seat, and is in quarantine.
    Seated,
    Serving,
}

/// A node's state, as a probe has read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub(crate) stage: Stage,
    pub(crate) incarnation: u64,
    /// Counts the changes of `membership` and `stage`.
    pub(crate) revision: u64,
    pub(crate) membership: Option<Arc<Membership>>,
    /// Its seat, and the `Epoch::count` under which it got it. While the node is unseated, these
    /// are left over from an earlier incarnation.
    pub(crate) seat: Option<(u64, u64)>,
    /// Its clock, in microseconds since the epoch.
    pub(crate) time: u64,
    /// Above all tokens that it knows of, or 0 if it knows of none.
    pub(crate) next_token: u64,
    /// How much of its quarantine clients have watched.
    pub(crate) watched: Duration,
    /// The longest quarantine that a client has asked for, to cover its own `max_ttl`.
    pub(crate) announced: Duration,
}

impl Reading {
    /// A node of which nothing is known but its stage.
    pub(crate) fn at(stage: Stage) -> Self {
        Self {
            stage,
            incarnation: 0,
            revision: 0,
            membership: None,
            seat: None,
            time: 0,
            next_token: 0,
            watched: Duration::ZERO,
            announced: Duration::ZERO,
        }
    }

    pub(crate) fn set(&self) -> Option<u64> {
        self.membership.as_ref().map(|it| it.set)
    }

    /// Whether its data names this member's seat, perhaps from an earlier incarnation.
    pub(super) fn had(&self, member: &Member) -> bool {
        self.seat.is_some_and(|(seat, _)| seat == member.seat)
    }

    /// The identity under which the node votes, if it has a seat.
    pub(crate) fn voter(&self) -> Option<Voter> {
        let (membership, (seat, count)) = (self.membership.as_ref()?, self.seat?);
        matches!(self.stage, Stage::Seated | Stage::Serving).then_some(Voter {
            set: membership.set,
            version: membership.roster.version,
            seat,
            epoch: Epoch { count, incarnation: self.incarnation },
        })
    }
}

/// Who gave a vote, and under which version of the list of members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Voter {
    pub(crate) set: u64,
    pub(crate) version: u64,
    pub(crate) seat: u64,
    pub(crate) epoch: Epoch,
}

/// The voters whose votes count, by the latest membership that the client knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Electorate {
    voters: Vec<Voter>,
    pub(crate) quorum: Quorum,
}

impl Electorate {
    /// Where no set is known nobody votes, and a question needs a majority of the `listed` nodes.
    pub(crate) fn of(known: Option<&Membership>, listed: usize) -> Self {
        let Some(known) = known else {
            return Self { voters: Vec::new(), quorum: Quorum::of(listed) };
        };
        let (set, version) = (known.set, known.roster.version);
        let members = known.roster.members.iter();
        let voters =
            members.map(|it| Voter { set, version, seat: it.seat, epoch: known.epoch(it) });
        Self { voters: voters.collect(), quorum: known.roster.quorum() }
    }

    /// Whether this voter's vote counts. That of a member with an older version of the list does
    /// not, since such a member may grant leases that outlast the present quarantine.
    pub(crate) fn admits(&self, voter: &Voter) -> bool {
        self.voters.contains(voter)
    }
}

//! What a failed attempt showed.

use crate::error::Error;
use crate::proto::Moment;
use crate::proto::quorum::{Vote, leading_holder, rival_set};
use crate::proto::winning::{WinningSets, set_of};
use std::time::Duration;

/// Why one node refused a take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    /// A hash of the holder, or of the waiter that comes first.
    pub(crate) holder: u64,
    /// When the obstacle lapses by itself, if it does.
    pub(crate) lapses_in: Option<Duration>,
    /// Whether the obstacle is a redfence client, which wakes the next waiter.
    pub(crate) wakes: bool,
    /// Which of the lock's names it is about.
    pub(crate) name: u8,
    pub(crate) position: Position,
}

/// Where a waiter stands in one node's queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Position {
    #[default]
    First,
    Behind,
    /// Behind more waiters than the head of the queue has room for.
    Far,
}

#[derive(Clone, Debug)]
pub(crate) enum AttemptError {
    Busy(Busy),
    Failed(Error),
}

impl AttemptError {
    /// Whether others have the lock or wait for it, rather than having just collided with this attempt.
    pub(crate) fn is_contention(&self) -> bool {
        matches!(self, Self::Busy(busy) if !busy.split || busy.position != Position::First)
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A quorum answered, and too few granted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Busy {
    /// No one holder was seen on a quorum, so the lock may be free.
    pub(super) split: bool,
    /// The first quorum to answer did not decide the round.
    pub(super) needed_grace: bool,
    /// So many nodes have waiters this far ahead that the others make no quorum.
    pub(super) position: Position,
    /// The name that the rival has.
    pub(super) name: u8,
    /// Every node has answered or failed.
    pub(super) complete: bool,
    /// The holder that most nodes named.
    pub(super) rival: Option<u64>,
    /// When a quorum will be free if nobody renews.
    pub(super) lapses_in: Option<Duration>,
    /// Whether the rivals are of the kind that wakes waiters.
    pub(super) wakes: bool,
    /// When the attempt ended, and how long it took.
    pub(super) ended: Moment,
    pub(super) took: Duration,
}

impl Busy {
    /// `answers` has each node's vote, and its refusal if it gave one.
    pub(crate) fn of(
        sets: WinningSets<'_>,
        answers: &[(Vote, Option<Refusal>)],
        needed_grace: bool,
        sent: Moment,
        ended: Moment,
    ) -> Self {
        let votes = answers.iter().map(|(vote, _)| *vote);
        let rival = leading_holder(votes.clone());
        let free_in = |&(vote, refusal): &(Vote, Option<Refusal>)| match vote {
            Vote::Yes => Some(Duration::ZERO),
            _ => refusal?.lapses_in,
        };
        let lapses = || answers.iter().map(free_in);
        let frees_enough = |time: &Duration| {
            sets.contains(set_of(lapses().map(|lapse| lapse.is_some_and(|it| it <= *time))))
        };
        let refusals = || answers.iter().filter_map(|(_, refusal)| *refusal);
        let is_at = |position: &Position| {
            let nearer = answers.iter().map(|(_, it)| it.is_none_or(|it| it.position < *position));
            !sets.contains(set_of(nearer))
        };
        let of_rival = refusals().find(|it| rival.is_some_and(|(holder, _)| holder == it.holder));
        Self {
            needed_grace,
            position: [Position::Far, Position::Behind].into_iter().find(is_at).unwrap_or_default(),
            name: of_rival.map_or(0, |refusal| refusal.name),
            split: !sets.is_any_quorum(rival_set(votes)),
            complete: answers.iter().all(|(vote, _)| *vote != Vote::Pending),
            rival: rival.map(|(holder, _)| holder),
            lapses_in: lapses().flatten().filter(frees_enough).min(),
            wakes: refusals().all(|it| it.wakes),
            ended,
            took: ended - sent,
        }
    }

    /// What is in the way, or how to find out, for the error of a wait that ran out.
    pub(crate) fn advice(&self) -> &'static str {
        match (self.wakes || self.split, self.lapses_in) {
            (true, _) => "`inspect` shows who holds it or waits for it",
            (false, Some(_)) => "its key has a value that redfence did not write",
            (false, None) => {
                "its key has a value that redfence did not write, and never expires; use another \
                 name or prefix, or delete the key on each node"
            }
        }
    }
}

//! What a failed attempt showed.

use crate::error::Error;
use crate::proto::Moment;
use crate::proto::quorum::{Quorum, Vote, leading_holder, rival_set, set_of};
use std::sync::Arc;
use std::time::Duration;

/// A waiter with this many ahead of it is far from its turn, and polls less often.
const FAR: u64 = 16;

/// Why one node refused a take (a request for a lock). The *obstacle* is the holder, waiter or
/// foreign key that was in the way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Refusal {
    /// A hash of the holder, or of the waiter that comes first.
    pub(crate) holder: u64,
    /// When the obstacle lapses unless it is renewed, if it ever does.
    pub(crate) lapses_in: Option<Duration>,
    /// Nobody is likely to renew the obstacle: its lease is over by the node's clock, or it is a
    /// minimum hold.
    pub(crate) is_lapsing: bool,
    /// The holder looks dead, but its lease has not been ended by watched time yet: either this client
    /// has not run for a whole lease, or it has watched enough and is only now telling the node.
    pub(crate) is_unwatched: bool,
    /// Whether the obstacle is a redfence client, which wakes the next waiter.
    pub(crate) wakes: bool,
    /// How many waiters are ahead.
    pub(crate) ahead: u64,
    /// The take stands in the node's queue, and may yet be granted.
    pub(crate) stands: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum AttemptError {
    Busy(Busy),
    Failed(Error),
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A quorum answered, and too few granted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Busy {
    /// No one holder was seen on a quorum, so the lock may be free.
    pub(crate) split: bool,
    /// So many nodes refused that the silent ones could not have made a quorum.
    pub(crate) is_blocked: bool,
    /// The first quorum to answer did not decide the round, so the attempt waited for more nodes.
    pub(super) needed_grace: bool,
    /// How many waiters are ahead, rounded down to 0, 1 or `FAR`. A count applies if so many nodes
    /// report it that the others make no quorum.
    pub(super) ahead: u64,
    /// Every node has answered or failed.
    pub(super) complete: bool,
    /// The `Refusal::holder` that most nodes named.
    pub(super) rival: Option<u64>,
    /// That holder in words, for error messages.
    pub(crate) holder: Option<Arc<dyn Describe>>,
    /// When a quorum will be free if nobody renews.
    pub(crate) lapses_in: Option<Duration>,
    /// Whether a quorum has granted, or refused with `Refusal::is_lapsing`.
    pub(super) is_lapsing: bool,
    /// Whether a quorum has granted, or refused with `Refusal::is_unwatched`.
    pub(crate) is_unwatched: bool,
    /// Whether every obstacle is a redfence client, whose release wakes the next waiter.
    pub(super) wakes: bool,
    /// When the attempt was answered, and how long that took.
    pub(crate) ended: Moment,
    pub(crate) took: Duration,
}

/// A holder, put into words only if a wait runs out.
pub(crate) trait Describe: std::fmt::Display + std::fmt::Debug + Send + Sync {}

impl<T: std::fmt::Display + std::fmt::Debug + Send + Sync> Describe for T {}

impl Busy {
    /// `answers` has each node's vote, and its refusal if it gave one.
    pub(crate) fn of(
        quorum: Quorum,
        answers: &[(Vote, Option<Refusal>)],
        needed_grace: bool,
        sent: Moment,
        ended: Moment,
    ) -> Self {
        let votes = answers.iter().map(|(vote, _)| *vote);
        let refusals = || answers.iter().filter_map(|(_, refusal)| *refusal);
        // Whether a quorum has granted, or refused in a way that passes `test`.
        let is_free_but = |test: &dyn Fn(Refusal) -> bool| {
            let passes = |&(vote, refusal): &(Vote, Option<Refusal>)| {
                vote == Vote::Yes || refusal.is_some_and(test)
            };
            quorum.is_met_by(set_of(answers.iter().map(passes)))
        };
        let frees = |time: &Duration| is_free_but(&|it| it.lapses_in.is_some_and(|it| it <= *time));
        let is_behind = |count: &u64| {
            let behind = answers.iter().map(|(_, it)| it.is_some_and(|it| it.ahead >= *count));
            quorum.is_blocked_by(set_of(behind))
        };
        Self {
            split: !quorum.is_met_by(rival_set(votes.clone())),
            is_blocked: quorum.is_blocked_by(set_of(answers.iter().map(|(_, it)| it.is_some()))),
            needed_grace,
            ahead: [FAR, 1].into_iter().find(is_behind).unwrap_or(0),
            complete: votes.clone().all(|vote| vote != Vote::Pending),
            rival: leading_holder(votes).map(|(holder, _)| holder),
            holder: None,
            lapses_in: refusals().filter_map(|it| it.lapses_in).filter(frees).min(),
            is_lapsing: is_free_but(&|it| it.is_lapsing),
            is_unwatched: is_free_but(&|it| it.is_unwatched),
            wakes: refusals().all(|it| it.wakes),
            ended,
            took: ended - sent,
        }
    }

    /// Makes this count as a split vote that cannot be put down to a lasting holder, so that a
    /// caller who does not wait still retries it the full number of times.
    pub(crate) fn take_for_a_split(&mut self) {
        (self.split, self.complete) = (true, false);
    }

    pub(crate) fn without_split(&self) -> Self {
        Self { split: false, ..self.clone() }
    }

    pub(crate) fn rival(&self) -> Option<u64> {
        self.rival
    }

    pub(super) fn is_far(&self) -> bool {
        self.ahead >= FAR
    }

    /// Whether others have the lock or wait for it, rather than having just collided with this attempt.
    pub(crate) fn is_contention(&self) -> bool {
        !self.split || self.ahead > 0
    }

    /// Whether the obstacle is a key that redfence did not write and that never expires. No wait
    /// can then end, unless somebody deletes that key.
    pub(crate) fn is_for_ever(&self) -> bool {
        !self.wakes && !self.split && self.lapses_in.is_none() && self.rival.is_some()
    }

    /// What is in the way, or how to find out.
    pub(crate) fn advice(&self) -> String {
        match &self.holder {
            Some(holder) if self.is_unwatched => format!(
                "its holder {holder} has stopped renewing it, and a client must watch a whole lease \
                 pass before it is free"
            ),
            Some(holder) => format!("it is held by {holder}"),
            None if self.is_for_ever() => {
                "its key has a value that redfence did not write, and never expires; use another \
                 name or prefix, or delete the key on each node"
                    .to_owned()
            }
            None if self.wakes || self.split || self.rival.is_none() => {
                "`inspect` shows who holds it or waits for it".to_owned()
            }
            None => "its key has a value that redfence did not write".to_owned(),
        }
    }
}

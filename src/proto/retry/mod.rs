//! Whether and when to try again after a failed attempt.

mod refusal;
#[cfg(test)]
mod tests;

pub(crate) use refusal::{AttemptError, Busy, Refusal};

use super::{Moment, backoff};
use crate::lease::Lease;
use std::time::Duration;

/// How often an attempt is repeated at once after a split vote.
const MOST_SPLITS: u32 = 12;
const LONGEST_TRY_PAUSE: Duration = Duration::from_millis(200);
/// An owner id that stays this long belongs to a holder, since a rival's attempts each have a new one.
const LASTING: Duration = Duration::from_millis(50);
/// How often a waiter polls when a wake-up should come, and when none will.
const SLOW_POLL: Duration = Duration::from_secs(1);
pub(crate) const POLL: Duration = Duration::from_millis(600);
/// How often a waiter far from the front polls, which keeps its entry: that lasts three seconds.
const FAR_POLL: Duration = Duration::from_secs(2);
const LONGEST_STAND: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(1);
const SHORTEST_GRACE: Duration = Duration::from_millis(2);

/// For how long a take stands in the nodes' queues. Validity counts from its sending, so a hold
/// that it wins at the end has that much less.
pub(crate) fn stand(lease: Lease) -> Duration {
    (lease.ttl.min(lease.max_hold.unwrap_or(Duration::MAX)) / 10).min(LONGEST_STAND)
}

/// What one caller's attempts have met so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retries {
    permit_splits: u32,
    /// How many have ended in a split vote, since the last that was decided outright.
    splits: u32,
    /// The latest rival, when it was first seen, and how often.
    rival: Option<(Option<u64>, Moment, u32)>,
    /// When that rival was to lapse, and whether it has outlived such a time by renewing.
    lapses: Option<Moment>,
    renews: bool,
}

impl Retries {
    /// How much longer to wait for the nodes that could still decide a round, which has taken
    /// `took` so far. They may hang, and a hung minority must cost nothing; so it is short, and
    /// grows with each split in case they are merely far away.
    pub(crate) fn grace(&self, took: Duration, node_timeout: Duration) -> Duration {
        backoff::doubled(SHORTEST_GRACE.max(took * 2), self.splits, node_timeout)
    }

    /// Counts an attempt that was refused.
    pub(crate) fn refused(&mut self, busy: &Busy) {
        let (since, seen) = match self.rival {
            Some((rival, since, seen)) if rival == busy.rival => (since, seen.saturating_add(1)),
            _ => (busy.ended, 1),
        };
        self.rival = Some((busy.rival, since, seen));
        self.renews = seen > 1 && (self.renews || self.lapses.is_some_and(|it| it <= busy.ended));
        self.lapses = busy.lapses_in.map(|lapse| busy.ended + lapse);
        if busy.split {
            self.splits = self.splits.saturating_add(1);
        } else if !busy.needed_grace {
            // A grace that was needed is kept, or each poll would begin with the same false splits.
            self.splits = 0;
        }
    }

    /// The pause before a caller who does not wait tries again, or `None` if the lock is busy.
    ///
    /// A split vote is retried, so that of many who try a free lock at once, one wins. And the
    /// caller stays for a lease that nobody has watched end, or a fleet of short-lived clients would
    /// never get the lock after a crash.
    pub(crate) fn next_try(&self, busy: &Busy, random: impl FnOnce() -> u64) -> Option<Duration> {
        if busy.is_unwatched {
            return busy.lapses_in.map(|lapse| lapse.min(POLL) + TICK);
        }
        // A holder that has only a bare quorum, of which some nodes are out, looks like a split.
        let is_lasting = |(_, since, seen)| seen >= 3 && busy.ended - since >= LASTING;
        let is_holder = busy.complete && self.rival.is_some_and(is_lasting);
        (self.is_worth_repeating(busy) && !is_holder)
            .then(|| self.split_pause(busy, LONGEST_TRY_PAUSE, random()))
    }

    /// How long a waiter sleeps unless it is woken. `subscribed` says that a quorum can wake it.
    pub(crate) fn next_poll(
        &self,
        busy: &Busy,
        subscribed: bool,
        random: impl FnOnce() -> u64,
    ) -> Duration {
        let poll = match subscribed && busy.wakes {
            true if busy.is_far() && !busy.is_lapsing => return FAR_POLL,
            true => SLOW_POLL,
            false => POLL,
        };
        let mut pause = busy.lapses_in.map_or(poll, |lapse| lapse.saturating_add(TICK));
        if self.renews && !busy.is_lapsing {
            pause = pause.max(POLL);
        }
        if self.is_worth_repeating(busy) {
            pause = pause.min(self.split_pause(busy, poll, random()));
        }
        pause.min(poll)
    }

    /// The pause of a waiter that was granted permits, but no one of them by a quorum. They are free
    /// again, and no release will come to wake it.
    pub(crate) fn next_permit(&mut self, random: impl FnOnce() -> u64) -> Duration {
        self.permit_splits = self.permit_splits.saturating_add(1);
        backoff::jittered(backoff::doubled(2 * TICK, self.permit_splits, SLOW_POLL), random())
    }

    /// A name that changes hands fast looks split to most of its waiters, who must not all retry.
    fn is_worth_repeating(&self, busy: &Busy) -> bool {
        busy.split && busy.ahead == 0 && self.splits <= MOST_SPLITS
    }

    fn split_pause(&self, busy: &Busy, cap: Duration, random: u64) -> Duration {
        backoff::jittered(backoff::doubled(busy.took.max(TICK), self.splits, cap), random)
    }
}

//! Whether and when to try again after a failed attempt.
//!
//! A *split vote* is one in which a quorum answered, but no one owner was seen on a quorum, as when
//! several clients ask at once. The lock may then be free.

mod refusal;
#[cfg(test)]
mod tests;

pub(crate) use refusal::{AttemptError, Busy, Refusal};

use super::{Moment, backoff};
use crate::lease::Lease;
use std::time::Duration;

/// How many split votes in a row are retried after only a short pause.
const MOST_SPLITS: u32 = 12;
const LONGEST_TRY_PAUSE: Duration = Duration::from_millis(200);
/// An owner id that is in the way for this long belongs to a holder. A rival that is merely trying
/// has a new id for each attempt.
const LASTING: Duration = Duration::from_millis(50);
/// How often a waiter polls when the nodes are expected to wake it.
const SLOW_POLL: Duration = Duration::from_secs(1);
/// How often a waiter polls when no wake-up will come.
pub(crate) const POLL: Duration = Duration::from_millis(600);
/// A node drops a waiter's queue entry after this long without a poll.
pub(crate) const ENTRY_LIFE: Duration = Duration::from_secs(3);
/// How often a waiter far from the front polls.
const FAR_POLL: Duration = Duration::from_secs(2);
const LONGEST_STAND: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(1);
const SHORTEST_GRACE: Duration = Duration::from_millis(2);

/// For how long a waiter's refused request stays on the nodes, where a release can grant it (a
/// standing take). Validity counts from its sending, so a hold won this way has up to that much
/// less.
pub(crate) fn stand(lease: Lease) -> Duration {
    (lease.ttl.min(lease.max_hold.unwrap_or(Duration::MAX)) / 10).min(LONGEST_STAND)
}

/// What one caller's attempts have met so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retries {
    permit_splits: u32,
    /// How many attempts have ended in a split vote, since the last that the first quorum decided.
    splits: u32,
    /// The owner that was last in the way, when it was first seen, and in how many attempts.
    rival: Option<(Option<u64>, Moment, u32)>,
    /// When that owner's lease was due to end, and whether it has been seen to renew past such an
    /// end.
    lapses: Option<Moment>,
    renews: bool,
}

impl Retries {
    /// The *grace*: how much longer to wait for nodes that could still decide a round, once a
    /// quorum has answered after `took`. It starts short, since those nodes may hang and a hung
    /// minority must not slow callers. It doubles with each split vote, in case they are merely far
    /// away.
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
            // If this round needed the grace, the count stays, and with it the longer grace.
            // Otherwise each poll would again give up on the far nodes too soon, and see a false
            // split.
            self.splits = 0;
        }
    }

    /// The pause before a caller who does not wait (`try_lock`) tries again, or `None` if it should
    /// report the lock as busy.
    ///
    /// A split vote is retried, so that of many who try a free lock at once, one wins. The caller
    /// also stays if the holder seems dead but no client has yet watched its whole lease pass.
    /// Otherwise clients that each live for a moment would never get the lock after a crash.
    pub(crate) fn next_try(&self, busy: &Busy, random: impl FnOnce() -> u64) -> Option<Duration> {
        if busy.is_unwatched {
            return busy.lapses_in.map(|lapse| lapse.min(POLL) + TICK);
        }
        // A real holder also looks like a split vote, if it has a bare quorum and some of those
        // nodes are down. Its owner id stays the same, which tells it from a collision.
        let is_lasting = |(_, since, seen)| seen >= 3 && busy.ended - since >= LASTING;
        let is_holder = busy.complete && self.rival.is_some_and(is_lasting);
        (self.is_worth_repeating(busy) && !is_holder)
            .then(|| self.split_pause(busy, LONGEST_TRY_PAUSE, random()))
    }

    /// How long a waiter sleeps unless it is woken. `subscribed` says that a quorum of nodes can
    /// publish wake-ups to this client.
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

    /// The pause after the nodes granted different permits, so that none had a quorum. Those
    /// permits are free again, and no release will come to wake the waiter, so the pause starts
    /// short.
    pub(crate) fn next_permit(&mut self, random: impl FnOnce() -> u64) -> Duration {
        self.permit_splits = self.permit_splits.saturating_add(1);
        backoff::jittered(backoff::doubled(2 * TICK, self.permit_splits, SLOW_POLL), random())
    }

    /// Whether to retry a split vote soon. A lock that changes hands fast looks split to most of
    /// its waiters, so only one with nobody ahead of it retries.
    fn is_worth_repeating(&self, busy: &Busy) -> bool {
        busy.split && busy.ahead == 0 && self.splits <= MOST_SPLITS
    }

    fn split_pause(&self, busy: &Busy, cap: Duration, random: u64) -> Duration {
        backoff::jittered(backoff::doubled(busy.took.max(TICK), self.splits, cap), random)
    }
}

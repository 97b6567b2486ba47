//! Whether, when and how to try again after a failed attempt.

mod refusal;

pub(crate) use refusal::{AttemptError, Busy, Position, Refusal};

use super::{Moment, backoff};
use std::time::Duration;

/// How often an attempt is repeated at once after a split vote.
const MOST_SPLITS: u32 = 12;
const LONGEST_TRY_PAUSE: Duration = Duration::from_millis(200);
/// An owner id that stays this long belongs to a holder, since a rival's attempts each have a new one.
const LASTING: Duration = Duration::from_millis(50);
/// How often a waiter looks when a wake-up should come, and when none will. A look can cost a node
/// two commands, and an idle waiter may send it five a second, probes included.
pub(crate) const SLOW_POLL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(600);
/// How often a waiter far from the head looks, which keeps its entry: that lasts three seconds.
const FAR_POLL: Duration = Duration::from_secs(2);
/// For how long a waiter for several names leaves its entries alone after it has written them.
const FRESH: Duration = Duration::from_millis(1500);
/// How long a holder must be in its way before it reserves, and how often it then does. The first,
/// added to the second or to `POLL`, is below the 0.9 s that a reservation lasts.
const LONG_HOLD: Duration = Duration::from_millis(200);
const BETWEEN_RESERVATIONS: Duration = Duration::from_millis(500);
/// The bounds of the pause after attempts that timed out one after another.
const FIRST_RESPITE: Duration = Duration::from_secs(2);
const LONGEST_RESPITE: Duration = Duration::from_secs(8);
const TICK: Duration = Duration::from_millis(1);
const SHORTEST_GRACE: Duration = Duration::from_millis(2);

/// How a take goes about the queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Look {
    pub(crate) enqueue: Enqueue,
    /// The name to look at first: the one that was in the way last time.
    pub(crate) start: u8,
    /// The permit to look at first. Without one, the place in the queue decides.
    pub(crate) first_permit: Option<u16>,
    /// Whether the waiter was last seen in the tail of a long queue, and so is in no hurry.
    pub(crate) is_far: bool,
}

/// What a refusal does to the waiter's entries. Unless this is `No`, a grant removes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Enqueue {
    #[default]
    No,
    Refresh,
    /// They were written a moment ago.
    Keep,
    /// Refresh them, and go on keeping the free names from later waiters.
    Reserve,
}

/// What one caller's attempts have met so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retries {
    /// How many have ended in a split vote, since the last that was decided outright.
    splits: u32,
    /// How many have timed out, since the last that was refused.
    time_outs: u32,
    /// Whether the latest refusal found it in the tail of the queue.
    is_far: bool,
    /// The rival of the latest tries, when it was first seen, and how often.
    rival: Option<(Option<u64>, Moment, u32)>,
    /// For a lock on several names: when its entries were last written, and what is in its way.
    enqueued: Option<Moment>,
    blocker: Option<Blocker>,
}

/// The holder of one name that a waiter for several is waiting out.
///
/// Names that are in constant use are never free together, unless the waiter keeps those that are
/// free. But this holder may never end, or may itself ask for one of them. So the waiter keeps them
/// for as long again as it had waited when it met this holder, and then lets others have them.
#[derive(Clone, Copy)]
struct Blocker {
    name: u8,
    holder: Option<u64>,
    first_refusal: Moment,
    /// When it reserves next, if that is before `reserve_until`.
    reserve_at: Moment,
    reserve_until: Moment,
}

impl Retries {
    /// How much longer to wait for the nodes that could still decide a round, which has taken
    /// `took` so far. They may hang, and a hung minority must cost nothing; so it is short, and
    /// grows with each split in case they are merely far away.
    pub(crate) fn grace(&self, took: Duration, node_timeout: Duration) -> Duration {
        backoff::doubled(SHORTEST_GRACE.max(took * 2), self.splits, node_timeout)
    }

    /// The next take of a waiter at the head of its local queue.
    pub(crate) fn look(&mut self, now: Moment) -> Look {
        let enqueue = match (&mut self.blocker, self.enqueued) {
            (Some(blocker), _) if (blocker.reserve_at..blocker.reserve_until).contains(&now) => {
                blocker.reserve_at = now + BETWEEN_RESERVATIONS;
                Enqueue::Reserve
            }
            (Some(_), Some(written)) if now - written < FRESH => Enqueue::Keep,
            _ => Enqueue::Refresh,
        };
        if enqueue != Enqueue::Keep {
            self.enqueued = Some(now);
        }
        let start = self.blocker.map_or(0, |blocker| blocker.name);
        Look { enqueue, start, first_permit: None, is_far: self.is_far }
    }

    /// Counts an attempt on this many `names` that failed.
    pub(crate) fn failed(&mut self, error: &AttemptError, names: usize) {
        let AttemptError::Busy(busy) = error else { return self.enqueued = None };
        (self.time_outs, self.is_far) = (0, busy.position == Position::Far);
        let is_new = self.blocker.is_none_or(|it| (it.name, it.holder) != (busy.name, busy.rival));
        if names > 1 && is_new && !busy.split {
            let first_refusal = self.blocker.map_or(busy.ended, |it| it.first_refusal);
            let reserve_at = busy.ended + LONG_HOLD;
            let reserve_until = busy.ended + (busy.ended - first_refusal);
            self.blocker = Some(Blocker {
                name: busy.name,
                holder: busy.rival,
                first_refusal,
                reserve_at,
                reserve_until,
            });
        }
        if busy.split {
            self.splits = self.splits.saturating_add(1);
        } else if !busy.needed_grace {
            // A grace that was needed is kept, or each look would begin with the same false splits.
            self.splits = 0;
        }
    }

    /// Counts an attempt that failed after `node_timeout`, and returns how long to spare the nodes
    /// the next. An outage costs one such attempt, as none is sent until the nodes are back. More
    /// mean that they are behind, and a fleet that kept asking would keep them so.
    pub(crate) fn timed_out(&mut self, random: impl FnOnce() -> u64) -> Duration {
        self.time_outs = self.time_outs.saturating_add(1);
        self.time_outs.checked_sub(2).map_or(Duration::ZERO, |repeats| {
            backoff::jittered(backoff::doubled(FIRST_RESPITE, repeats, LONGEST_RESPITE), random())
        })
    }

    /// The pause before a caller who does not wait tries again, or `None` if the lock is busy.
    /// Only a split vote is retried, so that of many who try a free lock at once, one wins.
    pub(crate) fn next_try(
        &mut self,
        busy: &Busy,
        random: impl FnOnce() -> u64,
    ) -> Option<Duration> {
        let (since, seen) = match self.rival {
            Some((rival, since, seen)) if rival == busy.rival => (since, seen + 1),
            _ => (busy.ended, 1),
        };
        self.rival = Some((busy.rival, since, seen));
        // A holder that has only a bare quorum, of which some nodes are out, looks like a split.
        let is_holder = busy.complete && seen >= 3 && busy.ended - since >= LASTING;
        (self.is_worth_repeating(busy) && !is_holder)
            .then(|| self.split_pause(busy, LONGEST_TRY_PAUSE, random()))
    }

    /// How long a waiter sleeps unless it is woken, after `error` and, before that, `previous`.
    /// `subscribed` says that a quorum of nodes can wake it.
    pub(crate) fn next_look(
        &self,
        error: &AttemptError,
        previous: Option<&AttemptError>,
        subscribed: bool,
        random: impl FnOnce() -> u64,
    ) -> Duration {
        let AttemptError::Busy(busy) = error else { return POLL };
        let mut poll = match busy.position {
            _ if !(subscribed && busy.wakes) => POLL,
            Position::Far => FAR_POLL,
            // The release of one name does not wake a waiter that is second for another.
            _ if self.blocker.is_some() => POLL,
            _ => SLOW_POLL,
        };
        if let Some(Blocker { reserve_at, reserve_until, .. }) = self.blocker {
            let refresh_at = self.enqueued.map_or(Moment::NEVER, |written| written + FAR_POLL);
            let is_reserving = reserve_at.max(busy.ended) < reserve_until;
            let due = if is_reserving { reserve_at.min(refresh_at) } else { refresh_at };
            poll = poll.min(due - busy.ended).max(TICK);
        }
        let mut pause = busy.lapses_in.map_or(poll, |lapse| lapse.saturating_add(TICK));
        if let Some(AttemptError::Busy(earlier)) = previous
            && earlier.rival == busy.rival
            && earlier.lapses_in.is_some_and(|lapse| earlier.ended + lapse <= busy.ended)
        {
            // This holder has outlived its key's expiry before, by renewing.
            pause = pause.max(POLL);
        }
        if self.is_worth_repeating(busy) {
            pause = pause.min(self.split_pause(busy, poll, random()));
        }
        pause.min(poll)
    }

    /// A name that changes hands fast looks split to most of its waiters, who must not all retry.
    fn is_worth_repeating(&self, busy: &Busy) -> bool {
        busy.split && busy.position == Position::First && self.splits <= MOST_SPLITS
    }

    fn split_pause(&self, busy: &Busy, cap: Duration, random: u64) -> Duration {
        backoff::jittered(backoff::doubled(busy.took.max(TICK), self.splits, cap), random)
    }
}

#[cfg(test)]
mod tests;

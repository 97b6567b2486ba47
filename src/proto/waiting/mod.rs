//! A local queue: one client's waiters for one lock, of which the nodes see only the first.
//!
//! It decides whose turn it is to make an attempt, and where the queue's one entry in the nodes'
//! queues belongs. `offset` always leads from the client's clock to the nodes'.

mod summons;

use super::retry::{AttemptError, Busy};
use super::{Moment, clock};
use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;
use summons::Summons;

/// Why a waiter may make an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// It is the head, and nobody is expected to be in the way. So it goes without a ticket.
    First,
    /// It is the head, and gets the entry if it is refused.
    Head,
    /// It is a reader, and one ahead of it got in. It shows its ticket, and leaves the entry alone.
    Follower,
}

/// What to do with the entry in the nodes' queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Requeue {
    At(u64),
    Remove,
}

/// Whether the head has been told to look before its time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    None,
    Woken,
    /// A waiter from this queue holds the lock alone, so any wake-up is a late one.
    Muted,
}

pub(crate) struct LocalQueue {
    /// By number, which counts up as they join. Bounded by the callers that wait.
    waiters: BTreeMap<u64, Waiter>,
    next_number: u64,
    /// Readers before this number have been told to follow.
    next_follower: u64,
    /// When the head looks again, unless it is woken first.
    look_at: Moment,
    signal: Signal,
    /// Whether a node's wake-up has ever reached this queue.
    gets_wake_ups: bool,
    /// Used only by waiters for a permit.
    summons: Summons,
    /// Whether the nodes may have an entry for this queue.
    has_entry: bool,
    /// Whether the latest attempt of any of its waiters got in as a reader.
    admits_readers: bool,
    /// Whether the lock was busy when this client last asked, so that it likely is again.
    was_contended: bool,
    last_error: Option<AttemptError>,
}

struct Waiter {
    arrived: Moment,
    /// The earliest ticket that its attempts have carried. The offset creeps, and two waiters
    /// whose tickets crept with it would each fall behind the other for ever.
    ticket: u64,
    waker: Option<Waker>,
    may_follow: bool,
}

impl Waiter {
    fn ticket(&self, offset: i64) -> u64 {
        self.ticket.min(clock::proposal(self.arrived, offset))
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl LocalQueue {
    /// `error` is that of an attempt which the first waiter made before it joined.
    pub(crate) fn new(error: Option<AttemptError>, was_contended: bool) -> Self {
        Self {
            waiters: BTreeMap::new(),
            next_number: 0,
            next_follower: 0,
            look_at: Moment::default(),
            signal: Signal::Woken,
            gets_wake_ups: false,
            summons: Summons::default(),
            has_entry: false,
            admits_readers: false,
            was_contended,
            last_error: error,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Whether a new reader should try at once instead of joining, or a queue of readers who
    /// come back would never end. The nodes still keep it behind any writer that waits.
    pub(crate) fn admits_readers(&self) -> bool {
        self.admits_readers
    }

    pub(crate) fn last_error(&self) -> Option<&AttemptError> {
        self.last_error.as_ref()
    }

    /// Returns the new waiter's number.
    pub(crate) fn join(&mut self, arrived: Moment) -> u64 {
        let waiter = Waiter { arrived, ticket: u64::MAX, waker: None, may_follow: false };
        self.waiters.insert(self.next_number, waiter);
        self.next_number += 1;
        self.next_number - 1
    }

    /// The waiter's turn, or else when it must ask again if `waker` has not been woken by then.
    pub(crate) fn turn(&mut self, number: u64, now: Moment, waker: &Waker) -> Result<Turn, Moment> {
        let is_head = self.is_head(number);
        let Some(waiter) = self.waiters.get_mut(&number) else { return Ok(Turn::Follower) };
        let may_follow = std::mem::take(&mut waiter.may_follow);
        let look_at = self.look_at.min(self.summons.due());
        if is_head && (may_follow || self.signal == Signal::Woken || look_at <= now) {
            // If this attempt is cancelled, the next head looks at once.
            (self.signal, self.look_at) = (Signal::None, Moment::default());
            self.summons.heed();
            let shows_ticket = self.was_contended || self.last_error.is_some();
            self.has_entry |= shows_ticket;
            return Ok(if shows_ticket { Turn::Head } else { Turn::First });
        }
        if may_follow {
            return Ok(Turn::Follower);
        }
        waiter.waker = Some(waker.clone());
        Err(if is_head { look_at } else { Moment::NEVER })
    }

    /// The ticket for an attempt. Only then are the nodes' clocks sure to have been read.
    pub(crate) fn ticket(&mut self, number: u64, offset: i64) -> Option<u64> {
        let waiter = self.waiters.get_mut(&number)?;
        waiter.ticket = waiter.ticket(offset);
        Some(waiter.ticket)
    }

    /// Records a failed attempt, after which the head looks again at `look_at`.
    pub(crate) fn failed(
        &mut self,
        turn: Turn,
        error: AttemptError,
        look_at: Moment,
    ) -> Option<Requeue> {
        self.admits_readers = false;
        if turn == Turn::Follower {
            return None;
        }
        // A waiter that cannot reach a quorum must not hold up those who can.
        let is_cut_off = matches!(error, AttemptError::Failed(_));
        (self.look_at, self.last_error) = (look_at, Some(error));
        is_cut_off.then(|| self.requeue(None)).flatten()
    }

    /// Records a won attempt; the winner must then leave. The next head looks after `pause`, or
    /// at the release.
    pub(crate) fn won(
        &mut self,
        number: u64,
        turn: Turn,
        shared: bool,
        now: Moment,
        pause: Duration,
    ) {
        self.last_error = Some(AttemptError::Busy(Busy::default()));
        if turn != Turn::Follower {
            // The grant took the entry out of the nodes' queues.
            (self.has_entry, self.signal, self.next_follower) = (false, Signal::None, 0);
            self.look_at = now + pause;
        }
        self.admits_readers = shared;
        if !shared {
            self.signal = Signal::Muted;
            return;
        }
        // Each reader that gets in lets two more try, so a long queue enters in few round trips,
        // and one that is stopped by a writer wastes few attempts.
        let others = self.waiters.range_mut(self.next_follower..).filter(|(it, _)| **it != number);
        for (number, waiter) in others.take(2) {
            (waiter.may_follow, self.next_follower) = (true, number + 1);
            waiter.wake();
        }
    }

    /// Removes a waiter. If it was the head, the entry moves to the next one's ticket.
    pub(crate) fn leave(&mut self, number: u64, offset: i64) -> Option<Requeue> {
        let was_head = self.is_head(number);
        self.waiters.remove(&number);
        was_head.then(|| {
            self.wake_head();
            self.requeue(self.head_ticket(offset))
        })?
    }

    /// A hold of this lock ends in this client. Returns the ticket to queue with its release, so
    /// that the head has its entry by the time that the key is free.
    pub(crate) fn released(&mut self, offset: i64) -> Option<u64> {
        if self.signal == Signal::Muted {
            self.signal = Signal::None;
        }
        let is_waiting = match self.last_error {
            // Its first attempt is on its way, perhaps with a ticket.
            None => self.has_entry,
            Some(ref error) => matches!(error, AttemptError::Busy(_)),
        };
        self.has_entry |= is_waiting;
        is_waiting.then(|| self.head_ticket(offset))?
    }

    /// The release is on its way. A head that no node will wake looks now.
    pub(crate) fn release_sent(&mut self) {
        if !self.gets_wake_ups {
            self.look_now();
        }
    }

    /// A node says that it may be this queue's turn.
    pub(crate) fn woken(&mut self) {
        self.gets_wake_ups = true;
        if self.signal != Signal::Muted {
            self.look_now();
        }
    }

    /// The same for a semaphore, from `node` among `nodes`, which may name the `permit` that is free.
    pub(crate) fn summoned(&mut self, node: usize, nodes: usize, permit: Option<u16>, now: Moment) {
        self.gets_wake_ups = true;
        if self.summons.note(node, nodes, permit, now) {
            self.wake_head();
        }
    }

    /// The permit to ask for. Left to themselves, the nodes might each grant another.
    pub(crate) fn take_freed_permit(&mut self) -> Option<u16> {
        std::mem::take(&mut self.summons).permit()
    }

    /// A node has begun to serve, which may be the one that the head lacked.
    pub(crate) fn node_returned(&mut self) {
        if let Some(AttemptError::Failed(_)) = self.last_error {
            self.look_now();
        }
    }

    /// The client has closed: every waiter is woken to see that, and the entry goes.
    pub(crate) fn dismiss(&mut self) -> Option<Requeue> {
        self.waiters.values_mut().for_each(Waiter::wake);
        self.requeue(None)
    }

    fn is_head(&self, number: u64) -> bool {
        self.waiters.keys().next() == Some(&number)
    }

    fn head_ticket(&self, offset: i64) -> Option<u64> {
        self.waiters.values().next().map(|head| head.ticket(offset))
    }

    fn requeue(&mut self, ticket: Option<u64>) -> Option<Requeue> {
        let had_entry = self.has_entry;
        self.has_entry &= ticket.is_some();
        had_entry.then(|| ticket.map_or(Requeue::Remove, Requeue::At))
    }

    fn wake_head(&mut self) {
        self.waiters.values_mut().take(1).for_each(Waiter::wake);
    }

    pub(crate) fn look_now(&mut self) {
        self.signal = Signal::Woken;
        self.wake_head();
    }
}

#[cfg(test)]
mod tests;

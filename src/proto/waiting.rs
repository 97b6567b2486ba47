//! A local queue: one client's callers that wait for one lock.
//!
//! Only the first few are *active*: they ask the nodes, and have *entries* in the nodes' queues. So
//! ten thousand waiting tasks cost the nodes little more than one does. An `offset` argument is the
//! microseconds to add to the client's clock to get the nodes' time.

use super::retry::{AttemptError, Busy};
use super::{Moment, clock};
use std::collections::BTreeMap;
use std::task::Waker;

/// The most callers of one queue that are active at once.
const MOST_ACTIVE: usize = 256;

/// How many of a lock's callers can hold it at once.
#[derive(Clone, Copy)]
pub(crate) enum Capacity {
    Fixed(usize),
    /// Readers: any number, unless a writer comes between.
    Open,
}

/// A caller's entry in the nodes' queues. With a ticket it puts the caller at that place, and
/// without one it removes the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueEntry {
    pub(crate) waiter: u64,
    pub(crate) ticket: Option<u64>,
    /// How many callers the entry stands for: 1, and for the first waiter also all that are not
    /// active.
    pub(crate) callers: usize,
}

impl QueueEntry {
    pub(crate) fn removal(waiter: u64) -> Self {
        Self { waiter, ticket: None, callers: 0 }
    }
}

pub(crate) struct LocalQueue {
    /// By number, which counts up as they join. The first `active` of them are active.
    waiters: BTreeMap<u64, Waiter>,
    active: usize,
    /// The numbers from here on are not active.
    first_inactive: u64,
    capacity: Capacity,
    /// Whether the latest attempt of any of its waiters got in as a reader.
    admits_readers: bool,
    /// Whether the lock was busy when this client last asked, so that it likely is again.
    was_contended: bool,
    last_error: Option<AttemptError>,
}

#[derive(Default)]
struct Waiter {
    arrived: Moment,
    /// Computed once. The estimate of the nodes' time keeps shifting, and two waiters whose tickets
    /// shifted with it could each fall behind the other for ever.
    ticket: Option<u64>,
    /// Whether the nodes may have an entry for it.
    has_entry: bool,
    /// Whether its own request for the lock is on its way. No entry may be sent separately
    /// meanwhile: it would arrive after the grant, and nothing would remove it.
    is_asking: bool,
    /// It should poll now, since no node will wake it.
    is_nudged: bool,
    waker: Option<Waker>,
}

impl Waiter {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl LocalQueue {
    /// `error` is that of an attempt which the first waiter made before it joined.
    pub(crate) fn new(
        capacity: Capacity,
        error: Option<AttemptError>,
        was_contended: bool,
    ) -> Self {
        Self {
            waiters: BTreeMap::new(),
            active: 0,
            first_inactive: 0,
            capacity,
            admits_readers: false,
            was_contended,
            last_error: error,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Whether a new reader should ask the nodes at once instead of joining. If all joined, readers
    /// who keep coming back would never let this queue empty. The nodes still keep the reader
    /// behind any writer that waits.
    pub(crate) fn admits_readers(&self) -> bool {
        self.admits_readers
    }

    pub(crate) fn last_error(&self) -> Option<&AttemptError> {
        self.last_error.as_ref()
    }

    /// `number` must be above all earlier ones.
    pub(crate) fn join(&mut self, number: u64, arrived: Moment) {
        self.waiters.insert(number, Waiter { arrived, ..Waiter::default() });
        self.activate(0);
    }

    /// Activates waiters in order, until as many are active as can hold the lock (one, for
    /// readers), or `more` more than now if that is higher.
    fn activate(&mut self, more: usize) {
        let least = if let Capacity::Fixed(count) = self.capacity { count } else { 1 };
        let wanted = least.max(self.active + more).min(MOST_ACTIVE).saturating_sub(self.active);
        for (number, waiter) in self.waiters.range_mut(self.first_inactive..).take(wanted) {
            (self.active, self.first_inactive) = (self.active + 1, number + 1);
            waiter.wake();
        }
    }

    /// Whether the waiter may ask the nodes. If not, `waker` is woken once it may.
    pub(crate) fn is_active(&mut self, number: u64, waker: &Waker) -> bool {
        number < self.first_inactive || self.is_nudged(number, waker)
    }

    /// Whether the waiter should poll before its time. If not, `waker` is woken once it should.
    pub(crate) fn is_nudged(&mut self, number: u64, waker: &Waker) -> bool {
        let Some(waiter) = self.waiters.get_mut(&number) else { return true };
        waiter.waker = Some(waker.clone());
        std::mem::take(&mut waiter.is_nudged)
    }

    /// Has the active waiters poll now, or with `all` every waiter make an attempt.
    pub(crate) fn nudge(&mut self, all: bool) {
        for waiter in self.waiters.values_mut().take(if all { usize::MAX } else { self.active }) {
            waiter.is_nudged = true;
            waiter.wake();
        }
    }

    /// The entry for a waiter's next attempt. While nobody is expected to be in the way it has none,
    /// which spares an uncontended lock all work for the queue.
    pub(crate) fn entry(&mut self, number: u64, offset: i64) -> Option<QueueEntry> {
        let is_first = self.waiters.keys().next() == Some(&number);
        let callers = 1 + if is_first { self.waiters.len() - self.active } else { 0 };
        let is_busy = self.was_contended || self.last_error.is_some();
        let waiter = self.waiters.get_mut(&number)?;
        waiter.is_asking = true;
        is_busy.then(|| waiter.has_entry = true)?;
        let ticket = *waiter.ticket.get_or_insert(clock::proposal(waiter.arrived, offset));
        Some(QueueEntry { waiter: number, ticket: Some(ticket), callers })
    }

    /// The entry to send for the first waiter, if the lock is busy and the nodes do not know of
    /// that waiter yet. It must reach them before the lock is released, or a later waiter of
    /// another client would be granted the lock.
    pub(crate) fn unannounced(&mut self, offset: i64) -> Option<QueueEntry> {
        let is_new = |waiter: &Waiter| !waiter.has_entry && !waiter.is_asking;
        let (number, _) = self.waiters.first_key_value().filter(|(_, first)| is_new(first))?;
        let is_busy = matches!(self.last_error, Some(AttemptError::Busy(_)));
        is_busy.then_some(*number).and_then(|number| self.entry(number, offset))
    }

    /// Records a failed attempt. Returns the entry to remove, if the waiter cannot reach a quorum:
    /// it must not hold up those who can.
    pub(crate) fn failed(&mut self, number: u64, error: AttemptError) -> Option<QueueEntry> {
        let is_cut_off = matches!(error, AttemptError::Failed(_));
        (self.admits_readers, self.last_error) = (false, Some(error));
        let waiter = self.waiters.get_mut(&number)?;
        waiter.is_asking = false;
        (is_cut_off && std::mem::take(&mut waiter.has_entry)).then_some(QueueEntry::removal(number))
    }

    /// Removes a waiter that has won. The grant has taken its entry out of the nodes' queues.
    pub(crate) fn won(&mut self, number: u64) {
        // Waiters that are not active yet will likely find the lock busy, so they should ask with
        // an entry. If all are active, a semaphore may have a permit for each, and need no queue.
        if self.waiters.len() > self.active {
            self.last_error = Some(AttemptError::Busy(Busy::default()));
        }
        self.admits_readers = matches!(self.capacity, Capacity::Open);
        // Each reader that gets in lets two more try, so a long queue enters in few round trips,
        // and one that is stopped by a writer wastes few attempts.
        self.remove(number, if self.admits_readers { 2 } else { 0 });
    }

    /// Removes a waiter that gives up. Returns the entry to remove, if it may have one.
    pub(crate) fn leave(&mut self, number: u64) -> Option<QueueEntry> {
        self.remove(number, 0)?.has_entry.then_some(QueueEntry::removal(number))
    }

    fn remove(&mut self, number: u64, more: usize) -> Option<Waiter> {
        let waiter = self.waiters.remove(&number)?;
        self.active -= usize::from(number < self.first_inactive);
        self.activate(more);
        Some(waiter)
    }

    /// Takes all entries out of the nodes' queues, and returns them.
    pub(crate) fn withdraw(&mut self) -> Vec<QueueEntry> {
        let had_entry = |(number, waiter): (&u64, &mut Waiter)| {
            std::mem::take(&mut waiter.has_entry).then_some(QueueEntry::removal(*number))
        };
        self.waiters.iter_mut().filter_map(had_entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Error, ErrorKind};

    fn queue_of(capacity: Capacity, waiters: u64) -> LocalQueue {
        let mut queue = LocalQueue::new(capacity, None, false);
        (0..waiters).for_each(|number| queue.join(number, Moment::from_micros(number)));
        queue
    }

    fn active(queue: &mut LocalQueue) -> Vec<u64> {
        let numbers: Vec<_> = queue.waiters.keys().copied().collect();
        numbers.into_iter().filter(|number| queue.is_active(*number, Waker::noop())).collect()
    }

    #[test]
    fn as_many_are_active_as_can_hold_the_lock_in_the_order_of_their_arrival() {
        let mut queue = queue_of(Capacity::Fixed(2), 5);
        assert_eq!(active(&mut queue), [0, 1]);
        queue.won(1);
        queue.leave(3);
        assert_eq!(active(&mut queue), [0, 2]);
        queue.leave(0);
        assert_eq!(active(&mut queue), [2, 4]);
        assert_eq!(active(&mut queue_of(Capacity::Fixed(1024), 1000)).len(), MOST_ACTIVE);
    }

    #[test]
    fn each_reader_that_gets_in_lets_two_more_try() {
        let mut queue = queue_of(Capacity::Open, 9);
        assert_eq!(active(&mut queue), [0]);
        (0..3).for_each(|number| queue.won(number));
        assert_eq!(active(&mut queue), [3, 4, 5, 6]);
    }

    #[test]
    fn a_waiter_has_an_entry_once_the_lock_was_busy_and_keeps_its_ticket() {
        let mut queue = queue_of(Capacity::Fixed(1), 3);
        assert_eq!(queue.entry(0, 100), None);
        queue.failed(0, AttemptError::Busy(Busy::default()));
        let entry = Some(QueueEntry { waiter: 0, ticket: Some(100), callers: 3 });
        assert_eq!([queue.entry(0, 100), queue.entry(0, 900)], [entry; 2]);

        let cut_off = Error::new(ErrorKind::Unavailable, "");
        assert_eq!(queue.failed(0, cut_off.into()), Some(QueueEntry::removal(0)));
        assert_eq!(queue.leave(0), None);
    }

    #[test]
    fn a_waiter_whose_take_has_no_entry_is_not_announced_behind_it() {
        let mut queue = queue_of(Capacity::Fixed(2), 3);
        assert_eq!([queue.entry(0, 0), queue.entry(1, 0)], [None; 2]);
        queue.won(0);
        assert_eq!(queue.unannounced(0), None);
    }

    #[test]
    fn the_next_waiter_is_announced_once() {
        let mut queue = queue_of(Capacity::Fixed(1), 2);
        queue.won(0);
        assert_eq!(queue.unannounced(0).map(|entry| entry.waiter), Some(1));
        assert_eq!(queue.unannounced(0), None);
    }
}

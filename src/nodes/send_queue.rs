//! The bounded queue of ops for one node. It outlives the node's connections.
//!
//! Renewals go first, so that no number of attempts can cost a lock that is held. Then come
//! releases and the ops of waiters, and then the rest. Within each of these classes, ops keep their
//! order. A *take* is a request for a lock, and a *batch* is the ops of one script call.

use super::round::Round;
use crate::proto::Moment;
use crate::proto::membership::chores::Change;
use crate::resp::NodeError;
use crate::script::{Answer, Op, Renewing};
use crate::sync::Lock;
use futures::task::AtomicWaker;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

/// The bound on queued ops of each class. Releases do not count: there is at most one for each
/// owner that was sent to the node, and it is dropped if it `expires` while the node is
/// unreachable.
const MOST_QUEUED: usize = 65_536;
/// A batch ends with the op that brings it to this many keys.
pub(super) const BATCH_KEYS: usize = 256;

pub(super) struct Job {
    pub(super) op: Op,
    pub(super) round: Option<Arc<Round>>,
    /// The most jobs that its batch may have.
    pub(super) batch_limit: usize,
}

/// A reading of the node's state, after a change if it has one.
#[derive(Default)]
pub(super) struct Probe {
    pub(super) change: Option<Change>,
    pub(super) round: Option<Arc<Round>>,
    /// How many script calls it has taken so far.
    pub(super) calls: u8,
}

impl Probe {
    pub(super) fn end(&mut self, node: usize, outcome: Result<(), NodeError>) {
        let answer = outcome.map_or_else(Answer::Failed, |()| Answer::Done);
        self.round.take().map(|round| round.answer(node, answer, None));
    }
}

pub(super) struct SendQueue {
    pub(super) index: usize,
    inbox: Lock<Inbox>,
    waker: AtomicWaker,
}

#[derive(Default)]
struct Inbox {
    renewals: Jobs,
    releases: Jobs,
    others: Jobs,
    /// Few, since a client runs one discovery and one chore at a time.
    probes: VecDeque<Probe>,
    /// Set while the node is out. New ops then fail at once with this error, so that callers do not
    /// wait for the node. `Job::survives` has the exceptions.
    shut: Option<NodeError>,
}

#[derive(Default)]
struct Jobs {
    jobs: VecDeque<Job>,
    /// How many of them are not releases.
    bounded: usize,
}

impl Jobs {
    fn pop(&mut self) -> Option<Job> {
        let job = self.jobs.pop_front()?;
        self.bounded = self.bounded.saturating_sub((!job.op.is_release()).into());
        Some(job)
    }

    fn retain(&mut self, keep: impl FnMut(&mut Job) -> bool) {
        self.jobs.retain_mut(keep);
        self.jobs.shrink_to(2 * self.jobs.len());
        self.bounded = self.jobs.iter().filter(|job| !job.op.is_release()).count();
    }
}

impl Inbox {
    fn class_for(&mut self, op: &Op) -> &mut Jobs {
        match op {
            // The other kinds of renewal must follow their take.
            Op::Renew { how: Renewing::Plain, .. } => &mut self.renewals,
            // These can add or remove a waiter in the lock's queue on the node, so they must keep
            // their order.
            Op::Release { .. } | Op::Requeue { .. } | Op::Take { waits: Some(_), .. } => {
                &mut self.releases
            }
            _ => &mut self.others,
        }
    }

    fn classes(&mut self) -> [&mut Jobs; 3] {
        [&mut self.renewals, &mut self.releases, &mut self.others]
    }

    fn len(&self) -> usize {
        self.renewals.jobs.len() + self.releases.jobs.len() + self.others.jobs.len()
    }
}

impl AsRef<Op> for Job {
    fn as_ref(&self) -> &Op {
        &self.op
    }
}

impl Job {
    pub(super) fn fail(&mut self, node: usize, error: &NodeError) {
        if let Some(round) = self.round.take() {
            round.answer(node, Answer::Failed(error.clone()), None);
        }
    }

    /// Whether the job should still be sent. If not, and a caller may be waiting for its answer,
    /// this also fails it.
    fn is_worth_sending(&mut self, node: usize, now: Moment, patience: Duration) -> bool {
        let waited = self.round.as_ref().map_or(Duration::ZERO, |round| now - round.started);
        let why = match &self.op {
            Op::Release { .. } => return true,
            Op::Renew { ownership, .. } if ownership.is_closed() => {
                "was not asked, as the lock had ended"
            }
            op if op.ownership().is_some_and(|it| it.is_closed()) => return false,
            Op::Take { ttl, .. } if waited > *ttl => "was not asked before the lease was used up",
            _ if waited > patience => {
                "was not asked, as the request waited in this client for 3 x node_timeout"
            }
            _ => return true,
        };
        self.fail(node, &NodeError::passing(why));
        false
    }

    fn note_sent(&self, node: usize) {
        match &self.op {
            Op::Take { ownership, .. } | Op::Transfer { ownership, .. } => {
                ownership.set_reached(node, true)
            }
            Op::Renew { ownership, how: Renewing::Repair(_), .. } => ownership.set_repaired(node),
            _ => {}
        }
        self.round.iter().for_each(|round| round.set_sent());
    }

    /// Fails the job if `error` keeps it from the node. Returns whether it is still to be sent.
    fn survives(&mut self, node: usize, error: &NodeError) -> bool {
        // While the node is out, the op that later removes this waiter may be dropped. So a release
        // that is kept for later must remove the waiter's entry, and not put it back.
        if let Op::Release { entry: Some(entry), .. } = &mut self.op {
            entry.ticket = None;
        }
        if error.quarantine_end().is_some() && !self.op.needs_service() {
            return true;
        }
        self.fail(node, error);
        self.op.is_release()
    }
}

impl SendQueue {
    pub(super) fn new(index: usize) -> Self {
        Self { index, inbox: Lock::default(), waker: AtomicWaker::new() }
    }

    pub(super) fn submit(&self, mut op: Op, round: Option<Arc<Round>>) {
        // Under this same lock, `next_batch` marks a take as sent, and skips those whose owner has
        // been released. So a release either follows its take, or finds that the take will never
        // go.
        let mut inbox = self.inbox.lock();
        if let Op::Release { ownership, entry, .. } = &mut op {
            let has = |nodes: u64| nodes & 1 << self.index != 0;
            // Leave the waiter's entry out where this node needs no change. There is none to remove
            // if the node granted, and none to put back if it refused or was never asked.
            entry.take_if(|it| {
                if it.ticket.is_none() {
                    has(ownership.granted())
                } else {
                    !has(ownership.reached())
                }
            });
            match *entry {
                _ if has(ownership.reached()) => {}
                Some(entry) => op = Op::Requeue { spec: ownership.spec.clone(), entry },
                None => {
                    return drop(round.map(|round| round.answer(self.index, Answer::Done, None)));
                }
            }
        }
        let mut job = Job { op, round, batch_limit: usize::MAX };
        if inbox.shut.as_ref().is_some_and(|error| !job.survives(self.index, error)) {
            return;
        }
        let was_empty = inbox.len() == 0;
        let class = inbox.class_for(&job.op);
        if !job.op.is_release() {
            if class.bounded >= MOST_QUEUED {
                return job.fail(
                    self.index,
                    &NodeError::passing(
                        "has too many requests waiting in this client; ask for fewer locks at once",
                    ),
                );
            }
            class.bounded += 1;
        }
        let is_first_renewal = class.jobs.is_empty() && matches!(job.op, Op::Renew { .. });
        class.jobs.push_back(job);
        let queued = inbox.len();
        drop(inbox);
        // The session needs a wake-up for the first job, and for a full batch or a renewal, which it
        // may send although replies are out. Any other job goes with the next reply.
        if was_empty || queued == BATCH_KEYS || is_first_renewal {
            self.waker.wake();
        }
    }

    pub(super) fn probe(&self, change: Option<Change>, round: Arc<Round>) {
        self.inbox.lock().probes.push_back(Probe { change, round: Some(round), calls: 0 });
        self.waker.wake();
    }

    /// Puts jobs that must go again at the head of the queue, in their order.
    pub(super) fn send_again(&self, jobs: impl DoubleEndedIterator<Item = Job>) {
        let mut inbox = self.inbox.lock();
        for mut job in jobs.rev() {
            if inbox.shut.as_ref().is_none_or(|error| job.survives(self.index, error)) {
                let class = inbox.class_for(&job.op);
                class.bounded += usize::from(!job.op.is_release());
                class.jobs.push_front(job);
            }
        }
    }

    pub(super) fn open(&self) {
        self.inbox.lock().shut = None;
    }

    pub(super) fn shut(&self, error: &NodeError) {
        let inbox = &mut *self.inbox.lock();
        inbox.shut = Some(error.clone());
        for class in inbox.classes() {
            class.retain(|job| job.survives(self.index, error));
        }
    }

    /// After a failed connection: fails the queued probes, and drops the releases that have
    /// expired.
    pub(super) fn disconnected(&self, error: &NodeError, now: Moment) {
        let inbox = &mut *self.inbox.lock();
        inbox.probes.drain(..).for_each(|mut probe| probe.end(self.index, Err(error.clone())));
        inbox
            .releases
            .retain(|job| !matches!(job.op, Op::Release { expires, .. } if expires < now));
    }

    /// Has `waker` woken by the next op or probe.
    pub(super) fn watch(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    pub(super) fn wake(&self) {
        self.waker.wake();
    }

    pub(super) fn next_probe(&self) -> Option<Probe> {
        self.inbox.lock().probes.pop_front()
    }

    pub(super) fn has_probe(&self) -> bool {
        !self.inbox.lock().probes.is_empty()
    }

    pub(super) fn queued(&self) -> usize {
        self.inbox.lock().len()
    }

    pub(super) fn has_releases(&self) -> bool {
        self.inbox.lock().releases.jobs.iter().any(|job| job.op.gives_up())
    }

    pub(super) fn has_work(&self) -> bool {
        self.queued() > 0 || self.has_probe()
    }

    /// Takes the next jobs that are still worth sending, up to the size of a batch.
    pub(super) fn next_batch(
        &self,
        now: Moment,
        timeout: Duration,
        only_renewals: bool,
    ) -> Vec<Job> {
        let classes = if only_renewals { 1 } else { usize::MAX };
        let inbox = &mut *self.inbox.lock();
        let mut batch =
            Vec::with_capacity(if only_renewals { 0 } else { inbox.len().min(BATCH_KEYS) });
        let (mut keys, mut limit) = (0, usize::MAX);
        let patience = timeout.saturating_mul(3);
        for class in inbox.classes().into_iter().take(classes) {
            while let Some(job) = class.jobs.front_mut() {
                if keys >= BATCH_KEYS || batch.len() >= limit.min(job.batch_limit) {
                    return batch;
                }
                if !job.is_worth_sending(self.index, now, patience) {
                    class.pop();
                    continue;
                }
                job.note_sent(self.index);
                keys += job.op.spec().map_or(1, |spec| spec.names.len());
                limit = limit.min(job.batch_limit);
                batch.extend(class.pop());
            }
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::quorum::Quorum;
    use crate::proto::waiting::QueueEntry;
    use crate::script::samples::{TTL, ownership, renew, take};

    #[test]
    fn a_node_that_was_sent_a_repair_is_sent_the_release_though_it_refused_the_take() {
        let (queue, ownership) = (SendQueue::new(0), ownership("x"));
        queue.submit(
            Op::Renew { ownership: ownership.clone(), ttl: TTL, how: Renewing::Repair(1) },
            None,
        );
        assert_eq!(queue.next_batch(Moment::default(), TTL, false).len(), 1);
        ownership.set_reached(0, false);
        assert_eq!(ownership.reached(), 1);
    }

    #[test]
    fn a_job_that_must_go_alone_joins_no_batch_that_has_begun() {
        let queue = SendQueue::new(0);
        queue.send_again([Job { op: take("x", 1), round: None, batch_limit: 1 }].into_iter());
        queue.submit(renew("y"), None);
        assert_eq!([0; 2].map(|_| queue.next_batch(Moment::default(), TTL, false).len()), [1, 1]);
    }

    #[test]
    fn a_renewal_goes_ahead_of_takes_and_a_take_that_would_be_late_stays_home() {
        let (queue, start) = (SendQueue::new(0), Moment::default());
        let (late, timely) =
            (Round::new(1, Quorum::of(1), start), Round::new(1, Quorum::of(1), start + TTL));
        queue.submit(take("a", 1), Some(late.clone()));
        queue.submit(take("b", 2), Some(timely));
        queue.submit(renew("c"), None);

        let batch = queue.next_batch(start + TTL + TTL / 2, TTL, false);
        let ops: Vec<_> = batch.iter().map(|job| &job.op).collect();
        assert!(matches!(ops[..], [Op::Renew { .. }, Op::Take { proposal: 2, .. }]), "{ops:?}");
        assert!(late.read(|votes| matches!(votes.answers, [Answer::Failed(_)])));
    }

    #[test]
    fn a_release_that_waits_out_an_outage_puts_no_waiter_back_in_the_queue() {
        let ownership = ownership("x");
        ownership.set_reached(0, true);
        let (queue, entry) =
            (SendQueue::new(0), Some(QueueEntry { waiter: 1, ticket: Some(7), callers: 1 }));
        let expires = Moment::NEVER;
        queue.submit(Op::Release { ownership, entry, undoes: false, expires }, None);

        queue.shut(&NodeError::passing("is out"));
        queue.open();
        let batch = queue.next_batch(Moment::default(), Duration::MAX, false);
        let [Job { op: Op::Release { entry: Some(entry), .. }, .. }] = batch.as_slice() else {
            panic!("the release was dropped");
        };
        assert_eq!((entry.waiter, entry.ticket), (1, None));
    }
}

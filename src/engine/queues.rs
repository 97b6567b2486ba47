//! A client's local queues, and the ops that carry their decisions to the nodes.
//!
//! Ops that move a queue's entry are sent under the one lock, so every node gets them in one order.

use super::admission::Admission;
use super::contended::Contended;
use crate::host::Alarm;
use crate::nodes::Nodes;
use crate::proto::Moment;
use crate::proto::retry::AttemptError;
use crate::proto::waiting::{LocalQueue, Requeue, Turn};
use crate::script::{LockSpec, Mode, Op, QueueEntry, WakeUp};
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

/// Every `lock()` adds one and removes it, so the map moves only pointers.
type Listed = (Arc<LockSpec>, Box<LocalQueue>);

pub(super) struct LocalQueues {
    nodes: Arc<Nodes>,
    admission: Arc<Admission>,
    salt: u64,
    /// By id. None is empty.
    queues: Lock<BTreeMap<u64, Listed>>,
    contended: Contended,
}

impl LocalQueues {
    pub(super) fn new(nodes: Arc<Nodes>, admission: Arc<Admission>) -> Self {
        let (queues, contended) = Default::default();
        Self { salt: nodes.random(), nodes, admission, queues, contended }
    }

    /// A waiter for `spec` that has yet to join its queue.
    pub(super) fn waiter<'a>(&'a self, spec: &'a Arc<LockSpec>) -> Waiter<'a> {
        Waiter { queues: self, spec, queue: spec.queue_id(self.salt), number: None }
    }

    pub(super) fn wake(&self, node: usize, WakeUp { queue, permit }: WakeUp) {
        let mut queues = self.queues.lock();
        let Some((spec, queue)) = queues.get_mut(&queue) else { return };
        match spec.mode {
            Mode::Permits(_) => queue.summoned(node, self.nodes.count(), permit, self.nodes.now()),
            _ => queue.woken(),
        }
    }

    pub(super) fn look_now(&self, spec: &LockSpec) {
        self.with(spec.queue_id(self.salt), LocalQueue::look_now);
    }

    /// Calls `release` with the entry to send along: that of this client's next waiter, or the
    /// removal of the holder's own, which nodes that refused may still have if it `was_queued`.
    pub(super) fn hand_over(
        &self,
        spec: &LockSpec,
        was_queued: bool,
        release: impl FnOnce(Option<QueueEntry>),
    ) {
        let mut queues = self.queues.lock();
        if queues.is_empty() && !was_queued {
            drop(queues);
            return release(None);
        }
        let id = spec.queue_id(self.salt);
        if let Some((_, queue)) = queues.get_mut(&id).filter(|_| !self.admission.is_closed()) {
            // The head has its entry already, or has just been granted a permit and needs none.
            if let Mode::Permits(_) = spec.mode {
                release(None);
                return queue.release_sent();
            }
            if let Some(ticket) = queue.released(self.nodes.table.offset()) {
                release(Some(QueueEntry { queue: id, ticket: Some(ticket) }));
                return queue.release_sent();
            }
        }
        release(was_queued.then_some(QueueEntry { queue: id, ticket: None }));
    }

    /// Takes every entry out of the nodes' queues, and has the waiters see that the client is closed.
    pub(super) fn dismiss(&self) {
        for (id, (spec, queue)) in self.queues.lock().iter_mut() {
            self.send(*id, spec, queue.dismiss());
        }
    }

    pub(super) async fn wake_after_outages(&self) {
        let mut seen = 0;
        loop {
            self.nodes.table.node_begins_to_serve(&mut seen).await;
            self.queues.lock().values_mut().for_each(|(_, queue)| queue.node_returned());
        }
    }

    fn with<T>(&self, id: u64, act: impl FnOnce(&mut LocalQueue) -> T) -> Option<T> {
        self.queues.lock().get_mut(&id).map(|(_, queue)| act(queue))
    }

    fn send(&self, queue: u64, spec: &Arc<LockSpec>, requeue: Option<Requeue>) {
        let ticket = match requeue {
            None => return,
            Some(Requeue::At(ticket)) if !self.admission.is_closed() => Some(ticket),
            Some(_) => None,
        };
        let op = Op::Requeue { spec: spec.clone(), entry: QueueEntry { queue, ticket } };
        match ticket {
            Some(_) => self.nodes.broadcast(&op, None),
            None => self.nodes.release(&op, None),
        }
    }
}

/// One caller in a local queue. Dropping it leaves the queue.
pub(super) struct Waiter<'a> {
    queues: &'a LocalQueues,
    spec: &'a Arc<LockSpec>,
    queue: u64,
    /// Set while it is in the queue.
    number: Option<u64>,
}

impl Waiter<'_> {
    /// Whether others in this client wait for the lock, and are being refused.
    pub(super) fn is_behind_others(&self) -> bool {
        self.queues.with(self.queue, |queue| !queue.admits_readers()).unwrap_or(false)
    }

    pub(super) fn was_contended(&self) -> bool {
        self.queues.contended.has(self.queue, self.queues.nodes.now())
    }

    pub(super) fn last_error(&self) -> Option<AttemptError> {
        self.queues.with(self.queue, |queue| queue.last_error().cloned())?
    }

    /// `error` is that of an attempt made before joining.
    pub(super) fn join(&mut self, arrived: Moment, error: Option<AttemptError>) {
        error.iter().for_each(|error| self.note_contention(error));
        let was_contended = self.queues.contended.has(self.queue, arrived);
        let mut queues = self.queues.queues.lock();
        let new = || (self.spec.clone(), Box::new(LocalQueue::new(error, was_contended)));
        self.number = Some(queues.entry(self.queue).or_insert_with(new).1.join(arrived));
    }

    /// Every waiter of a closed client gets a turn, in which it finds that out.
    pub(super) async fn turn(&self) -> Turn {
        let (LocalQueues { nodes, admission, .. }, mut alarm) = (self.queues, Alarm::default());
        std::future::poll_fn(|cx| {
            loop {
                let turn = self.with(|queue, number| match admission.is_closed() {
                    true => Ok(Turn::Follower),
                    false => queue.turn(number, nodes.now(), cx.waker()),
                });
                match turn.unwrap_or(Ok(Turn::First)) {
                    Ok(turn) => return Poll::Ready(turn),
                    Err(look_at) if alarm.poll(&*nodes.host, look_at, cx) => {}
                    Err(_) => return Poll::Pending,
                }
            }
        })
        .await
    }

    /// The entry that its attempt shows the nodes.
    pub(super) fn entry(&self) -> QueueEntry {
        let offset = self.queues.nodes.table.offset();
        let ticket = self.with(|queue, number| queue.ticket(number, offset)).flatten();
        QueueEntry { queue: self.queue, ticket }
    }

    pub(super) fn take_freed_permit(&self) -> Option<u16> {
        self.with(|queue, _| queue.take_freed_permit())?
    }

    pub(super) fn failed(&self, turn: Turn, error: AttemptError, pause: Duration) {
        let look_at = self.queues.nodes.now() + pause;
        self.note_contention(&error);
        self.with(|queue, _| {
            self.queues.send(self.queue, self.spec, queue.failed(turn, error, look_at));
        });
    }

    /// Leaves the queue as its winner. The next waiter looks after `pause`, or at the release.
    pub(super) fn won(&mut self, turn: Turn, pause: Duration) {
        let (LocalQueues { nodes, contended, .. }, id) = (self.queues, self.queue);
        let (mode, now) = (self.spec.mode, nodes.now());
        self.leave(|queue, number| {
            if queue.last_error().is_none() {
                contended.remove(id, now);
            }
            queue.won(number, turn, mode == Mode::Shared, now, pause);
            // Another permit may be free, or be released by another client.
            if let Mode::Permits(_) = mode {
                queue.look_now();
            }
        });
    }

    /// Readers are left out, since those without a ticket share their attempts.
    fn note_contention(&self, error: &AttemptError) {
        if self.spec.mode != Mode::Shared && error.is_contention() {
            self.queues.contended.insert(self.queue, self.queues.nodes.now());
        }
    }

    fn with<T>(&self, act: impl FnOnce(&mut LocalQueue, u64) -> T) -> Option<T> {
        let number = self.number?;
        self.queues.with(self.queue, |queue| act(queue, number))
    }

    fn leave(&mut self, first: impl FnOnce(&mut LocalQueue, u64)) {
        let Some(number) = self.number.take() else { return };
        let mut queues = self.queues.queues.lock();
        let Some((_, queue)) = queues.get_mut(&self.queue) else { return };
        first(queue, number);
        let requeue = queue.leave(number, self.queues.nodes.table.offset());
        self.queues.send(self.queue, self.spec, requeue);
        if queue.is_empty() {
            queues.remove(&self.queue);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave(|_, _| {});
    }
}

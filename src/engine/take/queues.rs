//! A client's local queues: one for each lock that its callers wait for. `proto/waiting.rs` decides
//! which callers have an *entry* in the nodes' own queues, and this file sends the ops for that.
//!
//! This file sends those ops under the mutex of `LocalQueues`, so every node gets them in one
//! order.

use super::contended::Contended;
use crate::nodes::Nodes;
use crate::proto::Moment;
use crate::proto::retry::AttemptError;
use crate::proto::waiting::{Capacity, LocalQueue, QueueEntry};
use crate::script::{LockSpec, Mode, Op};
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};

/// A queue and its lock. The queue is boxed since every `lock()` adds one to the map and removes
/// it.
type Listed = (Arc<LockSpec>, Box<LocalQueue>);

pub(in crate::engine) struct LocalQueues {
    nodes: Arc<Nodes>,
    salt: u64,
    /// By `LockSpec::queue_id`. A queue is removed as soon as it is empty.
    queues: Lock<BTreeMap<u64, Listed>>,
    /// How many waiters there have been.
    issued: AtomicU64,
    contended: Contended,
}

impl LocalQueues {
    pub(in crate::engine) fn new(nodes: Arc<Nodes>) -> Self {
        let (queues, issued, contended) = Default::default();
        Self { salt: nodes.random(), nodes, queues, issued, contended }
    }

    /// A waiter for `spec` that has yet to join its queue.
    pub(super) fn waiter<'a>(&'a self, spec: &'a Arc<LockSpec>) -> Waiter<'a> {
        Waiter { queues: self, spec, queue: spec.queue_id(self.salt), number: None }
    }

    /// Calls `release` for a hold that ends in this client. Before that, it puts the client's next
    /// waiter into the nodes' queues, so that it keeps its turn. Afterwards it makes the active
    /// waiters poll, if the nodes cannot wake them.
    pub(in crate::engine) fn hand_over<T>(
        &self,
        spec: &LockSpec,
        release: impl FnOnce() -> T,
    ) -> T {
        let mut queues = self.queues.lock();
        let listed =
            if queues.is_empty() { None } else { queues.get_mut(&spec.queue_id(self.salt)) };
        let Some((spec, queue)) = listed else {
            drop(queues);
            return release();
        };
        self.send(spec, queue.unannounced(self.nodes.table.offset()));
        let released = release();
        if !self.nodes.table.is_subscribed() {
            queue.nudge(false);
        }
        released
    }

    /// Takes every entry out of the nodes' queues, and has the waiters see that the client is closed.
    pub(in crate::engine) fn dismiss(&self) {
        for (spec, queue) in self.queues.lock().values_mut() {
            queue.withdraw().into_iter().for_each(|entry| self.send(spec, Some(entry)));
            queue.nudge(true);
        }
        self.nodes.wake_all();
    }

    fn send(&self, spec: &Arc<LockSpec>, entry: Option<QueueEntry>) {
        let Some(entry) = entry else { return };
        let op = Op::Requeue { spec: spec.clone(), entry };
        match entry.ticket {
            Some(_) => self.nodes.broadcast(&op, None),
            None => _ = self.nodes.release(&op),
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
    fn with_queue<T>(&self, act: impl FnOnce(&mut LocalQueue) -> T) -> Option<T> {
        self.queues.queues.lock().get_mut(&self.queue).map(|(_, queue)| act(queue))
    }

    fn with<T>(&self, act: impl FnOnce(&mut LocalQueue, u64) -> T) -> Option<T> {
        let number = self.number?;
        self.with_queue(|queue| act(queue, number))
    }

    /// Whether others in this client wait for the lock, and are being refused.
    pub(super) fn is_behind_others(&self) -> bool {
        self.with_queue(|queue| !queue.admits_readers()).unwrap_or(false)
    }

    pub(super) fn has_waited(&self) -> bool {
        self.with_queue(|queue| queue.last_error().is_some()).unwrap_or(false)
    }

    pub(super) fn last_error(&self) -> Option<AttemptError> {
        self.with_queue(|queue| queue.last_error().cloned())?
    }

    /// `error` is that of an attempt made before joining.
    pub(super) fn join(&mut self, arrived: Moment, error: Option<AttemptError>) {
        let LocalQueues { queues, issued, contended, .. } = self.queues;
        let capacity = match self.spec.mode {
            Mode::Exclusive | Mode::Leader => Capacity::Fixed(1),
            Mode::Permits(count) => Capacity::Fixed(count.into()),
            Mode::Shared => Capacity::Open,
        };
        let was_contended = contended.has(self.queue, arrived);
        let new = || (self.spec.clone(), Box::new(LocalQueue::new(capacity, error, was_contended)));
        let mut queues = queues.lock();
        let number = *self.number.insert(issued.fetch_add(1, Relaxed));
        queues.entry(self.queue).or_insert_with(new).1.join(number, arrived);
    }

    async fn until(&self, test: impl Fn(&mut LocalQueue, u64, &Waker) -> bool) {
        std::future::poll_fn(|cx| {
            match self.with(|queue, number| test(queue, number, cx.waker())) {
                Some(false) => Poll::Pending,
                _ => Poll::Ready(()),
            }
        })
        .await;
    }

    /// Waits until it may ask the nodes, or the client `is_closed`.
    pub(super) async fn turn(&self, is_closed: impl Fn() -> bool) {
        self.until(|queue, number, waker| is_closed() || queue.is_active(number, waker)).await;
    }

    pub(super) async fn nudged(&self) {
        self.until(LocalQueue::is_nudged).await;
    }

    /// The entry that its attempt shows the nodes, if any.
    pub(super) fn entry(&self) -> Option<QueueEntry> {
        self.with(|queue, number| queue.entry(number, self.queues.nodes.table.offset()))?
    }

    pub(super) fn failed(&self, error: AttemptError) {
        // Readers are never marked as contended. That would give each an entry of its own, and only
        // readers without one can share an attempt.
        if self.spec.mode != Mode::Shared
            && matches!(&error, AttemptError::Busy(it) if it.is_contention())
        {
            self.queues.contended.insert(self.queue, self.queues.nodes.now());
        }
        self.with(|queue, number| self.queues.send(self.spec, queue.failed(number, error)));
    }

    /// Leaves the queue as its winner.
    pub(super) fn won(&mut self) {
        let (LocalQueues { nodes, contended, .. }, id) = (self.queues, self.queue);
        self.leave(|queue, number| {
            if queue.last_error().is_none() {
                contended.remove(id, nodes.now());
            }
            queue.won(number);
        });
    }

    fn leave(&mut self, remove: impl FnOnce(&mut LocalQueue, u64)) {
        let Some(number) = self.number.take() else { return };
        let mut queues = self.queues.queues.lock();
        let Some((_, queue)) = queues.get_mut(&self.queue) else { return };
        remove(queue, number);
        if queue.is_empty() {
            queues.remove(&self.queue);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let (queues, spec) = (self.queues, self.spec);
        self.leave(|queue, number| {
            if let Some(entry) = queue.leave(number) {
                queues.send(spec, queue.unannounced(queues.nodes.table.offset()));
                queues.send(spec, Some(entry));
            }
        });
    }
}

//! Letting attempts in: only as many as the nodes keep up with, and none once the client has closed.
//!
//! The *window* is how many lock names may await the nodes' answers at once, and an attempt's share
//! of it is its *room*. If the nodes lag even at the smallest window, new attempts are held back
//! for a *pause*. `proto/throttle.rs` decides both.
//!
//! Attempts that are not let in wait here in the order of their arrival. Their leases have not
//! begun.

use crate::engine::errors;
use crate::error::Result;
use crate::host::{before, sleep_until};
use crate::nodes::Nodes;
use crate::observe;
use crate::proto::Moment;
use crate::proto::throttle::{Sample, Throttle};
use crate::script::LockSpec;
use crate::sync::{Lock, until};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{Notify, oneshot};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);
/// How often the driver looks at the window while attempts wait for it.
const TICK: Duration = Duration::from_millis(10);

pub(in crate::engine) struct Admission {
    pub(in crate::engine) nodes: Arc<Nodes>,
    state: Lock<State>,
    out: AtomicUsize,
    closed: AtomicBool,
    /// The client has shut down, and not just begun to drain.
    stopped: AtomicBool,
    /// Notified when an attempt begins to wait while no other does, and whenever one ends after the
    /// client has closed.
    changed: Notify,
}

struct State {
    throttle: Throttle,
    /// How much of the window is in use, by room that was given out in this `epoch`.
    used: u32,
    /// Rises when `Admission::run` takes back all room, so that none is given back twice.
    epoch: u64,
    /// How often room was given back.
    returns: u64,
    /// The callers that wait, each with the room that it needs. The first queue has the polls of
    /// callers already waiting for a lock, which a pause does not stop. The second has all other
    /// attempts.
    queues: [VecDeque<(u32, oneshot::Sender<Room>)>; 2],
    warned: Option<Moment>,
}

/// One attempt's share of the window.
#[derive(Clone, Copy)]
struct Room {
    keys: u32,
    epoch: u64,
}

impl State {
    fn waiting(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    fn take_room(&mut self, keys: u32) -> Option<Room> {
        (self.used + keys <= self.throttle.window()).then(|| {
            self.used += keys;
            Room { keys, epoch: self.epoch }
        })
    }

    fn give_back(&mut self, room: Room, nodes: &Nodes) {
        self.returns += 1;
        if room.epoch == self.epoch {
            self.used -= room.keys;
        }
        self.let_in(nodes);
    }

    /// Gives room to those who wait for it, in their order. During a pause the second queue gets
    /// none.
    fn let_in(&mut self, nodes: &Nodes) {
        let (window, paused) = (self.throttle.window(), self.is_paused(nodes));
        for queue in self.queues.iter_mut().take(if paused { 1 } else { 2 }) {
            while let Some((keys, caller)) = queue.pop_front() {
                if self.used + keys > window && !caller.is_closed() {
                    return queue.push_front((keys, caller));
                }
                if caller.send(Room { keys, epoch: self.epoch }).is_ok() {
                    self.used += keys;
                }
            }
        }
    }

    fn is_paused(&self, nodes: &Nodes) -> bool {
        let end = self.throttle.paused_until();
        end > Moment::default() && end > nodes.now()
    }
}

impl Admission {
    pub(in crate::engine) fn new(nodes: Arc<Nodes>) -> Self {
        let budget = nodes.config.node_timeout.min(nodes.config.default_lease().ttl / 3);
        let (throttle, queues) = (Throttle::new(budget), Default::default());
        let state = State { throttle, used: 0, epoch: 0, returns: 0, queues, warned: None };
        Self {
            nodes,
            state: Lock::new(state),
            out: 0.into(),
            closed: false.into(),
            stopped: false.into(),
            changed: Notify::new(),
        }
    }

    /// Waits at most `limit` for room. An attempt that `pauses` also waits for the end of a pause.
    /// A client that is draining lets an attempt in only if it `is_nested`: its caller holds
    /// another lock.
    pub(in crate::engine) async fn admit(
        self: &Arc<Self>,
        spec: &LockSpec,
        limit: Duration,
        pauses: bool,
        is_nested: bool,
    ) -> Result<Admitted> {
        let room = match self.room_or_place(spec.names.len() as u32, pauses) {
            Ok(room) => Some(room),
            // Boxed, so that the common case has a smaller future.
            Err(receiver) => match Box::pin(self.wait(spec, receiver, limit)).await {
                Err(_) if self.is_closed() => None,
                room => Some(room?),
            },
        };
        // Counted before the check, so that a shutdown either waits for it or prevents it.
        self.out.fetch_add(1, SeqCst);
        let admitted = Admitted { admission: self.clone(), room };
        if self.is_closed_to(is_nested) { Err(errors::closed(spec)) } else { Ok(admitted) }
    }

    fn room_or_place(&self, keys: u32, pauses: bool) -> Result<Room, oneshot::Receiver<Room>> {
        let state = &mut *self.state.lock();
        let waiting = state.waiting();
        if waiting == 0
            && !(pauses && state.is_paused(&self.nodes))
            && let Some(room) = state.take_room(keys)
        {
            return Ok(room);
        }
        let (sender, receiver) = oneshot::channel();
        // The closing empties the queues under this lock, and dropping the sender tells the caller.
        if !self.is_closed() {
            let [polls, firsts] = &mut state.queues;
            if pauses { firsts } else { polls }.push_back((keys, sender));
            state.let_in(&self.nodes);
        }
        if waiting == 0 {
            self.changed.notify_waiters();
        }
        Err(receiver)
    }

    async fn wait(
        &self,
        spec: &LockSpec,
        receiver: oneshot::Receiver<Room>,
        limit: Duration,
    ) -> Result<Room> {
        (self.nodes.start_driver)();
        observe::attempts_waiting(1.0);
        let (mut waiting, began) = (Waiting { admission: self, receiver }, self.nodes.now());
        let room = before(&*self.nodes.host, began + limit, &mut waiting.receiver).await;
        let waited = self.nodes.now() - began;
        if waited >= self.nodes.config.node_timeout {
            self.warn(waited);
        }
        // If the time ran out while no other attempt is in flight, only a pause was in the way. The
        // attempt then goes anyway, since the nodes may be far away and not overloaded.
        let alone = || {
            let mut state = self.state.lock();
            (state.used == 0).then(|| state.take_room(spec.names.len() as u32))?.map(Ok)
        };
        room.or_else(alone)
            .ok_or_else(|| errors::overloaded(spec))?
            .map_err(|_| errors::closed(spec))
    }

    /// Lets attempts in when a pause ends, and takes back the room of attempts whose futures nobody
    /// polls. That happens in a stream of attempts while its consumer works on one item, and if the
    /// consumer wants a lock too it would wait for ever.
    pub(in crate::engine) async fn run(&self) {
        let nodes = &self.nodes;
        loop {
            until(&self.changed, || self.state.lock().waiting() > 0).await;
            let returns = self.state.lock().returns;
            let is_stuck = |state: &State| state.used > 0 && state.returns == returns;
            sleep_until(&*nodes.host, nodes.now() + TICK).await;
            if is_stuck(&self.state.lock()) {
                // Once a quorum has run all that was sent, room that is still in use stands for no
                // load on the nodes.
                nodes.barrier().acknowledged().await;
                sleep_until(&*nodes.host, nodes.now() + TICK).await;
                let state = &mut *self.state.lock();
                if is_stuck(state) {
                    (state.used, state.epoch) = (0, state.epoch + 1);
                }
            }
            self.state.lock().let_in(nodes);
        }
    }

    fn warn(&self, delay: Duration) {
        let (now, mut state) = (self.nodes.now(), self.state.lock());
        if state.warned.is_none_or(|warned| now - warned >= BETWEEN_WARNINGS) {
            state.warned = Some(now);
            let waiting = state.waiting();
            drop(state);
            observe::overloaded(delay, waiting);
        }
    }

    /// Whether attempts wait for room. One that has just given up counts until its entry is
    /// dropped.
    pub(in crate::engine) fn is_limiting(&self) -> bool {
        self.state.lock().waiting() > 0
    }

    pub(in crate::engine) fn attempts_out(&self) -> usize {
        self.out.load(SeqCst)
    }

    /// Waits until no attempt is in flight. Only for a client that is closed, since no other is
    /// notified.
    pub(in crate::engine) async fn none_out(&self) {
        until(&self.changed, || self.attempts_out() == 0).await;
    }

    pub(in crate::engine) fn close(&self, for_good: bool) {
        self.stopped.fetch_or(for_good, SeqCst);
        self.closed.store(true, SeqCst);
        self.state.lock().queues = Default::default();
    }

    pub(in crate::engine) fn is_closed_to(&self, is_nested: bool) -> bool {
        if is_nested { self.stopped.load(SeqCst) } else { self.is_closed() }
    }

    pub(in crate::engine) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }
}

/// An attempt that waits. If it is cancelled, it gives back room that was on its way.
struct Waiting<'a> {
    admission: &'a Admission,
    receiver: oneshot::Receiver<Room>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.receiver.close();
        if let Ok(room) = self.receiver.try_recv() {
            self.admission.state.lock().give_back(room, &self.admission.nodes);
        }
        observe::attempts_waiting(-1.0);
    }
}

/// An attempt that was let in.
pub(in crate::engine) struct Admitted {
    admission: Arc<Admission>,
    /// Its room, which it keeps until its first round has ended.
    room: Option<Room>,
}

impl Admitted {
    pub(in crate::engine) fn admission(&self) -> &Admission {
        &self.admission
    }

    /// Reports that the attempt's first round, begun at `sent`, has just ended. That frees its
    /// room, since waiting in the nodes' queues costs them nothing.
    pub(in crate::engine) fn measured(&mut self, sent: Moment, answered: bool) {
        let (admission, Some(room)) = (&*self.admission, self.room.take()) else { return };
        let sample = Sample { keys: room.keys, sent, ended: admission.nodes.now(), answered };
        let mut state = admission.state.lock();
        let (are_waiting, paused_until) = (state.waiting() > 0, state.throttle.paused_until());
        let lag = state.throttle.record(sample, are_waiting, || admission.nodes.random());
        let pauses = state.throttle.paused_until() > paused_until;
        state.give_back(room, &admission.nodes);
        drop(state);
        observe::nodes_lag(lag);
        if pauses {
            admission.warn(lag);
        }
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let admission = &*self.admission;
        self.room.inspect(|room| admission.state.lock().give_back(*room, &admission.nodes));
        admission.out.fetch_sub(1, SeqCst);
        if admission.is_closed() {
            admission.changed.notify_waiters();
        }
    }
}

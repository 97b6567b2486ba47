//! The thread that wakes holders when their locks end.
//!
//! A runtime's timers stop when the program's log writer or metrics recorder blocks the thread that
//! drives them. This thread calls nothing but wakers.

use super::background::Background;
use super::{LONGEST_SLEEP, clock};
use crate::proto::Moment;
use crate::sync::Lock;
use futures::task::AtomicWaker;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use tokio::runtime::{Handle, RuntimeFlavor};

const AT_ONCE: Moment = Moment::from_micros(0);

pub(super) struct Signals(Lock<State>);

struct State {
    waiting: BTreeMap<(Moment, u64), Arc<Relay>>,
    issued: u64,
    thread: Option<Thread>,
    /// When the thread wakes by itself.
    wakes: Moment,
}

impl Signals {
    pub(super) const fn new() -> Self {
        Self(Lock::new(State { waiting: BTreeMap::new(), issued: 0, thread: None, wakes: AT_ONCE }))
    }

    fn run(&self) {
        loop {
            let (mut state, now) = (self.0.lock(), clock::now());
            let next = state.waiting.first_key_value().map_or(Moment::NEVER, |((due, _), _)| *due);
            if next > now {
                let wakes = next.min(now + LONGEST_SLEEP);
                state.wakes = wakes;
                drop(state);
                thread::park_timeout(wakes - now);
            } else if let Some((_, relay)) = state.waiting.pop_first() {
                drop(state);
                // One waker that panics must not silence all others.
                let _ = catch_unwind(AssertUnwindSafe(|| relay.task.wake()));
            }
        }
    }
}

impl State {
    fn insert(&mut self, due: Moment, relay: Arc<Relay>) {
        self.waiting.insert((due, relay.id), relay);
        if let Some(thread) = self.thread.as_ref().filter(|_| due < self.wakes) {
            thread.unpark();
        }
    }
}

/// Passes a wake-up on to the holder's task.
struct Relay {
    background: &'static Background,
    id: u64,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        // A tokio worker keeps the task that it woke last in a slot from which no other worker can
        // steal. If it then blocked, the holder would not run. So on a multi-threaded runtime, the
        // signal thread does the waking.
        if Handle::try_current().is_ok_and(|it| it.runtime_flavor() != RuntimeFlavor::CurrentThread)
        {
            let signals = &self.background.signals;
            signals.0.lock().insert(AT_ONCE, self);
        } else {
            self.task.wake();
        }
    }
}

/// A wake-up that comes at its time, whatever the runtimes do.
pub(crate) struct Signal {
    due: Moment,
    relay: Arc<Relay>,
}

impl Signal {
    /// `None` if the system gives no thread.
    pub(super) fn new(background: &'static Background, due: Moment) -> Option<Self> {
        let mut state = background.signals.0.lock();
        if state.thread.is_none() {
            let thread = thread::Builder::new().name("redfence-signal".to_owned());
            state.thread = Some(thread.spawn(|| background.signals.run()).ok()?.thread().clone());
        }
        state.issued += 1;
        let relay = Arc::new(Relay { background, id: state.issued, task: AtomicWaker::new() });
        state.insert(due, relay.clone());
        Some(Self { due, relay })
    }

    /// Waits for `event`, and polls it again when the signal is due. The signal only wakes the
    /// task, so `event` must read the clock itself, and complete once that time has come.
    pub(crate) async fn wait(self, event: impl Future<Output = ()>) {
        let (mut event, waker) = (pin!(event), Waker::from(self.relay.clone()));
        std::future::poll_fn(|cx| {
            self.relay.task.register(cx.waker());
            event.as_mut().poll(&mut Context::from_waker(&waker))
        })
        .await;
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let Relay { background, id, .. } = *self.relay;
        if !background.is_inherited() {
            background.signals.0.lock().waiting.remove(&(self.due, id));
        }
    }
}

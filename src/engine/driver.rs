//! A client's one task, which runs its connections, its watchdog and its discoveries.

use super::Engine;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::sync::until;
use futures::future::{BoxFuture, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::Duration;
use tokio::sync::Notify;

/// How long the drop of the last handle waits for releases, since the process may be about to exit.
const LINGER: Duration = Duration::from_millis(100);

/// What clients, locks and guards share. The driver ends after the last of them is dropped.
pub(crate) struct Handle {
    engine: Arc<Engine>,
    /// In a forked child, a client that holds nothing and reaches no node.
    stand_in: OnceLock<Option<Arc<Handle>>>,
}

impl Handle {
    pub(crate) fn new(config: Config, host: Arc<dyn Host>) -> Arc<Self> {
        let engine = |me: &Weak<Engine>| {
            let driver = Driver { engine: me.clone(), ..Driver::default() };
            Engine::new(config, host, Arc::new(driver))
        };
        Arc::new(Self { engine: Arc::new_cyclic(engine), stand_in: OnceLock::new() })
    }

    /// The way to the engine. It first takes the driver off a runtime that may stand idle while
    /// this caller waits. A forked child never gets its parent's engine.
    pub(crate) fn enter(&self) -> &Engine {
        let stand_in = || Some(Self::new(self.config().clone(), self.host().stand_in()?));
        if self.host().is_inherited()
            && let Some(stand_in) = self.stand_in.get_or_init(stand_in)
        {
            return stand_in.enter();
        }
        self.enter_own()
    }

    /// The same, for a caller that has ruled out a fork, which takes a system call.
    pub(super) fn enter_own(&self) -> &Engine {
        self.host().evict_idle_driver();
        &self.engine
    }

    /// Queues ops by `send`, and then enters. An idle driver thus writes them before it is evicted.
    pub(super) fn post(&self, send: impl FnOnce(&Engine)) {
        send(&self.engine);
        self.enter_own();
    }

    pub(crate) fn check_process(&self) -> Result<()> {
        if self.host().is_inherited() { Err(Error::forked()) } else { Ok(()) }
    }

    pub(crate) fn config(&self) -> &Config {
        &self.engine.nodes.config
    }

    pub(super) fn host(&self) -> &Arc<dyn Host> {
        &self.engine.nodes.host
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let Engine { nodes, driver, .. } = &*self.engine;
        if nodes.host.is_inherited() {
            return std::mem::forget(self.engine.clone());
        }
        if nodes.has_unconfirmed_releases() {
            nodes.leave();
            nodes.host.linger(LINGER, Box::pin(nodes.delivered()));
        }
        driver.abandoned.store(true, SeqCst);
        driver.abandonment.notify_waiters();
    }
}

#[derive(Default)]
pub(super) struct Driver {
    engine: Weak<Engine>,
    running: AtomicBool,
    /// The handle is gone.
    abandoned: AtomicBool,
    abandonment: Notify,
}

impl Driver {
    pub(super) fn is_running(&self) -> bool {
        self.running.load(SeqCst)
    }

    /// Starts the task, unless it runs.
    pub(super) fn start(&self) {
        if !self.is_running()
            && let Some(engine) = self.engine.upgrade()
            && let Some(task) = new_task(&engine, true)
        {
            engine.nodes.host.spawn(task);
        }
    }
}

fn new_task(engine: &Arc<Engine>, may_restart: bool) -> Option<BoxFuture<'static, ()>> {
    if engine.driver.running.swap(true, SeqCst) {
        return None;
    }
    let guard = RestartOnDrop { engine: engine.clone(), may_restart };
    Some(Box::pin(async move {
        let mut guard = guard;
        drive(&guard.engine).await;
        guard.may_restart = false;
    }))
}

/// Moves the work to the background when a runtime drops the task before its end.
struct RestartOnDrop {
    engine: Arc<Engine>,
    may_restart: bool,
}

impl Drop for RestartOnDrop {
    fn drop(&mut self) {
        let Engine { nodes, driver, discovery, holds, admission, .. } = &*self.engine;
        nodes.reset();
        // Those who add work start the driver afterwards, so one side always sees the other.
        driver.running.store(false, SeqCst);
        if self.may_restart
            && (nodes.has_work()
                || discovery.is_wanted()
                || holds.count() > 0
                || admission.is_limiting())
            && let Some(task) = new_task(&self.engine, false)
        {
            nodes.host.rescue(task);
        }
    }
}

async fn drive(engine: &Engine) {
    let Engine { nodes, discovery, admission, queues, watchdog, driver, .. } = engine;
    let on_wake = |node, wake_up| queues.wake(node, wake_up);
    let mut parts: FuturesUnordered<_> =
        nodes.connections(&on_wake).map(FutureExt::boxed).collect();
    parts.push(watchdog.run().boxed());
    parts.push(watchdog.run_sweeps().boxed());
    parts.push(admission.run().boxed());
    parts.push(discovery.run().boxed());
    parts.push(discovery.run_founder().boxed());
    parts.push(queues.wake_after_outages().boxed());
    // With several callers, each turn first lets the runtime's other ready tasks run, so that
    // their ops share a batch. For a lone caller that would only wake another thread.
    let mut yielded = false;
    let work = std::future::poll_fn(|cx| {
        yielded = !yielded && admission.attempts_out() > 1;
        if yielded {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        parts.poll_next_unpin(cx)
    });
    let end = async {
        until(&driver.abandonment, || driver.abandoned.load(SeqCst)).await;
        nodes.leave();
        engine.flush().await;
    };
    select(pin!(work), pin!(end)).await;
}

//! The *driver*: a client's one background task. It runs the connections, renews the holds, and
//! keeps what the client knows of the nodes up to date.

use super::members::upkeep;
use super::parts::Engine;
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
    driver: Arc<Driver>,
    /// In a forked child, a client that holds nothing and reaches no node.
    stand_in: OnceLock<Option<Arc<Handle>>>,
}

impl Handle {
    pub(crate) fn new(config: Config, host: Arc<dyn Host>) -> Arc<Self> {
        let driver = Arc::new(Driver::default());
        let starter = driver.clone();
        let engine = Arc::new(Engine::new(config, host, Box::new(move || starter.start())));
        driver.engine.get_or_init(|| Arc::downgrade(&engine));
        Arc::new(Self { engine, driver, stand_in: OnceLock::new() })
    }

    /// Returns the engine. If the driver is on a runtime that may stand idle while this caller
    /// waits, it is first moved to the background thread. A forked child gets `stand_in`, never its
    /// parent's engine.
    pub(crate) fn enter(&self) -> &Engine {
        let stand_in = || Some(Self::new(self.config().clone(), self.host().stand_in()?));
        if self.host().is_inherited()
            && let Some(stand_in) = self.stand_in.get_or_init(stand_in)
        {
            return stand_in.enter();
        }
        self.enter_own()
    }

    /// Like `enter`, for a caller that has already ruled out a fork. That check costs a system
    /// call.
    pub(super) fn enter_own(&self) -> &Engine {
        self.host().evict_idle_driver();
        &self.engine
    }

    /// Lets `send` queue ops, and only then moves an idle driver as `enter` does. The driver can
    /// thus write those ops on its open connections before it is moved.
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
        let (nodes, driver) = (&self.engine.nodes, &self.driver);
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
struct Driver {
    engine: OnceLock<Weak<Engine>>,
    /// The handle is gone.
    abandoned: AtomicBool,
    abandonment: Notify,
}

impl Driver {
    /// Starts the task, unless it runs.
    fn start(self: &Arc<Self>) {
        if let Some(engine) = self.engine.get().and_then(Weak::upgrade)
            && !engine.is_driven.load(SeqCst)
            && let Some(task) = new_task(&engine, self, true)
        {
            engine.nodes.host.spawn(task);
        }
    }
}

fn new_task(
    engine: &Arc<Engine>,
    driver: &Arc<Driver>,
    may_restart: bool,
) -> Option<BoxFuture<'static, ()>> {
    if engine.is_driven.swap(true, SeqCst) {
        return None;
    }
    let guard = RestartOnDrop { engine: engine.clone(), driver: driver.clone(), may_restart };
    Some(Box::pin(async move {
        let mut guard = guard;
        drive(&guard.engine, &guard.driver).await;
        guard.may_restart = false;
    }))
}

/// Moves the work to the background when a runtime drops the task before its end.
struct RestartOnDrop {
    engine: Arc<Engine>,
    driver: Arc<Driver>,
    may_restart: bool,
}

impl Drop for RestartOnDrop {
    fn drop(&mut self) {
        let Engine { nodes, is_driven, discovery, holds, admission, .. } = &*self.engine;
        nodes.reset();
        // Work is always queued before the driver is started. So either that caller sees
        // `is_driven` cleared and starts a driver, or the check below sees its work.
        is_driven.store(false, SeqCst);
        if self.may_restart
            && (nodes.has_work()
                || discovery.is_wanted()
                || holds.count() > 0
                || admission.is_limiting())
            && let Some(task) = new_task(&self.engine, &self.driver, false)
        {
            nodes.host.rescue(task);
        }
    }
}

async fn drive(engine: &Engine, driver: &Driver) {
    let Engine { nodes, discovery, admission, stands, watchdog, .. } = engine;
    let mut parts: FuturesUnordered<_> =
        crate::nodes::connections(nodes).map(FutureExt::boxed).collect();
    parts.push(watchdog.run().boxed());
    parts.push(watchdog.repair_returning_nodes().boxed());
    parts.push(admission.run().boxed());
    parts.push(discovery.run().boxed());
    parts.push(upkeep::run(nodes).boxed());
    parts.push(stands.run().boxed());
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

//! The real host: the operating system and tokio.

use super::background::{self, Background};
use super::dial::Dialer;
use super::seat::{Notice, Seat};
use super::stand_in::StandIn;
use super::{Dial, HangUps, Host, Process, Report, Signal, Task, clock};
use crate::config::{Endpoint, TlsSettings};
use crate::error::{Error, ErrorKind, Result};
use crate::proto::Moment;
use crate::sync::{Lock, block_until};
use futures::FutureExt;
use futures::future::BoxFuture;
use rand::TryRng;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::ThreadId;
use std::time::{Duration, Instant};
use tokio::runtime::{Handle, Id, RuntimeFlavor};

/// Where the driver, the client's task for connections and renewals, runs. A single-threaded
/// runtime runs only while its owner blocks on it. So the driver stays on one only for as long as
/// every call comes from that thread and runtime.
#[derive(Default)]
struct Placement {
    first_caller: Option<(ThreadId, Option<Id>)>,
    driver: Weak<Seat>,
}

pub(crate) struct System {
    seed: [u8; 32],
    /// Whether new drivers and timers go to the background.
    dedicated: AtomicBool,
    background: &'static Background,
    placement: Lock<Placement>,
    /// Whether calls have come from more than one thread or runtime. It is set under the lock of
    /// `placement`.
    shared: AtomicBool,
    dialer: Dialer,
    hang_ups: HangUps,
}

impl System {
    pub(crate) fn new(endpoints: &[Endpoint], tls: &TlsSettings, dedicated: bool) -> Result<Self> {
        let dialer = Dialer::new(endpoints, tls)?;
        let refused = |what: &str, cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unavailable, format!("the system gave no {what}: {cause}"))
        };
        let mut seed = [0; 32];
        rand::rngs::SysRng.try_fill_bytes(&mut seed).map_err(|e| refused("random bytes", &e))?;
        let background = Background::of_this_process().map_err(|e| refused("thread", &e))?;
        if dedicated {
            background.runtime().map_err(|error| refused("thread", &error))?;
        }
        let (placement, shared) = (Lock::default(), dedicated.into());
        Ok(Self {
            seed,
            dedicated: dedicated.into(),
            background,
            placement,
            shared,
            dialer,
            hang_ups: Lock::default(),
        })
    }

    fn callers_runtime(&self) -> Option<Handle> {
        Handle::try_current().ok().filter(|_| !self.dedicated.load(Relaxed))
    }

    /// Notes where this call comes from, and says whether all have come from there.
    fn has_one_caller(&self, placement: &mut Placement) -> bool {
        let caller = (std::thread::current().id(), Handle::try_current().ok().map(|it| it.id()));
        if *placement.first_caller.get_or_insert(caller) != caller {
            self.shared.store(true, Relaxed);
        }
        !self.shared.load(Relaxed)
    }

    /// The driver's seat, if that is on a runtime which may stand idle while this caller waits.
    fn idle_seat(&self) -> Option<Arc<Seat>> {
        if self.shared.load(Relaxed) {
            return None;
        }
        let mut placement = self.placement.lock();
        let is_shared = !self.has_one_caller(&mut placement);
        is_shared.then(|| placement.driver.upgrade())?.filter(|seat| seat.is_single_threaded())
    }
}

fn is_single_threaded(runtime: &Handle) -> bool {
    runtime.runtime_flavor() == RuntimeFlavor::CurrentThread
}

impl Host for System {
    fn now(&self) -> Moment {
        clock::now()
    }

    fn watch_clock(&self) -> Moment {
        clock::unslewed()
    }

    fn sleep(&self, span: Duration) -> Task {
        if self.callers_runtime().is_some() {
            return tokio::time::sleep(span).boxed();
        }
        let Ok(runtime) = self.background.runtime() else { return std::future::pending().boxed() };
        let _context = runtime.enter();
        tokio::time::sleep(span).boxed()
    }

    fn seed(&self) -> [u8; 32] {
        self.seed
    }

    fn process(&self) -> Option<Process> {
        #[cfg(unix)]
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        #[cfg(not(unix))]
        let host = std::env::var("COMPUTERNAME").unwrap_or_default();
        Some(Process { host, id: std::process::id() })
    }

    fn spawn(&self, task: Task) {
        let runtime = self.callers_runtime().filter(|_| !self.is_inherited());
        let Some(runtime) = runtime else { return self.rescue(task) };
        let mut placement = self.placement.lock();
        if is_single_threaded(&runtime) && !self.has_one_caller(&mut placement) {
            drop(placement);
            return self.rescue(task);
        }
        let seat = Seat::new(task, runtime, self.background);
        placement.driver = Arc::downgrade(&seat);
        drop(placement);
        seat.start();
    }

    fn rescue(&self, task: Task) {
        if self.is_inherited() {
            return std::mem::forget(task);
        }
        if let Ok(runtime) = self.background.runtime() {
            runtime.spawn(task);
        }
    }

    fn evict_idle_driver(&self) {
        if let Some(seat) = self.idle_seat() {
            seat.evict(Notice::LastPoll);
        }
    }

    fn evict_idle_driver_soon(&self) {
        if let Some(seat) = self.idle_seat() {
            seat.evict_soon(Notice::None);
        }
    }

    fn linger(&self, limit: Duration, work: BoxFuture<'_, ()>) {
        if background::runs_here() {
            return;
        }
        let deadline = Instant::now().checked_add(limit);
        self.dedicated.store(true, Relaxed);
        let seat = self.placement.lock().driver.upgrade();
        // This thread is about to block, so move the driver if it could need this thread. That is
        // so on a single-threaded runtime, and inside a task: a tokio worker keeps the task that it
        // woke last to itself, and that may be the driver.
        let in_task = tokio::task::try_id().is_some();
        if let Some(seat) = seat.filter(|seat| in_task || seat.is_single_threaded()) {
            seat.evict_soon(Notice::LastPoll);
        }
        block_until(deadline, work);
    }

    fn signal(&self, due: Moment) -> Option<Signal> {
        Signal::new(self.background, due)
    }

    fn report(&self, report: Report) {
        // On the caller's single-threaded runtime, log right here. The driver logs on this thread
        // anyway, and a subscriber or recorder that was set for this thread alone would miss the
        // rest.
        let callers_own = self.callers_runtime().is_some_and(|it| is_single_threaded(&it));
        if callers_own && !background::runs_here() || self.is_inherited() {
            return report();
        }
        self.background.report(report);
    }

    fn is_inherited(&self) -> bool {
        self.background.is_inherited()
    }

    fn stand_in(&self) -> Option<Arc<dyn Host>> {
        Some(Arc::new(StandIn(Self::new(&[], &TlsSettings::default(), true).ok()?)))
    }

    fn hang_ups(&self) -> Option<&HangUps> {
        Some(&self.hang_ups)
    }

    fn dial(&self, endpoint: &Endpoint) -> BoxFuture<'static, io::Result<Vec<Dial>>> {
        self.dialer.dial(endpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::{RecvTimeoutError, channel};
    use std::thread;

    fn system() -> System {
        System::new(&[], &TlsSettings::default(), false).unwrap()
    }

    fn single_threaded() -> tokio::runtime::Runtime {
        tokio::runtime::Builder::new_current_thread().build().unwrap()
    }

    #[test]
    fn a_driver_is_evicted_even_in_its_last_poll_before_the_runtime_idles() {
        let (system, runtime) = (system(), single_threaded());
        let (polled, polls) = channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                runtime.block_on(async {
                    system.spawn(Box::pin(async move {
                        polled.send(()).unwrap();
                        thread::sleep(Duration::from_millis(100));
                        std::future::pending::<()>().await;
                        drop(polled);
                    }));
                    tokio::task::yield_now().await;
                });
            });
            polls.recv().unwrap();
            system.evict_idle_driver();
        });
        assert_eq!(polls.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Disconnected));
    }

    #[test]
    fn a_driver_does_not_move_in_after_a_caller_elsewhere_has_looked_for_it() {
        let (system, idle) = (system(), single_threaded());
        let (ran, runs) = channel();
        system.evict_idle_driver();
        let _context = idle.enter();
        system.spawn(Box::pin(async move { ran.send(()).unwrap() }));
        assert_eq!(runs.recv_timeout(Duration::from_secs(20)), Ok(()));
    }
}

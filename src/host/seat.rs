//! Running a client's driver, the task for its connections and renewals, on the caller's runtime in
//! such a way that another thread can take it off again. This `Seat` has nothing to do with a
//! member's seat in a set of nodes.
//!
//! To evict a driver is to drop it. If it has work left, a new one starts on the background thread.

use super::Task;
use super::background::Background;
use crate::sync::Lock;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, MutexGuard, OnceLock};
use std::task::{Context, Poll, Waker};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{AbortHandle, unconstrained};

pub(super) struct Seat {
    /// Locked for the length of a poll.
    driver: Lock<Option<Task>>,
    runtime: Handle,
    task: OnceLock<AbortHandle>,
    background: &'static Background,
}

/// What a driver gets before it is evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Notice {
    /// A last poll, in which it writes what is queued to the connections that it is about to lose.
    /// That may call the program's log.
    LastPoll,
    None,
}

impl Seat {
    pub(super) fn new(driver: Task, runtime: Handle, background: &'static Background) -> Arc<Self> {
        Arc::new(Self {
            driver: Lock::new(Some(driver)),
            runtime,
            task: OnceLock::new(),
            background,
        })
    }

    pub(super) fn start(self: Arc<Self>) {
        let _ = self.task.set(self.runtime.spawn(Runner(self.clone())).abort_handle());
    }

    pub(super) fn is_single_threaded(&self) -> bool {
        self.runtime.runtime_flavor() == RuntimeFlavor::CurrentThread
    }

    /// Drops the driver. If it is being polled, this waits for the poll to end instead of giving
    /// up, since its runtime may go idle right afterwards.
    pub(super) fn evict(&self, notice: Notice) {
        self.vacate(self.driver.lock(), notice);
    }

    /// Like `evict`, but if the driver is being polled, another thread does the waiting.
    pub(super) fn evict_soon(self: Arc<Self>, notice: Notice) {
        if let Some(driver) = self.driver.try_lock() {
            return self.vacate(driver, notice);
        }
        if let Ok(runtime) = self.background.runtime() {
            runtime.spawn_blocking(move || self.evict(notice));
        }
    }

    fn vacate(&self, mut driver: MutexGuard<'_, Option<Task>>, notice: Notice) {
        let thread_ends = Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
        if notice == Notice::LastPoll && !thread_ends {
            let _context = self.runtime.enter();
            // Twice, since a driver may begin by yielding.
            let mut polls = unconstrained(std::future::poll_fn(|cx| {
                let _ = poll(&mut driver, cx);
                poll(&mut driver, cx)
            }));
            let cx = &mut Context::from_waker(Waker::noop());
            // Tokio panics on a runtime without I/O or timers, and this may be a `drop`.
            let _ = catch_unwind(AssertUnwindSafe(|| Pin::new(&mut polls).poll(cx)));
        }
        let evicted = driver.take();
        drop(driver);
        drop(evicted);
        self.task.get().into_iter().for_each(AbortHandle::abort);
    }
}

fn poll(driver: &mut Option<Task>, cx: &mut Context<'_>) -> Poll<()> {
    driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
    if driver.is_some() { Poll::Pending } else { Poll::Ready(()) }
}

/// The runtime's task. A forked child shares the driver's sockets with its parent, and their
/// registration with the kernel too. So there the driver is neither polled nor dropped.
struct Runner(Arc<Seat>);

impl Future for Runner {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.0.background.is_inherited() {
            return Poll::Ready(());
        }
        poll(&mut self.0.driver.lock(), cx)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if self.0.background.is_inherited() {
            return std::mem::forget(self.0.clone());
        }
        // The lock keeps a runtime that shuts down alive until a last poll has ended.
        let driver = self.0.driver.lock().take();
        drop(driver);
    }
}

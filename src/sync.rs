//! Sharing state between tasks: a mutex that never panics, and waiting for a condition or a future.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;
use tokio::sync::Notify;

/// Ignores poisoning, so that a guard dropped during a panic still releases its lock.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}

/// Waits until `test` is true, where `changed.notify_waiters()` follows whatever makes it so.
pub(crate) async fn until(changed: &Notify, mut test: impl FnMut() -> bool) {
    loop {
        // Made before the test, so that a change between the two is not missed.
        let notified = changed.notified();
        if test() {
            return;
        }
        notified.await;
    }
}

/// Wakes the thread that is in `block_until`. The future may park that thread in a wait of its own,
/// and so use up the `unpark`. `rung` keeps the wake-up in that case.
struct Alarm {
    thread: Thread,
    rung: AtomicBool,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

/// Waits for `future` on this thread. `None` if `deadline` comes first.
pub(crate) fn block_until<F: Future>(deadline: Option<Instant>, future: F) -> Option<F::Output> {
    // Once a tokio task has spent its cooperative budget, tokio's futures stay pending until the
    // task yields. A task that blocks here never yields, so the budget is turned off.
    let mut future = pin!(tokio::task::unconstrained(future));
    let alarm = Arc::new(Alarm { thread: thread::current(), rung: AtomicBool::new(false) });
    let waker = Waker::from(Arc::clone(&alarm));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        while !alarm.rung.swap(false, Ordering::Acquire) {
            match deadline {
                Some(deadline) => {
                    thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
                }
                None => thread::park(),
            }
        }
    }
}

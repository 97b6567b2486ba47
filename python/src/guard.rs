//! A held lock, which several Python threads may use at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::prelude::*;
use redfence::{Error, LossReason, Result};
use tokio::sync::RwLock;

use crate::call::{Call, Value, Work};
use crate::convert::{Seconds, exception};
use crate::process::Local;
use crate::runtime::runtime;
use crate::session::Session;

/// When `detach` or `downgrade` is refused, the library's error says that the lock "is held" and
/// then this. In Python the guard keeps the lock instead, so `give_up` replaces these words.
const IN_ERROR: &str = "until this error is dropped";

struct Held {
    /// Empty once it has been released or passed on.
    guard: RwLock<Option<redfence::Guard>>,
    session: Arc<Session>,
}

/// A lock that Python has not been given yet. Dropping it releases.
pub struct Won {
    guard: redfence::Guard,
    session: Arc<Session>,
}

impl Won {
    pub fn new(guard: redfence::Guard, session: Arc<Session>) -> Self {
        Self { guard, session }
    }
}

impl<'py> IntoPyObject<'py> for Won {
    type Target = Guard;
    type Output = Bound<'py, Guard>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let Self { guard, session } = self;
        let given = Guard {
            token: guard.token().into(),
            names: guard.names().into_iter().map(str::to_owned).collect(),
            permit: guard.permit(),
            owner_id: guard.owner_id().to_owned(),
            is_shared: guard.is_shared(),
            given_up: Arc::default(),
            held: Local::new(Arc::new(Held { guard: RwLock::new(Some(guard)), session })),
        };
        Bound::new(py, given)
    }
}

#[pyclass(frozen, module = "redfence._native")]
pub struct Guard {
    #[pyo3(get)]
    token: u64,
    #[pyo3(get)]
    names: Vec<String>,
    #[pyo3(get)]
    permit: Option<u32>,
    #[pyo3(get)]
    owner_id: String,
    #[pyo3(get)]
    is_shared: bool,
    /// Set as soon as Python asks for a release or a transfer, before that has begun.
    given_up: Arc<AtomicBool>,
    held: Local<Arc<Held>>,
}

/// For a call that another thread's release has overtaken.
fn released() -> Error {
    Error::lost("of this guard", LossReason::Released)
}

impl Guard {
    fn held(&self) -> Result<&Arc<Held>, LossReason> {
        let held = self.held.get().ok_or(LossReason::Forked)?;
        if self.given_up.load(Relaxed) { Err(LossReason::Released) } else { Ok(held) }
    }

    /// Reads the Rust guard without waiting. Only `give_up` locks it for writing, so a failed
    /// `try_read` means that the lock is being released or passed on.
    fn peek<T>(&self, look: impl FnOnce(&redfence::Guard) -> T) -> Result<T, LossReason> {
        let guard = self.held()?.guard.try_read().map_err(|_| LossReason::Released)?;
        guard.as_ref().map(look).ok_or(LossReason::Released)
    }

    fn held_or_raise(&self) -> PyResult<Arc<Held>> {
        let lost = |reason| Error::lost(format_args!("{:?}", self.names.join(", ")), reason);
        self.held().cloned().map_err(|reason| exception(lost(reason)))
    }

    /// Passes the Rust guard to `end`, once every `extend` that is under way has ended. If `end`
    /// refuses the guard, as `detach` refuses a semaphore's permit, this guard goes on holding the
    /// lock.
    fn give_up<T: Value, F: Work<T>>(
        &self,
        end: impl FnOnce(redfence::Guard, Arc<Session>) -> F + Send + 'static,
    ) -> PyResult<Call> {
        let (held, given_up) = (self.held_or_raise()?, self.given_up.clone());
        given_up.store(true, Relaxed);
        Call::start_for_good(async move {
            let mut slot = held.guard.write().await;
            let ended = end(slot.take().ok_or_else(released)?, held.session.clone()).await;
            *slot = ended.as_ref().err().and_then(|error| error.clone().into_guard());
            given_up.store(slot.is_none(), Relaxed);
            ended.map_err(|error| match *slot {
                // The error no longer has the lock, so its text must not say so.
                Some(_) => {
                    Error::new(error.kind(), error.to_string().replace(IN_ERROR, "as before"))
                }
                None => error,
            })
        })
    }
}

#[pymethods]
impl Guard {
    fn is_held(&self) -> bool {
        self.peek(redfence::Guard::is_held).unwrap_or(false)
    }

    fn remaining(&self) -> f64 {
        self.peek(redfence::Guard::remaining).unwrap_or_default().as_secs_f64()
    }

    /// Gives the reason once the lock has ended, or `None` after `timeout`.
    fn lost(&self, timeout: Option<Seconds>) -> PyResult<Call> {
        let lost = self.peek(redfence::Guard::lost);
        let reason = async move {
            match lost {
                Ok(lost) => lost.await.as_str(),
                Err(reason) => reason.as_str(),
            }
        };
        Call::start(async move {
            Ok(match timeout {
                Some(limit) => tokio::time::timeout(limit.0, reason).await.ok(),
                None => Some(reason.await),
            })
        })
    }

    fn extend(&self, ttl: Seconds) -> PyResult<Call> {
        let held = self.held_or_raise()?;
        Call::start(async move {
            held.guard.read().await.as_ref().ok_or_else(released)?.extend(ttl.0).await
        })
    }

    /// `None` if the lock has been released or passed on already.
    fn release(&self) -> PyResult<Option<Call>> {
        if self.given_up.load(Relaxed) {
            return Ok(None);
        }
        self.give_up(|guard, _| guard.release()).map(Some)
    }

    fn detach(&self) -> PyResult<Call> {
        self.give_up(async |guard, _| Ok(guard.detach().await?.to_string()))
    }

    fn downgrade(&self) -> PyResult<Call> {
        self.give_up(async |guard, session| Ok(Won::new(guard.downgrade().await?, session)))
    }

    /// Keeps the lock until it is released or lost, even if Python drops this guard.
    fn keep(&self) -> PyResult<()> {
        if let (Ok(held), Ok(lost)) = (self.held().cloned(), self.peek(redfence::Guard::lost)) {
            runtime()?.spawn(async move {
                lost.await;
                drop(held);
            });
        }
        Ok(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.is_held() && self.held().is_ok_and(|held| Arc::strong_count(held) == 1) {
            tracing::warn!(
                names = ?self.names,
                "a lock was released because nothing refers to its guard any more; use the guard \
                 in a `with` block, or keep it and call release()"
            );
        }
    }
}

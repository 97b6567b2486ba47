//! An operation that runs in the background, for Python to wait for or to cancel.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use futures::FutureExt;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::task::AbortHandle;

use crate::bell::{Bell, Ringer};
use crate::convert::{Seconds, exception};
use crate::process::{Local, lock};
use crate::runtime::runtime;

/// Makes the Python value, once a thread with the GIL asks for it.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum State {
    /// If an event loop waits for the call: the socket that wakes the loop, and the key under which
    /// the loop knows this call.
    Running(Option<(Arc<Ringer>, u64)>),
    Ended(Outcome),
    /// The outcome has been taken, or is not wanted.
    Closed,
}

struct Progress {
    state: Mutex<State>,
    ended: Condvar,
}

impl Progress {
    fn end(&self, outcome: Outcome) {
        let mut state = lock(&self.state);
        // An outcome that is not wanted is dropped, which releases a lock that it has won.
        let State::Running(bell) = &mut *state else { return };
        let bell = bell.take();
        *state = State::Ended(outcome);
        drop(state);
        match bell {
            Some((ringer, key)) => ringer.ring(key),
            None => self.ended.notify_all(),
        }
    }

    fn close(&self) -> State {
        std::mem::replace(&mut lock(&self.state), State::Closed)
    }
}

struct Task {
    progress: Arc<Progress>,
    /// `None` if the work goes on when its caller leaves.
    abort: Option<AbortHandle>,
}

#[pyclass(frozen, generic, module = "redfence._native")]
pub struct Call(Local<Task>);

/// What a call runs.
pub trait Work<T>: Future<Output = redfence::Result<T>> + Send + 'static {}

impl<T, F: Future<Output = redfence::Result<T>> + Send + 'static> Work<T> for F {}

/// What a call gives.
pub trait Value: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Value for T {}

pub fn forked() -> PyErr {
    PyRuntimeError::new_err("this call began before a fork; make it again")
}

impl Call {
    /// Starts `work`, which is dropped if the call is cancelled.
    pub fn start<T: Value>(work: impl Work<T>) -> PyResult<Self> {
        Self::spawn(work, true)
    }

    /// Starts `work`, which runs to its end whatever becomes of the call.
    pub fn start_for_good<T: Value>(work: impl Work<T>) -> PyResult<Self> {
        Self::spawn(work, false)
    }

    fn spawn<T: Value>(work: impl Work<T>, can_abort: bool) -> PyResult<Self> {
        let state = Mutex::new(State::Running(None));
        let progress = Arc::new(Progress { state, ended: Condvar::new() });
        let reporter = progress.clone();
        let task = runtime()?.spawn(AssertUnwindSafe(work).catch_unwind().map(move |ended| {
            reporter.end(Box::new(|py| match ended {
                Ok(Ok(value)) => value.into_py_any(py),
                Ok(Err(error)) => Err(exception(error)),
                Err(_) => Err(PyRuntimeError::new_err("redfence panicked; stderr has the cause")),
            }));
        }));
        Ok(Self(Local::new(Task { progress, abort: can_abort.then(|| task.abort_handle()) })))
    }

    fn progress(&self) -> PyResult<&Progress> {
        Ok(&self.0.get().ok_or_else(forked)?.progress)
    }
}

#[pymethods]
impl Call {
    /// Blocks without the GIL for at most `limit`, and says whether the call has ended.
    fn wait(&self, py: Python<'_>, limit: Seconds) -> PyResult<bool> {
        let Progress { state, ended } = self.progress()?;
        Ok(py.detach(|| {
            let runs = |state: &mut State| matches!(state, State::Running(_));
            let waited = ended.wait_timeout_while(lock(state), limit.0, runs);
            !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
        }))
    }

    /// Has `bell` ring with `key` once the call has ended.
    fn ring(&self, bell: &Bell, key: u64) -> PyResult<()> {
        let Some(ringer) = bell.0.get() else { return Ok(()) };
        match &mut *lock(&self.progress()?.state) {
            State::Running(slot) => *slot = Some((ringer.clone(), key)),
            _ => ringer.ring(key),
        }
        Ok(())
    }

    /// Returns or raises the outcome, once.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.progress()?.close() {
            State::Ended(outcome) => outcome(py),
            _ => Err(PyRuntimeError::new_err("this call has no outcome")),
        }
    }

    /// Stops the work, and releases a lock that it has won and that nobody has been given.
    fn cancel(&self) {
        if let Some(Task { progress, abort }) = self.0.get() {
            drop(progress.close());
            abort.iter().for_each(AbortHandle::abort);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}

//! `single_flight`, whose two functions must run on the Python thread that called it.
//!
//! The Rust client runs in the background. Each time it calls one of them, Python gets a step,
//! and answers whether it now has the value. The value itself stays in Python.

use std::sync::Arc;

use pyo3::prelude::*;
use redfence::Result;
use tokio::sync::{Mutex, mpsc};

use crate::call::{Call, forked};
use crate::guard::Won;
use crate::process::{Local, lock};
use crate::session::Session;

#[derive(IntoPyObject)]
enum Step {
    /// `"lookup"` or `"done"`.
    Named(&'static str),
    Compute(Won),
}

/// Passes steps to Python, and waits for its answers.
struct Stage {
    steps: mpsc::Sender<Result<Step>>,
    answers: Mutex<mpsc::Receiver<bool>>,
}

impl Stage {
    async fn perform(self: Arc<Self>, step: Step) -> Result<Option<()>> {
        if self.steps.send(Ok(step)).await.is_ok()
            && let Some(has_value) = self.answers.lock().await.recv().await
        {
            return Ok(has_value.then_some(()));
        }
        // Python has dropped the flight, and that ends this task.
        std::future::pending().await
    }
}

#[pyclass(frozen, module = "redfence._native")]
pub struct Flight(std::sync::Mutex<Option<Local<Running>>>);

struct Running {
    _task: Call,
    steps: Arc<Mutex<mpsc::Receiver<Result<Step>>>>,
    answers: mpsc::Sender<bool>,
}

impl Flight {
    pub fn start(session: Arc<Session>, name: String) -> PyResult<Self> {
        let ((to_python, steps), (answers, from_python)) = (mpsc::channel(1), mpsc::channel(1));
        let stage = Arc::new(Stage { steps: to_python, answers: Mutex::new(from_python) });
        let (for_lookup, for_compute, lender) = (stage.clone(), stage.clone(), session.clone());
        let lookup = move || for_lookup.clone().perform(Step::Named("lookup"));
        let compute = move |guard: &redfence::Guard| {
            let step = for_compute.perform(Step::Compute(Won::new(guard.share(), lender)));
            async { step.await.map(drop) }
        };
        let task = Call::start(async move {
            let ended = session.client.single_flight(name, lookup, compute).await;
            let _ = stage.steps.send(ended.map(|()| Step::Named("done"))).await;
            Ok(())
        })?;
        let running = Running { _task: task, steps: Arc::new(Mutex::new(steps)), answers };
        Ok(Self(Some(Local::new(running)).into()))
    }
}

#[pymethods]
impl Flight {
    /// Answers the last step, unless this is the first call, and gives the next.
    fn next(&self, has_value: Option<bool>) -> PyResult<Call> {
        let running = lock(&self.0);
        let Running { steps, answers, .. } =
            running.as_ref().and_then(Local::get).ok_or_else(forked)?;
        let (steps, answers) = (steps.clone(), answers.clone());
        Call::start(async move {
            if let Some(has_value) = has_value {
                let _ = answers.send(has_value).await;
            }
            steps.lock().await.recv().await.transpose()
        })
    }

    /// Stops the flight, and releases its lock.
    fn cancel(&self) {
        drop(lock(&self.0).take());
    }
}

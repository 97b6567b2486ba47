//! Times, errors and reports on their way between the two languages.

use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDelta};
use redfence::{Error, ErrorKind};

/// A time as Python gives it: a number of seconds, or a `timedelta`.
#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(time: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match time.extract() {
            // `lock(True)` is meant as threading's `blocking`, and not as one second.
            Ok(seconds) if !time.is_instance_of::<PyBool>() => seconds,
            _ if time.is_instance_of::<PyDelta>() => {
                time.call_method0("total_seconds")?.extract()?
            }
            _ => {
                let found = time.get_type().name()?;
                let message = format!("a time is a number of seconds or a timedelta, not {found}");
                return Err(PyTypeError::new_err(message));
            }
        };
        if seconds.is_nan() || seconds < 0.0 {
            let message = format!("a time is zero or more seconds, not {seconds}");
            return Err(PyValueError::new_err(message));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}

/// Checks a time, and gives it in seconds.
#[pyfunction]
pub fn seconds(time: Seconds) -> f64 {
    time.0.as_secs_f64()
}

/// The exception of redfence/_errors.py that stands for `error`. Call it on a Python thread.
pub fn exception(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::InvalidInput => return PyValueError::new_err(error.to_string()),
        ErrorKind::Timeout => "Timeout",
        ErrorKind::Unavailable => "Unavailable",
        ErrorKind::Misconfigured => "Misconfigured",
        ErrorKind::Lost => "LockLost",
        ErrorKind::Shutdown => "Shutdown",
        _ => "Error",
    };
    let causes = error.node_causes().iter().map(|cause| {
        let left = cause.quarantine_left().map(|it| it.as_secs_f64());
        (cause.address(), format!("{:?}", cause.kind()), cause.to_string(), left)
    });
    let reason = error.loss_reason().map(|it| it.as_str());
    let arguments = (class, error.to_string(), causes.collect::<Vec<_>>(), reason, error.holder());
    Python::attach(|py| {
        let made = py.import("redfence._errors").and_then(|it| it.call_method1("build", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// A report as the command line's `--json` prints it, which Python gets as a `dict`.
pub struct Report<T>(pub T);

impl<'py, T: serde::Serialize> IntoPyObject<'py> for Report<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let text = serde_json::to_string(&self.0).map_err(invalid)?;
        py.import("json")?.call_method1("loads", (text,))
    }
}

pub fn invalid(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

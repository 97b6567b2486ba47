//! Asking for a lock of any kind.
//!
//! Python keeps only a description of the lock, and the Rust lock is made for each call. So a lock
//! that is made before a fork works after it.

use std::convert::Infallible;
use std::time::Duration;

use pyo3::prelude::*;

use crate::call::Call;
use crate::client::Client;
use crate::convert::{Seconds, invalid};
use crate::guard::Won;
use crate::lease::Lease;
use crate::process::Remade;

/// An identity whose locks are reentrant. It holds nothing in a forked child.
#[pyclass(frozen, module = "redfence._native")]
pub struct Owner(Remade<redfence::Owner>);

#[pymethods]
impl Owner {
    #[new]
    fn new() -> Self {
        Self(Remade::new())
    }
}

enum Kind {
    Write,
    Read,
    Permit(u32),
    Lead(String),
}

#[pyclass(frozen, module = "redfence._native")]
pub struct Request {
    client: Py<Client>,
    owner: Option<Py<Owner>>,
    names: Vec<String>,
    options: Options,
}

#[derive(Clone, Default)]
struct Options {
    lease: Option<redfence::Lease>,
    note: Option<String>,
}

/// A time to wait, or `None` for one try.
type Patience = Option<Duration>;

/// Makes the call that fits `$patience`, of a lock with the request's options.
macro_rules! ask {
    ($lock:expr, $options:ident, $patience:ident, $wait:ident, $try:ident $(, $value:ident)?) => {{
        let mut lock = $lock;
        if let Some(lease) = $options.lease {
            lock = lock.with_lease(lease);
        }
        if let Some(note) = $options.note {
            lock = lock.with_note(note);
        }
        match $patience {
            Some(timeout) => Some(lock.$wait($($value,)? timeout).await?),
            None => lock.$try($($value)?).await?,
        }
    }};
}

impl Request {
    fn with(&self, py: Python<'_>, options: Options) -> Self {
        let owner = self.owner.as_ref().map(|it| it.clone_ref(py));
        Self { client: self.client.clone_ref(py), owner, names: self.names.clone(), options }
    }

    fn start(&self, kind: Kind, timeout: Option<Seconds>, wait: bool) -> PyResult<Call> {
        let patience: Patience = wait.then(|| timeout.map_or(Duration::MAX, |it| it.0));
        let session = self.client.get().session()?;
        let (names, options) = (self.names.clone(), self.options.clone());
        let owner = self.owner.as_ref().map(|owner| {
            let Ok(owner) = owner.get().0.get_or_make::<Infallible>(|| Ok(session.client.owner()));
            owner
        });
        Call::start(async move {
            let (client, name) = (&session.client, names.first().map_or("", String::as_str));
            let rwlock = || match &owner {
                Some(owner) => owner.rwlock_all(&names),
                None => client.rwlock_all(&names),
            };
            let guard = match kind {
                Kind::Write => ask!(rwlock(), options, patience, write_timeout, try_write),
                Kind::Read => ask!(rwlock(), options, patience, read_timeout, try_read),
                Kind::Permit(count) => {
                    ask!(
                        client.semaphore(name, count),
                        options,
                        patience,
                        acquire_timeout,
                        try_acquire
                    )
                }
                Kind::Lead(value) => {
                    ask!(
                        client.election(name),
                        options,
                        patience,
                        campaign_timeout,
                        try_campaign,
                        value
                    )
                }
            };
            Ok(guard.map(|guard| Won::new(guard, session.clone())))
        })
    }
}

#[pymethods]
impl Request {
    #[new]
    fn new(client: Py<Client>, owner: Option<Py<Owner>>, names: Vec<String>) -> Self {
        Self { client, owner, names, options: Options::default() }
    }

    fn with_lease(&self, py: Python<'_>, lease: &Lease) -> Self {
        self.with(py, Options { lease: Some(lease.0), ..self.options.clone() })
    }

    fn with_note(&self, py: Python<'_>, note: String) -> Self {
        self.with(py, Options { note: Some(note), ..self.options })
    }

    fn write(&self, timeout: Option<Seconds>, wait: bool) -> PyResult<Call> {
        self.start(Kind::Write, timeout, wait)
    }

    fn read(&self, timeout: Option<Seconds>, wait: bool) -> PyResult<Call> {
        self.start(Kind::Read, timeout, wait)
    }

    fn permit(&self, permits: i128, timeout: Option<Seconds>, wait: bool) -> PyResult<Call> {
        let refuse = |_| invalid(format!("a semaphore cannot have {permits} permits"));
        self.start(Kind::Permit(permits.try_into().map_err(refuse)?), timeout, wait)
    }

    fn lead(&self, value: String, timeout: Option<Seconds>, wait: bool) -> PyResult<Call> {
        self.start(Kind::Lead(value), timeout, wait)
    }
}

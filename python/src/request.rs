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
    lease: Option<redfence::Lease>,
}

/// A time to wait, or `None` for one try.
type Patience = Option<Duration>;

/// Makes the call that fits `$patience`, of a lock with the request's options.
macro_rules! ask {
    ($lock:expr, $lease:ident, $patience:ident, $wait:ident, $try:ident $(, $value:ident)?) => {{
        let mut lock = $lock;
        if let Some(lease) = $lease {
            lock = lock.with_lease(lease);
        }
        match $patience {
            Some(timeout) => Some(lock.$wait($($value,)? timeout).await?),
            None => lock.$try($($value)?).await?,
        }
    }};
}

impl Request {
    fn start(&self, kind: Kind, timeout: Option<Seconds>, wait: bool) -> PyResult<Call> {
        let patience: Patience = wait.then(|| timeout.map_or(Duration::MAX, |it| it.0));
        let (session, names, lease) =
            (self.client.get().session()?, self.names.clone(), self.lease);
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
                Kind::Write => ask!(rwlock(), lease, patience, write_timeout, try_write),
                Kind::Read => ask!(rwlock(), lease, patience, read_timeout, try_read),
                Kind::Permit(count) => {
                    ask!(
                        client.semaphore(name, count),
                        lease,
                        patience,
                        acquire_timeout,
                        try_acquire
                    )
                }
                Kind::Lead(value) => {
                    ask!(
                        client.election(name),
                        lease,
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
        Self { client, owner, names, lease: None }
    }

    fn with_lease(&self, py: Python<'_>, lease: &Lease) -> Self {
        let owner = self.owner.as_ref().map(|it| it.clone_ref(py));
        let names = self.names.clone();
        Self { client: self.client.clone_ref(py), owner, names, lease: Some(lease.0) }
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

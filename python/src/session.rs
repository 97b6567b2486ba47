//! The Rust client that a Python client uses in one process, and shutting it down.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use pyo3::prelude::*;

use crate::call::Call;
use crate::process::{PerProcess, lock};
use crate::runtime::started_runtime;

/// The clients that may still have something to release.
static OPEN: PerProcess<Mutex<HashMap<u64, redfence::Client>>> = PerProcess::new();
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Python's client, its calls and its guards share this. The last of them shuts the client down.
pub struct Session {
    id: u64,
    pub client: redfence::Client,
}

impl Session {
    pub fn new(client: redfence::Client) -> Arc<Self> {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        lock(OPEN.get()).insert(id, client.clone());
        Arc::new(Self { id, client })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let (id, client) = (self.id, self.client.clone());
        let Some(runtime) = started_runtime() else { return drop(lock(OPEN.get()).remove(&id)) };
        runtime.spawn(async move {
            client.shutdown().await;
            lock(OPEN.get()).remove(&id);
            // The drop of a client's last handle can block, which would delay others' renewals.
            tokio::task::spawn_blocking(|| drop(client));
        });
    }
}

/// Releases all that this process holds.
#[pyfunction]
pub fn shut_down_all() -> PyResult<Call> {
    let clients: Vec<_> = lock(OPEN.get()).values().cloned().collect();
    Call::start_for_good(async move {
        join_all(clients.iter().map(redfence::Client::shutdown)).await;
        Ok(())
    })
}

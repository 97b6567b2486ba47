//! Reading and watching who leads an election.

use std::sync::Arc;

use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::call::Call;
use crate::client::Client;
use crate::process::Remade;

#[pyclass(frozen, module = "redfence._native")]
pub struct Observer {
    client: Py<Client>,
    name: String,
    observer: Remade<Arc<Mutex<redfence::Observer>>>,
}

fn parts(leader: redfence::Leader) -> (String, u64) {
    (leader.value().to_owned(), leader.token().into())
}

#[pymethods]
impl Observer {
    #[new]
    fn new(client: Py<Client>, name: String) -> Self {
        Self { client, name, observer: Remade::new() }
    }

    /// Asks once who leads.
    fn leader(&self) -> PyResult<Call> {
        let name = self.name.clone();
        self.client.get().call(async |it| Ok(it.client.election(name).leader().await?.map(parts)))
    }

    /// The present leader at first, and then each change.
    fn next(&self) -> PyResult<Call> {
        let session = self.client.get().session()?;
        let observe = || Arc::new(Mutex::new(session.client.election(&self.name).observe()));
        let observer = self.observer.get_or_make(|| PyResult::Ok(observe()))?;
        Call::start(async move { Ok(observer.lock().await.next().await?.map(parts)) })
    }
}

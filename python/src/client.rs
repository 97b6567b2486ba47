//! The client, which connects anew in each process that uses it.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use redfence::{ClientBuilder, Handoff, Settings, testing};

use crate::call::{Call, Value, Work};
use crate::convert::{Report, Seconds, exception, invalid};
use crate::flight::Flight;
use crate::guard::Won;
use crate::process::Remade;
use crate::session::Session;

#[pyclass(frozen, module = "redfence._native")]
pub struct Client {
    builder: ClientBuilder,
    /// Nodes to use in place of the builder's.
    in_memory: Option<testing::Nodes>,
    session: Remade<Arc<Session>>,
}

impl Client {
    fn open(settings: &Settings, in_memory: Option<testing::Nodes>) -> PyResult<Self> {
        crate::log::prepare();
        // This module's runtime is a thread of its own already.
        let builder = ClientBuilder::from_settings(settings).dedicated_thread(false);
        let client = Self { builder, in_memory, session: Remade::new() };
        client.session()?;
        Ok(client)
    }

    pub fn session(&self) -> PyResult<Arc<Session>> {
        let build = || match &self.in_memory {
            Some(nodes) => nodes.client_with(|_| self.builder.clone()),
            None => self.builder.clone().build(),
        };
        self.session.get_or_make(|| build().map(Session::new)).map_err(exception)
    }

    pub fn call<T: Value, F: Work<T>>(
        &self,
        work: impl FnOnce(Arc<Session>) -> F,
    ) -> PyResult<Call> {
        Call::start(work(self.session()?))
    }
}

#[pymethods]
impl Client {
    #[new]
    #[pyo3(signature = (settings, nodes=None))]
    fn new(settings: &str, nodes: Option<&Nodes>) -> PyResult<Self> {
        // The Python package made this JSON from the user's arguments. It is parsed to a value
        // first, so that an error has no line and column in a text that the user never saw.
        let settings = serde_json::from_str(settings).and_then(serde_json::from_value);
        Self::open(&settings.map_err(invalid)?, nodes.map(|it| it.0.clone()))
    }

    #[staticmethod]
    fn from_file(path: PathBuf) -> PyResult<Self> {
        Self::open(&Settings::from_file(path).map_err(exception)?, None)
    }

    fn resume(&self, handoff: &str) -> PyResult<Call> {
        let handoff: Handoff = handoff.parse().map_err(exception)?;
        self.call(async move |it| Ok(Won::new(it.client.resume(&handoff).await?, it)))
    }

    fn init(&self) -> PyResult<Call> {
        self.call(async |it| it.client.init().await)
    }

    fn single_flight(&self, name: String) -> PyResult<Flight> {
        Flight::start(self.session()?, name)
    }

    fn status(&self) -> PyResult<Call> {
        self.call(async |it| Ok(Report(it.client.status().await)))
    }

    fn inspect(&self, name: String) -> PyResult<Call> {
        self.call(async |it| it.client.inspect(name).await.map(Report))
    }

    fn drain(&self, timeout: Seconds) -> PyResult<Call> {
        self.call(async move |it| it.client.drain(timeout.0).await)
    }

    fn shutdown(&self) -> PyResult<Call> {
        let session = self.session()?;
        Call::start_for_good(async move {
            session.client.shutdown().await;
            Ok(())
        })
    }
}

/// In-memory nodes.
#[pyclass(frozen, module = "redfence._native")]
pub struct Nodes(testing::Nodes);

#[pymethods]
impl Nodes {
    #[new]
    fn new() -> Self {
        Self(testing::Nodes::new())
    }

    fn revoke(&self, key: &str) -> bool {
        self.0.revoke(key)
    }

    fn begin_outage(&self) {
        self.0.begin_outage();
    }

    fn end_outage(&self) {
        self.0.end_outage();
    }
}

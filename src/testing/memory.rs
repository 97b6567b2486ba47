//! The nodes behind [`Nodes`](super::Nodes), and the host that leads a client to them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use super::server::store::{Store, Value};
use super::server::{ConnectionId, Server};
use super::socket::{Peer, Socket};
use crate::Result;
use crate::config::{Endpoint, TlsSettings};
use crate::host::{Dial, Host, Process, System, Wire};
use crate::proto::Moment;
use crate::sync::Lock;

pub(super) const ADDRESSES: [&str; 3] = ["memory-a:6379", "memory-b:6379", "memory-c:6379"];

#[derive(Clone)]
pub(super) struct Memory {
    start: Instant,
    /// Microseconds since the epoch at the start, so that tokens look like real ones.
    epoch: i64,
    state: Arc<Lock<State>>,
}

struct State {
    servers: BTreeMap<&'static str, Server>,
    /// Dropping a sender closes its connection.
    inboxes: BTreeMap<ConnectionId, UnboundedSender<Vec<u8>>>,
    opened: ConnectionId,
    reachable: bool,
}

impl Memory {
    pub(super) fn new() -> Self {
        let server = |(address, run_id)| (address, Server::new(run_id, Store::default()));
        let servers = ADDRESSES.into_iter().zip(1..).map(server).collect();
        let state = State { servers, inboxes: BTreeMap::new(), opened: 0, reachable: true };
        let epoch = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { start: Instant::now(), epoch, state: Arc::new(Lock::new(state)) }
    }

    pub(super) fn host(&self, dedicated_thread: bool) -> Result<Arc<dyn Host>> {
        let system = System::new(&[], &TlsSettings::default(), dedicated_thread)?;
        Ok(Arc::new(MemoryHost { memory: self.clone(), system }))
    }

    fn now(&self) -> i64 {
        self.epoch.saturating_add(micros(self.start.elapsed()))
    }

    pub(super) fn revoke(&self, key: &str) -> bool {
        let mut state = self.state.lock();
        let mut held = false;
        for server in state.servers.values_mut() {
            server.store.set_time(self.now());
            held |= server.store.keys.remove(key.as_bytes()).is_some();
            // The records are in the hash of whichever prefix the key has.
            let is_for_key =
                |field: &[u8]| field.splitn(2, |it| *it == b'@').nth(1) == Some(key.as_bytes());
            for entry in server.store.keys.values_mut() {
                if let Value::Hash(fields) = &mut entry.value {
                    fields.retain(|field, _| !is_for_key(field));
                }
            }
        }
        if held {
            // Close all connections. A client checks its locks when it reconnects, so the holder
            // learns of the loss now and not at its next renewal.
            state.inboxes.clear();
        }
        held
    }

    pub(super) fn set_reachable(&self, reachable: bool) {
        let mut state = self.state.lock();
        state.reachable = reachable;
        if !reachable {
            state.inboxes.clear();
        }
    }

    fn connect(&self, address: &str) -> io::Result<Wire> {
        let mut state = self.state.lock();
        if !state.reachable {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        state.opened += 1;
        let (id, (inbox, incoming)) = (state.opened, unbounded_channel());
        state.inboxes.insert(id, inbox);
        let connection = Connection { memory: self.clone(), address: address.to_owned(), id };
        Ok(Wire { stream: Box::new(Socket::new(connection, incoming)), peer: None })
    }
}

fn micros(span: Duration) -> i64 {
    span.as_micros().try_into().unwrap_or(i64::MAX)
}

struct Connection {
    memory: Memory,
    address: String,
    id: ConnectionId,
}

impl Peer for Connection {
    fn write(&mut self, bytes: &[u8]) {
        let state = &mut *self.memory.state.lock();
        let Some(server) = state.servers.get_mut(self.address.as_str()) else { return };
        for (to, bytes) in server.receive(self.id, bytes, self.memory.now()) {
            if let Some(inbox) = state.inboxes.get(&to) {
                drop(inbox.send(bytes));
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.memory.state.lock();
        state.inboxes.remove(&self.id);
        if let Some(server) = state.servers.get_mut(self.address.as_str()) {
            server.disconnect(self.id);
        }
    }
}

/// The real host's tasks and randomness, with tokio's clock and these nodes.
struct MemoryHost {
    memory: Memory,
    system: System,
}

impl Host for MemoryHost {
    fn now(&self) -> Moment {
        Moment::from_micros(micros(self.memory.start.elapsed()).cast_unsigned())
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        self.system.sleep(span)
    }

    fn starts_blank_nodes(&self) -> bool {
        true
    }

    /// Paused time can run far ahead. A fence in a real database would keep a token from that
    /// future, and refuse later tests.
    fn latest_token(&self) -> u64 {
        micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()).cast_unsigned()
    }

    fn seed(&self) -> [u8; 32] {
        self.system.seed()
    }

    fn process(&self) -> Option<Process> {
        self.system.process()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.system.spawn(task);
    }

    fn dial(&self, endpoint: &Endpoint) -> BoxFuture<'static, io::Result<Vec<Dial>>> {
        let dial: Dial = Box::pin(std::future::ready(self.memory.connect(&endpoint.label())));
        Box::pin(std::future::ready(Ok(vec![dial])))
    }
}

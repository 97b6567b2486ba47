//! The way to a store: one pipelined connection, which is replaced when it fails or goes silent.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};

use super::Error;
use crate::config::{Endpoint, Provider, TlsSettings};
use crate::host::{Host, System, before};
use crate::proto::Moment;
use crate::resp::{self, Connection, NodeError, Shared};
use crate::sync::Lock;

/// A write must not be retried, so a connection that has been idle this long is pinged before one.
const IDLE: Duration = Duration::from_millis(100);
/// A store holds the program's own data, of which Redis allows 512 MiB under one key.
const LONGEST_REPLY: usize = 1 << 30;
/// A connection is replaced after this much silence, or a quarter of the time-out if that is less.
const SILENCE: Duration = Duration::from_secs(1);

/// Whether a command may reach the server twice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeat {
    Harmless,
    /// The first copy of a write could land after the same holder's next write, and undo it.
    Never,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) endpoint: Endpoint,
    pub(super) tls: TlsSettings,
    pub(super) credentials: Option<Provider>,
}

pub(super) struct Server {
    pub(super) settings: Settings,
    host: Arc<System>,
    /// The connection for new calls. One that is replaced stays open for the calls that wait on it.
    current: tokio::sync::Mutex<Option<Arc<Shared>>>,
    /// When the latest reply came.
    heard: Lock<Moment>,
}

impl Drop for Server {
    fn drop(&mut self) {
        // A forked child shares the socket's registration with its parent. Dropping the connection
        // there would stop the parent's runtime from getting events for it.
        if self.host.is_inherited() {
            std::mem::forget(self.current.get_mut().take());
        }
    }
}

impl Server {
    pub(super) fn new(settings: Settings) -> crate::Result<Self> {
        let host = System::new(std::slice::from_ref(&settings.endpoint), &settings.tls, false)?;
        Ok(Self::on(Arc::new(host), settings))
    }

    pub(super) fn with_credentials(&self, provider: Provider) -> Self {
        Self::on(
            self.host.clone(),
            Settings { credentials: Some(provider), ..self.settings.clone() },
        )
    }

    fn on(host: Arc<System>, settings: Settings) -> Self {
        Self { settings, host, current: Default::default(), heard: Default::default() }
    }

    pub(super) fn label(&self) -> String {
        self.settings.endpoint.label()
    }

    pub(super) fn says(&self, what: &str) -> String {
        format!("the store at {} {what}", self.label())
    }

    /// Runs `work`, which makes calls, for at most `timeout`.
    pub(super) async fn within(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<Value, Error>>,
    ) -> Result<Value, Error> {
        if self.host.is_inherited() {
            return Err(Error::InvalidInput(crate::Error::forked().to_string()));
        }
        before(&*self.host, self.host.now() + timeout, work).await.unwrap_or_else(|| {
            Err(Error::Unavailable(self.says(&format!("gave no answer within {timeout:?}"))))
        })
    }

    /// Sends `command`. If the connection fails or goes silent, and `repeat` allows, it is sent
    /// once more on a new connection. `timeout` is the one given to [`within`](Self::within).
    pub(super) async fn call(
        &self,
        command: &Cmd,
        repeat: Repeat,
        timeout: Duration,
    ) -> Result<Value, Error> {
        let patience = SILENCE.min(timeout / 4);
        let mut connection = self.connected(None).await?;
        let is_idle = self.host.now() - *self.heard.lock() >= IDLE;
        if repeat == Repeat::Never
            && is_idle
            && self.ask(&connection, &ping(), patience).await.is_none()
        {
            connection = self.connected(Some(&connection)).await?;
        }
        let first = match repeat {
            Repeat::Harmless => self.ask(&connection, command, patience).await,
            Repeat::Never => Some(self.send(&connection, command).await?),
        };
        // If the login had expired, the server ran nothing, so even a write can be sent again.
        let reply = match first.filter(|reply| !resp::is_logged_out(reply)) {
            Some(reply) => reply,
            None => {
                connection = self.connected(Some(&connection)).await?;
                self.send(&connection, command).await?
            }
        };
        self.unless_refused(reply, &connection.endpoint)
    }

    /// The reply, unless the connection fails, or the server says nothing at all for `patience`.
    async fn ask(&self, connection: &Shared, command: &Cmd, patience: Duration) -> Option<Value> {
        let (mut reply, mut since) =
            (std::pin::pin!(self.send(connection, command)), self.host.now());
        loop {
            if let Some(reply) = before(&*self.host, since + patience, &mut reply).await {
                return reply.ok();
            }
            since = Some(*self.heard.lock()).filter(|heard| *heard > since)?;
        }
    }

    async fn send(&self, connection: &Shared, command: &Cmd) -> Result<Value, Error> {
        let reply = connection.call(command).await.map_err(|error| self.unavailable(&error))?;
        *self.heard.lock() = self.host.now();
        Ok(reply)
    }

    /// An open connection other than the `failed` one.
    async fn connected(&self, failed: Option<&Arc<Shared>>) -> Result<Arc<Shared>, Error> {
        let mut current = self.current.lock().await;
        current
            .take_if(|it| it.is_closed() || failed.is_some_and(|failed| Arc::ptr_eq(failed, it)));
        if let Some(connection) = &*current {
            return Ok(connection.clone());
        }
        let (connection, pong) = self.open().await.map_err(|error| self.unavailable(&error))?;
        self.unless_refused(pong, &connection.endpoint)?;
        *self.heard.lock() = self.host.now();
        Ok(current.insert(Arc::new(Shared::new(connection))).clone())
    }

    async fn open(&self) -> Result<(Connection, Value), NodeError> {
        let Settings { endpoint, credentials, .. } = &self.settings;
        let greet = |mut connection: Connection| async move {
            connection.longest_reply = LONGEST_REPLY;
            ping().write_packed_command(&mut connection.out);
            connection.reply().await.map(|pong| (connection, pong))
        };
        resp::open(&*self.host, &resp::with_login(endpoint, credentials.as_ref()).await?, greet)
            .await
    }

    fn unless_refused(&self, reply: Value, endpoint: &Endpoint) -> Result<Value, Error> {
        let Some(error) = resp::error(&reply) else { return Ok(reply) };
        Err(Error::Refused(self.says(&format!("answered {}", resp::conceal(endpoint, &error)))))
    }

    fn unavailable(&self, error: &NodeError) -> Error {
        Error::Unavailable(self.says(&error.to_string()))
    }
}

/// A script, since the store's ACL need not allow `PING`.
fn ping() -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg("return 1").arg(0);
    command
}

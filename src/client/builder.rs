//! Building a client.

use super::Client;
use crate::config::{
    Config, Credentials, Drift, Provider, RestartPolicy, TlsSettings, parse_lists,
};
use crate::engine::Handle;
use crate::error::{Error, Result};
use crate::host::{Host, System};
use crate::lease::Lease;
use std::sync::Arc;
use std::time::Duration;

/// The settings of a [`Client`], from [`Client::builder`]. Every setter is optional.
///
/// All clients of a lock must have the same nodes, database, prefix, `max_ttl` and restart policy.
///
/// ```
/// let lease = redfence::Lease::renewing(std::time::Duration::from_secs(10));
/// let client = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).key_prefix("shop:").lease(lease).build()?;
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    pub(crate) config: Config,
    /// What was wrong with the URLs or the settings that it started from, for `build` to report.
    pub(super) fault: Option<Error>,
    pub(super) tls: TlsSettings,
    pub(super) dedicated_thread: bool,
}

impl ClientBuilder {
    pub(crate) fn new(urls: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let nodes = parse_lists(urls);
        let fault = nodes.as_ref().err().cloned();
        let config = Config { endpoints: nodes.unwrap_or_default(), ..Config::default() };
        Self { config, fault, tls: TlsSettings::default(), dedicated_thread: false }
    }

    /// Puts `prefix`, of at most 1 KiB, before every key and channel. The default is none.
    ///
    /// [`build`](Self::build) refuses a prefix with quotes, invisible characters or an unexpanded
    /// `${VARIABLE}`, as an env file can leave them. Such a client would lock other keys than the
    /// clients with the intended prefix, and would not exclude them.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.config.prefix = prefix.into();
        self
    }

    /// Accepts any [prefix](Self::key_prefix), and uses it exactly as given.
    ///
    /// ```
    /// let quoted = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).key_prefix("'shop:'");
    /// assert!(quoted.clone().build().is_err());
    /// assert!(quoted.verbatim(true).build().is_ok());
    /// ```
    pub fn verbatim(mut self, verbatim: bool) -> Self {
        self.config.verbatim = verbatim;
        self
    }

    /// The lease of every lock that is not given one by `with_lease`. The default is a renewing
    /// lease of 30 s, or of `max_ttl` if that is less.
    pub fn lease(mut self, lease: Lease) -> Self {
        self.config.lease = Some(lease);
        self
    }

    /// The longest lease or extension that a lock may have. It is also the length of a quarantine:
    /// a restarted node may have forgotten a lock, so it does not vote for this long. The default
    /// is 60 s, and the limit 30 days.
    pub fn max_ttl(mut self, max_ttl: Duration) -> Self {
        self.config.max_ttl = max_ttl;
        self
    }

    /// How long a node may take to reply, or to finish each step of connecting, before it counts as
    /// hung. A call waits for a slow node only if the other nodes cannot decide the outcome. The
    /// default is 1 s.
    pub fn node_timeout(mut self, timeout: Duration) -> Self {
        self.config.node_timeout = timeout;
        self
    }

    /// How long one attempt to connect may take: the credentials, the host name, TCP, TLS and the
    /// login together. The default is 10 s, or three times `node_timeout` if that is more.
    ///
    /// By default no caller waits that long: a node counts as hung after `node_timeout`, and is
    /// used once the attempt succeeds in the background. Setting this changes that. A call that
    /// needs a node, such as `status` or a `try_lock` that has no quorum without it, then waits
    /// until the first attempt to connect to that node has ended.
    ///
    /// ```
    /// let far_away = std::time::Duration::from_secs(20);
    /// let client = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).connect_timeout(far_away).build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.config.connect_timeout = Some(timeout);
        self
    }

    /// Asks `provider` for the login at each connect, instead of using those in the URLs. It is
    /// given the node's [address](crate::NodeStatus::address).
    ///
    /// The provider runs on the task that renews locks, so it must not block, and should cache what
    /// is slow to get. If it fails, panics or hangs, that attempt to connect fails and another is
    /// made. redfence never shows the text of the provider's error, which could hold a secret, so
    /// log the error in the provider.
    ///
    /// ```
    /// use redfence::{Client, Credentials};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(1);
    /// # nodes[0].run(&["ACL", "SETUSER", "shop", "on", ">hunter2", "~*", "&*", "+@all"]);
    /// # async fn token_for(_: &str) -> std::io::Result<&'static str> { Ok("hunter2") }
    /// let client = Client::builder(nodes.urls())
    ///     .credentials(|node| async move { Ok(Credentials::new("shop", token_for(&node).await?)) })
    ///     .build()?;
    /// # client.init().await?;
    /// assert!(client.status().await.has_quorum());
    /// # Ok(()) }
    /// ```
    pub fn credentials<P, F>(mut self, provider: P) -> Self
    where
        P: Fn(String) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>>,
        F: Send + 'static,
    {
        self.config.credentials = Some(Provider::new(provider));
        self
    }

    /// The allowance for clients' clocks that run fast or slow. A holder stops trusting its lease
    /// early, by `factor` times the lease plus `margin`, and by at least 1 ms. A waiter that times
    /// a crashed holder's lease waits longer, by `factor` times the lease. The defaults are 0.01
    /// and 2 ms, with which a lease of 30 s is valid for 29.7 s on Linux.
    pub fn drift(mut self, factor: f64, margin: Duration) -> Self {
        self.config.drift = Drift { factor, margin };
        self
    }

    /// How far to trust nodes that may have forgotten a lock.
    pub fn restart_policy(mut self, policy: RestartPolicy) -> Self {
        self.config.policy = policy;
        self
    }

    /// Makes the client refuse to lock unless its list of nodes is exactly the members that the
    /// nodes have stored. Mutual exclusion does not need this, since a quorum is always counted
    /// among the stored members. By default a client whose list differs logs a warning, and works
    /// as long as it reaches a quorum.
    ///
    /// ```
    /// let client = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).require_agreement(true).build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn require_agreement(mut self, required: bool) -> Self {
        self.config.require_agreement = required;
        self
    }

    /// What [`inspect`](Client::inspect) shows beside this client's locks, such as the name of the
    /// service: at most 256 bytes. Anybody who can read the nodes can read it.
    ///
    /// ```
    /// let client = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).label("checkout").build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.config.label = Some(label.into()).filter(|it| !it.is_empty());
        self
    }

    /// Whether the nodes are told this process's host name and process id, for
    /// [`inspect`](Client::inspect) and `CLIENT LIST` to show. The default is `true`.
    ///
    /// ```
    /// let client = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).share_process(false).build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn share_process(mut self, share: bool) -> Self {
        self.config.share_process = share;
        self
    }

    /// Runs the connections and renewals on a background thread, so that locks are renewed even
    /// while the caller's runtime is blocked. The clients of a process share that thread, and their
    /// futures need no tokio runtime. It costs two thread switches per round trip.
    pub fn dedicated_thread(mut self, dedicated: bool) -> Self {
        self.dedicated_thread = dedicated;
        self
    }

    /// Trusts these certificates, in PEM form, instead of the system's roots.
    ///
    /// Needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls_roots(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.tls.given = self.tls.given.roots(pem);
        self
    }

    /// Shows the nodes this certificate chain, with its private key, both in PEM form.
    ///
    /// Needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls_client_certificate(
        mut self,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Self {
        self.tls.given = self.tls.given.client(chain, key);
        self
    }

    /// Asks `provider` for the certificates at each connect, so that a running client picks up
    /// renewed ones. The rules for the provider of [`credentials`](Self::credentials) apply.
    /// Certificate files that `Settings` name need no provider, as they are read at each connect.
    ///
    /// Needs the `tls` feature.
    ///
    /// ```
    /// use redfence::{Certificates, Client};
    ///
    /// let client = Client::builder(["rediss://a", "rediss://b", "rediss://c"])
    ///     .tls_provider(|_address| async {
    ///         let chain = tokio::fs::read("/run/tls/client.pem").await?;
    ///         let key = tokio::fs::read("/run/tls/client.key").await?;
    ///         Ok(Certificates::default().client(chain, key))
    ///     })
    ///     .build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls_provider<P, F>(mut self, provider: P) -> Self
    where
        P: Fn(String) -> F + Send + Sync + 'static,
        F: Future<Output = Result<crate::Certificates, Box<dyn std::error::Error + Send + Sync>>>,
        F: Send + 'static,
    {
        self.tls.provider = Some(Provider::new(provider));
        self
    }

    /// Checks the settings and, for TLS, reads the system's roots. It connects to nothing, and
    /// needs no runtime.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), naming the cause: no nodes or more than
    /// 64, a malformed or repeated URL, a setting out of range, or a file that could not be read.
    pub fn build(self) -> Result<Client> {
        self.build_on(|it| {
            Ok(Arc::new(System::new(&it.config.endpoints, &it.tls, it.dedicated_thread)?))
        })
    }

    /// Checks the settings, and only then calls `host` for the client's clock, tasks and network.
    pub(crate) fn build_on(
        self,
        host: impl FnOnce(&Self) -> Result<Arc<dyn Host>>,
    ) -> Result<Client> {
        self.fault.clone().map_or_else(|| self.config.check(), Err)?;
        let host = host(&self)?;
        crate::observe::describe_metrics();
        Ok(Client { handle: Handle::new(self.config, host) })
    }
}

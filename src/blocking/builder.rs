use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};

use super::Client;
use crate::{Credentials, Lease, RestartPolicy, Result};

/// The most calls of a provider that run at once, each on its own thread.
const MOST_PROVIDERS: usize = 256;

/// The settings of a blocking [`Client`].
///
/// ```
/// let shop = redfence::blocking::Client::builder(["a:6379", "b:6379", "c:6379"]).key_prefix("shop:");
/// let checkout = shop.clone().label("checkout").require_agreement(true).build()?;
/// let reports = shop.share_process(false).build()?;
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder(pub(crate) crate::ClientBuilder);

impl ClientBuilder {
    /// See [`crate::ClientBuilder::from_settings`]. A blocking client is always on the dedicated
    /// thread. Needs the `serde` feature.
    ///
    /// ```
    /// let settings: redfence::Settings = serde_json::from_str(r#"{"nodes": "a:6379 b:6379 c:6379"}"#)?;
    /// let client = redfence::blocking::ClientBuilder::from_settings(&settings).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "serde")]
    pub fn from_settings(settings: impl std::borrow::Borrow<crate::Settings>) -> Self {
        Self(crate::ClientBuilder::from_settings(settings))
    }

    /// See [`crate::ClientBuilder::key_prefix`].
    pub fn key_prefix(self, prefix: impl Into<String>) -> Self {
        Self(self.0.key_prefix(prefix))
    }

    /// See [`crate::ClientBuilder::verbatim`].
    pub fn verbatim(self, verbatim: bool) -> Self {
        Self(self.0.verbatim(verbatim))
    }

    /// See [`crate::ClientBuilder::lease`].
    pub fn lease(self, lease: Lease) -> Self {
        Self(self.0.lease(lease))
    }

    /// See [`crate::ClientBuilder::max_ttl`].
    pub fn max_ttl(self, max_ttl: Duration) -> Self {
        Self(self.0.max_ttl(max_ttl))
    }

    /// See [`crate::ClientBuilder::node_timeout`].
    pub fn node_timeout(self, timeout: Duration) -> Self {
        Self(self.0.node_timeout(timeout))
    }

    /// See [`crate::ClientBuilder::connect_timeout`].
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self(self.0.connect_timeout(timeout))
    }

    /// See [`crate::ClientBuilder::credentials`]. This provider may block: each call has a thread
    /// of its own, up to 256 at once.
    ///
    /// ```
    /// let client = redfence::blocking::Client::builder(["a:6379", "b:6379", "c:6379"])
    ///     .credentials(|_address| {
    ///         let password = std::fs::read_to_string("/run/secrets/redis")?;
    ///         Ok(redfence::Credentials::password(password.trim_end()))
    ///     })
    ///     .build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn credentials<P>(self, provider: P) -> Self
    where
        P: Fn(&str) -> Result<Credentials, Box<dyn std::error::Error + Send + Sync>>,
        P: Send + Sync + 'static,
    {
        Self(self.0.credentials(on_threads(provider)))
    }

    /// See [`crate::ClientBuilder::drift`].
    pub fn drift(self, factor: f64, margin: Duration) -> Self {
        Self(self.0.drift(factor, margin))
    }

    /// See [`crate::ClientBuilder::restart_policy`].
    pub fn restart_policy(self, policy: RestartPolicy) -> Self {
        Self(self.0.restart_policy(policy))
    }

    /// See [`crate::ClientBuilder::require_agreement`].
    pub fn require_agreement(self, required: bool) -> Self {
        Self(self.0.require_agreement(required))
    }

    /// See [`crate::ClientBuilder::label`].
    pub fn label(self, label: impl Into<String>) -> Self {
        Self(self.0.label(label))
    }

    /// See [`crate::ClientBuilder::share_process`].
    pub fn share_process(self, share: bool) -> Self {
        Self(self.0.share_process(share))
    }

    /// See [`crate::ClientBuilder::tls_roots`].
    ///
    /// Needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls_roots(self, pem: impl AsRef<[u8]>) -> Self {
        Self(self.0.tls_roots(pem))
    }

    /// See [`crate::ClientBuilder::tls_client_certificate`].
    ///
    /// Needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls_client_certificate(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self(self.0.tls_client_certificate(chain, key))
    }

    /// See [`crate::ClientBuilder::tls_provider`]. This provider may block, as that of
    /// [`credentials`](Self::credentials) may.
    ///
    /// Needs the `tls` feature.
    ///
    /// ```
    /// let client = redfence::blocking::Client::builder(["rediss://a", "rediss://b", "rediss://c"])
    ///     .tls_provider(|_address| Ok(redfence::Certificates::default().roots(std::fs::read("ca.pem")?)))
    ///     .build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls_provider<P>(self, provider: P) -> Self
    where
        P: Fn(&str) -> Result<crate::Certificates, Box<dyn std::error::Error + Send + Sync>>,
        P: Send + Sync + 'static,
    {
        Self(self.0.tls_provider(on_threads(provider)))
    }

    /// Validates the settings. It does not connect.
    pub fn build(self) -> Result<Client> {
        self.0.dedicated_thread(true).build().map(Client)
    }
}

type Provided<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs each call of `provider` on a new thread. Tokio's pool of blocking threads also resolves
/// host names, so calls that hang there could keep the client from connecting.
fn on_threads<T: Send + 'static>(
    provider: impl Fn(&str) -> Provided<T> + Send + Sync + 'static,
) -> impl Fn(String) -> BoxFuture<'static, Provided<T>> {
    let (provider, threads) = (Arc::new(provider), Arc::new(Semaphore::new(MOST_PROVIDERS)));
    move |address| {
        let (provider, threads) = (provider.clone(), threads.clone());
        Box::pin(async move {
            let (permit, (send, answer)) = (threads.acquire_owned().await?, oneshot::channel());
            std::thread::Builder::new().spawn(move || {
                drop(send.send(provider(&address)));
                drop(permit);
            })?;
            answer.await?
        })
    }
}

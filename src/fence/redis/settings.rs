//! Making a store, and its settings.

use std::sync::Arc;
use std::time::Duration;

use super::server::{Server, Settings};
use super::{Error, Store};
use crate::Credentials;
use crate::config::{Provider, TlsSettings, parse_list};

impl Store {
    /// A store in the server at `url`, which is written like a node's. This does not connect.
    ///
    /// A `rediss://` server needs the feature `tls`, and is checked against the system's root
    /// certificates, or those given to `tls_roots`.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        let [endpoint] =
            <[_; 1]>::try_from(parse_list(url.as_ref()).map_err(invalid)?).map_err(|all| {
                Error::InvalidInput(format!("a store is one server, and {} were given", all.len()))
            })?;
        let settings = Settings { endpoint, tls: TlsSettings::default(), credentials: None };
        Ok(Self {
            server: Arc::new(Server::new(settings).map_err(invalid)?),
            prefix: "".into(),
            timeout: Duration::from_secs(5),
        })
    }

    /// Puts `prefix` before the fence's own keys, `redfence:fence:*`. Data keys are used as given.
    /// Everyone who claims a resource must use the same prefix.
    #[must_use]
    pub fn key_prefix(self, prefix: impl AsRef<str>) -> Self {
        Self { prefix: prefix.as_ref().into(), ..self }
    }

    /// How long each call may take, connecting included. The default is 5 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Asks `provider` for the login at each connect, as
    /// [`ClientBuilder::credentials`](crate::ClientBuilder::credentials) does.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = harness::Node::start(harness::Spec::new());
    /// # server.run(&["ACL", "SETUSER", "shop", "on", ">hunter2", "~*", "+@all"]);
    /// let store = redfence::fence::redis::Store::new(server.url())?
    ///     .credentials(|_address| async { Ok(redfence::Credentials::new("shop", "hunter2")) });
    /// store.claim("seat:7", "33".parse()?).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn credentials<P, F>(self, provider: P) -> Self
    where
        P: Fn(String) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Credentials, Box<dyn std::error::Error + Send + Sync>>>,
        F: Send + 'static,
    {
        Self { server: Arc::new(self.server.with_credentials(Provider::new(provider))), ..self }
    }

    /// Trusts these certificates, in PEM form, instead of the system's roots. Unusable ones, or a
    /// URL without TLS, are [`Error::InvalidInput`].
    #[cfg(feature = "tls")]
    pub fn tls_roots(self, pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        self.with_tls(|tls| tls.given = tls.given.clone().roots(pem))
    }

    /// Shows the server this certificate chain, with its private key, both in PEM form. It fails
    /// as [`tls_roots`](Self::tls_roots) does.
    #[cfg(feature = "tls")]
    pub fn tls_client_certificate(
        self,
        chain: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        self.with_tls(|tls| tls.given = tls.given.clone().client(chain, key))
    }

    /// Asks `provider` for the certificates at each connect, as
    /// [`ClientBuilder::tls_provider`](crate::ClientBuilder::tls_provider) does. A URL without TLS
    /// is [`Error::InvalidInput`].
    #[cfg(feature = "tls")]
    pub fn tls_provider<P, F>(self, provider: P) -> Result<Self, Error>
    where
        P: Fn(String) -> F + Send + Sync + 'static,
        F: Future<Output = Result<crate::Certificates, Box<dyn std::error::Error + Send + Sync>>>,
        F: Send + 'static,
    {
        self.with_tls(|tls| tls.provider = Some(Provider::new(provider)))
    }

    #[cfg(feature = "tls")]
    fn with_tls(self, change: impl FnOnce(&mut TlsSettings)) -> Result<Self, Error> {
        let mut settings = self.server.settings.clone();
        change(&mut settings.tls);
        Ok(Self { server: Arc::new(Server::new(settings).map_err(invalid)?), ..self })
    }
}

fn invalid(error: crate::Error) -> Error {
    Error::InvalidInput(error.to_string())
}

//! TLS by rustls, whether or not the program has chosen a crypto provider.
//!
//! Certificates are renewed on disk while a client runs, so they are read again for each connect.

use super::Stream;
use super::certificates::{self, Roots, SystemRoots};
use crate::config::{Certificates, TlsSettings};
use crate::error::Result;
use crate::sync::Lock;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::sign::SingleCertAndKey;

/// Where a client gets its current certificates: the settings, their files, and the provider.
pub(super) struct Source {
    settings: TlsSettings,
    system: SystemRoots,
    /// The certificates from the last read that succeeded.
    last: Lock<Connector>,
    /// Whether the last read failed, so that a run of failures is logged once.
    failing: AtomicBool,
}

/// The certificates for one attempt to connect.
#[derive(Clone)]
pub(super) struct Connector {
    roots: Arc<Roots>,
    identity: Option<Arc<SingleCertAndKey>>,
}

impl Source {
    /// Reads all once, so that a mistake shows when the client is built.
    pub(super) fn new(settings: &TlsSettings) -> Result<Self> {
        let system = SystemRoots::default();
        let last = Connector::new(&settings.given, || system.current(), None)?;
        Ok(Self {
            settings: settings.clone(),
            system,
            last: Lock::new(last),
            failing: false.into(),
        })
    }

    /// The certificates to use now for the node at `address`.
    pub(super) async fn connector(self: Arc<Self>, address: String) -> io::Result<Connector> {
        let provided = match &self.settings.provider {
            Some(provider) => provider.ask(address).await.map_err(|what| {
                io::Error::other(format!("the TLS provider {what} (see its own log)"))
            })?,
            None => Certificates::default(),
        };
        // Off the task that renews locks, as a file system can hang.
        let read = tokio::task::spawn_blocking(move || {
            let Connector { roots, identity } = self.read_again();
            Connector::new(&provided, || roots, identity)
        });
        read.await?.map_err(io::Error::other)
    }

    /// Reads the files again. If one is half written or gone, it returns the last good
    /// certificates, so that the client can still connect and renew its locks.
    fn read_again(&self) -> Connector {
        let fresh = self.settings.given.current();
        let fresh = fresh.and_then(|it| Connector::new(&it, || self.system.current(), None));
        if let (false, Err(error)) = (self.failing.swap(fresh.is_err(), Relaxed), &fresh) {
            crate::observe::file_is_stale("TLS certificates", error);
        }
        let mut last = self.last.lock();
        if let Ok(fresh) = fresh {
            *last = fresh;
        }
        last.clone()
    }
}

impl Connector {
    /// `roots` and `identity` stand in for what `given` leaves out.
    fn new(
        given: &Certificates,
        roots: impl FnOnce() -> Arc<Roots>,
        identity: Option<Arc<SingleCertAndKey>>,
    ) -> Result<Self> {
        Ok(Self {
            roots: given.roots.as_ref().map_or_else(|| Ok(roots()), certificates::roots)?,
            identity: given.identity.as_ref().map(certificates::identity).transpose()?.or(identity),
        })
    }

    pub(super) async fn connect(
        self,
        host: String,
        stream: TcpStream,
    ) -> io::Result<Box<dyn Stream>> {
        let builder = ClientConfig::builder_with_provider(certificates::crypto())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(self.roots.store.clone());
        let config = match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        let connected = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
        Ok(Box::new(connected.map_err(|error| self.explain(error))?))
    }

    /// Adds the usual cause, since rustls gives little more than the name of the check that failed.
    fn explain(&self, error: io::Error) -> io::Error {
        let causes = [
            ("UnknownIssuer", self.roots.lack.as_str()),
            (
                "CaUsedAsEndEntity",
                "the node shows a CA's certificate, as plain `openssl req -x509` makes it; make \
                 one with -addext basicConstraints=CA:FALSE and a subjectAltName",
            ),
            (
                "not valid for name",
                "its subjectAltName must have the URL's host; a CN does not count",
            ),
            ("UnsupportedCertVersion", "it is of X.509 version 1; make one with a subjectAltName"),
            ("corrupt message", "if the node has no TLS, use redis://"),
        ];
        let text = error.to_string();
        match causes.iter().find(|(sign, _)| text.contains(sign)) {
            Some((_, cause)) => io::Error::new(error.kind(), format!("{text} ({cause})")),
            None => error,
        }
    }
}

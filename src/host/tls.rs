//! TLS by rustls, whether or not the program has chosen a crypto provider.

use super::Stream;
use crate::config::TlsSettings;
use crate::error::{Error, Result};
use std::io;
use std::sync::{Arc, OnceLock};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

pub(super) struct Connector {
    roots: RootCertStore,
    identity: Option<Arc<SingleCertAndKey>>,
    config: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Connector {
    /// The system's roots are read here, if any node needs TLS. At the first connection, a slow
    /// disk would stall the client's task and count against that node's time-out.
    pub(super) fn new(settings: &TlsSettings, needed: bool) -> Result<Self> {
        let given = settings.roots.as_deref().map(roots).transpose()?;
        let roots =
            given.or_else(|| needed.then(system_roots)).unwrap_or_else(RootCertStore::empty);
        let identity = settings.identity.as_ref().map(|(chain, key)| identity(chain, key));
        Ok(Self { roots, identity: identity.transpose()?, config: OnceLock::new() })
    }

    pub(super) async fn connect(
        &self,
        host: String,
        stream: TcpStream,
    ) -> io::Result<Box<dyn Stream>> {
        let config = self.config.get_or_init(|| self.config()).clone().map_err(io::Error::other)?;
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config).connect(name, stream).await?))
    }

    fn config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots.clone());
        Ok(Arc::new(match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        }))
    }
}

/// The program's provider if it chose one, and else ring, which builds with a C compiler alone.
#[allow(
    deprecated,
    reason = "ring has no post-quantum algorithms; a program can install aws-lc-rs"
)]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

/// The parser's own errors can quote the text, which may hold a key, so they are left out.
fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| Error::invalid(format!("found no certificate in PEM form in {what}")))
}

fn roots(pem: &[u8]) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(pem, "the TLS roots")? {
        store
            .add(certificate)
            .map_err(|e| Error::invalid(format!("a TLS root is unusable: {e}")))?;
    }
    Ok(store)
}

fn system_roots() -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    store
}

fn identity(chain: &[u8], key: &[u8]) -> Result<Arc<SingleCertAndKey>> {
    let chain = certificates(chain, "the TLS client certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| Error::invalid("the TLS client key is not an unencrypted key in PEM form"))?;
    let pair = CertifiedKey::from_der(chain, key, &provider()).map_err(|e| {
        Error::invalid(format!("the TLS client certificate and key are unusable: {e}"))
    })?;
    Ok(Arc::new(pair.into()))
}

//! From PEM text to what rustls takes, with errors that name the file.

use crate::config::{Pem, is_pipe};
use crate::error::{Error, Result};
use crate::sync::Lock;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, RootCertStore};

/// The system's roots are hundreds of files, so connects within this time share one reading.
const FRESH: Duration = Duration::from_secs(1);

pub(super) struct Roots {
    pub(super) store: Arc<RootCertStore>,
    /// What to say if none of them vouches for a node.
    pub(super) lack: String,
}

#[derive(Default)]
pub(super) struct SystemRoots(Lock<Option<(Instant, Arc<Roots>)>>);

impl SystemRoots {
    pub(super) fn current(&self) -> Arc<Roots> {
        let mut last = self.0.lock();
        let is_piped = || std::env::var_os("SSL_CERT_FILE").is_some_and(|it| is_pipe(it.as_ref()));
        let roots = match &*last {
            Some((read, roots)) if read.elapsed() < FRESH || is_piped() => return roots.clone(),
            // Finding no roots most likely means that the bundle is being replaced. Keep the old.
            Some((_, old)) => {
                Some(system_roots()).filter(|it| !it.store.is_empty()).unwrap_or(old.clone())
            }
            None => system_roots(),
        };
        last.insert((Instant::now(), roots)).1.clone()
    }
}

/// The program's provider if it chose one, and else ring, which builds with a C compiler alone.
#[allow(
    deprecated,
    reason = "ring has no post-quantum algorithms; a program can install aws-lc-rs"
)]
pub(super) fn crypto() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

/// The parser's own errors can quote the text, which may hold a key, so they are left out.
fn certificates(pem: &Pem, what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem.text).collect();
    let found = parsed.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| Error::invalid(format!("found no certificate in PEM form in {what}")))
}

pub(super) fn roots(pem: &Pem) -> Result<Arc<Roots>> {
    let (mut store, what) = (RootCertStore::empty(), pem.describe("the given TLS roots"));
    for certificate in certificates(pem, &what)? {
        let added = store.add(certificate);
        added.map_err(|e| Error::invalid(format!("one of {what} is unusable: {}", reason(&e))))?;
    }
    Ok(Arc::new(Roots { store: store.into(), lack: format!("its issuer is not among {what}") }))
}

pub(super) fn identity((chain, key): &(Pem, Pem)) -> Result<Arc<SingleCertAndKey>> {
    let (what, its_key) =
        (chain.describe("the TLS client certificate"), key.describe("the TLS client key"));
    let chain = certificates(chain, &what)?;
    let key = PrivateKeyDer::from_pem_slice(&key.text)
        .map_err(|_| Error::invalid(format!("{its_key} is not an unencrypted key in PEM form")))?;
    let pair = CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| {
        Error::invalid(match (&error, reason(&error)) {
            (_, reason) if reason.contains("UnsupportedCertVersion") => format!(
                "{what} is unusable, as it is of X.509 version 1; sign it again with an extension, \
                 which makes it version 3: add -extfile FILE to `openssl x509 -req`, where FILE \
                 has the line extendedKeyUsage=clientAuth"
            ),
            (rustls::Error::InvalidCertificate(_), reason) => format!(
                "{what} is unusable: {reason}; make it again with no critical extension but \
                 basicConstraints, keyUsage, extendedKeyUsage and subjectAltName"
            ),
            (_, reason) => format!("{its_key} is unusable with {what}: {reason}"),
        })
    })?;
    Ok(Arc::new(pair.into()))
}

/// rustls words every bad certificate as the peer's, also one of our own.
fn reason(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

/// Loads the system's roots. Their `lack` says where they were sought, and what went wrong there.
fn system_roots() -> Arc<Roots> {
    let (mut store, found) = (RootCertStore::empty(), rustls_native_certs::load_native_certs());
    store.add_parsable_certificates(found.certs);
    let setting = |name| {
        let value = std::env::var_os(name)?.to_string_lossy().into_owned();
        // A variable that holds the PEM text itself may hold a key.
        let is_path = !value.contains("-----");
        Some(format!("{name}={:?}", if is_path { &value } else { "PEM text, not a path" }))
    };
    let set: Vec<_> = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(setting).collect();
    let place = if set.is_empty() { "the system's roots".to_owned() } else { set.join(" and ") };
    let unread = found.errors.iter().find_map(|error| match &error.kind {
        rustls_native_certs::ErrorKind::Io { inner, .. } => Some(inner),
        _ => None,
    });
    let lack = match unread {
        Some(error) => format!("could not read all of {place}: {error}"),
        None if store.is_empty() => format!("found no certificate in {place}"),
        None => format!("its issuer is not in {place}"),
    };
    Arc::new(Roots { store: store.into(), lack })
}

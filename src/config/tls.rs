//! The certificates that a client was given, and where it gets newer ones.

use super::Provider;
use std::fmt;
use std::path::PathBuf;
#[cfg(feature = "tls")]
use {super::files, crate::error::Result, std::path::Path};

/// What one TLS connection trusts and shows, from the provider given to
/// [`ClientBuilder::tls_provider`](crate::ClientBuilder::tls_provider). What it leaves out stays
/// as the builder has it. `Debug` shows none of it. Needs the `tls` feature.
///
/// ```no_run
/// let renewed = redfence::Certificates::default()
///     .roots(std::fs::read("ca.pem")?)
///     .client(std::fs::read("client.pem")?, std::fs::read("client.key")?);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Certificates {
    pub(crate) roots: Option<Pem>,
    /// A certificate chain and its private key.
    pub(crate) identity: Option<(Pem, Pem)>,
}

#[cfg(feature = "tls")]
impl Certificates {
    /// Trusts these certificates, in PEM form, instead of the system's roots.
    pub fn roots(self, pem: impl AsRef<[u8]>) -> Self {
        Self { roots: Some(Pem::given(pem)), ..self }
    }

    /// Shows the server this certificate chain, with its private key, both in PEM form.
    pub fn client(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some((Pem::given(chain), Pem::given(key))), ..self }
    }

    /// A copy in which everything that came from a file has been read again.
    pub(crate) fn current(&self) -> Result<Self> {
        let identity = match &self.identity {
            Some((chain, key)) => Some((chain.current()?, key.current()?)),
            None => None,
        };
        Ok(Self { roots: self.roots.as_ref().map(Pem::current).transpose()?, identity })
    }
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct TlsSettings {
    pub(crate) given: Certificates,
    pub(crate) provider: Option<Provider<Certificates>>,
}

impl TlsSettings {
    pub(crate) fn is_set(&self) -> bool {
        self.given.roots.is_some() || self.given.identity.is_some() || self.provider.is_some()
    }
}

/// Certificates or a key in PEM form.
#[derive(Clone)]
#[cfg_attr(not(feature = "tls"), allow(dead_code))]
pub(crate) struct Pem {
    pub(crate) text: Vec<u8>,
    /// The setting that named its file, and that file.
    pub(crate) file: Option<(&'static str, PathBuf)>,
}

#[cfg(feature = "tls")]
impl Pem {
    fn given(text: impl AsRef<[u8]>) -> Self {
        Self { text: text.as_ref().to_vec(), file: None }
    }

    /// What its file has now, if it came from one that can be read again.
    fn current(&self) -> Result<Self> {
        match &self.file {
            Some((key, path)) if !files::is_pipe(path) => Self::read(key, path),
            _ => Ok(self.clone()),
        }
    }

    pub(crate) fn read(key: &'static str, path: &Path) -> Result<Self> {
        let text = files::read_bytes(key, path)?;
        Ok(Self { text, file: Some((key, files::absolute(path))) })
    }

    /// `what`, with its file if it has one.
    pub(crate) fn describe(&self, what: &str) -> String {
        let file = |(key, path): &(&str, PathBuf)| format!(" ({key} {})", files::shown(key, path));
        format!("{what}{}", self.file.as_ref().map(file).unwrap_or_default())
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pem").finish_non_exhaustive()
    }
}

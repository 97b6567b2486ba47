//! A client's settings as data, under the names of the command line's options.

mod keys;
mod logins;
#[cfg(feature = "toml")]
mod toml_file;

pub(crate) use logins::LoginFile;

use super::{Endpoint, RestartPolicy, TlsSettings, files, parse_lists, plain};
use crate::error::{Error, Result};
use crate::lease::Lease;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// The settings of a client, for [`ClientBuilder::from_settings`](crate::ClientBuilder::from_settings).
/// Needs the `serde` feature.
///
/// They deserialize from any self-describing format, alone or as a part of your own settings.
/// The keys are the fields below, which are the command line's options. What is left out keeps the
/// builder's default.
///
/// ```
/// use redfence::{ClientBuilder, Settings};
///
/// let json = r#"{"nodes": ["a:6379", "b:6379", "c:6379"], "prefix": "shop:", "max_ttl": "20s"}"#;
/// let mut settings: Settings = serde_json::from_str(json)?;
/// settings.label = Some("checkout".into());
/// let client = ClientBuilder::from_settings(&settings).build()?;
///
/// let error = serde_json::from_str::<Settings>(r#"{"max_tll": "20s"}"#).unwrap_err();
/// assert!(error.to_string().contains("max_tll"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// An unknown key or a bad value is an error that names the key and does not quote the value, and
/// `Debug` shows no password. A parser's own errors can: those of the `toml` crate quote the file.
/// So read TOML with `Settings::from_file`, or keep the password in `password_file`.
#[derive(Clone, Default, PartialEq, serde::Deserialize)]
#[serde(try_from = "keys::Unchecked")]
#[non_exhaustive]
pub struct Settings {
    /// The nodes, as [`Client::builder`](crate::Client::builder) takes them: a list, or one string.
    pub nodes: Vec<String>,
    /// A file with that list, instead of `nodes`. Unless there is a `password_file`, its logins are
    /// read again at each connect.
    pub nodes_file: Option<PathBuf>,
    /// A file whose one line is the password of every node that has none in its URL. It is read
    /// again at each connect.
    pub password_file: Option<PathBuf>,
    /// See [`key_prefix`](crate::ClientBuilder::key_prefix).
    pub prefix: Option<String>,
    /// See [`verbatim`](crate::ClientBuilder::verbatim).
    pub verbatim: Option<bool>,
    /// See [`max_ttl`](crate::ClientBuilder::max_ttl).
    pub max_ttl: Option<Duration>,
    /// See [`restart_policy`](crate::ClientBuilder::restart_policy).
    pub restart_policy: Option<RestartPolicy>,
    /// See [`require_agreement`](crate::ClientBuilder::require_agreement).
    pub require_agreement: Option<bool>,
    /// See [`label`](crate::ClientBuilder::label).
    pub label: Option<String>,
    /// See [`share_process`](crate::ClientBuilder::share_process).
    pub share_process: Option<bool>,
    /// See [`node_timeout`](crate::ClientBuilder::node_timeout).
    pub node_timeout: Option<Duration>,
    /// See [`connect_timeout`](crate::ClientBuilder::connect_timeout).
    pub connect_timeout: Option<Duration>,
    /// The factor of [`drift`](crate::ClientBuilder::drift).
    pub drift: Option<f64>,
    /// The margin of [`drift`](crate::ClientBuilder::drift).
    pub drift_margin: Option<Duration>,
    /// See [`dedicated_thread`](crate::ClientBuilder::dedicated_thread).
    pub dedicated_thread: Option<bool>,
    /// A PEM file of certificates to trust instead of the system's roots. It is read again at each
    /// connect, and so are the next two.
    pub tls_ca: Option<PathBuf>,
    /// A PEM file with the client's certificate chain.
    pub tls_cert: Option<PathBuf>,
    /// A PEM file with the private key of `tls_cert`.
    pub tls_key: Option<PathBuf>,
    /// The length of the client's default [`lease`](crate::ClientBuilder::lease).
    pub ttl: Option<Duration>,
    /// Whether that lease is [fixed](Lease::fixed).
    pub fixed: Option<bool>,
    /// See [`Lease::max_hold`].
    pub max_hold: Option<Duration>,
    /// See [`Lease::min_hold`].
    pub min_hold: Option<Duration>,
    /// See [`Lease::renew_every`].
    pub renew_every: Option<Duration>,
}

impl Settings {
    /// The nodes, from the list or from its file.
    pub(crate) fn endpoints(&self) -> Result<Vec<Endpoint>> {
        match &self.nodes_file {
            Some(_) if !self.nodes.is_empty() => {
                Err(Error::invalid("both nodes and nodes_file are set; keep one of them"))
            }
            Some(path) => logins::read_nodes(path),
            None if self.nodes.is_empty() => Err(Error::invalid(
                "the settings have no nodes; set nodes or nodes_file, as in \
                 nodes = [\"a:6379\", \"b:6379\", \"c:6379\"]",
            )),
            None => parse_lists(&self.nodes),
        }
    }

    /// The lease that the settings describe, or `None` if they change nothing about `default`. With
    /// `None`, the default lease still shrinks to fit a `max_ttl` that is set on the builder later.
    pub(crate) fn lease(&self, default: Lease) -> Option<Lease> {
        let mut lease = default;
        lease.ttl = self.ttl.unwrap_or(default.ttl);
        lease.fixed = self.fixed.unwrap_or(default.fixed);
        lease.min_hold = self.min_hold.unwrap_or(default.min_hold);
        (lease.max_hold, lease.period) = (self.max_hold, self.renew_every);
        Some(lease).filter(|_| self.ttl.is_some() || lease != default)
    }

    #[cfg(feature = "tls")]
    pub(crate) fn tls(&self) -> Result<TlsSettings> {
        use super::{Certificates, Pem};
        let roots = self.tls_ca.as_ref().map(|path| Pem::read("tls_ca", path)).transpose()?;
        let identity = match (&self.tls_cert, &self.tls_key) {
            (Some(chain), Some(key)) => {
                Some((Pem::read("tls_cert", chain)?, Pem::read("tls_key", key)?))
            }
            (None, None) => None,
            _ => {
                let fault = "tls_cert and tls_key (--tls-cert and --tls-key) need each other";
                return Err(Error::invalid(fault));
            }
        };
        Ok(TlsSettings { given: Certificates { roots, identity }, provider: None })
    }

    #[cfg(not(feature = "tls"))]
    pub(crate) fn tls(&self) -> Result<TlsSettings> {
        match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (None, None, None) => Ok(TlsSettings::default()),
            _ => Err(Error::invalid("tls_ca, tls_cert and tls_key need redfence's `tls` feature")),
        }
    }
}

/// Shows the nodes by address alone, and hides any path, prefix or label that may be a secret.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = parse_lists(&self.nodes).map_err(|error| error.to_string());
        let nodes = nodes.map(|nodes| nodes.iter().map(Endpoint::label).collect::<Vec<_>>());
        let mut all = f.debug_struct("Settings");
        match &nodes {
            Ok(addresses) => all.field("nodes", addresses),
            Err(fault) => all.field("nodes", fault),
        };
        let paths = [
            ("nodes_file", &self.nodes_file),
            ("password_file", &self.password_file),
            ("tls_ca", &self.tls_ca),
            ("tls_cert", &self.tls_cert),
            ("tls_key", &self.tls_key),
        ];
        let paths = paths.map(|(key, path)| (key, path.as_ref().map(|it| files::shown(key, it))));
        let texts = [("prefix", &self.prefix), ("label", &self.label)];
        let texts = texts.map(|(key, text)| (key, text.as_deref().map(plain::shown)));
        for (key, text) in paths.into_iter().chain(texts) {
            if let Some(text) = text {
                all.field(key, &format_args!("{text}"));
            }
        }
        macro_rules! those_that_are_set {
            ($($key:ident),*) => {$(
                if let Some(value) = &self.$key {
                    all.field(stringify!($key), value);
                }
            )*};
        }
        those_that_are_set!(verbatim, max_ttl, restart_policy, require_agreement, share_process);
        those_that_are_set!(node_timeout, connect_timeout, drift, drift_margin, dedicated_thread);
        those_that_are_set!(ttl, fixed, max_hold, min_hold, renew_every);
        all.finish()
    }
}

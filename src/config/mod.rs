//! A client's settings, and the checks on them.

mod credentials;
mod drift;
#[cfg(feature = "serde")]
mod durations;
mod endpoint;
#[cfg(any(feature = "serde", feature = "tls"))]
mod files;
mod nodes;
mod options;
mod plain;
mod policy;
#[cfg(feature = "serde")]
mod settings;
mod tls;
mod words;

pub use credentials::Credentials;
pub(crate) use credentials::Provider;
pub(crate) use drift::Drift;
pub(crate) use endpoint::{Address, Endpoint};
pub(crate) use nodes::{parse_list, parse_lists};
pub use policy::RestartPolicy;
#[cfg(feature = "serde")]
pub(crate) use settings::LoginFile;
#[cfg(feature = "serde")]
pub use settings::Settings;
#[cfg(feature = "tls")]
pub use tls::Certificates;
pub(crate) use tls::TlsSettings;
#[cfg(feature = "tls")]
pub(crate) use {files::is_pipe, tls::Pem};

use crate::error::{Error, Result};
use crate::lease::Lease;
use std::time::Duration;

/// A set of nodes is a bit mask in a `u64`.
pub(crate) const MOST_NODES: usize = 64;
const LONGEST_PREFIX: usize = 1024;
const LONGEST_LABEL: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const LONGEST_MAX_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) endpoints: Vec<Endpoint>,
    pub(crate) prefix: String,
    pub(crate) verbatim: bool,
    pub(crate) lease: Option<Lease>,
    pub(crate) max_ttl: Duration,
    pub(crate) node_timeout: Duration,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) credentials: Option<Provider>,
    pub(crate) drift: Drift,
    pub(crate) policy: RestartPolicy,
    pub(crate) require_agreement: bool,
    pub(crate) label: Option<String>,
    pub(crate) share_process: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            prefix: String::new(),
            verbatim: false,
            lease: None,
            max_ttl: Duration::from_secs(60),
            node_timeout: Duration::from_secs(1),
            connect_timeout: None,
            credentials: None,
            drift: Drift { factor: 0.01, margin: Duration::from_millis(2) },
            policy: RestartPolicy::Default,
            require_agreement: false,
            label: None,
            share_process: true,
        }
    }
}

impl Config {
    pub(crate) fn default_lease(&self) -> Lease {
        self.lease.unwrap_or_else(|| Lease::renewing(Lease::default().ttl.min(self.max_ttl)))
    }

    /// How long one attempt to connect may take in all.
    pub(crate) fn connect_limit(&self) -> Duration {
        self.connect_timeout.unwrap_or(CONNECT_TIMEOUT.max(self.node_timeout.saturating_mul(3)))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_endpoints()?;
        if !self.verbatim {
            plain::check_prefix(&self.prefix).map_err(Error::invalid)?;
        }
        let Self { max_ttl, drift: Drift { factor, .. }, .. } = *self;
        let problem = if self.prefix.len() > LONGEST_PREFIX {
            format!("the key prefix has {} bytes; the limit is {LONGEST_PREFIX}", self.prefix.len())
        } else if let Some(label) = self.label.as_ref().filter(|it| it.len() > LONGEST_LABEL) {
            format!("the label has {} bytes; the limit is {LONGEST_LABEL}", label.len())
        } else if !(0.0..1.0).contains(&factor) {
            format!("the drift factor is {factor}; it must be at least 0 and below 1")
        } else if max_ttl > LONGEST_MAX_TTL || self.drift.usable(max_ttl).is_zero() {
            format!(
                "max_ttl is {max_ttl:?}; it must be at most 30 days, and above its drift allowance of \
                 {:?}, which is set aside for clocks that run apart",
                self.drift.allowance(max_ttl)
            )
        } else if self.node_timeout < Duration::from_millis(1) {
            format!("node_timeout is {:?}; it must be at least 1ms", self.node_timeout)
        } else if self.connect_limit() < Duration::from_millis(1) {
            format!("connect_timeout is {:?}; it must be at least 1ms", self.connect_limit())
        } else {
            return self.check_lease(self.default_lease());
        };
        Err(Error::invalid(problem))
    }

    fn check_endpoints(&self) -> Result<()> {
        let count = self.endpoints.len();
        if count == 0 {
            return Err(Error::invalid(
                "no nodes were given; list at least one as host:port, and best five",
            ));
        }
        if count > MOST_NODES {
            return Err(Error::invalid(format!(
                "{count} nodes were given; the limit is {MOST_NODES}"
            )));
        }
        let mut seen = std::collections::BTreeSet::new();
        match self.endpoints.iter().map(Endpoint::label).find(|label| !seen.insert(label.clone())) {
            Some(label) => Err(Error::invalid(format!(
                "the node {label} is listed twice; each must be a server of its own"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn check_lease(&self, lease: Lease) -> Result<()> {
        self.check_max_ttl("a lease", lease.ttl)?;
        let (ttl, usable) = (lease.ttl, self.drift.usable(lease.ttl));
        let problem = match lease.period {
            _ if usable.is_zero() => format!(
                "a lease of {ttl:?} is not longer than its drift allowance of {:?}, which is set \
                 aside for clocks that run apart; use a longer lease",
                self.drift.allowance(ttl)
            ),
            _ if lease.max_hold.is_some_and(|limit| limit < Duration::from_millis(1)) => {
                "max_hold must be at least 1ms".to_owned()
            }
            _ if lease.min_hold > Lease::LONGEST_MIN_HOLD => {
                format!("min_hold is {:?}; it must be at most 24 hours", lease.min_hold)
            }
            Some(_) if lease.fixed => {
                "a fixed lease is never renewed, so it takes no renew_every; drop one of the two"
                    .to_owned()
            }
            Some(period) if period < Duration::from_millis(1) || period >= usable => format!(
                "renew_every is {period:?}; it must be at least 1ms and below {usable:?}, which is the \
                 lease less its allowance for clocks that run apart"
            ),
            _ => return Ok(()),
        };
        Err(Error::invalid(problem))
    }

    /// A quarantine lasts `max_ttl`, so a longer lease could outlive it.
    pub(crate) fn check_max_ttl(&self, what: &str, ttl: Duration) -> Result<()> {
        if ttl <= self.max_ttl {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{what} of {ttl:?} is longer than max_ttl, which is {:?}; for long work use a renewing \
             lease with max_hold, or raise max_ttl with `redfence reconfigure`",
            self.max_ttl
        )))
    }
}

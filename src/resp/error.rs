//! Why a node gave no vote.

use crate::config::Endpoint;
use crate::error::{NodeCause, NodeCauseKind};
use crate::proto::Moment;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

const LONGEST_QUOTE: usize = 200;

/// What a full server answers to any first command, under the code `ERR`.
pub(crate) const TOO_MANY_CLIENTS: &str = "max number of clients";

/// The codes by which a member of a cluster shows itself where `INFO` is denied.
const CLUSTER_CODES: [&str; 4] = ["MOVED ", "ASK ", "CROSSSLOT ", "CLUSTERDOWN "];

/// How Redis words a refusal by its ACL, inside scripts too, where the code is plain `ERR`.
const DENIALS: [&str; 6] = [
    "NOPERM",
    "NOAUTH",
    "WRONGPASS",
    "ACL failure",
    "The user executing the script",
    "has no permissions",
];

/// How rustls reports that either side refuses the other. OpenSSL sends the last two for a
/// certificate with a wrong signature and, before TLS 1.3, for none.
const TLS_REFUSALS: [&str; 4] =
    ["certificate", "unknownca", "alert: decrypterror", "alert: handshakefailure"];

/// Why a node gave no vote. The text completes a sentence that begins with the node's address, as
/// in `refused the connection`, and has no password in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeError {
    text: Arc<str>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A fault that may go away by itself, with the class that users see.
    Passing(NodeCauseKind),
    Misconfigured,
    Quarantine {
        until: Moment,
    },
}

impl NodeError {
    pub(crate) fn passing(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), kind: Kind::Passing(NodeCauseKind::Failing) }
    }

    fn unreachable(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), kind: Kind::Passing(NodeCauseKind::Unreachable) }
    }

    pub(crate) fn no_answer(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), kind: Kind::Passing(NodeCauseKind::NoAnswer) }
    }

    /// An error that waiting cannot cure.
    pub(crate) fn misconfigured(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), kind: Kind::Misconfigured }
    }

    pub(crate) fn quarantine(why: &str, until: Moment) -> Self {
        Self {
            text: format!("is in quarantine, as {why}").into(),
            kind: Kind::Quarantine { until },
        }
    }

    pub(crate) fn silent(timeout: Duration) -> Self {
        Self::no_answer(format!("did not answer within {timeout:?}"))
    }

    pub(crate) fn cluster() -> Self {
        Self::misconfigured(
            "is a member of a Redis Cluster, which shares out keys instead of voting; use independent servers",
        )
    }

    pub(crate) fn refused() -> Self {
        Self::unreachable("refused the connection")
    }

    /// `what` is what the credentials provider did, such as "failed" or "panicked".
    pub(crate) fn no_login(what: &str) -> Self {
        Self::passing(format!("has no login, as the credentials provider {what} (see its own log)"))
    }

    pub(crate) fn closed() -> Self {
        Self::unreachable("closed the connection")
    }

    pub(crate) fn no_member() -> Self {
        Self::misconfigured(
            "is not a member; take it off the list, or add it with `redfence reconfigure`",
        )
    }

    pub(crate) fn garbled() -> Self {
        Self::passing("gave a reply that Redis would not give, so check its port")
    }

    pub(crate) fn wants_tls() -> Self {
        Self::passing("speaks TLS on that port; use rediss://")
    }

    pub(crate) fn io(error: &io::Error) -> Self {
        use io::ErrorKind::*;
        let text = error.to_string();
        match error.kind() {
            ConnectionRefused => Self::refused(),
            ConnectionReset | BrokenPipe | UnexpectedEof => Self::closed(),
            InvalidData
                if TLS_REFUSALS.iter().any(|refusal| text.to_lowercase().contains(refusal)) =>
            {
                Self::misconfigured(format!(
                    "failed the TLS handshake: {text}; check the trusted roots, the host name and the client certificate"
                ))
            }
            _ => Self::unreachable(format!("could not be reached: {text}")),
        }
    }

    /// An error reply, which may quote whatever was sent.
    pub(crate) fn answered(endpoint: &Endpoint, reply: &str) -> Self {
        if CLUSTER_CODES.iter().any(|code| reply.starts_with(code)) {
            return Self::cluster();
        }
        let text = format!("answered {}", printable(&conceal(endpoint, reply)));
        if is_denial(reply) { Self::misconfigured(text) } else { Self::passing(text) }
    }

    pub(crate) fn is_misconfigured(&self) -> bool {
        self.kind == Kind::Misconfigured
    }

    pub(crate) fn quarantine_end(&self) -> Option<Moment> {
        match self.kind {
            Kind::Quarantine { until } => Some(until),
            _ => None,
        }
    }

    /// The text, with the time left of a quarantine.
    pub(crate) fn describe(&self, now: Moment) -> String {
        match self.quarantine_end().filter(|until| *until > now) {
            Some(until) => format!("{self}, for another {:.1}s", (until - now).as_secs_f64()),
            None => self.to_string(),
        }
    }

    /// This error as users get it, for the node at `address`.
    pub(crate) fn cause(&self, address: &str, now: Moment) -> NodeCause {
        let kind = match self.kind {
            Kind::Passing(kind) => kind,
            Kind::Misconfigured => NodeCauseKind::Misconfigured,
            Kind::Quarantine { .. } => NodeCauseKind::Quarantined,
        };
        let mut cause = NodeCause::new(address, kind, self.describe(now));
        cause.quarantine_left = self.quarantine_end().map(|until| until - now);
        cause
    }

    /// Whether a change from one error to the other is not worth logging. All passing faults count
    /// as one state, since a node that is down fails in changing ways.
    pub(crate) fn same_state(&self, other: &Self) -> bool {
        self.text == other.text
            || matches!((self.kind, other.kind), (Kind::Passing(_), Kind::Passing(_)))
    }
}

pub(crate) fn is_denial(reply: &str) -> bool {
    DENIALS.iter().any(|denial| reply.contains(denial))
}

/// A reply without the password of its connection.
pub(crate) fn conceal(endpoint: &Endpoint, reply: &str) -> String {
    // A user name alone may be a password in the wrong place.
    let secret = endpoint.password.as_ref().or(endpoint.username.as_ref());
    let secret = secret.filter(|secret| !secret.is_empty());
    secret.map_or_else(|| reply.to_owned(), |secret| reply.replace(secret, "***"))
}

/// Text from a node, cut short and made safe for one line of a log.
pub(crate) fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
    text.chars().take(LONGEST_QUOTE).map(shown).collect()
}

impl fmt::Display for NodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

//! One node's part in an error.

use std::fmt;
use std::time::Duration;

/// Why one node gave no vote, from [`Error::node_causes`](crate::Error::node_causes). Its text
/// begins with the node's address, and never contains a password.
///
/// ```
/// use redfence::{NodeCause, NodeCauseKind};
///
/// let cause = NodeCause::new("redis-c:6379", NodeCauseKind::Unreachable, "refused the connection");
/// assert_eq!(cause.to_string(), "redis-c:6379 refused the connection");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCause {
    address: String,
    kind: NodeCauseKind,
    text: String,
    pub(crate) quarantine_left: Option<Duration>,
}

/// The class of a [`NodeCause`].
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// # nodes[0].kill();
/// // The only node is down.
/// let error = client.mutex("order:42").try_lock().await.unwrap_err();
/// assert_eq!(error.node_causes()[0].kind(), redfence::NodeCauseKind::Unreachable);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NodeCauseKind {
    /// No connection could be made, or it was closed.
    Unreachable,
    /// The node had not answered when the time ran out, or when the other nodes had already decided
    /// the outcome.
    NoAnswer,
    /// The node has restarted or lost its data, so it may have forgotten a lock. It does not vote
    /// until any such lock has expired.
    Quarantined,
    /// The node cannot vote until its setup or the client's is changed, as with a wrong password.
    Misconfigured,
    /// The node answered, and does not have the caller's lock.
    NotHeld,
    /// Any other fault that may go away by itself, such as an error reply while the node loads its
    /// data.
    Failing,
}

impl NodeCause {
    /// A cause for your own tests. `text` completes a sentence that begins with `address`.
    pub fn new(address: impl Into<String>, kind: NodeCauseKind, text: impl Into<String>) -> Self {
        Self { address: address.into(), kind, text: text.into(), quarantine_left: None }
    }

    /// The node, as [`NodeStatus::address`](crate::NodeStatus::address) gives it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The class of this cause.
    pub fn kind(&self) -> NodeCauseKind {
        self.kind
    }

    /// What was left of the node's quarantine when the error was made.
    pub fn quarantine_left(&self) -> Option<Duration> {
        self.quarantine_left
    }
}

impl fmt::Display for NodeCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.address, self.text)
    }
}

impl std::error::Error for NodeCause {}

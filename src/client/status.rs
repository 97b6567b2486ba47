//! The state of the nodes, for operators.

use super::View;
use crate::nodes::{Health, NodeInfo, Nodes, clocks};
use crate::proto::Moment;
use std::fmt;
use std::time::Duration;

/// How long holders are given to put their locks back on a node whose quarantine has just ended. A
/// holder can take 0.75 s just to notice that the node serves, and a busy one takes longer.
const SETTLING: Duration = Duration::from_secs(2);

/// The state of every node, from [`Client::status`](crate::Client::status).
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// assert!(client.status().await.has_quorum());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Status {
    quorum: usize,
    serving: usize,
    has_quorum: bool,
    settled: bool,
    agreed: bool,
    problem: Option<String>,
    nodes: Vec<NodeStatus>,
    views: Vec<View>,
}

/// The state of one node.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// for node in client.status().await.nodes() {
///     println!("{} {}", node.address(), node.problem().unwrap_or("serves"));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodeStatus {
    address: String,
    state: NodeState,
    settled: bool,
    problem: Option<String>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "quarantine_left_ms", serialize_with = "super::units::millis")
    )]
    quarantine_left: Option<Duration>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "latency_us", serialize_with = "super::units::micros")
    )]
    latency: Option<Duration>,
    version: Option<String>,
    #[cfg_attr(feature = "serde", serde(rename = "clock_offset_us"))]
    clock_offset: Option<i64>,
    clock_rate: Option<f64>,
    warnings: Vec<String>,
}

/// Whether a node votes, and if not, whether waiting will help.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// assert_eq!(client.status().await.nodes()[0].state(), redfence::NodeState::Serving);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum NodeState {
    /// It votes.
    Serving,
    /// It has restarted or lost its data, so it may have forgotten a lock. It does not vote until
    /// any such lock has expired.
    Quarantined,
    /// It is silent, or answers with errors.
    Failing,
    /// It cannot vote until its setup or the client's is changed.
    Misconfigured,
}

impl Status {
    pub(super) fn of(nodes: &Nodes) -> Self {
        let (table, now) = (&nodes.table, nodes.now());
        let node = |info: &NodeInfo, all: &[NodeInfo]| {
            let mut node = NodeStatus::of(info, table.offset(), now);
            if info.probe.is_some() {
                let faults = clocks::faults(info, all, table.offset(), &nodes.config, now);
                node.warnings.extend(faults.into_iter().map(|(_, text)| text));
            }
            node
        };
        let all: Vec<_> = table.read(|infos| infos.iter().map(|info| node(info, infos)).collect());
        let (view, problem, quorum) =
            (View::of(nodes), table.refusal(false), table.quorum().needed());
        let serving = all.iter().filter(|node| node.state == NodeState::Serving).count();
        Self {
            quorum,
            serving,
            has_quorum: serving >= quorum && problem.is_none(),
            settled: all.iter().all(NodeStatus::is_settled) && problem.is_none(),
            agreed: view.as_ref().is_some_and(View::is_same),
            problem,
            nodes: all,
            views: view.into_iter().collect(),
        }
    }

    /// The nodes, in the order in which they were given.
    pub fn nodes(&self) -> &[NodeStatus] {
        &self.nodes
    }

    /// How many members a lock needs.
    pub fn quorum(&self) -> usize {
        self.quorum
    }

    /// How many nodes serve.
    pub fn serving(&self) -> usize {
        self.serving
    }

    /// Whether enough nodes serve to grant a lock.
    pub fn has_quorum(&self) -> bool {
        self.has_quorum
    }

    /// Whether every node [is settled](NodeStatus::is_settled). In a rolling restart, wait for this
    /// before you restart the next node.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// Whether this client's list of nodes and its `max_ttl` match what the nodes have stored.
    pub fn is_agreed(&self) -> bool {
        self.agreed
    }

    /// What is wrong with this client's list of nodes, if that keeps it from locking: it has too few
    /// of the members, or nodes of two sets.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// The members and `max_ttl` that the nodes have stored, and how this client's settings differ.
    /// The slice has one entry, or none if no stored set was found, as on blank nodes.
    pub fn views(&self) -> &[View] {
        &self.views
    }
}

impl NodeStatus {
    fn of(info: &NodeInfo, median_offset: i64, now: Moment) -> Self {
        let probe = info.probe.as_ref();
        let error = info.error().or(probe.and_then(|probe| probe.full.as_ref()));
        let state = match error {
            None if info.health == Health::Serving => NodeState::Serving,
            Some(error) if error.is_misconfigured() => NodeState::Misconfigured,
            Some(error) if error.quarantine_end().is_some() => NodeState::Quarantined,
            _ => NodeState::Failing,
        };
        Self {
            address: info.label.clone(),
            state,
            problem: error.map(|error| error.describe(now)),
            quarantine_left: error.and_then(|error| Some(error.quarantine_end()? - now)),
            settled: state == NodeState::Serving && probe.is_some_and(|it| it.served >= SETTLING),
            latency: probe.map(|probe| probe.latency),
            version: probe.and_then(|probe| probe.server.version.clone()),
            clock_offset: probe.and(info.offset).map(|offset| offset.saturating_sub(median_offset)),
            clock_rate: probe.and(info.clock.rate),
            warnings: Vec::new(),
        }
    }

    /// `host:port`, or the socket's path. It has no user name or password.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether the node votes.
    pub fn state(&self) -> NodeState {
        self.state
    }

    /// Why the node does not serve, such as `refused the connection`. Print it after the
    /// [`address`](Self::address), with which it makes a sentence.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// How much of the node's quarantine is left, if it is in one.
    pub fn quarantine_left(&self) -> Option<Duration> {
        self.quarantine_left
    }

    /// Whether the node serves, and has been out of quarantine for the two seconds that holders need
    /// to put their locks back on it.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// The round trip of the node's latest probe.
    pub fn latency(&self) -> Option<Duration> {
        self.latency
    }

    /// The server's version, unless it denies `INFO`.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// How far the node's clock is ahead of the median of the nodes' clocks.
    pub fn clock_offset_micros(&self) -> Option<i64> {
        self.clock_offset
    }

    /// How fast the node's clock runs against this client's, so 1.08 is 8% fast. On a slow link the
    /// figure errs towards 1. It is `None` until the node has been probed twice, which
    /// [`check_clocks`](crate::Client::check_clocks) does.
    pub fn clock_rate(&self) -> Option<f64> {
        self.clock_rate
    }

    /// Faults that do not keep the node from voting: a clock that runs fast or slow, has jumped, or
    /// is far from the others.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl NodeState {
    /// A stable name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Quarantined => "quarantined",
            Self::Failing => "failing",
            Self::Misconfigured => "misconfigured",
        }
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

//! The state of one lock, for operators.

use super::holders::{HolderInfo, lasts_on_quorum};
use super::waiters::WaiterInfo;
use crate::nodes::{NodeInfo, Nodes};
use crate::proto::Moment;
use crate::proto::quorum::Quorum;
use crate::script::Answer;
use crate::script::query::{Finding, KeyState};
use std::time::Duration;

/// One name on every node, from [`Client::inspect`](crate::Client::inspect).
///
/// With the `serde` feature it serializes as `redfence inspect --json` prints it.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let guard = client.mutex("order:42").lock().await?;
/// assert!(client.inspect("order:42").await?.is_held());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Inspection {
    name: String,
    held: bool,
    kind: Option<LockKind>,
    holders: Vec<HolderInfo>,
    holder_count: usize,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "time_left_ms", serialize_with = "super::units::millis")
    )]
    time_left: Option<Duration>,
    waiters: usize,
    queue: Vec<WaiterInfo>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub(super) nodes: Vec<NodeInspection>,
    /// Whether `Client::list` shows it: redfence wrote the key, and a quorum has it.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) is_listed: bool,
}

/// One name on one node.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// for node in client.inspect("order:42").await?.nodes() {
///     println!("{}: {:?}, and {} wait", node.address(), node.holder(), node.waiters());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodeInspection {
    address: String,
    problem: Option<String>,
    holder: Option<Holder>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "time_left_ms", serialize_with = "super::units::millis")
    )]
    time_left: Option<Duration>,
    waiters: usize,
}

/// Who has a name on a node.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let guard = client.rwlock("prices").read().await?;
/// let seen = client.inspect("prices").await?;
/// assert_eq!(seen.nodes()[0].holder(), Some(&redfence::Holder::Shared(1)));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(into = "Tagged"))]
#[non_exhaustive]
pub enum Holder {
    /// One holder, with its owner id.
    Exclusive(String),
    /// This many readers.
    Shared(usize),
    /// Something that redfence did not write, with at most 256 bytes of its value.
    /// Escape it before printing.
    Foreign(String),
    /// This many permits of a semaphore.
    Permits(usize),
}

/// A [`Holder`] as it is serialized.
#[cfg(feature = "serde")]
#[derive(serde::Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Tagged {
    Exclusive { owner: String },
    Shared { readers: usize },
    Foreign { value: String },
    Semaphore { permits: usize },
}

#[cfg(feature = "serde")]
impl From<Holder> for Tagged {
    fn from(holder: Holder) -> Self {
        match holder {
            Holder::Exclusive(owner) => Self::Exclusive { owner },
            Holder::Shared(readers) => Self::Shared { readers },
            Holder::Foreign(value) => Self::Foreign { value },
            Holder::Permits(permits) => Self::Semaphore { permits },
        }
    }
}

/// How a name is held.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let guard = client.rwlock("prices").read().await?;
/// assert_eq!(client.inspect("prices").await?.kind(), Some(redfence::LockKind::Shared));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum LockKind {
    /// By a mutex or a writer.
    Exclusive,
    /// By readers.
    Shared,
    /// By the permits of a semaphore.
    Semaphore,
    /// By the leader of an election.
    Leader,
    /// By nobody: it was released, and stays taken until its minimum hold ends.
    MinHold,
    /// By a key that redfence did not write.
    Foreign,
}

impl LockKind {
    /// A stable name in snake case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Semaphore => "semaphore",
            Self::Leader => "leader",
            Self::MinHold => "min_hold",
            Self::Foreign => "foreign",
        }
    }
}

impl Holder {
    pub(super) fn kind(&self) -> LockKind {
        match self {
            Self::Exclusive(_) => LockKind::Exclusive,
            Self::Shared(_) => LockKind::Shared,
            Self::Permits(_) => LockKind::Semaphore,
            Self::Foreign(_) => LockKind::Foreign,
        }
    }

    /// Whether two nodes show the same lock. Their counts of readers or permits may differ.
    fn is_same_lock(&self, other: &Self) -> bool {
        match self {
            Self::Shared(_) | Self::Permits(_) => self.kind() == other.kind(),
            _ => self == other,
        }
    }
}

impl Inspection {
    pub(super) fn of(name: &str, all: &Nodes, answers: &[Answer]) -> Self {
        let (now, quorum) = (all.now(), all.table.quorum());
        let node = |(info, answer): (&NodeInfo, &Answer)| NodeInspection::of(info, answer, now);
        let nodes: Vec<_> = all.table.read(|infos| infos.iter().zip(answers).map(node).collect());
        let states: Vec<_> = answers.iter().map(key_state).collect();
        let mut holders = HolderInfo::gather(&states, quorum);
        // Nodes that cut their lists short may each leave out different holders, so the merged list
        // can exceed the limit for one node. Cut it back to that.
        let cut_short = || states.iter().flatten().filter(|it| it.left_out > 0);
        holders.truncate(cut_short().map(|it| it.holds.len()).max().unwrap_or(usize::MAX));
        let counts = cut_short().map(|it| it.holds.len().saturating_add(it.left_out));

        let holding = holding_nodes(&nodes, quorum);
        let kind =
            holding.first().and_then(|node| node.holder()).map(|holder| match holder.kind() {
                LockKind::Exclusive if holders.iter().any(|it| it.value().is_some()) => {
                    LockKind::Leader
                }
                LockKind::Exclusive if holders.iter().any(HolderInfo::is_min_hold) => {
                    LockKind::MinHold
                }
                kind => kind,
            });
        let longest = states.iter().flatten().max_by_key(|it| it.waiters.len() + it.more_waiters);
        Self {
            name: name.to_owned(),
            held: kind.is_some(),
            is_listed: holding.len() >= quorum.needed() && kind != Some(LockKind::Foreign),
            kind,
            holder_count: counts.fold(holders.len(), usize::max),
            holders,
            time_left: lasts_on_quorum(holding.iter().map(|it| it.time_left), quorum),
            waiters: nodes.iter().map(NodeInspection::waiters).max().unwrap_or(0),
            queue: longest.map(|state| WaiterInfo::of(state)).unwrap_or_default(),
            nodes,
        }
    }

    /// The lock's name, without the key prefix. Escape it before printing.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether some holder has a quorum, or would have with the nodes that did not answer.
    pub fn is_held(&self) -> bool {
        self.held
    }

    /// How the name is held, or `None` if it is free.
    pub fn kind(&self) -> Option<LockKind> {
        self.kind
    }

    /// The writer, the leader, the readers or those with a permit; a foreign key has none.
    ///
    /// Each has a quorum, or would have with the nodes that did not answer. So while some nodes are
    /// down, what a failed attempt left behind can show beside the true holder. The list has at
    /// most 1,024 entries.
    pub fn holders(&self) -> &[HolderInfo] {
        &self.holders
    }

    /// How many hold the lock, including those that did not fit into [`holders`](Self::holders).
    pub fn holder_count(&self) -> usize {
        self.holder_count
    }

    /// How long a quorum keeps the name unless it is renewed. `None` if the name is free, or is
    /// taken by a foreign key that never expires.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// How many clients wait, by the longest of the nodes' queues.
    pub fn waiters(&self) -> usize {
        self.waiters
    }

    /// The waiting clients, first in line first. Of a long queue, only the front is shown.
    pub fn queue(&self) -> &[WaiterInfo] {
        &self.queue
    }

    /// The nodes, in the order in which they were given.
    pub fn nodes(&self) -> &[NodeInspection] {
        &self.nodes
    }
}

/// The largest group of nodes that show the same lock. It is empty if that group is no quorum, even
/// together with the nodes that did not answer.
fn holding_nodes(nodes: &[NodeInspection], quorum: Quorum) -> Vec<&NodeInspection> {
    let having = |holder: &Holder| {
        let has = |node: &&NodeInspection| node.holder().is_some_and(|it| it.is_same_lock(holder));
        nodes.iter().filter(has).collect::<Vec<_>>()
    };
    let silent =
        quorum.members().saturating_sub(nodes.iter().filter(|it| it.problem.is_none()).count());
    let most = nodes.iter().filter_map(|it| it.holder().map(having)).max_by_key(Vec::len);
    most.filter(|it| it.len() + silent >= quorum.needed()).unwrap_or_default()
}

pub(super) fn key_state(answer: &Answer) -> Option<&KeyState> {
    let Answer::Seen(finding) = answer else { return None };
    let Finding::Key(state) = &**finding else { return None };
    Some(state)
}

impl NodeInspection {
    fn of(info: &NodeInfo, answer: &Answer, now: Moment) -> Self {
        let node = Self { address: info.label.clone(), ..Self::default() };
        if let Answer::Failed(error) = answer {
            return Self { problem: Some(error.describe(now)), ..node };
        }
        let Some(state) = key_state(answer) else {
            return Self { problem: Some("has not answered yet".to_owned()), ..node };
        };
        let count = state.holds.len().saturating_add(state.left_out);
        let holder = match state.holds.first() {
            Some(hold) if hold.is_shared => Some(Holder::Shared(count)),
            Some(hold) if hold.permit.is_some() => Some(Holder::Permits(count)),
            Some(hold) => Some(Holder::Exclusive(hold.owner.as_str().to_owned())),
            None => state.value.clone().map(Holder::Foreign),
        };
        let time_left = state.holds.iter().map(|hold| hold.time_left).max().or(state.time_left);
        Self {
            holder,
            time_left,
            waiters: WaiterInfo::of(state).len() + state.more_waiters,
            ..node
        }
    }

    /// `host:port`, or the socket's path.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Why the node gave no answer, such as `refused the connection`. Print it after the
    /// [`address`](Self::address), with which it makes a sentence.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// Who has the key, if anybody.
    pub fn holder(&self) -> Option<&Holder> {
        self.holder.as_ref()
    }

    /// How long the name stays taken unless it is renewed, by the node's clock. `None` is for ever.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// How many clients wait in its queue.
    pub fn waiters(&self) -> usize {
        self.waiters
    }
}

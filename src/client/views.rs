//! The stored set of nodes, beside a client's own settings, for operators.

use crate::nodes::{Difference, Nodes};
use crate::resp::printable;
use std::collections::BTreeMap;
use std::time::Duration;

const MOST_CLIENTS: usize = 8;

/// The members and the `max_ttl` that the nodes store, and how the settings of the client that asked
/// for the [`Status`](crate::Status) differ from them.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(3);
/// # let all = nodes.urls();
/// redfence::Client::builder(&all).build()?.init().await?;
///
/// let status = redfence::Client::builder(&all[..1]).build()?.status().await;
/// assert!(!status.is_agreed());
/// assert_eq!(status.views()[0].extra_nodes().len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct View {
    nodes: Vec<String>,
    quorum: usize,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "max_ttl_ms", serialize_with = "super::units::millis")
    )]
    max_ttl: Duration,
    same: bool,
    extra_nodes: Vec<String>,
    missing_nodes: Vec<String>,
    difference: Option<String>,
    clients: Vec<ViewClient>,
}

/// A client that has recently taken locks. Of one that has shut down, only the id is known. The
/// texts are whatever was written to the nodes, cut to 256 bytes, so escape them before printing.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// let client = redfence::Client::builder(nodes.urls()).label("billing").build()?;
/// # client.init().await?;
/// let _guard = client.mutex("order:42").lock().await?;
/// assert_eq!(client.status().await.views()[0].clients()[0].label(), Some("billing"));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ViewClient {
    id: String,
    host: Option<String>,
    pid: Option<u32>,
    label: Option<String>,
}

impl View {
    pub(super) fn of(nodes: &Nodes) -> Option<Self> {
        let survey = nodes.table.survey();
        let known = survey.known.as_ref()?;
        let mut members: Vec<_> =
            known.roster.members.iter().map(|it| printable(&it.address)).collect();
        members.sort();
        let records: BTreeMap<_, _> = nodes.table.read(|infos| {
            infos
                .iter()
                .filter_map(|info| info.probe.as_ref())
                .flat_map(|probe| probe.clients.clone())
                .collect()
        });
        let mut records: Vec<_> = records.into_iter().collect();
        records.sort_by_key(|(_, record)| record.version.is_none());
        let clients = records.into_iter().take(MOST_CLIENTS);
        let Difference { unlisted, strangers, text } = nodes.table.difference();
        Some(Self {
            nodes: members,
            quorum: known.roster.quorum().needed(),
            max_ttl: known.limit(),
            same: text.is_none(),
            extra_nodes: unlisted,
            missing_nodes: strangers,
            difference: text,
            clients: clients
                .map(|(id, it)| ViewClient { id, host: it.host, pid: it.pid, label: it.label })
                .collect(),
        })
    }

    /// The members' addresses, as whoever added them spelt them: sorted, and safe to print.
    pub fn nodes(&self) -> &[String] {
        &self.nodes
    }

    /// How many of those a lock needs.
    pub fn quorum(&self) -> usize {
        self.quorum
    }

    /// The stored [`max_ttl`](crate::ClientBuilder::max_ttl).
    pub fn max_ttl(&self) -> Duration {
        self.max_ttl
    }

    /// Whether the asking client lists exactly the members, under whatever addresses, and has the
    /// stored `max_ttl`.
    pub fn is_same(&self) -> bool {
        self.same
    }

    /// The members that the asking client does not list.
    pub fn extra_nodes(&self) -> &[String] {
        &self.extra_nodes
    }

    /// The asking client's nodes that are not members.
    pub fn missing_nodes(&self) -> &[String] {
        &self.missing_nodes
    }

    /// All that differs, such as `does not have redis-d:6379`. It completes a sentence that begins
    /// with "the stored set".
    pub fn difference(&self) -> Option<&str> {
        self.difference.as_deref()
    }

    /// Up to eight clients that have recently taken locks. Those that are still running come first.
    pub fn clients(&self) -> &[ViewClient] {
        &self.clients
    }
}

impl ViewClient {
    /// The 20 hex digits that follow `rf:` in its owner ids, and `redfence:` in `CLIENT LIST`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The name of its machine.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// Its process id on that machine.
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// Its [`label`](crate::ClientBuilder::label).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }
}

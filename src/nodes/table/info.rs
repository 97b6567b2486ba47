//! One node's row in the table.

use super::server::Server;
use crate::proto::Moment;
use crate::proto::clock_watch::ClockWatch;
use crate::proto::membership::{Reading, Stage};
use crate::resp::NodeError;
use crate::script::Answer;
use crate::script::record::StoredClient;
use std::net::SocketAddr;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    /// Too little has been heard to tell.
    #[default]
    Unknown,
    Serving,
    Out(NodeError),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeInfo {
    pub(crate) label: String,
    /// Derived from `outage`, `probe`, and the state of the other nodes.
    pub(crate) health: Health,
    /// How it has failed since its latest probe.
    pub(super) outage: Option<NodeError>,
    /// What the present connection has shown.
    pub(crate) probe: Option<ProbeResult>,
    /// The set and the seat last seen at this address, on any connection.
    pub(super) seen: Option<(u64, u64)>,
    /// Whether `INFO` has ever shown a `run_id` at this address, on any connection.
    pub(super) has_shown_run_id: bool,
    /// The microseconds to add to the client's clock to get the node's.
    pub(crate) offset: Option<i64>,
    pub(crate) clock: ClockWatch,
    /// The kinds of fault that its clock had at the latest probe, which have been reported.
    pub(super) clock_faults: Vec<&'static str>,
    /// How often the node has begun to serve.
    pub(super) starts: u64,
}

/// What the latest probe on a connection has shown.
#[derive(Clone, Debug)]
pub(crate) struct ProbeResult {
    pub(crate) server: Server,
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) reading: Reading,
    pub(crate) read_at: Moment,
    pub(crate) latency: Duration,
    /// By the node's clock: how long it had been in quarantine, and how long it had served.
    pub(crate) sat_out: Duration,
    pub(crate) served: Duration,
    /// Set while the node is out of memory: it renews, but grants nothing.
    pub(crate) full: Option<NodeError>,
    pub(crate) subscribed: bool,
    /// The clients that have lately taken locks, if they were asked for.
    pub(crate) clients: Vec<(String, StoredClient)>,
}

impl NodeInfo {
    /// Why the node gives no vote.
    pub(crate) fn error(&self) -> Option<&NodeError> {
        match &self.health {
            Health::Out(error) => Some(error),
            _ => None,
        }
    }

    /// What the node would answer, as far as that is known without asking.
    pub(crate) fn expected_answer(&self) -> Answer {
        match &self.health {
            Health::Out(error) => Answer::Failed(error.clone()),
            Health::Serving => Answer::Done,
            Health::Unknown => Answer::Pending,
        }
    }

    /// Its latest probe, unless it has failed since.
    pub(super) fn answering(&self) -> Option<&ProbeResult> {
        self.probe.as_ref().filter(|_| self.outage.is_none())
    }

    pub(super) fn is_untried(&self) -> bool {
        self.probe.is_none() && self.outage.is_none()
    }
}

impl ProbeResult {
    /// Whether two addresses lead to one server. A match of the incarnation, the `run_id` or the
    /// socket address is enough, since each alone can miss: two databases of a server have
    /// different incarnations, `INFO` may be denied, and a proxy has its own address.
    pub(super) fn is_same_server(&self, other: &Self) -> bool {
        let has_incarnation =
            matches!(self.reading.stage, Stage::Unseated | Stage::Seated | Stage::Serving);
        has_incarnation && self.reading.incarnation == other.reading.incarnation
            || self.server.run.id.is_some() && self.server.run.id == other.server.run.id
            || self.peer.is_some() && self.peer == other.peer
    }
}

//! What a session, which is the life of one connection, knows and awaits. The other files of this
//! folder act on it.

use crate::config::Endpoint;
use crate::host::Alarm;
use crate::nodes::hub::Nodes;
use crate::nodes::link::watcher::Watcher;
use crate::nodes::send_queue::{Job, Probe, SendQueue};
use crate::nodes::table::Server;
use crate::observe;
use crate::proto::Moment;
use crate::proto::liveness::Liveness;
use crate::proto::membership::Reading;
use crate::proto::watch::Progress;
use crate::resp::{Connection, NodeError};
use crate::script::batch::Packer;
use std::collections::VecDeque;
use std::time::Duration;

/// How soon a node that answered with an error is probed again.
pub(super) const PROBE_FAILING: Duration = Duration::from_millis(200);

/// A command whose reply is awaited.
pub(super) struct Flight {
    pub(super) sent: Moment,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Subscribe,
    /// A subscription to the election with this name.
    Listen(String),
    /// A command whose reply is ignored.
    Unheeded,
    Info,
    /// A check that the server still has the *sign* of this incarnation: a cached script that a
    /// restart would have dropped.
    Sign(u64),
    Probe(Probe),
    Convert(Probe),
    /// A call of the lock script: its jobs, and the incarnation that it expects the node to have.
    Batch(Vec<Job>, u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Nothing but probes may go, until one succeeds.
    Unsure,
    /// A reply is overdue. New ops fail at once, except releases: those are written behind the
    /// commands that hang, so that they run after them if the node wakes.
    Hung,
    Ready,
}

pub(in crate::nodes::link) struct Session<'a, 'n> {
    pub(super) nodes: &'a Nodes,
    pub(super) queue: &'a SendQueue,
    pub(super) endpoint: &'a Endpoint,
    pub(super) label: String,
    pub(super) connection: Connection,
    pub(in crate::nodes::link) liveness: &'a mut Liveness,
    pub(super) watcher: &'a mut Watcher<'n>,
    pub(super) server: Server,
    /// An error that names the commands which the node denies or lacks, if a client that writes
    /// needs any of them.
    pub(super) lacks: Option<NodeError>,
    pub(super) subscribed: bool,
    pub(super) mode: Mode,
    /// The node's state, or `None` until a probe has checked whether the server has restarted.
    pub(super) reading: Option<Reading>,
    pub(super) flights: VecDeque<Flight>,
    /// How many of the oldest flights have timed out.
    pub(super) overdue: usize,
    /// Whether the node should have the lock script, so that its digest will do.
    pub(super) loaded: bool,
    /// The jobs of batches that the node did not run, because it lacked the script or its ACL
    /// denied a key; oldest first. No batch is sent while there are any, so that none is overtaken.
    pub(super) returned: Vec<Job>,
    pub(super) probes: Probes,
    pub(super) packer: Packer,
    pub(super) alarm: Alarm,
}

/// What a session keeps for its probes.
#[derive(Default)]
pub(super) struct Probes {
    /// When the next probe is due.
    pub(super) next: Moment,
    pub(super) offset: Option<i64>,
    /// Whether the node should have the node script, so that its digest will do.
    pub(super) loaded: bool,
    /// The incarnation whose sign must be checked, and whether the latest check has found it.
    pub(super) sign: Option<(u64, Option<bool>)>,
    /// The quarantine that the node was last seen in.
    pub(super) quarantine: Option<Progress>,
    /// How many probes in a row have found that the node does not serve.
    pub(super) not_serving: u32,
    pub(super) has_record: bool,
    /// Until when a sweep counts as running. Each step moves this on, so a sweep whose step has
    /// failed or was dropped does not keep the next from starting.
    pub(super) sweeps_until: Moment,
    pub(super) has_reported_a_lost_key: bool,
}

impl Session<'_, '_> {
    pub(super) fn await_reply(&mut self, kind: Kind, now: Moment) {
        self.flights.push_back(Flight { sent: now, kind });
    }

    /// Stops using the node until a probe at `next_probe` succeeds.
    pub(super) fn suspend(&mut self, error: &NodeError, next_probe: Moment) {
        observe::node_failed(&self.label);
        self.nodes.table.mark_out(self.queue.index, error);
        (self.mode, self.probes.next) = (Mode::Unsure, self.probes.next.min(next_probe));
    }

    /// Replaces an error about the node's configuration with the list of commands that the node
    /// lacks, if there are any, since those are the likely cause.
    pub(super) fn explain(&self, error: NodeError) -> NodeError {
        self.lacks.clone().filter(|_| error.is_misconfigured()).unwrap_or(error)
    }
}

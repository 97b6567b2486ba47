//! The table of nodes: what the client last learnt of each.

use super::clocks::{self, Clock};
use super::identity::Identity;
use super::server::Server;
use crate::config::{Config, Endpoint};
use crate::observe;
use crate::proto::clock_watch::Sample;
use crate::proto::founding::Marker;
use crate::proto::winning::set_of;
use crate::proto::{Moment, clock};
use crate::resp::NodeError;
use crate::script::Answer;
use crate::sync::{Lock, until};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    /// No connection has been tried to its end.
    #[default]
    Unknown,
    Serving,
    Out(NodeError),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeInfo {
    pub(crate) label: String,
    pub(crate) health: Health,
    /// Set while another address is connected to the same server.
    pub(crate) twin: Option<NodeError>,
    /// What the present connection has shown.
    pub(crate) probe: Option<ProbeResult>,
    /// The marker id last seen at this address, on any connection.
    pub(super) known_id: Option<u64>,
    /// Whether `INFO` has had one at this address, on any connection.
    pub(super) has_shown_run_id: bool,
    /// From the client's clock to the node's, in microseconds.
    pub(crate) offset: Option<i64>,
    pub(crate) clock: Clock,
    /// How often the node has begun to serve.
    pub(crate) starts: u64,
    /// Each is logged once.
    warned: Vec<String>,
}

/// What the latest probe on a connection has shown.
#[derive(Clone, Debug)]
pub(crate) struct ProbeResult {
    pub(crate) server: Server,
    pub(crate) marker: Marker,
    pub(crate) latency: Duration,
    /// How long the node had served when it was probed.
    pub(crate) served: Duration,
    /// Set while the node is out of memory: it renews, but grants nothing.
    pub(crate) full: Option<NodeError>,
    pub(super) identity: Identity,
    pub(super) subscribed: bool,
}

impl NodeInfo {
    /// Why the node gives no vote.
    pub(crate) fn error(&self) -> Option<&NodeError> {
        match &self.health {
            Health::Out(error) => self.twin.as_ref().or(Some(error)),
            _ => self.twin.as_ref(),
        }
    }

    /// What the node would answer, as far as that is known without asking.
    pub(crate) fn expected_answer(&self) -> Answer {
        match (self.error(), &self.health) {
            (Some(error), _) => Answer::Failed(error.clone()),
            (None, Health::Serving) => Answer::Done,
            (None, _) => Answer::Pending,
        }
    }
}

pub(crate) struct NodeTable {
    infos: Lock<Vec<NodeInfo>>,
    /// Notified after every update, when a discovery ends, and when the client closes.
    pub(crate) changed: Notify,
    // Digests of the infos, for the fast path.
    serving: AtomicU64,
    subscribed: AtomicU64,
    twins: AtomicBool,
    offset: AtomicI64,
}

impl NodeTable {
    pub(super) fn new(endpoints: &[Endpoint]) -> Self {
        let info =
            |endpoint: &Endpoint| NodeInfo { label: endpoint.label(), ..NodeInfo::default() };
        Self {
            infos: Lock::new(endpoints.iter().map(info).collect()),
            changed: Notify::new(),
            serving: 0.into(),
            subscribed: 0.into(),
            twins: false.into(),
            offset: 0.into(),
        }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&[NodeInfo]) -> T) -> T {
        read(&self.infos.lock())
    }

    /// The latest marker of each node that serves or is in quarantine.
    pub(crate) fn markers(&self) -> Vec<Option<Marker>> {
        let marker = |info: &NodeInfo| match &info.health {
            Health::Out(error) if error.quarantine_end().is_none() => None,
            _ => info.probe.as_ref().map(|probe| probe.marker.clone()),
        };
        self.read(|infos| infos.iter().map(marker).collect())
    }

    /// The nodes that serve, as a bit mask.
    pub(crate) fn serving(&self) -> u64 {
        self.serving.load(SeqCst)
    }

    /// The nodes whose first connection has neither answered nor failed yet, as a bit mask.
    pub(crate) fn untried(&self) -> u64 {
        self.read(|infos| set_of(infos.iter().map(|info| info.health == Health::Unknown)))
    }

    /// How many nodes serve, and answered their latest probe `within` this time.
    pub(crate) fn prompt(&self, within: Duration) -> usize {
        let is_prompt = |info: &&NodeInfo| {
            info.health == Health::Serving && info.probe.iter().any(|it| it.latency <= within)
        };
        self.read(|infos| infos.iter().filter(is_prompt).count())
    }

    pub(super) fn has_shown_run_id(&self, node: usize) -> bool {
        self.read(|infos| infos.get(node).is_some_and(|info| info.has_shown_run_id))
    }

    /// How many nodes can deliver wake-ups.
    pub(crate) fn subscribed(&self) -> usize {
        self.subscribed.load(SeqCst).count_ones() as usize
    }

    pub(crate) fn has_twins(&self) -> bool {
        self.twins.load(SeqCst)
    }

    /// From the client's clock to the median of the nodes'.
    pub(crate) fn offset(&self) -> i64 {
        self.offset.load(SeqCst)
    }

    /// The nodes' time at `moment`.
    pub(crate) fn proposal(&self, moment: Moment) -> u64 {
        clock::proposal(moment, self.offset())
    }

    /// Waits until `test` is true, looking again after every change.
    pub(crate) async fn until(&self, test: impl FnMut() -> bool) {
        until(&self.changed, test).await;
    }

    /// Waits until a node has begun to serve since `seen` was last updated.
    pub(crate) async fn node_begins_to_serve(&self, seen: &mut u64) {
        let starts = || self.read(|infos| infos.iter().map(|info| info.starts).sum());
        self.until(|| std::mem::replace(seen, starts()) != *seen).await;
    }

    pub(super) fn set_offset(&self, node: usize, offset: i64) {
        let mut infos = self.infos.lock();
        if let Some(info) = infos.get_mut(node) {
            info.offset = Some(offset);
        }
        self.digest(&infos);
    }

    pub(super) fn watch_clock(&self, node: usize, sample: Sample, config: &Config) {
        let news = clocks::note(&mut self.infos.lock(), node, sample, self.offset(), config);
        news.into_iter().for_each(clocks::News::report);
    }

    pub(super) fn update(&self, node: usize, change: impl FnOnce(&mut NodeInfo)) {
        let mut infos = self.infos.lock();
        let Some(info) = infos.get_mut(node) else { return };
        let before = info.health.clone();
        change(info);
        info.starts += u64::from(before != Health::Serving && info.health == Health::Serving);
        let news = match (&before, &info.health) {
            (Health::Out(old), Health::Out(new)) if old.same_state(new) => None,
            (Health::Serving, Health::Serving) => None,
            (_, health) => Some(health.clone()),
        };
        let label = info.label.clone();
        let warnings = info.probe.iter().flat_map(|probe| &probe.server.warnings);
        let mut fresh: Vec<_> = warnings.filter(|it| !info.warned.contains(it)).cloned().collect();
        info.warned.extend(fresh.iter().cloned());
        let was_twin = info.twin.is_some();
        find_twins(&mut infos);
        let twin = infos.get(node).and_then(|info| info.twin.as_ref());
        fresh.extend(twin.filter(|_| !was_twin).map(NodeError::to_string));
        self.digest(&infos);
        drop(infos);
        self.changed.notify_waiters();
        let first = before == Health::Unknown;
        match news {
            Some(Health::Serving) => observe::node_serves(&label, first),
            Some(Health::Out(error)) if error.quarantine_end().is_some() => {
                observe::node_in_quarantine(&label, &error, first);
            }
            Some(Health::Out(error)) => observe::node_is_out(&label, &error),
            _ => {}
        }
        fresh.iter().for_each(|warning| observe::node_warning(&label, warning));
    }

    pub(super) fn reset(&self) {
        let mut infos = self.infos.lock();
        for info in infos.iter_mut() {
            (info.health, info.twin, info.probe) = (Health::Unknown, None, None);
        }
        self.digest(&infos);
    }

    fn digest(&self, infos: &[NodeInfo]) {
        let mask = |test: fn(&NodeInfo) -> bool| set_of(infos.iter().map(test));
        let connected = infos.iter().filter(|info| info.probe.is_some());
        if let Some(offset) = clock::median(connected.filter_map(|info| info.offset).collect()) {
            self.offset.store(offset, SeqCst);
        }
        self.twins.store(infos.iter().any(|info| info.twin.is_some()), SeqCst);
        self.subscribed
            .store(mask(|info| info.probe.as_ref().is_some_and(|it| it.subscribed)), SeqCst);
        self.serving.store(mask(|info| info.health == Health::Serving), SeqCst);
    }
}

fn find_twins(infos: &mut [NodeInfo]) {
    let twin_of = |info: &NodeInfo| {
        let probe = info.probe.as_ref()?;
        let mut others = infos.iter().filter(|other| other.label != info.label);
        let twin = others.find(|other| {
            other.probe.as_ref().is_some_and(|it| it.identity.is_same_server(&probe.identity))
        })?;
        Some(NodeError::misconfigured(format!(
            "is the same server as {}; list each server once",
            twin.label
        )))
    };
    let twins: Vec<_> = infos.iter().map(twin_of).collect();
    infos.iter_mut().zip(twins).for_each(|(info, twin)| info.twin = twin);
}

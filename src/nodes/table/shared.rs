//! The table of nodes. After each change it works out anew which nodes may vote, and opens or shuts
//! their send queues.

use super::clocks;
use super::info::{Health, NodeInfo, ProbeResult};
use super::verdicts::{self, Difference};
use crate::config::{Config, Drift};
use crate::host::Host;
use crate::nodes::send_queue::SendQueue;
use crate::observe;
use crate::proto::clock;
use crate::proto::clock_watch::Sample;
use crate::proto::membership::chores::{self, Chore, Policy};
use crate::proto::membership::survey::{Listed, Standing, Survey};
use crate::proto::membership::{Electorate, Membership};
use crate::proto::quorum::{Quorum, set_of, size};
use crate::resp::NodeError;
use crate::sync::{Lock, until};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

pub(crate) struct NodeTable {
    state: Lock<State>,
    /// Notified after every change, when a discovery ends, and when the client closes.
    pub(crate) changed: Notify,
    queues: Arc<[SendQueue]>,
    host: Arc<dyn Host>,
    drift: Drift,
    require_agreement: bool,
    // Derived from `state` by `digest`, so that taking a lock can read them without the mutex.
    serving: AtomicU64,
    subscribed: AtomicU64,
    members: AtomicUsize,
    /// The longest lease that a quorum would grant, in milliseconds, or 0 if there is no quorum.
    limit: AtomicU64,
    is_refused: AtomicBool,
    offset: AtomicI64,
}

struct State {
    infos: Vec<NodeInfo>,
    policy: Policy,
    survey: Arc<Survey>,
    electorate: Arc<Electorate>,
    difference: Difference,
    /// What the log and the gauges have been told: the difference, and the nodes in quarantine.
    reported: (Option<String>, usize),
}

impl NodeTable {
    pub(in crate::nodes) fn new(
        config: &Config,
        policy: Policy,
        host: Arc<dyn Host>,
        queues: Arc<[SendQueue]>,
    ) -> Self {
        let infos =
            config.endpoints.iter().map(|it| NodeInfo { label: it.label(), ..NodeInfo::default() });
        let (survey, difference, reported) = Default::default();
        let electorate = Electorate::of(None, queues.len()).into();
        Self {
            state: Lock::new(State {
                infos: infos.collect(),
                policy,
                survey,
                electorate,
                difference,
                reported,
            }),
            changed: Notify::new(),
            drift: config.drift,
            require_agreement: config.require_agreement,
            serving: 0.into(),
            subscribed: 0.into(),
            members: queues.len().into(),
            limit: 0.into(),
            is_refused: false.into(),
            offset: 0.into(),
            queues,
            host,
        }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&[NodeInfo]) -> T) -> T {
        read(&self.state.lock().infos)
    }

    pub(crate) fn survey(&self) -> Arc<Survey> {
        self.state.lock().survey.clone()
    }

    pub(crate) fn difference(&self) -> Difference {
        self.state.lock().difference.clone()
    }

    pub(in crate::nodes) fn electorate(&self) -> Arc<Electorate> {
        self.state.lock().electorate.clone()
    }

    /// The quorum of the stored set, or of the client's list while it knows no set.
    pub(crate) fn quorum(&self) -> Quorum {
        Quorum::of(self.members.load(SeqCst))
    }

    /// The members that serve, as a bit mask.
    pub(crate) fn serving(&self) -> u64 {
        self.serving.load(SeqCst)
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.quorum().is_met_by(self.serving())
    }

    /// Whether an attempt with this lease has any chance.
    pub(crate) fn is_ready(&self, ttl: Duration) -> bool {
        self.allows(ttl) && !self.is_refused.load(SeqCst)
    }

    /// Whether a quorum would grant a lease this long. If not, this also records the wish, so that
    /// the background task raises the stored `max_ttl` if that is too low.
    pub(crate) fn allows(&self, ttl: Duration) -> bool {
        let allows = ttl <= Duration::from_millis(self.limit.load(SeqCst));
        if !allows && self.state.lock().policy.wanted_lease < ttl {
            self.state.lock().policy.wanted_lease = ttl;
            self.changed.notify_waiters();
        }
        allows
    }

    /// What is wrong with the client's list of nodes, if that makes it unusable. With `locks`, a
    /// list that differs from the stored set is unusable too, if the client requires agreement.
    pub(crate) fn refusal(&self, locks: bool) -> Option<String> {
        self.refusal_in(&self.state.lock(), locks)
    }

    fn refusal_in(&self, state: &State, locks: bool) -> Option<String> {
        let Difference { unlisted, strangers, text } = &state.difference;
        let disagrees = locks && self.require_agreement && unlisted.len() + strangers.len() > 0;
        let disagreement = text.as_ref().filter(|_| disagrees);
        verdicts::refusal(&state.survey).or_else(|| {
            disagreement.map(|it| format!("agreement is required, and the stored set {it}"))
        })
    }

    fn mask(&self, test: impl Fn(&NodeInfo) -> bool) -> u64 {
        self.read(|infos| set_of(infos.iter().map(test)))
    }

    /// The nodes whose first connection has neither answered nor failed yet, as a bit mask.
    pub(crate) fn untried(&self) -> u64 {
        self.mask(NodeInfo::is_untried)
    }

    /// The nodes that have answered a probe, and have not failed since.
    pub(crate) fn connected(&self) -> u64 {
        self.mask(|info| info.answering().is_some())
    }

    pub(in crate::nodes) fn has_shown_run_id(&self, node: usize) -> bool {
        self.mask(|info| info.has_shown_run_id) & 1 << node != 0
    }

    /// Whether a quorum can deliver wake-ups and grants.
    pub(crate) fn is_subscribed(&self) -> bool {
        self.quorum().is_met_by(self.subscribed.load(SeqCst))
    }

    /// The microseconds to add to the client's clock to get the median of the nodes' clocks.
    pub(crate) fn offset(&self) -> i64 {
        self.offset.load(SeqCst)
    }

    pub(crate) fn next_chore(&self) -> Option<Chore> {
        let state = self.state.lock();
        chores::next(&state.survey, &state.policy)
    }

    /// How much longer the client must watch quarantines before it has a quorum. `None` unless
    /// those quarantines are over by the nodes' own clocks, and the client, which has run for
    /// `age`, is too new to have watched a whole one.
    pub(crate) fn unwatched_quarantine(&self, age: Duration) -> Option<Duration> {
        let State { infos, policy, survey, .. } = &*self.state.lock();
        let left = |(index, reading, standing)| {
            let probe = infos.get::<usize>(index)?.answering()?;
            let length = policy.quarantine(reading, survey.known.as_ref())?;
            let is_over = probe.sat_out + (self.host.now() - probe.read_at) >= length;
            let waits = matches!(standing, Standing::Blank | Standing::Quarantined(_));
            let is_young = age < self.drift.time_to_watch(length) + Duration::from_secs(1);
            (waits && is_over && is_young)
                .then(|| verdicts::left(survey, policy, self.drift, probe))
        };
        let lefts: Vec<_> = survey.answers().filter_map(left).collect();
        let needed = survey.known.as_ref().map_or(infos.len(), |it| it.roster.quorum().needed());
        let is_enough = size(self.serving()) + lefts.len() >= needed;
        lefts.into_iter().max().filter(|left| is_enough && !left.is_zero())
    }

    /// Waits until `test` is true, looking again after every change.
    pub(crate) async fn until(&self, test: impl FnMut() -> bool) {
        until(&self.changed, test).await;
    }

    /// How often a node has begun to serve.
    pub(crate) fn starts(&self) -> u64 {
        self.read(|infos| infos.iter().map(|info| info.starts).sum())
    }

    pub(in crate::nodes) fn set_offset(&self, node: usize, offset: i64) {
        let infos = &mut self.state.lock().infos;
        infos.get_mut(node).into_iter().for_each(|info| info.offset = Some(offset));
        self.digest_offset(infos);
    }

    fn digest_offset(&self, infos: &[NodeInfo]) {
        let connected = infos.iter().filter(|info| info.probe.is_some());
        if let Some(offset) = clock::median(connected.filter_map(|info| info.offset).collect()) {
            self.offset.store(offset, SeqCst);
        }
    }

    pub(in crate::nodes) fn watch_clock(&self, node: usize, sample: Sample, config: &Config) {
        let news = clocks::note(&mut self.state.lock().infos, node, sample, self.offset(), config);
        news.into_iter().for_each(clocks::News::report);
    }

    pub(in crate::nodes) fn probed(&self, node: usize, probe: ProbeResult) {
        self.update_node(node, |info| {
            info.has_shown_run_id |= probe.server.run.id.is_some();
            (info.outage, info.probe) = (None, Some(probe));
        });
    }

    /// A reply has shown that the node has this membership by now.
    pub(in crate::nodes) fn saw_membership(&self, node: usize, membership: Arc<Membership>) {
        self.update(None, |state| {
            if let Some(known) = state.survey.known.as_ref().filter(|it| it.set == membership.set) {
                let mut known = known.clone();
                known.merge(&membership);
                Arc::make_mut(&mut state.survey).known = Some(known);
            }
            let probe = state.infos.get_mut(node).and_then(|info| info.probe.as_mut());
            probe.into_iter().for_each(|probe| probe.reading.membership = Some(membership.clone()));
        });
    }

    /// Records that a node cannot be used, and fails what waits for it.
    pub(in crate::nodes) fn mark_out(&self, node: usize, error: &NodeError) {
        self.update_node(node, |info| info.outage = Some(error.clone()));
    }

    pub(in crate::nodes) fn disconnected(&self, node: usize) {
        self.state.lock().infos.get_mut(node).into_iter().for_each(|info| info.probe = None);
    }

    /// Counts a start for this node, as if it had just begun to serve. That makes this client renew
    /// its holds, and wakes callers that wait for a quorum.
    pub(in crate::nodes) fn count_as_start(&self, node: usize) {
        self.state.lock().infos.get_mut(node).into_iter().for_each(|info| info.starts += 1);
        self.changed.notify_waiters();
    }

    /// Adds to what the client knows of its set. Members that lag are then brought up to date.
    pub(crate) fn learn(&self, learnt: &Membership) {
        self.update(None, |state| {
            let known = Arc::make_mut(&mut state.survey).known.as_mut();
            known.filter(|it| it.set == learnt.set).into_iter().for_each(|it| it.merge(learnt));
        });
    }

    pub(in crate::nodes) fn reset(&self) {
        let mut state = self.state.lock();
        for info in &mut state.infos {
            (info.health, info.outage, info.probe) = (Health::Unknown, None, None);
        }
        self.review(&mut state, None);
    }

    fn update_node(&self, node: usize, change: impl FnOnce(&mut NodeInfo)) {
        self.update(Some(node), |state| _ = state.infos.get_mut(node).map(change));
    }

    /// Applies `change` and reviews all nodes. It logs only once the table is unlocked, since the
    /// program's log may block.
    fn update(&self, node: Option<usize>, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let news = self.review(&mut state, node);
        let is_waiting =
            |info: &&NodeInfo| info.error().is_some_and(|it| it.quarantine_end().is_some());
        let is_decided = !state.infos.iter().any(NodeInfo::is_untried);
        let difference =
            if is_decided { state.difference.text.clone() } else { state.reported.0.clone() };
        let now = (difference, state.infos.iter().filter(is_waiting).count());
        let before = std::mem::replace(&mut state.reported, now.clone());
        drop(state);
        self.changed.notify_waiters();
        for (label, first, health) in news {
            match health {
                Health::Serving => observe::node_serves(&label, first),
                Health::Out(error) if error.quarantine_end().is_some() => {
                    observe::node_in_quarantine(&label, &error, first)
                }
                Health::Out(error) => observe::node_is_out(&label, &error),
                Health::Unknown => {}
            }
        }
        observe::settings_differ(before.0.as_deref(), now.0.as_deref());
        observe::nodes_in_quarantine(before.1, now.1);
    }

    /// Works out each node's health anew. Returns the nodes whose health has changed: the address,
    /// whether the health was unknown before, and the new health.
    fn review(&self, state: &mut State, updated: Option<usize>) -> Vec<(String, bool, Health)> {
        let survey = Arc::new(Survey::of(state.survey.known.clone(), listed(&state.infos)));
        if let (Some(wiped), None) = (&state.survey.known, &survey.known) {
            // The set that the client knew is gone, as after a wipe of all nodes. Its holders may
            // still be at work, on longer leases than this client's, so blank nodes must wait those
            // out.
            state.policy.blank_wait =
                state.policy.blank_wait.map(|it| it.max(wiped.longest_lease()));
        }
        let mut news = Vec::new();
        for ((info, standing), queue) in
            state.infos.iter_mut().zip(&survey.standings).zip(&*self.queues)
        {
            let health = match (&info.outage, &info.probe) {
                (Some(error), _) => Health::Out(error.clone()),
                (None, Some(probe)) => {
                    verdicts::health(&survey, &state.policy, self.drift, queue.index, probe)
                }
                (None, None) => Health::Unknown,
            };
            let is_news = match (&info.health, &health) {
                (Health::Out(old), Health::Out(new)) => !old.same_state(new),
                (old, new) => old != new,
            };
            match &health {
                _ if !is_news && updated != Some(queue.index) => {}
                Health::Out(error) => queue.shut(error),
                _ => queue.open(),
            }
            if is_news {
                news.push((info.label.clone(), info.health == Health::Unknown, health.clone()));
                info.starts += u64::from(health == Health::Serving);
            }
            if let (Standing::Serving(seat) | Standing::Quarantined(seat), Some(known)) =
                (standing, &survey.known)
            {
                // Keep the seat first seen here while that seat exists. An address that leads to
                // another member for a while is expected to lead back.
                info.seen = info
                    .seen
                    .filter(|(set, own)| {
                        *set == known.set && known.roster.members.iter().any(|it| it.seat == *own)
                    })
                    .or(Some((known.set, *seat)));
            }
            info.health = health;
        }
        let electorate = Electorate::of(survey.known.as_ref(), state.infos.len());
        if *state.electorate != electorate {
            state.electorate = electorate.into();
        }
        state.difference = verdicts::difference(&survey, state.policy.max_ttl);
        state.survey = survey;
        self.digest(state);
        news
    }

    fn digest(&self, state: &mut State) {
        let serving = || {
            state
                .infos
                .iter()
                .map(|info| info.probe.as_ref().filter(|_| info.health == Health::Serving))
        };
        let current = serving()
            .flatten()
            .filter(|it| it.reading.voter().is_some_and(|it| state.electorate.admits(&it)));
        let mut limits: Vec<_> =
            current.filter_map(|it| Some(it.reading.membership.as_ref()?.limit())).collect();
        limits.sort_unstable_by(|a, b| b.cmp(a));
        let limit = limits.get(state.electorate.quorum.needed() - 1).copied().unwrap_or_default();
        self.members.store(state.electorate.quorum.members(), SeqCst);
        self.is_refused.store(self.refusal_in(state, true).is_some(), SeqCst);
        self.subscribed
            .store(set_of(serving().map(|it| it.is_some_and(|it| it.subscribed))), SeqCst);
        self.serving.store(set_of(serving().map(|it| it.is_some())), SeqCst);
        self.limit.store(limit.as_millis().try_into().unwrap_or(u64::MAX), SeqCst);
        self.digest_offset(&state.infos);
        if state.policy.wanted_lease <= limit {
            state.policy.wanted_lease = Duration::ZERO;
        }
    }
}

impl Drop for NodeTable {
    fn drop(&mut self) {
        let (difference, in_quarantine) = &self.state.lock().reported;
        observe::forget_client(difference.is_some(), *in_quarantine);
    }
}

fn listed(infos: &[NodeInfo]) -> Vec<Listed> {
    let listed = |(index, info): (usize, &NodeInfo)| {
        let is_same = |other: &NodeInfo| {
            other.answering().zip(info.answering()).is_some_and(|(a, b)| a.is_same_server(b))
        };
        // If two addresses lead to one server, the vote goes to the address at which that server's
        // seat was seen, or else to the first in the list.
        let belongs = |at: &NodeInfo| {
            at.answering()
                .and_then(|it| it.reading.voter())
                .is_some_and(|it| at.seen == Some((it.set, it.seat)))
        };
        let twins = infos.iter().enumerate().filter(|(_, other)| is_same(other));
        let first = twins.min_by_key(|(at, other)| (!belongs(other), *at)).map(|(at, _)| at);
        Listed {
            address: info.label.clone(),
            reading: info.answering().map(|probe| probe.reading.clone()),
            is_untried: info.is_untried(),
            twin_of: first.filter(|first| *first != index),
            seen: info.seen,
        }
    };
    infos.iter().enumerate().map(listed).collect()
}

//! The client's own view, and the others that its nodes have shown. `proto/views` has the rules.

use super::introduction::Introduction;
use crate::config::Config;
use crate::observe;
use crate::proto::Moment;
use crate::proto::floor::Standing;
use crate::proto::quorum::blocks_quorum;
use crate::proto::views::{KnownView, KnownViews, OwnNode, View, life};
use crate::proto::winning::{Overlap, set_of, size};
use crate::resp::printable;
use crate::script::marker::Reading;
use crate::sync::Lock;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

pub(crate) struct Agreement {
    max_ttl: Duration,
    is_required: bool,
    state: Lock<State>,
    // Digests of the state, for the fast path.
    introduced: AtomicBool,
    has_others: AtomicBool,
}

#[derive(Default)]
struct State {
    own: Vec<OwnNode>,
    known: KnownViews,
    live: Vec<KnownView>,
    others: Arc<[Overlap]>,
    /// Whether probes register the client's view.
    registers: bool,
    has_left: bool,
    introduction: Introduction,
    /// For each node, the clients that it has named for each view. Empty until they are wanted.
    clients: Vec<BTreeMap<View, Vec<(String, String)>>>,
    /// The differences that have been logged, and still last.
    reported: BTreeSet<String>,
    next_warning: Moment,
}

/// A live view beside the client's own. It stands for all that differ from that in the same way.
#[derive(Clone, Debug)]
pub(crate) struct ViewReport {
    pub(crate) nodes: Vec<String>,
    pub(crate) max_ttl: Duration,
    pub(crate) overlap: Overlap,
    /// The nodes that only it has, and those that only this client has.
    pub(crate) extra: Vec<String>,
    pub(crate) missing: Vec<String>,
    /// Completes a sentence that begins with the client which has it.
    pub(crate) difference: Option<String>,
    /// Whether this client could meet its quorums if all nodes served.
    pub(crate) can_be_met: bool,
    /// Ids and records.
    pub(crate) clients: Vec<(String, String)>,
}

/// What a probe tells its node of views.
pub(super) struct Terms {
    pub(super) view: Option<View>,
    pub(super) challenge: Option<u64>,
    pub(super) longest_max_ttl: Duration,
    pub(super) wants_clients: bool,
}

impl Agreement {
    pub(super) fn new(config: &Config) -> Self {
        let own = config.endpoints.iter().map(|it| OwnNode::new(printable(&it.label()))).collect();
        // As exact as the nodes store it.
        let micros = u64::try_from(config.max_ttl.as_micros()).unwrap_or(u64::MAX);
        let (max_ttl, is_required) = (Duration::from_micros(micros), config.require_agreement);
        let introduction = Introduction::new(config.endpoints.len(), max_ttl, is_required);
        Self {
            max_ttl,
            is_required,
            state: Lock::new(State { own, introduction, ..State::default() }),
            introduced: false.into(),
            has_others: false.into(),
        }
    }

    /// Whether enough nodes have answered the client's registration for it to lock.
    pub(crate) fn is_introduced(&self) -> bool {
        self.introduced.load(SeqCst)
    }

    /// Returns the nodes that a probe would seal, to one of the callers that may now lock.
    pub(super) fn finish_introduction(&self, now: Moment) -> u64 {
        let mut state = self.state.lock();
        let is_first = state.introduction.finish(now);
        self.introduced.store(state.introduction.is_complete(), SeqCst);
        set_of((0..state.own.len()).map(|node| is_first && state.challenge(node, now).is_some()))
    }

    /// Has probes register the view from now on. Returns whether the caller is to send them, which
    /// it is not if another has within `limit`.
    pub(super) fn begin_to_register(&self, now: Moment, limit: Duration) -> bool {
        let mut state = self.state.lock();
        state.registers = true;
        state.introduction.begin_round(now, limit)
    }

    /// Leaves the registrations to lapse. To withdraw them would let a client with other nodes
    /// lock at once, before every clock has passed this client's last token.
    pub(super) fn cease_to_register(&self) {
        self.state.lock().has_left = true;
    }

    /// Has the probes that somebody waits for ask who has each view, from now on.
    pub(crate) fn ask_for_clients(&self) {
        let state = &mut *self.state.lock();
        state.clients.resize_with(state.own.len(), BTreeMap::new);
    }

    pub(crate) fn is_on_quorum(&self, now: Moment) -> bool {
        self.state.lock().introduction.is_on_quorum(now)
    }

    /// The nodes that lack the registration, and have not failed since they were asked for it.
    pub(crate) fn awaited(&self, now: Moment) -> u64 {
        self.state.lock().introduction.awaited(now)
    }

    /// The nodes that have answered their latest probe.
    pub(super) fn reached(&self) -> u64 {
        self.state.lock().reached()
    }

    /// The live views that have other nodes, if there are any.
    pub(crate) fn others(&self) -> Option<Arc<[Overlap]>> {
        self.has_others.load(SeqCst).then(|| self.state.lock().others.clone())
    }

    pub(crate) fn reports(&self) -> Vec<ViewReport> {
        self.state.lock().reports(self.max_ttl)
    }

    pub(super) fn terms(&self, node: usize, now: Moment) -> Terms {
        let state = self.state.lock();
        let view = (state.registers && !state.has_left).then(|| {
            let mut members: Vec<_> = state.own.iter().map(|node| node.member.clone()).collect();
            members.sort();
            View { members, max_ttl: self.max_ttl }
        });
        let longest_max_ttl = state.live.iter().map(|it| it.view.max_ttl).max().unwrap_or_default();
        let challenge = state.challenge(node, now);
        Terms { view, challenge, longest_max_ttl, wants_clients: !state.clients.is_empty() }
    }

    /// Takes in the answer to a probe, which `registered` the client's view or did not.
    /// Returns whether the nodes now have an outdated id in that view.
    pub(super) fn note(
        &self,
        node: usize,
        Reading { marker, born, seal, views: listed, .. }: &Reading,
        registered: bool,
        sent: Moment,
        now: Moment,
    ) -> bool {
        let mut state = self.state.lock();
        let Some(own) = state.own.get_mut(node) else { return false };
        let is_stamped = marker.standing != Standing::Unstamped;
        let has_new_id = is_stamped && own.member.id != Some(marker.id);
        if has_new_id {
            own.former_id = own.member.id.replace(marker.id);
        }
        own.member.reached = is_stamped;
        let serves = marker.standing == Standing::Serves && listed.problem.is_none();
        own.serves = serves;
        own.born = now.earlier_by(Duration::from_micros(marker.time.saturating_sub(*born)));
        own.read = sent;
        let age = |view: &View, left| life(view.max_ttl).saturating_sub(left);
        let views = listed.views.iter();
        let dated =
            views.clone().map(|it| (it.view.clone(), now.earlier_by(age(&it.view, it.time_left))));
        state.known.note(node, dated);
        if let Some(clients) = state.clients.get_mut(node)
            && views.clone().any(|it| !it.clients.is_empty())
        {
            *clients = views.map(|it| (it.view.clone(), it.clients.clone())).collect();
        }
        if self.is_required && (has_new_id || !serves) {
            state.introduction.note_loss(node);
        }
        if self.is_required && !serves {
            state.introduction.note_failure(node);
        } else if registered {
            state.introduction.note(node, *seal, sent, now);
            self.introduced.store(state.introduction.is_complete(), SeqCst);
        }
        let is_outdated = has_new_id && state.registers;
        self.review(state, now);
        is_outdated
    }

    pub(super) fn note_outage(&self, node: usize, now: Moment) {
        let mut state = self.state.lock();
        state.own.get_mut(node).into_iter().for_each(|own| own.member.reached = false);
        state.introduction.note_failure(node);
        self.review(state, now);
    }

    /// Whether it is time to warn again of a lock that was won by a plain majority.
    pub(super) fn is_warning_due(&self, now: Moment) -> bool {
        let next = &mut self.state.lock().next_warning;
        (*next <= now).then(|| *next = now + BETWEEN_WARNINGS).is_some()
    }

    fn review(&self, mut guard: std::sync::MutexGuard<'_, State>, now: Moment) {
        let state = &mut *guard;
        state.live = state.known.review(&state.own, now);
        let comparisons = state.live.iter().map(|it| &it.comparison);
        state.others = comparisons.filter(|it| !it.same_nodes).map(|it| it.overlap).collect();
        self.has_others.store(!state.others.is_empty(), SeqCst);
        // Before that the client has not heard from enough nodes to tell what differs.
        if !state.registers {
            return;
        }
        let reports = state.reports(self.max_ttl).into_iter();
        let present: BTreeSet<_> = reports.filter_map(|it| it.difference).collect();
        let earlier = std::mem::replace(&mut state.reported, present.clone());
        drop(guard);
        present.difference(&earlier).for_each(|difference| observe::view_differs(difference));
        if present.len() != earlier.len() {
            observe::other_views(present.len() as f64 - earlier.len() as f64);
            present.is_empty().then(observe::views_agree);
        }
    }
}

impl Drop for Agreement {
    fn drop(&mut self) {
        if let count @ 1.. = self.state.lock().reported.len() {
            observe::other_views(-(count as f64));
        }
    }
}

impl State {
    /// A client that knows of another list seals nothing, as its successor would not know of it.
    fn challenge(&self, node: usize, now: Moment) -> Option<u64> {
        self.introduction.challenge(node, now).filter(|_| self.others.is_empty())
    }

    fn reached(&self) -> u64 {
        set_of(self.own.iter().map(|node| node.member.reached))
    }

    fn reports(&self, own_max_ttl: Duration) -> Vec<ViewReport> {
        let mut reports = BTreeMap::new();
        for known in &self.live {
            let KnownView { view, comparison } = known;
            let key = (comparison.overlap.shared, &comparison.extra, view.max_ttl);
            let report = reports.entry(key).or_insert_with(|| self.report(known, own_max_ttl));
            for client in self.clients.iter().filter_map(|named| named.get(view)).flatten() {
                match report.clients.iter_mut().find(|(id, _)| *id == client.0) {
                    Some((_, record)) if record.is_empty() => record.clone_from(&client.1),
                    Some(_) => {}
                    None => report.clients.push(client.clone()),
                }
            }
        }
        reports.into_values().collect()
    }

    fn report(&self, known: &KnownView, own_max_ttl: Duration) -> ViewReport {
        let (View { members, max_ttl }, overlap) = (&known.view, known.comparison.overlap);
        let extra = known.comparison.extra.clone();
        let unshared = self.own.iter().zip(0..).filter(|(_, at)| overlap.shared & 1 << at == 0);
        let missing: Vec<_> = unshared.map(|(node, _)| node.member.address.clone()).collect();
        let mut parts = Vec::new();
        if !extra.is_empty() {
            parts.push(format!("also lists {}", extra.join(", ")));
        }
        if !missing.is_empty() {
            parts.push(format!("does not list {}", missing.join(", ")));
        }
        if extra.iter().any(|address| missing.contains(address)) {
            parts.push("reaches another server under the same address".to_owned());
        }
        if *max_ttl != own_max_ttl {
            parts.push(format!("has a max_ttl of {max_ttl:?} instead of {own_max_ttl:?}"));
        }
        // A node that is out may turn out to be one of the extra ones, under another address.
        let unsure = self.own.len() - size(self.reached() | overlap.shared);
        let most_shared = size(overlap.shared) + unsure.min(extra.len());
        ViewReport {
            nodes: members.iter().map(|member| member.address.clone()).collect(),
            max_ttl: *max_ttl,
            difference: (!parts.is_empty()).then(|| parts.join(" and ")),
            can_be_met: blocks_quorum(most_shared, overlap.nodes),
            clients: Vec::new(),
            overlap,
            extra,
            missing,
        }
    }
}

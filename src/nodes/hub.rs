//! What a client's callers and its connections share, and the ways to ask the nodes.

use super::channels::{Channels, Subscription};
use super::late::{LateAnswers, Listener};
use super::releases::Releases;
use super::round::{Round, Votes};
use super::send_queue::SendQueue;
use super::table::NodeTable;
use crate::config::{Config, RestartPolicy};
use crate::host::Host;
use crate::proto::Moment;
use crate::proto::membership::chores::{Change, Policy};
use crate::proto::quorum::set_of;
use crate::script::messages::Heartbeat;
use crate::script::{Answer, LockSpec, Namespace, Op, Ownership};
use crate::sync::Lock;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// The most that a client has been asked to do, and so what it may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It only reads, and writes nothing to the nodes.
    Look,
    /// It also maintains the set, as `init` and `reconfigure` do. Unlike a client that takes locks,
    /// it does not ask for quarantines as long as its own `max_ttl`.
    Tend,
    Lock,
}

pub(crate) struct Nodes {
    pub(crate) config: Config,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) table: NodeTable,
    /// Sees to it that some task polls the connections.
    pub(crate) start_driver: Box<dyn Fn() + Send + Sync>,
    pub(crate) started: Moment,
    /// Whether probes that a caller has asked for also fetch the node's list of recent clients.
    pub(crate) wants_clients: AtomicBool,
    pub(super) queues: Arc<[SendQueue]>,
    pub(super) namespace: Namespace,
    pub(super) channels: Arc<Channels>,
    pub(super) late: Arc<LateAnswers>,
    /// The client has stopped, so its record (host, pid and label) is to be deleted from the nodes.
    pub(super) has_left: AtomicBool,
    releases: Lock<Releases>,
    /// How many owner ids it has given out.
    owners: AtomicU64,
    rng: Lock<StdRng>,
    role: AtomicU8,
}

impl Nodes {
    pub(crate) fn new(
        config: Config,
        host: Arc<dyn Host>,
        start_driver: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let mut rng = StdRng::from_seed(host.seed());
        let id = u128::from(rng.next_u64()) << 64 | u128::from(rng.next_u64());
        let queues: Arc<[_]> = (0..config.endpoints.len()).map(SendQueue::new).collect();
        let blank_wait = match config.policy {
            _ if host.starts_blank_nodes() => Some(Duration::ZERO),
            RestartPolicy::Strict => None,
            RestartPolicy::Default => Some(config.max_ttl),
        };
        // Otherwise a client that only looks, such as an observer, would never start such nodes.
        let role = if host.starts_blank_nodes() { Role::Tend } else { Role::Look };
        let policy = Policy { max_ttl: config.max_ttl, wanted_lease: Duration::ZERO, blank_wait };
        Self {
            namespace: Namespace::new(&config, host.process(), id),
            table: NodeTable::new(&config, policy, host.clone(), queues.clone()),
            channels: Channels::new(queues.len(), host.clone()).into(),
            late: LateAnswers::new(host.clone()).into(),
            started: host.now(),
            wants_clients: false.into(),
            owners: 0.into(),
            has_left: false.into(),
            releases: Lock::default(),
            rng: Lock::new(rng),
            role: AtomicU8::new(role as u8),
            queues,
            start_driver,
            config,
            host,
        }
    }

    /// How many addresses the client lists.
    pub(crate) fn count(&self) -> usize {
        self.queues.len()
    }

    pub(crate) fn now(&self) -> Moment {
        self.host.now()
    }

    pub(crate) fn random(&self) -> u64 {
        self.rng.lock().next_u64()
    }

    /// The token to propose at `moment`: the nodes' time then.
    pub(crate) fn proposal(&self, moment: Moment) -> u64 {
        crate::proto::clock::proposal(moment, self.table.offset()).min(self.host.latest_token())
    }

    pub(crate) fn role(&self) -> Role {
        let role = self.role.load(SeqCst);
        [Role::Lock, Role::Tend].into_iter().find(|it| *it as u8 == role).unwrap_or(Role::Look)
    }

    /// Lets the client write what `role` needs, from now on.
    pub(crate) fn assume(&self, role: Role) {
        if self.role() < role
            && self.role.fetch_max(role as u8, SeqCst) < role as u8
            && role == Role::Lock
        {
            // A probe goes ahead of the first take, and stores the client's record.
            let connected = self.table.connected();
            self.probe(|node| (connected & 1 << node != 0).then_some(None));
        }
    }

    /// A fresh owner id, so that no late release can free a later grant.
    pub(crate) fn new_ownership(&self, spec: Arc<LockSpec>) -> Ownership {
        Ownership::new(spec, self.namespace.owner(self.owners.fetch_add(1, SeqCst)))
    }

    /// Has the client's record deleted, ahead of the next op that goes to each node.
    pub(crate) fn leave(&self) {
        self.has_left.store(true, SeqCst);
        self.queues.iter().for_each(SendQueue::wake);
    }

    pub(crate) fn new_round(&self, now: Moment) -> Arc<Round> {
        Round::new(self.count(), self.table.quorum(), now)
    }

    /// Routes the wake-ups and grants that the nodes publish for this owner to `round`, until the
    /// listener is dropped.
    pub(crate) fn listen(&self, ownership: &Arc<Ownership>, round: &Arc<Round>) -> Listener {
        Listener::new(&self.late, ownership, round)
    }

    /// Has `callback` told what the nodes publish of this election.
    pub(crate) fn observe(
        &self,
        spec: &LockSpec,
        callback: impl Fn(Heartbeat) + Send + 'static,
    ) -> Subscription {
        Subscription::new(&self.channels, spec.bare_names().collect(), Box::new(callback))
    }

    /// Wakes every waiter as the nodes would.
    pub(crate) fn wake_all(&self) {
        self.late.wake_all();
    }

    /// Sends `repair` to each node that has answered `Answer::Free` in `round`, or does so later.
    /// This does not start the driver task, so call it only right after the round has been decided.
    pub(crate) fn repair(&self, round: &Round, repair: &Op) {
        for node in round.repair_late_answers(repair.clone()) {
            self.queues.get(node).inspect(|queue| queue.submit(repair.clone(), None));
        }
    }

    /// Queues `op` for every node. The answers, if wanted, go to `round`.
    pub(crate) fn broadcast(&self, op: &Op, round: Option<&Arc<Round>>) {
        self.queues.iter().for_each(|queue| queue.submit(op.clone(), round.cloned()));
        (self.start_driver)();
    }

    /// Starts a round of `op` at `now`, which must be from before the call.
    pub(crate) fn ask(&self, op: &Op, now: Moment) -> Arc<Round> {
        let round = self.new_round(now);
        self.broadcast(op, Some(&round));
        round
    }

    /// One node's answer to `op`.
    pub(crate) async fn ask_one(&self, node: usize, op: Op) -> Answer {
        let Some(queue) = self.queues.get(node) else { return Answer::Pending };
        let round = self.new_round(self.now());
        round.wake_at_each_answer();
        queue.submit(op, Some(round.clone()));
        (self.start_driver)();
        round.until(|votes| votes.answers.get(node).filter(|it| !it.is_pending()).cloned()).await
    }

    /// A round that each node answers once it has run all that was queued for it before. A node
    /// whose first connection is not up yet is not waited for, unless releases are queued for it.
    pub(crate) fn barrier(&self) -> Arc<Round> {
        let (round, untried) = (self.new_round(self.now()), self.table.untried());
        for queue in self.queues.iter() {
            match untried & 1 << queue.index != 0 && !queue.has_releases() {
                true => _ = round.answer(queue.index, Answer::Free, None),
                false => queue.submit(Op::Barrier, Some(round.clone())),
            }
        }
        (self.start_driver)();
        round
    }

    /// Probes the nodes that `change` picks: `None` skips a node, `Some(None)` only reads it, and
    /// `Some(Some(_))` makes that change and then reads it.
    fn probe(&self, change: impl Fn(usize) -> Option<Option<Change>>) -> Arc<Round> {
        let round = self.new_round(self.now());
        for queue in self.queues.iter() {
            match change(queue.index) {
                Some(change) => queue.probe(change, round.clone()),
                None => _ = round.answer(queue.index, Answer::Free, None),
            }
        }
        round
    }

    async fn probed(&self, round: Arc<Round>, is_enough: impl Fn(u64) -> bool) -> u64 {
        (self.start_driver)();
        let over = |votes: Votes<'_>| {
            let done = set_of(votes.answers.iter().map(|it| matches!(it, Answer::Done)));
            (votes.are_complete() || is_enough(done)).then_some(done)
        };
        round.until(over).await
    }

    /// Reads the nodes in this bit mask anew, connecting if need be. Returns those that answered.
    pub(crate) async fn read(&self, nodes: u64) -> u64 {
        self.read_until(nodes, |_| false).await
    }

    /// Like `read`, but returns as soon as the bit mask of the nodes that have answered
    /// `is_enough`.
    pub(crate) async fn read_until(&self, nodes: u64, is_enough: impl Fn(u64) -> bool) -> u64 {
        self.probed(self.probe(|node| (nodes & 1 << node != 0).then_some(None)), is_enough).await
    }

    /// Makes these changes. The table then shows what came of them.
    pub(crate) async fn write(&self, changes: &[(usize, Change)]) {
        let change =
            |node| changes.iter().find(|(index, _)| *index == node).map(|it| Some(it.1.clone()));
        self.probed(self.probe(change), |_| false).await;
    }

    /// Queues an op that gives up keys or a place in a queue, for every node, and returns its round.
    pub(crate) fn release(&self, op: &Op) -> Arc<Round> {
        let round = self.new_round(self.now());
        self.releases.lock().add(round.clone());
        self.broadcast(op, Some(&round));
        round
    }

    pub(crate) fn has_unconfirmed_releases(&self) -> bool {
        self.releases.lock().are_unconfirmed()
    }

    /// Waits until every node has run what was sent to it, or has failed.
    pub(crate) async fn delivered(&self) {
        // If the driver task moves to the background thread meanwhile, it fails the barrier that it
        // has in flight. So a barrier that fails is sent once more.
        for _ in 0..2 {
            let round = self.barrier();
            round.all_answers().await;
            if round.read(|votes| votes.is_acknowledged()) {
                return;
            }
        }
    }

    /// Forgets the connections, after their futures were dropped.
    pub(crate) fn reset(&self) {
        self.table.reset();
        self.queues.iter().for_each(SendQueue::open);
    }

    pub(crate) fn has_work(&self) -> bool {
        self.queues.iter().any(SendQueue::has_work)
    }
}

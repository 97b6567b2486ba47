//! A client's nodes: the table of their states, an ordered send queue for each, and rounds.

mod agreement;
mod channels;
pub(crate) mod clocks;
mod connect;
mod handshake;
mod identity;
mod introduction;
mod releases;
mod round;
mod send_queue;
mod server;
mod session;
mod table;
mod tally;

pub(crate) use agreement::ViewReport;
pub(crate) use channels::Subscription;
pub(crate) use round::Round;
pub(crate) use table::{Health, NodeInfo};

use crate::config::Config;
use crate::host::Host;
use crate::proto::Moment;
use crate::proto::founding::Marker;
use crate::proto::quorum::quorum;
use crate::resp::NodeError;
use crate::script::marker::{Errand, Role};
use crate::script::record::Record;
use crate::script::{Answer, LockSpec, Namespace, Op, Ownership, WakeUp};
use crate::sync::Lock;
use agreement::Agreement;
use channels::Channels;
use rand::{Rng, SeedableRng, rngs::StdRng};
use releases::Releases;
use send_queue::SendQueue;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::SeqCst};
use table::NodeTable;

/// Is given each wake-up, after the index of the node that sent it.
pub(crate) type OnWake<'a> = &'a (dyn Fn(usize, WakeUp) + Sync);

pub(crate) struct Nodes {
    pub(crate) config: Config,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) table: NodeTable,
    pub(crate) agreement: Agreement,
    /// Sees to it that some task polls [`connections`](Self::connections).
    pub(crate) start_driver: Box<dyn Fn() + Send + Sync>,
    queues: Vec<SendQueue>,
    releases: Lock<Releases>,
    namespace: Namespace,
    channels: Channels,
    record: Record,
    started: Moment,
    /// How many owner ids it has given out.
    owners: AtomicU64,
    /// The client has stopped, so its record is to go.
    has_left: AtomicBool,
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
        Self {
            record: Record::new(&config, host.process(), id),
            started: host.now(),
            owners: 0.into(),
            has_left: false.into(),
            agreement: Agreement::new(&config),
            table: NodeTable::new(&config.endpoints),
            queues: (0..config.endpoints.len()).map(SendQueue::new).collect(),
            releases: Lock::default(),
            namespace: Namespace::new(&config.prefix, rng.next_u64()),
            channels: Channels::default(),
            rng: Lock::new(rng),
            role: AtomicU8::new(Role::Look as u8),
            start_driver,
            config,
            host,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.queues.len()
    }

    pub(crate) fn quorum(&self) -> usize {
        quorum(self.count())
    }

    pub(crate) fn now(&self) -> Moment {
        self.host.now()
    }

    pub(crate) fn random(&self) -> u64 {
        self.rng.lock().next_u64()
    }

    pub(crate) fn role(&self) -> Role {
        let role = self.role.load(SeqCst);
        [Role::Lock, Role::Stamp].into_iter().find(|it| *it as u8 == role).unwrap_or(Role::Look)
    }

    /// Lets probes write what `role` needs, from now on.
    pub(crate) fn assume(&self, role: Role) {
        self.role.fetch_max(role as u8, SeqCst);
    }

    /// Has the client's view registered on every node, now and with each probe.
    pub(crate) fn register(&self) {
        self.assume(Role::Lock);
        if self.agreement.begin_to_register(self.now(), self.config.node_timeout) {
            self.probe(&Errand::Nothing, |_| true);
        }
        (self.start_driver)();
    }

    /// Lets the client lock, if enough nodes have its view. It seals them at once, since its
    /// process may end before the next probe.
    pub(crate) fn finish_introduction(&self) {
        let unsealed = self.agreement.finish_introduction(self.now());
        self.probe(&Errand::Nothing, |node| unsealed & 1 << node != 0);
    }

    /// A fresh owner id, so that no late release can free a later grant.
    pub(crate) fn new_ownership(&self, spec: Arc<LockSpec>) -> Arc<Ownership> {
        Arc::new(Ownership::new(spec, self.record.owner(self.owners.fetch_add(1, SeqCst))))
    }

    /// Has the client's record deleted, ahead of the next op that goes to each node.
    pub(crate) fn leave(&self) {
        self.has_left.store(true, SeqCst);
        self.agreement.cease_to_register();
        // Ops that wait for room may go now.
        self.queues.iter().filter(|queue| queue.queued() > 0).for_each(SendQueue::wake);
    }

    /// Sends `heal` to each node that answers *free* in `round`, or has. The round must have ended
    /// just now, so that the driver runs.
    pub(crate) fn heal(&self, round: &Round, heal: &Op) {
        for node in round.heal_late_answers(heal.clone()) {
            self.queues.get(node).inspect(|queue| queue.submit(heal.clone(), None));
        }
    }

    /// Queues `op` for every node. The answers, if wanted, go to `round`.
    pub(crate) fn broadcast(&self, op: &Op, round: Option<&Arc<Round>>) {
        self.queues.iter().for_each(|queue| queue.submit(op.clone(), round.cloned()));
        (self.start_driver)();
    }

    /// Starts a round of `op` at `now`, which must be from before the call.
    pub(crate) fn ask(&self, op: &Op, now: Moment) -> Arc<Round> {
        // No outcome is certain before the fewest nodes that can block a quorum have answered.
        let round = Round::new(self.count(), self.count() + 1 - self.quorum(), now);
        self.broadcast(op, Some(&round));
        round
    }

    /// Starts a round of `op` among the nodes whose answer is not `known` without asking.
    pub(crate) fn ask_unless(
        &self,
        op: &Op,
        known: impl Fn(usize) -> Option<Answer>,
    ) -> Arc<Round> {
        let round = Round::new(self.count(), 1, self.now());
        for queue in &self.queues {
            match known(queue.index) {
                Some(answer) => _ = round.answer(queue.index, answer, None),
                None => queue.submit(op.clone(), Some(round.clone())),
            }
        }
        (self.start_driver)();
        round
    }

    /// One node's answer to `op`.
    pub(crate) async fn ask_one(&self, node: usize, op: Op) -> Answer {
        let Some(queue) = self.queues.get(node) else { return Answer::Pending };
        let round = Round::new(self.count(), 1, self.now());
        queue.submit(op, Some(round.clone()));
        (self.start_driver)();
        round.until(|answers| answers.get(node).filter(|it| !it.is_pending()).cloned()).await
    }

    /// Waits until a quorum has done what `round` asked, or all have answered.
    pub(crate) async fn acknowledged(&self, round: &Round) {
        let over = |answers: &[Answer]| {
            self.is_acknowledged(answers) || !answers.iter().any(Answer::is_pending)
        };
        round.until(|answers| over(answers).then_some(())).await;
    }

    /// Has the `chosen` nodes connect if need be, and do `errand`.
    fn probe(&self, errand: &Errand, chosen: impl Fn(usize) -> bool) -> Arc<Round> {
        let round = Round::new(self.count(), 1, self.now());
        for queue in &self.queues {
            if chosen(queue.index) {
                queue.probe(errand.clone(), round.clone());
            } else {
                round.answer(queue.index, Answer::Done, None);
            }
        }
        round
    }

    /// The markers of the `chosen` nodes after `errand`, once all have answered or failed, or
    /// those so far are `enough`. The driver must be running.
    pub(crate) async fn pass(
        &self,
        errand: &Errand,
        chosen: impl Fn(usize) -> bool,
        enough: impl Fn(&[Option<Marker>]) -> bool,
    ) -> Vec<Option<Marker>> {
        let marker = |answer: &Answer| match answer {
            Answer::Probed(marker) => Some((**marker).clone()),
            _ => None,
        };
        let over = |answers: &[Answer]| {
            let markers: Vec<_> = answers.iter().map(marker).collect();
            (enough(&markers) || !answers.iter().any(Answer::is_pending)).then_some(markers)
        };
        self.probe(errand, chosen).until(over).await
    }

    /// One future per node, which keeps it connected and carries its ops, for ever.
    pub(crate) fn connections<'a>(
        &'a self,
        on_wake: OnWake<'a>,
    ) -> impl Iterator<Item = impl Future<Output = ()> + 'a> {
        let pairs = self.queues.iter().zip(&self.config.endpoints);
        pairs.map(move |(queue, endpoint)| connect::run(self, queue, endpoint, on_wake))
    }

    /// Forgets the connections, after their futures were dropped.
    pub(crate) fn reset(&self) {
        self.table.reset();
        (0..self.count()).for_each(|node| self.agreement.note_outage(node, self.now()));
        self.queues.iter().for_each(SendQueue::open);
    }

    pub(crate) fn has_work(&self) -> bool {
        self.queues.iter().any(SendQueue::has_work)
    }

    /// Records that a node cannot be used, and fails what waits for it.
    fn mark_out(&self, queue: &SendQueue, error: &NodeError) {
        self.agreement.note_outage(queue.index, self.now());
        self.table.update(queue.index, |info| info.health = Health::Out(error.clone()));
        queue.shut(error);
    }
}

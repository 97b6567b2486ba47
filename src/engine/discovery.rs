//! Discovery: probing every node, one run at a time, and giving a founding or a floor that is due.

use super::floors;
use crate::config::RestartPolicy;
use crate::host::{before, sleep_until};
use crate::nodes::Nodes;
use crate::proto::clock_watch::SHORTEST_SPAN;
use crate::proto::founding::{self, Marker, Step};
use crate::script::marker::{Errand, Role};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

/// Two passes and the founding, and two more in case another founder gets in the way.
const MOST_PASSES: usize = 5;
/// How long a caller that had to wait for a quorum waits on for the rest, so that a first lock
/// reaches every node, and two addresses of one server are found before it.
const STRAGGLERS: Duration = Duration::from_millis(50);
const BETWEEN_FOUNDINGS: Duration = Duration::from_millis(250);
/// A check of the clocks lasts this many round trips, whose blur is then far less than a slew.
const TRIPS_PER_CHECK: u32 = 40;
const LONGEST_CHECK: Duration = Duration::from_secs(2);

pub(crate) struct Discovery {
    nodes: Arc<Nodes>,
    /// The number of the latest run that was asked for, has begun, and has ended. They count from 1.
    wanted: AtomicU64,
    begun: AtomicU64,
    ended: AtomicU64,
    asked: Notify,
}

impl Discovery {
    pub(super) fn new(nodes: Arc<Nodes>) -> Self {
        Self { nodes, wanted: 0.into(), begun: 0.into(), ended: 0.into(), asked: Notify::new() }
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.has_ended(self.wanted.load(SeqCst))
    }

    fn has_ended(&self, number: u64) -> bool {
        self.ended.load(SeqCst) >= number
    }

    /// Returns the number of a run that begins after this call.
    pub(super) fn request(&self) -> u64 {
        let number = self.begun.load(SeqCst) + 1;
        self.wanted.fetch_max(number, SeqCst);
        self.asked.notify_one();
        (self.nodes.start_driver)();
        number
    }

    /// Brings the table of nodes up to date.
    pub(crate) async fn refresh(&self) {
        let number = self.request();
        self.nodes.table.until(|| self.has_ended(number)).await;
    }

    /// Reads the clocks of the nodes that answer twice, far enough apart to judge their rates.
    pub(crate) async fn check_clocks(&self) {
        let nodes = &self.nodes;
        if self.ended.load(SeqCst) == 0 {
            self.refresh().await;
        }
        let seen = nodes.table.markers();
        let read = async || {
            (nodes.start_driver)();
            let answers = |node: usize| seen.get(node).is_some_and(Option::is_some);
            nodes.pass(&Errand::Nothing, answers, |_| false).await
        };
        let began = nodes.now();
        read().await;
        let span = (nodes.now() - began).saturating_mul(TRIPS_PER_CHECK);
        sleep_until(&*nodes.host, nodes.now() + span.clamp(SHORTEST_SPAN * 5 / 4, LONGEST_CHECK))
            .await;
        read().await;
    }

    /// Probes until a quorum serves, it is clear that none does, or the client `is_closed`.
    async fn seek_quorum(&self, is_closed: impl Fn() -> bool) {
        self.nodes.assume(Role::Lock);
        let (nodes, number) = (&self.nodes, self.request());
        let over = || self.has_ended(number) || is_closed();
        nodes.table.until(|| over() || nodes.has_quorum()).await;
        before(&*nodes.host, nodes.now() + STRAGGLERS, nodes.table.until(over)).await;
        // The quorum may have rested on a connection that has turned out to be closed.
        nodes.table.until(|| over() || nodes.has_quorum()).await;
        // A node that is still silent has had its `STRAGGLERS`.
        self.introduce(nodes.table.untried(), &is_closed).await;
    }

    /// Registers the client's view, if a quorum serves and that is still to do. It waits for more
    /// than a quorum, since a client with other nodes may share just one of them. The caller
    /// has `waited_for` some nodes already.
    pub(super) async fn introduce(&self, waited_for: u64, is_closed: impl Fn() -> bool) {
        let nodes @ Nodes { agreement, table, config, .. } = &*self.nodes;
        if agreement.is_introduced() || !nodes.has_quorum() {
            return;
        }
        nodes.register();
        let is_on_quorum = || agreement.is_on_quorum(nodes.now());
        table.until(|| is_on_quorum() || !nodes.has_quorum() || is_closed()).await;
        let limit = if config.require_agreement { config.node_timeout } else { STRAGGLERS };
        let given_up = if config.require_agreement { 0 } else { waited_for };
        let is_on_all = || agreement.awaited(nodes.now()) & !given_up == 0;
        before(&*nodes.host, nodes.now() + limit, table.until(|| is_on_all() || is_closed())).await;
        nodes.finish_introduction();
    }

    pub(super) async fn run(&self) {
        loop {
            while self.is_wanted() {
                let number = self.begun.fetch_add(1, SeqCst) + 1;
                self.run_passes().await;
                floors::catch_up(&self.nodes).await;
                self.ended.store(number, SeqCst);
                self.nodes.table.changed.notify_waiters();
            }
            self.asked.notified().await;
        }
    }

    async fn run_passes(&self) {
        let (mut earlier, mut errand) = (Vec::new(), Errand::Nothing);
        for _ in 0..MOST_PASSES {
            let pass = self.nodes.pass(&errand, |_| true, |_| false).await;
            errand = match self.founding_step(&earlier, &pass) {
                Step::Nothing => return,
                Step::LookAgain => Errand::Nothing,
                Step::Found(founding) => Errand::Found(founding),
            };
            earlier = pass;
        }
    }

    fn founding_step(&self, earlier: &[Option<Marker>], pass: &[Option<Marker>]) -> Step {
        let nodes = &self.nodes;
        if nodes.config.policy == RestartPolicy::Strict
            || nodes.role() == Role::Look
            || nodes.table.has_twins()
        {
            return Step::Nothing;
        }
        founding::next(earlier, pass)
    }

    /// Founds the nodes and gives floors, whenever the connections' own probes suggest it.
    pub(super) async fn run_founder(&self) {
        futures::future::join(self.ask_for_foundings(), floors::run(&self.nodes)).await;
    }

    /// As when the last blank node comes up. That is only a hint: the run makes both passes itself.
    async fn ask_for_foundings(&self) {
        let table = &self.nodes.table;
        let is_due = || self.founding_step(&[], &table.markers()) != Step::Nothing;
        loop {
            table.until(|| !self.is_wanted() && is_due()).await;
            self.request();
            sleep_until(&*self.nodes.host, self.nodes.now() + BETWEEN_FOUNDINGS).await;
        }
    }
}

/// The times that one caller which found no quorum has had the nodes probed, to try again at once.
/// The client may be new, or not know yet that the nodes are back.
#[derive(Default)]
pub(super) struct Searches {
    count: u8,
    was_slow: bool,
}

impl Searches {
    /// It takes two, since the first can meet a connection that the node has closed and the client
    /// has not yet seen close.
    const MOST: u8 = 2;

    pub(super) fn are_left(&self) -> bool {
        self.count < Self::MOST
    }

    /// Whether another is worth its time while no quorum serves. One that met silence is not repeated.
    pub(super) fn may_find_more(&self) -> bool {
        self.are_left() && !self.was_slow
    }

    pub(super) async fn run(&mut self, discovery: &Discovery, is_closed: impl Fn() -> bool) {
        let (nodes, began) = (&discovery.nodes, discovery.nodes.now());
        self.count += 1;
        discovery.seek_quorum(is_closed).await;
        self.was_slow = nodes.now() - began >= nodes.config.node_timeout / 2;
    }
}

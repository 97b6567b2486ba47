//! Discovery: reading every node, and then doing whatever upkeep of the set is due, such as seating
//! a node that has restarted. One run goes at a time.

use super::upkeep;
use crate::host::{before, sleep_until};
use crate::nodes::Nodes;
use crate::proto::Moment;
use crate::proto::clock_watch::SHORTEST_SPAN;
use crate::proto::quorum::size;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

/// How long a new client's caller waits for the other nodes once a quorum has answered. Its first
/// lock then reaches them all, and a list that mixes two sets is noticed before that lock is taken.
const STRAGGLERS: Duration = Duration::from_millis(10);
/// A check of the clocks lasts this many round trips. Each reading is uncertain by one round trip,
/// which is then small beside the error of a clock that a time daemon is slewing.
const TRIPS_PER_CHECK: u32 = 40;
const LONGEST_CHECK: Duration = Duration::from_secs(2);
/// How often a caller that finds no quorum has the nodes read anew, to try again at once. It takes
/// two, since the first can meet a connection that the client has not yet seen close.
const MOST_SEARCHES: u8 = 2;

/// How many searches for a quorum one call has used up. They carry it over connections that were
/// closed all at once, and never make it wait out silent nodes twice.
#[derive(Default)]
pub(in crate::engine) struct Searches(AtomicU8);

pub(crate) struct Discovery {
    nodes: Arc<Nodes>,
    /// The number of the latest run that was asked for, has begun, and has ended. They count from 1.
    wanted: AtomicU64,
    begun: AtomicU64,
    ended: AtomicU64,
    asked: Notify,
}

impl Discovery {
    pub(in crate::engine) fn new(nodes: Arc<Nodes>) -> Self {
        Self { nodes, wanted: 0.into(), begun: 0.into(), ended: 0.into(), asked: Notify::new() }
    }

    pub(in crate::engine) fn is_wanted(&self) -> bool {
        !self.has_ended(self.wanted.load(SeqCst))
    }

    fn has_ended(&self, number: u64) -> bool {
        self.ended.load(SeqCst) >= number
    }

    /// Returns the number of a run that begins after this call.
    pub(in crate::engine) fn request(&self) -> u64 {
        let number = self.begun.load(SeqCst) + 1;
        self.wanted.fetch_max(number, SeqCst);
        self.asked.notify_one();
        (self.nodes.start_driver)();
        number
    }

    /// Brings the table of nodes up to date. A node that fails soon is asked once more, if it may
    /// have been asked on a connection from before its restart.
    pub(crate) async fn refresh(&self) {
        let nodes = &self.nodes;
        let (began, untried) = (nodes.now(), nodes.table.untried());
        self.seek(|| false).await;
        if size(untried | nodes.table.connected()) < nodes.count() && !self.has_met_silence(began) {
            self.seek(|| false).await;
        }
    }

    /// Whether a run that `began` then has been so slow that it is not worth repeating.
    fn has_met_silence(&self, began: Moment) -> bool {
        self.nodes.now() - began >= self.nodes.config.node_timeout / 2
    }

    /// Reads every node once, but returns as soon as `enough` is true.
    pub(crate) async fn seek(&self, enough: impl Fn() -> bool) {
        let (nodes, number) = (&self.nodes, self.request());
        let found = || nodes.table.until(|| self.has_ended(number) || enough());
        found().await;
        let all_tried = nodes.table.until(|| nodes.table.untried() == 0);
        before(&*nodes.host, nodes.now() + STRAGGLERS, all_tried).await;
        // `enough` may have been true only because of a connection that has since turned out to be
        // closed.
        found().await;
    }

    /// Seeks a quorum for a caller whose request, made at `asked`, has found none. Returns whether
    /// the caller should ask again.
    pub(in crate::engine) async fn search(
        &self,
        searches: &Searches,
        asked: Moment,
        enough: impl Fn() -> bool,
    ) -> bool {
        let (began, timeout) = (self.nodes.now(), self.nodes.config.node_timeout);
        if searches.0.load(SeqCst) >= MOST_SEARCHES || began - asked >= timeout {
            return false;
        }
        Box::pin(self.seek(enough)).await;
        searches.0.fetch_add(if self.has_met_silence(began) { MOST_SEARCHES } else { 1 }, SeqCst);
        true
    }

    /// Reads the clocks of the nodes that answer twice, far enough apart to judge their rates.
    pub(crate) async fn check_clocks(&self) {
        let nodes = &self.nodes;
        if self.ended.load(SeqCst) == 0 {
            self.refresh().await;
        }
        let (connected, began) = (nodes.table.connected(), nodes.now());
        nodes.read(connected).await;
        let span = (nodes.now() - began).saturating_mul(TRIPS_PER_CHECK);
        sleep_until(&*nodes.host, nodes.now() + span.clamp(SHORTEST_SPAN * 5 / 4, LONGEST_CHECK))
            .await;
        nodes.read(connected).await;
    }

    pub(in crate::engine) async fn run(&self) {
        loop {
            while self.is_wanted() {
                let number = self.begun.fetch_add(1, SeqCst) + 1;
                self.nodes.read(u64::MAX).await;
                upkeep::catch_up(&self.nodes).await;
                self.ended.store(number, SeqCst);
                self.nodes.table.changed.notify_waiters();
            }
            self.asked.notified().await;
        }
    }
}

//! Asking a client how its nodes are.

use super::{Client, Status};
use crate::nodes::Role;
use std::sync::atomic::Ordering::SeqCst;

impl Client {
    /// Asks every node how it is. From then on the client seats members that return, watches
    /// their quarantines and lets them serve, but lengthens no quarantine.
    /// A hung node delays it by about
    /// `node_timeout`. Cancelling it does no harm.
    pub async fn status(&self) -> Status {
        self.handle.enter().nodes.assume(Role::Tend);
        self.status_read_only().await
    }

    /// As [`status`](Self::status), but it writes nothing, so a blank node shows as in quarantine.
    /// Nor does it test a write, so a node over its `maxmemory` shows as serving: gate a rolling
    /// restart on `status` instead.
    /// A client that has asked for a lock or for `status` goes on looking after its nodes.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let blank = harness::Nodes::of(1);
    /// let client = redfence::Client::builder(blank.urls()).build()?;
    /// assert!(!client.status_read_only().await.has_quorum());
    /// client.init().await?;
    /// assert!(client.status_read_only().await.has_quorum());
    /// # Ok(()) }
    /// ```
    pub async fn status_read_only(&self) -> Status {
        let engine = self.handle.enter();
        engine.nodes.wants_clients.store(true, SeqCst);
        engine.discovery.refresh().await;
        Status::of(&engine.nodes)
    }

    /// Watches the clocks of the nodes that answer, for 0.25 s or on slow links up to 2 s, and
    /// returns a status that has their [rates](crate::NodeStatus::clock_rate) and any warnings. A client
    /// that has run for some seconds knows those anyway. It writes no more than
    /// [`status_read_only`](Self::status_read_only), and cancelling it does no harm.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(1);
    /// # let client = redfence::Client::builder(nodes.urls()).build()?;
    /// # client.init().await?;
    /// let rate = client.check_clocks().await.nodes()[0].clock_rate();
    /// assert!(rate.is_some_and(|rate| (0.99..1.01).contains(&rate)));
    /// # Ok(()) }
    /// ```
    pub async fn check_clocks(&self) -> Status {
        let engine = self.handle.enter();
        engine.nodes.wants_clients.store(true, SeqCst);
        engine.discovery.check_clocks().await;
        Status::of(&engine.nodes)
    }
}

//! Asking a client how its nodes are.

use super::{Client, Status};
use crate::nodes::Role;
use std::sync::atomic::Ordering::SeqCst;

impl Client {
    /// Asks every node for its state. A hung node delays the answer by about `node_timeout`.
    /// Cancelling it does no harm.
    ///
    /// From this call on, the client also helps restarted nodes back: it gives them their seats,
    /// times their quarantines, and lets them vote again. Unlike a client that takes locks, it
    /// never makes a quarantine longer.
    pub async fn status(&self) -> Status {
        self.handle.enter().nodes.assume(Role::Tend);
        self.status_read_only().await
    }

    /// As [`status`](Self::status), but it writes nothing. So a blank node shows as in quarantine,
    /// and a node that is over its `maxmemory` shows as serving, since only a write would reveal
    /// that. Between the steps of a rolling restart, use `status` instead.
    ///
    /// A client that has already asked for a lock or called `status` still writes in the
    /// background, to help restarted nodes back.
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

    /// Times the clocks of the nodes that answer, for 0.25 s or on slow links up to 2 s, and
    /// returns a status with their [rates](crate::NodeStatus::clock_rate) and any warnings. A
    /// client that has run for some seconds has these in every status. Like
    /// [`status_read_only`](Self::status_read_only), it writes nothing itself. Cancelling it does
    /// no harm.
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

//! Clients on in-memory nodes, for testing your own code with no Redis. Needs the `testing` feature.
//!
//! The client is the real one, and the nodes run the real scripts, so locks, queues, leases and
//! tokens behave as they do in production. All time is tokio's: under
//! `#[tokio::test(start_paused = true)]` a lease of 30 seconds runs out at once.
//!
//! ```
//! use redfence::testing::Nodes;
//! use redfence::{ErrorKind, LossReason};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> redfence::Result<()> {
//! let nodes = Nodes::new();
//! let (ours, theirs) = (nodes.client()?, nodes.client()?);
//!
//! // Busy: another client holds the lock.
//! let guard = ours.mutex("order:42").lock().await?;
//! assert!(theirs.mutex("order:42").try_lock().await?.is_none());
//!
//! // Loss.
//! nodes.revoke("order:42");
//! assert_eq!(guard.lost().await, LossReason::Taken);
//!
//! // Outage.
//! nodes.begin_outage();
//! let error = ours.mutex("order:42").try_lock().await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Unavailable);
//! nodes.end_outage();
//! assert!(ours.mutex("order:42").lock().await?.token() > guard.token());
//! # Ok(())
//! # }
//! ```

mod memory;
pub(crate) mod server;
pub(crate) mod socket;

use std::fmt;

use crate::{Client, ClientBuilder, Result, blocking};
use memory::Memory;

/// Three in-memory nodes. Clones share them, and separate sets share nothing.
///
/// Under paused time, make them inside the runtime that runs the test.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> redfence::Result<()> {
/// let guard = redfence::testing::Nodes::new().client()?.mutex("order:42").lock().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Nodes(Memory);

impl Nodes {
    /// Starts blank nodes, which grant locks at once, without `init`. Tokens are timestamps, and
    /// these follow the real time even if the test's paused time runs ahead. So a fence in a real
    /// database is not left with a token from the future, which would refuse later tests.
    #[must_use]
    pub fn new() -> Self {
        Self(Memory::new())
    }

    /// A new client with the default settings. Clients exclude each other as processes would.
    ///
    /// # Errors
    ///
    /// As [`ClientBuilder::build`].
    pub fn client(&self) -> Result<Client> {
        self.client_with(|builder| builder)
    }

    /// A new client with the settings that `configure` makes. It may also return a builder of its
    /// own, such as one from your service's settings, whose nodes are then replaced by these.
    ///
    /// # Errors
    ///
    /// As [`ClientBuilder::build`].
    pub fn client_with(
        &self,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<Client> {
        self.build(configure(Client::builder(memory::ADDRESSES)), false)
    }

    /// A new blocking client with the default settings. It needs no runtime, and runs on real
    /// time, so do not use it on nodes that also serve a runtime whose time is paused.
    ///
    /// ```
    /// let nodes = redfence::testing::Nodes::new();
    /// let guard = nodes.blocking_client()?.mutex("order:42").lock()?;
    /// assert!(nodes.blocking_client()?.mutex("order:42").try_lock()?.is_none());
    /// # Ok::<(), redfence::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`ClientBuilder::build`].
    pub fn blocking_client(&self) -> Result<blocking::Client> {
        self.blocking_client_with(|builder| builder)
    }

    /// A [`blocking_client`](Self::blocking_client) with the settings that `configure` makes, as
    /// for [`client_with`](Self::client_with).
    ///
    /// ```
    /// let nodes = redfence::testing::Nodes::new();
    /// let guard = nodes.blocking_client_with(|it| it.key_prefix("shop:"))?.mutex("order:42").lock()?;
    /// assert!(nodes.revoke("shop:order:42"));
    /// # Ok::<(), redfence::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`ClientBuilder::build`].
    pub fn blocking_client_with(
        &self,
        configure: impl FnOnce(blocking::ClientBuilder) -> blocking::ClientBuilder,
    ) -> Result<blocking::Client> {
        let builder = configure(blocking::Client::builder(memory::ADDRESSES));
        self.build(builder.0, true).map(blocking::Client)
    }

    fn build(&self, mut builder: ClientBuilder, dedicated_thread: bool) -> Result<Client> {
        builder.config.endpoints = crate::config::parse_lists(memory::ADDRESSES)?;
        builder.build_on(|_| self.0.host(dedicated_thread))
    }

    /// Takes a lock away from whoever holds it, and returns whether anybody did.
    ///
    /// `key` is the lock's name, after the client's key prefix if it has one. The lock is free at
    /// once. Its holder learns of it a moment later, so await [`Guard::lost`](crate::Guard::lost);
    /// its reason is [`Taken`](crate::LossReason::Taken). On real nodes a holder learns only at its
    /// next renewal, and with a fixed lease it may never.
    pub fn revoke(&self, key: &str) -> bool {
        self.0.revoke(key)
    }

    /// Makes every node refuse connections. The nodes keep their data, and keys go on expiring.
    ///
    /// New locks are [`Unavailable`](crate::ErrorKind::Unavailable), and held ones are lost if the
    /// outage outlasts their validity.
    pub fn begin_outage(&self) {
        self.0.set_reachable(false);
    }

    /// Lets clients connect again, which takes them a moment.
    pub fn end_outage(&self) {
        self.0.set_reachable(true);
    }
}

impl Default for Nodes {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nodes").finish_non_exhaustive()
    }
}

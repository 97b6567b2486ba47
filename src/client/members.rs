//! Starting a set of nodes, and changing its members.

use super::Client;
use crate::config::parse_lists;
use crate::engine;
use crate::error::{Error, Result};

impl Client {
    /// Initialises new, blank nodes, so that they grant locks at once. They store that they are one
    /// set, and this client's `max_ttl`. On nodes that are a set already it changes nothing, so it
    /// is safe to run at each deployment.
    ///
    /// Without it, blank nodes grant nothing for `max_ttl`, because they may be old nodes that were
    /// wiped while somebody held a lock. By calling this you promise that they are not. So do not
    /// call it at each start of a service: after a wipe, that could let in a second holder. If it
    /// is cancelled, any client finishes what it has begun.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(3);
    /// let client = redfence::Client::builder(nodes.urls()).build()?;
    /// client.init().await?;
    /// assert!(client.mutex("order:42").try_lock().await?.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `Unavailable` or `Misconfigured`, naming each node that is out of reach or cannot be used.
    /// To initialise a set, all of its nodes must answer.
    pub async fn init(&self) -> Result<()> {
        self.handle.check_process()?;
        engine::init(self.handle.enter()).await
    }

    /// Makes the listed nodes a new set that serves at once, whatever they were. It ends their
    /// quarantines and all holds, and keeps the token counters that it can read.
    ///
    /// **Nobody may hold a lock.** A holder would not notice until its next renewal, and meanwhile
    /// another could take the same lock. This call is for a developer who has restarted all nodes,
    /// and for an operator who has lost a majority for good. If it is cancelled, run it again.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(1);
    /// let client = redfence::Client::builder(nodes.urls()).build()?;
    /// client.force_init().await?;
    /// assert!(client.status().await.has_quorum());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`init`](Self::init).
    pub async fn force_init(&self) -> Result<()> {
        self.handle.check_process()?;
        engine::force_init(self.handle.enter()).await
    }

    /// Adds and removes members until they are the nodes in `to`, and stores this client's
    /// `max_ttl`. Locks work throughout. The client must be built with both the old nodes and the
    /// new ones, and `to` names those that are to be members. An empty `to` means all of the
    /// client's nodes.
    ///
    /// It waits `max_ttl` for each node that is added or removed, and also to lower `max_ttl`. If
    /// it is cancelled, locks still work, and calling it again goes on from there.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(3);
    /// # let all = nodes.urls();
    /// # let max_ttl = std::time::Duration::from_secs(1);
    /// # redfence::Client::builder(&all[..2]).max_ttl(max_ttl).build()?.init().await?;
    /// // Two of these nodes are members, and the third is new.
    /// let client = redfence::Client::builder(&all).max_ttl(max_ttl).build()?;
    /// client.reconfigure(&all).await?;
    /// assert!(client.status().await.is_agreed());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `to` has a node that the client does not list, or only text that names none.
    /// `Unavailable` if a node that is to be a member does not answer, too few old members do, or
    /// another `reconfigure` runs.
    pub async fn reconfigure(&self, to: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        self.reconfigure_with_progress(to, |_| {}).await
    }

    /// The same as [`reconfigure`](Self::reconfigure), and tells `progress` of each step in a few words.
    pub fn reconfigure_with_progress(
        &self,
        to: impl IntoIterator<Item: AsRef<str>>,
        progress: impl Fn(&str) + Send + Sync,
    ) -> impl Future<Output = Result<()>> {
        let listed = &self.handle.config().endpoints;
        let place = |label: String| {
            let missing = || {
                Error::invalid(format!(
                    "{label} is to be a member, and is not among this client's nodes; list it there too"
                ))
            };
            listed.iter().position(|it| it.label() == label).map(|at| 1 << at).ok_or_else(missing)
        };
        let mut to = to.into_iter().peekable();
        let means_all = to.peek().is_none();
        let target = parse_lists(to)
            .and_then(|to| to.iter().try_fold(0_u64, |all, it| Ok(all | place(it.label())?)));
        async move {
            self.handle.check_process()?;
            let target = match target? {
                _ if means_all => u64::MAX,
                0 => return Err(Error::invalid("the list of new members names no node")),
                target => target,
            };
            engine::reconfigure(&self.handle, target, &progress).await
        }
    }
}

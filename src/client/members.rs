//! Starting a set of nodes, and changing its members.

use super::Client;
use crate::config::parse_lists;
use crate::engine;
use crate::error::{Error, Result};

impl Client {
    /// Makes new, blank nodes a set with this client's `max_ttl`, so that they serve at once.
    /// On nodes that are a set already it changes nothing, so it is safe to run at each deployment.
    ///
    /// Blank nodes may also be old ones that were wiped under a holder, which is why they otherwise
    /// wait for `max_ttl`. Calling this is your word that they are not: do not call it at each start
    /// of a service. If it is cancelled, any client finishes what it has begun.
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
    /// `Unavailable` or `Misconfigured`, naming each node that is out of reach or unfit. A first
    /// start needs them all.
    pub async fn init(&self) -> Result<()> {
        self.handle.check_process()?;
        engine::init(self.handle.enter()).await
    }

    /// Makes the listed nodes a new set that serves at once, whatever they were. It ends their
    /// quarantines and all holds, and keeps the token counters that it can read.
    ///
    /// **Nobody may hold a lock.** A holder would go on until its next renewal, beside the next one.
    /// It is for a developer who has restarted all nodes, and for an operator who has lost a majority
    /// for good. If it is cancelled, run it again.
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

    /// Makes the members those of `to`, and the stored `max_ttl` this client's, while locks are held
    /// and taken. The client must list the old nodes and the new ones; `to` is a part of that list,
    /// and if it is empty, all of it.
    ///
    /// Each node that is added or removed takes `max_ttl`, and so does lowering that. If it is
    /// cancelled, the set is sound, and calling it again goes on from there.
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
    /// `InvalidInput` if `to` has a node that the client does not list. `Unavailable` if a node that
    /// is to be a member does not answer, too few old members do, or another `reconfigure` runs.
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
        let target = parse_lists(to)
            .and_then(|to| to.iter().try_fold(0_u64, |all, it| Ok(all | place(it.label())?)));
        async move {
            self.handle.check_process()?;
            let target = Some(target?).filter(|it| *it != 0).unwrap_or(u64::MAX);
            engine::reconfigure(&self.handle, target, &progress).await
        }
    }
}

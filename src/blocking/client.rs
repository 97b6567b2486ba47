use std::time::Duration;

use super::wait::block_on;
use super::{ClientBuilder, Election, Guard, Mutex, RwLock, Semaphore};
use crate::{Handoff, Inspection, Listing, Result, Status};

/// A blocking [`Client`](crate::Client). Clones share its connections.
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// assert!(client.status().has_quorum());
/// client.shutdown();
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Client(pub(crate) crate::Client);

/// A blocking [`Owner`](crate::Owner): its locks are reentrant among its clones, on any thread.
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let order = client.owner().mutex("order:42");
/// let (outer, inner) = (order.lock()?, order.lock()?);
/// assert_eq!(inner.token(), outer.token());
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Owner(crate::Owner);

impl Client {
    /// Starts from the nodes' URLs, as [`crate::Client::builder`] does.
    pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
        ClientBuilder(crate::Client::builder(urls))
    }

    /// The exclusive lock called `name`.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.0.mutex(name))
    }

    /// One exclusive lock over all of `names`, taken all or nothing.
    pub fn mutex_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex(self.0.mutex_all(names))
    }

    /// The lock called `name`, for many readers or one writer.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.0.rwlock(name))
    }

    /// One lock over all of `names`, for many readers or one writer.
    pub fn rwlock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> RwLock {
        RwLock(self.0.rwlock_all(names))
    }

    /// The semaphore called `name`, which up to `permits` callers hold at once: 1 to 1,024.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore(self.0.semaphore(name, permits))
    }

    /// The election called `name`, to campaign in or to observe.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election(self.0.election(name))
    }

    /// A new owner, whose locks are reentrant.
    pub fn owner(&self) -> Owner {
        Owner(self.0.owner())
    }

    /// Adopts a lock that was detached. See [`crate::Client::resume`].
    ///
    /// ```
    /// # let nodes = harness::Nodes::of(1);
    /// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
    /// # client.init()?;
    /// let handoff = client.mutex("export:42").lock()?.detach()?;
    /// client.resume(&handoff)?.release()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn resume(&self, handoff: &Handoff) -> Result<Guard> {
        block_on(self.0.resume(handoff)).map(Guard)
    }

    /// As [`Client::init`](crate::Client::init).
    pub fn init(&self) -> Result<()> {
        block_on(self.0.init())
    }

    /// As [`Client::force_init`](crate::Client::force_init).
    pub fn force_init(&self) -> Result<()> {
        block_on(self.0.force_init())
    }

    /// As [`Client::reconfigure`](crate::Client::reconfigure).
    pub fn reconfigure(&self, to: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        block_on(self.0.reconfigure(to))
    }

    /// As [`Client::reconfigure_with_progress`](crate::Client::reconfigure_with_progress).
    pub fn reconfigure_with_progress(
        &self,
        to: impl IntoIterator<Item: AsRef<str>>,
        progress: impl Fn(&str) + Send + Sync,
    ) -> Result<()> {
        block_on(self.0.reconfigure_with_progress(to, progress))
    }

    /// As [`Client::revoke`](crate::Client::revoke).
    pub fn revoke(&self, name: impl AsRef<str>) -> Result<bool> {
        block_on(self.0.revoke(name))
    }

    /// As [`Client::revoke_if`](crate::Client::revoke_if).
    pub fn revoke_if(&self, name: impl AsRef<str>, owner_id: impl AsRef<str>) -> Result<bool> {
        block_on(self.0.revoke_if(name, owner_id))
    }

    /// As [`Client::list_top`](crate::Client::list_top).
    pub fn list_top(&self, count: usize) -> Result<Listing> {
        block_on(self.0.list_top(count))
    }

    /// As [`Client::single_flight`](crate::Client::single_flight).
    pub fn single_flight<T, E: From<crate::Error>>(
        &self,
        name: impl AsRef<str>,
        mut lookup: impl FnMut() -> Result<Option<T>, E>,
        compute: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<T, E> {
        block_on(self.0.single_flight(
            name,
            async || lookup(),
            async |guard| compute(&Guard(guard.share())),
        ))
    }

    /// Asks every node for its state. See [`crate::Client::status`].
    pub fn status(&self) -> Status {
        block_on(self.0.status())
    }

    /// The same without a write to any node. See [`crate::Client::status_read_only`].
    pub fn status_read_only(&self) -> Status {
        block_on(self.0.status_read_only())
    }

    /// Measures the rates of the nodes' clocks. See [`crate::Client::check_clocks`].
    pub fn check_clocks(&self) -> Status {
        block_on(self.0.check_clocks())
    }

    /// Asks every node who holds `name`. See [`crate::Client::inspect`].
    pub fn inspect(&self, name: impl AsRef<str>) -> Result<Inspection> {
        block_on(self.0.inspect(name))
    }

    /// Takes `name` from its holder, which breaks mutual exclusion. See
    /// [`crate::Client::force_unlock`].
    pub fn force_unlock(&self, name: impl AsRef<str>) -> Result<bool> {
        block_on(self.0.force_unlock(name))
    }

    /// Takes `name` from one holder, and from no other. See [`crate::Client::force_unlock_if`].
    pub fn force_unlock_if(
        &self,
        name: impl AsRef<str>,
        owner_id: impl AsRef<str>,
    ) -> Result<bool> {
        block_on(self.0.force_unlock_if(name, owner_id))
    }

    /// The first page of the held locks whose names begin with `name_prefix`. See
    /// [`crate::Client::list`].
    ///
    /// ```
    /// # let nodes = harness::Nodes::of(1);
    /// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
    /// # client.init()?;
    /// let stuck = client.mutex("order:42").lock()?;
    /// let page = client.list("order:")?;
    /// let lock = &page.locks()[0];
    /// assert!(client.force_unlock_if(lock.name(), lock.holders()[0].owner_id())?);
    /// assert!(client.list_next(&page)?.is_none());
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn list(&self, name_prefix: impl AsRef<str>) -> Result<Listing> {
        block_on(self.0.list(name_prefix))
    }

    /// The page after `page`, if there is one. See [`crate::Client::list_next`].
    pub fn list_next(&self, page: &Listing) -> Result<Option<Listing>> {
        block_on(self.0.list_next(page))
    }

    /// Refuses new locks, and waits for the guards to be dropped. See [`crate::Client::drain`].
    pub fn drain(&self, timeout: Duration) -> Result<()> {
        block_on(self.0.drain(timeout))
    }

    /// Signals loss to what is still held, and releases it. See [`crate::Client::shutdown`].
    pub fn shutdown(&self) {
        block_on(self.0.shutdown());
    }

    /// The same client for async code, which may run on any runtime.
    pub fn as_async(&self) -> &crate::Client {
        &self.0
    }
}

impl Owner {
    /// The exclusive lock called `name`.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex(self.0.mutex(name))
    }

    /// One exclusive lock over all of `names`, taken all or nothing.
    pub fn mutex_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex(self.0.mutex_all(names))
    }

    /// The lock called `name`, for many readers or one writer.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.0.rwlock(name))
    }

    /// One lock over all of `names`, for many readers or one writer.
    pub fn rwlock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> RwLock {
        RwLock(self.0.rwlock_all(names))
    }
}

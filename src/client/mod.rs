//! The client: the way to every lock, and to the state of the nodes.

mod builder;
#[cfg(feature = "serde")]
mod from_settings;
mod health;
mod holders;
mod inspection;

mod listing;
mod members;
mod operator;
mod single_flight;
mod status;
#[cfg(feature = "serde")]
mod units;
mod views;
mod waiters;

pub use builder::ClientBuilder;
pub use holders::HolderInfo;
pub use inspection::{Holder, Inspection, LockKind, NodeInspection};
pub use listing::Listing;
pub use status::{NodeState, NodeStatus, Status};
pub use views::{View, ViewClient};
pub use waiters::WaiterInfo;

use crate::engine::{self, Handle};
use crate::error::Result;
use crate::lock::{Election, Guard, Handoff, Mutex, Owner, RwLock, Semaphore};
use crate::script::Mode;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Locks on one set of independent Redis nodes.
///
/// Make one per process and clone it: the clones share one connection per node and one watchdog.
/// These run as a task on the tokio runtime that first uses the client, which needs its I/O and
/// time drivers. They move to a background thread if that runtime stops, or if it is
/// single-threaded and the client is used from elsewhere. While it is blocked or idle,
/// nothing is renewed or released; see [`dedicated_thread`](ClientBuilder::dedicated_thread).
///
/// The last of a client's clones, locks and guards blocks for up to 100 ms when it is dropped, if
/// a release is still on its way. A forked child needs a client of its own, on a new runtime or
/// the dedicated thread: one that it inherits gives [`Forked`](crate::ErrorKind::Forked).
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let for_a_task = client.clone();
/// tokio::spawn(async move { for_a_task.mutex("order:42").lock().await.map(drop) });
/// client.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) handle: Arc<Handle>,
}

impl Client {
    /// Starts a client for these nodes: any number from 1 to 64, and best 5.
    ///
    /// A node is `redis://[user:password@]host[:port][/db]`, `rediss://…` for TLS,
    /// `unix:///path` or plain `host:port`. An item may list several, parted by commas, spaces
    /// or lines, so the text of an environment variable or a file can be passed as it is.
    ///
    /// ```
    /// let client = redfence::Client::builder(["redis://a", "redis://b", "redis://c"])
    ///     .key_prefix("shop:")
    ///     .build()?;
    /// # Ok::<(), redfence::Error>(())
    /// ```
    pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
        ClientBuilder::new(urls)
    }

    /// The exclusive lock called `name`: any text of 1 to 1,024 bytes without `redfence:` in it.
    /// Another name gives [`InvalidInput`](crate::ErrorKind::InvalidInput) when it is locked.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        self.mutex_all([name])
    }

    /// One exclusive lock on 1 to 256 names, taken all or nothing, with one token that is valid
    /// for each. Their order does not matter, and repeats count once.
    pub fn mutex_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex::new(&self.handle, None, names, Mode::Exclusive)
    }

    /// The read-write lock called `name`. Its write side is the [`Mutex`] of that name.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        self.rwlock_all([name])
    }

    /// A read-write lock on several names, taken as by [`mutex_all`](Self::mutex_all).
    pub fn rwlock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> RwLock {
        RwLock::new(self.mutex_all(names))
    }

    /// The semaphore called `name`, which up to `permits` callers hold at once: 1 to 1,024.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore::new(&self.handle, name.as_ref(), permits)
    }

    /// The election called `name`, to campaign in or to observe.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election::new(&self.handle, name.as_ref())
    }

    /// A new identity whose locks are reentrant.
    pub fn owner(&self) -> Owner {
        Owner::new(self.handle.clone())
    }

    /// Adopts a lock that was [detached](Guard::detach), without its having been free between.
    /// However often a [`Handoff`] is delivered, at most one call gets the lock.
    ///
    /// The guard has a larger token, so claim the fence anew. It has the lease of the guard that
    /// was detached, with what was then left of `max_hold` and `min_hold`.
    ///
    /// # Errors
    ///
    /// `Lost` if another call has adopted it, or it has lapsed. `Unavailable` if no quorum
    /// answered, `Shutdown`, and `InvalidInput` if this client has another key prefix or a
    /// `max_ttl` below the lease. These three leave it for another call, and so does cancelling.
    pub async fn resume(&self, handoff: &Handoff) -> Result<Guard> {
        self.handle.check_process()?;
        let detached = handoff.open(&self.handle.config().prefix)?;
        engine::resume(&self.handle, detached).await.map(Guard::new)
    }

    /// Refuses new locks, except to an [`Owner`] that holds one already, and waits until every guard has been dropped or lost and its release
    /// has reached the nodes. Renewal goes on meanwhile. Those who wait for a lock get
    /// [`Shutdown`](crate::ErrorKind::Shutdown). Cancelling it leaves the client draining.
    ///
    /// # Errors
    ///
    /// `Timeout` if locks are still held after `timeout`. They stay held; see [`shutdown`](Self::shutdown).
    pub async fn drain(&self, timeout: Duration) -> Result<()> {
        self.handle.enter().drain(timeout).await
    }

    /// Refuses new locks, signals loss to every guard, and releases their locks. It waits for a
    /// quorum and at most 100 ms more, so call it before an exit that would not drop the client.
    /// Once polled, it releases even if cancelled.
    pub async fn shutdown(&self) {
        self.handle.enter().shutdown().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.handle.config()).finish()
    }
}

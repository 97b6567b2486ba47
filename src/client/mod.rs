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
/// Make one per process and clone it: the clones share one connection per node, and one task that
/// runs the connections and renews the locks.
///
/// That task runs on the tokio runtime that first uses the client, which must have I/O and timers
/// enabled. It moves to a background thread if that runtime stops, or if the runtime is
/// single-threaded and the client is used from another thread or runtime. While the task's runtime
/// is blocked or not being run, nothing is renewed or released; see
/// [`dedicated_thread`](ClientBuilder::dedicated_thread).
///
/// Dropping the last of a client's clones, locks and guards blocks for up to 100 ms, if a release
/// is still on its way. A forked child must build a client of its own, on a new runtime or the
/// dedicated thread. The parent's client gives [`Forked`](crate::ErrorKind::Forked) there.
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
    /// With a name that breaks this rule, locking gives
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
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

    /// A new `Owner`, which can take a lock again that it already holds.
    pub fn owner(&self) -> Owner {
        Owner::new(self.handle.clone())
    }

    /// Takes over a lock that was [detached](Guard::detach). The lock is never free in between.
    /// However often a [`Handoff`] is delivered, at most one call gets the lock.
    ///
    /// The new guard has a larger token, so claim the fence again. It has the lease of the detached
    /// guard, with what was left of `max_hold` and `min_hold` at the detach.
    ///
    /// # Errors
    ///
    /// `Lost` if another call has taken the lock over, or its lease has run out.
    ///
    /// `Unavailable` if no quorum answered, `Shutdown`, or `InvalidInput` if this client has
    /// another key prefix or a `max_ttl` below the lease. After any of these, or a cancellation,
    /// the hand-off can still be resumed.
    pub async fn resume(&self, handoff: &Handoff) -> Result<Guard> {
        self.handle.check_process()?;
        let detached = handoff.open(&self.handle.config().prefix)?;
        engine::resume(&self.handle, detached).await.map(Guard::new)
    }

    /// Shuts down gently: refuses new locks, and waits until every guard has been dropped or lost
    /// and its release has reached the nodes. Held locks are renewed meanwhile, and an [`Owner`]
    /// that holds one may still take more. Callers that are waiting for a lock get
    /// [`Shutdown`](crate::ErrorKind::Shutdown). Cancelling it leaves the client draining.
    ///
    /// # Errors
    ///
    /// `Timeout` if locks are still held after `timeout`. They stay held; see [`shutdown`](Self::shutdown).
    pub async fn drain(&self, timeout: Duration) -> Result<()> {
        self.handle.enter().drain(timeout).await
    }

    /// Refuses new locks, signals loss to every guard, and releases their locks. It waits until a
    /// quorum has confirmed that, and at most 100 ms more for the other nodes. Call it before an
    /// exit that would not drop the client, such as `std::process::exit`. Once polled, it releases
    /// even if cancelled.
    pub async fn shutdown(&self) {
        self.handle.enter().shutdown().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.handle.config()).finish()
    }
}

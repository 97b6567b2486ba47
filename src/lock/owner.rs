//! The identity through which locks are re-entered.

use super::Mutex;
use super::RwLock;
use crate::engine::{Handle, ReentryTable};
use crate::script::Mode;
use std::fmt;
use std::sync::Arc;

/// A handle for reentrant locking: it can take a lock again that it already holds. Its clones count
/// as the same owner, on whatever task or thread they run.
///
/// Taking what the owner already holds costs no round trip, and gives another guard with the
/// same token and lease. The lock is released with the last of these guards. A write lock can be
/// re-entered for reading, and a lock on several names for some of them.
///
/// Asking to write while holding only a read lock gives
/// [`InvalidInput`](crate::ErrorKind::InvalidInput), and so does asking for several names of which
/// the owner holds only some. Re-entering a lock that was lost gives
/// [`Lost`](crate::ErrorKind::Lost), until all guards of that lock are dropped.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let owner = client.owner();
/// let transfer = owner.mutex_all(["account:7", "account:3"]).lock().await?;
/// let again = owner.mutex("account:3").lock().await?;
/// assert_eq!(again.token(), transfer.token());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Owner {
    handle: Arc<Handle>,
    reentry: Arc<ReentryTable>,
}

impl Owner {
    pub(crate) fn new(handle: Arc<Handle>) -> Self {
        Self { handle, reentry: Arc::default() }
    }

    /// Like [`Client::mutex`](crate::Client::mutex), but reentrant.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        self.mutex_all([name])
    }

    /// Like [`Client::mutex_all`](crate::Client::mutex_all), but reentrant.
    pub fn mutex_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Mutex {
        Mutex::new(&self.handle, Some(self.reentry.clone()), names, Mode::Exclusive)
    }

    /// Like [`Client::rwlock`](crate::Client::rwlock), but reentrant.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        self.rwlock_all([name])
    }

    /// Like [`Client::rwlock_all`](crate::Client::rwlock_all), but reentrant.
    pub fn rwlock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> RwLock {
        RwLock::new(self.mutex_all(names))
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}

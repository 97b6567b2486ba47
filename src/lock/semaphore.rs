//! The lock with several permits.

use super::{Guard, Mutex, Outcome};
use crate::engine::Handle;
use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::proto::permits::MOST;
use crate::script::Mode;
use std::sync::Arc;
use std::time::Duration;

/// A name that up to a given number of callers hold at once. It is only a handle: making one costs
/// no I/O.
///
/// Each permit has a number, and is a lock of its own, with its own lease. A holder's token is
/// larger only than those of that permit's earlier holders. So at a fence, claim the name together
/// with [`Guard::permit`], as in `exports#2`. Waiters are served in the order of their arrival,
/// across processes.
///
/// While a permit is held, the name is busy for every other kind of lock, and the other way round.
/// A client with another number of permits finds the name busy too.
///
/// ```
/// # #[cfg(feature = "testing")]
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> redfence::Result<()> {
/// # let client = redfence::testing::Nodes::new().client()?;
/// let provider = client.semaphore("provider", 2);
/// let (first, second) = (provider.acquire().await?, provider.acquire().await?);
/// assert_ne!(first.permit(), second.permit());
/// assert!(provider.try_acquire().await?.is_none());
/// # Ok(()) }
/// # #[cfg(not(feature = "testing"))] fn main() {}
/// ```
///
/// # Cancel safety
///
/// Dropping any of these futures leaves the queue, and releases whatever the nodes had granted.
///
/// # Errors
///
/// As for a [`Mutex`]; and `InvalidInput` unless there are 1 to 1,024 permits.
#[derive(Clone, Debug)]
pub struct Semaphore(Result<Mutex>);

impl Semaphore {
    pub(crate) fn new(handle: &Arc<Handle>, name: &str, permits: u32) -> Self {
        let count = u16::try_from(permits).ok().filter(|count| (1..=MOST).contains(count));
        let invalid = || {
            Error::invalid(format!(
                "a semaphore has 1 to {MOST} permits, and {permits} were asked for"
            ))
        };
        Self(
            count.map(|it| Mutex::new(handle, None, [name], Mode::Permits(it))).ok_or_else(invalid),
        )
    }

    /// Uses `lease` instead of the client's.
    #[must_use]
    pub fn with_lease(self, lease: Lease) -> Self {
        Self(self.0.map(|lock| lock.with_lease(lease)))
    }

    /// Attaches `note`, such as a request id, to each hold, for [`inspect`](crate::Client::inspect)
    /// to show. It costs no round trip. With more than 256 bytes, acquiring gives `InvalidInput`.
    #[must_use]
    pub fn with_note(self, note: impl AsRef<str>) -> Self {
        Self(self.0.map(|lock| lock.with_note(note)))
    }

    /// Waits for a permit with no time limit, both while all are held and while the nodes are down.
    pub async fn acquire(&self) -> Result<Guard> {
        self.lock()?.lock().await
    }

    /// Waits at most `timeout` for a permit, as [`Mutex::lock_timeout`] does for its lock.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Guard> {
        self.lock()?.lock_timeout(timeout).await
    }

    /// Takes a permit if there are more free permits than waiters. `None` always means that the
    /// semaphore is busy; too few nodes give an error.
    pub async fn try_acquire(&self) -> Result<Option<Guard>> {
        self.lock()?.try_lock().await
    }

    /// Waits at most `timeout` for a permit, runs `work` to its end, and releases, like
    /// [`Mutex::with_guard`].
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let wait = std::time::Duration::from_secs(5);
    /// let called = client.semaphore("provider", 8).with_permit(wait, async |guard| guard.permit()).await?;
    /// assert!(called.held() && called.output().is_some());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    pub async fn with_permit<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        self.lock()?.with_guard(timeout, work).await
    }

    fn lock(&self) -> Result<&Mutex> {
        self.0.as_ref().map_err(Clone::clone)
    }
}

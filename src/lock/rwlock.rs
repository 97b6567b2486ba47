//! The read-write lock.

use super::{Guard, Mutex, Outcome};
use crate::error::Result;
use crate::lease::Lease;
use std::time::Duration;

/// A lock for many readers or one writer. Each reader has its own guard and lease.
///
/// Readers and writers share one queue, so neither starves. But a task that reads the same name
/// twice can deadlock: its second read queues behind a writer, which waits for its first read to
/// end. Use an [`Owner`](crate::Owner) for such nested reads. Errors and cancelling are as for
/// [`Mutex`].
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let prices = client.rwlock("prices");
/// let readers = (prices.read().await?, prices.read().await?);
/// assert!(prices.try_write().await?.is_none());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RwLock {
    reader: Mutex,
    writer: Mutex,
}

impl RwLock {
    pub(crate) fn new(writer: Mutex) -> Self {
        Self { reader: writer.shared(), writer }
    }

    /// Uses `lease` instead of the client's.
    #[must_use]
    pub fn with_lease(self, lease: Lease) -> Self {
        Self { reader: self.reader.with_lease(lease), writer: self.writer.with_lease(lease) }
    }

    /// Attaches `note`, such as a request id, to each hold, for [`inspect`](crate::Client::inspect)
    /// to show. It costs no round trip. With more than 256 bytes, locking gives `InvalidInput`.
    #[must_use]
    pub fn with_note(self, note: impl AsRef<str>) -> Self {
        Self { reader: self.reader.with_note(&note), writer: self.writer.with_note(&note) }
    }

    /// Waits for a share of the lock, like [`Mutex::lock`].
    pub async fn read(&self) -> Result<Guard> {
        self.reader.lock().await
    }

    /// Waits at most `timeout` for a share of the lock, like [`Mutex::lock_timeout`].
    pub async fn read_timeout(&self, timeout: Duration) -> Result<Guard> {
        self.reader.lock_timeout(timeout).await
    }

    /// Takes a share unless a writer holds the lock or waits for it, like [`Mutex::try_lock`].
    pub async fn try_read(&self) -> Result<Option<Guard>> {
        self.reader.try_lock().await
    }

    /// Waits for the whole lock, like [`Mutex::lock`].
    pub async fn write(&self) -> Result<Guard> {
        self.writer.lock().await
    }

    /// Waits at most `timeout` for the whole lock, like [`Mutex::lock_timeout`].
    pub async fn write_timeout(&self, timeout: Duration) -> Result<Guard> {
        self.writer.lock_timeout(timeout).await
    }

    /// Takes the whole lock if nobody holds it or waits for it, like [`Mutex::try_lock`].
    pub async fn try_write(&self) -> Result<Option<Guard>> {
        self.writer.try_lock().await
    }

    /// Waits at most `timeout` for a share of the lock, runs `work` to its end, and releases, like
    /// [`Mutex::with_guard`].
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let (prices, wait) = (client.rwlock("prices"), std::time::Duration::from_secs(5));
    /// let written = prices.with_write(wait, async |guard| guard.token()).await?;
    /// let read = prices.with_read(wait, async |guard| guard.token()).await?;
    /// assert!(read.held() && read.output() > written.output());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    pub async fn with_read<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        self.reader.with_guard(timeout, work).await
    }

    /// The same as [`with_read`](Self::with_read), with the whole lock.
    pub async fn with_write<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        self.writer.with_guard(timeout, work).await
    }
}

use std::time::Duration;

use super::Guard;
use super::wait::block_on;
use crate::{FencingToken, Lease, Outcome, Result};

/// A blocking [`Mutex`](crate::Mutex), whose docs say how each call can fail.
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let guard = client.mutex("index").lock()?;
/// assert!(client.mutex("index").try_lock()?.is_none());
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mutex(pub(super) crate::Mutex);

/// A blocking [`RwLock`](crate::RwLock), whose docs say how each call can fail.
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let prices = client.rwlock("prices");
/// let reader = prices.read()?;
/// assert!(prices.try_write()?.is_none());
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RwLock(pub(super) crate::RwLock);

impl Mutex {
    /// The same lock, taken with `lease` in place of the client's.
    #[must_use]
    pub fn with_lease(self, lease: Lease) -> Self {
        Self(self.0.with_lease(lease))
    }

    /// As [`Mutex::with_note`](crate::Mutex::with_note).
    #[must_use]
    pub fn with_note(self, note: impl AsRef<str>) -> Self {
        Self(self.0.with_note(note))
    }

    /// Waits for the lock, through contention and outages.
    pub fn lock(&self) -> Result<Guard> {
        block_on(self.0.lock()).map(Guard)
    }

    /// Waits for the lock for at most `timeout`.
    pub fn lock_timeout(&self, timeout: Duration) -> Result<Guard> {
        block_on(self.0.lock_timeout(timeout)).map(Guard)
    }

    /// Takes the lock if it is free, and gives `None` if it is busy.
    pub fn try_lock(&self) -> Result<Option<Guard>> {
        Ok(block_on(self.0.try_lock())?.map(Guard))
    }

    /// Waits for the lock for at most `timeout`, runs `work` to its end, and releases.
    pub fn with_lock<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(FencingToken) -> T,
    ) -> Result<Outcome<T>> {
        block_on(self.0.with_lock(timeout, |token| async move { work(token) }))
    }

    /// Like [`with_lock`](Self::with_lock), but lends `work` the whole guard.
    pub fn with_guard<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        Ok(self.lock_timeout(timeout)?.lend(work))
    }
}

impl RwLock {
    /// The same lock, taken with `lease` in place of the client's.
    #[must_use]
    pub fn with_lease(self, lease: Lease) -> Self {
        Self(self.0.with_lease(lease))
    }

    /// As [`Mutex::with_note`](crate::Mutex::with_note).
    #[must_use]
    pub fn with_note(self, note: impl AsRef<str>) -> Self {
        Self(self.0.with_note(note))
    }

    /// Waits to share the lock with other readers.
    pub fn read(&self) -> Result<Guard> {
        block_on(self.0.read()).map(Guard)
    }

    /// Waits to read for at most `timeout`.
    pub fn read_timeout(&self, timeout: Duration) -> Result<Guard> {
        block_on(self.0.read_timeout(timeout)).map(Guard)
    }

    /// Shares the lock, and gives `None` if a writer holds it or waits for it.
    pub fn try_read(&self) -> Result<Option<Guard>> {
        Ok(block_on(self.0.try_read())?.map(Guard))
    }

    /// Waits to hold the lock alone.
    pub fn write(&self) -> Result<Guard> {
        block_on(self.0.write()).map(Guard)
    }

    /// Waits to write for at most `timeout`.
    pub fn write_timeout(&self, timeout: Duration) -> Result<Guard> {
        block_on(self.0.write_timeout(timeout)).map(Guard)
    }

    /// Takes the lock alone if it is free, and gives `None` if it is busy.
    pub fn try_write(&self) -> Result<Option<Guard>> {
        Ok(block_on(self.0.try_write())?.map(Guard))
    }

    /// Waits to read for at most `timeout`, runs `work` to its end, and releases.
    pub fn with_read<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        Ok(self.read_timeout(timeout)?.lend(work))
    }

    /// Waits to write for at most `timeout`, runs `work` to its end, and releases.
    pub fn with_write<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        Ok(self.write_timeout(timeout)?.lend(work))
    }
}

use std::time::Duration;

use super::Guard;
use super::wait::block_on;
use crate::{Lease, Outcome, Result};

/// A blocking [`Semaphore`](crate::Semaphore), whose docs say how each call can fail.
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let provider = client.semaphore("provider", 2);
/// let held = [provider.acquire()?, provider.acquire()?];
/// assert!(provider.try_acquire()?.is_none());
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Semaphore(pub(super) crate::Semaphore);

impl Semaphore {
    /// The same semaphore, taken with `lease` in place of the client's.
    #[must_use]
    pub fn with_lease(self, lease: Lease) -> Self {
        Self(self.0.with_lease(lease))
    }

    /// As [`Mutex::with_note`](crate::Mutex::with_note).
    #[must_use]
    pub fn with_note(self, note: impl AsRef<str>) -> Self {
        Self(self.0.with_note(note))
    }

    /// Waits for a permit, through contention and outages.
    pub fn acquire(&self) -> Result<Guard> {
        block_on(self.0.acquire()).map(Guard)
    }

    /// Waits for a permit for at most `timeout`.
    pub fn acquire_timeout(&self, timeout: Duration) -> Result<Guard> {
        block_on(self.0.acquire_timeout(timeout)).map(Guard)
    }

    /// Takes a permit if one is free, and gives `None` otherwise.
    pub fn try_acquire(&self) -> Result<Option<Guard>> {
        Ok(block_on(self.0.try_acquire())?.map(Guard))
    }

    /// Waits at most `timeout` for a permit, runs `work` to its end, and releases.
    pub fn with_permit<T>(
        &self,
        timeout: Duration,
        work: impl FnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        Ok(self.acquire_timeout(timeout)?.lend(work))
    }
}

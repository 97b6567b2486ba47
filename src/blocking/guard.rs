use std::time::{Duration, Instant};

use super::wait::block_on;
use crate::sync::block_until;
use crate::{FencingToken, Handoff, LossReason, Outcome, Result};

/// A blocking [`Guard`](crate::Guard).
///
/// Synchronous work cannot be cancelled from outside, so check [`is_held`](Self::is_held) between
/// its steps, and let the storage check the [`token`](Self::token).
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let guard = client.mutex("index").lock()?;
/// assert!(guard.is_held());
/// drop(guard);
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard(pub(super) crate::Guard);

/// For the guard that [`Error::into_guard`](crate::Error::into_guard) gives back.
impl From<crate::Guard> for Guard {
    fn from(guard: crate::Guard) -> Self {
        Self(guard)
    }
}

impl Guard {
    /// The fencing token: larger than that of every earlier holder.
    pub fn token(&self) -> FencingToken {
        self.0.token()
    }

    /// The names that this guard keeps, sorted, and without the client's key prefix.
    pub fn names(&self) -> Vec<&str> {
        self.0.names()
    }

    /// The id under which the nodes know this hold.
    pub fn owner_id(&self) -> &str {
        self.0.owner_id()
    }

    /// The number of its permit, from 0, if it is from a [`Semaphore`](super::Semaphore).
    pub fn permit(&self) -> Option<u32> {
        self.0.permit()
    }

    /// Whether this is a reader's guard. At a fence, a reader calls `claim_shared`.
    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    /// The validity that is left, which is zero once the lock is lost.
    pub fn remaining(&self) -> Duration {
        self.0.remaining()
    }

    /// Whether the lock is still held. It costs no round trip, and once false stays false.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Waits until the lock is lost, and says why.
    pub fn lost(&self) -> LossReason {
        block_on(self.0.lost())
    }

    /// Waits for at most `timeout`, and gives `None` if the lock is still held then.
    pub fn lost_timeout(&self, timeout: Duration) -> Option<LossReason> {
        block_until(Instant::now().checked_add(timeout), self.0.lost())
    }

    /// Runs `work`, and gives its output together with whether the lock held throughout.
    pub fn run_to_end<T>(&self, work: impl FnOnce() -> T) -> Outcome<T> {
        block_on(self.0.run_to_end(async { work() }))
    }

    /// Lends the guard to `work`, and releases.
    pub(super) fn lend<T>(self, work: impl FnOnce(&Self) -> T) -> Outcome<T> {
        let outcome = self.run_to_end(|| work(&self));
        // The work is done, so neither a later loss nor a failed release changes the outcome.
        let _ = self.release();
        outcome
    }

    /// Makes the lock last for about `duration` from now, at least. See [`crate::Guard::extend`].
    pub fn extend(&self, duration: Duration) -> Result<()> {
        block_on(self.0.extend(duration))
    }

    /// Leaves the lock to whoever resumes the hand-off. See [`crate::Guard::detach`].
    pub fn detach(self) -> Result<Handoff> {
        block_on(self.0.detach())
    }

    /// Turns a writer into a reader, with no gap. See [`crate::Guard::downgrade`].
    pub fn downgrade(self) -> Result<Self> {
        block_on(self.0.downgrade()).map(Self)
    }

    /// Releases the lock, and waits until a quorum has done so. It fails with `Lost` if the lock
    /// had been lost, and with `Unavailable` if nodes refuse the release.
    pub fn release(self) -> Result<()> {
        block_on(self.0.release())
    }
}

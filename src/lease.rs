//! How long a lock lasts, and whether it is renewed.

use std::time::Duration;

/// How long the nodes keep a lock without hearing from its holder, and whether it is renewed.
///
/// The lease is how long a crashed holder blocks the others. Choose it above the longest pause that
/// a live holder can suffer. It must be at most the client's `max_ttl`, and longer than the drift
/// allowance, the part that is set aside for inexact clocks (1% and 2 ms by default). Otherwise
/// using it gives [`InvalidInput`](crate::ErrorKind::InvalidInput).
///
/// ```
/// use redfence::Lease;
/// use std::time::Duration;
///
/// // Free within 10 s of a crash, and within 10 minutes even if the holder hangs.
/// let lease = Lease::renewing(Duration::from_secs(10)).max_hold(Duration::from_secs(600));
/// assert!(!lease.is_fixed());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Lease {
    pub(crate) ttl: Duration,
    pub(crate) fixed: bool,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) min_hold: Duration,
    pub(crate) period: Option<Duration>,
}

impl Lease {
    pub(crate) const LONGEST_MIN_HOLD: Duration = Duration::from_secs(24 * 60 * 60);

    /// A lease that the client renews every third of `ttl`, for as long as the guard lives.
    pub const fn renewing(ttl: Duration) -> Self {
        Self { ttl, fixed: false, max_hold: None, min_hold: Duration::ZERO, period: None }
    }

    /// A lease that only [`Guard::extend`](crate::Guard::extend) prolongs.
    pub const fn fixed(ttl: Duration) -> Self {
        Self { ttl, fixed: true, max_hold: None, min_hold: Duration::ZERO, period: None }
    }

    /// Ends the lock this long after it was acquired, whatever renews or extends it.
    pub const fn max_hold(mut self, limit: Duration) -> Self {
        self.max_hold = Some(limit);
        self
    }

    /// Keeps the name taken until `minimum` after the lock was acquired, even if it is released
    /// sooner. Use this so that a short job, which several hosts start a moment apart, runs only
    /// once. `minimum` may be up to 24 hours, whatever `max_ttl` is.
    ///
    /// A release, a drop or a shutdown does not wait for that time: the nodes keep the name taken,
    /// by their own clocks. The minimum hold is stored on them as soon as the lock is won, in one
    /// more round trip, so it outlasts a crash of the holder. A node that loses its data afterwards
    /// does not get it back. So this saves repeated work, but the job must still be safe to run
    /// twice.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # use std::time::Duration;
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let lease = redfence::Lease::default().min_hold(Duration::from_secs(300));
    /// let report = client.mutex("report").with_lease(lease);
    /// report.lock().await?.release().await?;
    /// assert!(report.try_lock().await?.is_none());
    ///
    /// tokio::time::sleep(Duration::from_secs(301)).await;
    /// assert!(report.try_lock().await?.is_some());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    pub const fn min_hold(mut self, minimum: Duration) -> Self {
        self.min_hold = minimum;
        self
    }

    /// Renews every `period`, instead of every third of the lease. The period must be shorter than
    /// the lease less its drift allowance. On a fixed lease, this gives `InvalidInput`.
    pub const fn renew_every(mut self, period: Duration) -> Self {
        self.period = Some(period);
        self
    }

    /// How long the nodes keep the lock after each grant or renewal.
    pub const fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Whether this lease is fixed, so that the client does not renew it.
    pub const fn is_fixed(&self) -> bool {
        self.fixed
    }
}

/// A renewing lease of 30 s.
impl Default for Lease {
    fn default() -> Self {
        Self::renewing(Duration::from_secs(30))
    }
}

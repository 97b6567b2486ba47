//! The exclusive lock.

use super::{Guard, Outcome};
use crate::engine::{self, Call, Handle, ReentryTable, WaitPolicy};
use crate::error::{ErrorKind, Result};
use crate::lease::Lease;
use crate::script::{LockSpec, Mode};
use crate::token::FencingToken;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// An exclusive lock on one name or several. It is only a handle: making one costs no I/O.
///
/// Waiters are served in the order of their arrival, across processes.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let order = client.mutex("order:42");
/// let guard = order.lock().await?;
/// assert!(order.try_lock().await?.is_none());
/// drop(guard);
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// Dropping any of these futures leaves the queue, and releases whatever the nodes had granted.
///
/// # Errors
///
/// Every method fails at once with [`InvalidInput`](ErrorKind::InvalidInput) for a bad name or
/// lease, [`Misconfigured`](ErrorKind::Misconfigured) for a fault that waiting cannot cure, such as
/// a wrong password, [`Shutdown`](ErrorKind::Shutdown) once the client stops, and
/// [`Forked`](ErrorKind::Forked) in a forked child that uses its parent's client.
#[derive(Clone)]
pub struct Mutex {
    handle: Arc<Handle>,
    reentry: Option<Arc<ReentryTable>>,
    spec: Result<Arc<LockSpec>>,
    lease: Lease,
}

impl Mutex {
    pub(crate) fn new(
        handle: &Arc<Handle>,
        reentry: Option<Arc<ReentryTable>>,
        names: impl IntoIterator<Item: AsRef<str>>,
        mode: Mode,
    ) -> Self {
        let spec = LockSpec::new(&handle.config().prefix, names, mode).map(Arc::new);
        Self { handle: handle.clone(), reentry, spec, lease: handle.config().default_lease() }
    }

    /// The same names, for reading.
    pub(crate) fn shared(&self) -> Self {
        let mut shared = self.clone();
        if let Ok(spec) = &mut shared.spec {
            Arc::make_mut(spec).mode = Mode::Shared;
        }
        shared
    }

    /// Uses `lease` instead of the client's.
    #[must_use]
    pub fn with_lease(mut self, lease: Lease) -> Self {
        self.lease = lease;
        self
    }

    /// Attaches `note`, such as a request id, to each hold, for [`inspect`](crate::Client::inspect)
    /// to show. It costs no round trip. With more than 256 bytes, locking gives `InvalidInput`.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let _guard = client.mutex("order:42").with_note("refund 7").lock().await?;
    /// assert_eq!(client.inspect("order:42").await?.holders()[0].note(), Some("refund 7"));
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    #[must_use]
    pub fn with_note(mut self, note: impl AsRef<str>) -> Self {
        self.spec = self.spec.and_then(|spec| spec.with_note(note.as_ref()).map(Arc::new));
        self
    }

    /// Waits for the lock with no time limit, both while it is busy and while the nodes are down.
    pub async fn lock(&self) -> Result<Guard> {
        self.acquire(WaitPolicy::For(Duration::MAX)).await
    }

    /// Waits at most `timeout` for the lock. Zero means one try, as by [`try_lock`](Self::try_lock).
    ///
    /// # Errors
    ///
    /// [`Timeout`](ErrorKind::Timeout) if the lock was busy, and
    /// [`Unavailable`](ErrorKind::Unavailable) if there was no quorum.
    pub async fn lock_timeout(&self, timeout: Duration) -> Result<Guard> {
        self.acquire(WaitPolicy::For(timeout)).await
    }

    /// Takes the lock if nobody holds it or waits for it. `None` always means that the lock is
    /// busy; too few nodes give an error.
    ///
    /// If many try a free lock at once, one of them wins. When they split the nodes so that nobody
    /// has a majority, each retries, up to 12 times.
    ///
    /// It never waits for a live holder. But a crashed holder's lease, or a restarted node's
    /// quarantine, ends only when some client has timed it on its own clock. If no client has done
    /// so yet, a new client waits here while it does. That takes at most one lease or one
    /// `max_ttl`.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if there is no quorum, or if the client's other
    /// attempts keep the nodes busy for `node_timeout`.
    pub async fn try_lock(&self) -> Result<Option<Guard>> {
        match self.acquire(WaitPolicy::Try).await {
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Waits at most `timeout` for the lock, runs `work` to its end, and releases.
    ///
    /// A loss does not cut the work short; the [`Outcome`] says whether the lock held. Cancelling
    /// drops the work and releases. The errors are those of [`lock_timeout`](Self::lock_timeout).
    pub async fn with_lock<F: IntoFuture>(
        &self,
        timeout: Duration,
        work: impl FnOnce(FencingToken) -> F,
    ) -> Result<Outcome<F::Output>> {
        let guard = self.lock_timeout(timeout).await?;
        let outcome = guard.run_to_end(work(guard.token())).await;
        // The work is done, so neither a later loss nor a failed release changes the outcome. A
        // failed release is logged.
        let _ = guard.release().await;
        Ok(outcome)
    }

    /// Like [`with_lock`](Self::with_lock), but lends `work` the whole guard, so that it can ask
    /// whether the lock still holds, or extend it.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let wait = std::time::Duration::from_secs(5);
    /// let outbox = client.mutex("outbox");
    /// let outcome = outbox.with_guard(wait, async |guard| {
    ///     (0..3).take_while(|_| guard.is_held()).count()
    /// });
    /// assert_eq!(outcome.await?.into_parts(), (3, None));
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    pub async fn with_guard<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<Outcome<T>> {
        Ok(self.lock_timeout(timeout).await?.lend(work).await)
    }

    async fn acquire(&self, wait: WaitPolicy) -> Result<Guard> {
        self.handle.check_process()?;
        let spec = self.spec.as_ref().map_err(Clone::clone)?;
        let held = match &self.reentry {
            // Boxed, so that the common case has a smaller future.
            Some(reentry) => Box::pin(reentry.acquire(&self.handle, spec, self.lease, wait)).await,
            None => engine::acquire(&self.handle, Call::new(spec, self.lease), wait).await,
        };
        held.map(Guard::new)
    }
}

impl fmt::Debug for Mutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Mutex");
        match &self.spec {
            Ok(spec) => out.field("name", &format_args!("{spec}")),
            Err(error) => out.field("invalid", &error.to_string()),
        };
        out.field("lease", &self.lease).finish_non_exhaustive()
    }
}

//! The proof of holding a lock.

use super::Handoff;
use crate::engine::{self, HoldGuard};
use crate::error::{Error, LossReason, Result};
use crate::observe;
use crate::token::FencingToken;
use futures::future::{Either, select};
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tracing::{Instrument, Span};

/// A held lock. Dropping the guard releases the lock on every node, never panics, and needs no
/// runtime.
///
/// The drop does not block, unless this guard is all that is left of its client. Then it waits up
/// to 100 ms, so that the release reaches the nodes before `main` ends.
///
/// The lock can be lost while the guard lives, as when the process is paused past its lease. So
/// pass the [`token`](Self::token) to a [`fence`](crate::fence) with every write. A guard that has
/// lost its lock never gets it back.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let guard = client.mutex("report").lock().await?;
/// // The work is dropped if the lock is lost.
/// let total = guard.run(async { 19 + 23 }).await?;
/// assert_eq!(total, 42);
/// # Ok(()) }
/// ```
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    held: Arc<HoldGuard>,
}

/// The output of work that ran to its end, and whether the lock held all the while.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let wait = std::time::Duration::from_secs(5);
/// let outcome = client.mutex("order:42").with_lock(wait, async |_token| "paid").await?;
/// assert_eq!(outcome.into_parts(), ("paid", None));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the lock may have been lost while the work ran"]
pub struct Outcome<T> {
    output: T,
    loss: Option<LossReason>,
}

impl Guard {
    pub(crate) fn new(held: Arc<HoldGuard>) -> Self {
        Self { held }
    }

    /// This hold's fencing token, which is larger than that of every earlier holder. Readers who
    /// hold the lock side by side have no order among themselves, and may have equal tokens.
    pub fn token(&self) -> FencingToken {
        self.held.token()
    }

    /// The names that this guard holds, sorted, and without the client's key prefix. If an `Owner`
    /// has re-entered a lock, they are all the names of that lock, even if it asked for fewer.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let guard = client.mutex_all(["account:7", "account:3"]).lock().await?;
    /// assert_eq!(guard.names(), ["account:3", "account:7"]);
    /// println!("held as {}", guard.owner_id());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    pub fn names(&self) -> Vec<&str> {
        self.held.spec().bare_names().collect()
    }

    /// The id under which the nodes know this hold, as [`inspect`](crate::Client::inspect) shows
    /// it. It is new for each hold, except that readers of one client may share one.
    pub fn owner_id(&self) -> &str {
        self.held.owner_id()
    }

    /// The number of this guard's permit, from 0, if it is from a [`Semaphore`](crate::Semaphore).
    /// The guard's token can then be compared only with those of other holders of the same permit.
    pub fn permit(&self) -> Option<u32> {
        self.held.permit().map(u32::from)
    }

    /// Whether this is a reader's guard. At a fence, a reader calls `claim_shared`.
    pub fn is_shared(&self) -> bool {
        self.held.spec().mode == crate::script::Mode::Shared
    }

    /// How long the lock stays valid if it is not renewed again; zero once it is lost.
    pub fn remaining(&self) -> Duration {
        self.held.remaining().unwrap_or_default()
    }

    /// Whether the lock is valid now. This reads the clock and costs no I/O. A pause can come
    /// right after it, so it is no substitute for a fence.
    pub fn is_held(&self) -> bool {
        self.held.remaining().is_ok()
    }

    /// A future that completes when the lock ends, and says why. That is at the latest when
    /// `remaining` reaches zero. The future does not keep the lock held; after a release it gives
    /// [`LossReason::Released`]. Cancelling it does nothing.
    ///
    /// It runs on any executor, and is woken even if the client is stuck in the program's log
    /// writer or metrics recorder. On a single-threaded runtime, though, a stuck client blocks your
    /// task too, unless the client has a
    /// [`dedicated_thread`](crate::ClientBuilder::dedicated_thread).
    pub fn lost(&self) -> impl Future<Output = LossReason> + Send + 'static + use<> {
        self.held.lost()
    }

    /// Runs `work` for as long as the lock holds. Cancelling drops the work and keeps the lock.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lock is lost first, in which case the work is
    /// dropped. Also if the work completed, but the lock was no longer valid by then.
    pub async fn run<F: IntoFuture>(&self, work: F) -> Result<F::Output> {
        let span = self.span();
        let outcome = {
            // Not `instrument`, which would enter the span to drop the work. That calls the
            // program's log, and a blocked log must not delay stopping the work.
            let mut work = pin!(work.into_future());
            let traced = poll_fn(|cx| span.in_scope(|| work.as_mut().poll(cx)));
            match select(pin!(self.lost()), traced).await {
                Either::Left((reason, _)) => Err(self.held.lost_error(reason)),
                Either::Right((output, _)) => self.held.check().map(|_| output),
            }
        };
        if outcome.is_err() && !span.is_disabled() {
            self.held.report(|| drop(span));
        }
        outcome
    }

    /// Runs `work` to its end, even if the lock is lost meanwhile or was lost already. Use it for
    /// work that must not be cut short, such as a charge. The outcome says whether the lock held.
    /// Cancelling drops the work and keeps the lock.
    pub async fn run_to_end<F: IntoFuture>(&self, work: F) -> Outcome<F::Output> {
        self.held.attend();
        let output = work.into_future().instrument(self.span()).await;
        Outcome { output, loss: self.held.remaining().err() }
    }

    /// Another guard of the same hold. The lock is released with the last of its guards.
    ///
    /// It is public only for the Python package, which passes on the guard of a `single_flight`.
    #[doc(hidden)]
    pub fn share(&self) -> Self {
        Self::new(self.held.clone())
    }

    /// Lends the guard to `work`, runs that to its end, and releases.
    pub(crate) async fn lend<T>(self, work: impl AsyncFnOnce(&Self) -> T) -> Outcome<T> {
        let outcome = self.run_to_end(work(&self)).await;
        // The work is done, so neither a later loss nor a failed release changes the outcome. A
        // failed release is logged.
        let _ = self.release().await;
        outcome
    }

    fn span(&self) -> Span {
        observe::work_span(self.held.spec(), self.token())
    }

    /// Makes the lock valid for at least `ttl` from now, less the drift allowance. It never
    /// shortens the lock, and never extends it past `max_hold`. If cancelled, the nodes may keep
    /// the lock for longer, but the guard's validity stays as it was.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `ttl` is above `max_ttl`; `Lost`; or `Unavailable` if no quorum answered,
    /// which leaves the lock as it was.
    pub async fn extend(&self, ttl: Duration) -> Result<()> {
        self.held.extend(ttl).await
    }

    /// Passes the lock on without freeing it. Send the [`Handoff`] to another process, which
    /// [resumes](crate::Client::resume) it and so gets a guard. Detaching takes two round trips.
    ///
    /// Stop writing under this guard's token before the call. The lock is renewed one last time,
    /// and then waits for one lease, or longer if an [`extend`](Self::extend) had given it more.
    /// Neither a shutdown nor an exit of this process releases it. If a `resume` fails halfway, the
    /// hand-off gets a full new lease on the nodes that it reached.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a semaphore's permit, a leader, or a lock of which its
    /// [`Owner`](crate::Owner) has other guards. The lock then stays held, and
    /// [`Error::into_guard`] gives the guard back.
    ///
    /// `Lost`, or `Unavailable` if no quorum answered. These release the lock as dropping the guard
    /// would, and so does cancelling.
    pub async fn detach(self) -> Result<Handoff> {
        engine::detach(self.held).await.map(Handoff::new)
    }

    /// Turns a writer or a mutex into a reader in one round trip, so that no other writer comes
    /// between. Readers at the head of the queue are let in.
    ///
    /// The reader has the same token and lease, and `max_hold` and `min_hold` still count from the
    /// writer's grant. At a fence, use `claim_shared` from now on. A future from the writer's
    /// [`lost`](Self::lost) completes with `Released`, so get a new one from the reader.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let prices = client.rwlock("prices");
    /// let reader = prices.write().await?.downgrade().await?;
    /// assert!(prices.try_read().await?.is_some());
    /// assert!(prices.try_write().await?.is_none());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`detach`](Self::detach), and `InvalidInput` for a reader too.
    pub async fn downgrade(self) -> Result<Self> {
        engine::downgrade(self.held).await.map(Self::new)
    }

    /// Releases the lock, and waits until a quorum has done so. Nodes that cannot be reached cause
    /// no error, only a log entry, since they get the release when they are back. Cancelling it
    /// still releases. If an `Owner` has other guards of this lock, it stays held until the last of
    /// them goes.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lock had been lost before the call.
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if nodes refuse the release, so that the lock
    /// stays taken until its lease ends. Neither undoes work that a fence has accepted, so do not
    /// report that work as failed.
    pub async fn release(self) -> Result<()> {
        let valid = self.held.check().map(drop);
        match Arc::into_inner(self.held) {
            Some(last) if valid.is_ok() => last.release().await,
            // Either other guards keep the lock, or it is lost and dropping it cleans up the nodes.
            _ => valid,
        }
    }
}

impl Error {
    /// The guard of a [`detach`](Guard::detach) or [`downgrade`](Guard::downgrade) that was refused
    /// as `InvalidInput`. Its lock is held for as long as the error or that guard lives.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let permit = client.semaphore("provider", 8).acquire().await?;
    /// let permit = permit.detach().await.unwrap_err().into_guard();
    /// assert!(permit.is_some_and(|guard| guard.is_held()));
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    pub fn into_guard(self) -> Option<Guard> {
        self.take_hold().map(Guard::new)
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &format_args!("{}", self.held.spec()))
            .field("token", &self.token())
            .field("remaining", &self.remaining())
            .finish()
    }
}

impl<T> Outcome<T> {
    /// Whether the lock was still valid when the work ended.
    pub fn held(&self) -> bool {
        self.loss.is_none()
    }

    /// How the lock was lost, if it was.
    pub fn loss(&self) -> Option<LossReason> {
        self.loss
    }

    /// What the work returned.
    pub fn output(&self) -> &T {
        &self.output
    }

    /// What the work returned, whether or not the lock held.
    pub fn into_output(self) -> T {
        self.output
    }

    /// What the work returned, and how the lock was lost, if it was.
    pub fn into_parts(self) -> (T, Option<LossReason>) {
        (self.output, self.loss)
    }
}

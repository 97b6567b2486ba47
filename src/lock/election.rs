//! Leader election: campaigning, and reading and watching who leads.

use super::Guard;
use crate::engine::{Handle, WaitPolicy, election};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Lease;
use crate::script::record::LONGEST_VALUE;
use crate::script::{Leadership, LockSpec, Mode};
use crate::token::FencingToken;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// An election: at most one candidate leads, and shows a value, such as its address, to anybody
/// who asks. It is only a handle: making one costs no I/O.
///
/// The leader holds the [`Mutex`](crate::Mutex) of the same name, so its [`Guard`] is renewed,
/// signals loss and has a token like any other. Releasing the guard is resigning. Candidates lead
/// in the order of their arrival.
///
/// ```
/// # #[cfg(feature = "testing")]
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> redfence::Result<()> {
/// # let client = redfence::testing::Nodes::new().client()?;
/// let election = client.election("scheduler");
/// let guard = election.campaign("10.0.0.7:8080").await?;
///
/// let leader = election.leader().await?.expect("somebody leads");
/// assert_eq!((leader.value(), leader.token()), ("10.0.0.7:8080", guard.token()));
///
/// guard.release().await?;
/// assert_eq!(election.leader().await?, None);
/// # Ok(()) }
/// # #[cfg(not(feature = "testing"))] fn main() {}
/// ```
///
/// # Cancel safety
///
/// Dropping a campaign leaves the queue, and releases whatever the nodes had granted. A candidate
/// sends its value only after it has won, in one more round trip. If it is dropped during that
/// round trip, observers may see it lead for a moment. If it is dropped earlier, they never see it.
///
/// # Errors
///
/// As for a [`Mutex`](crate::Mutex); and `InvalidInput` for a value of more than 4,096 bytes.
#[derive(Clone)]
pub struct Election {
    handle: Arc<Handle>,
    spec: Result<Arc<LockSpec>>,
    lease: Lease,
}

/// Who led an [`Election`] when the nodes were asked. A leader that has crashed is shown until
/// its lease ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader(Leadership);

/// Watches who leads an [`Election`].
///
/// The nodes notify the observer of each change, so it costs them next to nothing in between. It
/// never shows a smaller token after a larger one. After several quick changes it may show only the
/// latest.
///
/// ```
/// # #[cfg(feature = "testing")]
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> redfence::Result<()> {
/// # let client = redfence::testing::Nodes::new().client()?;
/// let mut observer = client.election("scheduler").observe();
/// assert_eq!(observer.next().await?, None);
///
/// let guard = client.election("scheduler").campaign("10.0.0.7:8080").await?;
/// assert_eq!(observer.next().await?.map(|leader| leader.token()), Some(guard.token()));
/// # Ok(()) }
/// # #[cfg(not(feature = "testing"))] fn main() {}
/// ```
pub struct Observer {
    election: Election,
    observation: Option<election::Observation>,
}

impl Election {
    pub(crate) fn new(handle: &Arc<Handle>, name: &str) -> Self {
        let spec = LockSpec::new(&handle.config().prefix, [name], Mode::Leader).map(Arc::new);
        Self { handle: handle.clone(), spec, lease: handle.config().default_lease() }
    }

    /// Uses `lease` instead of the client's. A crashed leader is replaced only when its lease ends.
    #[must_use]
    pub fn with_lease(mut self, lease: Lease) -> Self {
        self.lease = lease;
        self
    }

    /// Attaches `note`, such as a request id, to each hold, for [`inspect`](crate::Client::inspect)
    /// to show. It costs no round trip. With more than 256 bytes, campaigning gives `InvalidInput`.
    #[must_use]
    pub fn with_note(mut self, note: impl AsRef<str>) -> Self {
        self.spec = self.spec.and_then(|spec| spec.with_note(note.as_ref()).map(Arc::new));
        self
    }

    /// Waits to become the leader, with no time limit, even while the nodes are down. By the time
    /// it returns, `value` is stored on a quorum.
    pub async fn campaign(&self, value: impl AsRef<str>) -> Result<Guard> {
        self.campaign_timeout(value, Duration::MAX).await
    }

    /// Waits at most `timeout` to win, as [`Mutex::lock_timeout`](crate::Mutex::lock_timeout) does,
    /// and then one round trip to store `value`.
    pub async fn campaign_timeout(
        &self,
        value: impl AsRef<str>,
        timeout: Duration,
    ) -> Result<Guard> {
        self.stand(checked(value.as_ref())?, WaitPolicy::For(timeout)).await
    }

    /// Becomes the leader if nobody leads and no other candidate waits. `None` always means that
    /// the name is busy; too few nodes give an error.
    pub async fn try_campaign(&self, value: impl AsRef<str>) -> Result<Option<Guard>> {
        match self.stand(checked(value.as_ref())?, WaitPolicy::Try).await {
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The leader that a quorum shows, if any. This writes nothing, so cancelling it does nothing.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if no quorum answers. A node in quarantine does not
    /// count, since it may have forgotten the leader.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        let spec = self.spec()?;
        let found = election::leader(self.handle.enter(), spec, None).await?;
        Ok(found.map(|(leadership, _)| Leader(leadership)))
    }

    /// A new observer. It asks nothing of the nodes before its first [`next`](Observer::next).
    pub fn observe(&self) -> Observer {
        Observer { election: self.clone(), observation: None }
    }

    async fn stand(&self, value: Arc<str>, wait: WaitPolicy) -> Result<Guard> {
        election::campaign(&self.handle, self.spec()?, self.lease, wait, value)
            .await
            .map(Guard::new)
    }

    fn spec(&self) -> Result<&Arc<LockSpec>> {
        self.handle.check_process()?;
        self.spec.as_ref().map_err(Clone::clone)
    }
}

fn checked(value: &str) -> Result<Arc<str>> {
    match value.len() {
        ..=LONGEST_VALUE => Ok(value.into()),
        bytes => Err(Error::invalid(format!(
            "a leader's value has {bytes} bytes; the limit is {LONGEST_VALUE}"
        ))),
    }
}

impl Leader {
    /// The value that the leader campaigned with. Another program wrote it, so escape it for a
    /// terminal or a log.
    pub fn value(&self) -> &str {
        &self.0.value
    }

    /// The token of its guard, which is larger than that of every earlier leader.
    pub fn token(&self) -> FencingToken {
        self.0.token
    }
}

impl Observer {
    /// The present leader at the first call, and from then on the next change. `None` means that
    /// nobody leads. Cancelling it loses no change.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) if no quorum answers, at most once a second. The
    /// observer stays usable, and gives the present leader once the nodes are back. Any other error
    /// is permanent, such as [`Shutdown`](ErrorKind::Shutdown) once the client stops.
    pub async fn next(&mut self) -> Result<Option<Leader>> {
        let spec = self.election.spec()?;
        let engine = self.election.handle.enter();
        let start = || election::Observation::new(engine, spec.clone());
        Ok(self.observation.get_or_insert_with(start).next(engine).await?.map(Leader))
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Election");
        match &self.spec {
            Ok(spec) => out.field("name", &format_args!("{spec}")),
            Err(error) => out.field("invalid", &error.to_string()),
        };
        out.field("lease", &self.lease).finish_non_exhaustive()
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Observer").field(&self.election).finish()
    }
}

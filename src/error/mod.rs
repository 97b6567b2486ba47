//! The one error type, and the reasons for which a lock ends.

mod cause;

pub use cause::{NodeCause, NodeCauseKind};

use crate::sync::Lock;
use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// The result of a lock operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An `engine::HoldGuard`. Its type is erased, because this layer may not import the engine.
type AnyHold = Arc<dyn Any + Send + Sync>;

/// Why an operation failed. Match on [`kind`](Self::kind), and log the text, which says what each
/// node answered. It never contains a password.
///
/// [`node_causes`](Self::node_causes) has those answers as data. The
/// [`source`](std::error::Error::source) is the node's answer that most needs attention. If the
/// error is about a file that could not be read, it is the system's error.
///
/// ```
/// let error = redfence::Client::builder(["a:6379", "a:6379"]).build().unwrap_err();
/// assert!(error.to_string().contains("listed twice"));
/// ```
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    loss: Option<LossReason>,
    causes: Box<[NodeCause]>,
    /// The system's error. It is never changed, so a panic cannot leave it half written.
    io: Option<Arc<AssertUnwindSafe<io::Error>>>,
    holder: Option<Box<str>>,
    /// A refused `detach` or `downgrade` has consumed its guard. The lock stays held in here, until
    /// `into_guard` takes it back.
    guard: Option<Arc<Lock<Option<AnyHold>>>>,
}

/// The class of an [`Error`].
///
/// ```
/// let error = redfence::Client::builder(["a:6379", "a:6379"]).build().unwrap_err();
/// assert_eq!(error.kind(), redfence::ErrorKind::InvalidInput);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is wrong.
    InvalidInput,
    /// The nodes are set up in a way that waiting cannot cure, such as a wrong password or two
    /// addresses of one server.
    Misconfigured,
    /// The time ran out while the lock was busy.
    Timeout,
    /// Too few nodes answered in time to form a quorum.
    Unavailable,
    /// The lock was lost; [`Error::loss_reason`] says how.
    Lost,
    /// The client is draining or has shut down.
    Shutdown,
    /// The client belongs to the process from which this one was forked. Build a new one.
    Forked,
}

/// Why a guard stopped being valid.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let guard = client.mutex("order:42").lock().await?;
/// client.shutdown().await;
/// assert_eq!(guard.lost().await, redfence::LossReason::Shutdown);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossReason {
    /// A fixed lease ran out.
    Expired,
    /// The lease ran out before a majority of the nodes had confirmed a renewal.
    NotRenewed,
    /// So many nodes have lost the lock that no majority has it, as after a forced unlock.
    Taken,
    /// The lease's `max_hold` was reached.
    MaxHold,
    /// The client was shut down.
    Shutdown,
    /// The guard was released or dropped.
    Released,
    /// The guard belongs to the process from which this one was forked, which may still hold it.
    Forked,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How the lock was lost, if the kind is [`ErrorKind::Lost`].
    pub fn loss_reason(&self) -> Option<LossReason> {
        self.loss
    }

    /// Whether the same call may succeed later with nothing changed: the lock was busy, or too few
    /// nodes answered. Pause before you repeat it.
    ///
    /// It is false for [`Lost`](ErrorKind::Lost), since a lost guard stays lost. You can take the
    /// lock again, but only you know whether the interrupted work is safe to repeat.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(1);
    /// # let client = redfence::Client::builder(nodes.urls()).build()?;
    /// # client.init().await?;
    /// let order = client.mutex("order:42");
    /// let held = order.lock().await?;
    /// assert!(order.lock_timeout(std::time::Duration::ZERO).await.unwrap_err().is_retryable());
    /// assert!(!client.mutex("").lock().await.unwrap_err().is_retryable());
    /// # Ok(()) }
    /// ```
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Timeout | ErrorKind::Unavailable)
    }

    /// The reason for each node that did not vote, in the order in which the nodes were listed. It
    /// is empty if the error is not about nodes, as for a busy lock.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(1);
    /// # let client = redfence::Client::builder(nodes.urls()).build()?;
    /// # client.init().await?;
    /// # nodes[0].kill();
    /// if let Err(error) = client.mutex("order:42").try_lock().await {
    ///     for cause in error.node_causes() {
    ///         eprintln!("{} is {:?}", cause.address(), cause.kind());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn node_causes(&self) -> &[NodeCause] {
        &self.causes
    }

    /// Who held the lock, if the kind is [`Timeout`](ErrorKind::Timeout) and the nodes have said so:
    /// the owner id, the host, the process, the label and the note, on one line. Of several readers
    /// or permits it names one.
    pub fn holder(&self) -> Option<&str> {
        self.holder.as_deref()
    }

    pub(crate) fn with_holder(self, holder: Option<String>) -> Self {
        Self { holder: holder.map(Into::into), ..self }
    }

    pub(crate) fn with_guard(self, guard: AnyHold) -> Self {
        Self { guard: Some(Lock::new(Some(guard)).into()), ..self }
    }

    pub(crate) fn take_hold<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.guard.as_ref()?.lock().take()?.downcast().ok()
    }

    /// An error for a test of your own error handling. For one with a
    /// [`loss_reason`](Self::loss_reason), use [`lost`](Self::lost).
    ///
    /// ```
    /// let error = redfence::Error::new(redfence::ErrorKind::Timeout, "the lock is busy");
    /// assert!(error.is_retryable());
    /// ```
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            loss: None,
            causes: Box::default(),
            io: None,
            holder: None,
            guard: None,
        }
    }

    /// The error of a guard that has lost `lock`, for your own tests.
    ///
    /// ```
    /// let error = redfence::Error::lost("order:42", redfence::LossReason::Expired);
    /// assert_eq!(error.kind(), redfence::ErrorKind::Lost);
    /// ```
    pub fn lost(lock: impl fmt::Display, reason: LossReason) -> Self {
        let message = format!("the lock {lock} was lost: {reason}; {}", reason.advice());
        Self { loss: Some(reason), ..Self::new(ErrorKind::Lost, message) }
    }

    /// This error with these [`node_causes`](Self::node_causes). Its text stays as it is.
    ///
    /// ```
    /// use redfence::{Error, ErrorKind, NodeCause, NodeCauseKind};
    ///
    /// let down = NodeCause::new("a:6379", NodeCauseKind::Unreachable, "refused the connection");
    /// let error = Error::new(ErrorKind::Unavailable, "no quorum").with_node_causes([down]);
    /// assert_eq!(error.node_causes()[0].address(), "a:6379");
    /// ```
    #[must_use]
    pub fn with_node_causes(self, causes: impl IntoIterator<Item = NodeCause>) -> Self {
        Self { causes: causes.into_iter().collect(), ..self }
    }

    #[cfg(any(feature = "serde", feature = "tls"))]
    pub(crate) fn with_source(self, source: io::Error) -> Self {
        Self { io: Some(Arc::new(AssertUnwindSafe(source))), ..self }
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn forked() -> Self {
        let message = "this client was built before a fork, and belongs to the parent process; \
                       build a new one in the child";
        Self::new(ErrorKind::Forked, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// `main` and `unwrap` print this form. It leaves out `causes`, which the message already lists.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind)
            .field("message", &self.message)
            .field("loss", &self.loss)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // A misconfigured node matters most. One that gave no answer matters least, as it may only
        // have been slower than the others.
        let urgency = |cause: &&NodeCause| match cause.kind() {
            NodeCauseKind::Misconfigured => 0,
            NodeCauseKind::NoAnswer => 2,
            _ => 1,
        };
        match self.causes.iter().min_by_key(urgency) {
            Some(cause) => Some(cause),
            None => Some(&self.io.as_ref()?.0),
        }
    }
}

impl LossReason {
    /// A stable name in snake case, fit for a metric's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::NotRenewed => "not_renewed",
            Self::Taken => "taken",
            Self::MaxHold => "max_hold",
            Self::Shutdown => "shutdown",
            Self::Released => "released",
            Self::Forked => "forked",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Expired => "stop its work, and for long work use a renewing lease",
            Self::NotRenewed => {
                "stop its work, and look for nodes that are down or a pause of this process"
            }
            Self::Taken => "stop its work, as another holder may have started",
            Self::MaxHold => "stop its work, and raise max_hold if the work needs longer",
            Self::Shutdown => "stop its work, and drain the client first to let holders finish",
            Self::Released | Self::Forked => "take the lock again before doing more work",
        }
    }
}

impl fmt::Display for LossReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "its fixed lease ran out",
            Self::NotRenewed => "no majority of the nodes renewed it in time",
            Self::Taken => {
                "it was removed from so many nodes that no majority has it, as by a forced unlock \
                 or by restarts"
            }
            Self::MaxHold => "it reached max_hold",
            Self::Shutdown => "the client shut down",
            Self::Released => "it was released",
            Self::Forked => "it was taken before a fork, and belongs to the parent process",
        })
    }
}

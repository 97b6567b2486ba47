//! The storage side of a lock: refusing a holder that a later one has overtaken.
//!
//! A process can be stopped for longer than its lease at any instruction, also between
//! checking its guard and writing. Only the store can refuse that write. It keeps the highest
//! [`FencingToken`] that it has seen for each resource, and lets no lower one pass.
//!
//! | the data is in | use |
//! |---|---|
//! | PostgreSQL | [`postgres`]: SQL for any driver, and calls for tokio-postgres (feature `postgres`); `sqlx` (feature `sqlx`) |
//! | one Redis server | [`redis::Store`] |
//! | a service that is sent tokens | [`local::Fence`] |
//!
//! Three rules hold for all of them:
//!
//! - **Claim before you read.** Otherwise a stale write can land between your read and your
//!   first write, and be lost.
//! - **One lock name guards each resource.** Tokens of different names have no order.
//! - The holder of a read lock makes a shared claim. Readers shut out earlier writers, but not
//!   each other.
//!
//! What cannot check a token, such as a payment gateway, needs an idempotency key instead.

pub mod local;
pub mod postgres;
pub mod redis;
#[cfg(feature = "sqlx")]
pub mod sqlx;

use std::{fmt, io};

use crate::FencingToken;

/// A store refused a token, because it has seen a higher one for that resource. A store that has
/// forgotten old resources also refuses a token below theirs, as this resource may have been one.
///
/// The refused call changed nothing. Trying again with the same token cannot succeed: take the
/// lock again, and start over from the claim.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let fence = redfence::fence::local::Fence::new(100);
/// drop(fence.claim("printer", "34".parse()?).await?);
///
/// let stale = fence.claim("printer", "33".parse()?).await.unwrap_err();
/// assert_eq!((u64::from(stale.offered()), u64::from(stale.current())), (33, 34));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub struct StaleToken {
    offered: FencingToken,
    current: FencingToken,
    io_error: Option<io::ErrorKind>,
}

impl StaleToken {
    /// A refusal of `offered` by a store that has seen `current`: for a test of your error
    /// handling, or a fence of your own.
    ///
    /// ```
    /// let stale = redfence::fence::StaleToken::new("33".parse()?, "34".parse()?);
    /// assert_eq!(stale.to_string(), "stale fencing token 33: the store has seen 34");
    /// # Ok::<(), redfence::InvalidToken>(())
    /// ```
    pub fn new(offered: FencingToken, current: FencingToken) -> Self {
        Self { offered, current, io_error: None }
    }

    fn unsaved(offered: FencingToken, cause: io::ErrorKind) -> Self {
        Self { offered, current: offered, io_error: Some(cause) }
    }

    /// The token that was refused.
    pub fn offered(&self) -> FencingToken {
        self.offered
    }

    /// The lowest token that the store would have accepted.
    pub fn current(&self) -> FencingToken {
        self.current
    }

    /// Set if a fence from [`local::Fence::open`] refused the token only because it could not write
    /// its file. The token is not stale then, and may pass later.
    pub fn io_error(&self) -> Option<io::ErrorKind> {
        self.io_error
    }
}

impl fmt::Display for StaleToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offered, current, io_error } = self;
        match io_error {
            None => write!(f, "stale fencing token {offered}: the store has seen {current}"),
            Some(cause) => {
                write!(
                    f,
                    "fencing token {offered} was refused: the fence cannot write its file: {cause}"
                )
            }
        }
    }
}

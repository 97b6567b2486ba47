//! The [fence in PostgreSQL](super::postgres), through sqlx 0.9. Needs the feature `sqlx`.
//!
//! ```
//! use redfence::fence;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = harness::Postgres::start();
//! # server.psql("CREATE TABLE payments (order_id bigint, token bigint)");
//! # let pool = sqlx::PgPool::connect(&server.url()).await?;
//! # let nodes = harness::Nodes::of(1);
//! # let client = redfence::Client::builder(nodes.urls()).build()?;
//! # client.init().await?;
//! fence::sqlx::install(&pool).await?;
//!
//! let guard = client.mutex("order:42").lock().await?;
//! let mut tx = pool.begin().await?;
//! fence::sqlx::claim_all(&mut tx, &guard).await?;
//! // A token binds and decodes as a `bigint`.
//! let pay = sqlx::query_scalar("INSERT INTO payments VALUES (42, $1) RETURNING token");
//! let stored: redfence::FencingToken = pay.bind(guard.token()).fetch_one(&mut *tx).await?;
//! tx.commit().await?;
//! assert_eq!(stored, guard.token());
//! # Ok(()) }
//! ```
//!
//! This crate chooses neither sqlx's runtime nor its TLS; your own dependency on sqlx does.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgDatabaseError, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, PgExecutor, Postgres, Transaction, Type};

use super::StaleToken;
use super::postgres::SQL;
use super::postgres::call::Call;
use crate::{FencingToken, Guard};

/// Why a claim failed. Either way, the transaction can only be rolled back.
///
/// `?` turns a [`sqlx::Error`] into this, so it can be the error of a whole fenced transaction.
///
/// ```
/// use redfence::fence::sqlx::{Error, claim};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = harness::Postgres::start();
/// # let pool = sqlx::PgPool::connect(&server.url()).await?;
/// # redfence::fence::sqlx::install(&pool).await?;
/// # server.psql("SELECT redfence_claim('order:42', 34)");
/// let mut tx = pool.begin().await?;
/// let refused = claim(&mut tx, "order:42", "33".parse()?).await;
/// assert!(matches!(refused, Err(Error::Stale(_))));
/// tx.rollback().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A later holder has claimed the resource. Or the fence was pruned, and has forgotten a higher
    /// token that may have been this resource's.
    #[error(transparent)]
    Stale(StaleToken),
    /// Anything else. After a serialization failure (SQLSTATE 40001), run the transaction again
    /// with the same token.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// Installs the fence, by running [`SQL`] on a pool, a connection or a transaction.
///
/// Every instance of a service may call it at every start. If the future is dropped, the fence is
/// installed wholly or not at all. The [module](self) has an example.
pub async fn install(executor: impl PgExecutor<'_>) -> Result<(), sqlx::Error> {
    executor.execute(SQL).await.map(drop)
}

/// Claims every name of `guard`, until `transaction` ends.
///
/// A reader's guard makes shared claims, and a semaphore's claims `NAME#PERMIT`.
///
/// Call it before the transaction reads anything, and not in a nested one, whose rollback would
/// end the claim. It waits for any open transaction that has claimed the same resource. If the
/// future is dropped the claim may still be made; rolling back undoes it. The [module](self) has
/// an example.
pub async fn claim_all(
    transaction: &mut Transaction<'_, Postgres>,
    guard: &Guard,
) -> Result<(), Error> {
    run(transaction, Call::of(guard)).await
}

/// Like [`claim_all`], for code that has a token but no guard: claims `resource` (1 to 1,024 bytes)
/// for an exclusive holder. The token must be from the lock that guards that resource.
///
/// [`Error`] has an example.
pub async fn claim(
    transaction: &mut Transaction<'_, Postgres>,
    resource: &str,
    token: FencingToken,
) -> Result<(), Error> {
    run(transaction, Call::exclusive(resource, token)).await
}

/// Like [`claim`], for the holder of a read lock: only a later writer makes its token stale.
///
/// This writes to the fence's row too, so it needs a transaction that can write, and readers of
/// one resource take turns.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = harness::Postgres::start();
/// # let pool = sqlx::PgPool::connect(&server.url()).await?;
/// # redfence::fence::sqlx::install(&pool).await?;
/// for reader in ["34", "33"] {
///     let mut tx = pool.begin().await?;
///     redfence::fence::sqlx::claim_shared(&mut tx, "prices", reader.parse()?).await?;
///     // ... read the prices ...
///     tx.commit().await?;
/// }
/// # Ok(()) }
/// ```
pub async fn claim_shared(
    transaction: &mut Transaction<'_, Postgres>,
    resource: &str,
    token: FencingToken,
) -> Result<(), Error> {
    run(transaction, Call::shared(resource, token)).await
}

async fn run(transaction: &mut Transaction<'_, Postgres>, call: Call) -> Result<(), Error> {
    // Not cached: a prepared statement belongs to one server session, and behind PgBouncer the next
    // transaction may get another.
    let query = sqlx::query(call.statement()).persistent(false);
    let result = query.bind(&call.resources).bind(call.token).execute(&mut **transaction).await;
    result
        .map(drop)
        .map_err(|error| stale(&call, &error).map_or(Error::Database(error), Error::Stale))
}

fn stale(call: &Call, error: &sqlx::Error) -> Option<StaleToken> {
    let error: &PgDatabaseError = error.as_database_error()?.try_downcast_ref()?;
    call.stale(error.code(), error.detail())
}

/// A token is a `bigint`. Needs the feature `sqlx`.
impl Type<Postgres> for FencingToken {
    fn type_info() -> PgTypeInfo {
        <i64 as Type<Postgres>>::type_info()
    }
}

/// Needs the feature `sqlx`.
impl PgHasArrayType for FencingToken {
    fn array_type_info() -> PgTypeInfo {
        i64::array_type_info()
    }
}

/// Needs the feature `sqlx`.
impl Encode<'_, Postgres> for FencingToken {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(i64::from(*self), buffer)
    }
}

/// Fails for a number that is no token. Needs the feature `sqlx`.
impl Decode<'_, Postgres> for FencingToken {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(<i64 as Decode<Postgres>>::decode(value)?.try_into()?)
    }
}

//! A fence in PostgreSQL.
//!
//! Put [`SQL`] in a migration. Then begin each transaction with
//! `SELECT redfence_claim($1, $2)`, from any driver, binding the resource's name and the token
//! as a `bigint`. A stale token raises [`STALE_SQLSTATE`] and aborts the transaction. The
//! feature `postgres` adds `claim` and `claim_shared`, which do this for tokio-postgres, and the
//! feature `sqlx` has the same in `fence::sqlx`.
//!
//! A claim lasts until its transaction ends, and later claims of that resource wait for it. Set
//! `idle_in_transaction_session_timeout`, so that a stopped holder cannot keep them waiting.

#[cfg(feature = "postgres")]
pub use driver::{Error, claim, claim_shared};

/// The fence's table and functions, as one statement that is safe to run again.
///
/// It keeps to a fence that is on the search path, and otherwise makes one in the current schema.
///
/// ```
/// use redfence::fence::postgres::{SQL, STALE_SQLSTATE};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = harness::Postgres::start();
/// # let (db, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await?;
/// # tokio::spawn(connection);
/// db.batch_execute(SQL).await?;
///
/// db.batch_execute("BEGIN; SELECT redfence_claim('order:42', 34); COMMIT").await?;
/// let stale = db.batch_execute("BEGIN; SELECT redfence_claim('order:42', 33)").await.unwrap_err();
/// assert_eq!(stale.code().map(|state| state.code()), Some(STALE_SQLSTATE));
/// # Ok(()) }
/// ```
pub const SQL: &str = include_str!("postgres.sql");

/// What to run first if [`SQL`] says that it cannot take over the fence that it found.
///
/// The text begins with what it does.
pub const UPGRADE_SQL: &str = include_str!("upgrade.sql");

/// The SQLSTATE that a stale token raises.
pub const STALE_SQLSTATE: &str = "RF001";

/// The SQLSTATE of a write to a protected table, in a transaction that has made no claim.
pub const UNCLAIMED_SQLSTATE: &str = "RF002";

/// What a claim sends and gets back, whatever the driver.
#[cfg(any(feature = "postgres", feature = "sqlx"))]
pub(super) mod call {
    use crate::FencingToken;
    use crate::fence::StaleToken;

    pub const CLAIM: &str = "SELECT redfence_claim($1, $2)";
    pub const CLAIM_SHARED: &str = "SELECT redfence_claim_shared($1, $2)";

    /// The refusal that an error of the server stands for, if it is one.
    pub fn stale(state: &str, detail: Option<&str>, offered: FencingToken) -> Option<StaleToken> {
        let detail = detail.filter(|_| state == super::STALE_SQLSTATE)?;
        Some(StaleToken::new(offered, detail.split_once("current=")?.1.parse().ok()?))
    }
}

#[cfg(feature = "postgres")]
mod driver {
    use tokio_postgres::Transaction;
    use tokio_postgres::types::Type;

    use super::call;
    use crate::FencingToken;
    use crate::fence::StaleToken;

    /// Why a claim failed. Either way, the transaction can only be rolled back.
    ///
    /// Needs the feature `postgres`.
    ///
    /// ```
    /// use redfence::fence::postgres::{Error, claim};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = harness::Postgres::start();
    /// # let (mut db, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await?;
    /// # tokio::spawn(connection);
    /// # db.batch_execute(redfence::fence::postgres::SQL).await?;
    /// # server.psql("SELECT redfence_claim('order:42', 34)");
    /// let tx = db.transaction().await?;
    /// let refused = claim(&tx, "order:42", "33".parse()?).await;
    /// assert!(matches!(refused, Err(Error::Stale(_))));
    /// tx.rollback().await?;
    /// # Ok(()) }
    /// ```
    #[derive(Debug, thiserror::Error)]
    #[non_exhaustive]
    pub enum Error {
        /// A later holder has claimed the resource, or may have before it was pruned.
        #[error(transparent)]
        Stale(StaleToken),
        /// Anything else. After a serialization failure (SQLSTATE 40001), run the transaction
        /// again with the same token.
        #[error(transparent)]
        Database(tokio_postgres::Error),
    }

    /// Claims `resource` (1 to 1,024 bytes) for an exclusive holder, until `transaction` ends.
    ///
    /// Call it before the transaction reads anything. It waits for any open transaction that has
    /// claimed the same resource. If the future is dropped the claim may still be made; rolling
    /// back undoes it.
    ///
    /// Needs the feature `postgres`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = harness::Postgres::start();
    /// # let (mut db, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await?;
    /// # tokio::spawn(connection);
    /// # db.batch_execute(redfence::fence::postgres::SQL).await?;
    /// # server.psql("CREATE TABLE orders AS SELECT 42 AS id, false AS paid");
    /// # let nodes = harness::Nodes::start();
    /// # let client = redfence::Client::builder(nodes.urls()).build()?;
    /// let guard = client.mutex("order:42").lock().await?;
    /// let tx = db.transaction().await?;
    /// redfence::fence::postgres::claim(&tx, "order:42", guard.token()).await?;
    /// tx.execute("UPDATE orders SET paid = true WHERE id = 42", &[]).await?;
    /// tx.commit().await?;
    /// # assert_eq!(server.psql("SELECT paid FROM orders"), "t");
    /// # Ok(()) }
    /// ```
    pub async fn claim(
        transaction: &Transaction<'_>,
        resource: &str,
        token: FencingToken,
    ) -> Result<(), Error> {
        run(transaction, call::CLAIM, resource, token).await
    }

    /// Like [`claim`], for the holder of a read lock: only a later writer makes its token stale.
    ///
    /// This writes to the fence's row too, so it needs a transaction that can write, and
    /// readers of one resource take turns.
    ///
    /// Needs the feature `postgres`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = harness::Postgres::start();
    /// # let (mut db, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await?;
    /// # tokio::spawn(connection);
    /// # db.batch_execute(redfence::fence::postgres::SQL).await?;
    /// for reader in ["34", "33"] {
    ///     let tx = db.transaction().await?;
    ///     redfence::fence::postgres::claim_shared(&tx, "prices", reader.parse()?).await?;
    ///     // ... read the prices ...
    ///     tx.commit().await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn claim_shared(
        transaction: &Transaction<'_>,
        resource: &str,
        token: FencingToken,
    ) -> Result<(), Error> {
        run(transaction, call::CLAIM_SHARED, resource, token).await
    }

    async fn run(
        transaction: &Transaction<'_>,
        sql: &str,
        resource: &str,
        offered: FencingToken,
    ) -> Result<(), Error> {
        // With the types given there is no statement to prepare, and so one round trip.
        match transaction
            .query_typed(sql, &[(&resource, Type::TEXT), (&i64::from(offered), Type::INT8)])
            .await
        {
            Ok(_) => Ok(()),
            Err(error) => Err(stale(&error, offered).map_or(Error::Database(error), Error::Stale)),
        }
    }

    fn stale(error: &tokio_postgres::Error, offered: FencingToken) -> Option<StaleToken> {
        let error = error.as_db_error()?;
        call::stale(error.code().code(), error.detail(), offered)
    }
}

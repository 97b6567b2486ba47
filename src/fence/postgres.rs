//! A fence in PostgreSQL.
//!
//! Put [`SQL`] in a migration. Then begin each transaction with
//! `SELECT redfence_claim($1, $2)`, from any driver, binding the resource's name and the token
//! as a `bigint`. A stale token raises [`STALE_SQLSTATE`] and aborts the transaction. The
//! feature `postgres` adds `claim_all`, which does this for a guard with tokio-postgres, and the
//! feature `sqlx` has the same in `fence::sqlx`.
//!
//! A claim outside a transaction protects nothing, since it ends before the write. To catch that
//! mistake, run `SELECT redfence_protect('orders')` once. That table then refuses every write whose
//! transaction has made no exclusive claim, with [`UNCLAIMED_SQLSTATE`].
//!
//! A claim lasts until its transaction ends, and later claims of that resource wait for it. Set
//! `idle_in_transaction_session_timeout`, so that a stopped holder cannot keep them waiting.

#[cfg(feature = "postgres")]
pub use driver::{Error, claim, claim_all, claim_shared};

/// The fence's table and functions, as one statement that is safe to run again.
///
/// If a fence is already on the search path, it installs into that one's schema, since a second
/// fence would hide the first one's tokens. Otherwise it uses the current schema.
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
/// A comment at its start explains what it changes.
pub const UPGRADE_SQL: &str = include_str!("upgrade.sql");

/// The SQLSTATE that a stale token raises.
pub const STALE_SQLSTATE: &str = "RF001";

/// The SQLSTATE of a write to a protected table, in a transaction that has made no claim.
pub const UNCLAIMED_SQLSTATE: &str = "RF002";

/// What a claim sends and gets back, whatever the driver.
#[cfg(any(feature = "postgres", feature = "sqlx"))]
pub(super) mod call {
    use crate::fence::StaleToken;
    use crate::{FencingToken, Guard};

    /// The statement takes `resources` as `$1`, and claims them in that order with `token`, `$2`.
    pub struct Call {
        pub resources: Vec<String>,
        pub token: FencingToken,
        shared: bool,
    }

    impl Call {
        pub fn exclusive(resource: &str, token: FencingToken) -> Self {
            Self { resources: vec![resource.to_owned()], token, shared: false }
        }

        pub fn shared(resource: &str, token: FencingToken) -> Self {
            Self { shared: true, ..Self::exclusive(resource, token) }
        }

        /// The call that claims all names of `guard`. They are sorted, so two claims cannot
        /// deadlock. Each permit of a semaphore has its own order of tokens, and so is a resource
        /// of its own.
        pub fn of(guard: &Guard) -> Self {
            let permit = guard.permit().map(|permit| format!("#{permit}")).unwrap_or_default();
            let resources = guard.names().iter().map(|name| format!("{name}{permit}")).collect();
            Self { resources, token: guard.token(), shared: guard.is_shared() }
        }

        pub fn statement(&self) -> &'static str {
            match self.shared {
                false => "SELECT redfence_claim(resource, $2) FROM unnest($1) AS resource",
                true => "SELECT redfence_claim_shared(resource, $2) FROM unnest($1) AS resource",
            }
        }

        /// The stale token that a server error reports, if it reports one. `state` is the SQLSTATE.
        pub fn stale(&self, state: &str, detail: Option<&str>) -> Option<StaleToken> {
            let detail = detail.filter(|_| state == super::STALE_SQLSTATE)?;
            Some(StaleToken::new(self.token, detail.split_once("current=")?.1.parse().ok()?))
        }
    }
}

#[cfg(feature = "postgres")]
mod driver {
    use tokio_postgres::Transaction;
    use tokio_postgres::types::Type;

    use super::call::Call;
    use crate::fence::StaleToken;
    use crate::{FencingToken, Guard};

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
        /// A later holder has claimed the resource. Or the fence was pruned, and has forgotten a
        /// higher token that may have been this resource's.
        #[error(transparent)]
        Stale(StaleToken),
        /// Anything else. After a serialization failure (SQLSTATE 40001), run the transaction
        /// again with the same token.
        #[error(transparent)]
        Database(tokio_postgres::Error),
    }

    /// Claims every name of `guard`, until `transaction` ends.
    ///
    /// A reader's guard makes shared claims, and a semaphore's claims `NAME#PERMIT`.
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
    /// # client.init().await?;
    /// let guard = client.mutex("order:42").lock().await?;
    /// let tx = db.transaction().await?;
    /// redfence::fence::postgres::claim_all(&tx, &guard).await?;
    /// tx.execute("UPDATE orders SET paid = true WHERE id = 42", &[]).await?;
    /// tx.commit().await?;
    /// # assert_eq!(server.psql("SELECT paid FROM orders"), "t");
    /// # Ok(()) }
    /// ```
    pub async fn claim_all(transaction: &Transaction<'_>, guard: &Guard) -> Result<(), Error> {
        run(transaction, Call::of(guard)).await
    }

    /// Like [`claim_all`], for code that has a token but no guard: claims `resource` (1 to 1,024
    /// bytes) for an exclusive holder. The token must be from the lock that guards that resource.
    ///
    /// Needs the feature `postgres`. [`Error`] has an example.
    pub async fn claim(
        transaction: &Transaction<'_>,
        resource: &str,
        token: FencingToken,
    ) -> Result<(), Error> {
        run(transaction, Call::exclusive(resource, token)).await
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
        run(transaction, Call::shared(resource, token)).await
    }

    async fn run(transaction: &Transaction<'_>, call: Call) -> Result<(), Error> {
        let (resources, token) = (&call.resources, i64::from(call.token));
        // With the types given there is no statement to prepare. So it is one round trip, and
        // works through PgBouncer.
        let query = transaction
            .query_typed(call.statement(), &[(resources, Type::TEXT_ARRAY), (&token, Type::INT8)])
            .await;
        query.map(drop).map_err(|error| {
            let stale =
                error.as_db_error().and_then(|it| call.stale(it.code().code(), it.detail()));
            stale.map_or(Error::Database(error), Error::Stale)
        })
    }
}

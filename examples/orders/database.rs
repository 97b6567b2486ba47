//! The way to PostgreSQL, which may lead through PgBouncer in transaction mode.
//!
//! PgBouncer refuses most start-up options, and may use another session for each transaction. So
//! there are no such options, no statement is kept, and every query is inside a transaction: sqlx
//! sends a query in two steps, which must reach the same session.

use std::time::Duration;

use redfence::fence;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Executor, PgPool, PgTransaction};

const WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Database(PgPool);

impl Database {
    /// Connects, and installs the fence and the tables.
    pub async fn open(url: &str) -> sqlx::Result<Self> {
        let options = url.parse::<PgConnectOptions>()?;
        let options = options.extra_float_digits(None).statement_cache_capacity(0);
        let db = Self(PgPoolOptions::new().acquire_timeout(WAIT).connect_with(options).await?);
        let mut tx = db.begin().await?;
        // Otherwise each start logs every table that exists already.
        tx.execute("SET LOCAL client_min_messages = warning").await?;
        fence::sqlx::install(&mut *tx).await?;
        tx.execute(include_str!("schema.sql")).await?;
        tx.commit().await?;
        Ok(db)
    }

    /// A claim is a row lock. The time-out ends the claim of a process that stops in its transaction.
    pub async fn begin(&self) -> sqlx::Result<PgTransaction<'static>> {
        self.0.begin_with("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'").await
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}

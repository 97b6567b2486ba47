//! Takes items from stock, and never more than there are.
//!
//! The resource is one row, so the row carries its own fence. That needs no function, no other
//! table and no transaction.
//!
//! `./dev example stock` runs it on throwaway servers. On your own:
//!
//! ```sh
//! export REDFENCE_NODES=redis://a,redis://b,redis://c,redis://d,redis://e DATABASE_URL=postgres://...
//! redfence init --prefix example:    # once, when the nodes are new
//! cargo run --example stock
//! ```

use std::env;
use std::time::Duration;

use redfence::{Client, ErrorKind};
use tokio_postgres::NoTls;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SCHEMA: &str = "
    DROP SCHEMA IF EXISTS redfence_example_stock CASCADE;
    CREATE SCHEMA redfence_example_stock;
    CREATE TABLE stock (sku text PRIMARY KEY, quantity bigint NOT NULL, fence bigint NOT NULL DEFAULT 0);
    INSERT INTO stock VALUES ('tea', 10);";

/// What to tell the caller. Only the first has changed the stock.
#[derive(Debug, PartialEq)]
pub enum Answer {
    Taken,
    TooFew,
    NoSuchItem,
    /// Others kept the lock for the whole wait: HTTP 409.
    Busy,
    /// Too few nodes answer. Never go on without the lock: HTTP 503.
    NoQuorum,
    /// The lock was lost before the write. Ask again.
    Interrupted,
}

pub async fn take(
    locks: &Client,
    db: &tokio_postgres::Client,
    sku: &str,
    count: u32,
) -> Result<Answer> {
    let guard = match locks.mutex(format!("stock:{sku}")).lock_timeout(Duration::from_secs(5)).await
    {
        Ok(guard) => guard,
        Err(error) if error.kind() == ErrorKind::Timeout => return Ok(Answer::Busy),
        Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(Answer::NoQuorum),
        Err(error) => return Err(error.into()),
    };
    let token = i64::from(guard.token());

    // Claims and reads in one statement. No row means a stale token, or no such item.
    let claim = "UPDATE stock SET fence = $2 WHERE sku = $1 AND fence <= $2 RETURNING quantity";
    let Some(row) = db.query_opt(claim, &[&sku, &token]).await? else {
        let exists = db.query_opt("SELECT FROM stock WHERE sku = $1", &[&sku]).await?.is_some();
        return Ok(if exists { Answer::Interrupted } else { Answer::NoSuchItem });
    };
    let left = row.get::<_, i64>(0) - i64::from(count);
    if left < 0 {
        return Ok(Answer::TooFew);
    }

    // Slow work goes here, such as asking a warehouse. Checking the guard after it saves a write
    // that may be refused; the fence is what makes the write safe.
    if !guard.is_held() {
        return Ok(Answer::Interrupted);
    }

    // Not under `Guard::run`: taking twice is not harmless, so the caller must learn what happened.
    let write = "UPDATE stock SET quantity = $3 WHERE sku = $1 AND fence = $2";
    Ok(if db.execute(write, &[&sku, &token, &left]).await? == 1 {
        Answer::Taken
    } else {
        Answer::Interrupted
    })
}

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (db, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    db.batch_execute("SET search_path = redfence_example_stock").await?;
    Ok(db)
}

pub async fn migrate(db: &tokio_postgres::Client) -> Result<()> {
    Ok(db.batch_execute(SCHEMA).await?)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let nodes = env::var("REDFENCE_NODES").map_err(|_| "set REDFENCE_NODES to the nodes' URLs")?;
    let database = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a PostgreSQL URL")?;
    let locks = Client::builder([nodes]).key_prefix("example:").build()?;
    let db = connect(&database).await?;
    migrate(&db).await?;

    let answers =
        futures::future::try_join_all((0..8).map(|_| take(&locks, &db, "tea", 3))).await?;
    println!("8 buyers want 3 each, of 10 in stock: {answers:?}");

    let served = answers.iter().filter(|answer| **answer == Answer::Taken).count();
    let left: i64 = db.query_one("SELECT quantity FROM stock", &[]).await?.get(0);
    println!("buyers served: {served}, left in stock: {left}");
    locks.shutdown().await;
    Ok(())
}

//! Pays an order once, however many requests ask for it.
//!
//! The lock keeps requests apart, the fence guards the ledger, and an idempotency key guards the
//! gateway, which cannot check a token.
//!
//! `./dev example payment` runs it on throwaway servers. On your own:
//!
//! ```sh
//! export REDFENCE_NODES=redis://a,redis://b,redis://c,redis://d,redis://e DATABASE_URL=postgres://...
//! redfence init --prefix example:    # once, when the nodes are new
//! cargo run --features postgres --example payment
//! ```

use std::collections::HashMap;
use std::env;
use std::time::Duration;

use redfence::fence::postgres::{self as fence, claim_all};
use redfence::{Client, ErrorKind};
use tokio_postgres::NoTls;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SCHEMA: &str = "
    DROP SCHEMA IF EXISTS redfence_example_payment CASCADE;
    CREATE SCHEMA redfence_example_payment;
    CREATE TABLE orders (id bigint PRIMARY KEY, cents bigint NOT NULL, paid boolean NOT NULL DEFAULT false);
    CREATE TABLE ledger (order_id bigint NOT NULL, cents bigint NOT NULL, charge text NOT NULL);
    INSERT INTO orders VALUES (42, 1999);";

/// What to tell the caller. After the last three, asking again is safe.
#[derive(Debug, PartialEq)]
pub enum Answer {
    Paid,
    AlreadyPaid,
    /// Another request is paying this order: HTTP 409.
    Busy,
    /// Too few nodes answer. Never go on without the lock: HTTP 503.
    NoQuorum,
    /// The lock passed to another request. The card may have been charged, and the next attempt
    /// will book that same charge.
    Interrupted,
}

pub async fn pay(
    locks: &Client,
    db: &mut tokio_postgres::Client,
    gateway: &Gateway,
    order: i64,
) -> Result<Answer> {
    let name = format!("order:{order}");
    // Every return drops the guard, which releases the lock.
    let guard = match locks.mutex(&name).lock_timeout(Duration::from_secs(5)).await {
        Ok(guard) => guard,
        Err(error) if error.kind() == ErrorKind::Timeout => return Ok(Answer::Busy),
        Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(Answer::NoQuorum),
        Err(error) => return Err(error.into()),
    };

    // Claim, then read. From this commit on, no earlier holder can book anything.
    let tx = db.transaction().await?;
    match claim_all(&tx, &guard).await {
        Err(fence::Error::Stale(_)) => return Ok(Answer::Interrupted),
        other => other?,
    }
    let row = tx.query_one("SELECT cents, paid FROM orders WHERE id = $1", &[&order]).await?;
    tx.commit().await?;
    let (cents, paid): (i64, bool) = (row.get(0), row.get(1));
    if paid {
        return Ok(Answer::AlreadyPaid);
    }
    if !guard.is_held() {
        return Ok(Answer::Interrupted);
    }

    // A charge must not be cut short. Its key comes from the order, so every holder sends the same.
    let (charge, loss) =
        guard.run_to_end(gateway.charge(&format!("pay-{order}"))).await.into_parts();
    if let Some(reason) = loss {
        // The money has moved, so try to book it all the same. The fence decides.
        eprintln!("the lock on {name} was lost during the charge: {reason}");
    }

    let tx = db.transaction().await?;
    match claim_all(&tx, &guard).await {
        Err(fence::Error::Stale(_)) => return Ok(Answer::Interrupted),
        other => other?,
    }
    tx.execute("INSERT INTO ledger VALUES ($1, $2, $3)", &[&order, &cents, &charge]).await?;
    tx.execute("UPDATE orders SET paid = true WHERE id = $1", &[&order]).await?;
    tx.commit().await?;
    Ok(Answer::Paid)
}

/// Stands in for a payment provider: a key that it has seen gets the first charge back.
#[derive(Debug, Default)]
pub struct Gateway {
    pub charges: tokio::sync::Mutex<HashMap<String, String>>,
}

impl Gateway {
    async fn charge(&self, idempotency_key: &str) -> String {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let mut charges = self.charges.lock().await;
        let id = format!("ch_{}", charges.len() + 1);
        charges.entry(idempotency_key.to_owned()).or_insert(id).clone()
    }
}

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (db, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    // The timeout ends the claim of a process that is stopped inside a transaction.
    db.batch_execute("SET search_path = redfence_example_payment; SET idle_in_transaction_session_timeout = '30s'")
        .await?;
    Ok(db)
}

pub async fn migrate(db: &tokio_postgres::Client) -> Result<()> {
    db.batch_execute(SCHEMA).await?;
    db.batch_execute(fence::SQL).await?;
    Ok(db.batch_execute("SELECT redfence_protect('orders'), redfence_protect('ledger')").await?)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let nodes = env::var("REDFENCE_NODES").map_err(|_| "set REDFENCE_NODES to the nodes' URLs")?;
    let database = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a PostgreSQL URL")?;
    let locks = Client::builder([nodes]).key_prefix("example:").build()?;
    let db = connect(&database).await?;
    migrate(&db).await?;

    let gateway = Gateway::default();
    let requests =
        (0..8).map(|_| async { pay(&locks, &mut connect(&database).await?, &gateway, 42).await });
    println!("8 requests to pay order 42: {:?}", futures::future::try_join_all(requests).await?);

    let booked: i64 = db.query_one("SELECT count(*) FROM ledger", &[]).await?.get(0);
    println!("charges: {}, ledger entries: {booked}", gateway.charges.lock().await.len());
    locks.shutdown().await;
    Ok(())
}

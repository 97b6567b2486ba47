//! Hands out a coupon once per user, until none are left.
//!
//! The rule spans rows that do not exist yet, so the fence is on the coupon's name. All the work
//! is one transaction, which is safe to cancel: `Guard::run` drops it if the lock is lost.
//!
//! `./dev example coupon` runs it on throwaway servers. On your own:
//!
//! ```sh
//! export REDFENCE_NODES=redis://a,redis://b,redis://c,redis://d,redis://e DATABASE_URL=postgres://...
//! redfence init --prefix example:    # once, when the nodes are new
//! cargo run --features postgres --example coupon
//! ```

use std::env;
use std::time::Duration;

use redfence::fence::postgres as fence;
use redfence::{Client, ErrorKind, Guard};
use tokio_postgres::NoTls;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SCHEMA: &str = "
    DROP SCHEMA IF EXISTS redfence_example_coupon CASCADE;
    CREATE SCHEMA redfence_example_coupon;
    CREATE TABLE coupons (code text PRIMARY KEY, supply bigint NOT NULL);
    CREATE TABLE grants (code text NOT NULL, user_id bigint NOT NULL);
    INSERT INTO coupons VALUES ('WELCOME', 5);";

/// What to tell the caller. After the last three, asking again is safe.
#[derive(Debug, PartialEq)]
pub enum Answer {
    Granted,
    AlreadyGranted,
    NoneLeft,
    /// Others kept the lock for the whole wait: HTTP 409.
    Busy,
    /// Too few nodes answer. Never go on without the lock: HTTP 503.
    NoQuorum,
    /// The lock was lost, perhaps during the commit. Asking again tells which.
    Interrupted,
}

pub async fn redeem(
    locks: &Client,
    db: &mut tokio_postgres::Client,
    code: &str,
    user: i64,
) -> Result<Answer> {
    let name = format!("coupon:{code}");
    let guard = match locks.mutex(&name).lock_timeout(Duration::from_secs(5)).await {
        Ok(guard) => guard,
        Err(error) if error.kind() == ErrorKind::Timeout => return Ok(Answer::Busy),
        Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(Answer::NoQuorum),
        Err(error) => return Err(error.into()),
    };
    match guard.run(grant(db, &guard, code, user)).await {
        Err(error) if error.kind() == ErrorKind::Lost => Ok(Answer::Interrupted),
        other => other?,
    }
}

async fn grant(
    db: &mut tokio_postgres::Client,
    guard: &Guard,
    code: &str,
    user: i64,
) -> Result<Answer> {
    let tx = db.transaction().await?;
    match fence::claim_all(&tx, guard).await {
        Err(fence::Error::Stale(_)) => return Ok(Answer::Interrupted),
        other => other?,
    }
    let supply: i64 =
        tx.query_one("SELECT supply FROM coupons WHERE code = $1", &[&code]).await?.get(0);
    let counts =
        "SELECT count(*), count(*) FILTER (WHERE user_id = $2) FROM grants WHERE code = $1";
    let row = tx.query_one(counts, &[&code, &user]).await?;
    let (granted, to_this_user): (i64, i64) = (row.get(0), row.get(1));
    let answer = if to_this_user > 0 {
        Answer::AlreadyGranted
    } else if granted >= supply {
        Answer::NoneLeft
    } else {
        tx.execute("INSERT INTO grants VALUES ($1, $2)", &[&code, &user]).await?;
        Answer::Granted
    };
    tx.commit().await?;
    Ok(answer)
}

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (db, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    // The timeout ends the claim of a process that is stopped inside a transaction.
    db.batch_execute("SET search_path = redfence_example_coupon; SET idle_in_transaction_session_timeout = '30s'")
        .await?;
    Ok(db)
}

pub async fn migrate(db: &tokio_postgres::Client) -> Result<()> {
    db.batch_execute(SCHEMA).await?;
    db.batch_execute(fence::SQL).await?;
    Ok(db.batch_execute("SELECT redfence_protect('grants')").await?)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let nodes = env::var("REDFENCE_NODES").map_err(|_| "set REDFENCE_NODES to the nodes' URLs")?;
    let database = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a PostgreSQL URL")?;
    let locks = Client::builder([nodes]).key_prefix("example:").build()?;
    let db = connect(&database).await?;
    migrate(&db).await?;

    let ask = async |user| redeem(&locks, &mut connect(&database).await?, "WELCOME", user).await;
    let answers = futures::future::try_join_all((0..16).map(|request| ask(request / 2))).await?;
    println!("8 users ask twice each for one of 5 coupons: {answers:?}");

    let row = db.query_one("SELECT count(*), count(DISTINCT user_id) FROM grants", &[]).await?;
    println!(
        "coupons granted: {}, to different users: {}",
        row.get::<_, i64>(0),
        row.get::<_, i64>(1)
    );
    locks.shutdown().await;
    Ok(())
}

//! Fenced storage, on real PostgreSQL and Redis.

#[path = "../support/mod.rs"]
mod support;

mod claim_all;
mod contract;
mod drivers;
mod examples;
mod local;
mod local_file;
mod manual;
mod pgbouncer;
mod postgres;
mod postgres_protect;
mod postgres_prune;
mod postgres_upgrade;
mod races;
mod recipes;
mod redis_loss;
mod redis_prune;
mod redis_store;
mod redis_upgrade;
mod sqlx_only;
mod stores;
mod transfers;

use std::time::{Duration, SystemTime};

use redfence::FencingToken;

fn token(value: u64) -> FencingToken {
    value.try_into().unwrap()
}

/// The token of a lock that was granted this many hours ago.
fn hours_ago(hours: u64) -> u64 {
    let then = SystemTime::now() - Duration::from_secs(3600 * hours);
    then.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_micros() as u64
}

async fn connect(url: &str) -> tokio_postgres::Client {
    let (db, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    db
}

/// In a child: waits for a line from the parent, while the runtime goes on renewing.
async fn cue() -> String {
    tokio::task::spawn_blocking(|| std::io::stdin().lines().next().unwrap().unwrap()).await.unwrap()
}

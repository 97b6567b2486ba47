//! An order service that pays each order once, however many instances run. See README.md beside
//! this file; `./dev example orders` starts it.

mod api;
mod config;
mod database;
mod gateway;
mod monitoring;
mod scheduler;
mod shop;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Duration;

use redfence::ClientBuilder;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::config::Config;
use crate::database::Database;
use crate::shop::Shop;

type Failure = Box<dyn std::error::Error>;

/// How long a shutdown waits for work in flight. Keep it below your supervisor's limit.
const GRACE: Duration = Duration::from_secs(20);

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    match serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("orders: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve() -> Result<(), Failure> {
    let config = Config::load()?;
    let metrics = monitoring::install_recorder()?;
    let locks = ClientBuilder::from_settings(config.locks).build()?;
    let db = Database::open(&config.database_url)
        .await
        .map_err(|error| format!("cannot set up the database: {error}"))?;
    let shop = Shop { locks, db };
    let listener = TcpListener::bind(config.listen)
        .await
        .map_err(|error| format!("cannot listen on {}: {error}", config.listen))?;
    let address = listener.local_addr()?;
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let period = Duration::from_secs(config.scheduler_seconds.get().into());
    let scheduler = tokio::spawn(scheduler::run(shop.clone(), address.to_string(), period));
    let app = api::routes().merge(monitoring::routes(metrics)).with_state(shop.clone());
    let (stop, stopping) = oneshot::channel();
    let server = axum::serve(listener, app)
        .with_graceful_shutdown(async { stopping.await.unwrap_or_default() });
    let server = tokio::spawn(server.into_future());
    println!("listening on {address}");

    tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
    tracing::info!("shutting down");
    // Resign first, so that another instance leads at once.
    scheduler.abort();
    stop.send(()).ok();
    let finish = async {
        server.await??;
        // Every request is answered, but payments whose callers hung up may still hold their locks.
        shop.locks.drain(GRACE).await?;
        shop.db.close().await;
        Ok(())
    };
    let finished = tokio::time::timeout(GRACE, finish).await;
    // Releases whatever is left, so that nobody waits for its lease to end.
    shop.locks.shutdown().await;
    finished.map_err(|_| format!("work was still in flight after {GRACE:?}"))?
}

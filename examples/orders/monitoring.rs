//! The routes for operators. They name hosts, so keep them from the public at your proxy.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use serde_json::{Value, json};

use crate::scheduler;
use crate::shop::{Error, Shop};

/// In seconds. The alerts in docs/monitoring.md need one that ends at 10.
const BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 30.0, 120.0];

/// Call it before building the client, which reports to the recorder that it finds.
pub fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    // Without this, samples pile up in memory while nobody scrapes.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

pub fn routes(metrics: PrometheusHandle) -> Router<Shop> {
    Router::new()
        .route("/health", get(health))
        .route("/leader", get(leader))
        .route("/metrics", get(async move || metrics.render()))
}

/// For a readiness probe. Not for liveness: restarting this process brings no node back.
async fn health(State(shop): State<Shop>) -> (StatusCode, Json<Value>) {
    let ping = async { shop.db.begin().await?.commit().await };
    let (locks, ping) =
        tokio::join!(shop.locks.status(), tokio::time::timeout(Duration::from_secs(2), ping));
    let database = matches!(ping, Ok(Ok(_)));
    let ready = database && locks.has_quorum();
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "ready": ready, "database": database, "locks": locks })))
}

async fn leader(State(shop): State<Shop>) -> Result<Json<Value>, Error> {
    let leader = shop.locks.election(scheduler::ELECTION).leader().await?;
    Ok(Json(json!({ "leader": leader.as_ref().map(|leader| leader.value()) })))
}

//! The periodic jobs, which one elected instance runs for all.

use std::time::Duration;

use crate::shop::{Error, Shop};

pub const ELECTION: &str = "scheduler";

/// Campaigns, and leads whenever elected. Dropping the future resigns.
pub async fn run(shop: Shop, address: String, period: Duration) {
    let election = shop.locks.election(ELECTION);
    loop {
        // A campaign waits through outages, so an error is of a kind that needs an operator.
        let term = async { election.campaign(&address).await?.run(lead(&shop, period)).await };
        if let Err(error) = term.await {
            tracing::warn!(%error, "this instance does not run the scheduler");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// A paused leader can wake after another was elected. These jobs can bear that, since each payment
/// has its own lock and fence. One that cannot must claim [`ELECTION`] with the leader's token.
async fn lead(shop: &Shop, period: Duration) {
    tracing::info!("this instance runs the scheduler");
    loop {
        if let Err(error) = finish_payments(shop, period).await {
            tracing::warn!(%error, "could not look for unfinished payments");
        }
        if let Err(error) = prune(shop).await {
            tracing::warn!(%error, "could not prune the fence");
        }
        tokio::time::sleep(period).await;
    }
}

/// Each order has a row in the fence.
async fn prune(shop: &Shop) -> sqlx::Result<()> {
    let mut tx = shop.db.begin().await?;
    sqlx::query("SELECT redfence_prune('7 days')").execute(&mut *tx).await?;
    tx.commit().await
}

/// Books the payments whose instance died between the charge and the ledger.
async fn finish_payments(shop: &Shop, older_than: Duration) -> Result<(), Error> {
    let unfinished = "SELECT id FROM orders WHERE charging_since < now() - $1
                      ORDER BY charging_since LIMIT 100";
    let mut tx = shop.db.begin().await?;
    let orders = sqlx::query_scalar(unfinished).bind(older_than).fetch_all(&mut *tx).await?;
    tx.commit().await?;
    for order in orders {
        match shop.pay(order).await {
            Ok(payment) => tracing::info!(order, ?payment, "finished a payment"),
            Err(error) => tracing::warn!(order, %error, "could not finish a payment"),
        }
    }
    Ok(())
}

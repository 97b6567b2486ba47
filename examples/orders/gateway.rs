//! A stand-in for a payment provider. Replace it with your provider's client.
//!
//! It keeps its records in the database only so that all instances see the same provider.

use crate::database::Database;

/// Charges a card, and gives the charge's id. A key that was seen before gets its first charge back.
pub async fn charge(db: &Database, idempotency_key: &str, cents: i64) -> sqlx::Result<i64> {
    let charge = "INSERT INTO gateway_charges (idempotency_key, cents) VALUES ($1, $2)
                  ON CONFLICT (idempotency_key) DO UPDATE SET cents = gateway_charges.cents
                  RETURNING id";
    let mut tx = db.begin().await?;
    let id =
        sqlx::query_scalar(charge).bind(idempotency_key).bind(cents).fetch_one(&mut *tx).await?;
    tx.commit().await?;
    Ok(id)
}

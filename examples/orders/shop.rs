//! Orders and their payment. The lock keeps requests apart, the fence guards the ledger, and an
//! idempotency key guards the gateway, which cannot check a token.

use std::time::Duration;

use redfence::{Client, Guard, fence};

use crate::database::Database;
use crate::gateway;

const LOCK_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Shop {
    /// One client for the whole process. Its clones share one connection to each node.
    pub locks: Client,
    pub db: Database,
}

#[derive(Debug, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Payment {
    Paid,
    AlreadyPaid,
}

/// After any of these it is safe to ask again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such order")]
    NoSuchOrder,
    #[error(transparent)]
    Lock(#[from] redfence::Error),
    #[error(transparent)]
    Fence(#[from] fence::sqlx::Error),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}

impl Shop {
    pub async fn create(&self, cents: i64) -> Result<i64, Error> {
        let mut tx = self.db.begin().await?;
        let insert = sqlx::query_scalar("INSERT INTO orders (cents) VALUES ($1) RETURNING id");
        let order = insert.bind(cents).fetch_one(&mut *tx).await?;
        tx.commit().await?;
        Ok(order)
    }

    /// Pays an order once, however many requests and instances ask for it.
    pub async fn pay(&self, order: i64) -> Result<Payment, Error> {
        let guard = self.locks.mutex(format!("order:{order}")).lock_timeout(LOCK_WAIT).await?;
        let shop = self.clone();
        // axum drops a handler whose caller hangs up. In a task, the payment goes on to its end.
        let payment = tokio::spawn(async move {
            // If the lock is lost the money may have moved, so go on. The fence decides what counts.
            guard.run_to_end(shop.charge_and_book(order, &guard)).await.into_output()
        });
        payment.await?
    }

    async fn charge_and_book(&self, order: i64, guard: &Guard) -> Result<Payment, Error> {
        // Claim, then read. From this commit on, no earlier holder can book anything.
        let mut tx = self.db.begin().await?;
        fence::sqlx::claim_all(&mut tx, guard).await?;
        let read = sqlx::query_as("SELECT cents, paid FROM orders WHERE id = $1").bind(order);
        let (cents, paid) = read.fetch_optional(&mut *tx).await?.ok_or(Error::NoSuchOrder)?;
        if paid {
            return Ok(Payment::AlreadyPaid);
        }
        let begin = sqlx::query("UPDATE orders SET charging_since = now() WHERE id = $1");
        begin.bind(order).execute(&mut *tx).await?;
        tx.commit().await?;

        // The key comes from the order, never from the token, so every holder sends the same.
        let charge = gateway::charge(&self.db, &format!("order:{order}"), cents).await?;

        let mut tx = self.db.begin().await?;
        fence::sqlx::claim_all(&mut tx, guard).await?;
        let book = sqlx::query("INSERT INTO ledger VALUES ($1, $2, $3, $4)");
        book.bind(order).bind(cents).bind(charge).bind(guard.token()).execute(&mut *tx).await?;
        let end = sqlx::query("UPDATE orders SET paid = true, charging_since = NULL WHERE id = $1");
        end.bind(order).execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(Payment::Paid)
    }
}

//! The fence in PostgreSQL behind a pool that keeps nothing from one transaction to the next.

use harness::{PgBouncer, Postgres};
use tokio_postgres::IsolationLevel::ReadCommitted;

use crate::drivers::{Driver, test_each_driver};
use crate::postgres::{claim_and_commit, verdict};
use crate::token;

test_each_driver!(installing_and_each_kind_of_claim_work_in_transaction_mode);

async fn installing_and_each_kind_of_claim_work_in_transaction_mode(driver: Driver) {
    let server = Postgres::start();
    let pool = PgBouncer::start(&server);
    let mut clients = [driver.connect(pool.url()).await, driver.connect(pool.url()).await];
    for client in &mut clients {
        client.install().await.unwrap();
    }
    server.psql("CREATE TABLE ledger (cents int); SELECT redfence_protect('ledger')");
    for round in 1..=6 {
        let db = &mut clients[round as usize % 2];
        let mut tx = db.begin(ReadCommitted).await;
        tx.claim("order", token(round)).await.unwrap();
        tx.run("INSERT INTO ledger VALUES (1)").await;
        tx.commit().await.unwrap();

        assert_eq!(claim_and_commit(db, ReadCommitted, "order", round - 1).await, "stale");
        let mut tx = db.begin(ReadCommitted).await;
        assert_eq!(verdict(tx.claim_shared("order", token(round)).await), "ok");
        tx.commit().await.unwrap();
    }
    assert_eq!(server.psql("SELECT count(*) FROM ledger"), "6");
}

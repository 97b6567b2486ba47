//! Claiming whatever a guard holds.

use harness::Nodes;
use redfence::{Client, Guard};
use tokio_postgres::IsolationLevel::ReadCommitted;

use crate::drivers::{Db, Driver, test_each_driver};
use crate::postgres::{installed, once_awaited, verdict};
use crate::support::ready;

test_each_driver!(
    each_kind_of_guard_claims_its_own_resources_in_its_own_mode,
    one_overtaken_name_refuses_them_all,
    names_are_claimed_in_sorted_order,
);

async fn locks() -> (Nodes, Client) {
    let nodes = Nodes::of(1);
    let client = ready(Client::builder(nodes.urls()).key_prefix("shop:")).await;
    (nodes, client)
}

async fn claim(db: &mut Db, guard: &Guard) -> String {
    let mut tx = db.begin(ReadCommitted).await;
    let verdict = verdict(tx.claim_all(guard).await);
    tx.commit().await.unwrap();
    verdict
}

async fn each_kind_of_guard_claims_its_own_resources_in_its_own_mode(driver: Driver) {
    let ((server, mut db, _), (_nodes, locks)) = (installed(driver).await, locks().await);
    let (exports, prices) = (locks.semaphore("exports", 2), locks.rwlock("prices"));
    let permits = [exports.acquire().await.unwrap(), exports.acquire().await.unwrap()];
    let [first, second] = permits.each_ref().map(|it| format!("exports#{}", it.permit().unwrap()));
    let downgraded = locks.rwlock("rates").write().await.unwrap().downgrade().await.unwrap();
    for (guard, resources, column) in [
        (&locks.mutex("order").lock().await.unwrap(), "order", "writer"),
        (&locks.mutex_all(["b, \"c\"", "a"]).lock().await.unwrap(), "a\nb, \"c\"", "writer"),
        (&locks.election("boss").campaign("me").await.unwrap(), "boss", "writer"),
        (&prices.read().await.unwrap(), "prices", "reader"),
        (&downgraded, "rates", "reader"),
        (&permits[1], &second, "writer"),
        (&permits[0], &first, "writer"),
    ] {
        assert_eq!(claim(&mut db, guard).await, "ok", "{resources}");
        let token = guard.token();
        let rows = format!(
            "SELECT resource FROM redfence_fence WHERE {column} = {token} AND writer + reader = {token} ORDER BY 1"
        );
        assert_eq!(server.psql(&rows), resources);
        assert_eq!(server.psql("SELECT resource FROM redfence_fence ORDER BY 1"), resources);
        server.psql("TRUNCATE redfence_fence");
    }
}

async fn one_overtaken_name_refuses_them_all(driver: Driver) {
    let ((server, mut db, _), (_nodes, locks)) = (installed(driver).await, locks().await);
    let guard = locks.mutex_all(["a", "b", "c"]).lock().await.unwrap();
    server.psql(&format!("SELECT redfence_claim('b', {} + 1)", guard.token()));
    assert_eq!(claim(&mut db, &guard).await, "stale");
    assert_eq!(server.psql("SELECT resource FROM redfence_fence"), "b");
}

async fn names_are_claimed_in_sorted_order(driver: Driver) {
    let ((server, mut a, mut b), (_nodes, locks)) = (installed(driver).await, locks().await);
    let guard = locks.mutex_all(["b", "a"]).lock().await.unwrap();
    let mut earlier = a.begin(ReadCommitted).await;
    earlier.claim("a", crate::token(1)).await.unwrap();
    let finish = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event_type = 'Lock'";
        harness::eventually("the guard's claim waits", || server.psql(waiting) == "1").await;
        // This would be a deadlock, had the waiting claim begun with "b".
        earlier.claim("b", crate::token(1)).await.unwrap();
        once_awaited(earlier, true).await;
    };
    assert_eq!(tokio::join!(claim(&mut b, &guard), finish).0, "ok");
}

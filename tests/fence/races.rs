//! Claims, prunes and installs, all at once. A token that passes after a higher
//! one, or a write that is lost, fails the test.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redfence::fence::postgres::SQL;

use crate::connect;
use crate::postgres_upgrade::{split, upgrade};
use crate::redis_prune::Fence;

/// A fresh token, or now and then one of the last few.
fn draw(latest: &Cell<u64>, random: &mut StdRng) -> u64 {
    latest.set(latest.get() + 1);
    latest.get().saturating_sub(random.random_range(0..2) * random.random_range(0..20))
}

#[tokio::test]
async fn postgres_stays_in_order_through_a_merge_installs_and_prunes() {
    let (server, owner, second) = split().await;
    server.psql(
        "CREATE TABLE data AS SELECT id, 0::bigint AS token, 0 AS writes FROM generate_series(0, 7) id;
         GRANT ALL ON data TO PUBLIC",
    );
    let role: String =
        second.query_one("SELECT quote_ident(current_user)", &[]).await.unwrap().get(0);
    let (latest, commits) = (Cell::new(0), Cell::new(0));
    let (merged, done) = (Cell::new(false), Cell::new(false));

    let worker = async |number: u64| {
        let (db, mut random) = (connect(&server.url()).await, StdRng::seed_from_u64(number));
        if number % 2 == 1 {
            db.batch_execute(&format!("SET ROLE {role}")).await.unwrap();
        }
        while !done.get() {
            // Until the merge, each fence has resources of its own.
            let side = if merged.get() { random.random_range(0..2) } else { number % 2 };
            let (id, token) = (random.random_range(0..4) * 2 + side, draw(&latest, &mut random));
            let level = ["READ COMMITTED", "REPEATABLE READ"][number as usize / 2 % 2];
            let transaction = async {
                let claim = format!("SELECT redfence_claim('{id}', {token})");
                db.batch_execute(&format!("BEGIN ISOLATION LEVEL {level}; {claim}")).await?;
                let read = format!("SELECT token, writes FROM data WHERE id = {id}");
                let row = db.query_one(&read, &[]).await?;
                assert!(row.get::<_, i64>(0) as u64 <= token, "a stale token passed");
                let writes = row.get::<_, i32>(1) + 1;
                let write = format!("UPDATE data SET token = {token}, writes = {writes}");
                db.batch_execute(&format!("{write} WHERE id = {id}; COMMIT")).await
            };
            match transaction.await {
                Ok(()) => commits.set(commits.get() + 1),
                Err(error) => {
                    assert!(matches!(error.code().unwrap().code(), "RF001" | "40001"), "{error:?}");
                    db.batch_execute("ROLLBACK").await.unwrap();
                }
            }
        }
    };
    let operator = async {
        let upgrade = upgrade();
        let installs = [(&owner, &*upgrade), (&second, SQL), (&owner, SQL)];
        for (db, sql) in installs.repeat(2) {
            let (target, mut forgotten) = (commits.get() + 20, 0);
            while commits.get() < target || forgotten == 0 {
                let prune = owner.query_one("SELECT redfence_prune('1 us')", &[]).await;
                forgotten += prune.unwrap().get::<_, i64>(0);
            }
            db.batch_execute(sql).await.unwrap();
            merged.set(true);
        }
        done.set(true);
    };
    let all = async { tokio::join!(join_all((0..4).map(worker)), operator) };
    tokio::time::timeout(3 * harness::PATIENCE, all).await.unwrap();
    assert_eq!(server.psql("SELECT sum(writes) FROM data"), commits.get().to_string());
}

#[tokio::test]
async fn redis_stays_in_order_while_holders_claim_and_prune() {
    let (fence, latest) = (Fence::start(), Cell::new(0));
    let (passed, forgotten) = (Cell::new(0), Cell::new(0));
    // For each resource: the lowest token that a writer, and that a reader, may still pass with.
    let lowest = RefCell::new([[0; 2]; 8]);
    let worker = async |number: u64| {
        let mut random = StdRng::seed_from_u64(number);
        for _ in 0..500 {
            let (id, role) = (random.random_range(0..8), random.random_range(0..2));
            let (name, resource) = (["writer", "reader"][role], id.to_string());
            let (token, needed) = (draw(&latest, &mut random), lowest.borrow()[id][role]);
            let passes = match random.random_range(0..20) {
                0..4 => {
                    let count = fence.store.prune(Duration::from_millis(1)).await.unwrap();
                    forgotten.set(forgotten.get() + count);
                    continue;
                }
                _ => fence.passes(name, &resource, token).await,
            };
            if passes {
                assert!(token >= needed, "{name} {token} passed after {needed}");
                passed.set(passed.get() + 1);
                for bound in &mut lowest.borrow_mut()[id][..2 - role] {
                    *bound = token.max(*bound);
                }
            }
        }
    };
    join_all((0..4).map(worker)).await;
    assert!(passed.get() > 0 && forgotten.get() > 0);
}

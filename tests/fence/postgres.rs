//! The fence in PostgreSQL: transactions and installing.

use harness::Postgres;
use redfence::fence::postgres::{SQL, UPGRADE_SQL};
use tokio_postgres::IsolationLevel::{self, ReadCommitted, RepeatableRead, Serializable};

use crate::drivers::{Db, Driver, Refusal, Tx, test_each_driver};
use crate::{connect, token};

test_each_driver!(
    racing_claims_are_ordered_at_every_isolation_level,
    a_snapshot_from_before_a_later_claim_does_not_let_a_stale_token_pass,
    claims_of_different_resources_do_not_conflict_at_serializable,
    a_rolled_back_claim_leaves_no_trace,
    a_holder_that_ignores_the_refusal_commits_nothing,
    the_idle_timeout_ends_the_claim_of_a_holder_that_stopped_in_its_transaction,
    installing_again_or_at_once_keeps_what_was_seen,
    any_text_is_a_name_and_bad_arguments_are_refused,
);

pub const LEVELS: [IsolationLevel; 3] = [ReadCommitted, RepeatableRead, Serializable];

pub async fn installed(driver: Driver) -> (Postgres, Db, Db) {
    let server = Postgres::start();
    let (mut a, b) = (driver.connect(&server.url()).await, driver.connect(&server.url()).await);
    a.install().await.unwrap();
    (server, a, b)
}

/// "ok", "stale" or the SQLSTATE.
pub fn verdict(result: Result<(), Refusal>) -> String {
    match result {
        Ok(()) => "ok".into(),
        Err(Refusal::Stale(_)) => "stale".into(),
        Err(Refusal::SqlState(state)) => state,
    }
}

pub async fn claim_and_commit(
    db: &mut Db,
    level: IsolationLevel,
    resource: &str,
    offered: u64,
) -> String {
    let mut tx = db.begin(level).await;
    let verdict = verdict(tx.claim(resource, token(offered)).await);
    tx.commit().await.unwrap();
    verdict
}

/// Ends `tx` once another transaction is waiting for it.
pub async fn once_awaited(tx: impl Into<Tx<'_>>, commit: bool) {
    let mut tx = tx.into();
    let awaited = "SELECT pid FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    harness::eventually_async("the other claim waits", async || tx.run(awaited).await.is_some())
        .await;
    if commit { tx.commit().await.unwrap() } else { tx.rollback().await }
}

async fn racing_claims_are_ordered_at_every_isolation_level(driver: Driver) {
    let (_server, mut a, mut b) = installed(driver).await;
    for level in LEVELS {
        for (first_ever, second, expected) in
            [(true, 4, "stale"), (true, 6, "ok"), (false, 4, "stale"), (false, 6, "ok")]
        {
            let resource = format!("{level:?} {first_ever} {second}");
            if !first_ever {
                claim_and_commit(&mut a, level, &resource, 1).await;
            }
            let mut first = a.begin(level).await;
            first.claim(&resource, token(5)).await.unwrap();
            let (mut verdict, ()) = tokio::join!(
                claim_and_commit(&mut b, level, &resource, second),
                once_awaited(first, true)
            );
            if !matches!(level, ReadCommitted) {
                assert_eq!(verdict, "40001", "{resource}");
                verdict = claim_and_commit(&mut b, level, &resource, second).await;
            }
            assert_eq!(verdict, expected, "{resource}");
        }
    }
}

async fn a_snapshot_from_before_a_later_claim_does_not_let_a_stale_token_pass(driver: Driver) {
    let (_server, mut a, mut b) = installed(driver).await;
    for (level, expected) in LEVELS.into_iter().zip(["stale", "40001", "40001"]) {
        let resource = format!("{level:?}");
        claim_and_commit(&mut a, level, &resource, 5).await;
        let mut old = a.begin(level).await;
        old.run("SELECT 1 FROM redfence_fence").await;
        claim_and_commit(&mut b, level, &resource, 6).await;
        assert_eq!(verdict(old.claim(&resource, token(5)).await), expected, "{resource}");
    }
}

async fn claims_of_different_resources_do_not_conflict_at_serializable(driver: Driver) {
    let (_server, mut a, mut b) = installed(driver).await;
    let mut both = [a.begin(Serializable).await, b.begin(Serializable).await];
    for (turn, resource) in ["a", "b", "c", "d", "a", "b"].into_iter().enumerate() {
        both[turn % 2].claim(resource, token(1)).await.unwrap();
    }
    for tx in both {
        tx.commit().await.unwrap();
    }
}

async fn a_rolled_back_claim_leaves_no_trace(driver: Driver) {
    let (server, mut a, mut b) = installed(driver).await;
    for level in LEVELS {
        let mut tx = a.begin(level).await;
        tx.claim("order", token(9)).await.unwrap();
        tx.claim_shared("other", token(9)).await.unwrap();
        let (verdict, ()) =
            tokio::join!(claim_and_commit(&mut b, level, "order", 3), once_awaited(tx, false));
        assert_eq!(verdict, "ok");
        assert_eq!(server.psql("SELECT resource, writer, reader FROM redfence_fence"), "order|3|0");
    }
}

async fn a_holder_that_ignores_the_refusal_commits_nothing(driver: Driver) {
    let (server, mut a, _) = installed(driver).await;
    server.psql("CREATE TABLE ledger (cents int); SELECT redfence_claim('order', 9)");
    let mut tx = a.begin(ReadCommitted).await;
    tx.run("INSERT INTO ledger VALUES (1)").await;
    assert_eq!(verdict(tx.claim("order", token(8)).await), "stale");
    tx.commit().await.unwrap();
    assert_eq!(server.psql("SELECT count(*) FROM ledger"), "0");
}

#[tokio::test]
async fn a_refusal_has_the_documented_state_and_detail() {
    let (server, ..) = installed(Driver::TokioPostgres).await;
    let claims = "SELECT redfence_claim('order', 9), redfence_claim('order', 8)";
    let error = connect(&server.url()).await.execute(claims, &[]).await.unwrap_err();
    assert_eq!(error.code().unwrap().code(), "RF001");
    assert_eq!(error.as_db_error().unwrap().detail(), Some("offered=8 current=9"));
}

async fn the_idle_timeout_ends_the_claim_of_a_holder_that_stopped_in_its_transaction(
    driver: Driver,
) {
    let (_server, mut a, mut b) = installed(driver).await;
    let mut stopped = a.begin(ReadCommitted).await;
    stopped.claim("order", token(1)).await.unwrap();
    stopped.run("SET idle_in_transaction_session_timeout = 200").await;
    assert_eq!(claim_and_commit(&mut b, ReadCommitted, "order", 2).await, "ok");
    assert!(stopped.commit().await.is_err());
}

async fn installing_again_or_at_once_keeps_what_was_seen(driver: Driver) {
    let server = Postgres::start();
    let (mut a, mut b) = (driver.connect(&server.url()).await, driver.connect(&server.url()).await);
    let mut first = a.begin(ReadCommitted).await;
    first.run(SQL).await;
    tokio::join!(b.install(), once_awaited(first, true)).0.unwrap();

    server.psql("SELECT redfence_claim('pruned', 5)");
    assert_eq!(server.psql("SELECT redfence_prune('1 us'), redfence_claim('kept', 9)"), "1|");
    b.install().await.unwrap();
    assert_eq!(claim_and_commit(&mut a, ReadCommitted, "pruned", 4).await, "stale");
    assert_eq!(claim_and_commit(&mut a, ReadCommitted, "kept", 8).await, "stale");
    assert_eq!(server.psql("SELECT redfence_version()"), "2");

    server.psql(
        "CREATE OR REPLACE FUNCTION redfence_version() RETURNS integer LANGUAGE sql AS 'SELECT 3'",
    );
    assert!(b.install().await.unwrap_err().contains("format 3 is installed"));
}

/// Only one statement can be prepared, and some migration tools prepare what they run.
#[tokio::test]
async fn each_file_is_one_statement() {
    let server = Postgres::start();
    let db = connect(&server.url()).await;
    for sql in [UPGRADE_SQL, SQL, UPGRADE_SQL] {
        db.execute(sql, &[]).await.unwrap();
    }
}

#[tokio::test]
async fn the_documented_grants_are_enough_from_any_search_path() {
    let server = Postgres::start();
    let db = connect(&server.url()).await;
    db.batch_execute(&format!("CREATE SCHEMA locks; SET search_path = locks; {SQL}"))
        .await
        .unwrap();
    let steps = "CREATE ROLE service; GRANT USAGE ON SCHEMA locks TO service;
        GRANT SELECT, INSERT, UPDATE ON redfence_fence TO service; GRANT SELECT ON redfence_floor TO service;
        SET ROLE service; SET search_path = public; SELECT locks.redfence_claim('order', 5); RESET ROLE;
        GRANT DELETE ON locks.redfence_fence TO service; GRANT UPDATE ON locks.redfence_floor TO service;
        SET ROLE service";
    db.batch_execute(steps).await.unwrap();
    db.batch_execute("SELECT locks.redfence_prune('1 us')").await.unwrap();
    assert_eq!(server.psql("SELECT last_value FROM locks.redfence_floor"), "5");
}

async fn any_text_is_a_name_and_bad_arguments_are_refused(driver: Driver) {
    let (server, mut a, _) = installed(driver).await;
    for name in ["it's; -- \"x\" $1 %s current=7", "заказ 🧾", &"n".repeat(1024)] {
        assert_eq!(claim_and_commit(&mut a, ReadCommitted, name, 5).await, "ok");
        assert_eq!(claim_and_commit(&mut a, ReadCommitted, name, 4).await, "stale");
    }
    for (name, state) in [("", "22023"), (&"n".repeat(1025), "22023"), ("a\0b", "22021")] {
        assert_eq!(claim_and_commit(&mut a, ReadCommitted, name, 5).await, state);
    }
    let plain = connect(&server.url()).await;
    for call in [
        "claim('a', NULL)",
        "claim_shared(NULL, 1)",
        "claim('', 1)",
        "claim(repeat('n', 1025), 1)",
        "claim('a', -1)",
        "claim('a', 9007199254740992)",
        "protect(NULL)",
        "prune('-1 day')",
        "prune(NULL)",
        "prune('1 day', 0)",
    ] {
        let error = plain.batch_execute(&format!("SELECT redfence_{call}")).await.unwrap_err();
        assert_eq!(error.code().unwrap().code(), "22023", "{call}");
    }
    assert_eq!(server.psql("SELECT count(*) FROM redfence_fence"), "3");
}

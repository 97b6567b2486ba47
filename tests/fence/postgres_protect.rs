//! Tables that refuse a write with no claim.

use harness::Postgres;
use redfence::fence::postgres::{SQL, UNCLAIMED_SQLSTATE};
use tokio_postgres::Client;

use crate::connect;

const CLAIM: &str = "SELECT redfence_claim('order', 33)";
const WRITE: &str = "UPDATE ledger SET cents = 0";

async fn protected(table: &str) -> (Postgres, Client) {
    let server = Postgres::start();
    server.psql(&format!(
        "{SQL} {table}; INSERT INTO ledger VALUES (100); SELECT redfence_protect('ledger')"
    ));
    let db = connect(&server.url()).await;
    (server, db)
}

/// Sends each statement by itself, as a driver does. Only the last may fail, for want of a claim.
async fn passes(db: &Client, statements: &[&str]) -> bool {
    let (last, before) = statements.split_last().unwrap();
    for statement in before {
        db.batch_execute(statement).await.unwrap();
    }
    let error = db.batch_execute(last).await.err();
    db.batch_execute("COMMIT").await.unwrap();
    error
        .inspect(|it| assert_eq!(it.code().unwrap().code(), UNCLAIMED_SQLSTATE, "{it:?}"))
        .is_none()
}

#[tokio::test]
async fn a_claim_that_has_ended_or_is_shared_allows_no_write() {
    let (server, db) = protected("CREATE TABLE ledger (cents int)").await;
    for statements in [
        &[WRITE][..],
        &[CLAIM, WRITE],
        &["BEGIN", CLAIM, "COMMIT", "BEGIN", WRITE],
        &["BEGIN", CLAIM, "COMMIT AND CHAIN", WRITE],
        &["BEGIN", "SAVEPOINT inner_block", CLAIM, "ROLLBACK TO inner_block", WRITE],
        &["BEGIN", "SELECT redfence_claim_shared('order', 33)", WRITE],
    ] {
        assert!(!passes(&db, statements).await, "{statements:?}");
    }
    assert_eq!(server.psql("TABLE ledger"), "100");
    assert!(passes(&db, &["BEGIN", "SAVEPOINT kept", CLAIM, "RELEASE kept", WRITE]).await);
    assert_eq!(server.psql("TABLE ledger"), "0");
}

#[tokio::test]
async fn every_kind_of_write_needs_a_claim_and_with_one_has_its_effect() {
    let (server, db) = protected(
        "CREATE TABLE ledger (cents int) PARTITION BY RANGE (cents);
         CREATE TABLE small PARTITION OF ledger FOR VALUES FROM (0) TO (1000);
         CREATE VIEW entries AS TABLE ledger",
    )
    .await;
    server.psql("CREATE TABLE later PARTITION OF ledger DEFAULT");
    for (write, sum) in [
        ("INSERT INTO ledger VALUES (1)", "101"),
        ("INSERT INTO later VALUES (1000)", "1101"),
        ("UPDATE small SET cents = 2 WHERE cents = 1", "1102"),
        ("DELETE FROM entries WHERE cents = 100", "1002"),
        ("COPY ledger FROM PROGRAM 'echo 5'", "1007"),
        ("TRUNCATE ledger", ""),
    ] {
        assert!(!passes(&db, &[write]).await, "{write}");
        assert!(passes(&db, &["BEGIN", CLAIM, write]).await, "{write}");
        assert_eq!(server.psql("SELECT sum(cents) FROM ledger"), sum, "{write}");
    }
}

#[tokio::test]
async fn protecting_again_waits_for_no_writer_and_mends_a_disabled_trigger() {
    let (server, db) = protected("CREATE TABLE ledger (cents int)").await;
    let again = "SET lock_timeout = '1s'; SELECT redfence_protect('ledger')";
    db.batch_execute(&format!("BEGIN; {CLAIM}; {WRITE}")).await.unwrap();
    server.psql(again);
    assert!(passes(&db, &["COMMIT", "ALTER TABLE ledger DISABLE TRIGGER USER", WRITE]).await);
    server.psql(again);
    assert!(!passes(&db, &[WRITE]).await);
}

#[tokio::test]
async fn a_table_of_any_name_and_schema_is_protected_and_named_in_the_refusal() {
    let (server, db) = protected("CREATE TABLE ledger (cents int)").await;
    let table = r#""My shop"."a; %s --""#;
    server.psql(&format!(r#"CREATE SCHEMA "My shop"; CREATE TABLE {table} (cents int)"#));
    db.execute("SELECT redfence_protect($1::text)", &[&table]).await.unwrap();
    let error = db.batch_execute(&format!("INSERT INTO {table} VALUES (1)")).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains(table), "{error:?}");
}

//! Which table a claim reaches, and upgrading the fences that earlier releases installed.

use std::sync::atomic::{AtomicU32, Ordering};

use harness::Postgres;
use redfence::fence::postgres::{SQL, UPGRADE_SQL};
use tokio_postgres::Client;

use crate::connect;
use crate::postgres::once_awaited;
use crate::postgres_prune::prune_up_to_now;

pub const FIRST_RELEASE: &str = include_str!("released/0.1.0/postgres.sql");
const SECOND_RELEASE: &str = include_str!("released/0.1.1/postgres.sql");

/// Both steps for a fence of the first release.
pub fn upgrade() -> String {
    [UPGRADE_SQL, SQL].concat()
}

/// A session with the default search path, as a new role that has a schema of its own name.
async fn role(server: &Postgres) -> (String, Client) {
    static ROLES: AtomicU32 = AtomicU32::new(0);
    let name = format!("\"Role, {}\"", ROLES.fetch_add(1, Ordering::Relaxed));
    let create = format!("CREATE ROLE {name}; CREATE SCHEMA AUTHORIZATION {name}; SET ROLE {name}");
    let db = session(server, &create).await;
    (name, db)
}

/// A role that may claim in the fence in `public`.
async fn claimant(server: &Postgres) -> (String, Client) {
    let (name, db) = role(server).await;
    server.psql(&format!(
        "GRANT SELECT, INSERT, UPDATE ON redfence_fence TO {name}; GRANT SELECT ON redfence_floor TO {name}"
    ));
    (name, db)
}

async fn session(server: &Postgres, sql: &str) -> Client {
    let db = connect(&server.url()).await;
    run(&db, sql).await;
    db
}

async fn run(db: &Client, sql: &str) {
    db.batch_execute(sql).await.unwrap();
}

/// The server's message, for `sql` that must fail.
async fn refusal(db: &Client, sql: &str) -> String {
    let error = db.batch_execute(sql).await.unwrap_err();
    run(db, "ROLLBACK").await;
    error.as_db_error().unwrap().message().to_owned()
}

/// Whether `SELECT call` passes. It may fail only for a stale token.
async fn passes(db: &Client, call: &str) -> bool {
    let Err(error) = db.batch_execute(&format!("SELECT {call}")).await else { return true };
    assert_eq!(error.code().unwrap().code(), "RF001", "{error:?}");
    false
}

/// The owner of a released fence in `public`, and a role that has installed a second by accident.
pub async fn split() -> (Postgres, Client, Client) {
    let server = Postgres::start();
    let owner = session(&server, FIRST_RELEASE).await;
    let (_, second) = claimant(&server).await;
    run(&second, FIRST_RELEASE).await;
    (server, owner, second)
}

/// Each session sees the claims of the other.
async fn assert_one_fence(a: &Client, b: &Client, base: u64) {
    for (first, second, token) in [(a, b, base + 1), (b, a, base + 3)] {
        assert!(passes(first, &format!("redfence_claim('both', {token})")).await);
        assert!(!passes(second, &format!("redfence_claim('both', {token} - 1)")).await);
    }
}

#[tokio::test]
async fn no_table_of_the_same_name_takes_a_claim_or_a_prune() {
    let server = Postgres::start();
    server.psql(SQL);
    let (name, db) = claimant(&server).await;
    server.psql(&format!("GRANT ALL ON redfence_fence, redfence_floor TO {name}"));
    for (schema, token) in [(name.as_str(), 10), ("pg_temp", 20)] {
        server.psql(&format!("SELECT redfence_claim('order', {token})"));
        let shadow = format!(
            "CREATE TABLE {schema}.redfence_fence (LIKE public.redfence_fence INCLUDING ALL);
             CREATE SEQUENCE {schema}.redfence_floor"
        );
        run(&db, &shadow).await;
        assert!(!passes(&db, &format!("redfence_claim('order', {token} - 1)")).await);
        run(&db, "SELECT redfence_prune('1 us')").await;
        assert_eq!(server.psql("SELECT last_value FROM redfence_floor"), token.to_string());
        assert!(!passes(&db, &format!("redfence_claim_shared('order', {token} - 1)")).await);
    }
}

#[tokio::test]
async fn a_second_role_that_installs_joins_the_fence_and_keeps_its_search_path() {
    let server = Postgres::start();
    let owner = session(&server, SQL).await;
    let (_, second) = claimant(&server).await;
    run(&second, &format!("BEGIN; {SQL}")).await;
    let path = second.query_one("SHOW search_path", &[]).await.unwrap();
    assert_eq!(path.get::<_, &str>(0), "\"$user\", public");
    run(&second, "COMMIT").await;
    assert_one_fence(&owner, &second, 0).await;
}

#[tokio::test]
async fn a_schema_that_appears_earlier_in_the_path_gets_no_empty_fence() {
    let server = Postgres::start();
    let db = session(&server, &format!("SET search_path = app, public; {SQL}")).await;
    run(&db, &format!("SELECT redfence_claim('order', 9); CREATE SCHEMA app; {SQL}")).await;
    assert!(!passes(&db, "redfence_claim('order', 8)").await);

    run(&db, &format!("SET search_path = app; {SQL}")).await;
    assert!(passes(&db, "redfence_claim('order', 8)").await, "a tenant asks for its own this way");
}

#[tokio::test]
async fn a_fence_of_either_release_opens_whole() {
    let upgrade = &*upgrade();
    for (history, install) in [
        (&[FIRST_RELEASE][..], upgrade),
        (&[SECOND_RELEASE], SQL),
        (&[SECOND_RELEASE], upgrade),
        (&[FIRST_RELEASE, SECOND_RELEASE], SQL),
        (&[SECOND_RELEASE, FIRST_RELEASE], upgrade),
    ] {
        let server = Postgres::start();
        let db = session(&server, history[0]).await;
        run(&db, "SELECT redfence_claim('pruned', 10)").await;
        run(&db, "SELECT redfence_prune('1 us')").await;
        run(&db, "SELECT redfence_claim('written', 20), redfence_claim_shared('pruned', 30)").await;
        run(&db, &history.concat()).await;
        for sql in [install, install, SQL] {
            run(&db, sql).await;
            for (call, lowest) in [
                ("claim('written'", 20),
                ("claim_shared('written'", 20),
                ("claim('pruned'", 30),
                ("claim_shared('pruned'", 10),
                ("claim('unseen'", 10),
            ] {
                assert!(!passes(&db, &format!("redfence_{call}, {lowest} - 1)")).await, "{call}");
                run(&db, &format!("BEGIN; SELECT redfence_{call}, {lowest}); ROLLBACK")).await;
            }
        }
        assert_eq!(server.psql("SELECT count(*) FROM pg_trigger"), "0");
        assert_eq!(server.psql("SELECT redfence_prune('1 hour')"), "0");
        let prune = prune_up_to_now(&server);
        run(&db, "SELECT redfence_claim('written', 20)").await;
        assert_eq!(server.psql(&prune), "1");
        assert!(passes(&db, "redfence_claim('written', 20)").await);

        for old in [FIRST_RELEASE, SECOND_RELEASE] {
            assert!(refusal(&db, old).await.contains("format 2 is installed"));
        }
    }
}

#[tokio::test]
async fn a_fence_of_the_first_release_is_not_installed_over_without_the_upgrade() {
    for history in [
        FIRST_RELEASE.to_owned(),
        [SECOND_RELEASE, FIRST_RELEASE].concat(),
        format!("SET search_path = public, pg_temp; {FIRST_RELEASE}"),
        format!("SET search_path = app, public; {FIRST_RELEASE} CREATE SCHEMA app"),
    ] {
        let server = Postgres::start();
        let db = session(&server, &history).await;
        run(&db, "SELECT redfence_claim('order', 9)").await;
        assert!(refusal(&db, SQL).await.contains("run upgrade.sql first"));
        run(&db, &upgrade()).await;
        assert!(!passes(&db, "redfence_claim('order', 8)").await);
    }
}

#[tokio::test]
async fn the_owner_can_install_after_an_administrator_and_a_claimant_cannot_before() {
    let server = Postgres::start();
    let (name, owner) = role(&server).await;
    run(&owner, SECOND_RELEASE).await;
    let (_, other) = role(&server).await;
    let path = format!("SET search_path = {name}; {SQL}");
    server.psql(&format!("GRANT USAGE ON SCHEMA {name} TO PUBLIC"));
    assert!(refusal(&other, &path).await.contains("the role that owns it"));
    server.psql(&path);
    run(&owner, SQL).await;
    run(&other, &path).await;
}

#[tokio::test]
async fn a_second_fence_is_merged_with_its_floor_and_no_install_parts_them_again() {
    // The second release merged by itself.
    for merge in [upgrade(), [SECOND_RELEASE, SQL].concat()] {
        let (_server, owner, second) = split().await;
        run(&owner, "SELECT redfence_claim('a', 200), redfence_claim('b', 100)").await;
        run(&owner, "SELECT redfence_claim('pruned', 5), redfence_claim_shared('r', 100)").await;
        run(&second, "SELECT redfence_claim('pruned', 50), redfence_prune('1 hour')").await;
        run(&second, "SELECT redfence_claim('a', 100), redfence_claim('b', 200)").await;
        run(&second, "SELECT redfence_claim_shared('r', 200), redfence_claim('c', 200)").await;

        let installs = [(&owner, &*merge), (&second, SQL), (&owner, UPGRADE_SQL), (&owner, SQL)];
        for (round, (installer, sql)) in (1..).zip(installs) {
            run(installer, sql).await;
            for db in [&owner, &second] {
                for (name, seen) in
                    [("a", 200), ("b", 200), ("c", 200), ("r", 200), ("pruned", 50), ("new", 50)]
                {
                    let stale = format!("redfence_claim('{name}', {seen} - 1)");
                    assert!(!passes(db, &stale).await, "{stale} in round {round}");
                }
            }
            assert_one_fence(&owner, &second, round * 1000).await;
        }
        assert!(refusal(&second, FIRST_RELEASE).await.contains("format 2 is installed"));
    }
}

#[tokio::test]
async fn a_table_earlier_in_the_path_is_merged_from_either_side() {
    let table = "CREATE TABLE app.redfence_fence (LIKE public.redfence_fence INCLUDING ALL)";
    for (shadow, path) in [
        (table, "public"),
        (table, "app, public"),
        (FIRST_RELEASE, "public"),
        (FIRST_RELEASE, "app"),
    ] {
        let server = Postgres::start();
        let db = session(&server, &format!("SET search_path = app, public; {FIRST_RELEASE}")).await;
        run(&db, &format!("SELECT redfence_claim('a', 9); CREATE SCHEMA app; {shadow}")).await;
        run(&db, "SELECT redfence_claim('b', 9)").await;
        let upgrader = session(&server, &format!("SET search_path = {path}; {}", upgrade())).await;
        for name in ["a", "b"] {
            assert!(!passes(&db, &format!("public.redfence_claim('{name}', 8)")).await, "{path}");
        }
        assert_one_fence(&db, &upgrader, 0).await;
    }
}

#[tokio::test]
async fn tenants_keep_their_own_fences_until_they_are_merged_by_name() {
    let (server, owner, early) = split().await;
    let ((named, by_path), (_, by_role)) = (claimant(&server).await, role(&server).await);
    run(&by_path, &format!("SET search_path = {named}, public; {FIRST_RELEASE}")).await;
    run(&by_role, FIRST_RELEASE).await;
    // This one would be taken for an accident, had it not been upgraded by itself first.
    let alone = "SELECT set_config('search_path', quote_ident(current_user), true)";
    run(&early, &format!("{alone}; {}", upgrade())).await;

    let all = [&owner, &by_path, &by_role, &early];
    for installer in all {
        run(installer, &upgrade()).await;
        for (db, token) in all.into_iter().zip([40, 30, 20, 10]) {
            assert!(passes(db, &format!("redfence_claim('order', {token})")).await);
        }
    }
    run(&owner, &format!("SELECT redfence_merge('{named}'), redfence_merge('{named}')")).await;
    assert_one_fence(&owner, &by_path, 0).await;
    assert!(passes(&by_role, "redfence_claim('order', 20)").await);
}

#[tokio::test]
async fn a_merge_that_could_lose_a_token_is_refused_with_its_cause() {
    let (_server, owner, second) = split().await;
    let in_snapshot = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {UPGRADE_SQL}");
    for (db, sql, cause) in
        [(&second, UPGRADE_SQL, "owns"), (&owner, &in_snapshot, "READ COMMITTED")]
    {
        let message = refusal(db, sql).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn claims_that_are_open_or_waiting_during_a_merge_are_kept() {
    let (server, mut owner, mut second) = split().await;
    let open = second.transaction().await.unwrap();
    open.batch_execute("SELECT redfence_claim('open', 9)").await.unwrap();
    let sql = upgrade();
    let upgrade = owner.transaction().await.unwrap();
    tokio::join!(upgrade.batch_execute(&sql), once_awaited(open, true)).0.unwrap();
    let waiting = passes(&second, "redfence_claim('waiting', 9)");
    assert!(tokio::join!(waiting, once_awaited(upgrade, true)).0);
    for name in ["open", "waiting"] {
        assert!(!passes(&owner, &format!("redfence_claim('{name}', 8)")).await, "{name}");
    }

    // With nothing left to do, installing waits for no claim.
    run(&second, "BEGIN; SELECT redfence_claim('open', 9)").await;
    server.psql(&format!("SET lock_timeout = '1s'; {SQL}"));
}

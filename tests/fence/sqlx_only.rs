//! What only sqlx has. Its claims are tested beside those of tokio-postgres.

use harness::{Postgres, Route};
use redfence::{FencingToken, fence};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, PgPool};

use crate::token;

#[tokio::test]
async fn a_token_is_a_bigint_and_a_bigint_out_of_range_is_no_token() {
    let server = Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let tokens = vec![token(0), token((1 << 53) - 1)];
    let echo = sqlx::query_as("SELECT pg_typeof($1)::text, $1::text, $1, $2");
    let row: (String, String, FencingToken, Vec<FencingToken>) =
        echo.bind(tokens[1]).bind(&tokens).fetch_one(&pool).await.unwrap();
    assert_eq!(row, ("bigint".into(), "9007199254740991".into(), tokens[1], tokens));

    for number in [-1, 1_i64 << 53] {
        let echo = sqlx::query_scalar::<_, FencingToken>("SELECT $1").bind(number);
        let error = echo.fetch_one(&pool).await.unwrap_err().to_string();
        assert!(error.contains("a fencing token is a whole number"), "{error}");
    }
}

/// Spawning demands `Send`, as a handler of axum does.
#[tokio::test]
async fn the_calls_run_in_a_task_and_share_one_error_type_with_its_queries() {
    let server = Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let task = tokio::spawn(async move {
        fence::sqlx::install(&pool).await?;
        let mut tx = pool.begin().await?;
        fence::sqlx::install(&mut *tx).await?;
        fence::sqlx::claim(&mut tx, "order", token(34)).await?;
        fence::sqlx::claim_shared(&mut tx, "order", token(33)).await
    });
    let error = task.await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), fence::StaleToken::new(token(33), token(34)).to_string());
}

/// `Guard::run` drops its work wherever that is when the lock is lost. An sqlx before 0.9.1 then
/// kept the connection inside the transaction, where the next borrower's write was never committed.
#[tokio::test]
async fn a_write_after_a_dropped_begin_is_kept() {
    let server = Postgres::start();
    server.psql("CREATE TABLE ledger (way text)");
    let route = Route::to([server.port()]);
    let options = PgPoolOptions::new().max_connections(1).test_before_acquire(false);
    let pool = options.connect(&server.url_through(&route[0].address())).await.unwrap();
    let open = "SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND state = 'idle in transaction'";

    for way in ["pool", "connection", "statement"] {
        harness::eventually("the connection is back", || pool.num_idle() == 1).await;
        route[0].cut_replies();
        let begin = async {
            match way {
                "pool" => pool.begin().await.map(drop),
                "connection" => pool.acquire().await?.begin().await.map(drop),
                _ => pool.begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await.map(drop),
            }
        };
        tokio::select! {
            ended = begin => panic!("{way}: it ended with no reply: {ended:?}"),
            () = harness::eventually("the server has begun", || server.psql(open) == "1") => {}
        }
        route[0].heal();
        sqlx::query("INSERT INTO ledger VALUES ($1)").bind(way).execute(&pool).await.unwrap();
        assert_eq!(server.psql(&format!("SELECT count(*) FROM ledger WHERE way = '{way}'")), "1");
    }
}

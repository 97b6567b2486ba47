//! tokio-postgres and sqlx behind one face, so that one test covers the calls for both.

use redfence::fence::{self, StaleToken};
use redfence::{FencingToken, Guard};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio_postgres::{IsolationLevel, SimpleQueryMessage};

/// Makes two tests of each `async fn(Driver)`.
macro_rules! test_each_driver {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::drivers::Driver;

            #[tokio::test]
            async fn tokio_postgres() {
                super::$test(Driver::TokioPostgres).await;
            }

            #[tokio::test]
            async fn sqlx() {
                super::$test(Driver::Sqlx).await;
            }
        }
    )+};
}
pub(crate) use test_each_driver;

#[derive(Clone, Copy)]
pub enum Driver {
    TokioPostgres,
    Sqlx,
}

pub enum Db {
    TokioPostgres(tokio_postgres::Client),
    Sqlx(PgConnection),
}

pub enum Tx<'a> {
    TokioPostgres(tokio_postgres::Transaction<'a>),
    Sqlx(sqlx::Transaction<'a, sqlx::Postgres>),
}

#[derive(Debug)]
pub enum Refusal {
    Stale(StaleToken),
    SqlState(String),
}

impl Driver {
    pub async fn connect(self, url: &str) -> Db {
        match self {
            Self::TokioPostgres => Db::TokioPostgres(crate::connect(url).await),
            Self::Sqlx => {
                // PgBouncer refuses this start-up option.
                let options = url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
                Db::Sqlx(PgConnection::connect_with(&options).await.unwrap())
            }
        }
    }
}

impl Db {
    pub async fn begin(&mut self, level: IsolationLevel) -> Tx<'_> {
        match self {
            Self::TokioPostgres(db) => Tx::TokioPostgres(
                db.build_transaction().isolation_level(level).start().await.unwrap(),
            ),
            Self::Sqlx(db) => {
                let begin = match level {
                    IsolationLevel::ReadCommitted => "BEGIN ISOLATION LEVEL READ COMMITTED",
                    IsolationLevel::RepeatableRead => "BEGIN ISOLATION LEVEL REPEATABLE READ",
                    IsolationLevel::Serializable => "BEGIN ISOLATION LEVEL SERIALIZABLE",
                    other => unreachable!("{other:?}"),
                };
                Tx::Sqlx(db.begin_with(begin).await.unwrap())
            }
        }
    }

    /// Fails with the server's message.
    pub async fn install(&mut self) -> Result<(), String> {
        match self {
            Self::TokioPostgres(db) => (db.batch_execute(fence::postgres::SQL).await)
                .map_err(|error| error.as_db_error().unwrap().message().into()),
            Self::Sqlx(db) => (fence::sqlx::install(db).await)
                .map_err(|error| error.as_database_error().unwrap().message().into()),
        }
    }
}

impl Tx<'_> {
    pub async fn claim(&mut self, resource: &str, token: FencingToken) -> Result<(), Refusal> {
        match self {
            Self::TokioPostgres(tx) => Ok(fence::postgres::claim(tx, resource, token).await?),
            Self::Sqlx(tx) => Ok(fence::sqlx::claim(tx, resource, token).await?),
        }
    }

    pub async fn claim_all(&mut self, guard: &Guard) -> Result<(), Refusal> {
        match self {
            Self::TokioPostgres(tx) => Ok(fence::postgres::claim_all(tx, guard).await?),
            Self::Sqlx(tx) => Ok(fence::sqlx::claim_all(tx, guard).await?),
        }
    }

    pub async fn claim_shared(&mut self, name: &str, token: FencingToken) -> Result<(), Refusal> {
        match self {
            Self::TokioPostgres(tx) => Ok(fence::postgres::claim_shared(tx, name, token).await?),
            Self::Sqlx(tx) => Ok(fence::sqlx::claim_shared(tx, name, token).await?),
        }
    }

    /// Runs `sql`, which must succeed, and gives the first value of its first row.
    pub async fn run(&mut self, sql: &str) -> Option<String> {
        match self {
            Self::TokioPostgres(tx) => {
                tx.simple_query(sql).await.unwrap().iter().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                    _ => None,
                })
            }
            Self::Sqlx(tx) => tx
                .fetch_all(AssertSqlSafe(sql))
                .await
                .unwrap()
                .first()
                .map(|row| row.get_unchecked(0)),
        }
    }

    pub async fn commit(self) -> Result<(), Box<dyn std::error::Error>> {
        match self {
            Self::TokioPostgres(tx) => Ok(tx.commit().await?),
            Self::Sqlx(tx) => Ok(tx.commit().await?),
        }
    }

    pub async fn rollback(self) {
        match self {
            Self::TokioPostgres(tx) => tx.rollback().await.unwrap(),
            Self::Sqlx(tx) => tx.rollback().await.unwrap(),
        }
    }
}

impl<'a> From<tokio_postgres::Transaction<'a>> for Tx<'a> {
    fn from(tx: tokio_postgres::Transaction<'a>) -> Self {
        Self::TokioPostgres(tx)
    }
}

impl From<fence::postgres::Error> for Refusal {
    fn from(error: fence::postgres::Error) -> Self {
        match error {
            fence::postgres::Error::Stale(stale) => Self::Stale(stale),
            fence::postgres::Error::Database(error) => {
                Self::SqlState(error.code().unwrap().code().into())
            }
            other => panic!("{other}"),
        }
    }
}

impl From<fence::sqlx::Error> for Refusal {
    fn from(error: fence::sqlx::Error) -> Self {
        match error {
            fence::sqlx::Error::Stale(stale) => Self::Stale(stale),
            fence::sqlx::Error::Database(sqlx::Error::Database(error)) => {
                Self::SqlState(error.code().unwrap().into())
            }
            other => panic!("{other}"),
        }
    }
}

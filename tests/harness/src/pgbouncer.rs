//! A throwaway PgBouncer.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use crate::postgres::without_root;
use crate::{Child, Port, Postgres, eventually_blocking, scratch};

/// A pool in transaction mode, in front of one database.
///
/// It resets each server connection after each transaction. So whatever leans on a session fails
/// every time, and not only when the pool happens to choose another connection.
#[derive(Debug)]
pub struct PgBouncer {
    url: String,
    _process: Child,
    _port: Port,
    _home: TempDir,
}

impl PgBouncer {
    /// Starts it, and waits until it listens.
    pub fn start(database: &Postgres) -> Self {
        let (home, port) = (scratch::directory(), Port::reserve());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = users\n\
             pool_mode = transaction\nserver_reset_query_always = 1\n",
            database.port(),
            port.number(),
        );
        let users = format!("\"postgres\" \"{}\"\n", database.password());
        let mut command = Command::new("pgbouncer");
        for (name, text) in [("settings", settings), ("users", users)] {
            fs::write(home.path().join(name), text).expect("PgBouncer's files");
        }
        without_root(&mut command, home.path()).expect("PgBouncer's directory");
        let log = home.path().join("log");
        command.arg("settings").stderr(File::create(&log).expect("PgBouncer's log"));
        let mut process = Child::spawn(&mut command);
        eventually_blocking("PgBouncer listens", || {
            assert!(
                process.try_wait().is_none(),
                "PgBouncer ended: {:?}",
                fs::read_to_string(&log)
            );
            TcpStream::connect(port.address()).is_ok()
        });
        Self {
            url: database.url_through(&port.address()),
            _process: process,
            _port: port,
            _home: home,
        }
    }

    /// As [`Postgres::url`].
    pub fn url(&self) -> &str {
        &self.url
    }
}

//! The servers and the worker processes, and the history that they produce.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use harness::{Child, Nodes, Postgres, Route, Spec};

use crate::history::Time;
use crate::locks::WAIT;
use crate::passwords::Passwords;
use crate::worker::ABOUT_TO_WRITE;
use crate::{ACCOUNTS, Clock, KEEPER, KEPT, LEASE, Library, RARE};

/// Those that contend. The keeper comes after them.
pub const WORKERS: usize = 6;

pub struct Cluster {
    pub workers: Vec<Slot>,
    pub nodes: Nodes,
    /// For each node, a server to fail over to.
    pub spares: Nodes,
    pub passwords: Passwords,
    pub clock: Clock,
    pub holds: usize,
    database: Postgres,
    library: Library,
    deadline: Time,
    started: usize,
    history: File,
}

/// A place for one worker, with its own network path. A killed worker's successor has a new name.
pub struct Slot {
    pub name: String,
    pub process: Child,
    pub route: Route,
    /// Whether it said so in the latest [`Cluster::listen`].
    pub about_to_write: bool,
}

impl Cluster {
    /// The workers stop asking for locks at `deadline`.
    pub fn start(library: Library, deadline: Time, history: File) -> Self {
        let (passwords, spare) =
            (Passwords::new(), Spec::new().args(["--repl-diskless-sync-delay", "0"]));
        let acl = ["--aclfile".to_owned(), passwords.acl_file().display().to_string()];
        // A reply follows the write to the log, so a killed server loses nothing unless it is wiped.
        let log = ["--appendonly", "yes", "--appendfsync", "no"];
        let nodes = Nodes::with(vec![spare.clone().movable_clock().args(log).args(acl); 5]);
        let operator = redfence::blocking::Client::builder(nodes.urls()).max_ttl(LEASE);
        operator.node_timeout(WAIT).build().and_then(|it| it.init()).expect("new nodes");
        let (spares, database) = (Nodes::with(vec![spare; nodes.len()]), Postgres::start());
        database.psql(redfence::fence::postgres::SQL);
        database.psql(&format!(
            "CREATE TABLE accounts AS SELECT unnest('{{{}}}'::text[]) AS name, 0::bigint AS balance;
             CREATE TABLE log (id bigserial, wrote boolean, worker text, attempt integer, value bigint)",
            [&ACCOUNTS[..], &[KEPT, RARE]].concat().join(",")
        ));
        let clock = Clock::start();
        let mut cluster = Self {
            workers: Vec::new(),
            nodes,
            spares,
            passwords,
            clock,
            holds: 0,
            database,
            library,
            deadline,
            started: 0,
            history,
        };
        cluster.record(&format!(
            "0 run setup {} {1} {1}",
            cluster.nodes.len(),
            LEASE.as_secs_f64()
        ));
        cluster.workers = (0..WORKERS).map(|_| cluster.spawn()).collect();
        cluster.workers.push(cluster.spawn_as(KEEPER.to_owned()));
        cluster
    }

    fn spawn(&mut self) -> Slot {
        self.started += 1;
        self.spawn_as(format!("w{}", self.started))
    }

    fn spawn_as(&self, name: String) -> Slot {
        let route = self.nodes.route();
        let process = Child::spawn(
            Command::new(std::env::current_exe().expect("this program's path"))
                .args([
                    "worker",
                    &name,
                    self.library.name(),
                    &self.clock.0.to_string(),
                    &self.deadline.to_string(),
                ])
                .args(route.urls())
                .env("DATABASE_URL", self.database.url())
                .env("PASSWORD_FILE", self.passwords.password_file()),
        );
        Slot { name, process, route, about_to_write: false }
    }

    /// Kills a worker, keeps all that it had printed, and starts another.
    pub fn replace(&mut self, index: usize) {
        self.workers[index].process.kill();
        while let Some(line) = self.workers[index].process.line() {
            self.hear(index, &line);
        }
        self.workers[index] = self.spawn();
    }

    /// Takes and releases [`RARE`] for the sake of its token, as the worker `w0`.
    pub fn take_rare_lock(&mut self) {
        if self.library != Library::Redfence {
            return;
        }
        let client = redfence::blocking::Client::builder(self.nodes.urls()).max_ttl(LEASE).build();
        self.record(&format!("{:.6} w0 wait {RARE}", self.clock.now()));
        let outcome = client.expect("a client").mutex(RARE).lock_timeout(WAIT);
        let now = self.clock.now();
        let Ok(guard) = outcome else { return self.record(&format!("{now:.6} w0 gave-up")) };
        let valid = now + guard.remaining().as_secs_f64();
        self.record(&format!("{now:.6} w0 hold {} {valid:.6}\n{now:.6} w0 release", guard.token()));
    }

    pub fn listen(&mut self) {
        for index in 0..self.workers.len() {
            self.workers[index].about_to_write = false;
            while let Some(line) = self.workers[index].process.try_line() {
                self.hear(index, &line);
            }
            let Slot { name, process, .. } = &mut self.workers[index];
            assert!(process.try_wait().is_none_or(|status| status.success()), "{name} crashed");
        }
    }

    fn hear(&mut self, index: usize, line: &str) {
        // The tasks with a slash in their name do not write.
        if !line.contains('/') {
            self.workers[index].about_to_write = line == ABOUT_TO_WRITE;
        }
        if line != ABOUT_TO_WRITE {
            self.holds += usize::from(line.contains(" hold "));
            self.record(line);
        }
    }

    pub fn record(&mut self, line: &str) {
        self.history.write_all(format!("{line}\n").as_bytes()).expect("writing the history");
    }

    /// Waits for the workers to end, and adds what the database holds.
    pub fn finish(mut self) {
        for index in 0..self.workers.len() {
            let Slot { name, process, .. } = &mut self.workers[index];
            assert!(process.wait().success(), "{name} crashed");
            while let Some(line) = self.workers[index].process.line() {
                self.hear(index, &line);
            }
        }
        let log = "SELECT concat_ws(' ', '0 db', CASE WHEN wrote THEN 'wrote' ELSE 'read' END, worker, attempt, value)
                   FROM log ORDER BY id";
        for query in [log, "SELECT concat_ws(' ', '0 db balance', name, balance) FROM accounts"] {
            self.record(&self.database.psql(query));
        }
        self.record(&format!("{:.6} run end", self.clock.now()));
    }
}

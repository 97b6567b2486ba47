//! Redis nodes.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use redis::{Connection, FromRedisValue, RedisResult, Value};
use tempfile::TempDir;

use crate::backend::Shell;
use crate::{PATIENCE, Port, Route, Spec, programs, scratch};

/// Independent nodes. It derefs to a slice of [`Node`].
#[derive(Debug)]
pub struct Nodes(Vec<Node>);

impl Nodes {
    /// Five blank nodes.
    pub fn start() -> Self {
        Self::of(5)
    }

    /// `count` blank nodes.
    pub fn of(count: usize) -> Self {
        Self::with(vec![Spec::new(); count])
    }

    /// One blank node for each spec.
    pub fn with(specs: impl IntoIterator<Item = Spec>) -> Self {
        thread::scope(|scope| {
            let starting: Vec<_> =
                specs.into_iter().map(|spec| scope.spawn(|| Node::start(spec))).collect();
            let started = starting.into_iter().map(|thread| thread.join());
            Self(
                started
                    .map(|node| node.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                    .collect(),
            )
        })
    }

    /// The nodes' direct URLs.
    pub fn urls(&self) -> Vec<String> {
        self.iter().map(Node::url).collect()
    }

    /// A new way to these nodes, whose faults touch no other.
    pub fn route(&self) -> Route {
        Route::to(self.iter().map(Node::port))
    }
}

impl Deref for Nodes {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.0
    }
}

/// A node's data at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot(Vec<u8>);

/// One server, whose port stays the same through restarts.
#[derive(Debug)]
pub struct Node {
    spec: Spec,
    shell: Mutex<Option<Shell>>,
    port: Port,
    directory: TempDir,
}

impl Node {
    /// Starts a blank node.
    pub fn start(spec: Spec) -> Self {
        let shell = Mutex::new(Some(Shell::take()));
        let node = Self { spec, shell, port: Port::reserve(), directory: scratch::directory() };
        if node.spec.movable_clock {
            // Copied to where a container sees it.
            let library = programs::libfaketime().unwrap_or_else(|why| panic!("{why}"));
            fs::copy(library, node.file("libfaketime.so.1")).expect("copying libfaketime");
            node.set_clock_offset_ms(0);
        }
        node.restart_empty();
        node
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// The plain TCP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The Unix socket on which the node also listens.
    pub fn unix_socket(&self) -> PathBuf {
        self.file("redis.sock").into()
    }

    /// Kills the server without warning.
    pub fn kill(&self) {
        self.shell(Shell::stop);
    }

    /// Freezes the server. Connections are still accepted.
    pub fn pause(&self) {
        assert!(self.shell(|shell| shell.signal("STOP")), "{} is not running", self.address());
    }

    /// Undoes [`pause`](Self::pause). Does nothing to a node that is running or dead.
    pub fn resume(&self) {
        self.shell(|shell| shell.signal("CONT"));
    }

    /// Restarts with no data.
    pub fn restart_empty(&self) {
        self.kill();
        fs::remove_dir_all(self.file("data")).ok();
        fs::create_dir(self.file("data")).expect("a data directory");
        self.launch();
    }

    /// Saves and restarts. A node that is already dead comes back with what it last saved.
    pub fn restart_with_data(&self) {
        if self.shell(|shell| shell.signal("CONT")) {
            self.run(&["SAVE"]);
        }
        self.kill();
        self.launch();
    }

    /// Saves the data, and returns a copy.
    pub fn snapshot(&self) -> Snapshot {
        self.run(&["SAVE"]);
        Snapshot(fs::read(self.file("data/dump.rdb")).expect("reading the snapshot"))
    }

    /// Restarts with the data of `snapshot`.
    pub fn restart_from(&self, snapshot: &Snapshot) {
        self.kill();
        fs::write(self.file("data/dump.rdb"), &snapshot.0).expect("writing the snapshot");
        self.launch();
    }

    /// `FLUSHALL`.
    pub fn flush(&self) {
        self.run(&["FLUSHALL"]);
    }

    /// Sets the wall clock this far from true time, at once and through restarts. Needs [`Spec::movable_clock`].
    pub fn set_clock_offset_ms(&self, offset: i64) {
        let rate = self.spec.clock_rate.map(|rate| format!(" x{rate}")).unwrap_or_default();
        self.set_clock(&format!("{:+.3}{rate}", offset as f64 / 1000.0));
    }

    /// Stops the wall clock at `time`, such as `2027-01-15 08:00:00.25` (UTC). Needs [`Spec::movable_clock`].
    pub fn freeze_clock(&self, time: &str) {
        self.set_clock(time);
    }

    fn set_clock(&self, setting: &str) {
        assert!(self.spec.movable_clock, "this node was not started with Spec::movable_clock");
        fs::write(self.file("clock.new"), format!("{setting}\n")).expect("writing the clock");
        fs::rename(self.file("clock.new"), self.file("clock")).expect("setting the clock");
    }

    /// Sends one command on a new connection.
    pub fn try_cmd<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut self.connect()?)
    }

    /// [`try_cmd`](Self::try_cmd), which must succeed.
    #[track_caller]
    pub fn cmd<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_cmd(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{:?} on {}: {error}", words.first(), self.address()),
        }
    }

    /// [`cmd`](Self::cmd), without the reply.
    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.cmd::<Value>(words);
    }

    /// The string at `key`.
    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        self.cmd(&["GET", key])
    }

    /// Every key of database 0, sorted.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.cmd(&["KEYS", "*"]);
        keys.sort();
        keys
    }

    /// The same, without those by which clients register themselves.
    #[track_caller]
    pub fn lock_keys(&self) -> Vec<String> {
        let registers = |key: &str| key.contains("redfence:client");
        self.keys().into_iter().filter(|key| !registers(key)).collect()
    }

    /// One field of `INFO ALL`.
    #[track_caller]
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.cmd(&["INFO", "ALL"]);
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often the server has run `command` since it started, inside scripts too.
    /// [`Link::commands`](crate::Link::commands) counts what one client sent.
    #[track_caller]
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{}", command.to_lowercase()));
        stats
            .and_then(|stats| stats.strip_prefix("calls=")?.split(',').next()?.parse().ok())
            .unwrap_or(0)
    }

    fn connect(&self) -> RedisResult<Connection> {
        let mut connection =
            redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some((user, password)) = &self.spec.login {
            redis::cmd("AUTH").arg(user).arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    fn launch(&self) {
        let program = self.spec.server.program().unwrap_or_else(|why| panic!("{why}"));
        let (port, data, socket) =
            (self.port().to_string(), self.file("data"), self.file("redis.sock"));
        let mut words = vec![program.to_string_lossy().into_owned()];
        words.extend(
            ["--bind", "127.0.0.1", "--port", &port, "--unixsocket", &socket].map(str::to_owned),
        );
        words.extend(["--dir", &data, "--save", ""].map(str::to_owned));
        words.extend(self.spec.args.iter().cloned());
        let mut environment = vec![("LC_ALL", "C".to_owned())];
        // A server that was unpacked without root finds its libraries by this, in a container too.
        environment
            .extend(std::env::var("LD_LIBRARY_PATH").ok().map(|path| ("LD_LIBRARY_PATH", path)));
        if self.spec.movable_clock {
            environment.extend([
                // With libc first in line for malloc, libfaketime and jemalloc do not deadlock at start.
                ("LD_PRELOAD", format!("{} libc.so.6", self.file("libfaketime.so.1"))),
                ("FAKETIME_TIMESTAMP_FILE", self.file("clock")),
                ("TZ", "UTC".to_owned()),
                ("FAKETIME_NO_CACHE", "1".to_owned()),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
            ]);
        }
        self.shell(|shell| shell.start(&environment, &words, &self.file("log")));
        self.await_answer();
    }

    fn await_answer(&self) {
        let start = Instant::now();
        // Any refusal but LOADING, such as NOAUTH, is the server's settled answer.
        while self
            .try_cmd::<Value>(&["PING"])
            .is_err_and(|error| error.is_io_error() || error.code() == Some("LOADING"))
        {
            if start.elapsed() > PATIENCE || !self.shell(|shell| shell.signal("0")) {
                let log = fs::read_to_string(self.file("log")).unwrap_or_default();
                panic!("the server on {} did not start:\n{log}", self.address());
            }
            thread::sleep(Duration::from_millis(4));
        }
    }

    fn shell<T>(&self, action: impl FnOnce(&mut Shell) -> T) -> T {
        action(
            self.shell
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .as_mut()
                .expect("a shell until drop"),
        )
    }

    fn file(&self, name: &str) -> String {
        self.directory.path().join(name).to_string_lossy().into_owned()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(shell) = self.shell.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            shell.give_back();
        }
    }
}

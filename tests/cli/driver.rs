//! Starting the binary and watching it.

use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::Once;

use harness::{Child, Nodes, Port};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::{NamedTempFile, TempDir};
use tokio::signal::unix::{SignalKind, signal};

pub const BINARY: &str = env!("CARGO_BIN_EXE_redfence");

/// A script that says `ready`, and ends when it reads a line.
pub const HOLD: &str = "echo ready; read line";

/// `program`, with none of the developer's own settings.
pub fn clean(program: &str) -> Command {
    static SIGNALS: Once = Once::new();
    SIGNALS.call_once(hide_ignored_signals_from_children);
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs(std::env::var_os("LLVM_PROFILE_FILE").map(|path| ("LLVM_PROFILE_FILE", path)));
    command
}

/// `nohup` ignores HUP, and a script's `&` ignores INT and QUIT. Children inherit an ignored signal,
/// but get the default for one that is caught.
fn hide_ignored_signals_from_children() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
    let ignored = u128::from_str_radix(ignored.trim(), 16).unwrap();
    // The handlers outlive the runtime.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let _context = runtime.enter();
    for number in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT].map(|it| it as i32) {
        if ignored >> (number - 1) & 1 == 1 {
            drop(signal(SignalKind::from_raw(number)).unwrap());
        }
    }
}

/// `redfence WORDS`, with no nodes.
pub fn bare(words: &str) -> Command {
    let mut command = clean(BINARY);
    command.args(words.split_whitespace());
    command
}

/// `redfence WORDS` on `nodes`.
pub fn redfence(nodes: &Nodes, words: &str) -> Command {
    let mut command = bare(words);
    command.env("REDFENCE_NODES", nodes.urls().join(","));
    command
}

/// `redfence run WORDS -- sh -c SCRIPT`.
pub fn script(nodes: &Nodes, words: &str, script: &str) -> Command {
    let mut command = redfence(nodes, &format!("run {words} -- sh -c"));
    command.arg(script);
    command
}

#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn expect(self, code: i32, in_stderr: &str) -> Self {
        assert!(self.code == code && self.stderr.contains(in_stderr), "{self:#?}");
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub struct Running {
    pub child: Child,
    stderr: NamedTempFile,
}

pub trait Drive {
    fn start(&mut self) -> Running;

    /// Starts, and waits for the line `ready`.
    fn ready(&mut self) -> Running {
        let mut running = self.start();
        let line = running.child.line();
        assert_eq!(line.as_deref(), Some("ready"), "{}", running.stderr());
        running
    }

    fn end(&mut self) -> Ended {
        self.start().end()
    }
}

impl Drive for Command {
    fn start(&mut self) -> Running {
        let stderr = NamedTempFile::new().unwrap();
        self.stderr(Stdio::from(File::create(stderr.path()).unwrap()));
        Running { child: Child::spawn(self), stderr }
    }
}

impl Running {
    /// Signals redfence alone.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }

    /// The process ids on the next line of stdout.
    pub fn pids(&mut self) -> Vec<u32> {
        let line = self.child.line().unwrap_or_else(|| panic!("{}", self.stderr()));
        line.split(' ').map(|pid| pid.parse().unwrap()).collect()
    }

    /// Waits for the exit, and for every process that inherited stdout.
    pub fn end(mut self) -> Ended {
        let code = self.child.wait().code().unwrap_or(-1);
        let stdout = std::iter::from_fn(|| self.child.line()).map(|line| line + "\n").collect();
        Ended { code, stdout, stderr: self.stderr() }
    }

    /// The token on the next line of stdout.
    pub fn token(&mut self) -> u64 {
        self.child.line().unwrap_or_else(|| panic!("{}", self.stderr())).parse().unwrap()
    }

    /// Ends stdin, and waits for the exit.
    pub fn close(mut self) -> Ended {
        self.child.close_stdin();
        self.end()
    }

    /// Lets a [`HOLD`] script end.
    pub fn finish(mut self) -> Ended {
        self.child.send("");
        self.end()
    }
}

/// The files of a self-signed certificate for 127.0.0.1.
pub struct Certificate {
    pub folder: TempDir,
    pub cert: String,
    pub key: String,
}

impl Certificate {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [cert, key] =
            ["cert", "key"].map(|name| folder.path().join(name).display().to_string());
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=node \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        let mut openssl = clean("openssl");
        openssl.args(request.split(' ')).args(["-out", &cert, "-keyout", &key]).end().expect(0, "");
        Self { folder, cert, key }
    }

    /// A server's arguments for TLS on `port`.
    pub fn args(&self, port: &Port) -> String {
        let (port, Self { cert, key, .. }) = (port.number(), self);
        format!(
            "--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {cert}"
        )
    }
}

pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The children of `parent`, with those that have ended and are not yet reaped.
pub fn children(parent: u32) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let status = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/status"));
    pids.filter(|pid| status(pid).is_ok_and(|text| text.contains(&format!("\nPPid:\t{parent}\n"))))
        .collect()
}

/// Whether a quorum of `nodes` has `key`.
pub fn is_held(nodes: &Nodes, key: &str) -> bool {
    nodes.iter().filter(|node| node.get(key).is_some()).count() * 2 > nodes.len()
}

/// Waits until the first node has `count` waiters for `name`.
pub fn await_waiters(nodes: &Nodes, name: &str, count: usize) {
    harness::eventually_blocking(&format!("{count} wait"), || {
        redfence(nodes, &format!("inspect --json {name}")).end().json()["nodes"][0]["waiters"]
            == count
    });
}

/// `count` nodes that serve.
pub fn initialised(count: usize) -> Nodes {
    init(Nodes::of(count), "")
}

/// `nodes` after `redfence init WORDS`.
pub fn init(nodes: Nodes, words: &str) -> Nodes {
    redfence(&nodes, &format!("init --node-timeout 10s {words}")).end().expect(0, "");
    nodes
}

/// Takes `name` away from its holder.
pub fn force_unlock(nodes: &Nodes, name: &str) {
    redfence(nodes, &format!("unlock --force {name}")).end().expect(0, "");
}

/// False for a process that is stopped or killed, even if a busy kernel has yet to get to it.
pub fn can_run(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let pending = field("ShdPnd:").map_or(0, |mask| u64::from_str_radix(mask, 16).unwrap());
    let ends =
        [Signal::SIGKILL, Signal::SIGSTOP].iter().any(|&it| pending >> (it as i32 - 1) & 1 == 1);
    !ends && field("State:").is_some_and(|state| state.starts_with(['R', 'S', 'D']))
}

//! A second process that kills the command when redfence cannot: when it is killed, or stopped.
//!
//! The guardian is the command's parent, but has a process group of its own; a [`Witness`] leads
//! the command's. This file is redfence's end of the socket to the guardian, and `watch.rs` the
//! other. They say, in this order:
//!
//! | from | what |
//! |---|---|
//! | guardian | One byte, once it blocks signals |
//! | redfence | One byte that carries its stdin, stdout and stderr, for the command |
//! | redfence | The line `deadline MICROS`, and again after each renewal and after TERM |
//! | redfence | The line `start WORD...`, with the command's words percent-encoded |
//! | guardian | A line for each [`Report`], and SIGCHLD to have it read |

pub mod launch;
mod report;
pub mod watch;
pub mod witness;

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL};
use nix::sys::signal::{SigSet, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpgrp};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use redfence::Guard;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{WaitOptions, WaitStatus, wait};
use rustix::time::{ClockId, clock_gettime};

use super::TICK;
use super::family::adopt_orphans;
use super::process::parse_id;
pub use report::Report;
use witness::Witness;

/// The first argument that makes this binary a guardian.
pub const ARGUMENT: &str = "__guardian";
/// The guardian's process name. Neither it nor the arguments have a word of redfence's command
/// line, so that a kill by name or by pattern takes only one of the two.
const NAME: &str = "lock-guardian";

/// A clock that both processes share. Like a guard's, it counts through suspend.
pub fn clock() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let now = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let now = clock_gettime(ClockId::Monotonic);
    Duration::try_from(now).unwrap_or_default()
}

/// This program, on Linux even if its file was replaced during the wait for the lock.
fn this_program() -> io::Result<Command> {
    let link = Path::new("/proc/self/exe");
    Ok(Command::new(if link.exists() { link.into() } else { std::env::current_exe()? }))
}

/// Starts `program` as the leader of a new process group, with `socket` as its stdin.
fn spawn_leader(program: &mut Command, name: &str, socket: UnixStream) -> io::Result<Pid> {
    program.arg0(name).process_group(0).stdin(OwnedFd::from(socket));
    let child = program.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// The first steps of a process from [`spawn_leader`]. They fail if it was started otherwise.
fn report_ready(name: &str) -> io::Result<UnixStream> {
    if getpgrp() != Pid::this() {
        return Err(io::Error::other(format!("{name} leads no process group")));
    }
    SigSet::all().thread_block()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(&std::ffi::CString::new(name)?)?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.peer_addr()?;
    socket.write_all(b"\n")?;
    Ok(socket)
}

/// The process id that follows the first argument.
fn id_argument() -> Option<Pid> {
    parse_id(std::env::args_os().nth(2)?.to_str()?)
}

/// Reaps this process's children that have ended, and lists them with those that have stopped.
/// As a container's first process, redfence is the parent of every orphan.
pub fn reap() -> Vec<(Pid, WaitStatus)> {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()?)
        .map(|(pid, status)| (Pid::from_raw(pid.as_raw_pid()), status))
        .collect()
}

/// redfence's handle on the guardian. Dropping it kills the guardian, but not the background
/// processes that an ended command has left.
pub struct Guardian {
    pid: Pid,
    witness: Witness,
    socket: BufReader<UnixStream>,
    /// The part of a report that has arrived.
    line: String,
    reaped: bool,
}

impl Guardian {
    /// `fingerprints` stand for the locks, for a nested `run` to find among its ancestors.
    pub fn start(guard: &Guard, fingerprints: &[String]) -> io::Result<Self> {
        adopt_orphans()?;
        // Started before the guardian: if the guardian dies, `Family` takes every later child of
        // redfence for one of the command's processes.
        let witness = Witness::start()?;
        let (socket, theirs) = UnixStream::pair()?;
        let mut program = this_program()?;
        program.args([ARGUMENT, &witness.pid.to_string()]).args(fingerprints);
        program.env("REDFENCE_TOKEN", guard.token().to_string());
        // Without a permit, remove the variable: one inherited from an outer `run` is another
        // lock's.
        match guard.permit() {
            Some(permit) => program.env("REDFENCE_PERMIT", permit.to_string()),
            None => program.env_remove("REDFENCE_PERMIT"),
        };
        let pid = spawn_leader(&mut program, NAME, theirs)?;
        let socket = BufReader::new(socket);
        let mut guardian = Self { pid, witness, socket, line: String::new(), reaped: false };
        guardian.socket.read_exact(&mut [0])?;
        Ok(guardian)
    }

    /// The command's process group.
    pub fn group(&self) -> Pid {
        self.witness.pid
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Tells the guardian to start the command. Returns the command's process id, or `None` if the
    /// guardian dies before it reports one.
    pub fn launch(&mut self, command: &[OsString], deadline: Duration) -> io::Result<Option<Pid>> {
        send_stdio(self.socket.get_ref())?;
        self.set_deadline(deadline);
        let words = command.iter().map(|word| percent_encode(word.as_bytes(), NON_ALPHANUMERIC));
        let words: String = words.map(|word| format!(" {word}")).collect();
        self.socket.get_ref().write_all(format!("start{words}\n").as_bytes())?;
        self.socket.get_ref().set_read_timeout(Some(TICK))?;
        let report = loop {
            match (self.is_dead(), self.report()) {
                (false, None) => {}
                (_, report) => break report,
            }
        };
        self.socket.get_ref().set_nonblocking(true)?;
        match report {
            Some(Report::Started(pid)) => Ok(Some(pid)),
            Some(Report::Failed(code)) => Err(io::Error::from_raw_os_error(code)),
            _ => Ok(None),
        }
    }

    /// Tells the guardian when to kill the command, by `clock`. A failed write is ignored: the
    /// previous deadline then stays in force, and that is within the lock's validity too.
    pub fn set_deadline(&mut self, deadline: Duration) {
        let line = format!("deadline {}\n", deadline.as_micros());
        let _ = self.socket.get_ref().write_all(line.as_bytes());
    }

    /// The next report, if one has arrived.
    pub fn report(&mut self) -> Option<Report> {
        self.socket.read_line(&mut self.line).ok()?;
        Report::parse(std::mem::take(&mut self.line).trim_end())
    }

    /// Reaps redfence's children, and continues a guardian that somebody has stopped.
    pub fn is_dead(&mut self) -> bool {
        for (_, status) in reap().into_iter().filter(|(pid, _)| *pid == self.pid) {
            if status.stopped() {
                let _ = kill(self.pid, SIGCONT);
            } else {
                self.reaped = true;
            }
        }
        self.reaped
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // After a panic the command may still run. The guardian is left alive then, and kills the
        // command when it sees the socket close.
        if !self.reaped && !std::thread::panicking() {
            let _ = kill(self.pid, SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

fn send_stdio(socket: &UnixStream) -> io::Result<()> {
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let stdio = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&stdio));
    sendmsg(socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}

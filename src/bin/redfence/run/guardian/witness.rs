//! An idle process that leads the command's process group, and blocks every signal.
//!
//! It lets redfence tell whether the command was interrupted. A terminal sends Ctrl-C only to the
//! command's group, and the command may catch it and exit normally. Here the signal stays pending,
//! which /proc shows. The guardian cannot do this job: as a member of the group, it could not tell
//! a signal for the whole group from one that the command sent to its parent.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use nix::sys::signal::kill;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::{report_ready, spawn_leader, this_program};
use crate::exit;
use crate::run::process;

/// The first argument that makes this binary a witness.
pub const ARGUMENT: &str = "__witness";
const NAME: &str = "lock-witness";

/// redfence's end. The process ends when this is dropped, or when redfence dies.
pub struct Witness {
    pub pid: Pid,
    _socket: UnixStream,
}

impl Witness {
    pub fn start() -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        let pid = spawn_leader(this_program()?.arg(ARGUMENT), NAME, theirs)?;
        socket.read_exact(&mut [0])?;
        Ok(Self { pid, _socket: socket })
    }
}

impl Drop for Witness {
    /// Reaps it, since a container's first process may leave an orphan unreaped for good.
    fn drop(&mut self) {
        if waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            let _ = kill(self.pid, SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Whether the group that `witness` leads was sent a signal that asks it to end.
pub fn saw_interruption(witness: Pid) -> bool {
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM]
        .into_iter()
        .any(|signal| process::is_pending(witness, signal) && !process::is_ignored(signal))
}

pub fn main() -> ExitCode {
    let waited = report_ready(NAME).and_then(|mut socket| socket.read_to_end(&mut Vec::new()));
    ExitCode::from(if waited.is_ok() { exit::OK } else { exit::USAGE })
}

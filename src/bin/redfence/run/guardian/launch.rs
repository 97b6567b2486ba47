//! The command's process before it becomes the command. As a program of its own, it can do between
//! `fork` and `exec` what would otherwise take `unsafe`.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::getppid;

use crate::exit::{self, Failure};

/// The first argument that makes this binary become a command. Its parent's id follows, and then
/// the command's words.
pub const ARGUMENT: &str = "__launch";

/// A command for `program`, which Linux kills when the calling thread ends, however that happens.
pub fn dying_with_this_process(program: impl AsRef<OsStr>) -> io::Result<Command> {
    let mut launcher = super::this_program()?;
    launcher.arg(ARGUMENT).arg(std::process::id().to_string()).arg(program);
    Ok(launcher)
}

/// Returns only if the command cannot start.
pub fn main() -> Failure {
    let mut words = std::env::args_os().skip(3);
    let program = words.next().unwrap_or_default();
    // This is execvp(3), which looks in PATH and has sh run a file with no #! line.
    let error = prepare().err().unwrap_or_else(|| Command::new(&program).args(words).exec());
    // A failed `exec` leaves SIGPIPE at its default action. Block it, or printing the error to a
    // closed stderr would kill this process and change its exit status.
    let _ = SigSet::from(Signal::SIGPIPE).thread_block();
    let missing = error.kind() == ErrorKind::NotFound;
    let status = if missing { exit::NOT_FOUND } else { exit::CANNOT_START };
    Failure::new(status, format!("cannot run {program:?}: {error}"))
}

fn prepare() -> io::Result<()> {
    // The last resort, if redfence and the guardian are killed together.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if Some(getppid()) != super::id_argument() {
        return Err(io::Error::other("the guardian died"));
    }
    // The guardian blocks every signal, and its child inherits that.
    Ok(SigSet::empty().thread_set_mask()?)
}

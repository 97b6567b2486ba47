//! The guardian process. It starts the command and reports on it. When redfence's socket closes or
//! the last deadline passes, it kills the command and all that the command started.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::{Pid, getppid};
use percent_encoding::percent_decode_str;
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{WaitOptions, WaitStatus, wait};

use super::{NAME, Report, clock, id_argument, launch, report_ready, witness};
use crate::exit;
use crate::run::family::{Family, adopt_orphans};
use crate::run::signals::FATAL;
use crate::run::{KILL_AGAIN, KILL_WAIT, TICK};

pub fn main() -> ExitCode {
    ExitCode::from(if guard().is_ok() { exit::OK } else { exit::USAGE })
}

fn guard() -> io::Result<()> {
    let group = id_argument().ok_or(ErrorKind::InvalidInput)?;
    let redfence = getppid();
    adopt_orphans()?;
    let socket = report_ready(NAME)?;
    std::thread::Builder::new().spawn(move || relay_signals(redfence))?;
    let stdio = receive_stdio(&socket)?;
    let mut orders = Orders { reader: BufReader::new(&socket), deadline: None };
    let words = orders.next_command().ok_or(ErrorKind::InvalidInput)?;
    let command = start(&words, group, stdio).inspect_err(|error| {
        tell(&socket, Report::Failed(error.raw_os_error().unwrap_or_default()));
    })?;
    tell(&socket, Report::Started(command));
    let reports = socket.try_clone()?;
    let reaper = std::thread::Builder::new().spawn(move || reap_all(command, group, &reports))?;

    orders.next_command();
    let (family, limit) = (Family::of(Pid::this(), group), clock() + KILL_WAIT);
    family.kill();
    while !reaper.is_finished() && clock() < limit {
        std::thread::sleep(KILL_AGAIN);
        family.kill();
    }
    Ok(())
}

/// Passes signals on to redfence. The guardian is the command's parent, but a script that signals
/// its parent means redfence. Signals for the command's process group do not arrive here, since the
/// guardian is not in that group.
fn relay_signals(redfence: Pid) {
    let signals = SigSet::from_iter(FATAL);
    // Once redfence is dead, its id may be somebody else's.
    while let Ok(signal) = signals.wait()
        && getppid() == redfence
    {
        let _ = kill(redfence, signal);
    }
}

fn receive_stdio(socket: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let stdio: Vec<OwnedFd> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    stdio.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    stdio.try_into().map_err(|_| ErrorKind::InvalidInput.into())
}

fn start(words: &[OsString], group: Pid, [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<Pid> {
    let (program, arguments) = words.split_first().ok_or(ErrorKind::InvalidInput)?;
    let mut launcher = launch::dying_with_this_process(program)?;
    launcher.args(arguments);
    launcher.process_group(group.as_raw()).stdin(stdin).stdout(stdout).stderr(stderr);
    Ok(Pid::from_raw(launcher.spawn()?.id().cast_signed()))
}

/// The lines that redfence sends.
struct Orders<'a> {
    reader: BufReader<&'a UnixStream>,
    deadline: Option<Duration>,
}

impl Orders<'_> {
    /// Reads `deadline` lines until a `start` line comes, and returns that command's words. `None`
    /// means that the deadline has passed, the socket has closed or a line was bad, so nothing may
    /// run.
    fn next_command(&mut self) -> Option<Vec<OsString>> {
        let mut line = String::new();
        loop {
            // Even past the deadline there is one more read, in case a later deadline has arrived.
            let left = self.deadline.map(|deadline| deadline.saturating_sub(clock()));
            let timeout = left.map(|left| left.clamp(Duration::from_micros(1), TICK));
            let _ = self.reader.get_ref().set_read_timeout(timeout);
            let in_time = left != Some(Duration::ZERO);
            match self.reader.read_line(&mut line) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && in_time => continue,
                read => read.ok()?,
            };
            match std::mem::take(&mut line).strip_suffix('\n')?.split_once(' ')? {
                ("deadline", micros) => {
                    self.deadline = Some(Duration::from_micros(micros.parse().ok()?));
                }
                ("start", words) if self.deadline? > clock() => {
                    let decode = |word| OsString::from_vec(percent_decode_str(word).collect());
                    return Some(words.split(' ').map(decode).collect());
                }
                _ => return None,
            }
        }
    }
}

/// Reaps the command and its orphans, and returns when none is left.
fn reap_all(command: Pid, group: Pid, socket: &UnixStream) {
    // Once the command is reaped, its id may come back as an orphan's.
    let mut command = Some(command.as_raw());
    loop {
        match wait(WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) if Some(pid.as_raw_pid()) == command => {
                command = command.filter(|_| status.stopped());
                tell(socket, describe(status, group));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return tell(socket, Report::AllEnded),
        }
    }
}

fn describe(status: WaitStatus, group: Pid) -> Report {
    if let Some(signal) = status.stopping_signal() {
        return Report::Stopped(Signal::try_from(signal).unwrap_or(SIGSTOP));
    }
    let Some(code) = status.exit_status().and_then(|code| u8::try_from(code).ok()) else {
        return Report::Interrupted(exit::by_signal(status.terminating_signal().unwrap_or(0)));
    };
    // Ctrl-C reaches the command's group and not redfence, and a command may catch it and then exit.
    if witness::saw_interruption(group) { Report::Interrupted(code) } else { Report::Exited(code) }
}

fn tell(mut socket: &UnixStream, report: Report) {
    if socket.write_all(format!("{report}\n").as_bytes()).is_ok() {
        let _ = kill(getppid(), SIGCHLD);
    }
}

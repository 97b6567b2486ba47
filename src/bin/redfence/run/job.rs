//! The running command: its start, its signals, its turn at the terminal, and its end.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};

use super::family::Family;
use super::guardian::{Guardian, Report, clock};
use super::terminal::Terminal;
use super::{KILL_AGAIN, KILL_WAIT};
use crate::exit::{self, Failure};
use crate::stderr::say;

/// How often a job that was told to end is looked at.
const POLL: Duration = Duration::from_millis(10);

pub struct Job {
    /// The command, until it is reaped and its id may be somebody else's.
    pid: Option<Pid>,
    family: Family,
    terminal: Option<Terminal>,
    guardian: Guardian,
    started: Duration,
    /// When every process must be dead.
    deadline: Duration,
    status: Option<u8>,
    /// The command was told to end, or died of a signal, so its children must end too.
    cut_short: bool,
    /// Nothing is left of the family. Only Linux tells.
    all_ended: bool,
    guardian_died: bool,
    /// All remaining processes have been sent TERM, or KILL.
    terminated: bool,
    /// The groups to which TERM was passed on. They are not sent another, since some programs take
    /// a second TERM as an order to skip their clean-up.
    got_term: HashSet<Pid>,
    wants_terminal: bool,
}

impl Job {
    pub fn start(
        command: &[OsString],
        mut guardian: Guardian,
        deadline: Duration,
    ) -> Result<Self, Failure> {
        let mut terminal = Terminal::open(guardian.group());
        // Give the command the terminal at once, except in a pipeline, where a neighbour such as a
        // pager may need it. There the command gets it only when it tries to use it.
        if let Some(terminal) = &mut terminal
            && io::stdin().is_terminal()
            && io::stdout().is_terminal()
        {
            terminal.lend();
        }
        let family = Family::of(guardian.pid(), guardian.group());
        let pid = guardian.launch(command, deadline).map_err(|error| {
            Failure::new(exit::CANNOT_START, format!("cannot start the command: {error}"))
        })?;
        Ok(Self {
            pid,
            family,
            terminal,
            guardian,
            started: clock(),
            deadline,
            status: None,
            cut_short: false,
            all_ended: false,
            guardian_died: false,
            terminated: false,
            got_term: HashSet::new(),
            wants_terminal: false,
        })
    }

    pub fn age(&self) -> Duration {
        clock().saturating_sub(self.started)
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_sub(clock())
    }

    /// Moves the deadline later. One that has passed stays, as the guardian may have acted on it.
    pub fn extend(&mut self, deadline: Duration) {
        if deadline > self.deadline && !self.time_left().is_zero() {
            self.deadline = deadline;
            self.guardian.set_deadline(deadline);
        }
    }

    /// The command's exit status, once it has one. Also handles the guardian's reports that the
    /// command was stopped, as by Ctrl-Z, and the guardian's death.
    pub fn poll(&mut self) -> Option<u8> {
        // Asked first, so that a dead guardian's last reports are read.
        let guardian_is_dead = self.guardian.is_dead();
        while let Some(report) = self.guardian.report() {
            // A stop may be answered with a message, which must not hold up the KILL below.
            if !(guardian_is_dead && matches!(report, Report::Stopped(_))) {
                self.note(report);
            }
        }
        if guardian_is_dead && !self.guardian_died {
            self.take_over();
        }
        if self.guardian_died {
            self.all_ended |= self.family.is_empty();
        }
        self.pid = self.pid.filter(|_| self.status.is_none());
        self.wants_terminal =
            self.wants_terminal && self.pid.is_some() && !self.resume_on_terminal();
        self.status
    }

    fn note(&mut self, report: Report) {
        match report {
            Report::Exited(status) => self.status = Some(status),
            Report::Interrupted(status) => (self.status, self.cut_short) = (Some(status), true),
            Report::AllEnded => self.all_ended = cfg!(target_os = "linux"),
            Report::Stopped(SIGTSTP) => self.refuse_suspension(),
            Report::Stopped(SIGTTIN | SIGTTOU) => {
                self.wants_terminal = !self.resume_on_terminal();
                if self.wants_terminal {
                    say("the command holds the lock and waits for the terminal; use fg");
                }
            }
            Report::Stopped(_) | Report::Started(_) | Report::Failed(_) => {}
        }
    }

    /// With the guardian dead, nothing would end the command if redfence were killed too. A new
    /// guardian could not adopt the family, so the command ends here.
    fn take_over(&mut self) {
        self.family.take_over();
        self.family.kill();
        (self.guardian_died, self.cut_short, self.terminated) = (true, true, true);
        self.status.get_or_insert(exit::by_signal(SIGKILL as i32));
    }

    pub fn guardian_died(&self) -> bool {
        self.guardian_died
    }

    /// Whether an ended command has left processes that nobody has told to end.
    pub fn has_left_children(&self) -> bool {
        cfg!(target_os = "linux") && !self.all_ended && !self.cut_short
    }

    /// The processes that an ended command has left running, without their own children.
    pub fn children(&self) -> Vec<Pid> {
        self.family.eldest()
    }

    /// From here on Ctrl-C reaches redfence, which can pass it on to any group.
    pub fn take_terminal_back(&mut self) {
        self.terminal = None;
    }

    fn resume_on_terminal(&mut self) -> bool {
        let lent = self.terminal.as_mut().is_some_and(Terminal::lend);
        if lent {
            self.signal_group(SIGCONT);
        }
        lent
    }

    fn refuse_suspension(&mut self) {
        self.signal_group(SIGCONT);
        say("a command that holds a lock is not suspended; Ctrl-C ends it");
    }

    /// Acts on a signal that redfence caught.
    pub fn pass_on(&mut self, signal: Signal) {
        match signal {
            SIGCHLD => {}
            SIGTSTP => self.refuse_suspension(),
            // A neighbour in the pipeline was stopped for using the terminal that the command has.
            SIGTTIN | SIGTTOU => {
                if self.terminal.as_mut().is_some_and(Terminal::take_back) {
                    let _ = killpg(getpgrp(), SIGCONT);
                }
            }
            SIGWINCH => self.signal_group(signal),
            SIGHUP | SIGINT | SIGQUIT | SIGTERM => {
                self.cut_short = true;
                if signal == SIGTERM {
                    self.got_term.extend(self.groups());
                }
                self.signal_group(signal);
                self.signal_group(SIGCONT);
            }
            // Others, such as USR1, go to the command alone. Only it knows what they mean, and by
            // default they would kill its children.
            _ => self.signal_command(signal),
        }
    }

    fn signal_command(&self, signal: Signal) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, signal);
        }
    }

    /// The command's group, and the one that it has moved to, if any.
    fn groups(&self) -> impl Iterator<Item = Pid> + use<> {
        let moved = self.pid.filter(|&pid| getpgid(Some(pid)) == Ok(pid));
        std::iter::once(self.guardian.group()).chain(moved)
    }

    fn signal_group(&self, signal: Signal) {
        self.groups().for_each(|group| _ = killpg(group, signal));
    }

    /// Sends TERM to the command and all that it started, once, and has KILL follow within
    /// `grace`. The guardian sees to that even if redfence then blocks on a full stderr.
    pub fn terminate(&mut self, grace: Duration) {
        self.cut_short = true;
        if !std::mem::replace(&mut self.terminated, true) {
            self.family.signal(SIGTERM, &self.got_term);
            self.family.signal(SIGCONT, &self.got_term);
            self.deadline = self.deadline.min(clock() + grace);
            self.guardian.set_deadline(self.deadline);
        }
    }

    /// Returns when the lock may be released. A job that was cut short gets `grace`, then KILL.
    pub async fn finish(mut self, grace: Duration) {
        // A command that ended by itself needs no clean-up, unless redfence is a container's first
        // process. Its exit would then kill the rest, but only after the release, so end them now.
        if !self.cut_short && Pid::this().as_raw() != 1 {
            return;
        }
        self.terminate(grace);
        let limit = self.deadline;
        while !self.is_gone() && !self.guardian_died && clock() < limit {
            tokio::time::sleep(POLL.min(limit.saturating_sub(clock()))).await;
        }
        let limit = clock() + KILL_WAIT;
        while !self.is_gone() {
            self.family.kill();
            self.signal_command(SIGKILL);
            if clock() > limit {
                return say(
                    "some of the command's processes have not ended after KILL, as when they wait \
                     for a disk; releasing anyway, so look for them with `ps`",
                );
            }
            tokio::time::sleep(KILL_AGAIN).await;
        }
    }

    fn is_gone(&mut self) -> bool {
        self.poll().is_some() && self.all_ended
    }
}

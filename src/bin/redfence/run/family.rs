//! The command and everything that it started.
//!
//! Most of that is the command's process group, but `timeout`, `setsid` and shells with job control
//! make groups of their own. On Linux the guardian, the helper process that is the command's
//! parent, adopts every orphan. So the family is exactly the guardian's descendants. If the
//! guardian dies, redfence adopts them in turn.

use std::collections::HashSet;

use nix::sys::signal::Signal::{self, SIGKILL, SIGSTOP};
use nix::sys::signal::{kill, killpg};
use nix::unistd::{Pid, getpgid};

use super::process;

/// Makes this process the parent of those of its descendants that lose their own.
pub fn adopt_orphans() -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    Ok(())
}

pub struct Family {
    guardian: Pid,
    group: Pid,
    guardian_start: Option<(u64, Pid)>,
    /// The process whose descendants are the family: the guardian, and after its death redfence.
    root: Pid,
}

impl Family {
    pub fn of(guardian: Pid, group: Pid) -> Self {
        Self { guardian, group, guardian_start: process::start_order(guardian), root: guardian }
    }

    /// To be called by redfence once it has reaped the guardian.
    pub fn take_over(&mut self) {
        self.root = Pid::this();
    }

    /// Sends `signal` to the members outside the groups in `except`, parents first: a script that
    /// saw its child end would go on to its next line.
    pub fn signal(&self, signal: Signal, except: &HashSet<Pid>) {
        let members = self.walk(|_| ());
        if !except.contains(&self.group) {
            let _ = killpg(self.group, signal);
        }
        for member in members {
            let group = getpgid(Some(member));
            if group.is_ok_and(|group| group != self.group && !except.contains(&group)) {
                let _ = kill(member, signal);
            }
        }
    }

    /// Kills the members that it finds. One that is just forking may leave another, so callers
    /// repeat this until none is left. Without /proc it kills the group.
    pub fn kill(&self) {
        // All stop first, so that none sees another's end and acts on it.
        for member in self.walk(|member| _ = kill(member, SIGSTOP)) {
            let _ = kill(member, SIGKILL);
        }
        if !process::is_visible() {
            let _ = killpg(self.group, SIGKILL);
        }
    }

    /// Whether no member is found, not even one that waits to be reaped.
    pub fn is_empty(&self) -> bool {
        self.eldest().is_empty()
    }

    /// Lists the members, parents first, and calls `visit` on each before it looks for its children.
    fn walk(&self, visit: impl Fn(Pid)) -> Vec<Pid> {
        let mut members = self.eldest();
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            visit(member);
            members.extend(process::children(member));
            next += 1;
        }
        members
    }

    pub fn eldest(&self) -> Vec<Pid> {
        if !process::is_visible() {
            return Vec::new();
        }
        let mut children = process::children(self.root);
        if self.root != self.guardian {
            // A shell that became redfence by `exec` may have left it children, such as a logger.
            // They started before the guardian, and are not of the family.
            children.retain(|&child| process::start_order(child) > self.guardian_start);
        }
        children
    }
}

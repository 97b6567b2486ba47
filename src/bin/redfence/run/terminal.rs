//! Lending the controlling terminal to the command's process group.

use std::fs::File;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// The controlling terminal, which is taken back on drop.
pub struct Terminal {
    tty: File,
    borrower: Pid,
    lent: bool,
}

impl Terminal {
    pub fn open(borrower: Pid) -> Option<Self> {
        File::open("/dev/tty").ok().map(|tty| Self { tty, borrower, lent: false })
    }

    /// Makes the borrower the terminal's foreground group, and returns whether it now is. That
    /// fails while redfence is a background job, since the terminal is then not its to lend.
    pub fn lend(&mut self) -> bool {
        let foreground = tcgetpgrp(&self.tty).ok();
        let lent = foreground == Some(self.borrower)
            || (foreground == Some(getpgrp()) && self.give(self.borrower));
        self.lent |= lent;
        lent
    }

    /// Whether the terminal came back. It stays with a shell that has taken it meanwhile.
    pub fn take_back(&mut self) -> bool {
        let Ok(foreground) = tcgetpgrp(&self.tty) else { return false };
        // A command may have passed it on to a group of its own, which has ended.
        let ours = self.lent && (foreground == self.borrower || killpg(foreground, None).is_err());
        ours && self.give(getpgrp())
    }

    fn give(&self, group: Pid) -> bool {
        from_background(|| tcsetpgrp(&self.tty, group)).is_ok()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}

/// Runs `action` with TTOU blocked, so that it can use a terminal that another group has.
pub fn from_background<T>(action: impl FnOnce() -> T) -> T {
    let before = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = action();
    let _ = before.and_then(|mask| mask.thread_set_mask());
    result
}

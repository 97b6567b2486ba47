//! `redfence run`: take the lock, start the command, and see that it never outlives the lock.

pub mod ancestors;
mod family;
pub mod guardian;
mod job;
mod process;
pub mod signals;
pub mod terminal;

use std::time::Duration;

use redfence::{Guard, LossReason};

use crate::acquire::{self, Request};
use crate::args::{Options, Run};
use crate::connect::Session;
use crate::exit::{self, Failure};
use crate::stderr::say;
use guardian::{Guardian, clock};
use job::Job;
use signals::Signals;

/// The longest sleep between looks at the validity. Timers stand still while a machine is suspended.
pub const TICK: Duration = Duration::from_millis(200);
/// How long killed processes are waited for. One stuck in the kernel runs no more of its code.
const KILL_WAIT: Duration = Duration::from_secs(1);
/// How long the command's children may outlast it before redfence says that it waits for them.
const STRAGGLE: Duration = Duration::from_millis(100);
/// The pause between rounds of KILL.
const KILL_AGAIN: Duration = Duration::from_millis(1);

pub async fn run(client: &Session, options: &Options, args: &Run) -> Result<u8, Failure> {
    let request = Request::new(client, options, &args.lock);
    let timing =
        Timing { grace: args.kill_after.min(request.span() / 3), margin: request.margin() };

    let (prefix, names) = (options.prefix(), &args.lock.names);
    let mut signals = Signals::listen()?;
    let guard = tokio::select! {
        biased;
        signal = signals.fatal() => return Ok(exit::by_signal(signal as i32)),
        guard = request.acquire() => guard?,
    };
    signals.listen_for_job_control()?;
    // The guardian starts after those signals are caught. `exec` resets a caught signal to its
    // default, so the command does not inherit them as ignored.
    let locks = ancestors::arguments(prefix, names, guard.permit().is_some());
    let guardian = Guardian::start(&guard, &locks).map_err(|error| {
        Failure::system("cannot start the process that guards the command", error)
    })?;

    let deadline = timing.deadline(&guard);
    if deadline <= clock() + timing.grace {
        return Err(request.too_late());
    }
    let mut job = Job::start(&args.command, guardian, deadline)?;
    let ending = supervise(&mut job, &guard, &mut signals, &timing, args).await;
    let lost = |cause: &str| format!("lost {}: {cause}", acquire::quoted(names));
    let status = match ending {
        Ending::Exited(status) => status,
        Ending::Lost(reason) => {
            job.terminate(timing.grace);
            say(&lost(&format!("{reason}; ending the command")));
            exit::LOST
        }
        Ending::RunningOut => {
            job.terminate(timing.grace);
            let cause = request.why_running_out(job.age());
            say(&lost(&format!("{cause}; ending the command")));
            exit::LOST
        }
    };
    let exited = matches!(ending, Ending::Exited(_));
    if exited && job.guardian_died() {
        say(
            "the lock-guardian process died, so the command was killed: it could have outlived the lock",
        );
    }
    job.finish(timing.grace).await;
    match client.end_with(guard).await {
        Err(error) if exited => Err(Failure::new(
            exit::LOST,
            format!("{error}; the command may have done its last work without it"),
        )),
        _ => Ok(status),
    }
}

struct Timing {
    /// From TERM to KILL.
    grace: Duration,
    /// From KILL to the end of validity.
    margin: Duration,
}

impl Timing {
    /// When the command must be dead, by [`clock`].
    fn deadline(&self, guard: &Guard) -> Duration {
        // The clock is read first, so that a pause between the two readings errs early.
        let now = clock();
        now + guard.remaining().saturating_sub(self.margin)
    }
}

#[derive(Clone, Copy)]
enum Ending {
    Exited(u8),
    Lost(LossReason),
    RunningOut,
}

async fn supervise(
    job: &mut Job,
    guard: &Guard,
    signals: &mut Signals,
    timing: &Timing,
    args: &Run,
) -> Ending {
    let mut lost = std::pin::pin!(guard.lost());
    let (mut ended, mut said) = (None, args.hold_for_children);
    loop {
        if let Some(status) = job.poll() {
            // Past the deadline, it may have been the guardian that ended it.
            if job.time_left().is_zero() {
                return Ending::RunningOut;
            }
            if args.leave_children || !job.has_left_children() {
                return Ending::Exited(status);
            }
            job.take_terminal_back();
            if !said && clock() >= *ended.get_or_insert_with(clock) + STRAGGLE {
                said = true;
                say(&waiting_for(job, args));
            }
        }
        job.extend(timing.deadline(guard));
        let until_term = job.time_left().saturating_sub(timing.grace);
        if until_term.is_zero() {
            return Ending::RunningOut;
        }
        tokio::select! {
            biased;
            reason = &mut lost => return Ending::Lost(reason),
            signal = signals.next() => job.pass_on(signal),
            // Half, so that the guardian hears of a renewal well before the old deadline.
            () = tokio::time::sleep(TICK.min(until_term / 2)) => {}
        }
    }
}

fn waiting_for(job: &Job, args: &Run) -> String {
    const SHOWN: usize = 5;
    let children = job.children();
    let shown: Vec<_> = children.iter().take(SHOWN).map(|pid| format!("pid {pid}")).collect();
    let more = if children.len() > SHOWN { " and more" } else { "" };
    let which =
        if shown.is_empty() { String::new() } else { format!(" ({}{more})", shown.join(", ")) };
    format!(
        "the command has ended, but {} stays held until its background children end{which}; to \
         start a daemon, add --leave-children",
        acquire::quoted(&args.lock.names)
    )
}

//! The options of the commands that take a lock.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgMatches, Args};

use super::{first_wins, lock_name, spelling, typed};
use crate::exit::Failure;
use crate::values::{Tidy, duration, exit_status, permits};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub lock: Lock,
    /// The time from TERM to KILL when the command must end; at most a third of --ttl or of
    /// --max-hold is used
    #[arg(long, env = "REDFENCE_KILL_AFTER", value_name = "D", default_value = "2s")]
    #[arg(value_parser = duration)]
    pub kill_after: Duration,
    /// Release when the command ends, and let what it started run on without the lock, as a daemon
    #[arg(long, env = "REDFENCE_LEAVE_CHILDREN", value_parser = Tidy(BoolishValueParser::new()))]
    pub leave_children: bool,
    /// Keep the lock until all that the command started has ended too (Linux); this is the default
    #[arg(long, env = "REDFENCE_HOLD_FOR_CHILDREN", value_parser = Tidy(BoolishValueParser::new()))]
    pub hold_for_children: bool,
    /// Run as given, without a shell, with the fencing token in REDFENCE_TOKEN
    #[arg(required = true, last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Hold {
    #[command(flatten)]
    pub lock: Lock,
    /// Print one JSON object in place of the token, which also has the permit's number
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Lock {
    /// The lease, which is renewed meanwhile: how long the lock outlives a crash
    /// [default: 30s, or --max-ttl if less]
    #[arg(long, env = "REDFENCE_TTL", value_name = "D", value_parser = duration)]
    pub ttl: Option<Duration>,
    /// Never renew: the work must end within the lease
    #[arg(long, env = "REDFENCE_FIXED", value_parser = Tidy(BoolishValueParser::new()))]
    pub fixed: bool,
    /// Give the lock up, and exit 76, rather than hold it for longer than this
    #[arg(long, env = "REDFENCE_MAX_HOLD", value_name = "D", value_parser = duration)]
    pub max_hold: Option<Duration>,
    /// Keep the name taken until this long after the start, without delaying the exit. With
    /// --no-wait, a job that several hosts start runs once
    #[arg(long, env = "REDFENCE_MIN_HOLD", value_name = "D", value_parser = duration)]
    pub min_hold: Option<Duration>,
    /// Give up after waiting this long [default: no limit]
    #[arg(long, env = "REDFENCE_WAIT", value_name = "D", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Do not wait for a holder. It still waits, with a message, for a quarantine or a crashed
    /// holder's lease to end
    #[arg(long, env = "REDFENCE_NO_WAIT", value_parser = Tidy(BoolishValueParser::new()))]
    pub no_wait: bool,
    /// The exit status on giving up on a busy lock; with 0, only a terminal gets a message
    #[arg(long, env = "REDFENCE_BUSY_EXIT_CODE", value_name = "N", default_value = "75")]
    #[arg(value_parser = exit_status)]
    pub busy_exit_code: u8,
    /// Share the lock with other --shared holders, as readers do
    #[arg(long, env = "REDFENCE_SHARED", value_parser = Tidy(BoolishValueParser::new()))]
    pub shared: bool,
    /// Take one of K permits (1 to 1024), so that at most K hold the name at once
    #[arg(long, env = "REDFENCE_PERMITS", value_name = "K", value_parser = permits)]
    pub permits: Option<u32>,
    /// Hold the lock as a leader, and publish VALUE, such as an address, for `redfence leader`
    #[arg(long, env = "REDFENCE_LEAD", value_name = "VALUE")]
    pub lead: Option<String>,
    /// What inspect, list and top show with this hold, such as what it is for; up to 256 bytes
    #[arg(long, env = "REDFENCE_NOTE", value_name = "TEXT")]
    pub note: Option<String>,
    /// The lock; several names are taken all or nothing
    #[arg(required = true, value_name = "NAME", value_parser = lock_name)]
    pub names: Vec<String>,
}

impl Run {
    pub(super) fn settle(&mut self, matches: &ArgMatches) -> Result<(), Failure> {
        if self.leave_children && self.hold_for_children {
            self.leave_children = first_wins(matches, "leave_children", "hold_for_children")?;
        }
        Ok(())
    }
}

impl Lock {
    /// Leaves one of each set of options that exclude each other, or says which of them clash.
    pub(super) fn settle(&mut self, matches: &ArgMatches) -> Result<(), Failure> {
        if self.no_wait && self.wait.is_some() {
            self.no_wait = first_wins(matches, "no_wait", "wait")?;
        }
        let given = [
            ("shared", self.shared),
            ("permits", self.permits.is_some()),
            ("lead", self.lead.is_some()),
        ];
        let given: Vec<_> =
            given.into_iter().filter_map(|(id, given)| given.then_some(id)).collect();
        let kind = one_of(matches, &given)?;
        self.shared = kind == Some("shared");
        self.permits.take_if(|_| kind != Some("permits"));
        self.lead.take_if(|_| kind != Some("lead"));
        match (kind, self.names.len()) {
            (Some(id @ ("permits" | "lead")), count @ 2..) => Err(Failure::usage(format!(
                "{} takes one name, and {count} were given",
                spelling(matches, id)
            ))),
            _ => Ok(()),
        }
    }
}

/// Of options that exclude each other, the one that counts. Typed ones beat the environment.
fn one_of<'a>(matches: &ArgMatches, given: &[&'a str]) -> Result<Option<&'a str>, Failure> {
    let any_typed = given.iter().any(|id| typed(matches, id));
    let mut left = given.iter().copied().filter(|id| typed(matches, id) == any_typed);
    let first = left.next();
    if let (Some(first), Some(second)) = (first, left.next()) {
        first_wins(matches, first, second)?;
    }
    Ok(first)
}

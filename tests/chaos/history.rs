//! The record of a run: lines of text, and what they add up to.
//!
//! Each line is `SECONDS ACTOR EVENT ARGUMENTS`. All processes read one monotonic clock, which the
//! faults never touch. A worker's lines are in order among themselves, as are the database's.
//! A worker's tasks for the other kinds of lock are actors of their own, named `wN/TASK`.
//!
//! ```text
//! T run  setup NODES LEASE MAX_TTL     T run  end
//! T run  fault KIND TARGET UNTIL [SIZE]
//! T wN   wait LOCK [ROLE]              T wN   gave-up
//! T wN   hold TOKEN|- VALID_UNTIL [PERMIT]
//! T wN   valid VALID_UNTIL             T wN   saw TOKEN VALUE
//! T wN   lost LAST_SEEN_HELD REASON    T wN   release
//! T wN   write accepted|refused|unknown
//! T wN   stall UNTIL                   (it found that it had not been running)
//! T db   read|wrote WORKER ATTEMPT VALUE
//! T db   balance LOCK VALUE
//!
//! ROLE:  read | permits COUNT | campaign VALUE | adopt TOKEN | downgrade TOKEN
//! ```

use std::collections::{BTreeMap, HashMap};
use std::str::{FromStr, SplitWhitespace};

/// Seconds since the run began.
pub type Time = f64;

#[derive(Debug, Default)]
pub struct History {
    pub nodes: usize,
    pub lease: Time,
    pub max_ttl: Time,
    pub end: Time,
    pub attempts: Vec<Attempt>,
    pub faults: Vec<Fault>,
    pub sightings: Vec<Sighting>,
    /// When a worker was not running, by its own account.
    pub stalls: Vec<(String, Time, Time)>,
    /// What the database committed, in its order.
    pub rows: Vec<Row>,
    pub balances: BTreeMap<String, i64>,
}

/// One call of `lock`, and what followed.
#[derive(Debug)]
pub struct Attempt {
    pub worker: String,
    pub lock: String,
    pub role: Role,
    pub called: Time,
    /// `None` if the worker was killed first.
    pub returned: Option<Time>,
    pub hold: Option<Hold>,
}

#[derive(Debug, PartialEq)]
pub enum Role {
    Exclusive,
    Reader,
    /// With the semaphore's number of permits.
    Permits(usize),
    /// With a value that no other campaign has.
    Candidate(String),
    /// These two go on from the exclusive hold with this token.
    Adopter(u64),
    Downgraded(u64),
}

/// A leader that an observer was shown.
#[derive(Debug)]
pub struct Sighting {
    pub observer: String,
    pub at: Time,
    pub token: u64,
    pub value: String,
}

#[derive(Debug)]
pub struct Hold {
    pub from: Time,
    /// The end of the validity that the guard last showed.
    pub promised: Time,
    pub token: Option<u64>,
    pub permit: Option<usize>,
    pub loss: Option<Loss>,
    pub released: Option<Time>,
    pub write: Option<Write>,
}

#[derive(Debug)]
pub struct Loss {
    pub told: Time,
    pub last_seen_held: Time,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Accepted,
    Refused,
    Unknown,
}

#[derive(Debug)]
pub struct Row {
    /// An index into `attempts`.
    pub attempt: usize,
    pub wrote: bool,
    pub value: i64,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    pub target: String,
    pub from: Time,
    pub until: Time,
    /// How far a clock is from true time until the fault ends, or the rate at which it is slewed.
    /// For an eviction, how many of the library's keys went.
    pub size: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    StopWorker,
    KillWorker,
    /// Cuts one worker off from a majority of the nodes.
    CutWorker,
    PauseNode,
    CutNode,
    /// Kills a node, and starts it again with its data.
    RestartNode,
    /// Kills a node, and starts it again empty.
    WipeNode,
    /// Makes a node a replica of one that lacks its locks, and promotes it again.
    DemoteNode,
    /// Another application fills a node, which evicts keys that expire.
    EvictVolatile,
    /// The same under a policy that evicts any key, so the node may lose all that it knows.
    EvictAny,
    JumpClock,
    /// Slews a clock away from true time for the first half of the fault, and back for the second.
    SlewClock,
    /// A clock that is wrong from one wipe to the next. Those are faults of their own.
    WrongClock,
    /// Silences a worker's connections for ever. New ones work.
    DropFlows,
    /// Replaces the password on all nodes, and closes the connections that used the old one.
    RotatePassword,
}

impl Kind {
    const NAMES: [(Self, &str); 15] = [
        (Self::StopWorker, "stop-worker"),
        (Self::KillWorker, "kill-worker"),
        (Self::CutWorker, "cut-worker"),
        (Self::PauseNode, "pause-node"),
        (Self::CutNode, "cut-node"),
        (Self::RestartNode, "restart-node"),
        (Self::WipeNode, "wipe-node"),
        (Self::DemoteNode, "demote-node"),
        (Self::EvictVolatile, "evict-volatile"),
        (Self::EvictAny, "evict-any"),
        (Self::JumpClock, "jump-clock"),
        (Self::SlewClock, "slew-clock"),
        (Self::WrongClock, "wrong-clock"),
        (Self::DropFlows, "drop-flows"),
        (Self::RotatePassword, "rotate-password"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(kind, _)| *kind == self).expect("every kind is named").1
    }

    pub fn hits_a_worker(self) -> bool {
        matches!(self, Self::StopWorker | Self::KillWorker | Self::CutWorker | Self::DropFlows)
    }

    pub fn hits_a_node(self) -> bool {
        !self.hits_a_worker() && self != Self::RotatePassword
    }

    pub fn evicts(self) -> bool {
        matches!(self, Self::EvictVolatile | Self::EvictAny)
    }

    pub fn moves_a_clock(self) -> bool {
        matches!(self, Self::JumpClock | Self::SlewClock | Self::WrongClock)
    }

    pub fn has_a_size(self) -> bool {
        self.moves_a_clock() || self.evicts()
    }
}

impl Hold {
    /// Until when the guard is known to have been valid. A killed holder keeps all that was promised.
    pub fn until(&self) -> Time {
        let lost = match &self.loss {
            // A loss that was signalled early came at some moment after the last look.
            Some(loss) if loss.told < self.promised || loss.reason == "taken" => {
                loss.last_seen_held
            }
            _ => Time::INFINITY,
        };
        self.promised.min(lost).min(self.released.unwrap_or(Time::INFINITY))
    }

    /// False if the worker was stopped for so long that it never saw its guard valid.
    pub fn was_valid(&self) -> bool {
        self.until() > self.from
    }
}

impl History {
    pub fn holds(&self) -> impl Iterator<Item = (&Attempt, &Hold)> {
        self.attempts.iter().filter_map(|attempt| Some((attempt, attempt.hold.as_ref()?)))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut history = Self::default();
        let mut by_worker = HashMap::new();
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            history.add(&mut line.split_whitespace(), &mut by_worker).ok_or_else(|| {
                format!("line {} of the history makes no sense: {line}", index + 1)
            })?;
        }
        if history.nodes == 0 || history.end == 0.0 {
            return Err("the history lacks its setup or its end".into());
        }
        Ok(history)
    }

    fn add(
        &mut self,
        words: &mut SplitWhitespace,
        by_worker: &mut HashMap<String, Vec<usize>>,
    ) -> Option<()> {
        let at: Time = next(words)?;
        match (words.next()?, words.next()?) {
            ("run", "setup") => {
                (self.nodes, self.lease, self.max_ttl) = (next(words)?, next(words)?, next(words)?)
            }
            ("run", "end") => self.end = at,
            ("run", "fault") => {
                let name = words.next()?;
                let kind = Kind::NAMES.iter().find(|(_, known)| *known == name)?.0;
                let (target, until) = (next(words)?, next(words)?);
                let size = if kind.has_a_size() { next(words)? } else { 0.0 };
                self.faults.push(Fault { kind, target, from: at, until, size });
            }
            ("db", "balance") => _ = self.balances.insert(next(words)?, next(words)?),
            ("db", event @ ("read" | "wrote")) => {
                let attempt = *by_worker.get(words.next()?)?.get(next::<usize>(words)?)?;
                self.attempts[attempt].hold.as_ref()?;
                self.rows.push(Row { attempt, wrote: event == "wrote", value: next(words)? });
            }
            (worker, "stall") => self.stalls.push((worker.into(), at, next(words)?)),
            (observer, "saw") => {
                let (observer, token, value) = (observer.into(), next(words)?, next(words)?);
                self.sightings.push(Sighting { observer, at, token, value });
            }
            (actor, "wait") => {
                by_worker.entry(actor.into()).or_default().push(self.attempts.len());
                self.attempts.push(Attempt {
                    worker: actor.split('/').next()?.into(),
                    lock: next(words)?,
                    role: Role::parse(words)?,
                    called: at,
                    returned: None,
                    hold: None,
                });
            }
            (worker, event) => {
                self.attempts[*by_worker.get(worker)?.last()?].add(at, event, words)?
            }
        }
        Some(())
    }
}

impl Role {
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Reader | Self::Downgraded(_))
    }

    fn parse(words: &mut SplitWhitespace) -> Option<Self> {
        Some(match words.next() {
            None => Self::Exclusive,
            Some("read") => Self::Reader,
            Some("permits") => Self::Permits(next(words)?),
            Some("campaign") => Self::Candidate(next(words)?),
            Some("adopt") => Self::Adopter(next(words)?),
            Some("downgrade") => Self::Downgraded(next(words)?),
            Some(_) => return None,
        })
    }
}

impl Attempt {
    /// What has one holder and one order of tokens: the lock, or one permit of a semaphore.
    pub fn resource(&self) -> String {
        let permit = self.hold.as_ref().and_then(|hold| hold.permit);
        permit.map_or_else(|| self.lock.clone(), |number| format!("{}#{number}", self.lock))
    }

    fn add(&mut self, at: Time, event: &str, words: &mut SplitWhitespace) -> Option<()> {
        match (event, &mut self.hold) {
            ("gave-up", None) => self.returned = Some(at),
            ("hold", None) => {
                let token = match words.next()? {
                    "-" => None,
                    digits => Some(digits.parse().ok()?),
                };
                self.returned = Some(at);
                self.hold = Some(Hold {
                    from: at,
                    promised: next(words)?,
                    token,
                    permit: next(words),
                    loss: None,
                    released: None,
                    write: None,
                });
            }
            ("valid", Some(hold)) => hold.promised = next(words)?,
            ("lost", Some(hold)) => {
                hold.loss =
                    Some(Loss { told: at, last_seen_held: next(words)?, reason: next(words)? });
            }
            ("release", Some(hold)) => hold.released = Some(at),
            ("write", Some(hold)) => {
                hold.write = Some(match words.next()? {
                    "accepted" => Write::Accepted,
                    "refused" => Write::Refused,
                    "unknown" => Write::Unknown,
                    _ => return None,
                });
            }
            _ => return None,
        }
        Some(())
    }
}

fn next<T: FromStr>(words: &mut SplitWhitespace) -> Option<T> {
    words.next()?.parse().ok()
}

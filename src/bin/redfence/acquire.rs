//! Taking the lock that `run` or `hold` asks for.

use std::time::Duration;

use redfence::{Client, Error, ErrorKind, Guard, Lease};

use crate::args::{Lock, Options};
use crate::exit::{self, Failure};
use crate::run::ancestors::held_above;
use crate::{obstacle, quarantine};

const DEFAULT_TTL: Duration = Duration::from_secs(30);
const LONGEST_MARGIN: Duration = Duration::from_millis(250);
/// How long to spend looking up details for the "busy" message, if the error already names a
/// holder.
const LAST_POLL: Duration = Duration::from_millis(250);

pub struct Request<'a> {
    client: &'a Client,
    prefix: &'a str,
    args: &'a Lock,
    ttl: Duration,
}

impl<'a> Request<'a> {
    pub fn new(client: &'a Client, options: &'a Options, args: &'a Lock) -> Self {
        let ttl =
            args.ttl.unwrap_or(DEFAULT_TTL.min(options.settings.max_ttl.unwrap_or(DEFAULT_TTL)));
        Self { client, prefix: options.prefix(), args, ttl }
    }

    /// The longest that one grant or renewal keeps the lock: `--ttl`, or `--max-hold` if that is
    /// less.
    pub fn span(&self) -> Duration {
        self.args.max_hold.map_or(self.ttl, |limit| limit.min(self.ttl))
    }

    /// How long before the end of validity the work must end, since timers fire late.
    pub fn margin(&self) -> Duration {
        LONGEST_MARGIN.min(self.span() / 15)
    }

    /// Why a lock that was granted `age` ago is near the end of its validity.
    pub fn why_running_out(&self, age: Duration) -> &'static str {
        match (self.args.fixed, self.args.max_hold) {
            (true, _) if self.span() < self.ttl => "--max-hold is nearly up",
            (false, Some(limit)) if age + self.ttl / 2 >= limit => "--max-hold is nearly up",
            (true, _) => "the fixed lease is running out (raise --ttl, or leave out --fixed)",
            (false, _) => "it was not renewed in time (`redfence status` shows the nodes)",
        }
    }

    /// For a grant that leaves no time to work in.
    pub fn too_late(&self) -> Failure {
        let option = if self.span() < self.ttl { "--max-hold" } else { "--ttl" };
        let name = quoted(&self.args.names);
        let message = format!("the nodes granted {name} too late to use it; raise {option}");
        Failure::new(exit::NO_QUORUM, message)
    }

    /// Waits for as long as the options say.
    pub async fn acquire(&self) -> Result<Guard, Failure> {
        if !self.args.no_wait {
            return self.acquire_within(self.args.wait.unwrap_or(Duration::MAX)).await;
        }
        let taken = async {
            match self.take(Duration::ZERO).await {
                Err(error) if quarantine::sit_out(self.client, &error).await => {
                    self.take(Duration::ZERO).await
                }
                taken => taken,
            }
        };
        self.narrated(taken, Duration::ZERO).await
    }

    /// Zero means one try.
    pub async fn acquire_within(&self, wait: Duration) -> Result<Guard, Failure> {
        self.narrated(self.take(wait), wait).await
    }

    async fn narrated(
        &self,
        taken: impl Future<Output = redfence::Result<Guard>>,
        wait: Duration,
    ) -> Result<Guard, Failure> {
        let taken = tokio::select! {
            biased;
            taken = taken => taken,
            never = obstacle::narrate(self.client, self.prefix, &self.args.names) => match never {},
        };
        match taken {
            Err(error) if error.kind() == ErrorKind::Timeout => Err(self.busy(&error, wait).await),
            taken => Ok(taken?),
        }
    }

    async fn busy(&self, error: &Error, wait: Duration) -> Failure {
        let names = &self.args.names;
        // With no holder known, wait for the lookup: it may find a foreign key that never expires,
        // which has another exit status than a busy lock.
        let limit = if error.holder().is_some() { LAST_POLL } else { Duration::MAX };
        let lock = tokio::time::timeout(limit, obstacle::find(self.client, names)).await;
        let mut message = match lock.ok().flatten() {
            Some(lock) if obstacle::is_for_ever(&lock) => {
                return Failure::usage(obstacle::explain(&lock, wait));
            }
            Some(lock) => obstacle::explain(&lock, wait),
            None => error.to_string(),
        };
        if let Some(note) = held_above(self.prefix, names) {
            message = format!("{message}; {note}");
        }
        Failure::new(self.args.busy_exit_code, message)
    }

    async fn take(&self, wait: Duration) -> redfence::Result<Guard> {
        let (client, args, lease) = (self.client, self.args, self.lease());
        let note = args.note.as_deref().unwrap_or_default();
        if let Some(permits) = args.permits {
            let semaphore = client.semaphore(&args.names[0], permits).with_note(note);
            return semaphore.with_lease(lease).acquire_timeout(wait).await;
        }
        if let Some(value) = &args.lead {
            let election = client.election(&args.names[0]).with_note(note);
            return election.with_lease(lease).campaign_timeout(value, wait).await;
        }
        let lock = client.rwlock_all(&args.names).with_note(note).with_lease(lease);
        if args.shared { lock.read_timeout(wait).await } else { lock.write_timeout(wait).await }
    }

    fn lease(&self) -> Lease {
        let lease =
            if self.args.fixed { Lease::fixed(self.ttl) } else { Lease::renewing(self.ttl) };
        let lease = self.args.min_hold.map_or(lease, |minimum| lease.min_hold(minimum));
        self.args.max_hold.map_or(lease, |limit| lease.max_hold(limit))
    }
}

pub fn quoted(names: &[String]) -> String {
    names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" + ")
}

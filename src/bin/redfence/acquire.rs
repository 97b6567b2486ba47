//! Taking the lock that `run` or `hold` asks for.

use std::time::Duration;

use redfence::{Client, ErrorKind, Guard, Lease};

use crate::args::{Lock, Options};
use crate::exit::{self, Failure};
use crate::obstacle::{explain, narrate};
use crate::run::ancestors::held_above;

const DEFAULT_TTL: Duration = Duration::from_secs(30);
const LONGEST_MARGIN: Duration = Duration::from_millis(250);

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

    /// The most that one grant or renewal gives.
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
        let wait = if self.args.no_wait { Some(Duration::ZERO) } else { self.args.wait };
        self.acquire_within(wait.unwrap_or(Duration::MAX)).await
    }

    /// Zero means one try.
    pub async fn acquire_within(&self, wait: Duration) -> Result<Guard, Failure> {
        let (prefix, names) = (self.prefix, &self.args.names);
        let error = tokio::select! {
            biased;
            taken = self.take(wait) => match taken {
                Ok(guard) => return Ok(guard),
                Err(error) if error.kind() == ErrorKind::Timeout => error,
                Err(error) => return Err(error.into()),
            },
            never = narrate(self.client, prefix, names) => match never {},
        };
        let mut message = explain(self.client, names, wait).await.unwrap_or(error.to_string());
        if let Some(note) = held_above(prefix, names) {
            message = format!("{message}; {note}");
        }
        Err(Failure::new(self.args.busy_exit_code, message))
    }

    async fn take(&self, wait: Duration) -> redfence::Result<Guard> {
        let (client, args, lease) = (self.client, self.args, self.lease());
        if let Some(permits) = args.permits {
            let semaphore = client.semaphore(&args.names[0], permits);
            return semaphore.with_lease(lease).acquire_timeout(wait).await;
        }
        if let Some(value) = &args.lead {
            let election = client.election(&args.names[0]);
            return election.with_lease(lease).campaign_timeout(value, wait).await;
        }
        if args.shared {
            return client.rwlock_all(&args.names).with_lease(lease).read_timeout(wait).await;
        }
        client.mutex_all(&args.names).with_lease(lease).lock_timeout(wait).await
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

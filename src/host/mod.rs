//! The `Host` trait, through which the engine gets all its time, randomness, tasks and network. A
//! simulation replaces the host, and so can run the real engine.
//!
//! The *driver*, below, is a client's one background task, which runs its connections and renewals.

mod background;
#[cfg(feature = "tls")]
mod certificates;
mod clock;
mod dial;
mod seat;
mod signal;
mod stand_in;
mod system;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use background::Report;
pub(crate) use signal::Signal;
pub(crate) use system::System;

use crate::config::Endpoint;
use crate::proto::Moment;
use crate::sync::Lock;
use futures::future::{BoxFuture, Either, select};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

/// Timers stand still while the machine is suspended, but the clock goes on. So a long sleep is cut
/// into pieces of this length, and the clock is read after each.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

type Task = BoxFuture<'static, ()>;

pub(crate) trait Host: Send + Sync + 'static {
    /// The clock on which a holder counts its validity, and everybody their time-outs.
    fn now(&self) -> Moment;

    /// The clock on which the client watches the leases of others run out.
    fn watch_clock(&self) -> Moment {
        self.now()
    }

    /// Whether its nodes are known to be new, so that blank ones serve at once without `init`.
    fn starts_blank_nodes(&self) -> bool {
        false
    }

    /// A cap on the tokens that the client proposes. Tokens follow the nodes' clocks, which in a
    /// test with paused time can run far ahead of the real time.
    fn latest_token(&self) -> u64 {
        u64::MAX
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()>;

    /// Identifies the tokio runtime of the calling thread. A timer from `sleep` belongs to that
    /// runtime, so a future that has one should be shared only among callers with the same id.
    fn runtime_id(&self) -> Option<u64> {
        let id = tokio::runtime::Handle::try_current().ok()?.id();
        Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(id))
    }

    /// The source of all of one client's randomness.
    fn seed(&self) -> [u8; 32];

    /// The machine's name and the process id, which `inspect` shows to operators.
    fn process(&self) -> Option<Process> {
        None
    }

    /// Starts a client's driver.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Starts a driver on the background thread, in place of one that was dropped with work left.
    fn rescue(&self, _task: BoxFuture<'static, ()>) {}

    /// Drops the driver if it is on a single-threaded runtime other than the caller's. Nobody may
    /// be running that runtime, so the caller could wait for ever. A new driver then takes over.
    fn evict_idle_driver(&self) {}

    /// Like `evict_idle_driver`, but it never blocks: it neither waits for a poll of the driver to
    /// end, nor calls the program's log.
    fn evict_idle_driver_soon(&self) {}

    /// Blocks the thread that drops a client's last handle for up to `limit`, until the driver has
    /// done `work`. A host whose time is not real does not, and never polls `work`.
    fn linger(&self, _limit: Duration, _work: BoxFuture<'_, ()>) {}

    /// A wake-up at `due` that does not depend on any runtime's timers, for telling a holder of its
    /// loss. With `None`, the caller has to use `sleep`.
    fn signal(&self, _due: Moment) -> Option<Signal> {
        None
    }

    /// Runs `report`, which calls the program's log and so may block, on a thread where that cannot
    /// keep a holder from learning of its loss.
    fn report(&self, report: Report) {
        report();
    }

    /// Whether this process is a fork of the one that made the host. It must then touch none of
    /// the client's state: that is its parent's, and its mutexes may be locked for ever.
    fn is_inherited(&self) -> bool {
        false
    }

    /// A host for a forked child to use in place of this one. It fails every attempt to connect.
    fn stand_in(&self) -> Option<Arc<dyn Host>> {
        None
    }

    /// A cache of why nodes closed their connections. With `None`, `resp::hang_up` does not test
    /// for the cause, which suits a network that is not real.
    fn hang_ups(&self) -> Option<&HangUps> {
        None
    }

    /// Resolves the node's name, and gives a way to connect for each of its addresses.
    fn dial(&self, endpoint: &Endpoint) -> BoxFuture<'static, io::Result<Vec<Dial>>>;
}

pub(crate) struct Process {
    pub(crate) host: String,
    pub(crate) id: u32,
}

/// For each node that has hung up on its first commands: when it was tested, and what that showed.
pub(crate) type HangUps = Lock<BTreeMap<String, (Moment, Option<HangUp>)>>;

#[derive(Clone, Copy)]
pub(crate) enum HangUp {
    WantsTls,
    OnInfo,
}

/// Connects to one address, once it is polled.
pub(crate) type Dial = BoxFuture<'static, io::Result<Wire>>;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection to a node.
pub(crate) struct Wire {
    pub(crate) stream: Box<dyn Stream>,
    /// The resolved address, where there is one.
    pub(crate) peer: Option<SocketAddr>,
}

pub(crate) async fn sleep_until(host: &dyn Host, due: Moment) {
    if due == Moment::NEVER {
        return std::future::pending().await;
    }
    while host.now() < due {
        host.sleep((due - host.now()).min(LONGEST_SLEEP)).await;
    }
}

/// The output of `work`, or `None` if `due` comes first. The output may be later than `due`.
pub(crate) async fn before<F: Future>(host: &dyn Host, due: Moment, work: F) -> Option<F::Output> {
    match select(pin!(work), pin!(sleep_until(host, due))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

/// A timer for a deadline that usually moves later. It is reset only when the deadline moves
/// earlier, which saves work, but means that it can ring before the deadline.
#[derive(Default)]
pub(crate) struct Alarm(Option<(Moment, BoxFuture<'static, ()>)>);

impl Alarm {
    /// Has the task woken no later than `due`. Returns whether the alarm has just rung.
    pub(crate) fn poll(&mut self, host: &dyn Host, due: Moment, cx: &mut Context<'_>) -> bool {
        if self.0.as_ref().map_or(Moment::NEVER, |(set, _)| *set) > due {
            let now = host.now();
            let span = (due - now).min(LONGEST_SLEEP);
            self.0 = Some(((now + span).min(due), host.sleep(span)));
        }
        self.0.take_if(|(_, sleep)| sleep.as_mut().poll(cx).is_ready()).is_some()
    }
}

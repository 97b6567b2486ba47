//! The one seam through which the engine reaches time, randomness, tasks and the network, so that
//! a simulation can run the real engine.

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

/// Timers stand still during suspend, so no sleep is longer than this before the clock is read.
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

    /// The highest token to propose, for a host whose nodes' time can outrun the real one.
    fn latest_token(&self) -> u64 {
        u64::MAX
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()>;

    /// Stands for the runtime to which the timers of this thread's calls of `sleep` belong.
    fn runtime_id(&self) -> Option<u64> {
        let id = tokio::runtime::Handle::try_current().ok()?.id();
        Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(id))
    }

    /// The source of all of one client's randomness.
    fn seed(&self) -> [u8; 32];

    /// Who runs the client, for operators.
    fn process(&self) -> Option<Process> {
        None
    }

    /// Starts a client's driver.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Starts a driver in place of one that was dropped with work left.
    fn rescue(&self, _task: BoxFuture<'static, ()>) {}

    /// Drops the driver if the caller could otherwise wait for a runtime that nobody runs.
    fn evict_idle_driver(&self) {}

    /// The same, without waiting for the driver or calling the program's log.
    fn evict_idle_driver_soon(&self) {}

    /// Blocks the thread that drops a client's last handle for up to `limit`, until the driver has
    /// done `work`. A host whose time is not real does not, and never polls `work`.
    fn linger(&self, _limit: Duration, _work: BoxFuture<'_, ()>) {}

    /// A wake-up at `due` that needs no runtime, for a holder. Without one, it has to `sleep`.
    fn signal(&self, _due: Moment) -> Option<Signal> {
        None
    }

    /// Runs `report`, which calls the program's log, where that holds up no signal.
    fn report(&self, report: Report) {
        report();
    }

    /// Whether this process is a fork of the one that made the host. It must then touch none of
    /// the client's state: that is its parent's, and its mutexes may be locked for ever.
    fn is_inherited(&self) -> bool {
        false
    }

    /// A host for a forked child to use in place of this one.
    fn stand_in(&self) -> Option<Arc<dyn Host>> {
        None
    }

    /// Where to note why nodes hang up. A host whose network is not real has no such tests made.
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

/// A timer for a deadline that mostly moves later, and is then not set again until it fires.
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

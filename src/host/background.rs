//! The threads that the clients of a process share, each started when it is first needed.
//!
//! A forked child has none of its parent's threads, and a mutex that one of them held stays locked
//! there. So each process in a chain of forks claims its own slot in `GENERATIONS`, and does so
//! with an atomic, without locking anything.

use super::signal::Signals;
use crate::sync::Lock;
use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use tokio::runtime::{Builder, Handle};

/// The longest chain of processes, each forked from the last, that can all have clients.
const MOST_GENERATIONS: usize = 256;
/// How many reports may queue up behind a slow log. With a full queue, the sender blocks.
const MOST_REPORTS: usize = 16_384;

/// A call of the program's log or metrics, which may block.
pub(crate) type Report = Box<dyn FnOnce() + Send>;

static GENERATIONS: [Background; MOST_GENERATIONS] =
    [const { Background::new() }; MOST_GENERATIONS];

thread_local!(static RUNS_DRIVERS: Cell<bool> = const { Cell::new(false) });

pub(super) struct Background {
    /// The id of the process, or 0 while the place is free.
    process: AtomicU32,
    runtime: Lock<Option<Handle>>,
    reporter: Lock<Option<SyncSender<Report>>>,
    pub(super) signals: Signals,
}

impl Background {
    const fn new() -> Self {
        Self {
            process: AtomicU32::new(0),
            runtime: Lock::new(None),
            reporter: Lock::new(None),
            signals: Signals::new(),
        }
    }

    pub(super) fn of_this_process() -> io::Result<&'static Self> {
        let id = std::process::id();
        // Process ids are reused, so an earlier slot with our id may be a dead ancestor's. Only the
        // last slot that is taken, or a free one, can be ours.
        let taken = GENERATIONS.iter().take_while(|it| it.process.load(SeqCst) != 0).count();
        let claim = |it: &&Self| {
            it.process.compare_exchange(0, id, SeqCst, SeqCst).map_or_else(|by| by == id, |_| true)
        };
        let place = GENERATIONS.iter().skip(taken.saturating_sub(1)).find(claim);
        place.ok_or_else(|| io::Error::other(format!("this is a fork {MOST_GENERATIONS} deep")))
    }

    /// Whether these are the threads of a process from which this one was forked.
    pub(super) fn is_inherited(&self) -> bool {
        self.process.load(SeqCst) != std::process::id()
    }

    /// The background runtime. It runs a client's driver (the task for its connections and
    /// renewals) whenever the caller's runtime does not.
    pub(super) fn runtime(&self) -> io::Result<Handle> {
        let mut started = self.runtime.lock();
        if let Some(handle) = &*started {
            return Ok(handle.clone());
        }
        // The runtime is built on its own thread, since dropping one inside another panics.
        let (send, receive) = mpsc::channel();
        thread::Builder::new().name("redfence".to_owned()).spawn(move || {
            RUNS_DRIVERS.set(true);
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let _ = send.send(Ok(runtime.handle().clone()));
                    runtime.block_on(std::future::pending::<()>());
                }
                Err(error) => drop(send.send(Err(error))),
            }
        })?;
        Ok(started.insert(receive.recv().map_err(io::Error::other)??).clone())
    }

    /// Runs `report` on a thread that does nothing else, or here if the system gives none.
    pub(super) fn report(&self, report: Report) {
        let Ok(reporter) = self.reporter() else { return report() };
        let log = tracing::dispatcher::get_default(Clone::clone);
        // The report goes to the caller's subscriber. If there is none, do not set `NoSubscriber`:
        // setting any subscriber stops tracing from passing events to the `log` crate.
        let _ = reporter.send(match log.is::<tracing::subscriber::NoSubscriber>() {
            true => report,
            false => Box::new(move || tracing::dispatcher::with_default(&log, report)),
        });
    }

    fn reporter(&self) -> io::Result<SyncSender<Report>> {
        let mut started = self.reporter.lock();
        if let Some(reporter) = &*started {
            return Ok(reporter.clone());
        }
        let (reporter, reports) = mpsc::sync_channel::<Report>(MOST_REPORTS);
        thread::Builder::new().name("redfence-report".to_owned()).spawn(move || {
            reports.iter().for_each(|report| drop(catch_unwind(AssertUnwindSafe(report))));
        })?;
        Ok(started.insert(reporter).clone())
    }
}

/// Whether this thread is that of [`Background::runtime`].
pub(super) fn runs_here() -> bool {
    RUNS_DRIVERS.get()
}

//! The one thread that runs all calls and connections, and holding it still while Python forks.
//!
//! Without that pause, a child would wait for ever for a static that the thread was just filling
//! in, or for a mutex that it held.

use std::sync::{Condvar, Mutex, OnceLock, mpsc};
use std::time::Duration;

use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::process::{PerProcess, lock};

/// The longest that the thread is held still for a fork. Renewals stop meanwhile, so if another of
/// Python's fork hooks takes longer, the thread goes on regardless.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

static RUNTIME: PerProcess<OnceLock<Runtime>> = PerProcess::new();
static FORKS: PerProcess<Forks> = PerProcess::new();

#[derive(Default)]
struct Forks {
    under_way: Mutex<usize>,
    ended: Condvar,
}

/// This process's runtime. It starts with the first call, so a server that builds its client and
/// then forks its workers has no thread yet at the fork.
pub fn runtime() -> PyResult<&'static Runtime> {
    if let Some(runtime) = started_runtime() {
        return Ok(runtime);
    }
    // Not the single-threaded flavour: a client would move from that to a thread of its own as soon
    // as a Python thread dropped a guard, and that thread is not paused for forks.
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).thread_name("redfence").enable_all().build()?;
    pause_for_forks(&runtime);
    Ok(RUNTIME.get().get_or_init(|| runtime))
}

pub fn started_runtime() -> Option<&'static Runtime> {
    RUNTIME.get().get()
}

/// Returns once the runtime's one thread stands still, if a fork is under way.
fn pause_for_forks(runtime: &Runtime) {
    let Forks { under_way, ended } = FORKS.get();
    if *lock(under_way) > 0 {
        let (report, paused) = mpsc::channel();
        runtime.spawn(async move {
            let _ = report.send(());
            drop(ended.wait_timeout_while(lock(under_way), LONGEST_PAUSE, |count| *count > 0));
        });
        let _ = paused.recv_timeout(LONGEST_PAUSE);
    }
}

#[pyfunction]
pub fn before_fork() {
    *lock(&FORKS.get().under_way) += 1;
    started_runtime().into_iter().for_each(pause_for_forks);
}

#[pyfunction]
pub fn after_fork_in_parent() {
    let Forks { under_way, ended } = FORKS.get();
    let mut count = lock(under_way);
    *count = count.saturating_sub(1);
    ended.notify_all();
}

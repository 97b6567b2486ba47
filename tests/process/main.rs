//! The library inside a real program: one whose log is stuck, that exits, or that has two runtimes.

#[path = "../support/mod.rs"]
mod support;

mod exit;
mod log_crate;
mod runtimes;
mod stuck_log;

use harness::Nodes;
use tokio::runtime::{Builder, Runtime};

/// Nodes that serve, for a test that has no runtime of its own.
fn initialised(count: usize) -> Nodes {
    let nodes = Nodes::of(count);
    single_threaded().block_on(support::connect(nodes.urls()));
    nodes
}

fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn multi_threaded(workers: usize) -> Runtime {
    Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap()
}

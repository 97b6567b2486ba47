//! `redfence._native`: the Rust client, for the Python package around it.
//!
//! Every operation runs as a task on a thread of this module, and Python gets a `Call` to wait for.
//! No Rust thread ever takes the GIL. So a busy interpreter delays no renewal, and Rust never calls
//! into an interpreter that is exiting. redfence/_native.pyi has the types.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod bell;
mod call;
mod client;
mod convert;
mod election;
mod flight;
mod guard;
mod lease;
mod log;
mod process;
mod request;
mod runtime;
mod session;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        bell::Bell,
        call::Call,
        client::{Client, Nodes},
        convert::seconds,
        election::Observer,
        flight::Flight,
        guard::Guard,
        lease::Lease,
        log::{close_log, log_debug_events, next_events},
        request::{Owner, Request},
        runtime::{after_fork_in_parent, before_fork},
        session::shut_down_all,
    };

    #[pymodule_export]
    const FENCE_SQL: &str = redfence::fence::postgres::SQL;
    #[pymodule_export]
    const STALE_SQLSTATE: &str = redfence::fence::postgres::STALE_SQLSTATE;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::log::subscribe();
        Ok(())
    }
}

//! Holding a lock: its validity, its renewal, passing it on, and its release.

mod guard;
pub(super) mod holds;
mod schedule;
pub(super) mod state;
mod transfer;
pub(super) mod watchdog;

pub(crate) use guard::HoldGuard;
pub(crate) use transfer::{Detached, detach, downgrade};

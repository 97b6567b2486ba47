//! Taking a lock: from a caller's call, through its attempts and its waiting, to a hold.

mod acquire;
pub(super) mod admission;
mod attempt;
mod attempts;
mod contended;
pub(super) mod obstacles;
mod permits;
pub(super) mod queues;
pub(super) mod readers;
mod reentry;
pub(super) mod stands;

pub(crate) use acquire::{WaitPolicy, acquire, resume};
pub(crate) use attempts::Call;
pub(crate) use reentry::ReentryTable;

//! The one engine under every kind of lock: taking a lock, holding it, and looking after the members.

mod driver;
pub(crate) mod election;
mod errors;
mod hold;
mod listing;
mod members;
mod parts;
mod take;

pub(crate) use driver::Handle;
pub(crate) use hold::{Detached, HoldGuard, detach, downgrade};
pub(crate) use listing::FirstNames;
pub(crate) use members::{force_init, init, reconfigure};
pub(crate) use take::{Call, ReentryTable, WaitPolicy, acquire, resume};

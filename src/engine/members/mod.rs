//! Looking after the members: finding them, starting a set, and changing it.

pub(super) mod discovery;
mod init;
mod reconfigure;
pub(super) mod upkeep;

pub(crate) use init::{force_init, init};
pub(crate) use reconfigure::reconfigure;

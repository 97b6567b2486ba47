//! The table of nodes: what the client last learnt of each, and what follows from it.

pub(crate) mod clocks;
mod info;
mod server;
mod shared;
mod verdicts;

pub(super) use info::ProbeResult;
pub(crate) use info::{Health, NodeInfo};
pub(super) use server::Server;
pub(crate) use shared::NodeTable;
pub(crate) use verdicts::Difference;

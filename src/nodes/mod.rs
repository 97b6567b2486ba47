//! A client's nodes: the table of their states, an ordered send queue and a connection for each, and
//! the rounds in which their answers come together.

mod channels;
mod hub;
mod late;
mod link;
mod releases;
mod round;
mod send_queue;
mod table;

pub(crate) use channels::Subscription;
pub(crate) use hub::{Nodes, Role};
pub(crate) use late::Listener;
pub(crate) use link::connections;
pub(crate) use round::{Round, Votes};
pub(crate) use table::{Difference, Health, NodeInfo, clocks};

//! The connection to each node: opening it, keeping it alive, and what is sent on it.

mod connect;
mod handshake;
mod session;
mod watcher;

pub(crate) use connect::connections;

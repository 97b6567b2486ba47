//! One connection's life: what is sent when, and what becomes of the replies.

mod batches;
mod flow;
mod messages;
mod probes;
mod state;

pub(super) use state::Session;

//! The scripts that run on the nodes: typed requests and replies, and the names of the keys.
//!
//! Nothing outside this folder knows a key, a verb or the position of an argument.

pub(crate) mod batch;
pub(crate) mod commands;
pub(crate) mod convert;
mod membership;
pub(crate) mod messages;
mod namespace;
mod op;
mod ownership;
pub(crate) mod probe;
pub(crate) mod query;
pub(crate) mod record;
pub(crate) mod reply;
mod source;
mod spec;

pub(crate) use namespace::Namespace;
#[cfg(test)]
pub(crate) use op::samples;
pub(crate) use op::{Answer, Credit, Op, Renewing};
pub(crate) use ownership::{Leadership, Ownership, is_handoff_id};
pub(crate) use spec::{LockSpec, Mode};

//! The protocol's decisions, as pure functions: no I/O, and time only as an argument.

pub(crate) mod backoff;
pub(crate) mod clock;
pub(crate) mod clock_watch;
pub(crate) mod election;
pub(crate) mod liveness;
pub(crate) mod membership;
mod moment;
pub(crate) mod permits;
pub(crate) mod quorum;
pub(crate) mod renewal;
pub(crate) mod retry;
pub(crate) mod throttle;
pub(crate) mod token;
pub(crate) mod validity;
pub(crate) mod waiting;
pub(crate) mod watch;

pub(crate) use moment::Moment;

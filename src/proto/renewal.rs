//! When a hold is renewed.

use super::Moment;
use crate::config::Drift;
use crate::lease::Lease;
use std::time::Duration;

const SHORTEST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

fn period(lease: Lease, drift: Drift) -> Duration {
    lease.period.unwrap_or_else(|| (lease.ttl / 3).min(drift.usable(lease.ttl) / 2))
}

/// When the next renewal is due: one period after `renewed`, rounded down by up to a 32nd of the
/// period so that holds fall due together and share a script call.
pub(crate) fn due(lease: Lease, drift: Drift, renewed: Moment) -> Moment {
    let period = period(lease, drift);
    let (due, grid) = ((renewed + period).as_micros(), period.as_micros() as u64 / 32 + 1);
    Moment::from_micros(due - due % grid)
}

/// The pause after a round that no quorum answered.
pub(crate) fn retry_pause(lease: Lease, drift: Drift) -> Duration {
    (period(lease, drift) / 10).clamp(SHORTEST_RETRY, LONGEST_RETRY)
}

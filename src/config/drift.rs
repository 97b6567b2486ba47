//! The allowance for clocks that run apart.

use std::time::Duration;

/// Added to the drift factor, since a time daemon may speed a client's clock up or slow it down.
/// Linux needs none, as it has a clock that no daemon adjusts.
const SLEW: f64 = if cfg!(any(target_os = "linux", target_os = "android")) { 0.0 } else { 0.1 };

/// How far the clocks of two clients may run apart during a lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Drift {
    pub(crate) factor: f64,
    pub(crate) margin: Duration,
}

impl Drift {
    /// At least 1 ms, since the nodes count in whole milliseconds.
    pub(crate) fn allowance(self, ttl: Duration) -> Duration {
        Duration::try_from_secs_f64(ttl.as_secs_f64() * (self.factor + SLEW))
            .map_or(Duration::MAX, |share| share.saturating_add(self.margin))
            .max(Duration::from_millis(1))
    }

    /// The part of `ttl` that a holder may use.
    pub(crate) fn usable(self, ttl: Duration) -> Duration {
        ttl.saturating_sub(self.allowance(ttl))
    }

    /// The part of `span`, as a watcher's clock has counted it, that has passed for sure.
    pub(crate) fn watched(self, span: Duration) -> Duration {
        span.mul_f64(self.watched_share())
    }

    /// How long a watcher's clock must count until `span` has passed for sure.
    pub(crate) fn time_to_watch(self, span: Duration) -> Duration {
        let seconds = span.as_secs_f64() / self.watched_share();
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    fn watched_share(self) -> f64 {
        1.0 / (1.0 + self.factor + SLEW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_is_a_share_of_the_lease_plus_a_margin() {
        let drift = Drift { factor: 0.01, margin: Duration::from_millis(2) };
        assert_eq!(drift.usable(Duration::from_secs(30)), Duration::from_millis(29_698));
        assert_eq!(drift.usable(Duration::from_millis(2)), Duration::ZERO);
        assert_eq!(drift.time_to_watch(Duration::from_secs(60)).as_secs_f32(), 60.6);
        assert_eq!(drift.watched(Duration::from_secs(101)).as_secs_f32(), 100.0);
        let none = Drift { factor: 0.0, margin: Duration::ZERO };
        assert_eq!(none.usable(Duration::from_secs(1)), Duration::from_millis(999));
    }
}

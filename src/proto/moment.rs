//! A point in time on the client's monotonic clock.

use std::ops::{Add, Sub};
use std::time::Duration;

/// Microseconds from an arbitrary start, on a clock that counts through suspend.
/// Its arithmetic saturates, so that `Duration::MAX` means never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub(crate) const fn as_micros(self) -> u64 {
        self.0
    }

    #[cfg(test)]
    pub(crate) fn earlier_by(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates_at_both_ends() {
        let moment = Moment::from_micros(7);
        assert_eq!((moment + Duration::from_micros(5)).as_micros(), 12);
        assert_eq!(moment + Duration::MAX, Moment::NEVER);
        assert_eq!(moment - Moment::from_micros(3), Duration::from_micros(4));
        assert_eq!(moment - Moment::NEVER, Duration::ZERO);
    }
}

//! True time, and the clocks that stray from it. All times are in microseconds.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const MS: i64 = 1000;
pub(super) const SECOND: i64 = 1000 * MS;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// How fast chrony slews a clock by default, in parts per million.
pub(super) const SLEW: i64 = 83_333;
/// The library's default allowance for two clocks that run apart. Each may have half of it.
pub(super) const DRIFT: i64 = 10_000;
/// When every run begins, since the epoch.
pub(super) const START: i64 = 1_800_000_000 * SECOND;

pub(super) fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.max(0).cast_unsigned())
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(super) async fn sleep(micros: i64) {
    tokio::time::sleep(duration(micros)).await;
}

/// Tokio's paused clock, counted from the start of the run. It moves in whole milliseconds.
#[derive(Clone, Copy)]
pub(super) struct TrueTime(Instant);

impl TrueTime {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) fn now(self) -> i64 {
        micros(self.0.elapsed())
    }

    pub(super) fn instant(self, at: i64) -> Instant {
        self.0 + duration(at)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// What it gains in a second of true time.
    pub(super) ppm: i64,
    pub(super) offset: i64,
}

impl Clock {
    /// How far it is ahead of true time.
    pub(super) fn error(self, now: i64) -> i64 {
        self.offset + now * self.ppm / SECOND
    }

    pub(super) fn read(self, now: i64) -> i64 {
        START + now + self.error(now)
    }

    /// Changes its rate without a step.
    pub(super) fn set_rate(&mut self, now: i64, ppm: i64) {
        let error = self.error(now);
        self.ppm = ppm;
        self.offset += error - self.error(now);
    }

    /// The true time that passes while it counts `span`, rounded up.
    pub(super) fn true_span(self, span: i64) -> i64 {
        (span as f64 * 1e6 / (SECOND + self.ppm) as f64).ceil() as i64
    }
}

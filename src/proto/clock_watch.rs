//! Comparing a node's clock with the client's.
//!
//! A node reads its clock at some moment between a probe's sending and its reply. A fault is
//! reported only if it shows whichever moment that was. So latency and pauses can hide a fault, but
//! never make a sound clock look wrong.

use super::Moment;
use std::time::Duration;

/// A clock's rate is judged from two samples that are at least this far apart.
pub(crate) const SHORTEST_SPAN: Duration = Duration::from_millis(200);
/// Once the samples are this far apart, the latest becomes the first of a new span.
const FULL_SPAN: Duration = Duration::from_secs(2);
/// The smallest jump that is reported as a leap. A smaller one is taken for a wrong rate.
const LEAST_LEAP: Duration = Duration::from_millis(50);
/// Time daemons speed up or slow down (slew) a clock by less than one part in this many.
const FASTEST_SLEW: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) sent: Moment,
    /// The node's clock, in microseconds.
    pub(crate) time: u64,
    pub(crate) received: Moment,
}

impl Sample {
    /// The least that the node's clock can have gained on the client's since `earlier`, in
    /// microseconds and negative for a loss, and the longest that this can have taken.
    fn gain_since(&self, earlier: &Self) -> (i64, Duration) {
        let counted = self.time.wrapping_sub(earlier.time).cast_signed();
        let (shortest, longest) = (self.sent - earlier.received, self.received - earlier.sent);
        let beyond = |span: Duration| {
            counted.saturating_sub(i64::try_from(span.as_micros()).unwrap_or(i64::MAX))
        };
        (beyond(longest).max(0).saturating_add(beyond(shortest).min(0)), longest)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ClockWatch {
    /// The first and the latest sample of the present span.
    span: Option<(Sample, Sample)>,
    /// How many seconds the node counts in one of the client's. Latency leaves a range of possible
    /// rates, and this is the one nearest to 1.
    pub(crate) rate: Option<f64>,
    /// Whether `rate` is further from 1 than the drift allowance.
    pub(crate) strays: bool,
    /// When the clock was last seen to jump, and by how many microseconds (negative if back).
    pub(crate) leap: Option<(Moment, i64)>,
}

impl ClockWatch {
    /// Returns whether the clock has leapt. `allowance` gives the drift allowance for a span.
    pub(crate) fn add(&mut self, sample: Sample, allowance: impl Fn(Duration) -> Duration) -> bool {
        let Some((first, latest)) = self.span.replace((sample, sample)) else { return false };
        let exceeds = |gain: i64, limit| Duration::from_micros(gain.unsigned_abs()) > limit;
        let (gain, took) = sample.gain_since(&latest);
        if exceeds(gain, allowance(took).max(took / FASTEST_SLEW).max(LEAST_LEAP)) {
            self.leap = Some((sample.received, gain));
            return true;
        }
        let (gain, took) = sample.gain_since(&first);
        let (strays, is_full) = (exceeds(gain, allowance(took)), took >= FULL_SPAN);
        // Latency can hide a fault in a short span, so only a full span may clear `strays`.
        if is_full || took >= SHORTEST_SPAN && (strays || !self.strays) {
            self.rate = Some(1.0 + gain as f64 / 1e6 / took.as_secs_f64());
            self.strays = strays;
        }
        if !is_full {
            self.span = Some((first, sample));
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    /// Adds a sample, in milliseconds, under an allowance of 1% and 2 ms.
    fn add(watch: &mut ClockWatch, sent: u64, time: u64, received: u64) -> bool {
        let at = |millis| Moment::from_micros(millis * 1000);
        let sample = Sample { sent: at(sent), time: time * 1000, received: at(received) };
        watch.add(sample, |span| span / 100 + Duration::from_millis(2))
    }

    #[test]
    fn a_slew_shows_within_a_quarter_of_a_second_and_clears_after_a_full_span() {
        for (time, rate) in [(270, 1.08), (230, 0.92)] {
            let mut watch = ClockWatch::default();
            assert!(!add(&mut watch, 0, 0, 1) && !add(&mut watch, 250, time, 251));
            assert!(watch.strays && (watch.rate.unwrap() - rate).abs() < 0.01, "{watch:?}");
            add(&mut watch, 260, time + 10, 400);
            assert!(watch.strays);
            add(&mut watch, 5000, time + 4750, 5001);
            assert!(!watch.strays && watch.leap.is_none());
        }
    }

    #[test]
    fn a_leap_is_told_from_a_slew_and_spoils_no_later_rate() {
        let mut watch = ClockWatch::default();
        add(&mut watch, 0, 9000, 0);
        assert!(!add(&mut watch, 5000, 14_400, 5000) && watch.strays);
        assert!(add(&mut watch, 10_000, 400, 10_000));
        assert_eq!(watch.leap.unwrap().1, -19_000_000);
        assert!(!add(&mut watch, 15_000, 5400, 15_000) && !watch.strays);
    }

    #[test]
    fn no_latency_or_pause_makes_a_clock_within_the_allowance_look_wrong() {
        let (mut rng, mut watch, mut now) = (StdRng::seed_from_u64(1), ClockWatch::default(), 0);
        for _ in 0..10_000 {
            let [sent, read, received] = [(); 3].map(|()| {
                now += rng.random_range(0..20_000) >> rng.random_range(0..16);
                now
            });
            assert!(!add(&mut watch, sent, read + read / 101, received) && !watch.strays);
        }
    }
}

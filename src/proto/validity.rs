//! Validity: how long a holder may rely on a quorum's votes.

use super::Moment;
use std::time::Duration;

/// The window in which a hold is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Validity {
    end: Moment,
    /// When `max_hold` runs out. No renewal moves `end` past it.
    limit: Moment,
}

impl Validity {
    /// The validity that a quorum's grants give. `sent` is from before the first send, since a
    /// node may have started its timer at any moment after that.
    pub(crate) fn new(sent: Moment, usable: Duration, max_hold: Option<Duration>) -> Self {
        let limit = max_hold.map_or(Moment::NEVER, |max_hold| sent + max_hold);
        Self { end: (sent + usable).min(limit), limit }
    }

    pub(crate) fn end(self) -> Moment {
        self.end
    }

    pub(crate) fn covers(self, now: Moment) -> bool {
        now < self.end
    }

    /// Whether `max_hold` leaves nothing to gain by renewing.
    pub(crate) fn is_final(self) -> bool {
        self.end == self.limit
    }

    /// The validity after a quorum has confirmed, by `now`, a renewal that left no earlier than
    /// `sent`. Votes that come after the end revive nothing, and no renewal shortens the window.
    pub(crate) fn renewed(self, sent: Moment, usable: Duration, now: Moment) -> Self {
        if !self.covers(now) {
            return self;
        }
        Self { end: (sent + usable).min(self.limit).max(self.end), limit: self.limit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn validity_matches_a_naive_timeline_of_single_ticks() {
        let (at, span) = (Moment::from_micros, Duration::from_micros);
        let mut rng = StdRng::seed_from_u64(2);
        for _ in 0..2000 {
            let (start, usable) = (rng.random_range(0..5), rng.random_range(1..20));
            let max_hold = rng.random_bool(0.5).then(|| rng.random_range(1..40));
            let allowed = |tick: &u64| max_hold.is_none_or(|max_hold| *tick < start + max_hold);
            let mut ticks: Vec<u64> = (start..start + usable).filter(allowed).collect();
            let mut validity = Validity::new(at(start), span(usable), max_hold.map(span));
            let mut now = start;
            for _ in 0..6 {
                let (sent, usable) = (now + rng.random_range(0..6), rng.random_range(0..20));
                now = sent + rng.random_range(0..6);
                if ticks.contains(&now) {
                    ticks.extend((sent..sent + usable).filter(allowed));
                }
                validity = validity.renewed(at(sent), span(usable), at(now));
                let end = ticks.iter().max().unwrap() + 1;
                assert_eq!(validity.end(), at(end));
                assert_eq!(validity.covers(at(now)), ticks.contains(&now));
                assert_eq!(validity.is_final(), !allowed(&end));
            }
        }
    }
}

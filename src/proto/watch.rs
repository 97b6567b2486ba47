//! Watched time: how much of a lease or a quarantine has passed for certain, by a client's own
//! clock.
//!
//! A node counts its script calls in its *tick*, and each lease names the tick at which it began.
//! A reply with that tick or a later one proves that the lease had begun by the time the reply came.
//! From then on the client counts on its own monotonic clock, so no node's clock has any say.

use super::Moment;
use crate::config::Drift;
use std::time::Duration;

/// Replies that come closer together than this share an entry of the log.
const FINEST: Duration = Duration::from_millis(5);
/// An entry of the log may be dropped if that undercounts no lease by more than one part in this
/// many of the entry's age.
const COARSEST: u32 = 64;

/// The start of a lease or a quarantine, and what clients have stored of its progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The tick at which the lease or quarantine began.
    pub(crate) began: u64,
    /// How much of it clients had watched by the tick `stored_at`.
    pub(crate) stored: Duration,
    pub(crate) stored_at: u64,
}

/// When a client first saw each tick of one incarnation of a node.
#[derive(Default)]
pub(crate) struct Sightings {
    incarnation: u64,
    /// Ticks and when each was seen, both ascending. `thin` keeps the log to about 64 entries for
    /// each doubling of its age.
    log: Vec<(u64, Moment)>,
    thin_at: usize,
}

impl Sightings {
    /// Notes a reply that had come by `now`. What was seen of another incarnation proves nothing.
    pub(crate) fn note(&mut self, incarnation: u64, tick: u64, now: Moment) {
        let latest = self.log.last().map_or(0, |(tick, _)| *tick);
        if incarnation != self.incarnation || tick < latest {
            *self = Self { incarnation, ..Self::default() };
        } else if tick == latest {
            return;
        }
        if let [.., (_, before), _] = *self.log
            && now - before < FINEST
        {
            self.log.pop();
        }
        self.log.push((tick, now));
        if self.log.len() > self.thin_at {
            self.thin(now);
        }
    }

    /// Drops entries that are close to their neighbours. That is safe: a dropped tick counts from
    /// the next entry, which is later, so less time counts as watched.
    fn thin(&mut self, now: Moment) {
        let mut kept: Vec<(u64, Moment)> = Vec::new();
        for &(tick, seen) in &self.log {
            if let [.., (_, before), _] = *kept
                && seen - before < (now - seen) / COARSEST
            {
                kept.pop();
            }
            kept.push((tick, seen));
        }
        (self.thin_at, self.log) = (2 * kept.len() + 64, kept);
    }

    /// How long the client has been watching this incarnation.
    pub(crate) fn age(&self, now: Moment) -> Duration {
        self.since(0, now)
    }

    /// The latest tick that was seen at least `age` ago, or 0.
    pub(crate) fn tick_before(&self, age: Duration, now: Moment) -> u64 {
        self.log.iter().rfind(|(_, seen)| now - *seen >= age).map_or(0, |(tick, _)| *tick)
    }

    fn since(&self, tick: u64, now: Moment) -> Duration {
        let first = self.log.partition_point(|(seen, _)| *seen < tick);
        self.log.get(first).map_or(Duration::ZERO, |(_, seen)| now - *seen)
    }

    /// How much of a lease or quarantine has passed for certain. It is the larger of what this
    /// client has watched alone, and the stored progress plus what this client has watched since.
    pub(crate) fn watched(&self, progress: Progress, drift: Drift, now: Moment) -> Duration {
        let own = drift.watched(self.since(progress.began, now));
        let continued = self.since(progress.stored_at.max(progress.began), now);
        own.max(progress.stored.saturating_add(drift.watched(continued)))
    }
}

/// How long to wait before storing watched time on the node again, after watching for `age`. The
/// pause starts short, so that a client that soon exits or is killed leaves most of its count to
/// the next.
pub(crate) fn between_credits(age: Duration, longest: Duration) -> Duration {
    (age / 8).clamp(Duration::from_millis(25), longest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const EXACT: Drift = Drift { factor: 0.0, margin: Duration::ZERO };

    fn at(millis: u64) -> Moment {
        Moment::from_micros(millis * 1000)
    }

    fn watched(seen: &Sightings, began: u64, stored: (u64, u64), now: u64) -> u128 {
        let progress =
            Progress { began, stored: Duration::from_millis(stored.0), stored_at: stored.1 };
        seen.watched(progress, EXACT, at(now)).as_millis()
    }

    #[test]
    fn a_lease_counts_from_the_first_reply_that_proves_it_had_begun() {
        let mut seen = Sightings::default();
        (1..=3).for_each(|step| seen.note(7, 10 * step, at(1000 * step)));
        assert_eq!(
            [10, 11, 30, 31].map(|it| watched(&seen, it, (0, 0), 5000)),
            [4000, 3000, 2000, 0]
        );
        // Stored progress counts on only from a reply that shows it.
        assert_eq!(watched(&seen, 5, (9000, 25), 5000), 11_000);
        assert_eq!(watched(&seen, 5, (100, 25), 5000), 4000);
    }

    #[test]
    fn nothing_that_was_watched_counts_after_a_restart() {
        let mut seen = Sightings::default();
        seen.note(7, 10, at(1000));
        seen.note(8, 12, at(4000));
        assert_eq!(watched(&seen, 5, (0, 0), 5000), 1000);
    }

    #[test]
    fn a_thinned_log_is_small_never_early_and_little_late() {
        let (mut rng, mut seen, mut now) = (StdRng::seed_from_u64(1), Sightings::default(), 0);
        let mut times = Vec::new();
        for tick in 1..=100_000 {
            now += rng.random_range(0..8);
            seen.note(7, tick, at(now));
            times.push(now);
        }
        assert!(seen.log.len() < 2000, "{}", seen.log.len());
        for (tick, time) in (1..).zip(times) {
            let (truth, counted) = (u128::from(now - time), watched(&seen, tick, (0, 0), now));
            assert!(counted <= truth && counted + truth / 60 + 10 >= truth, "{counted} of {truth}");
        }
    }
}

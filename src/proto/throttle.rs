//! How much a client may ask of the nodes at once, judged by how long they take to answer.
//!
//! As in TCP, a *window* limits what may await an answer. It grows while answers are prompt and is
//! halved (a *cut*) when they lag. Many clients can overload the nodes even at their smallest
//! windows, so a client that still sees lag then pauses between attempts.

use super::{Moment, backoff};
use std::time::Duration;

/// The window counts lock names. The smallest has room for the largest lock, which has 256.
const SMALLEST_WINDOW: u32 = 256;
const LARGEST_WINDOW: u32 = 4096;
const LEAST_TOLERANCE: Duration = Duration::from_millis(20);

pub(crate) struct Throttle {
    window: u32,
    /// The longest that a renewal may be held up. The lag that is tolerated is a tenth of this, or
    /// `LEAST_TOLERANCE` if that is more.
    budget: Duration,
    /// How long a round takes without load, judged by the shortest recent one; and when the latest
    /// answered round ended.
    usual: Option<(Duration, Moment)>,
    /// When the latest cut was made. Rounds that began before it say nothing of its effect.
    cut_at: Moment,
    /// How many cuts in a row have found the window at its smallest.
    cuts_at_smallest: u32,
    paused_until: Moment,
}

/// One attempt's first round.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) keys: u32,
    pub(crate) sent: Moment,
    pub(crate) ended: Moment,
    /// Whether a quorum answered. A quick failure says nothing of the load.
    pub(crate) answered: bool,
}

impl Throttle {
    pub(crate) fn new(budget: Duration) -> Self {
        let never = Moment::default();
        Self {
            window: SMALLEST_WINDOW,
            budget,
            usual: None,
            cut_at: never,
            cuts_at_smallest: 0,
            paused_until: never,
        }
    }

    pub(crate) fn window(&self) -> u32 {
        self.window
    }

    pub(crate) fn paused_until(&self) -> Moment {
        self.paused_until
    }

    /// Returns the round's lag: how much longer than usual it took. The window grows only while
    /// attempts `are_waiting` for it, so that a burst after a calm time starts small.
    pub(crate) fn record(
        &mut self,
        sample: Sample,
        are_waiting: bool,
        random: impl FnOnce() -> u64,
    ) -> Duration {
        let Sample { keys, sent, ended, answered } = sample;
        let took = ended - sent;
        // The estimate rises by 1% of the time that passes, so that a slower network is not taken
        // for load for ever. It stays within half the budget, so that lasting load is not taken for
        // a slower network.
        let usual = self.usual.map_or(took, |(usual, at)| usual + (ended - at) / 100);
        let usual = usual.min(took).min(self.budget / 2);
        if answered {
            self.usual = Some((usual, ended));
        }
        let lag = took - usual;
        if lag > (self.budget / 10).max(LEAST_TOLERANCE) {
            if sent >= self.cut_at {
                self.cut(lag, ended, random);
            }
        } else if answered {
            (self.cuts_at_smallest, self.paused_until) = (0, Moment::default());
            self.window = match are_waiting {
                true => (self.window + keys).min(LARGEST_WINDOW),
                false => self.window,
            };
        }
        lag
    }

    fn cut(&mut self, lag: Duration, now: Moment, random: impl FnOnce() -> u64) {
        self.cut_at = now;
        if self.window > SMALLEST_WINDOW {
            self.window = (self.window / 2).max(SMALLEST_WINDOW);
            return;
        }
        // One slow round may be this process's own stall.
        if self.cuts_at_smallest > 0 {
            let longest =
                backoff::doubled(lag, self.cuts_at_smallest, self.budget.saturating_mul(4));
            self.paused_until = now + backoff::jittered(longest, random());
        }
        self.cuts_at_smallest = self.cuts_at_smallest.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    struct Run(Throttle, Moment);

    impl Run {
        fn new() -> Self {
            Self(Throttle::new(MS * 1000), Moment::default())
        }

        /// `count` rounds of 256 keys at once, and then the window and the pause in milliseconds.
        fn rounds(&mut self, count: u32, millis: u32, are_waiting: bool) -> (u32, u128) {
            let (sent, ended) = (self.1, self.1 + MS * millis);
            for _ in 0..count {
                self.0.record(
                    Sample { keys: 256, sent, ended, answered: true },
                    are_waiting,
                    || 768,
                );
            }
            self.1 = ended;
            (self.0.window(), (self.0.paused_until() - ended).as_millis())
        }
    }

    #[test]
    fn the_window_grows_on_demand_and_is_halved_once_for_each_slow_round_trip() {
        let mut run = Run::new();
        assert_eq!(run.rounds(9, 1, false), (256, 0));
        assert_eq!(run.rounds(3, 1, true), (1024, 0));
        assert_eq!(run.rounds(99, 1, true), (4096, 0));
        assert_eq!(run.rounds(16, 200, true), (2048, 0));
    }

    #[test]
    fn lasting_lag_at_the_smallest_window_brings_growing_pauses() {
        let mut run = Run::new();
        run.rounds(1, 1, false);
        let pauses = [0; 6].map(|_| run.rounds(1, 400, false).1);
        assert!(pauses[0] == 0 && pauses[..5].is_sorted() && pauses[1] > 700, "{pauses:?}");
        assert_eq!(pauses[5], 4000);
    }

    #[test]
    fn distant_nodes_are_no_load() {
        let mut run = Run::new();
        assert_eq!([0; 3].map(|_| run.rounds(1, 300, true)), [(512, 0), (768, 0), (1024, 0)]);
    }
}

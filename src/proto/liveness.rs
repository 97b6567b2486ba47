//! When a server's silence is reason to try a second connection, or to give up the first.
//!
//! On one connection, a slow server looks the same as a network that silently drops the packets.
//! Only a second connection tells them apart, and it costs the server a handshake. So the client
//! tries one soon enough to save its shortest lease, but not for a delay that is usual for this
//! server. Each try that does no good (a *false alarm*) doubles the pause before the next.

use super::{Moment, backoff};
use std::time::Duration;

/// Below this, a late reply says more about the scheduler than about the network.
const LEAST_ALLOWANCE: Duration = Duration::from_millis(10);
/// A silent connection is kept for this many time-outs. Only on the same connection is a release
/// sure to run after the request that took the lock.
const PATIENCE: u32 = 3;

/// The longest pause after a false alarm, as a multiple of `Liveness::allowance`.
const LONGEST_PAUSE: u32 = 16;

/// What is known of one server's replies. It outlives the connections.
#[derive(Debug)]
pub(crate) struct Liveness {
    timeout: Duration,
    /// When the latest reply came.
    heard: Moment,
    /// How long replies take of late, and when that last rose.
    latency: (Duration, Moment),
    /// The shortest lease that was sent, and when it ends.
    lease: (Duration, Moment),

    /// How many false alarms have come in a row, and when the latest came.
    false_alarms: (u32, Moment),
}

impl Liveness {
    pub(crate) fn new(timeout: Duration) -> Self {
        let long_ago = Moment::default();
        Self {
            timeout,
            heard: long_ago,
            latency: (Duration::ZERO, long_ago),
            lease: (Duration::MAX, long_ago),

            false_alarms: (0, long_ago),
        }
    }

    pub(crate) fn heard(&self) -> Moment {
        self.heard
    }

    pub(crate) fn replied(&mut self, sent: Moment, now: Moment) {
        let (usual, rose) = &mut self.latency;
        if now - sent <= *usual {
            *usual = now - sent;
        } else if sent >= *rose {
            // The estimate rises by a bounded step, once per round trip, so that a single stall is
            // not taken for the server's usual latency.
            let step = usual.saturating_mul(2).saturating_add(self.timeout / 4);
            (*usual, *rose) = ((now - sent).min(step), now);
        }
        self.heard = now;
    }

    pub(crate) fn lease_sent(&mut self, ttl: Duration, now: Moment) {
        if ttl <= self.lease.0 || self.lease.1 < now {
            self.lease = (ttl, now + ttl);
        }
    }

    /// How long a server that usually answers at once may be silent, from `start` on, before a
    /// second connection is tried.
    pub(crate) fn allowance(&self, start: Moment) -> Duration {
        let lease = if start <= self.lease.1 { self.lease.0 } else { Duration::MAX };
        (self.timeout / 4).min(lease / 8).max(LEAST_ALLOWANCE)
    }

    /// When to try a second connection, if the oldest command without a reply was `sent` then.
    pub(crate) fn doubt_at(&self, sent: Moment) -> Moment {
        let start = sent.max(self.heard);
        let (allowance, (count, latest)) = (self.allowance(start), self.false_alarms);
        let longest = allowance.saturating_mul(LONGEST_PAUSE);
        let pause = backoff::doubled(allowance, count.saturating_sub(1), longest);
        (start + allowance.max(self.latency.0.saturating_mul(2))).max(latest + pause)
    }

    /// When to close the connection even if no second one works, given that its oldest command
    /// without a reply was `sent` then. Each reply puts this off.
    pub(crate) fn give_up_at(&self, sent: Moment) -> Moment {
        sent.max(self.heard) + self.timeout.max(self.latency.0).saturating_mul(PATIENCE)
    }

    /// A second connection was tried, and did no good.
    pub(crate) fn false_alarm(&mut self, now: Moment) {
        let (count, latest) = self.false_alarms;
        let in_a_row = now - latest <= self.allowance(now).saturating_mul(2 * LONGEST_PAUSE);
        self.false_alarms = (if in_a_row { count.saturating_add(1) } else { 1 }, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn at(millis: u64) -> Moment {
        Moment::default() + ms(1_000_000 + millis)
    }

    #[test]
    fn the_shortest_lease_that_still_runs_sets_the_pace() {
        let mut server = Liveness::new(ms(1000));
        assert_eq!(server.doubt_at(at(0)), at(250));
        server.lease_sent(ms(400), at(0));
        server.lease_sent(ms(30_000), at(10));
        assert_eq!([100, 500].map(|sent| server.doubt_at(at(sent))), [at(150), at(750)]);
    }

    #[test]
    fn a_connection_that_makes_progress_is_neither_doubted_nor_closed() {
        let mut server = Liveness::new(ms(1000));
        for now in (200..10_000).step_by(200) {
            assert!(server.doubt_at(at(0)).min(server.give_up_at(at(0))) > at(now));
            server.replied(at(0), at(now));
        }
    }

    #[test]
    fn a_steady_delay_is_learnt_and_a_single_stall_is_not() {
        let (mut slow, mut stalled) = (Liveness::new(ms(1000)), Liveness::new(ms(1000)));
        for round in 0..4 {
            slow.replied(at(round * 2500), at((round + 1) * 2500));
            stalled.replied(at(round), at(10_000));
        }
        assert_eq!(slow.doubt_at(at(10_000)), at(15_000));
        assert_eq!(slow.give_up_at(at(10_000)), at(17_500));
        assert_eq!(stalled.doubt_at(at(10_000)), at(10_500));
    }

    #[test]
    fn false_alarms_grow_rare_and_are_forgotten() {
        let (mut server, mut now) = (Liveness::new(ms(1000)), at(0));
        let mut next = |after| {
            let alarm = now + after;
            server.false_alarm(alarm);
            now = server.doubt_at(alarm);
            now - alarm
        };
        let pauses = [0, 0, 0, 0, 0, 0, 60_000].map(|after| next(ms(after)));
        assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 4000, 250].map(ms));
    }
}

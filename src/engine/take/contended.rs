//! The locks that a client has lately had to wait for. Its next caller joins the nodes' queues with
//! its first attempt, which saves each node the script call that would only say "busy".

use crate::proto::Moment;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SLOTS: usize = 32;
/// All is forgotten this often.
const PERIOD_MICROS: u64 = 2_000_000;

/// The ids of contended locks' local queues. Each is stored with the number of the present period
/// added, so it stops matching when the period ends. This is only a hint, so one id may push out
/// another.
#[derive(Default)]
pub(super) struct Contended([AtomicU64; SLOTS]);

impl Contended {
    pub(super) fn has(&self, queue: u64, now: Moment) -> bool {
        self.slot(queue).is_some_and(|slot| slot.load(Relaxed) == dated(queue, now))
    }

    pub(super) fn insert(&self, queue: u64, now: Moment) {
        self.slot(queue).inspect(|slot| slot.store(dated(queue, now), Relaxed));
    }

    pub(super) fn remove(&self, queue: u64, now: Moment) {
        self.slot(queue).filter(|_| self.has(queue, now)).inspect(|slot| slot.store(0, Relaxed));
    }

    fn slot(&self, queue: u64) -> Option<&AtomicU64> {
        self.0.get(queue as usize % SLOTS)
    }
}

fn dated(queue: u64, now: Moment) -> u64 {
    queue.wrapping_add(now.as_micros() / PERIOD_MICROS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_contended_only_for_a_while() {
        let contended = Contended::default();
        contended.insert(77, Moment::from_micros(5));
        assert!(contended.has(77, Moment::from_micros(PERIOD_MICROS - 1)));
        assert!(!contended.has(77, Moment::from_micros(PERIOD_MICROS)));
    }
}

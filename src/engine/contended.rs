//! The locks that a client has lately had to wait for. Its next caller joins the nodes' queues with
//! its first attempt, which saves each node the script call that would only say "busy".

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SLOTS: usize = 32;

/// Ids of local queues. It is only a hint, so one may push out another.
#[derive(Default)]
pub(super) struct Contended([AtomicU64; SLOTS]);

impl Contended {
    pub(super) fn has(&self, queue: u64) -> bool {
        self.slot(queue).is_some_and(|slot| slot.load(Relaxed) == queue)
    }

    pub(super) fn insert(&self, queue: u64) {
        self.slot(queue).inspect(|slot| slot.store(queue, Relaxed));
    }

    pub(super) fn remove(&self, queue: u64) {
        self.slot(queue).filter(|_| self.has(queue)).inspect(|slot| slot.store(0, Relaxed));
    }

    fn slot(&self, queue: u64) -> Option<&AtomicU64> {
        self.0.get(queue as usize % SLOTS)
    }
}

//! A client's holds, ordered by when the watchdog, which renews and ends them, must next look at
//! each.

use super::state::Hold;
use crate::proto::Moment;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

/// What the watchdog does with a hold when it falls due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum NextStep {
    /// Repair it early if some node that serves did not grant it.
    CheckUp,
    Renew,
    /// Only end it at the end of its validity.
    Expire,
    /// A renewal is in flight, so only end the hold at the end of its validity. With `again`,
    /// another renewal is to follow as soon as this one ends.
    AwaitRenewal {
        again: bool,
    },
}

struct Entry {
    hold: Arc<Hold>,
    due: Moment,
    step: NextStep,
}

#[derive(Default)]
pub(in crate::engine) struct Schedule {
    entries: BTreeMap<u64, Entry>,
    schedule: BTreeSet<(Moment, u64)>,
    issued: u64,
    /// When the sleeping watchdog will wake by itself, and the waker to wake it sooner.
    sleeper: Option<(Moment, Waker)>,
}

impl Schedule {
    pub(in crate::engine) fn count(&self) -> usize {
        self.entries.len()
    }

    pub(in crate::engine) fn holds(&self) -> Vec<Arc<Hold>> {
        self.entries.values().map(|entry| entry.hold.clone()).collect()
    }

    /// When the oldest hold was asked for.
    pub(in crate::engine) fn oldest(&self) -> Option<Moment> {
        self.entries.values().next().map(|entry| entry.hold.grant.sent)
    }

    pub(in crate::engine) fn next_id(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    pub(in crate::engine) fn insert(&mut self, hold: Arc<Hold>, due: Moment, step: NextStep) {
        self.schedule.insert((due, hold.id));
        self.entries.insert(hold.id, Entry { hold, due, step });
        self.wake_by(due);
    }

    /// Returns how many holds are left.
    pub(in crate::engine) fn remove(&mut self, id: u64) -> usize {
        if let Some(entry) = self.entries.remove(&id) {
            self.schedule.remove(&(entry.due, id));
        }
        self.count()
    }

    pub(in crate::engine) fn step(&self, id: u64) -> Option<NextStep> {
        self.entries.get(&id).map(|entry| entry.step)
    }

    /// Does nothing for a hold that has been removed.
    pub(in crate::engine) fn reschedule(&mut self, id: u64, due: Moment, step: NextStep) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.schedule.remove(&(entry.due, id));
        self.schedule.insert((due, id));
        (entry.due, entry.step) = (due, step);
        self.wake_by(due);
    }

    /// Makes every hold due for a renewal at `now`, or after the one that it has in flight.
    /// `restarted` says that the watchdog is new, so that none is in flight any more.
    pub(in crate::engine) fn renew_all(&mut self, now: Moment, restarted: bool) {
        for (id, entry) in &mut self.entries {
            match entry.step {
                NextStep::AwaitRenewal { .. } if !restarted => {
                    entry.step = NextStep::AwaitRenewal { again: true }
                }
                _ => {
                    self.schedule.remove(&(entry.due, *id));
                    (entry.due, entry.step) = (entry.due.min(now), NextStep::Renew);
                    self.schedule.insert((entry.due, *id));
                }
            }
        }
        self.wake_by(now);
    }

    /// Takes a hold that is due off the schedule, or else says when one will be. In that case
    /// `waker` is woken if an earlier one is added.
    pub(in crate::engine) fn take_due(
        &mut self,
        now: Moment,
        waker: &Waker,
    ) -> Result<(Arc<Hold>, NextStep), Moment> {
        let (due, id) = self.schedule.first().copied().unwrap_or((Moment::NEVER, 0));
        match self.entries.get(&id) {
            Some(entry) if due <= now => {
                self.schedule.pop_first();
                Ok((entry.hold.clone(), entry.step))
            }
            _ => {
                self.sleeper = Some((due, waker.clone()));
                Err(due)
            }
        }
    }

    fn wake_by(&mut self, due: Moment) {
        if let Some((_, waker)) = self.sleeper.take_if(|(wakes, _)| due < *wakes) {
            waker.wake();
        }
    }
}

//! How often each thing happened, so that a simulation that has stopped reaching one says so.

use std::collections::BTreeMap;
use std::fmt;

use super::faults::Fault;
use super::network::FATES;
use super::workload::Kind;
use crate::LossReason;

pub(super) const REFUSED: &str = "path: stale holder refused by the store";

const PATHS: &[&str] = &[
    REFUSED,
    "answer: busy",
    "answer: cancelled",
    "answer: misconfigured",
    "answer: timeout",
    "answer: unavailable",
    "path: a try stays until it has watched",
    "path: all flows dropped",
    "path: all nodes wiped",
    "path: burst",
    "path: client that lives for one call",
    "path: downgrade",
    "path: extension",
    "path: failed extension",
    "path: forced init, under the strict policy",
    "path: hand-off adopted",
    "path: hand-off gone",
    "path: init done",
    "path: init interrupted",
    "path: leader seen",
    "path: lease watched to its end",
    "path: minimum hold waited out",
    "path: password rotated",
    "path: permits side by side",
    "path: published grant",
    "path: readers side by side",
    "path: reconfigure done",
    "path: reconfigure interrupted",
    "path: reconfigure refused",
    "path: return after a quarantine",
    "path: short waits add up",
    "path: wake-up",
];

#[derive(Default)]
pub(super) struct Tally(BTreeMap<String, u64>);

impl Tally {
    pub(super) fn count(&mut self, what: &str) {
        match self.0.get_mut(what) {
            Some(count) => *count += 1,
            None => drop(self.0.insert(what.into(), 1)),
        }
    }

    pub(super) fn fault(&mut self, fault: Fault) {
        self.count("faults");
        self.count(&format!("faults: {fault:?}"));
    }

    pub(super) fn hold(&mut self, kind: Kind) {
        self.count("holds");
        self.count(&format!("holds: {kind:?}"));
    }

    pub(super) fn loss(&mut self, reason: LossReason) {
        self.count(&format!("loss: {reason:?}"));
    }

    fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, other: Self) {
        for (what, count) in other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }

    pub(super) fn never_reached(&self) -> Vec<String> {
        use LossReason::{Expired, MaxHold, NotRenewed};
        let mut all = Self::default();
        PATHS.iter().for_each(|path| all.count(path));
        Fault::ALL.into_iter().for_each(|fault| all.fault(fault));
        Kind::ALL.into_iter().for_each(|kind| all.hold(kind));
        FATES.iter().for_each(|fate| all.count(&format!("path: {fate}")));
        [Expired, NotRenewed, MaxHold].into_iter().for_each(|reason| all.loss(reason));
        all.0.into_keys().filter(|what| self.get(what) == 0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))
    }
}

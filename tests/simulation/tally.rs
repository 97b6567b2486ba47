//! How often each thing happened, so that a simulation that has stopped reaching one says so.

use std::collections::BTreeMap;
use std::fmt;

use super::faults::Fault;
use super::workload::Kind;
use crate::LossReason;

pub(super) const OVERLAP: &str = "beyond: overlap after a clock jump";
pub(super) const WIPED: &str = "beyond: overlap after all nodes were wiped";
pub(super) const PLAIN: &str = "beyond: overlap by a plain majority";
pub(super) const STRANGERS: &str = "beyond: overlap between lists unknown to each other";
pub(super) const STRICT_STRANGERS: &str =
    "beyond: overlap between lists unknown to each other, all requiring agreement";
pub(super) const REFUSED: &str = "path: stale holder refused by the store";

const PATHS: &[&str] = &[
    OVERLAP,
    WIPED,
    REFUSED,
    "answer: busy",
    "answer: cancelled",
    "answer: misconfigured",
    "answer: timeout",
    "answer: unavailable",
    "path: all flows dropped",
    "path: burst",
    "path: crowd beyond the head of its queue",
    "path: downgrade",
    "path: extension",
    "path: failed extension",
    "path: grant after a quarantine",
    "path: grant after its connection died",
    "path: hand-off adopted",
    "path: hand-off gone",
    "path: held key set on a restarted node",
    "path: hold beside another view",
    "path: leader seen",
    "path: minimum hold waited out",
    "path: node founded",
    "path: node recovering",
    "path: node sealed",
    "path: password rotated",
    "path: permits side by side",
    "path: plain majority, with a warning",
    "path: raise",
    "path: readers side by side",
    "path: return with witnesses",
    "path: return with witnesses, and clocks wrong by days",
    "path: return without witnesses",
    "path: script unknown to a node",
    "path: step of a rollout",
    "path: view lapsed",
    "path: wake-up",
    "seeds: several lists",
    "seeds: several lists, and all clients require agreement",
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

    pub(super) fn hold(&mut self, kind: Kind, nodes: usize) {
        self.count("holds");
        self.count(&format!("holds: {kind:?}"));
        self.count(&format!("holds: N = {nodes}"));
    }

    pub(super) fn loss(&mut self, reason: LossReason) {
        self.count(&format!("loss: {reason:?}"));
    }

    pub(super) fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, other: Self) {
        for (what, count) in other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }

    pub(super) fn never_reached(&self) -> Vec<String> {
        use LossReason::{Expired, MaxHold, NotRenewed, Taken};
        let mut all = Self::default();
        PATHS.iter().for_each(|path| all.count(path));
        Fault::ALL.into_iter().for_each(|fault| all.fault(fault));
        Kind::ALL
            .into_iter()
            .zip([1, 3, 4, 5, 7].into_iter().cycle())
            .for_each(|(kind, nodes)| all.hold(kind, nodes));
        [Expired, NotRenewed, Taken, MaxHold].into_iter().for_each(|reason| all.loss(reason));
        all.0.into_keys().filter(|what| self.get(what) == 0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))
    }
}

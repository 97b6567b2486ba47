//! Routing the wake-ups and grants that nodes publish to the rounds of the takes that they name.

use super::round::Round;
use crate::host::Host;
use crate::script::Ownership;
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::sync::Arc;

type Take = (Arc<Ownership>, Arc<Round>);

pub(super) struct LateAnswers {
    /// By owner id. Bounded by the callers that wait or hold.
    takes: Lock<BTreeMap<u128, Take>>,
    host: Arc<dyn Host>,
}

impl LateAnswers {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        Self { takes: Lock::default(), host }
    }

    /// Nothing for a take that a later one has replaced: that one reaches the node after this news.
    pub(super) fn find(&self, owner: u128) -> Option<Take> {
        self.takes.lock().get(&owner).cloned()
    }

    pub(super) fn wake_all(&self) {
        let rounds: Vec<_> = self.takes.lock().values().map(|(_, round)| round.clone()).collect();
        rounds.iter().for_each(|round| round.wake(u64::MAX));
    }
}

/// A take's round gets late answers for as long as this lives.
pub(crate) struct Listener {
    answers: Arc<LateAnswers>,
    owner: u128,
}

impl Listener {
    pub(super) fn new(
        answers: &Arc<LateAnswers>,
        ownership: &Arc<Ownership>,
        round: &Arc<Round>,
    ) -> Self {
        answers.takes.lock().insert(ownership.number, (ownership.clone(), round.clone()));
        Self { answers: answers.clone(), owner: ownership.number }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.answers.host.is_inherited() {
            self.answers.takes.lock().remove(&self.owner);
        }
    }
}

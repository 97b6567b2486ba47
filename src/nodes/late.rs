//! Late answers: a node that has refused a waiter's take (its request for a lock) may later publish
//! a wake-up or a grant for it. This routes each such message to that take's round.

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

    /// `None` if the waiter has since sent a newer take. The message can then be dropped, since the
    /// newer take reaches the node after whatever the message reports.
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

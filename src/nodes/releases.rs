//! The releases that no quorum has confirmed yet, for which a client's last handle waits.

use super::{Nodes, Round};
use crate::script::{Answer, Op};
use std::collections::VecDeque;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Releases {
    /// Oldest first. A round stays for no longer than the nodes may take to answer.
    rounds: VecDeque<Arc<Round>>,
    /// The last round to end had no quorum, so its release waits for new connections.
    failed: bool,
}

impl Releases {
    fn forget_ended(&mut self, nodes: &Nodes) {
        let ending = |answers: &[Answer]| {
            let confirmed = has_quorum(nodes, answers);
            (confirmed || !answers.iter().any(Answer::is_pending)).then_some(confirmed)
        };
        while let Some(confirmed) = self.rounds.front().and_then(|round| round.read(ending)) {
            self.failed = !confirmed;
            self.rounds.pop_front();
        }
    }
}

impl Nodes {
    /// Queues an op that gives up keys or a place in a queue, for every node. The answers go to
    /// the caller's `own` round, if it has one.
    pub(crate) fn release(&self, op: &Op, own: Option<&Arc<Round>>) {
        let new = || Round::new(self.count(), self.quorum(), self.now());
        let round = own.cloned().unwrap_or_else(new);
        let mut releases = self.releases.lock();
        releases.forget_ended(self);
        releases.rounds.push_back(round.clone());
        drop(releases);
        self.broadcast(op, Some(&round));
    }

    pub(crate) fn has_unconfirmed_releases(&self) -> bool {
        let mut releases = self.releases.lock();
        releases.forget_ended(self);
        releases.failed || !releases.rounds.is_empty()
    }

    /// Waits until every node has run what was sent to it, or has failed.
    pub(crate) async fn delivered(&self) {
        // A driver that moves to the background fails what it has in flight, so one more is sent.
        for _ in 0..2 {
            if has_quorum(self, &self.ask(&Op::Barrier, self.now()).all_answers().await) {
                return;
            }
        }
    }
}

fn has_quorum(nodes: &Nodes, answers: &[Answer]) -> bool {
    answers.iter().filter(|it| matches!(it, Answer::Done)).count() >= nodes.quorum()
}

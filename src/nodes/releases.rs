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
    fn forget_ended(&mut self, quorum: usize) {
        let ending = |answers: &[Answer]| {
            let confirmed = confirmations(answers) >= quorum;
            (confirmed || !answers.iter().any(Answer::is_pending)).then_some(confirmed)
        };
        while let Some(round) = self.rounds.front()
            && let Some(confirmed) = round.read(ending)
        {
            // One whose take never left is confirmed without a word from the nodes.
            self.failed = !confirmed || self.failed && !round.is_sent();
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
        releases.forget_ended(self.quorum());
        releases.rounds.push_back(round.clone());
        drop(releases);
        self.broadcast(op, Some(&round));
    }

    pub(crate) fn has_unconfirmed_releases(&self) -> bool {
        let mut releases = self.releases.lock();
        releases.forget_ended(self.quorum());
        releases.failed || !releases.rounds.is_empty()
    }

    /// Waits until every node has run what was sent to it, or has failed.
    pub(crate) async fn delivered(&self) {
        // A driver that moves to the background fails what it has in flight, so one more is sent.
        for _ in 0..2 {
            let answers = self.ask(&Op::Barrier, self.now()).all_answers().await;
            if confirmations(&answers) >= self.quorum() {
                return;
            }
        }
    }
}

fn confirmations(answers: &[Answer]) -> usize {
    answers.iter().filter(|it| matches!(it, Answer::Done)).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Moment;
    use crate::resp::NodeError;

    #[test]
    fn only_a_release_that_the_nodes_confirm_shows_that_a_failed_one_has_got_through() {
        let mut releases = Releases::default();
        let mut fails_after = |answer, is_sent| {
            let round = Round::new(1, 1, Moment::default());
            if is_sent {
                round.set_sent();
            }
            round.answer(0, answer, None);
            releases.rounds.push_back(round);
            releases.forget_ended(1);
            releases.failed
        };
        assert!(fails_after(Answer::Failed(NodeError::closed()), true));
        assert!(fails_after(Answer::Done, false));
        assert!(!fails_after(Answer::Done, true));
    }
}

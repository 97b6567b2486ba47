//! The releases that no quorum has confirmed yet. Dropping a client's last handle waits briefly for
//! them, since the process may be about to exit.

use super::round::Round;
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
    pub(super) fn add(&mut self, round: Arc<Round>) {
        self.forget_ended();
        self.rounds.push_back(round);
    }

    pub(super) fn are_unconfirmed(&mut self) -> bool {
        self.forget_ended();
        self.failed || !self.rounds.is_empty()
    }

    fn forget_ended(&mut self) {
        while let Some(round) = self.rounds.front()
            && let (confirmed, true) =
                round.read(|it| (it.is_acknowledged(), it.is_acknowledged() || it.are_complete()))
        {
            // A release of a lock that no node was asked for is confirmed without being sent. That
            // does not show that the nodes are back, so it does not clear `failed`.
            self.failed = !confirmed || self.failed && !round.is_sent();
            self.rounds.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Moment;
    use crate::proto::quorum::Quorum;
    use crate::resp::NodeError;
    use crate::script::Answer;

    #[test]
    fn only_a_release_that_the_nodes_confirm_shows_that_a_failed_one_has_got_through() {
        let mut releases = Releases::default();
        let mut fails_after = |answer, is_sent: bool| {
            let round = Round::new(1, Quorum::of(1), Moment::default());
            is_sent.then(|| round.set_sent());
            round.answer(0, answer, None);
            releases.add(round);
            releases.are_unconfirmed()
        };
        assert!(fails_after(Answer::Failed(NodeError::closed()), true));
        assert!(fails_after(Answer::Done, false));
        assert!(!fails_after(Answer::Done, true));
    }
}

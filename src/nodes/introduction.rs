//! Whether a client has shown its view to enough nodes to begin to lock, and has kept it on a
//! majority ever since. `proto/views/seal.rs` says why a majority is not enough to begin with.

use crate::proto::Moment;
use crate::proto::quorum::quorum;
use crate::proto::views::{COVER, Seal, has_met_all, life};
use crate::proto::winning::{set_of, size};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Introduction {
    /// Whether agreement is required.
    is_strict: bool,
    /// For how long after it was sent an answered registration counts.
    trust: Duration,
    nodes: Vec<Registration>,
    /// When all nodes were last asked at once to register the view, and those that have failed since.
    round: Option<Moment>,
    failed: u64,
    is_complete: bool,
}

#[derive(Clone, Copy, Default)]
struct Registration {
    counts_until: Moment,
    seal: Option<Seal>,
}

impl Introduction {
    pub(super) fn new(nodes: usize, max_ttl: Duration, is_strict: bool) -> Self {
        // A node that restarts unseen has lost the registration, and may serve again after `max_ttl`.
        let trust = if is_strict { max_ttl.max(COVER) } else { life(max_ttl) };
        Self { is_strict, trust, nodes: vec![Registration::default(); nodes], ..Self::default() }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Returns whether the caller is to ask all nodes, which it is not if another has within `limit`.
    pub(super) fn begin_round(&mut self, now: Moment, limit: Duration) -> bool {
        let is_due = self.round.is_none_or(|began| now > began + limit);
        if is_due {
            (self.round, self.failed) = (Some(now), 0);
        }
        is_due
    }

    /// Takes in a registration that `node` has answered.
    pub(super) fn note(&mut self, node: usize, seal: Option<Seal>, sent: Moment, now: Moment) {
        // After such a gap the others have forgotten this client, or have never seen it.
        if !self.is_on_quorum(now) && std::mem::take(&mut self.is_complete) {
            self.round = None;
        }
        let registration = Registration { counts_until: sent + self.trust, seal };
        self.nodes.get_mut(node).into_iter().for_each(|it| *it = registration);
        // Without waiting for a caller, so that an idle client keeps the nodes sealed too.
        self.is_complete |= self.is_strict && size(self.heard(now)) == self.nodes.len();
    }

    /// The node has restarted, or is in quarantine. It shows none of the views that it had before.
    pub(super) fn note_loss(&mut self, node: usize) {
        self.nodes.get_mut(node).into_iter().for_each(|it| *it = Registration::default());
    }

    pub(super) fn note_failure(&mut self, node: usize) {
        self.nodes.get_mut(node).into_iter().for_each(|it| it.seal = None);
        self.failed |= 1 << node;
    }

    pub(super) fn is_on_quorum(&self, now: Moment) -> bool {
        size(self.heard(now)) >= quorum(self.nodes.len())
    }

    /// The nodes that lack the registration, and have not failed since they were asked for it.
    pub(super) fn awaited(&self, now: Moment) -> u64 {
        set_of(self.nodes.iter().map(|it| it.counts_until <= now)) & !self.failed
    }

    /// Lets the client lock, if enough nodes have answered. They have had their time.
    /// Returns whether this has ended a round with success, which is so for one of its callers.
    pub(super) fn finish(&mut self, now: Moment) -> bool {
        let sealed = set_of(self.nodes.iter().map(|it| it.seal == Some(Seal::Set)));
        self.is_complete |= match self.is_strict {
            true => has_met_all(self.nodes.len(), self.heard(now), sealed),
            false => self.is_on_quorum(now),
        };
        self.is_complete && self.round.take().is_some()
    }

    /// What would seal `node`, if the client can vouch for having met all nodes.
    pub(super) fn challenge(&self, node: usize, now: Moment) -> Option<u64> {
        let can_vouch = self.is_strict && self.is_complete && self.is_on_quorum(now);
        match self.nodes.get(node).filter(|it| can_vouch && now < it.counts_until)?.seal? {
            Seal::Open(challenge) => Some(challenge),
            Seal::Set => None,
        }
    }

    fn heard(&self, now: Moment) -> u64 {
        set_of(self.nodes.iter().map(|it| now < it.counts_until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN: Option<Seal> = Some(Seal::Open(7));

    fn second(number: u64) -> Moment {
        Moment::default() + Duration::from_secs(number)
    }

    /// Of three nodes, whose answers count for 30 s if it is strict.
    fn after(is_strict: bool, answers: &[Option<Seal>]) -> Introduction {
        let mut introduction = Introduction::new(3, Duration::from_secs(30), is_strict);
        for (node, seal) in answers.iter().enumerate() {
            introduction.note(node, *seal, second(1), second(1));
        }
        introduction.finish(second(1));
        introduction
    }

    #[test]
    fn only_a_client_that_requires_agreement_needs_all_nodes_or_seals() {
        assert!(after(false, &[OPEN; 2]).is_complete());
        assert!(!after(false, &[OPEN]).is_complete());
        assert!(!after(true, &[OPEN; 2]).is_complete());
        assert!(after(true, &[OPEN; 3]).is_complete());
        assert!(after(true, &[Some(Seal::Set); 2]).is_complete());
    }

    #[test]
    fn a_client_that_was_off_its_majority_for_a_moment_starts_again() {
        let renewed_at = |at, lost: &[usize]| {
            let mut introduction = after(true, &[OPEN; 3]);
            lost.iter().for_each(|node| introduction.note_loss(*node));
            (0..2).for_each(|node| introduction.note(node, OPEN, second(at), second(at)));
            introduction.is_complete()
        };
        assert!(renewed_at(30, &[0]));
        assert!(!renewed_at(31, &[]));
        assert!(!renewed_at(2, &[1, 2]));
    }

    #[test]
    fn an_idle_client_vouches_again_once_all_nodes_have_answered_its_probes() {
        let mut introduction = after(true, &[OPEN; 3]);
        (0..3).for_each(|node| introduction.note(node, OPEN, second(99), second(99)));
        assert_eq!(introduction.challenge(0, second(99)), Some(7));
    }

    #[test]
    fn only_a_client_that_has_met_all_nodes_answers_a_challenge_and_only_a_recent_one() {
        assert_eq!(after(false, &[OPEN; 3]).challenge(0, second(2)), None);
        assert_eq!(after(true, &[OPEN; 2]).challenge(0, second(2)), None);
        let mut introduction = after(true, &[OPEN; 3]);
        (0..2).for_each(|node| introduction.note(node, OPEN, second(20), second(20)));
        introduction.note_failure(1);
        let at = |now| [0, 1, 2].map(|node| introduction.challenge(node, second(now)));
        assert_eq!(at(30), [Some(7), None, Some(7)]);
        assert_eq!(at(31), [Some(7), None, None]);
    }
}

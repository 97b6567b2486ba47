//! One question to all nodes, and their answers as they come. Only the votes of members count, one
//! for each seat.

use crate::proto::Moment;
use crate::proto::membership::{Electorate, Voter};
use crate::proto::quorum::{self, Quorum, Renewal, set_of};
use crate::resp::NodeError;
use crate::script::{Answer, Op};
use crate::sync::Lock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Waker};

pub(crate) struct Round {
    /// A moment before the first send.
    pub(crate) started: Moment,
    /// Whether its op has left for any node.
    sent: AtomicBool,
    state: Lock<State>,
}

/// A round as it stands.
#[derive(Clone, Copy)]
pub(crate) struct Votes<'a> {
    pub(crate) answers: &'a [Answer],
    pub(crate) quorum: Quorum,
    /// The nodes that have published a wake-up or a grant for this take, as a bit mask.
    pub(crate) woken: u64,
    electorate: Option<&'a Arc<Electorate>>,
}

struct State {
    answers: Vec<Answer>,
    quorum: Quorum,
    woken: u64,
    /// Who gave each vote, by the node's index.
    voters: Vec<(usize, Voter)>,
    /// The members against which `voters` were last checked.
    electorate: Option<Arc<Electorate>>,
    /// How many more answers must come before the outcome can be certain. The task that waits is
    /// not woken until then.
    awaited: usize,
    waker: Option<Waker>,
    repair: Option<Op>,
    /// The permit that a semaphore's take has won.
    permit: Option<u16>,
}

impl Votes<'_> {
    pub(crate) fn having(self, test: impl Fn(&Answer) -> bool) -> u64 {
        set_of(self.answers.iter().map(test))
    }

    pub(crate) fn are_complete(self) -> bool {
        !self.answers.iter().any(Answer::is_pending)
    }

    /// Whether the votes of both rounds were counted among the same members, so that they add up.
    pub(crate) fn is_comparable_to(self, other: Votes<'_>) -> bool {
        self.electorate.zip(other.electorate).is_none_or(|(own, other)| own == other)
    }

    /// Whether a quorum has done as asked.
    pub(crate) fn is_acknowledged(self) -> bool {
        self.quorum.is_met_by(self.having(|it| matches!(it, Answer::Done)))
    }

    /// The outcome of a renewal, once it is certain.
    pub(crate) fn renewal(self) -> Option<Renewal> {
        let outcome = quorum::renewal(self.quorum, self.answers.iter().map(Answer::vote));
        (outcome != Renewal::Pending).then_some(outcome)
    }
}

impl State {
    fn votes(&self) -> Votes<'_> {
        Votes {
            answers: &self.answers,
            quorum: self.quorum,
            woken: self.woken,
            electorate: self.electorate.as_ref(),
        }
    }

    /// Whether this vote counts. If `electorate` has changed since the last vote, the earlier votes
    /// are checked again, and those that no longer count become failures.
    fn admits(&mut self, node: usize, voter: Voter, electorate: &Arc<Electorate>) -> bool {
        if !self.electorate.as_ref().is_some_and(|it| Arc::ptr_eq(it, electorate)) {
            self.awaited = if self.quorum == electorate.quorum && self.voters.is_empty() {
                self.awaited
            } else {
                0
            };
            (self.electorate, self.quorum) = (Some(electorate.clone()), electorate.quorum);
            for (node, _) in self.voters.extract_if(.., |(_, voter)| !electorate.admits(voter)) {
                self.answers.get_mut(node).into_iter().for_each(|it| *it = disowned());
            }
        }
        let has_voted =
            self.voters.iter().any(|(other, it)| *other != node && it.seat == voter.seat);
        let counts = electorate.admits(&voter) && !has_voted;
        if counts {
            self.voters.reserve_exact(self.answers.len().saturating_sub(self.voters.len()));
            self.voters.push((node, voter));
        }
        counts
    }
}

fn disowned() -> Answer {
    Answer::Failed(NodeError::passing(
        "gave a vote that does not count, as the members are changing",
    ))
}

impl Round {
    pub(super) fn new(nodes: usize, quorum: Quorum, started: Moment) -> Arc<Self> {
        let state = State {
            answers: vec![Answer::Pending; nodes],
            // No outcome is certain before a quorum has answered, or too many have failed for one.
            awaited: quorum.needed().min((nodes + 1).saturating_sub(quorum.needed())),
            quorum,
            woken: 0,
            voters: Vec::new(),
            electorate: None,
            waker: None,
            repair: None,
            permit: None,
        };
        Arc::new(Self { started, sent: false.into(), state: Lock::new(state) })
    }

    pub(crate) fn wake_at_each_answer(&self) {
        self.state.lock().awaited = 0;
    }

    pub(super) fn set_sent(&self) {
        // Reading first spares all nodes but the first an atomic write.
        if !self.is_sent() {
            self.sent.store(true, SeqCst);
        }
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.sent.load(SeqCst)
    }

    /// Records an answer. A vote comes with its voter, and with the members as the client knows
    /// them after reading that reply. Returns the repair to send, if the node turns out to need
    /// one.
    pub(super) fn answer(
        &self,
        node: usize,
        mut answer: Answer,
        vote: Option<(Voter, &Arc<Electorate>)>,
    ) -> Option<Op> {
        let mut state = self.state.lock();
        // One script call can refuse a waiter and then grant it the lock. The published grant
        // arrives before the call's reply, and the refusal in that reply must not overwrite it.
        if state.woken & 1 << node != 0 && state.answers.get(node)?.is_grant() {
            return None;
        }
        if vote.is_some_and(|(voter, electorate)| !state.admits(node, voter, electorate)) {
            answer = disowned();
        }
        state.permit.inspect(|won| settle(&mut answer, *won));
        let repair = if matches!(answer, Answer::Free) { state.repair.clone() } else { None };
        *state.answers.get_mut(node)? = answer;
        state.awaited = state.awaited.saturating_sub(1);
        let waker = if state.awaited == 0 { state.waker.take() } else { None };
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        repair
    }

    /// Notes that the nodes in this bit mask have published a wake-up or a grant, and wakes the
    /// waiter.
    pub(super) fn wake(&self, nodes: u64) {
        let mut state = self.state.lock();
        state.woken |= nodes;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(Votes<'_>) -> T) -> T {
        read(self.state.lock().votes())
    }

    pub(crate) fn answers(&self) -> Vec<Answer> {
        self.read(|votes| votes.answers.to_vec())
    }

    /// Waits until `decide` gives an outcome.
    pub(crate) fn until<T>(
        &self,
        mut decide: impl FnMut(Votes<'_>) -> Option<T>,
    ) -> impl Future<Output = T> {
        std::future::poll_fn(move |cx| {
            let mut state = self.state.lock();
            decide(state.votes()).map(Poll::Ready).unwrap_or_else(|| {
                state.waker = Some(cx.waker().clone());
                Poll::Pending
            })
        })
    }

    pub(crate) async fn all_answers(&self) -> Vec<Answer> {
        self.until(|votes| votes.are_complete().then(|| votes.answers.to_vec())).await
    }

    /// Waits until a quorum has done as asked, or all have answered. Returns whether it has.
    pub(crate) async fn acknowledged(&self) -> bool {
        self.until(|it| (it.is_acknowledged() || it.are_complete()).then(|| it.is_acknowledged()))
            .await
    }

    /// Fixes the permit that a semaphore's attempt has `won`. Grants of that permit become votes.
    /// Other grants and final refusals become `Answer::Free`, so that those nodes are repaired.
    pub(crate) fn settle_on(&self, won: u16) {
        let mut state = self.state.lock();
        state.permit = Some(won);
        state.answers.iter_mut().for_each(|answer| settle(answer, won));
    }

    /// Has `repair` sent to each node that answers `Answer::Free` from now on. Returns the nodes
    /// that already have, to which the caller must send it.
    pub(super) fn repair_late_answers(&self, repair: Op) -> Vec<usize> {
        let mut state = self.state.lock();
        state.repair = Some(repair);
        let answers = state.answers.iter().enumerate();
        answers.filter(|(_, answer)| matches!(answer, Answer::Free)).map(|(node, _)| node).collect()
    }
}

fn settle(answer: &mut Answer, won: u16) {
    match *answer {
        Answer::Permit { number, offer } if number == won => *answer = Answer::Granted(offer),
        Answer::Permit { .. } | Answer::Refused(_) if !answer.stands() => *answer = Answer::Free,
        _ => {}
    }
}

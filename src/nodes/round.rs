//! One question to all nodes, and their answers as they come.

use super::identity::Identity;
use crate::proto::Moment;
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

struct State {
    answers: Vec<Answer>,
    /// The servers that have answered.
    voters: Vec<Identity>,
    /// How many more answers must come before the outcome can be certain.
    awaited: usize,
    waker: Option<Waker>,
    heal: Option<Op>,
    /// The permit that a semaphore's take has won.
    permit: Option<u16>,
}

impl Round {
    /// The reader is not woken for fewer than `awaited` answers.
    pub(crate) fn new(nodes: usize, awaited: usize, started: Moment) -> Arc<Self> {
        let (answers, voters) = (vec![Answer::Pending; nodes], Vec::new());
        let state =
            Lock::new(State { answers, voters, awaited, waker: None, heal: None, permit: None });
        Arc::new(Self { started, sent: false.into(), state })
    }

    pub(super) fn set_sent(&self) {
        // Only the first node pays for the store.
        if !self.is_sent() {
            self.sent.store(true, SeqCst);
        }
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.sent.load(SeqCst)
    }

    /// Records an answer, given by the server `voter` if it is a vote.
    /// Returns the heal to send, if the node turns out to need one.
    pub(crate) fn answer(
        &self,
        node: usize,
        mut answer: Answer,
        voter: Option<Identity>,
    ) -> Option<Op> {
        let mut state = self.state.lock();
        if let Some(voter) = voter {
            // The handshake finds twins that are connected at once. This catches an address that
            // connects, or moves to another's server, within the round.
            if state.voters.iter().any(|earlier| earlier.is_same_server(&voter)) {
                answer = Answer::Failed(NodeError::passing(
                    "is the same server as one that has voted; list each server once",
                ));
            }
            // A release has no voters, so its round needs no room for them.
            let room = state.answers.len().saturating_sub(state.voters.len());
            state.voters.reserve_exact(room);
            state.voters.push(voter);
        }
        state.permit.inspect(|won| settle(&mut answer, *won));
        let heal = if matches!(answer, Answer::Free) { state.heal.clone() } else { None };
        *state.answers.get_mut(node)? = answer;
        state.awaited = state.awaited.saturating_sub(1);
        let waker = if state.awaited == 0 { state.waker.take() } else { None };
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        heal
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&[Answer]) -> T) -> T {
        read(&self.state.lock().answers)
    }

    /// Waits until `decide` gives an outcome. It must give one once no answer is pending.
    pub(crate) fn until<T>(
        &self,
        mut decide: impl FnMut(&[Answer]) -> Option<T>,
    ) -> impl Future<Output = T> {
        std::future::poll_fn(move |cx| {
            let mut state = self.state.lock();
            decide(&state.answers).map(Poll::Ready).unwrap_or_else(|| {
                state.waker = Some(cx.waker().clone());
                Poll::Pending
            })
        })
    }

    pub(crate) async fn all_answers(&self) -> Vec<Answer> {
        self.until(|answers| (!answers.iter().any(Answer::is_pending)).then(|| answers.to_vec()))
            .await
    }

    /// From now on, the answers to a semaphore's take are about the permit that it has `won`.
    pub(crate) fn settle_on(&self, won: u16) {
        let mut state = self.state.lock();
        state.permit = Some(won);
        state.answers.iter_mut().for_each(|answer| settle(answer, won));
    }

    /// Has `heal` sent to each node that answers *free* from now on. Returns those that already have.
    pub(crate) fn heal_late_answers(&self, heal: Op) -> Vec<usize> {
        let mut state = self.state.lock();
        state.heal = Some(heal);
        let answers = state.answers.iter().enumerate();
        answers.filter(|(_, answer)| matches!(answer, Answer::Free)).map(|(node, _)| node).collect()
    }
}

fn settle(answer: &mut Answer, won: u16) {
    match *answer {
        Answer::Permit { number, offer } if number == won => *answer = Answer::Granted(offer),
        Answer::Permit { .. } | Answer::Refused(_) => *answer = Answer::Free,
        _ => {}
    }
}

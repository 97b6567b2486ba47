//! One attempt: ask all nodes for the keys, tally their votes, and settle the token.

use super::admission::{Admission, Admitted};
use super::permits;
use crate::engine::errors;
use crate::engine::hold::state::Grant;
use crate::error::{Error, ErrorKind, Result};
use crate::host::before;
use crate::lease::Lease;
use crate::nodes::{Listener, Nodes, Round, Votes};
use crate::observe;
use crate::proto::quorum::{self, Acquire, Renewal, Vote};
use crate::proto::retry::{AttemptError, Busy, Retries};
use crate::proto::token;
use crate::proto::waiting::QueueEntry;
use crate::script::{Answer, LockSpec, Mode, Op, Ownership, Renewing};
use crate::token::FencingToken;
use std::sync::Arc;
use std::time::Duration;

/// What an attempt asks for.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) spec: &'a Arc<LockSpec>,
    pub(super) ttl: Duration,
    /// As in [`Op::Take`].
    pub(super) start: u16,
    pub(super) waits: Option<(QueueEntry, Duration)>,
    /// The hand-off whose keys it takes over, instead of free ones.
    pub(super) handoff: Option<&'a Arc<Ownership>>,
}

/// An attempt that has been sent. Dropping it releases, unless it has become a hold.
pub(in crate::engine) struct Attempt {
    pub(super) round: Arc<Round>,
    /// While this lives, the wake-ups and grants that nodes publish for a waiter reach `round`.
    pub(super) listener: Option<Arc<Listener>>,
    ownership: Arc<Ownership>,
    /// The waiter's entry in the nodes' queues. A node that grants removes it, so if the attempt
    /// fails, the release puts it back.
    entry: Option<QueueEntry>,
    ttl: Duration,
    /// Whether dropping the attempt gives the lock back to the hand-off, instead of freeing it.
    pub(super) undoes: bool,
    /// Dropped only after the release is queued, so that a shutdown, which waits for this, sends
    /// it.
    admitted: Admitted,
}

/// A quorum's grant, with a valid token.
pub(super) struct Won {
    pub(super) attempt: Attempt,
    token: FencingToken,
}

/// The tally of a take.
pub(super) fn outcome(votes: Votes<'_>) -> Acquire {
    quorum::acquire(votes.quorum, permits::as_votes(votes.answers).iter().map(Answer::vote))
}

impl Attempt {
    /// `round` must be new. The hold's validity counts from its start.
    pub(super) fn send(
        nodes: &Nodes,
        round: Arc<Round>,
        request: Request<'_>,
        admitted: Admitted,
    ) -> Self {
        let Request { spec, ttl, start, waits, handoff } = request;
        let ownership = Arc::new(nodes.new_ownership(spec.clone()));
        let proposal = nodes.proposal(round.started);
        let op = match handoff {
            Some(handoff) => {
                ownership.former.get_or_init(|| handoff.clone());
                Op::Transfer { ownership: ownership.clone(), ttl, proposal: Some(proposal) }
            }
            None => Op::Take { ownership: ownership.clone(), ttl, proposal, start, waits },
        };
        let listener = waits.map(|_| nodes.listen(&ownership, &round).into());
        nodes.broadcast(&op, Some(&round));
        let (entry, undoes) = (waits.map(|(entry, _)| entry), handoff.is_some());
        Self { round, listener, ownership, entry, ttl, undoes, admitted }
    }

    /// Waits for the nodes' first answers. `Ok` means that a quorum has granted.
    pub(super) async fn tally(
        &mut self,
        nodes: &Nodes,
        retries: Retries,
    ) -> Result<(), AttemptError> {
        let round = &*self.round;
        let past = |open| round.until(move |votes| Some(outcome(votes)).filter(|it| *it != open));
        let mut result = past(Acquire::Pending).await;
        let contested = result == Acquire::Contested;
        if contested {
            let now = nodes.now();
            let grace = retries.grace(now - round.started, nodes.config.node_timeout);
            let decided = before(&*nodes.host, now + grace, past(Acquire::Contested)).await;
            result = decided.unwrap_or_else(|| round.read(outcome));
        }
        self.admitted.measured(round.started, result != Acquire::NoQuorum);
        if result == Acquire::Won {
            return Ok(());
        }
        let (answers, quorum) =
            round.read(|it| (permits::as_votes(it.answers).into_owned(), it.quorum));
        if matches!(result, Acquire::NoQuorum | Acquire::Pending) {
            return Err(errors::no_quorum(nodes, &self.ownership.spec, &answers).into());
        }
        let votes: Vec<_> = answers.iter().map(|it| (it.vote(), it.refusal())).collect();
        let mut busy = Busy::of(quorum, &votes, contested, round.started, nodes.now());
        busy.holder = answers.iter().find_map(|answer| match answer {
            Answer::Refused(refused) if Some(refused.0.holder) == busy.rival() => {
                Some(refused.1.clone()? as _)
            }
            _ => None,
        });
        if self.undoes && self.ownership.spec.mode == Mode::Shared {
            // Several processes may be resuming this reader's hand-off at once. A refusal does not
            // name the reader that got it, so several rivals can look like one that has a quorum.
            // If any node granted, retry as after a split vote.
            votes.iter().any(|(vote, _)| *vote == Vote::Yes).then(|| busy.take_for_a_split());
        } else {
            // If a quorum no longer has the hand-off, nobody can resume it. So the nodes that
            // granted should free the lock, and not restore the hand-off.
            self.undoes &= busy.split;
        }
        Err(AttemptError::Busy(busy))
    }

    /// Settles the token of an attempt that a quorum has granted. Unless a quorum has made the
    /// highest offer, that takes a second round, which raises the nodes' counters to it.
    pub(super) async fn win(self, nodes: &Nodes) -> Result<Won> {
        let Self { ownership, round: takes, ttl, .. } = &self;
        permits::settle(ownership, takes);
        let (token, agreed) =
            takes.read(|it| token::choose(it.quorum, it.answers.iter().map(Answer::offer)));
        if !agreed {
            observe::token_raised();
            // Nodes that offered the token are asked too: they cost little, and keep this simple.
            let raise = Op::Renew {
                ownership: ownership.clone(),
                ttl: *ttl,
                how: Renewing::Confirm(token),
            };
            let raises = nodes.ask(&raise, nodes.now());
            raises.wake_at_each_answer();
            // A node answers in order, so its offer is in by the time that its raise is.
            let tally = |raised: Votes<'_>, taken: Votes<'_>| {
                let vote = |(take, raise): (&Answer, &Answer)| {
                    token::vote(token, take.offer(), raise.vote())
                };
                match raised.is_comparable_to(taken) {
                    true => quorum::renewal(
                        taken.quorum,
                        taken.answers.iter().zip(raised.answers).map(vote),
                    ),
                    false => Renewal::Failed,
                }
            };
            let settled = raises.until(|raised| {
                Some(takes.read(|taken| tally(raised, taken))).filter(|it| *it != Renewal::Pending)
            });
            if settled.await != Renewal::Kept {
                return Err(errors::no_quorum(nodes, &ownership.spec, &raises.answers()));
            }
        }
        let token = FencingToken::try_from(token)
            .map_err(|it| Error::new(ErrorKind::Unavailable, it.to_string()))?;
        Ok(Won { attempt: self, token })
    }
}

/// Releases on every node that was asked, silent ones too.
impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.ownership.remove_user() {
            return;
        }
        let admission @ Admission { nodes, .. } = self.admitted.admission();
        // The waiter of a client that has closed will not try again, so it leaves the queue.
        let leaves = |entry: QueueEntry| QueueEntry::removal(entry.waiter);
        let entry =
            self.entry.map(|entry| if admission.is_closed() { leaves(entry) } else { entry });
        let (ownership, expires) = (self.ownership.clone(), nodes.now() + self.ttl * 2);
        nodes.release(&Op::Release { ownership, entry, undoes: self.undoes, expires });
    }
}

impl Won {
    pub(super) fn grant(&self, lease: Lease) -> Grant {
        let Attempt { ownership, entry, round, listener, .. } = &self.attempt;
        Grant {
            ownership: ownership.clone(),
            token: self.token,
            waiter: entry.map(|entry| entry.waiter),
            lease,
            sent: round.started,
            _listener: listener.clone(),
        }
    }

    /// Once a permit has become a hold, repairs the nodes that did not grant that permit. One that
    /// granted another would otherwise keep that other permit from use.
    pub(super) fn repair_permit(&self, nodes: &Nodes) {
        let Attempt { ownership, round, ttl, .. } = &self.attempt;
        if ownership.permit.get().is_some() {
            let how = Renewing::Repair(self.token.into());
            nodes.repair(round, &Op::Renew { ownership: ownership.clone(), ttl: *ttl, how });
        }
    }
}

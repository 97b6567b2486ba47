//! One attempt: take the key on all nodes, tally, and settle the token.

use super::admission::{Admission, Admitted};
use super::hold::Grant;
use super::{errors, permits};
use crate::error::{Error, ErrorKind, Result};
use crate::host::before;
use crate::lease::Lease;
use crate::nodes::{Nodes, Round};
use crate::observe;
use crate::proto::quorum::{Acquire, Renewal};
use crate::proto::retry::{AttemptError, Enqueue, Look, Retries};
use crate::proto::token;
use crate::script::{Answer, LockSpec, Op, Ownership, QueueEntry};
use crate::token::FencingToken;
use std::sync::Arc;
use std::time::Duration;

/// An attempt that has been let in.
pub(super) struct Attempt<'a> {
    pub(super) spec: &'a Arc<LockSpec>,
    pub(super) ttl: Duration,
    pub(super) entry: Option<QueueEntry>,
    pub(super) look: Look,
    pub(super) retries: Retries,
    pub(super) admitted: Admitted,
}

/// A quorum's grant, with a valid token. Dropping it releases, unless it has become a hold.
pub(super) struct Won {
    rollback: RollbackGuard,
    token: FencingToken,
    proposal: u64,
    takes: Arc<Round>,
}

impl Won {
    pub(super) fn grant(&self, lease: Lease) -> Grant {
        Grant {
            ownership: self.rollback.ownership.clone(),
            token: self.token,
            marks_may_lag: u64::from(self.token) != self.proposal,
            was_queued: self.rollback.entry.is_some(),
            lease,
            sent: self.takes.started,
        }
    }

    /// For a permit that has become a hold. A node that gave it another permit, or kept its entry
    /// in the queue, would keep that permit from use.
    pub(super) fn heal_permit(&self, nodes: &Nodes) {
        let RollbackGuard { ownership, entry, ttl, .. } = &self.rollback;
        if ownership.permit.get().is_some() {
            let entry = entry.map(|entry| QueueEntry { ticket: None, ..entry });
            let (ownership, token) = (ownership.clone(), self.token.into());
            nodes.heal(&self.takes, &Op::Heal { ownership, ttl: *ttl, token, entry });
        }
    }
}

impl Attempt<'_> {
    /// `started` is shown the round as soon as there is one.
    pub(super) async fn run(
        self,
        nodes: &Nodes,
        started: impl FnOnce(&Arc<Round>),
    ) -> Result<Won, AttemptError> {
        let Self { spec, ttl, entry, look, retries, admitted } = self;
        let ownership = nodes.new_ownership(spec.clone());
        let sent = nodes.now();
        let proposal = nodes.table.proposal(sent);
        let mut rollback = RollbackGuard {
            ownership: ownership.clone(),
            entry: entry.filter(|_| look.enqueue != Enqueue::No),
            ttl,
            admitted,
        };
        let round = nodes.ask(&Op::Take { ownership, ttl, proposal, entry, look }, sent);
        started(&round);
        let outcome = tally(nodes, spec, &round, &retries).await;
        let answered = !matches!(outcome, Err(AttemptError::Failed(_)));
        rollback.admitted.measured(sent, answered);
        outcome?;
        permits::settle(&rollback.ownership, &round);
        let token = settle_token(nodes, &rollback.ownership, &round).await?;
        Ok(Won { rollback, token, proposal, takes: round })
    }
}

async fn tally(
    nodes: &Nodes,
    spec: &LockSpec,
    round: &Round,
    retries: &Retries,
) -> Result<(), AttemptError> {
    let outcome = |answers: &[Answer]| nodes.tally_take(&permits::as_votes(answers));
    let past = |open| round.until(move |answers| Some(outcome(answers)).filter(|it| *it != open));
    let mut result = past(Acquire::Pending).await;
    let contested = result == Acquire::Contested;
    if contested {
        let now = nodes.now();
        let grace = retries.grace(now - round.started, nodes.config.node_timeout);
        let decided = before(&*nodes.host, now + grace, past(Acquire::Contested)).await;
        result = decided.unwrap_or_else(|| round.read(outcome));
    }
    if result == Acquire::Won {
        return Ok(());
    }
    let answers = round.read(|answers| permits::as_votes(answers).into_owned());
    if result == Acquire::NoQuorum {
        return Err(errors::no_quorum(nodes, spec, &answers).into());
    }
    Err(AttemptError::Busy(nodes.busy(&answers, contested, round.started)))
}

/// Takes one round trip more if no quorum made the same offer.
pub(super) async fn settle_token(
    nodes: &Nodes,
    ownership: &Arc<Ownership>,
    takes: &Round,
) -> Result<FencingToken> {
    let (token, agreed) = takes.read(|answers| nodes.choose_token(answers));
    if !agreed {
        observe::token_raised();
        // Nodes that offered the token are asked too: they cost little, and keep this simple.
        let raises = Round::new(nodes.count(), 1, nodes.now());
        nodes.broadcast(&Op::Raise { ownership: ownership.clone(), token }, Some(&raises));
        // A node answers in order, so its offer is in by the time that its raise is.
        let tally = |raised: &[Answer]| {
            let vote =
                |(take, raise): (&Answer, &Answer)| token::vote(token, take.offer(), raise.vote());
            takes.read(|taken| nodes.tally_renewal(taken.iter().zip(raised).map(vote)))
        };
        let settled =
            raises.until(|raised| Some(tally(raised)).filter(|it| *it != Renewal::Pending));
        if settled.await != Renewal::Kept {
            return Err(errors::no_quorum(
                nodes,
                &ownership.spec,
                &raises.read(<[Answer]>::to_vec),
            ));
        }
    }
    FencingToken::try_from(token).map_err(|it| Error::new(ErrorKind::Unavailable, it.to_string()))
}

/// Releases on every node that was asked, silent ones too, unless a hold has the keys by then.
struct RollbackGuard {
    ownership: Arc<Ownership>,
    /// The waiter's entry. A node that granted has taken it out of its queue, and must put it back.
    entry: Option<QueueEntry>,
    ttl: Duration,
    /// Given back only after the release is queued, since a shutdown waits for it.
    admitted: Admitted,
}

impl Drop for RollbackGuard {
    fn drop(&mut self) {
        if !self.ownership.remove_user() {
            return;
        }
        let admission @ Admission { nodes, .. } = self.admitted.admission();
        let (entry, partial) = match self.entry {
            // The waiter of a client that has closed will not try again. So it leaves the queue,
            // and wakes the next one as a holder would.
            Some(entry) if admission.is_closed() => {
                (Some(QueueEntry { ticket: None, ..entry }), false)
            }
            entry => (entry, true),
        };
        let expires = nodes.now() + self.ttl;
        let ownership = self.ownership.clone();
        let release = Op::Release { ownership, token: None, entry, partial, expires };
        nodes.release(&release, None);
    }
}

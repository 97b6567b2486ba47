//! One caller's attempts: finding a quorum to ask, being let in, and making a hold of a grant.

use super::attempt::{Attempt, Won};
use super::discovery::Searches;
use super::hold::Hold;
use super::queues::Waiter;
use super::readers::RoundSlot;
use super::{Engine, errors, permits};
use crate::host::before;
use crate::lease::Lease;
use crate::nodes::Round;
use crate::proto::Moment;
use crate::proto::retry::{AttemptError, Look, Retries};
use crate::proto::validity::Validity;
use crate::proto::waiting::Turn;
use crate::script::{LockSpec, Mode};
use std::sync::Arc;
use std::time::Duration;

pub(super) struct Attempts<'a> {
    engine: &'a Engine,
    spec: &'a Arc<LockSpec>,
    lease: Lease,
    searches: Searches,
    pub(super) retries: Retries,
    /// How long an attempt may wait to be let in.
    pub(super) admission_limit: Duration,
    /// The latest round: its own, or else that of its group of readers.
    round: Option<Arc<Round>>,
    group_round: Option<RoundSlot>,
    /// Where to look for a permit next, after the nodes have granted different ones.
    next_permit: Option<u16>,
    /// Until when the nodes are spared the next attempt, after some that timed out.
    /// It ends early if a quorum answers its probes promptly.
    respite: Option<Moment>,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(engine: &'a Engine, spec: &'a Arc<LockSpec>, lease: Lease) -> Self {
        let (retries, admission_limit) = (Retries::default(), Duration::MAX);
        Self {
            engine,
            spec,
            lease,
            searches: Searches::default(),
            retries,
            admission_limit,
            round: None,
            group_round: None,
            next_permit: None,
            respite: None,
        }
    }

    /// For the error, if the caller's time runs out in it.
    pub(super) fn round(&self) -> Option<&Arc<Round>> {
        self.round.as_ref().or_else(|| self.group_round.as_ref()?.get())
    }

    /// Makes an attempt: with the ticket of a waiter whose turn it is, or else behind all waiters.
    pub(super) async fn make(
        &mut self,
        turn: Option<(&Waiter<'_>, Turn)>,
    ) -> Result<Arc<Hold>, AttemptError> {
        let Engine { nodes, admission, discovery, .. } = self.engine;
        if let Some(end) = self.respite.take() {
            let caught_up = || nodes.table.prompt(nodes.config.node_timeout / 4) >= nodes.quorum();
            let over = nodes.table.until(move || caught_up() || admission.is_closed());
            Box::pin(before(&*nodes.host, end, over)).await;
        }
        loop {
            if !nodes.agreement.is_introduced() {
                Box::pin(discovery.introduce(0, || admission.is_closed())).await;
            }
            if admission.is_closed() {
                return Err(errors::closed(self.spec).into());
            }
            if nodes.are_ready() {
                let error = match self.take(turn).await {
                    Ok(hold) => return Ok(hold),
                    Err(error) => error,
                };
                self.retries.failed(&error, self.spec.names.len());
                let (AttemptError::Failed(_), Some(round)) = (&error, self.round()) else {
                    return Err(error);
                };
                if nodes.now() - round.started >= nodes.config.node_timeout {
                    self.respite = Some(nodes.now() + self.retries.timed_out(|| nodes.random()));
                    return Err(error);
                }
                if !self.searches.are_left() {
                    return Err(error);
                }
            } else if !self.searches.may_find_more() {
                return Err(errors::not_ready(nodes, self.spec).into());
            }
            self.searches.run(discovery, || admission.is_closed()).await;
        }
    }

    async fn take(&mut self, turn: Option<(&Waiter<'_>, Turn)>) -> Result<Arc<Hold>, AttemptError> {
        let (engine, spec, ttl) = (self.engine, self.spec, self.lease.ttl);
        (self.round, self.group_round) = (None, None);
        if turn.is_none() && spec.mode == Mode::Shared {
            let (group, round) = engine.readers.join(spec, ttl, self.admission_limit, self.retries);
            self.group_round = Some(round);
            return self.hold(&*group.await?);
        }
        // A waiter's looks are few already, and a late one would leave the lock idle.
        let admitted = engine.admission.admit(spec, self.admission_limit, turn.is_none()).await?;
        let entry = turn.map(|(waiter, _)| waiter.entry());
        let mut look = match turn {
            Some((_, Turn::Head)) => self.retries.look(engine.nodes.now()),
            _ => Look::default(),
        };
        if let Mode::Permits(count) = spec.mode {
            // Callers who are not in the queue yet spread out, so that they seldom want the same one.
            let random = || (engine.nodes.random() % u64::from(count)) as u16;
            let freed = turn.and_then(|(waiter, _)| waiter.take_freed_permit());
            let is_new = || turn.is_none_or(|(waiter, _)| waiter.last_error().is_none());
            let wanted = self.next_permit.or(freed.filter(|it| *it < count));
            look.first_permit = wanted.or_else(|| is_new().then(random));
        }
        let attempt = Attempt { spec, ttl, entry, look, retries: self.retries, admitted };
        let won = attempt.run(&engine.nodes, |round| self.round = Some(round.clone())).await;
        if let (Err(_), Mode::Permits(count), Some(round)) = (&won, spec.mode, &self.round) {
            let start = look.first_permit.unwrap_or(0);
            self.next_permit =
                round.read(|answers| permits::next_start(&engine.nodes, answers, start, count));
        }
        let won = won?;
        self.hold(&won).inspect(|_| won.heal_permit(&engine.nodes))
    }

    /// Checks validity, after the last wait.
    fn hold(&self, won: &Won) -> Result<Arc<Hold>, AttemptError> {
        let (nodes, grant) = (&self.engine.nodes, won.grant(self.lease));
        let sent = grant.sent;
        let validity =
            Validity::new(sent, nodes.config.drift.usable(self.lease.ttl), self.lease.max_hold);
        let now = nodes.now();
        if !validity.covers(now) {
            return Err(errors::too_late(self.spec, now - sent).into());
        }
        Ok(self.engine.holds.register(grant, validity).ok_or_else(|| errors::closed(self.spec))?)
    }
}

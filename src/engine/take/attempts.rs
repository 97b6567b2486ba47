//! One caller's attempts: finding a quorum to ask, being let in, and making a hold of a grant.

use super::attempt::{Attempt, Request, Won};
use super::permits;
use super::queues::Waiter;
use super::readers::RoundSlot;
use crate::engine::errors;
use crate::engine::hold::state::Hold;
use crate::engine::members::discovery::Searches;
use crate::engine::parts::Engine;
use crate::error::{Error, LossReason};
use crate::lease::Lease;
use crate::nodes::{Listener, Role, Round};
use crate::proto::Moment;
use crate::proto::retry::{self, AttemptError, Busy, Retries};
use crate::proto::validity::Validity;
use crate::script::{LockSpec, Mode, Ownership};
use std::sync::Arc;
use std::time::Duration;

/// The least that a waiter with some grants waits for the rest.
const SHORTEST_GRACE: Duration = Duration::from_millis(10);

/// What a caller asks for.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(super) spec: &'a Arc<LockSpec>,
    pub(super) lease: Lease,
    /// The caller holds a lock already, so a drain, which waits for that, must let it have this one.
    pub(super) is_nested: bool,
    pub(super) handoff: Option<&'a Arc<Ownership>>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(spec: &'a Arc<LockSpec>, lease: Lease) -> Self {
        Self { spec, lease, is_nested: false, handoff: None }
    }
}

pub(super) struct Attempts<'a> {
    engine: &'a Engine,
    call: Call<'a>,
    searches: Searches,
    pub(super) retries: Retries,
    /// How long an attempt may wait to be let in.
    pub(super) admission_limit: Duration,
    /// The latest round: its own, or else that of its group of readers.
    round: Option<Arc<Round>>,
    group_round: Option<RoundSlot>,
    /// Keeps the wake-ups for the latest take coming.
    listener: Option<Arc<Listener>>,
    /// When a waiter that was refused polls again, unless it is woken.
    pub(super) poll_at: Moment,
    /// Whether a waiter has slept through a whole poll. The queue is then standing still, so a take
    /// that stood would gain nothing, and would let a waiter that freezes cost a lease.
    pub(super) is_idle: bool,
    /// Where to look for a permit next, after the nodes have granted different ones.
    next_permit: Option<u16>,
    /// Whether no quorum answered the latest attempt.
    has_failed: bool,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(engine: &'a Engine, call: Call<'a>) -> Self {
        engine.nodes.assume(Role::Lock);
        Self {
            engine,
            call,
            searches: Searches::default(),
            retries: Retries::default(),
            admission_limit: Duration::MAX,
            round: None,
            group_round: None,
            listener: None,
            poll_at: Moment::default(),
            is_idle: false,
            next_permit: None,
            has_failed: false,
        }
    }

    /// For the error, if the caller's time runs out in it.
    pub(super) fn round(&self) -> Option<&Arc<Round>> {
        self.round.as_ref().or_else(|| self.group_round.as_ref()?.get())
    }

    /// The round in which the nodes would wake this caller.
    pub(super) fn wake_ups(&self) -> Option<&Arc<Round>> {
        self.listener.as_ref().and(self.round.as_ref())
    }

    pub(super) fn is_closed(&self) -> bool {
        self.engine.admission.is_closed_to(self.call.is_nested)
    }

    /// Whether an attempt has any chance. A `reconfigure` has a list that differs on purpose.
    pub(super) fn is_ready(&self) -> bool {
        let (table, ttl) = (&self.engine.nodes.table, self.call.lease.ttl);
        table.is_ready(ttl)
            || self.call.spec.is_reserved() && table.allows(ttl) && table.refusal(false).is_none()
    }

    /// Makes an attempt: as a waiter whose turn it is, or else behind all waiters.
    pub(super) async fn make(
        &mut self,
        waiter: Option<&Waiter<'_>>,
    ) -> Result<Arc<Hold>, AttemptError> {
        let (Engine { nodes, discovery, .. }, spec) = (self.engine, self.call.spec);
        loop {
            if self.is_closed() {
                return Err(errors::closed(spec).into());
            }
            let began = nodes.now();
            let error = match self.is_ready() {
                true => match self.take(waiter).await {
                    Err(AttemptError::Failed(error)) => Some(error),
                    outcome => return outcome,
                },
                false => {
                    // Its runtime may have ended while this caller waited for a quorum.
                    (nodes.start_driver)();
                    None
                }
            };
            self.has_failed |= error.is_some();
            // An error with no round is the client's own, and a loss is final.
            let is_final = error
                .as_ref()
                .is_some_and(|it| self.round().is_none() || it.loss_reason().is_some());
            // The client may be new, or not know yet that the nodes are back.
            let is_found = || self.is_ready() || self.is_closed();
            if is_final || !discovery.search(&self.searches, began, is_found).await {
                return Err(error.unwrap_or_else(|| errors::not_ready(nodes, spec)).into());
            }
        }
    }

    async fn take(&mut self, waiter: Option<&Waiter<'_>>) -> Result<Arc<Hold>, AttemptError> {
        let Engine { nodes, admission, readers, holds, .. } = self.engine;
        let Call { spec, lease, is_nested, handoff } = self.call;
        (self.round, self.group_round, self.listener) = (None, None, None);
        // Readers that share an attempt share its record, which has room for only one minimum hold.
        let may_share = spec.mode == Mode::Shared && lease.min_hold.is_zero() && !is_nested;
        if may_share && waiter.is_none() && handoff.is_none() {
            let (group, round) = readers.join(spec, lease.ttl, self.admission_limit, self.retries);
            self.group_round = Some(round);
            let won = group.await.inspect_err(|error| self.note(error))?;
            return self.hold(&won);
        }
        // A waiter's polls are few already, and a late one would leave the lock idle. So they skip
        // the client's pause, unless they have gone unanswered.
        let pauses =
            std::mem::take(&mut self.has_failed) || waiter.is_none_or(|it| !it.has_waited());
        let admitted = admission.admit(spec, self.admission_limit, pauses, is_nested).await?;
        let is_subscribed = nodes.table.is_subscribed();
        let stand =
            if is_subscribed && !self.is_idle { retry::stand(lease) } else { Duration::ZERO };
        let waits = waiter.and_then(Waiter::entry).map(|entry| (entry, stand));
        // A caller looks first where its client has just made room, or else anywhere, so that
        // callers seldom want the same permit.
        let count = if let Mode::Permits(count) = spec.mode { count } else { 0 };
        let any = || holds.freed_permit(spec).unwrap_or((nodes.random() % u64::from(count)) as u16);
        let start = if count > 0 { self.next_permit.take().unwrap_or_else(any) } else { 0 };

        let round = self.round.insert(nodes.new_round(nodes.now())).clone();
        let request = Request { spec, ttl: lease.ttl, start, waits, handoff };
        let mut attempt = Attempt::send(nodes, round.clone(), request, admitted);
        self.listener = attempt.listener.clone();
        if let Err(error) = attempt.tally(nodes, self.retries).await {
            self.note(&error);
            let late_winner = match (&error, waiter) {
                (AttemptError::Busy(busy), Some(waiter)) => {
                    waiter.failed(error.clone());
                    Box::pin(self.stand(attempt, busy, waits.map(|(_, stand)| stand))).await
                }
                _ => None,
            };
            self.next_permit = round.read(|votes| permits::next_start(votes, start, count));
            if round.read(|votes| votes.having(|it| it.permit().is_some()) != 0) {
                let pause = self.retries.next_permit(|| nodes.random());
                self.poll_at = self.poll_at.min(nodes.now() + pause);
            }

            attempt = late_winner.ok_or(error)?;
        }
        let mut won = attempt.win(nodes).await?;
        let hold = self.hold(&won);
        // Nothing goes back to a hand-off once there has been a hold, or if no delivery could have one.
        won.attempt.undoes &=
            matches!(&hold, Err(AttemptError::Failed(it)) if it.loss_reason().is_none());
        hold.inspect(|_| won.repair_permit(nodes))
    }

    fn note(&mut self, error: &AttemptError) {
        if let AttemptError::Busy(busy) = error {
            self.retries.refused(busy);
        }
    }

    /// Sets the time of a waiter's next poll, and waits for a late grant if its take stands.
    async fn stand(
        &mut self,
        attempt: Attempt,
        busy: &Busy,
        stand: Option<Duration>,
    ) -> Option<Attempt> {
        let nodes = &self.engine.nodes;
        // A take without an entry has left nothing in the queues, so nobody would wake this waiter.
        self.poll_at = busy.ended;
        let stand = stand?;
        let pause = |busy: &Busy| {
            self.retries.next_poll(busy, nodes.table.is_subscribed(), || nodes.random())
        };
        let (pause, unless_split) = (pause(busy), pause(&busy.without_split()));
        self.poll_at = busy.ended + pause;
        let grace = (busy.took * 4).max(SHORTEST_GRACE);
        let end = (attempt.round.started + stand).min(busy.ended + unless_split.max(grace));
        self.engine.stands.stand(attempt, end, grace).await
    }

    /// Checks validity, after the last wait.
    fn hold(&self, won: &Won) -> Result<Arc<Hold>, AttemptError> {
        let (nodes, Call { spec, lease, is_nested, handoff }) = (&self.engine.nodes, self.call);
        let grant = won.grant(lease);
        let validity =
            Validity::new(grant.sent, nodes.config.drift.usable(lease.ttl), lease.max_hold);
        let now = nodes.now();
        match validity.covers(now) {
            true => Ok(self
                .engine
                .holds
                .register(grant, validity, is_nested)
                .ok_or_else(|| errors::closed(spec))?),
            false if handoff.is_some() && validity.is_final() => {
                Err(Error::lost(spec, LossReason::MaxHold).into())
            }
            false => Err(errors::too_late(spec, now - grant.sent).into()),
        }
    }
}

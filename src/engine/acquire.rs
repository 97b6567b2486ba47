//! Acquiring: trying once, or waiting in a queue for a while or for ever.

use super::attempts::Attempts;
use super::hold::{Hold, HoldGuard};
use super::queues::Waiter;
use super::{Engine, Handle, errors};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{before, sleep_until};
use crate::lease::Lease;
use crate::observe;
use crate::proto::Moment;
use crate::proto::retry::{AttemptError, SLOW_POLL};
use crate::proto::waiting::Turn;
use crate::script::{Answer, LockSpec, Mode};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tracing::Instrument;

#[derive(Clone, Copy, Debug)]
pub(crate) enum WaitPolicy {
    Try,
    /// `Duration::MAX` is for ever.
    For(Duration),
}

/// A busy lock is an error of the kind `Timeout`. The caller has checked the process.
pub(crate) async fn acquire(
    handle: &Arc<Handle>,
    spec: &Arc<LockSpec>,
    lease: Lease,
    policy: WaitPolicy,
) -> Result<Arc<HoldGuard>> {
    handle.config().check_lease(lease)?;
    let engine = handle.enter_own();
    let (attempts, arrived) = (Attempts::new(engine, spec, lease), engine.nodes.now());
    let mut acquisition = Acquisition { engine, spec, lease, arrived, attempts };
    let call = observe::Acquire::begin(spec, || engine.nodes.now() - arrived);
    // Pinned in place, here and in `wait`, since a future that is passed by value is copied.
    let outcome = pin!(async {
        match policy {
            WaitPolicy::For(timeout) if !timeout.is_zero() => acquisition.wait(timeout).await,
            _ => acquisition.try_briefly().await,
        }
    });
    let outcome = outcome.instrument(call.span()).await;
    let outcome = outcome.map(|hold| Arc::new(HoldGuard::new(handle.clone(), hold)));
    call.end(outcome.as_ref().map(|guard| guard.token()), matches!(policy, WaitPolicy::Try));
    outcome
}

/// One call for a lock.
struct Acquisition<'a> {
    engine: &'a Engine,
    spec: &'a Arc<LockSpec>,
    lease: Lease,
    arrived: Moment,
    attempts: Attempts<'a>,
}

impl Acquisition<'_> {
    async fn try_briefly(&mut self) -> Result<Arc<Hold>> {
        let nodes = &self.engine.nodes;
        self.attempts.admission_limit = nodes.config.node_timeout;
        loop {
            let busy = match self.attempts.make(None).await {
                Ok(hold) => return Ok(hold),
                Err(AttemptError::Failed(error)) => return Err(error),
                Err(AttemptError::Busy(busy)) => busy,
            };
            let Some(pause) = self.attempts.retries.next_try(&busy, || nodes.random()) else {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    format!("the lock {} is busy", self.spec),
                ));
            };
            sleep_until(&*nodes.host, nodes.now() + pause).await;
        }
    }

    async fn wait(&mut self, timeout: Duration) -> Result<Arc<Hold>> {
        let (nodes, spec, deadline) = (&self.engine.nodes, self.spec, self.arrived + timeout);
        let mut waiter = self.engine.queues.waiter(spec);
        let outcome = before(&*nodes.host, deadline, pin!(self.wait_as(&mut waiter))).await;
        if let Some(outcome) = outcome {
            return outcome;
        }
        Err(match (waiter.last_error(), self.attempts.round()) {
            _ if !nodes.are_ready() => errors::not_ready(nodes, spec),
            (Some(AttemptError::Busy(busy)), _) => Error::new(
                ErrorKind::Timeout,
                format!("the lock {spec} was still busy after {timeout:?}: {}", busy.advice()),
            ),
            (Some(AttemptError::Failed(error)), _) => error,
            (None, Some(round)) => errors::no_quorum(nodes, spec, &round.read(<[Answer]>::to_vec)),
            (None, None) if self.engine.admission.is_limiting() => errors::overloaded(spec),
            (None, None) => errors::not_ready(nodes, spec),
        })
    }

    async fn wait_as(&mut self, waiter: &mut Waiter<'_>) -> Result<Arc<Hold>> {
        // Those who can hold side by side form a queue only once one is refused.
        let mut error = None;
        let side_by_side = matches!(self.spec.mode, Mode::Shared | Mode::Permits(_));
        if side_by_side && !waiter.was_contended() && !waiter.is_behind_others() {
            match self.attempts.make(None).await {
                Ok(hold) => return Ok(hold),
                Err(first) => error = Some(worth_waiting(first)?),
            }
        }
        waiter.join(self.arrived, error);
        loop {
            let turn = waiter.turn().await;
            match self.attempts.make(Some((&*waiter, turn)).filter(|_| turn != Turn::First)).await {
                Ok(hold) => {
                    waiter.won(turn, self.lease.ttl.min(SLOW_POLL));
                    return Ok(hold);
                }
                Err(error) => {
                    let error = worth_waiting(error)?;
                    let pause = self.pause(turn, &error, waiter.last_error());
                    waiter.failed(turn, error, pause);
                }
            }
        }
    }

    fn pause(&self, turn: Turn, error: &AttemptError, previous: Option<AttemptError>) -> Duration {
        // A first attempt leaves no entry in the nodes' queues, so nobody would wake this waiter.
        if let (Turn::First, AttemptError::Busy(_)) = (turn, error) {
            return Duration::ZERO;
        }
        let nodes = &self.engine.nodes;
        let subscribed = nodes.table.subscribed() >= nodes.quorum();
        self.attempts.retries.next_look(error, previous.as_ref(), subscribed, || nodes.random())
    }
}

fn worth_waiting(error: AttemptError) -> Result<AttemptError> {
    match error {
        AttemptError::Failed(error) if error.kind() != ErrorKind::Unavailable => Err(error),
        error => Ok(error),
    }
}

//! Acquiring: trying once, waiting in a queue for a while or for ever, or adopting a hand-off.

use super::attempts::{Attempts, Call};
use super::obstacles::Said;
use super::queues::Waiter;
use crate::engine::driver::Handle;
use crate::engine::errors;
use crate::engine::hold::state::Hold;
use crate::engine::hold::{Detached, HoldGuard};
use crate::engine::parts::Engine;
use crate::error::{Error, ErrorKind, LossReason, Result};
use crate::host::{before, sleep_until};
use crate::observe;
use crate::proto::Moment;
use crate::proto::retry::{AttemptError, Busy, POLL};
use crate::script::{Answer, Mode, Ownership};
use futures::future::select;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tracing::Instrument;

/// An outage that ends sooner than this is not worth a waiter's warning.
const BRIEF: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(crate) enum WaitPolicy {
    Try,
    /// `Duration::MAX` is for ever.
    For(Duration),
}

/// Takes a lock. A busy lock is an error of the kind `Timeout`. The caller must have ruled out a
/// fork, with `Handle::check_process`.
pub(crate) async fn acquire(
    handle: &Arc<Handle>,
    call: Call<'_>,
    policy: WaitPolicy,
) -> Result<Arc<HoldGuard>> {
    handle.config().check_lease(call.lease)?;
    let mut acquisition = Acquisition::new(handle.enter_own(), call);
    let (nodes, arrived) = (&acquisition.engine.nodes, acquisition.arrived);
    let (observed, callers_span) =
        (observe::Acquire::begin(call.spec, || nodes.now() - arrived), tracing::Span::current());
    // Pinned in place, here and in `wait`, since a future that is passed by value is copied.
    let outcome = pin!(async {
        let waits = matches!(policy, WaitPolicy::For(timeout) if !timeout.is_zero());
        loop {
            let hold = match policy {
                WaitPolicy::For(timeout) if waits => acquisition.wait(timeout).await?,
                _ => acquisition.try_briefly().await.map_err(|error| match error {
                    AttemptError::Busy(busy) => {
                        timed_out(format!("the lock {} is busy", call.spec), &busy)
                    }
                    AttemptError::Failed(error) => error,
                })?,
            };
            acquisition.engine.obstacles.clear(&acquisition.said);
            let sent = hold.grant.sent;
            match HoldGuard::begin(handle, hold, callers_span.clone()).await {
                Err(_) if waits => {}
                guard => return guard.map_err(|_| errors::too_late(call.spec, nodes.now() - sent)),
            }
        }
    });
    let outcome = outcome.instrument(observed.span()).await;
    observed.end(outcome.as_ref().map(|guard| guard.token()), matches!(policy, WaitPolicy::Try));
    outcome
}

/// Adopts a hand-off. It works like a `try_lock`, except that the nodes move the lock from the
/// hand-off's id instead of granting a free one. The caller must have ruled out a fork.
pub(crate) async fn resume(
    handle: &Arc<Handle>,
    Detached { spec, id, lease }: &Detached,
) -> Result<Arc<HoldGuard>> {
    let observed = observe::Transfer::begin("resume");
    let outcome = async {
        handle.config().check_lease(*lease)?;
        let handoff = Arc::new(Ownership::received(spec.clone(), *id));
        let call = Call { handoff: Some(&handoff), ..Call::new(spec, *lease) };
        let mut acquisition = Acquisition::new(handle.enter_own(), call);
        match acquisition.try_briefly().await {
            Ok(hold) => HoldGuard::begin(handle, hold, tracing::Span::current()).await,
            Err(AttemptError::Failed(error)) => Err(error),
            Err(AttemptError::Busy(busy)) if busy.is_blocked => Err(Error::lost(spec, LossReason::Taken).with_message(format!(
                "the hand-off of {spec} is no longer on the nodes: another process has resumed it, or it \
                 waited for longer than its lease; take the lock again, and check whether the work was done"
            ))),
            // Too few nodes refused to show that the hand-off is gone. The silent ones may have it.
            Err(AttemptError::Busy(_)) => {
                let answers = acquisition.attempts.round().map(|round| round.answers()).unwrap_or_default();
                let lacking = |it: Answer| if it.refusal().is_some() { Answer::Other } else { it };
                let answers: Vec<_> = answers.into_iter().map(lacking).collect();
                Err(errors::no_quorum(&acquisition.engine.nodes, spec, &answers))
            }
        }
    };
    observed.end(outcome.await)
}

fn timed_out(message: String, busy: &Busy) -> Error {
    let holder = busy.holder.as_ref().map(ToString::to_string);
    Error::new(ErrorKind::Timeout, format!("{message}: {}", busy.advice())).with_holder(holder)
}

/// One call for a lock.
struct Acquisition<'a> {
    engine: &'a Engine,
    call: Call<'a>,
    arrived: Moment,
    attempts: Attempts<'a>,
    said: Said,
}

impl<'a> Acquisition<'a> {
    fn new(engine: &'a Engine, call: Call<'a>) -> Self {
        Self {
            engine,
            call,
            arrived: engine.nodes.now(),
            attempts: Attempts::new(engine, call),
            said: Said::default(),
        }
    }

    async fn try_briefly(&mut self) -> Result<Arc<Hold>, AttemptError> {
        let (Engine { nodes, obstacles, .. }, mut has_stayed) = (self.engine, false);
        self.attempts.admission_limit = nodes.config.node_timeout;
        loop {
            let error = match self.attempts.make(None).await {
                Ok(hold) => return Ok(hold),
                Err(error) => error,
            };
            if let AttemptError::Busy(busy) = &error {
                obstacles.note(&mut self.said, self.call.spec, &error);
                let Some(pause) = self.attempts.retries.next_try(busy, || nodes.random()) else {
                    return Err(error);
                };
                sleep_until(&*nodes.host, nodes.now() + pause).await;
                continue;
            }
            // A quarantine ends only by watched time. If it is over by the nodes' clocks, stay once
            // to watch the rest, or clients that each live for a moment would never see it end.
            let unwatched = nodes.table.unwatched_quarantine(nodes.now() - nodes.started);
            let may_stay =
                worth_waiting(&error).is_ok() && !std::mem::replace(&mut has_stayed, true);
            let Some(left) = unwatched.filter(|_| may_stay) else { return Err(error) };
            obstacles.note(&mut self.said, self.call.spec, &error);
            let is_over =
                nodes.table.until(|| self.attempts.is_ready() || self.attempts.is_closed());
            Box::pin(before(&*nodes.host, nodes.now() + left + nodes.config.node_timeout, is_over))
                .await;
        }
    }

    async fn wait(&mut self, timeout: Duration) -> Result<Arc<Hold>> {
        let (nodes, spec, deadline) = (&self.engine.nodes, self.call.spec, self.arrived + timeout);
        let mut waiter = self.engine.queues.waiter(spec);
        let outcome = before(&*nodes.host, deadline, pin!(self.wait_as(&mut waiter))).await;
        if let Some(outcome) = outcome {
            return outcome;
        }
        Err(match (waiter.last_error(), self.attempts.round()) {
            _ if !self.attempts.is_ready() => errors::not_ready(nodes, spec),
            (Some(AttemptError::Busy(busy)), _) => {
                timed_out(format!("the lock {spec} was still busy after {timeout:?}"), &busy)
            }
            (Some(AttemptError::Failed(error)), _) => error,
            (None, Some(round)) => errors::no_quorum(nodes, spec, &round.answers()),
            (None, None) if self.engine.admission.is_limiting() => errors::overloaded(spec),
            (None, None) => errors::not_ready(nodes, spec),
        })
    }

    async fn wait_as(&mut self, waiter: &mut Waiter<'_>) -> Result<Arc<Hold>> {
        // Readers do not block each other, so one joins the local queue only once it has been
        // refused, or other readers of this client are being refused.
        let mut first_error = None;
        if self.call.spec.mode == Mode::Shared && !waiter.is_behind_others() {
            match self.attempts.make(None).await {
                Ok(hold) => return Ok(hold),
                Err(error) => first_error = Some(worth_waiting(&error).map(|()| error)?),
            }
        }
        waiter.join(self.arrived, first_error);
        waiter.turn(|| self.attempts.is_closed()).await;
        loop {
            match self.attempts.make(Some(waiter)).await {
                Ok(hold) => {
                    waiter.won();
                    return Ok(hold);
                }
                Err(error) => {
                    worth_waiting(&error)?;
                    Box::pin(self.pause(waiter, error)).await;
                }
            }
        }
    }

    /// Sleeps until the next poll is due, or something says that it is worth making now.
    async fn pause(&mut self, waiter: &Waiter<'_>, error: AttemptError) {
        let Engine { nodes, obstacles, .. } = self.engine;
        let is_busy = matches!(error, AttemptError::Busy(_));
        if is_busy || nodes.now() - self.arrived >= BRIEF {
            obstacles.note(&mut self.said, self.call.spec, &error);
        }
        let (starts, was_ready) = (nodes.table.starts(), self.attempts.is_ready());
        let news = async {
            match self.attempts.wake_ups().filter(|_| is_busy) {
                Some(round) => round.until(|votes| (votes.woken != 0).then_some(())).await,
                None => {
                    nodes
                        .table
                        .until(|| {
                            nodes.table.starts() != starts || self.attempts.is_ready() != was_ready
                        })
                        .await
                }
            }
        };
        let due = if is_busy { self.attempts.poll_at } else { nodes.now() + POLL };
        let is_long = matches!(&error, AttemptError::Busy(busy) if due - busy.ended >= POLL);
        if !is_busy {
            waiter.failed(error);
        }
        let is_woken =
            before(&*nodes.host, due, select(pin!(news), pin!(waiter.nudged()))).await.is_some();
        self.attempts.is_idle = is_long && !is_woken;
    }
}

fn worth_waiting(error: &AttemptError) -> Result<()> {
    match error {
        AttemptError::Failed(error) if error.kind() != ErrorKind::Unavailable => Err(error.clone()),
        _ => Ok(()),
    }
}

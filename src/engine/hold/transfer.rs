//! Ending a hold without freeing its keys: a detach leaves them to a hand-off, and a downgrade to a
//! reader. Each passes them to a new owner id, which no late op of the old one can touch.

use super::guard::HoldGuard;
use super::state::{Grant, Hold};
use crate::engine::errors;
use crate::error::{Error, LossReason, Result};
use crate::host::before;
use crate::lease::Lease;
use crate::nodes::{Nodes, Round, Votes};
use crate::observe;
use crate::proto::Moment;
use crate::proto::quorum::Renewal;
use crate::proto::validity::Validity;
use crate::script::{LockSpec, Mode, Op, Ownership, Renewing};
use std::sync::Arc;
use std::time::Duration;

/// How long a detach waits for the other nodes once a quorum has answered, at the least. Nobody
/// repairs a hand-off, so a node that is left out stays without it.
const STRAGGLERS: Duration = Duration::from_millis(50);

/// A hand-off: a lock that waits on the nodes for another process to resume it.
#[derive(Clone)]
pub(crate) struct Detached {
    pub(crate) spec: Arc<LockSpec>,
    /// The number of the owner id that has the keys.
    pub(crate) id: u128,
    /// The lease, with `max_hold` and `min_hold` reduced to what was left of them at the detach.
    pub(crate) lease: Lease,
}

pub(crate) async fn detach(guard: Arc<HoldGuard>) -> Result<Detached> {
    let observed = observe::Transfer::begin("detach");
    let outcome = async {
        let is_possible = matches!(guard.spec().mode, Mode::Exclusive | Mode::Shared);
        let problem =
            (!is_possible).then_some("only a mutex, a writer or a reader can be handed off");
        let guard = sole_guard(guard, "detached", problem)?;
        let (handle, hold) = (guard.handle.clone(), guard.hold.clone());
        let nodes = &handle.enter_own().nodes;
        // A hand-off waits for a whole lease, or for longer if the lock was extended beyond that.
        let ttl = hold.grant.lease.ttl.max(hold.last_validity().end() - nodes.now());
        // The renewal repairs the nodes that lack the lock, so that the hand-off is on them all.
        if let Some(renewal) = guard.renew(ttl, Renewing::Plain).await? {
            wait_for_stragglers(nodes, &renewal, hold.last_validity()).await;
        }
        let spec = hold.grant.ownership.spec.clone();
        let handoff = Ownership::handoff(spec.clone(), nodes.new_ownership(spec.clone()).number);
        let mut transfer = Transfer::begin(guard, handoff)?;
        let (round, validity, lease) = transfer.run(nodes, ttl).await?;
        wait_for_stragglers(nodes, &round, validity).await;
        transfer.check(validity)?;
        // This user is never removed, so dropping `transfer` does not release the hand-off.
        transfer.successor.add_user();
        transfer.is_done = true;
        Ok(Detached { spec, id: transfer.successor.number, lease })
    };
    observed.end(outcome.await)
}

pub(crate) async fn downgrade(guard: Arc<HoldGuard>) -> Result<Arc<HoldGuard>> {
    let observed = observe::Transfer::begin("downgrade");
    let outcome = async {
        let is_writer = guard.spec().mode == Mode::Exclusive;
        let guard = sole_guard(
            guard,
            "downgraded",
            (!is_writer).then_some("only a writer or a mutex can become a reader"),
        )?;
        let (handle, hold) = (guard.handle.clone(), guard.hold.clone());
        let engine = handle.enter_own();
        let (nodes, Grant { ownership: writer, token, lease, .. }) = (&engine.nodes, &hold.grant);
        // This client's next writer may not be in the nodes' queues yet. Put it there first, so
        // that later readers cannot pass it.
        engine.queues.hand_over(&writer.spec, || ());
        let mut spec = LockSpec::clone(&writer.spec);
        spec.mode = Mode::Shared;
        let left = hold.last_validity().end() - nodes.now();
        let mut transfer = Transfer::begin(guard, nodes.new_ownership(spec.into()))?;
        let (round, validity, lease) =
            transfer.run(nodes, if lease.fixed { left } else { left.max(lease.ttl) }).await?;

        let (ownership, sent) = (transfer.successor.clone(), round.started);
        let grant = Grant { ownership, token: *token, waiter: None, lease, sent, _listener: None };
        let reader = engine
            .holds
            .register(grant, validity, true)
            .ok_or_else(|| transfer.lost(LossReason::Shutdown))?;
        transfer.is_done = true;
        hold.span.get().map(|span| reader.span.set(span.clone()));
        let reader = Arc::new(HoldGuard::new(handle.clone(), reader));
        if let Some(table) = transfer.guard.reentry.get().and_then(|it| it.upgrade()) {
            table.add(&reader);
        }
        Ok(reader)
    };
    observed.end(outcome.await)
}

/// Unwraps the only guard of a hold. It fails if the owner has re-entered the lock, or if there is
/// a `problem`, which says why this kind of lock cannot be detached or downgraded (`verb`). The
/// lock then stays held, and the error carries the guard.
fn sole_guard(guard: Arc<HoldGuard>, verb: &str, problem: Option<&str>) -> Result<HoldGuard> {
    guard.check()?;
    let (guard, problem) = match problem {
        Some(problem) => (guard, problem),
        None => match Arc::try_unwrap(guard) {
            Ok(guard) => return Ok(guard),
            Err(guard) => (guard, "its owner has re-entered it, so drop the other guards first"),
        },
    };
    let message = format!(
        "{} was not {verb}, and is held until this error is dropped: {problem}",
        guard.spec()
    );
    Err(Error::invalid(message).with_guard(guard))
}

/// A hold on its way to a new owner id, the `successor`. Its holder can no longer use it and it is
/// not renewed, but it still counts as a hold, so that a drain waits for it. Dropping this releases
/// the old id, and the successor too unless a hold or a hand-off has taken that over.
struct Transfer {
    guard: HoldGuard,
    reason: LossReason,
    successor: Arc<Ownership>,
    /// The lock goes on under the successor, and so does its minimum hold.
    is_done: bool,
}

impl Transfer {
    fn begin(guard: HoldGuard, successor: Ownership) -> Result<Self> {
        let Some(reason) = guard.hold.end(LossReason::Released, guard.host()) else {
            return Err(guard.lost_error(guard.remaining().err().unwrap_or(LossReason::Released)));
        };
        let former = successor.former.get_or_init(|| guard.hold.grant.ownership.clone());
        successor.keep_until(former.kept_until());
        let this = Self { guard, reason, successor: successor.into(), is_done: false };
        if reason == LossReason::Released { Ok(this) } else { Err(this.guard.lost_error(reason)) }
    }

    /// Passes the keys on for `ttl`. The votes count only within the old hold's validity.
    async fn run(&mut self, nodes: &Nodes, ttl: Duration) -> Result<(Arc<Round>, Validity, Lease)> {
        let (hold, sent) = (self.guard.hold.clone(), nodes.now());
        let round = nodes
            .ask(&Op::Transfer { ownership: self.successor.clone(), ttl, proposal: None }, sent);
        let outcome = before(
            &*nodes.host,
            hold.last_validity().end(),
            round.until(|votes: Votes<'_>| votes.renewal()),
        )
        .await;
        self.check(hold.last_validity())?;
        match outcome {
            Some(Renewal::Kept) => {}
            Some(Renewal::Lost) => return Err(self.lost(LossReason::Taken)),
            _ => return Err(errors::no_quorum(nodes, self.guard.spec(), &round.answers())),
        }
        let lease = rest_of_lease(&hold, sent);
        let validity = Validity::new(sent, nodes.config.drift.usable(ttl), lease.max_hold);
        self.check(validity).map(|()| (round, validity, lease))
    }

    fn check(&mut self, validity: Validity) -> Result<()> {
        let loss = self.guard.hold.loss_of(validity, self.guard.host().now());
        loss.map_or(Ok(()), |reason| Err(self.lost(reason)))
    }

    fn lost(&mut self, reason: LossReason) -> Error {
        self.reason = reason;
        self.guard.lost_error(reason)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let HoldGuard { handle, hold, .. } = &self.guard;
        if self.guard.host().is_inherited() {
            return;
        }
        if self.is_done {
            hold.grant.ownership.keep_no_longer();
        }
        handle.post(|engine| {
            if self.successor.remove_user() {
                engine.holds.release_id(&self.successor);
            }
            engine.holds.release(hold, self.reason);
        });
    }
}

/// The hold's lease, with `max_hold` and `min_hold` reduced to what is left of them at `now`.
fn rest_of_lease(hold: &Hold, now: Moment) -> Lease {
    let Grant { lease, sent, .. } = hold.grant;
    let min_hold = hold.grant.ownership.kept_until() - now;
    Lease { max_hold: lease.max_hold.map(|limit| (sent + limit) - now), min_hold, ..lease }
}

/// Waits briefly for the remaining answers of a round that a quorum has decided.
async fn wait_for_stragglers(nodes: &Nodes, round: &Round, validity: Validity) {
    let now = nodes.now();
    let grace = STRAGGLERS.max((now - round.started) * 2).min((validity.end() - now) / 4);
    before(&*nodes.host, now + grace, round.all_answers()).await;
}

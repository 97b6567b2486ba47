//! A client's holds, from their grant to their release on the nodes.

use super::admission::Admission;
use super::hold::{Grant, Hold};
use super::queues::LocalQueues;
use super::schedule::{NextStep, Schedule};
use crate::error::LossReason;
use crate::nodes::{Nodes, Round};
use crate::observe;
use crate::proto::validity::Validity;
use crate::proto::{Moment, renewal};
use crate::script::{Op, Ownership};
use crate::sync::{Lock, until};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

/// How soon a new hold is healed on nodes that refused it, say for a rival's partial grant.
const CHECK_UP: Duration = Duration::from_millis(250);

pub(super) struct Holds {
    nodes: Arc<Nodes>,
    admission: Arc<Admission>,
    queues: Arc<LocalQueues>,
    pub(super) schedule: Lock<Schedule>,
    /// Notified when the last hold ends while the client is closed.
    emptied: Notify,
    /// The client has shut down, and not just begun to drain.
    stopped: AtomicBool,
}

impl Holds {
    pub(super) fn new(
        nodes: Arc<Nodes>,
        admission: Arc<Admission>,
        queues: Arc<LocalQueues>,
    ) -> Self {
        let (schedule, stopped) = Default::default();
        Self { nodes, admission, queues, schedule, emptied: Notify::new(), stopped }
    }

    pub(super) fn count(&self) -> usize {
        self.schedule.lock().count()
    }

    /// For a client that is closed.
    pub(super) async fn none_left(&self) {
        until(&self.emptied, || self.count() == 0).await;
    }

    /// Puts a grant under the watchdog, unless the client has been closed.
    pub(super) fn register(&self, grant: Grant, validity: Validity) -> Option<Arc<Hold>> {
        self.register_unless(grant, validity, || self.admission.is_closed())
    }

    /// The same for a grant that takes the place of a hold, which a drain allows.
    pub(super) fn register_successor(&self, grant: Grant, validity: Validity) -> Option<Arc<Hold>> {
        self.register_unless(grant, validity, || self.stopped.load(SeqCst))
    }

    fn register_unless(
        &self,
        grant: Grant,
        validity: Validity,
        is_refused: impl FnOnce() -> bool,
    ) -> Option<Arc<Hold>> {
        let renewal = renewal::due(grant.lease, self.nodes.config.drift, grant.sent);
        let check_up = grant.sent + CHECK_UP;
        let (due, step) = match grant.lease.fixed {
            true => (validity.end(), NextStep::Expire),
            false if check_up < renewal => (check_up, NextStep::CheckUp),
            false => (renewal, NextStep::Renew),
        };
        // Checked under the lock, so that a shutdown either sees the hold or prevents it.
        let mut schedule = self.schedule.lock();
        if is_refused() {
            return None;
        }
        grant.ownership.add_user();
        let hold = Arc::new(Hold::new(schedule.next_id(), grant, validity, &*self.nodes.host));
        schedule.insert(hold.clone(), due.min(validity.end()), step);
        drop(schedule);
        (self.nodes.start_driver)();
        Some(hold)
    }

    /// Ends a hold that is lost. A log that blocks must not keep the watchdog from the next.
    pub(super) fn end(&self, hold: &Hold, reason: LossReason) {
        if let Some(reason) = hold.end(reason, &*self.nodes.host) {
            self.give_back(hold, hold.min_hold_after(reason), None);
            let held = self.nodes.now() - hold.grant.sent;
            let (ownership, token) = (hold.grant.ownership.clone(), hold.grant.token);
            let report = move || observe::hold_ended(&ownership.spec, token, reason, held);
            self.nodes.host.report(Box::new(report));
        }
    }

    /// Ends every hold for a shutdown. Every holder is told before any node is.
    pub(super) fn end_all(&self) {
        self.stopped.store(true, SeqCst);
        let holds = self.schedule.lock().holds();
        let ended: Vec<_> =
            holds.iter().map(|it| it.end(LossReason::Shutdown, &*self.nodes.host)).collect();
        for (hold, reason) in holds.iter().zip(ended) {
            if let Some(reason) = reason {
                self.release(hold, reason, None);
            }
        }
    }

    /// Releases a hold that has ended on every node. Their answers, if wanted, go to `round`.
    /// Returns false if there will be none, since other readers of this client still need the keys.
    pub(super) fn release(
        &self,
        hold: &Hold,
        reason: LossReason,
        round: Option<&Arc<Round>>,
    ) -> bool {
        let is_last = self.give_back(hold, hold.min_hold_after(reason), round);
        let Grant { ownership, token, sent, .. } = &hold.grant;
        observe::hold_ended(&ownership.spec, *token, reason, self.nodes.now() - *sent);
        is_last
    }

    /// Releases what is left of a hold that was detached or downgraded, or that failed to be.
    pub(super) fn release_succeeded(
        &self,
        hold: &Hold,
        reason: LossReason,
        retain: Option<Moment>,
    ) {
        self.give_back(hold, retain, None);
        let Grant { ownership, token, sent, .. } = &hold.grant;
        // If the keys are not freed, no node will wake this client's next waiter.
        self.queues.look_now(&ownership.spec);
        observe::hold_ended(&ownership.spec, *token, reason, self.nodes.now() - *sent);
    }

    /// Releases an id that no hold has. `partial` is as in [`Op::Release`].
    pub(super) fn release_id(&self, ownership: &Arc<Ownership>, partial: bool) {
        let (ownership, expires) =
            (ownership.clone(), self.nodes.now() + self.nodes.config.max_ttl);
        let release = Op::Release { ownership, token: None, entry: None, partial, expires };
        self.nodes.release(&release, None);
    }

    /// The name stays taken until `retain`.
    fn give_back(&self, hold: &Hold, retain: Option<Moment>, round: Option<&Arc<Round>>) -> bool {
        let Grant { ownership, token, marks_may_lag, was_queued, lease, .. } = &hold.grant;
        if let Some(end) = retain {
            ownership.retain_until(end);
        }
        let is_last = ownership.remove_user();
        if is_last {
            // A node that the adopter missed still has the hand-off.
            if let Some(handoff) = ownership.adopted() {
                self.release_id(handoff, false);
            }
            let now = round.map_or_else(|| self.nodes.now(), |round| round.started);
            let expires = hold.last_validity().end().max(now) + lease.ttl;
            self.queues.hand_over(&ownership.spec, *was_queued, |entry| {
                let (ownership, token) =
                    (ownership.clone(), marks_may_lag.then(|| (*token).into()));
                let release = Op::Release { ownership, token, entry, partial: false, expires };
                self.nodes.release(&release, round);
            });
            if retain.is_some() {
                // No node will wake this client's next waiter, which must learn when the key expires.
                self.queues.look_now(&ownership.spec);
            }
        }
        // Only now, so that a drain's barrier comes after the release.
        if self.schedule.lock().remove(hold.id) == 0 && self.admission.is_closed() {
            self.emptied.notify_waiters();
        }
        is_last
    }
}

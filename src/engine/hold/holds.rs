//! A client's holds, from their grant to their release on the nodes.

use super::schedule::{NextStep, Schedule};
use super::state::{Grant, Hold};
use crate::engine::take::admission::Admission;
use crate::engine::take::queues::LocalQueues;
use crate::error::LossReason;
use crate::nodes::{Nodes, Round};
use crate::observe;
use crate::proto::validity::Validity;
use crate::proto::waiting::QueueEntry;
use crate::proto::{permits, renewal};
use crate::script::{LockSpec, Op, Ownership};
use crate::sync::{Lock, until};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// How soon a new hold is repaired on nodes that refused it, say for a rival's partial grant.
const CHECK_UP: Duration = Duration::from_millis(250);

pub(in crate::engine) struct Holds {
    nodes: Arc<Nodes>,
    admission: Arc<Admission>,
    queues: Arc<LocalQueues>,
    pub(in crate::engine) schedule: Lock<Schedule>,
    /// Notified when the last hold ends while the client is closed.
    emptied: Notify,
    oldest: Arc<observe::OldestHold>,
    /// The permits that the client has released and not asked for again, the latest first.
    freed_permits: Lock<VecDeque<(Arc<LockSpec>, u16)>>,
}

impl Holds {
    pub(in crate::engine) fn new(
        nodes: Arc<Nodes>,
        admission: Arc<Admission>,
        queues: Arc<LocalQueues>,
    ) -> Self {
        let (schedule, emptied, oldest, freed_permits) = Default::default();
        Self { nodes, admission, queues, schedule, emptied, oldest, freed_permits }
    }

    pub(in crate::engine) fn count(&self) -> usize {
        self.schedule.lock().count()
    }

    /// Waits until no hold is left. Only for a client that is closed, since no other is notified.
    pub(in crate::engine) async fn none_left(&self) {
        until(&self.emptied, || self.count() == 0).await;
    }

    /// Makes a hold of a grant, and schedules its renewals. Returns `None` if the client has
    /// closed. A client that is only draining still accepts a hold that `is_nested`: one that is
    /// taken inside another hold, or replaces one.
    pub(in crate::engine) fn register(
        &self,
        grant: Grant,
        validity: Validity,
        is_nested: bool,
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
        if self.admission.is_closed_to(is_nested) {
            return None;
        }
        grant.ownership.add_user();
        let hold = Arc::new(Hold::new(schedule.next_id(), grant, validity, &*self.nodes.host));
        schedule.insert(hold.clone(), due.min(validity.end()), step);
        drop(schedule);
        (self.nodes.start_driver)();
        Some(hold)
    }

    /// Ends a hold that is lost, and releases it. It logs through `Host::report`, so that a log
    /// that blocks does not keep the watchdog from the next hold.
    pub(in crate::engine) fn end(&self, hold: &Hold, reason: LossReason) {
        if let Some(reason) = hold.end(reason, &*self.nodes.host) {
            self.give_back(hold, reason);
            let (held, span) = (self.nodes.now() - hold.grant.sent, hold.span.get().cloned());
            let (ownership, token) = (hold.grant.ownership.clone(), hold.grant.token);
            let to_clear = (self.count() == 0).then(|| self.oldest.clone());
            let report = move || {
                observe::hold_ended(&ownership.spec, token, reason, held, span.as_ref());
                to_clear.inspect(|oldest| oldest.set(None));
            };
            self.nodes.host.report(Box::new(report));
        }
    }

    /// Ends every hold for a shutdown. Every holder is told before any node is.
    pub(in crate::engine) fn end_all(&self) {
        let holds = self.schedule.lock().holds();
        let ended: Vec<_> =
            holds.iter().map(|it| it.end(LossReason::Shutdown, &*self.nodes.host)).collect();
        for (hold, reason) in holds.iter().zip(ended) {
            reason.map(|reason| self.release(hold, reason));
        }
    }

    /// Releases a hold that has ended on every node, and returns the round of their answers. There is
    /// none if other readers of this client still need the keys.
    pub(in crate::engine) fn release(&self, hold: &Hold, reason: LossReason) -> Option<Arc<Round>> {
        let round = self.give_back(hold, reason);
        let Grant { ownership, token, sent, .. } = &hold.grant;
        observe::hold_ended(
            &ownership.spec,
            *token,
            reason,
            self.nodes.now() - *sent,
            hold.span.get(),
        );
        if self.oldest.is_counted() {
            self.report_oldest();
        }
        round
    }

    /// The permit of this semaphore that the client has released last, which is likely still free.
    /// Each is returned only once, so that two callers do not go for the same.
    pub(in crate::engine) fn freed_permit(&self, spec: &Arc<LockSpec>) -> Option<u16> {
        let mut freed = self.freed_permits.lock();
        let at = freed.iter().position(|(other, _)| other == spec)?;
        freed.remove(at).map(|(_, permit)| permit)
    }

    /// Releases an owner id that belongs to none of this client's holds, such as a hand-off's.
    pub(in crate::engine) fn release_id(&self, ownership: &Arc<Ownership>) {
        let (ownership, expires) =
            (ownership.clone(), self.nodes.now() + self.nodes.config.max_ttl);
        self.nodes.release(&Op::Release { ownership, entry: None, undoes: false, expires });
    }

    fn give_back(&self, hold: &Hold, reason: LossReason) -> Option<Arc<Round>> {
        let Grant { ownership, waiter, lease, .. } = &hold.grant;
        // A quorum no longer has this hold. Its minimum hold would keep nobody out, and would only
        // block the remaining nodes for the next holders.
        if reason == LossReason::Taken {
            ownership.keep_no_longer();
        }
        let round = ownership.remove_user().then(|| {
            // If this hold came from a hand-off, a node that missed the adoption still has the lock
            // under the hand-off's id.
            ownership.adopted().inspect(|handoff| self.release_id(handoff));
            let expires = hold.last_validity().end().max(self.nodes.now()) + lease.ttl;
            let entry = waiter.map(QueueEntry::removal);
            let release =
                Op::Release { ownership: ownership.clone(), entry, undoes: false, expires };
            self.queues.hand_over(&ownership.spec, || self.nodes.release(&release))
        });
        if let Some(&permit) = ownership.permit.get() {
            let mut freed = self.freed_permits.lock();
            freed.truncate(usize::from(permits::MOST) - 1);
            freed.push_front((ownership.spec.clone(), permit));
        }
        // Removed only after the release is queued. A drain goes on once no hold is left, and then
        // waits only for the ops that are queued by then.
        if self.schedule.lock().remove(hold.id) == 0 && self.admission.is_closed() {
            self.emptied.notify_waiters();
        }
        round
    }

    /// Gives the metrics the age of this client's oldest hold.
    pub(in crate::engine) fn report_oldest(&self) {
        let age = self.schedule.lock().oldest().map(|sent| self.nodes.now() - sent);
        self.oldest.set(age);
    }
}

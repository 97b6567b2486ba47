//! The watchdog: renews holds on the quorum, repairs nodes that lack them, and ends those that lapse.

use super::holds::Holds;
use super::schedule::NextStep;
use super::state::{Grant, Hold};
use crate::engine::members::discovery::Discovery;
use crate::error::LossReason;
use crate::host::{Alarm, Host, sleep_until};
use crate::nodes::{Nodes, Round};
use crate::observe;
use crate::proto::quorum::Renewal;
use crate::proto::{Moment, renewal};
use crate::script::{Op, Renewing};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

const MOST_RENEWALS: usize = 2048;
const BETWEEN_REPAIRS: Duration = Duration::from_millis(250);

pub(in crate::engine) struct Watchdog {
    nodes: Arc<Nodes>,
    holds: Arc<Holds>,
    discovery: Arc<Discovery>,
}

impl Watchdog {
    pub(in crate::engine) fn new(
        nodes: Arc<Nodes>,
        holds: Arc<Holds>,
        discovery: Arc<Discovery>,
    ) -> Self {
        Self { nodes, holds, discovery }
    }

    fn host(&self) -> &dyn Host {
        &*self.nodes.host
    }

    pub(in crate::engine) async fn run(&self) {
        self.holds.schedule.lock().renew_all(self.nodes.now(), true);
        let (mut renewals, mut alarm) = (FuturesUnordered::new(), Alarm::default());
        std::future::poll_fn(|cx| {
            loop {
                while let Poll::Ready(Some(())) = renewals.poll_next_unpin(cx) {}
                let (now, out) = (self.nodes.now(), renewals.len());
                let mut next = None;
                while next.is_none() && renewals.len() < MOST_RENEWALS {
                    let due = self.holds.schedule.lock().take_due(now, cx.waker());
                    match due {
                        Ok((hold, step)) => {
                            renewals.extend(self.attend(hold, step).map(|it| self.keep(it)))
                        }
                        Err(due) => next = Some(due),
                    }
                }
                if renewals.len() == out
                    && !next.is_some_and(|due| alarm.poll(self.host(), due, cx))
                {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    /// Ends or reschedules a hold that is due, and returns it if it needs a renewal.
    fn attend(&self, hold: Arc<Hold>, step: NextStep) -> Option<Arc<Hold>> {
        let validity = match hold.validity(self.host()) {
            Ok(validity) => validity,
            Err(reason) => {
                self.holds.end(&hold, reason);
                return None;
            }
        };
        let Grant { ownership, lease, sent, .. } = &hold.grant;
        let (due, next) = match step {
            NextStep::Expire | NextStep::AwaitRenewal { .. } => (Moment::NEVER, step),
            _ if validity.is_final() => (Moment::NEVER, NextStep::Expire),
            NextStep::CheckUp if self.nodes.table.serving() & !ownership.granted() == 0 => {
                (renewal::due(*lease, self.nodes.config.drift, *sent), NextStep::Renew)
            }
            NextStep::CheckUp | NextStep::Renew => {
                (Moment::NEVER, NextStep::AwaitRenewal { again: false })
            }
        };
        self.holds.schedule.lock().reschedule(hold.id, due.min(validity.end()), next);
        (next != step && matches!(next, NextStep::AwaitRenewal { .. })).then_some(hold)
    }

    async fn keep(&self, hold: Arc<Hold>) {
        let lease = hold.grant.lease;
        let Ok(before) = hold.validity(self.host()) else { return };
        // A fixed lease is never prolonged. It gets here only to repair nodes that lack it, so it
        // asks for no more than the time that it has left.
        let ttl = if lease.fixed { before.end() - self.nodes.now() } else { lease.ttl };
        let (outcome, round) = self.renew(&hold, ttl, Renewing::Plain).await;
        self.holds.report_oldest();
        let Ok(validity) = hold.validity(self.host()) else { return };
        let (mut due, mut step) =
            (renewal::due(lease, self.nodes.config.drift, round.started), NextStep::Renew);
        if lease.fixed {
            (due, step) = (Moment::NEVER, NextStep::Expire);
        } else if outcome != Renewal::Kept {
            due = self.nodes.now() + renewal::retry_pause(lease, self.nodes.config.drift);
            // Reconnect at once. The lease could run out during the usual pause between reconnects.
            self.discovery.request();
        }
        let mut schedule = self.holds.schedule.lock();
        if schedule.step(hold.id) == Some(NextStep::AwaitRenewal { again: true }) {
            (due, step) = (round.started, NextStep::Renew);
        }
        schedule.reschedule(hold.id, due.min(validity.end()), step);
    }

    /// One renewal for `ttl`, with its effect on the hold.
    pub(in crate::engine) async fn renew(
        &self,
        hold: &Hold,
        ttl: Duration,
        how: Renewing,
    ) -> (Renewal, Arc<Round>) {
        let (nodes, Grant { ownership, token, .. }) = (&self.nodes, &hold.grant);
        let op = |how| Op::Renew { ownership: ownership.clone(), ttl, how };
        let repair = op(Renewing::Repair((*token).into()));
        // Called for its side effect: if an operator has lowered the stored `max_ttl` below this
        // lease, it makes the client raise `max_ttl` again.
        nodes.table.allows(ttl);
        let mut round = nodes.ask(&op(how), nodes.now());
        let mut outcome = round.until(|votes| votes.renewal()).await;
        if outcome == Renewal::Half && hold.validity(self.host()).is_ok() {
            round = nodes.ask(&repair, nodes.now());
            outcome = round.until(|votes| votes.renewal()).await;
        }
        match outcome {
            Renewal::Kept => {
                match hold.prolong(round.started, nodes.config.drift.usable(ttl), self.host()) {
                    Ok(left) => {
                        observe::renewed(left);
                        nodes.repair(&round, &repair);
                    }
                    Err(reason) => self.holds.end(hold, reason),
                }
            }
            Renewal::Lost => self.holds.end(hold, LossReason::Taken),
            _ if hold.validity(self.host()).is_ok() => observe::renewal_failed(&ownership.spec),
            _ => {}
        }
        (outcome, round)
    }

    /// Renews every hold whenever a node begins to serve, which writes the locks back to that node.
    /// Otherwise a rolling restart could take a hold off one node after another, until it had no
    /// quorum.
    pub(in crate::engine) async fn repair_returning_nodes(&self) {
        let (table, mut seen) = (&self.nodes.table, 0);
        loop {
            table.until(|| std::mem::replace(&mut seen, table.starts()) != seen).await;
            if self.holds.count() > 0 {
                self.holds.schedule.lock().renew_all(self.nodes.now(), false);
                sleep_until(self.host(), self.nodes.now() + BETWEEN_REPAIRS).await;
            }
        }
    }
}

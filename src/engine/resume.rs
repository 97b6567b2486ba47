//! Adopting a hand-off: swapping its id for a fresh one, which wins as a take does.

use super::admission::Admitted;
use super::attempt::settle_token;
use super::discovery::Searches;
use super::hold::{Grant, Hold, HoldGuard};
use super::{Detached, Engine, Handle, errors};
use crate::error::{Error, LossReason, Result};
use crate::host::{before, sleep_until};
use crate::lease::Lease;
use crate::nodes::Round;
use crate::observe;
use crate::proto::adoption::{self, Verdict};
use crate::proto::quorum::Acquire;
use crate::proto::validity::Validity;
use crate::script::succession::Step;
use crate::script::{Answer, Mode, Op, Ownership};
use std::sync::Arc;

/// The caller has checked the process.
pub(crate) async fn resume(handle: &Arc<Handle>, detached: &Detached) -> Result<Arc<HoldGuard>> {
    let call = observe::Succession::begin("resume");
    let outcome = async {
        handle.config().check_lease(detached.lease)?;
        let hold = adopt(handle.enter_own(), detached).await?;
        Ok(Arc::new(HoldGuard::new(handle.clone(), hold)))
    };
    call.end(outcome.await)
}

async fn adopt(engine: &Engine, Detached { spec, id, lease }: &Detached) -> Result<Arc<Hold>> {
    let Engine { nodes, admission, discovery, .. } = engine;
    let handoff = Arc::new(Ownership::received(spec.clone(), *id, nodes.count()));
    let (mut searches, mut splits) = (Searches::default(), 0);
    loop {
        if admission.is_closed() {
            return Err(errors::closed(spec));
        }
        if nodes.are_ready() {
            let admitted = admission.admit(spec, nodes.config.node_timeout, true).await?;
            let mut adoption = Adoption::new(engine, &handoff, admitted);
            let (round, proposal) = adoption.ask(*lease);
            let verdict = adoption.tally(&round, splits).await;
            let took = nodes.now() - round.started;
            match verdict {
                Verdict::Won => return adoption.hold(&round, proposal, *lease).await,
                Verdict::Gone { for_good } => {
                    adoption.puts_back = !for_good;
                    return Err(gone(&handoff));
                }
                Verdict::Split => {
                    drop(adoption);
                    let pause = adoption::pause(took, splits, nodes.random());
                    sleep_until(&*nodes.host, nodes.now() + pause).await;
                    splits += 1;
                    continue;
                }
                Verdict::NoQuorum if searches.are_left() && took < nodes.config.node_timeout => {}
                Verdict::NoQuorum | Verdict::Unclear => {
                    let lacking = |it: &Answer| it.refusal().map_or(it.clone(), |_| Answer::Other);
                    let answers: Vec<_> = round.read(|it| it.iter().map(lacking).collect());
                    return Err(errors::no_quorum(nodes, spec, &answers));
                }
            }
        } else if !searches.may_find_more() {
            return Err(errors::not_ready(nodes, spec));
        }
        searches.run(discovery, || admission.is_closed()).await;
    }
}

fn gone(handoff: &Ownership) -> Error {
    Error::lost(&handoff.spec, LossReason::Taken).with_message(format!(
        "the hand-off of {} is no longer on the nodes: another delivery has resumed it, or it \
         waited for longer than its lease; if the work may be undone, take the lock anew and look",
        handoff.spec
    ))
}

/// One attempt. Dropping it gives back what it was granted, unless a hold has that by then.
struct Adoption<'a> {
    engine: &'a Engine,
    ownership: Arc<Ownership>,
    /// To the hand-off, instead of freeing it. Never once there has been a hold.
    puts_back: bool,
    /// Given back only after the keys are, since a shutdown waits for it.
    admitted: Admitted,
}

impl<'a> Adoption<'a> {
    fn new(engine: &'a Engine, handoff: &Arc<Ownership>, admitted: Admitted) -> Self {
        let ownership = engine.nodes.new_ownership(handoff.spec.clone());
        ownership.former.get_or_init(|| handoff.clone());
        Self { engine, ownership, puts_back: true, admitted }
    }

    /// Returns the round and its proposal.
    fn ask(&self, lease: Lease) -> (Arc<Round>, u64) {
        let (nodes, ownership) = (&self.engine.nodes, self.ownership.clone());
        let sent = nodes.now();
        let proposal = nodes.table.proposal(sent);
        let op = Op::Succeed { ownership, ttl: lease.ttl, step: Step::Adopt { proposal } };
        (nodes.ask(&op, sent), proposal)
    }

    async fn tally(&mut self, round: &Round, splits: u32) -> Verdict {
        let nodes = &self.engine.nodes;
        let past =
            |open| round.until(move |it| Some(nodes.tally_take(it)).filter(|it| *it != open));
        let mut outcome = past(Acquire::Pending).await;
        if outcome == Acquire::Contested {
            let now = nodes.now();
            let grace = adoption::grace(now - round.started, splits, nodes.config.node_timeout);
            let decided = before(&*nodes.host, now + grace, past(Acquire::Contested)).await;
            outcome = decided.unwrap_or(outcome);
        }
        self.admitted.measured(round.started, outcome != Acquire::NoQuorum);
        let votes: Vec<_> = round.read(|answers| answers.iter().map(Answer::vote).collect());
        adoption::verdict(outcome, &votes, self.ownership.spec.mode == Mode::Shared, splits)
    }

    async fn hold(mut self, round: &Round, proposal: u64, lease: Lease) -> Result<Arc<Hold>> {
        let Engine { nodes, holds, .. } = self.engine;
        let (ownership, sent) = (self.ownership.clone(), round.started);
        let token = settle_token(nodes, &ownership, round).await?;
        let validity = Validity::new(sent, nodes.config.drift.usable(lease.ttl), lease.max_hold);
        let took = nodes.now() - sent;
        if !validity.covers(sent + took) {
            // No other delivery would do better, and each would keep the name for another lease.
            if validity.is_final() {
                self.puts_back = false;
                return Err(Error::lost(&ownership.spec, LossReason::MaxHold));
            }
            return Err(errors::too_late(&ownership.spec, took));
        }
        let marks_may_lag = u64::from(token) != proposal;
        let grant = Grant { ownership, token, marks_may_lag, was_queued: false, lease, sent };
        let hold = holds.register(grant, validity);
        self.puts_back = hold.is_none();
        hold.ok_or_else(|| errors::closed(&self.ownership.spec))
    }
}

impl Drop for Adoption<'_> {
    fn drop(&mut self) {
        if self.ownership.remove_user() {
            self.engine.holds.release_id(&self.ownership, self.puts_back);
        }
    }
}

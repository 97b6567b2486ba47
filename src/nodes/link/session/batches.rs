//! A session's batches: when one is sent, and what becomes of its answers. A batch is one call of
//! the lock script, with the ops that have queued up for the node.

use super::state::{Kind, Mode, PROBE_FAILING, Session};
use crate::nodes::link::watcher;
use crate::nodes::send_queue::{BATCH_KEYS, Job};
use crate::observe;
use crate::proto::Moment;
use crate::proto::retry::Refusal;
use crate::resp::{self, NodeError};
use crate::script::query::{Finding, Query};
use crate::script::reply::{self, Reply};
use crate::script::{self, Answer, Op};
use redis::Value;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// How many commands may await their replies before batches are held back. One more batch may go if
/// it has only renewals, or the client has stopped. Probes, and releases to a hung node, always go.
const MOST_IN_FLIGHT: usize = 4;

impl Session<'_, '_> {
    /// Puts the jobs that the node did not run (`returned`) back into the send queue. It waits
    /// until no batch is in flight, since those may be returned too and the order must hold. If the
    /// node is out they go back at once, as the queue decides which jobs outlast an outage.
    pub(super) fn requeue_returned(&mut self) {
        let has_batches_out = || self.flights.iter().any(|it| matches!(it.kind, Kind::Batch(..)));
        if !self.returned.is_empty() && (self.mode != Mode::Ready || !has_batches_out()) {
            self.queue.send_again(self.returned.drain(..));
        }
    }

    pub(super) fn send_batches(&mut self, now: Moment) {
        let has_left = self.nodes.has_left.load(SeqCst);
        self.watcher.credits(now, has_left).into_iter().for_each(|op| self.queue.submit(op, None));
        while self.returned.is_empty() {
            // Past half the limit, ops wait for a reply so that more of them share a batch. The
            // other half is for batches that gain nothing by waiting: full ones, and those of a
            // client that has stopped, whose process may end before the next reply.
            let out = self.flights.len();
            let room = out < MOST_IN_FLIGHT / 2
                || out < MOST_IN_FLIGHT && self.queue.queued() >= BATCH_KEYS
                || out <= MOST_IN_FLIGHT && has_left;
            let only_renewals = match self.mode {
                // Renewals go even without room. One that first waited for an earlier reply would
                // suffer the node's lag twice.
                Mode::Ready if out <= MOST_IN_FLIGHT => !room,
                Mode::Hung => false,
                _ => return,
            };
            let jobs = self.queue.next_batch(now, self.nodes.config.node_timeout, only_renewals);
            if jobs.is_empty() {
                return;
            }
            jobs.iter()
                .filter_map(|job| job.op.ttl())
                .min()
                .inspect(|it| self.liveness.lease_sent(*it, now));
            let known = self.reading.as_ref().map_or((0, 0), |it| (it.incarnation, it.revision));
            let loaded = std::mem::replace(&mut self.loaded, true);
            self.packer.write(
                &mut self.connection.out,
                &jobs,
                &self.nodes.namespace,
                known,
                loaded,
                now,
            );
            self.await_reply(Kind::Batch(jobs, known.0), now);
        }
    }

    pub(super) fn receive_batch(
        &mut self,
        reply: &Value,
        jobs: Vec<Job>,
        incarnation: u64,
        sent: Moment,
        now: Moment,
    ) {
        let Some(mut read) = reply::read(reply, &jobs, &self.nodes.namespace, self.endpoint) else {
            return self.batch_failed(resp::error(reply), jobs, now);
        };
        observe::node_replied(&self.label, now - sent);
        self.note_time(read.time, sent, now);
        let is_known = !read.has_changed
            && self.reading.as_ref().is_some_and(|it| it.incarnation == incarnation);
        if is_known {
            self.learn_from(&mut read, &jobs, now);
        }
        let forgot = (!is_known && jobs.iter().any(|job| job.op.needs_service()))
            .then(|| NodeError::passing("has lost its data, as by a flush"));
        if let Some(error) = forgot
            .as_ref()
            .filter(|_| self.reading.as_ref().is_some_and(|it| it.incarnation == incarnation))
        {
            self.suspend(error, now);
        }
        // Read only after `learn_from`, so that the votes are checked against any change of members
        // that this very reply has reported.
        let (node, electorate) = (self.queue.index, self.nodes.table.electorate());
        let voter = self.reading.as_ref().and_then(|reading| reading.voter());
        for (job, mut answer) in jobs.into_iter().zip(read.answers) {
            // An earlier batch was returned without running, and the barrier must wait for its jobs
            // too.
            if matches!(job.op, Op::Barrier) && !self.returned.is_empty() {
                self.returned.push(job);
                continue;
            }
            let Job { op, round, .. } = job;
            if op.needs_service() && (forgot.is_some() || voter.is_none()) {
                answer = Answer::Failed(forgot.clone().unwrap_or_else(|| {
                    NodeError::passing("cannot vote yet, as it has not rejoined the set")
                }));
            }
            self.follow_up(&op, &answer, now);
            let vote = voter.filter(|_| op.votes() && !matches!(answer, Answer::Failed(_)));
            let repair =
                round.and_then(|it| it.answer(node, answer, vote.map(|it| (it, &electorate))));
            repair.into_iter().for_each(|repair| self.queue.submit(repair, None));
        }
    }

    /// Takes in what a reply says of the node, and of the holds that were in the way.
    fn learn_from(&mut self, read: &mut Reply, jobs: &[Job], now: Moment) {
        let Some(reading) = &mut self.reading else { return };
        if read.tick > 0 {
            self.watcher.saw_tick(reading.incarnation, read.tick);
        }
        if let Some((revision, membership)) = read.membership.take() {
            let membership = Arc::new(membership);
            (reading.revision, reading.membership) = (revision, Some(membership.clone()));
            self.nodes.table.saw_membership(self.queue.index, membership);
            self.probes.next = now;
        }
        if read.has_lost_a_key && !std::mem::replace(&mut self.probes.has_reported_a_lost_key, true)
        {
            observe::key_was_rewritten(&self.label);
        }
        for records in read.records.chunk_by(|a, b| a.0 == b.0) {
            let Some((index, ..)) = records.first() else { continue };
            let op = jobs.get(*index).map(|job| &job.op);
            if let (Some(Op::Transfer { .. }), Some(answer)) = (op, read.answers.get_mut(*index)) {
                if records.iter().any(|(.., handoff)| self.watcher.has_lapsed(handoff)) {
                    // The hand-off has lapsed, so this counts as a refusal. But the node has moved
                    // the lock to the adopter, and `stands` makes sure that it is sent the release.
                    *answer = Answer::Refused(
                        (Refusal { stands: true, ..Refusal::default() }, None).into(),
                    );
                }
                continue;
            }
            let is_take = matches!(op, Some(Op::Take { .. }));
            let mut judged: Vec<_> = records
                .iter()
                .map(|(_, spec, hold)| self.watcher.judge(spec, hold, is_take))
                .collect();
            judged
                .iter_mut()
                .filter_map(|it| it.credit.take())
                .for_each(|op| self.queue.submit(op, None));
            if let Some(Answer::Refused(refused)) = read.answers.get_mut(*index) {
                let (refusal, hold) = &mut **refused;
                let is_sole_holder =
                    hold.as_ref().is_some_and(|it| it.permit.is_none() && !it.is_shared);
                let needs_one = op
                    .and_then(Op::spec)
                    .is_some_and(|it| matches!(it.mode, script::Mode::Permits(_)));
                watcher::correct(refusal, &judged, is_sole_holder, needs_one);
            }
        }
    }

    /// What an answer means for the session itself.
    fn follow_up(&mut self, op: &Op, answer: &Answer, now: Moment) {
        let node = self.queue.index;
        match (op, answer) {
            (Op::Take { ownership, .. } | Op::Transfer { ownership, .. }, _)
                if !matches!(answer, Answer::Failed(_)) =>
            {
                match answer {
                    Answer::Refused(_) | Answer::Other => {
                        ownership.set_reached(node, answer.stands())
                    }
                    _ => ownership.set_granted(node),
                }
            }
            (Op::Credit(credit), Answer::Free) => self.watcher.forget(credit),
            (Op::Query(query), _) => {
                if let Query::Sweep { old_tick, .. } = **query {
                    let next = if let Answer::Seen(found) = answer { Some(&**found) } else { None };
                    match next {
                        Some(&Finding::Names(_, cursor @ 1..)) => self.sweep(cursor, old_tick, now),
                        _ => self.probes.sweeps_until = now,
                    }
                }
            }
            (_, Answer::Failed(_)) => observe::node_failed(&self.label),
            _ => {}
        }
    }

    /// Queues a step of the sweep for dead holders' records. It goes behind the credits (reports of
    /// watched time) for the records that the previous step found.
    pub(super) fn sweep(&mut self, cursor: u64, old_tick: u64, now: Moment) {
        self.probes.sweeps_until = now + self.period();
        self.queue.submit(Op::Query(Query::Sweep { cursor, old_tick }.into()), None);
    }

    /// The node has run none of the batch, or its reply does not say how much.
    fn batch_failed(&mut self, error: Option<String>, mut jobs: Vec<Job>, now: Moment) {
        let node = self.queue.index;
        self.loaded = false;
        match error {
            // The node lacks the script, so the jobs go again. A take that has been released
            // meanwhile is dropped by the send queue, so it cannot run after its own release.
            Some(error) if error.starts_with("NOSCRIPT") => {
                self.returned.append(&mut jobs);
                // Behind a proxy that keeps its connections, this is the first sign of a restart.
                self.probes.next = now;
            }
            // The ACL denies a key, which fails the whole batch. The jobs go again in batches of
            // half the size, until the op with that key is alone.
            Some(error) if is_denied_key(&error) && jobs.len() > 1 => {
                let half = jobs.len() / 2;
                jobs.iter_mut().for_each(|job| job.batch_limit = job.batch_limit.min(half));
                self.returned.append(&mut jobs);
            }
            // Only this op fails, since the node itself is sound. A take is marked as not having
            // reached the node, because its release would be denied too.
            Some(error) if is_denied_key(&error) => {
                let error = NodeError::answered(self.endpoint, &error);
                for mut job in jobs.drain(..) {
                    if let Op::Take { ownership, .. } = &job.op {
                        ownership.set_reached(node, false);
                    }
                    job.fail(node, &error);
                }
            }
            error => {
                let error = error
                    .map_or_else(NodeError::garbled, |it| NodeError::answered(self.endpoint, &it));
                let error = self.explain(error);
                self.suspend(&error, now + PROBE_FAILING);
                jobs.iter_mut().for_each(|job| job.fail(node, &error));
                jobs.retain(|job| job.op.is_release());
            }
        }
        self.queue.send_again(jobs.into_iter());
    }
}

fn is_denied_key(error: &str) -> bool {
    error.starts_with("NOPERM") && error.contains("to access")
}

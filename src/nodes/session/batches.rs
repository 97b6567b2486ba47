//! A session's batches: when one is sent, and what becomes of its answers.

use super::{Flight, Kind, Mode, PROBE_FAILING, Session};
use crate::nodes::identity::Identity;
use crate::nodes::send_queue::{BATCH_KEYS, Job};
use crate::observe;
use crate::proto::Moment;
use crate::proto::quorum::Vote;
use crate::proto::retry::Position;
use crate::resp::{self, NodeError};
use crate::script::{self, Answer, Op};
use redis::Value;
use std::sync::atomic::Ordering::SeqCst;

/// Commands that may await their replies, apart from probes, releases to a hung node, and one
/// more batch of renewals or of a client that has stopped.
const MOST_IN_FLIGHT: usize = 4;

impl Session<'_> {
    /// Gives the returned jobs back to the queue, once no later batch can join them. A queue that
    /// has shut gets them at once, since it decides which of them outlast an outage.
    pub(super) fn requeue_returned(&mut self) {
        if self.returned.is_empty() {
            return;
        }
        let is_batch = |flight: &Flight| matches!(flight.kind, Kind::Batch(..));
        if !(matches!(self.mode, Mode::Serving(..)) && self.flights.iter().any(is_batch)) {
            self.queue.send_again(self.returned.drain(..));
        }
    }

    /// For a node that has restarted. With the first batch, which follows the quarantine, every
    /// client that had connected by then would send the text.
    pub(super) fn load_script(&mut self, now: Moment) {
        if !std::mem::replace(&mut self.loaded, true) {
            script::batch::write_load(&mut self.connection.out, &self.nodes.namespace);
            self.flights.push_back(Flight { sent: now, kind: Kind::Unheeded });
        }
    }

    pub(super) fn send_batches(&mut self, now: Moment) {
        while self.returned.is_empty() {
            // The last places are kept for batches that gain nothing by waiting: full ones, and
            // those of a client that has stopped, whose process may end before the next reply.
            let out = self.flights.len();
            let room = out < MOST_IN_FLIGHT / 2
                || out < MOST_IN_FLIGHT && self.queue.queued() >= BATCH_KEYS
                || out <= MOST_IN_FLIGHT && self.nodes.has_left.load(SeqCst);
            // A renewal that waited for a reply would bear the nodes' lag twice.
            let only_renewals = !room && matches!(self.mode, Mode::Serving(..));
            let (voter, terms) = match &self.mode {
                Mode::Serving(identity, terms) if out <= MOST_IN_FLIGHT => {
                    (Some(*identity), Some(terms))
                }
                Mode::Quarantined if room => (None, None),
                Mode::Hung => (None, None),
                _ => return,
            };
            let jobs = self.queue.next_batch(now, self.nodes.config.node_timeout, only_renewals);
            if jobs.is_empty() {
                return;
            }
            let jobs = self.packer.write(
                &mut self.connection.out,
                jobs,
                &self.nodes.namespace,
                terms,
                self.loaded,
                now,
            );
            self.loaded = true;
            let kind = Kind::Batch(jobs, voter);
            self.flights.push_back(Flight { sent: now, kind });
        }
    }

    pub(super) fn receive_batch(
        &mut self,
        reply: &Value,
        mut jobs: Vec<Job>,
        voter: Option<Identity>,
        sent: Moment,
        now: Moment,
    ) {
        let node = self.queue.index;
        let Some(read) = script::reply::read(reply, &jobs, self.endpoint) else {
            self.loaded = false;
            match resp::error(reply) {
                // Nothing ran. A take whose release has since been queued is closed, and is
                // dropped instead of being sent again, so no release is overtaken.
                Some(error) if error.starts_with("NOSCRIPT") => {
                    self.returned.append(&mut jobs);
                    // Behind a proxy that keeps its connections, this is the first sign of a restart.
                    self.probes.next = now;
                }
                // The ACL denies one of the keys, so nothing ran. Halves go again, until that op is alone.
                Some(error) if is_denied_key(&error) && jobs.len() > 1 => {
                    let half = jobs.len() / 2;
                    jobs.iter_mut().for_each(|job| job.batch_limit = job.batch_limit.min(half));
                    self.returned.append(&mut jobs);
                }
                // The node is sound, and a release of that key would be refused for ever.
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
                    let error = error.map_or_else(NodeError::garbled, |it| {
                        NodeError::answered(self.endpoint, &it)
                    });
                    self.suspend(&error, now + PROBE_FAILING);
                    jobs.iter_mut().for_each(|job| job.fail(node, &error));
                    jobs.retain(|job| job.op.is_release());
                }
            }
            return self.queue.send_again(jobs.into_iter());
        };
        observe::node_replied(&self.label, now - sent);
        if let Some(time) = read.time {
            self.note_time(time, sent, now);
        }
        let forgot = read.marker_changed && jobs.iter().any(|job| job.op.needs_service());
        let forgot = forgot.then(|| NodeError::passing("has lost its data, as by a flush"));
        if let Some(error) = &forgot {
            self.suspend(error, now);
        }
        let is_covered = sent < self.probes.covered_until;
        for (job, mut answer) in jobs.into_iter().zip(read.answers) {
            // This batch ran ahead of one that was returned, for which a barrier must wait too.
            if matches!(job.op, Op::Barrier) && !self.returned.is_empty() {
                self.returned.push(job);
                continue;
            }
            let Job { op, round, .. } = job;
            let is_yes = || answer.vote() == Vote::Yes || answer.permit().is_some();
            if op.needs_service() {
                if let Some(error) = &forgot {
                    answer = Answer::Failed(error.clone());
                } else if !is_covered && op.ownership().is_some() && is_yes() {
                    answer = Answer::Failed(unregistered());
                }
            }
            if answer.refusal().is_some_and(|refusal| refusal.position == Position::Far) {
                self.liveness.saw_crowd(now);
            }
            match (&answer, op.ownership()) {
                (Answer::Refused(_), Some(ownership)) => ownership.set_reached(node, false),
                (Answer::Permit { .. }, Some(ownership)) => ownership.set_gave_permit(node),
                (Answer::Other, Some(ownership)) if matches!(op, Op::Succeed { .. }) => {
                    ownership.set_reached(node, false)
                }
                (Answer::Failed(_), _) => observe::node_failed(&self.label),
                _ => {}
            }
            if let Some(heal) = round
                .and_then(|round| round.answer(node, answer, voter.filter(|_| op.needs_service())))
            {
                self.queue.submit(heal, None);
            }
        }
    }
}

/// A lease that outlived its client's registration would be hidden from clients with other nodes.
fn unregistered() -> NodeError {
    NodeError::passing(
        "answered before this client had told it its list of nodes anew, as after a long pause; try again",
    )
}

fn is_denied_key(error: &str) -> bool {
    error.starts_with("NOPERM") && error.contains("to access")
}

//! What a session makes of each reply.

use super::{Flight, Kind, Mode, Session};
use crate::config::RestartPolicy;
use crate::node::batch::{self, Service};
use crate::node::identity::Identity;
use crate::node::lane::Job;
use crate::node::marker::{self, Reading};
use crate::node::roll::Contact;
use crate::node::server::Server;
use crate::node::{Answer, Health, Op, Trouble, resp};
use crate::observe;
use crate::proto::founding::Origin;
use crate::proto::{Moment, clock};
use redis::{PushKind, Value};
use std::time::Duration;

/// How often a node is probed while it serves, sits out, and answers with errors.
const PROBE_SERVING: Duration = Duration::from_secs(5);
const PROBE_QUARANTINED: Duration = Duration::from_secs(1);
const PROBE_FAILING: Duration = Duration::from_millis(200);

impl Session<'_> {
    /// An error ends the session.
    pub(super) fn receive(&mut self, reply: &Value) -> Result<(), Trouble> {
        if let Value::Push { kind, data } = reply
            && *kind != PushKind::Subscribe
        {
            if let Some(line) = data.get(1).and_then(resp::text).and_then(|id| id.parse().ok()) {
                self.listener.woken(line);
            }
            return Ok(());
        }
        let Flight { sent, kind } = self.flights.pop_front().ok_or_else(Trouble::garbled)?;
        self.overdue = self.overdue.saturating_sub(1);
        let now = self.nodes.host.now();
        match kind {
            Kind::Subscribe => self.subscribed = resp::error(reply).is_none(),
            Kind::Info => self.take_info(reply)?,
            Kind::Probe(round) => {
                let answer = self.take_marker(reply, sent, now).unwrap_or_else(|trouble| {
                    self.suspend(&trouble, now + PROBE_FAILING);
                    Answer::Failed(trouble)
                });
                round.map(|round| round.answer(self.lane.index, answer, None));
            }
            Kind::Batch(jobs, voter) => self.take_batch(reply, jobs, voter, sent, now),
        }
        Ok(())
    }

    /// Stops using the node until a probe at `next_probe` succeeds.
    fn suspend(&mut self, trouble: &Trouble, next_probe: Moment) {
        observe::node_failed(&self.label);
        self.nodes.condemn(self.lane, trouble);
        (self.mode, self.next_probe) = (Mode::Unsure, self.next_probe.min(next_probe));
    }

    fn take_info(&mut self, reply: &Value) -> Result<(), Trouble> {
        let server = Server::assess(reply, self.endpoint, self.nodes.config.policy)?;
        // The probe behind this went with the old run_id, so its answer must not count.
        if server.run_id != self.server.run_id {
            return Err(Trouble::passing("changed its run_id on an open connection"));
        }
        self.server = server;
        Ok(())
    }

    fn take_time(&mut self, time: u64, sent: Moment, now: Moment) {
        let offset = clock::offset(self.offset, time, sent, now);
        if self.offset.replace(offset) != Some(offset) {
            self.nodes.roll.set_offset(self.lane.index, offset);
        }
        if let Mode::Serving(service) = &mut self.mode {
            service.time = time;
        }
    }

    fn take_marker(&mut self, reply: &Value, sent: Moment, now: Moment) -> Result<Answer, Trouble> {
        let Reading { marker, serves_from, floor, write_error } =
            marker::read(reply, self.endpoint)?;
        let full = match write_error.map(|error| (error.contains("OOM"), error)) {
            Some((false, error)) => return Err(Trouble::answered(self.endpoint, &error)),
            other => other.map(|(_, error)| Trouble::answered(self.endpoint, &error)),
        };
        self.take_time(marker.time, sent, now);
        let left = Duration::from_micros(serves_from.saturating_sub(marker.time));
        let identity = Identity::new(marker.id, self.server.run_id.as_deref(), self.link.peer);
        let health = if left.is_zero() {
            let (opening, time) = (marker::opening(marker.id), marker.time);
            self.mode = Mode::Serving(Service { identity, opening, floor, time });
            self.next_probe = now + PROBE_SERVING;
            self.lane.open();
            Health::Serving
        } else {
            let why = match marker.origin {
                Origin::Recovering => "it restarted or lost its data",
                _ if self.nodes.config.policy == RestartPolicy::Strict => {
                    "it was blank, and the strict restart policy trusts no founding"
                }
                _ => "it is blank and the nodes were not founded together",
            };
            let trouble = Trouble::quarantine(why, now + left);
            (self.mode, self.next_probe) = (Mode::Quarantined, now + left.min(PROBE_QUARANTINED));
            self.lane.shut(&trouble);
            Health::Out(trouble)
        };
        let contact = Contact {
            server: self.server.clone(),
            marker: marker.clone(),
            latency: now - sent,
            served: Duration::from_micros(marker.time.saturating_sub(serves_from)),
            full,
            identity,
            subscribed: self.subscribed,
        };
        self.nodes.roll.update(self.lane.index, |view| {
            (view.health, view.known_id, view.contact) = (health, Some(marker.id), Some(contact));
        });
        Ok(Answer::Probed(Box::new(marker)))
    }

    fn take_batch(
        &mut self,
        reply: &Value,
        mut jobs: Vec<Job>,
        voter: Option<Identity>,
        sent: Moment,
        now: Moment,
    ) {
        let node = self.lane.index;
        let Some(read) = batch::read(reply, &jobs, self.endpoint) else {
            self.loaded = false;
            match resp::error(reply) {
                // Nothing ran. A take whose release has since been queued is closed, and is
                // dropped instead of being sent again, so no release is overtaken.
                Some(error) if error.starts_with("NOSCRIPT") => self.returned.append(&mut jobs),
                // The ACL denies one of the keys, so nothing ran. The node is sound, and a release
                // of that key would be refused for ever, with every batch that carried it.
                Some(error) if error.starts_with("NOPERM") && error.contains("to access") => {
                    let trouble = Trouble::answered(self.endpoint, &error);
                    for mut job in jobs.drain(..) {
                        if let Op::Take { claim, .. } = &job.op {
                            claim.set_reached(node, false);
                        }
                        job.fail(node, &trouble);
                    }
                }
                error => {
                    let trouble = error
                        .map_or_else(Trouble::garbled, |it| Trouble::answered(self.endpoint, &it));
                    self.suspend(&trouble, now + PROBE_FAILING);
                    jobs.iter_mut().for_each(|job| job.fail(node, &trouble));
                    jobs.retain(|job| job.op.is_release());
                }
            }
            return self.lane.send_again(jobs.into_iter());
        };
        observe::node_replied(&self.label, now - sent);
        if let Some(time) = read.time {
            self.take_time(time, sent, now);
        }
        let forgot = !read.marker_matched && jobs.iter().any(|job| job.op.needs_service());
        let forgot = forgot.then(|| Trouble::passing("has lost its marker, and so its data"));
        if let Some(trouble) = &forgot {
            self.suspend(trouble, now);
        }
        for (Job { op, round }, answer) in jobs.into_iter().zip(read.answers) {
            // Another client has loaded the script, so this batch ran ahead of one that is returned.
            if matches!(op, Op::Barrier) && !self.returned.is_empty() {
                self.returned.push(Job { op, round });
                continue;
            }
            let answer =
                forgot.clone().filter(|_| op.needs_service()).map_or(answer, Answer::Failed);
            match (&answer, op.claim()) {
                (Answer::Refused(_), Some(claim)) => claim.set_reached(node, false),
                (Answer::Failed(_), _) => observe::node_failed(&self.label),
                _ => {}
            }
            if let Some(heal) = round
                .and_then(|round| round.answer(node, answer, voter.filter(|_| op.needs_service())))
            {
                self.lane.submit(heal, None);
            }
        }
    }
}

//! A session's probes, by which it learns what the server is, whether it serves, and its time.

use super::{Flight, Kind, Mode, PROBE_FAILING, Session};
use crate::config::RestartPolicy;
use crate::nodes::identity::Identity;
use crate::nodes::send_queue::Probe;
use crate::nodes::server::Server;
use crate::nodes::table::ProbeResult;
use crate::nodes::{Health, Round};
use crate::proto::clock_watch::Sample;
use crate::proto::floor::{self, Standing};
use crate::proto::founding::Origin;
use crate::proto::views::COVER;
use crate::proto::{Moment, backoff, clock};
use crate::resp::{self, NodeError};
use crate::script::Answer;
use crate::script::batch::Terms;
use crate::script::marker::{self, Errand, Reading, Role};
use redis::Value;
use std::sync::Arc;
use std::time::Duration;

/// How often a node is probed while it serves, and while it sits out. The first is lengthened by
/// up to `JITTER_MICROS`, so that clients that started together do not probe together.
const PROBE_SERVING: Duration = Duration::from_millis(4500);
const JITTER_MICROS: u64 = 1_000_000;
const PROBE_QUARANTINED: Duration = Duration::from_secs(1);
/// The same for a client that takes no locks, since there may be thousands that only watch.
const PROBE_ONLOOKER: Duration = Duration::from_secs(240);

/// What a session keeps for its probes.
pub(super) struct Probes {
    /// When the next is due.
    pub(super) next: Moment,
    offset: Option<i64>,
    /// Whether the node should have the marker script, so that its digest will do.
    loaded: bool,
    /// Whether the next goes right after the answer to an `INFO`, and so may stamp for a promotion.
    informed: bool,
    /// A batch gives votes only if it was sent before this, so that the client's registration
    /// outlives its leases. `renew_by` is what that will be once the latest probe is answered.
    pub(super) covered_until: Moment,
    renew_by: Moment,
    /// How many in a row have found the node in quarantine.
    in_quarantine: u32,
}

impl Probes {
    pub(super) fn new(loaded: bool) -> Self {
        Self {
            next: Moment::NEVER,
            offset: None,
            loaded,
            informed: true,
            covered_until: Moment::default(),
            renew_by: Moment::NEVER,
            in_quarantine: 0,
        }
    }
}

impl Session<'_> {
    pub(super) fn send_probes(&mut self, now: Moment) {
        loop {
            let probe = self.queue.next_probe();
            if probe.is_none() && now < self.probes.next {
                return;
            }
            self.send_probe(probe, now);
        }
    }

    /// The `INFO` ends the session if the `run_id` that goes with the probe is out of date.
    pub(super) fn send_probe(&mut self, probe: Option<Probe>, now: Moment) {
        resp::command(&mut self.connection.out, &["INFO"]);
        self.flights.push_back(Flight { sent: now, kind: Kind::Info });
        self.send_marker(probe, now);
    }

    fn send_marker(&mut self, probe: Option<Probe>, now: Moment) {
        let errand = probe.as_ref().map_or(&Errand::Nothing, |probe| &probe.errand);
        let terms = self.nodes.agreement.terms(self.queue.index, now);
        let request = marker::Request {
            fresh: self.nodes.random(),
            known: self.nodes.table.read(|infos| infos.get(self.queue.index)?.known_id),
            run_id: self.server.run_id.as_deref(),
            test_write: probe.is_some() || !matches!(self.mode, Mode::Serving(..)),
            promotion: self.server.promotion.as_deref(),
            promotion_is_fresh: std::mem::take(&mut self.probes.informed),
            role: self.nodes.role(),
            errand,
            view: terms.view.as_ref(),
            client: &self.nodes.record.id,
            challenge: terms.challenge,
            longest_max_ttl: terms.longest_max_ttl,
            with_clients: terms.wants_clients && probe.is_some(),
            // Errands are rare, and so need not be kept for sending again.
            loaded: std::mem::replace(&mut self.probes.loaded, true)
                && matches!(errand, Errand::Nothing),
        };
        marker::write(
            &mut self.connection.out,
            &self.nodes.namespace,
            &self.nodes.config,
            &request,
        );
        let kind = Kind::Probe(probe.map(|it| it.round), terms.view.is_some());
        self.flights.push_back(Flight { sent: now, kind });
        self.probes.renew_by = terms.view.map_or(Moment::NEVER, |_| now + COVER);
        self.probes.next = self.probes.renew_by;
    }

    pub(super) fn receive_info(&mut self, reply: &Value) -> Result<(), NodeError> {
        let had_run_id = self.server.run_id.is_some();
        let server = Server::assess(reply, self.endpoint, self.nodes.config.policy, had_run_id)?;
        // The probe behind this went with the old run_id, so its answer must not count.
        if server.run_id != self.server.run_id {
            return Err(NodeError::passing(
                "turned into another server on an open connection (its run_id changed), so it may have lost locks",
            ));
        }
        if server.promotion != self.server.promotion && server.promotion.as_deref() != Some("0") {
            return Err(NodeError::passing(
                "has been a replica for a while, so it may have lost locks; turn off failover for it",
            ));
        }
        self.server = server;
        Ok(())
    }

    pub(super) fn note_time(&mut self, time: u64, sent: Moment, now: Moment) {
        if time >= clock::HORIZON {
            // No proposal may follow it, and the probe will take the node out.
            self.probes.next = now;
            return;
        }
        let offset = clock::offset(self.probes.offset, time, sent, now);
        if self.probes.offset.replace(offset) != Some(offset) {
            self.nodes.table.set_offset(self.queue.index, offset);
        }
        if let Mode::Serving(_, terms) = &mut self.mode {
            terms.time = time;
        }
    }

    pub(super) fn receive_probe(
        &mut self,
        reply: &Value,
        round: Option<Arc<Round>>,
        registers: bool,
        sent: Moment,
        now: Moment,
    ) {
        if resp::error(reply).is_some_and(|error| error.starts_with("NOSCRIPT")) {
            self.probes.loaded = false;
            let probe = round.map(|round| Probe { errand: Errand::Nothing, round });
            return self.send_marker(probe, now);
        }
        let answer = self.receive_marker(reply, registers, sent, now).unwrap_or_else(|error| {
            self.suspend(&error, now + PROBE_FAILING);
            Answer::Failed(error)
        });
        if matches!(&answer, Answer::Probed(marker) if marker.standing == Standing::Unstamped)
            && self.nodes.role() > Role::Look
        {
            // The INFO ahead of this probe has confirmed the promotion that it went with.
            self.probes.informed = true;
            self.send_marker(None, now);
        }
        round.map(|round| round.answer(self.queue.index, answer, None));
    }

    /// Returns a warning if the node cannot keep views and may vote all the same.
    fn note_views(
        &mut self,
        reading: &Reading,
        registers: bool,
        sent: Moment,
        now: Moment,
    ) -> Result<Option<String>, NodeError> {
        let (nodes, problem) = (self.nodes, reading.views.problem.as_ref());
        if let Some(problem) = problem.filter(|_| nodes.config.require_agreement) {
            return Err(problem.clone());
        }
        if registers {
            self.probes.covered_until = sent + COVER;
        }
        if nodes.agreement.note(self.queue.index, reading, registers, sent, now) {
            let reached = nodes.agreement.reached();
            nodes.probe(&Errand::Nothing, |node| reached & 1 << node != 0);
        }
        Ok(problem.map(|it| format!("cannot reveal clients with other nodes, as it {it}")))
    }

    fn receive_marker(
        &mut self,
        reply: &Value,
        registers: bool,
        sent: Moment,
        now: Moment,
    ) -> Result<Answer, NodeError> {
        let reading = marker::read(reply, self.endpoint)?;
        let full = match reading.write_error.clone().map(|error| (error.contains("OOM"), error)) {
            Some((false, error)) => return Err(NodeError::answered(self.endpoint, &error)),
            other => other.map(|(_, error)| NodeError::answered(self.endpoint, &error)),
        };
        let mut server = self.server.clone();
        server.warnings.extend(self.note_views(&reading, registers, sent, now)?);
        let Reading { marker, ends, floor, .. } = reading;
        self.note_time(marker.time, sent, now);
        let identity =
            Identity::new(marker.id, self.server.run_id.as_deref(), self.connection.peer);
        let health = if marker.standing == Standing::Serves {
            let (opening, time) = (marker::opening(marker.id), marker.time);
            let reach = u64::try_from(self.nodes.config.max_ttl.as_micros() / 4).unwrap_or(0);
            self.mode = Mode::Serving(identity, Terms { opening, floor, reach, time });
            let pause = PROBE_SERVING + Duration::from_micros(self.nodes.random() % JITTER_MICROS);
            self.probes.next = match self.nodes.role() {
                Role::Lock => self.probes.renew_by.min(now + pause),
                Role::Stamp | Role::Look => now + PROBE_ONLOOKER + pause * 10,
            };
            self.probes.in_quarantine = 0;
            self.queue.open();
            Health::Serving
        } else {
            let left = Duration::from_micros(ends.saturating_sub(marker.time));
            let why = match (marker.standing, &marker.origin) {
                (Standing::Due { overdue, .. }, _) if overdue >= 2 * floor::GRACE => {
                    "it has yet to learn the latest token from the other nodes (a lock or \
                     `redfence status` that reaches a majority sees to that)"
                }
                (Standing::Unstamped, Origin::New) => "it is blank, and no client has used it yet",
                (_, Origin::Recovering) => "it restarted or lost its data",
                _ if self.nodes.config.policy == RestartPolicy::Strict => {
                    "it was blank, and under the strict restart policy even a first start must wait"
                }
                _ => {
                    "it is blank and may have lost locks (a first start skips the wait only if \
                      all nodes answer and are blank)"
                }
            };
            let error = NodeError::quarantine(why, now + left);
            let pause = if left.is_zero() { floor::GRACE } else { left.min(PROBE_QUARANTINED) };
            // One that gives no floors has only to notice the end.
            let pause = match self.nodes.role() {
                Role::Look if left.is_zero() || marker.standing == Standing::Unstamped => {
                    self.probes.in_quarantine += 1;
                    backoff::doubled(floor::GRACE, self.probes.in_quarantine - 1, PROBE_ONLOOKER)
                }
                Role::Look => left,
                Role::Stamp | Role::Lock => pause,
            };
            (self.mode, self.probes.next) = (Mode::Quarantined, now + pause);
            self.queue.shut(&error);
            if marker.origin == Origin::Recovering && self.nodes.role() == Role::Lock {
                self.load_script(now);
            }
            Health::Out(error)
        };
        let probe = ProbeResult {
            server,
            marker: marker.clone(),
            latency: now - sent,
            served: Duration::from_micros(marker.time.saturating_sub(ends)),
            full,
            identity,
            subscribed: self.subscribed,
        };
        self.nodes.table.update(self.queue.index, |info| {
            (info.health, info.probe) = (health, Some(probe));
            info.has_shown_run_id |= self.server.run_id.is_some();
            if marker.standing != Standing::Unstamped {
                info.known_id = Some(marker.id);
            }
        });
        let sample = Sample { sent, time: marker.time, received: now };
        self.nodes.table.watch_clock(self.queue.index, sample, &self.nodes.config);
        Ok(Answer::Probed(Box::new(marker)))
    }
}

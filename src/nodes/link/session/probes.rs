//! A session's probes. They read the node's state and its time, notice that it has restarted, store
//! what has been watched of its quarantine, and carry the client's changes to the membership.
//!
//! Where `INFO` has no `run_id`, a restart is noticed by the *sign*: a tiny script that names the
//! incarnation, and that a restarted server no longer has in its cache.

use super::state::{Kind, Mode, PROBE_FAILING, Session};
use crate::nodes::hub::Role;
use crate::nodes::send_queue::Probe;
use crate::nodes::table::{ProbeResult, Server};
use crate::proto::clock_watch::Sample;
use crate::proto::membership::chores::Change;
use crate::proto::membership::{Reading, Stage};
use crate::proto::watch::between_credits;
use crate::proto::{Moment, backoff, clock};
use crate::resp::{self, NodeError};
use crate::script::probe::{self, Found, Fresh, Request, State};
use crate::script::{batch, convert};
use redis::Value;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// How often a client that takes locks probes a node that serves: a sixth of its lease, within
/// these bounds. Up to a fifth is added, so that clients that started together do not probe together.
const PROBE_SERVING: (Duration, Duration) =
    (Duration::from_millis(250), Duration::from_millis(4500));
/// How often a node that does not serve is probed: the longest pause for a client that writes, and
/// the first for one that only reads.
const PROBE_WAITING: Duration = Duration::from_millis(500);
/// How often a client that takes no locks probes a node that serves. It is rare, since there may be
/// thousands that only observe.
const PROBE_ONLOOKER: Duration = Duration::from_secs(240);
/// A client's record outlasts its leases by this long.
const RECORD_MARGIN: Duration = Duration::from_secs(10);
/// The most script calls of one probe. It needs more than one to load the script, check a sign, or
/// give the node a new incarnation.
const MOST_CALLS: u8 = 8;

impl Session<'_, '_> {
    pub(super) fn send_probes(&mut self, now: Moment) {
        if self.probes.has_record && self.nodes.has_left.load(SeqCst) {
            self.probes.has_record = false;
            self.nodes.namespace.leave(&mut self.connection.out);
            self.await_reply(Kind::Unheeded, now);
        }
        while let Some(probe) =
            self.queue.next_probe().or_else(|| (self.probes.next <= now).then(Probe::default))
        {
            // The reply to `INFO` ends the session if the server has changed since the handshake.
            resp::command(&mut self.connection.out, &["INFO"]);
            self.await_reply(Kind::Info, now);
            self.call(probe, now);
        }
    }

    fn call(&mut self, mut probe: Probe, now: Moment) {
        let (nodes, role, config) = (self.nodes, self.nodes.role(), &self.nodes.config);
        (probe.calls, self.probes.next) = (probe.calls + 1, Moment::NEVER);
        if let Some((incarnation, _)) = self.probes.sign {
            probe::write_sign(&mut self.connection.out, incarnation, false);
            self.await_reply(Kind::Sign(incarnation), now);
        }
        let (replaces, fresh) = match &probe.change {
            Some(Change::Replace(former)) => (Some(*former), Some(nodes.random())),
            Some(Change::Convert { .. }) => (None, Some(nodes.random())),
            Some(Change::Store(store)) => {
                (store.replaces.map(Some), store.replaces.and(Some(store.incarnation)))
            }
            None => (None, None),
        };
        if let Some(incarnation) = fresh {
            probe::write_sign(&mut self.connection.out, incarnation, true);
            self.await_reply(Kind::Unheeded, now);
        }
        let fresh = Fresh {
            incarnation: fresh.unwrap_or(0),
            run: &self.server.run,
            database: self.endpoint.db,
        };
        if let Some(Change::Convert { force }) = probe.change {
            convert::write(&mut self.connection.out, &nodes.namespace, Some(force), &fresh);
            return self.await_reply(Kind::Convert(probe), now);
        }
        let store =
            if let Some(Change::Store(store)) = &probe.change { Some(&**store) } else { None };
        let known = self.reading.as_ref().map_or(0, |reading| reading.incarnation);
        let incarnation = store.map_or(known, |store| store.incarnation);
        let quarantine = self.probes.quarantine.filter(|_| incarnation == known);
        let locks = role == Role::Lock && !nodes.has_left.load(SeqCst);
        let may_sweep = locks && quarantine.is_none() && self.watcher.age() >= self.period();
        let request = Request {
            writes: role > Role::Look && self.lacks.is_none(),
            replace: replaces.map(|former| (former, fresh)),
            incarnation,
            watched: quarantine.map(|it| (it.began, self.watcher.watched(it))),
            // Asks for a quarantine that covers this client's leases, unless that much has been
            // watched already.
            announce: quarantine
                .filter(|it| locks && it.stored < config.max_ttl)
                .map(|_| config.max_ttl),
            store,
            record: locks.then(|| (now - nodes.started, config.max_ttl + RECORD_MARGIN)),
            sweep: (may_sweep && self.probes.sweeps_until <= now)
                .then(|| config.default_lease().ttl / 3),
            with_clients: probe.round.is_some() && nodes.wants_clients.load(SeqCst),
        };
        self.probes.has_record |= request.writes && locks;
        let loaded = std::mem::replace(&mut self.probes.loaded, true);
        probe::write(&mut self.connection.out, &nodes.namespace, &request, loaded);
        self.await_reply(Kind::Probe(probe), now);
    }

    pub(super) fn period(&self) -> Duration {
        (self.nodes.config.default_lease().ttl / 6).clamp(PROBE_SERVING.0, PROBE_SERVING.1)
    }

    pub(super) fn receive_info(&mut self, reply: &Value) -> Result<(), NodeError> {
        let had_run_id = self.server.run.id.is_some();
        let server = Server::assess(reply, self.endpoint, self.nodes.config.policy, had_run_id)?;
        // The probe that follows this `INFO` would be checked against the old `run_id`, and miss
        // the restart. Ending the session discards its reply.
        if server.run.id != self.server.run.id {
            return Err(NodeError::passing(
                "turned into another server on an open connection (its run_id changed), so it may have lost locks",
            ));
        }
        if server.was_promoted_since(&self.server.run) {
            return Err(NodeError::passing(
                "has been a replica for a while, so it may have lost locks",
            ));
        }
        self.server = server;
        Ok(())
    }

    pub(super) fn receive_sign(
        &mut self,
        reply: &Value,
        incarnation: u64,
    ) -> Result<(), NodeError> {
        let error = resp::error(reply);
        if let Some(error) = error.as_ref().filter(|it| !it.starts_with("NOSCRIPT")) {
            return Err(NodeError::answered(self.endpoint, error));
        }
        self.probes.sign = Some((incarnation, Some(error.is_none())));
        Ok(())
    }

    pub(super) fn note_time(&mut self, time: u64, sent: Moment, now: Moment) {
        if time >= clock::HORIZON {
            // Tokens must not be proposed from this clock. A probe at once marks the node as out.
            self.probes.next = now;
            return;
        }
        let offset = clock::offset(self.probes.offset, time, sent, now);
        if self.probes.offset.replace(offset) != Some(offset) {
            self.nodes.table.set_offset(self.queue.index, offset);
        }
    }

    /// Makes another call for the same probe. Until the probe ends, the node gets no new requests
    /// for locks or renewals, and its votes do not count.
    fn call_again(&mut self, mut probe: Probe, change: Option<Change>, now: Moment) {
        self.reading = None;
        self.mode = if self.mode == Mode::Hung { Mode::Hung } else { Mode::Unsure };
        if probe.calls >= MOST_CALLS {
            let error = NodeError::passing("keeps losing its state or its scripts");
            return self.probe_failed(probe, error, now);
        }
        probe.change = change;
        self.call(probe, now);
    }

    fn probe_failed(&mut self, mut probe: Probe, error: NodeError, now: Moment) {
        let error = self.explain(error);
        self.suspend(&error, now + PROBE_FAILING);
        probe.end(self.queue.index, Err(error));
    }

    pub(super) fn receive_probe(&mut self, reply: &Value, probe: Probe, sent: Moment, now: Moment) {
        if resp::error(reply).is_some_and(|error| error.starts_with("NOSCRIPT"))
            && probe.calls < MOST_CALLS
        {
            self.probes.loaded = false;
            return self.call(probe, now);
        }
        let mut state = match probe::read(reply, self.endpoint).and_then(|found| self.check(found))
        {
            Ok(Found::State(state)) => state,
            Ok(Found::NotAHash) => {
                let fresh =
                    Fresh { incarnation: 0, run: &self.server.run, database: self.endpoint.db };
                convert::write(&mut self.connection.out, &self.nodes.namespace, None, &fresh);
                return self.await_reply(Kind::Convert(probe), now);
            }
            Err(error) => return self.probe_failed(probe, error, now),
        };
        let former = (state.reading.stage != Stage::Untouched).then_some(state.reading.incarnation);
        match former.map_or(Some(true), |_| self.has_restarted(&state)) {
            None => return self.call_again(probe, None, now),
            Some(true) if self.nodes.role() > Role::Look => {
                return self.call_again(probe, Some(Change::Replace(former)), now);
            }
            Some(true) => {
                state.reading =
                    Reading { stage: Stage::Untouched, watched: Duration::ZERO, ..state.reading }
            }
            Some(false) => {}
        }
        self.note_state(*state, probe, sent, now);
    }

    pub(super) fn receive_conversion(
        &mut self,
        reply: &Value,
        mut probe: Probe,
        sent: Moment,
        now: Moment,
    ) {
        match convert::read(reply, self.endpoint) {
            Ok(None) => self.call_again(probe, None, now),
            Ok(Some(stage)) => {
                (self.mode, self.reading) = (Mode::Unsure, None);
                self.nodes
                    .table
                    .probed(self.queue.index, self.result(Reading::at(stage), sent, now));
                self.probes.next = now + self.pause_while_out();
                probe.end(self.queue.index, Ok(()));
            }
            Err(error) => self.probe_failed(probe, error, now),
        }
    }

    /// Refuses a node that this client could not use safely.
    fn check(&self, found: Found) -> Result<Found, NodeError> {
        if let Some(lacks) = self.lacks.as_ref().filter(|_| self.nodes.role() > Role::Look) {
            return Err(lacks.clone());
        }
        let Found::State(state) = &found else { return Ok(found) };
        if self.server.run.id.is_none() && !state.forgets_scripts {
            return Err(NodeError::misconfigured(
                "denies INFO or hides its run_id, and before Redis 7 nothing else shows a restart \
                 from old data; allow +info",
            ));
        }
        match state.write_error.as_ref().filter(|error| !error.contains("OOM")) {
            Some(error) => Err(NodeError::answered(self.endpoint, error)),
            None => Ok(found),
        }
    }

    /// Whether the server has restarted, or been a replica, since the incarnation was made. Its data
    /// may then be old. `None` if the sign must be checked first.
    fn has_restarted(&mut self, state: &State) -> Option<bool> {
        let was_promoted =
            state.run.promotion.is_some() && self.server.was_promoted_since(&state.run);
        if let (Some(stored), Some(shown)) = (&state.run.id, &self.server.run.id) {
            self.probes.sign = None;
            return Some(stored != shown || was_promoted);
        }
        let incarnation = state.reading.incarnation;
        let found =
            self.probes.sign.filter(|(checked, _)| *checked == incarnation).and_then(|it| it.1);
        self.probes.sign = Some((incarnation, found));
        found.map(|found| !found || was_promoted)
    }

    fn result(&self, reading: Reading, sent: Moment, now: Moment) -> ProbeResult {
        ProbeResult {
            server: self.server.clone(),
            peer: self.connection.peer,
            reading,
            read_at: now,
            latency: now - sent,
            sat_out: Duration::ZERO,
            served: Duration::ZERO,
            full: None,
            subscribed: self.subscribed,
            clients: Vec::new(),
        }
    }

    fn note_state(&mut self, state: State, mut probe: Probe, sent: Moment, now: Moment) {
        let State { mut reading, tick, quarantine, sat_out, served, clients, .. } = state;
        let (nodes, node, role) = (self.nodes, self.queue.index, self.nodes.role());
        let sits_out = matches!(reading.stage, Stage::Unseated | Stage::Seated);
        if reading.stage != Stage::Untouched {
            self.watcher.saw_tick(reading.incarnation, tick);
            reading.watched = self.watcher.watched(quarantine);
        }
        self.probes.quarantine = sits_out.then_some(quarantine);
        self.note_time(reading.time, sent, now);
        (self.mode, self.reading) = (Mode::Ready, Some(reading.clone()));
        let (stage, sample) = (reading.stage, Sample { sent, time: reading.time, received: now });
        let full = state.write_error.map(|error| NodeError::answered(self.endpoint, &error));
        nodes.table.probed(
            node,
            ProbeResult { sat_out, served, full, clients, ..self.result(reading, sent, now) },
        );
        nodes.table.watch_clock(node, sample, &nodes.config);

        let pause = if stage == Stage::Serving {
            self.probes.not_serving = 0;
            let period = if role == Role::Lock { self.period() } else { PROBE_ONLOOKER };
            period + (period / 5).mul_f64((nodes.random() % 1024) as f64 / 1024.0)
        } else {
            let end = nodes.table.read(|infos| infos.get(node)?.error()?.quarantine_end());
            let left = end.map(|end| end - now).filter(|left| !left.is_zero());
            match left {
                Some(left) if role == Role::Look && sits_out => left,
                Some(left) => left.min(self.pause_while_out()),
                None => self.pause_while_out(),
            }
        };
        self.probes.next = now + pause;
        if state.sweeps {
            self.sweep(0, self.watcher.tick_before(nodes.config.default_lease().ttl), now);
        }
        // Loads the lock script during the quarantine. Otherwise every client that connects
        // meanwhile would find it missing, and all would send its text when the quarantine ends.
        if sits_out && role == Role::Lock && !std::mem::replace(&mut self.loaded, true) {
            batch::write_empty(&mut self.connection.out, &nodes.namespace, false);
            self.await_reply(Kind::Unheeded, now);
        }
        probe.end(node, Ok(()));
    }

    fn pause_while_out(&mut self) -> Duration {
        self.probes.not_serving = self.probes.not_serving.saturating_add(1);
        match self.nodes.role() {
            Role::Look => {
                backoff::doubled(PROBE_WAITING, self.probes.not_serving - 1, PROBE_ONLOOKER)
            }
            _ => between_credits(self.watcher.age() * 2, PROBE_WAITING),
        }
    }
}

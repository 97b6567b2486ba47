//! A session's loop: reading replies, writing what is due, and noticing that the node hangs.

use super::state::{Flight, Kind, Mode, Probes, Session};
use crate::config::Endpoint;
use crate::host::Alarm;
use crate::nodes::hub::Nodes;
use crate::nodes::link::handshake::Greeted;
use crate::nodes::link::watcher::Watcher;
use crate::nodes::send_queue::{Job, SendQueue};
use crate::observe;
use crate::proto::Moment;
use crate::proto::liveness::Liveness;
use crate::resp::{self, NodeError};
use crate::script::Op;
use crate::script::batch::Packer;
use crate::script::messages::Heartbeat;
use redis::{PushKind, Value};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::task::{Context, Poll};

impl<'a, 'n> Session<'a, 'n> {
    pub(in crate::nodes::link) fn new(
        nodes: &'a Nodes,
        queue: &'a SendQueue,
        endpoint: &'a Endpoint,
        Greeted { connection, server, pushes, has_scripts, lacks }: Greeted,
        liveness: &'a mut Liveness,
        watcher: &'a mut Watcher<'n>,
    ) -> Self {
        let mut session = Self {
            nodes,
            queue,
            endpoint,
            label: endpoint.label(),
            connection,
            liveness,
            watcher,
            server,
            lacks,
            subscribed: false,
            mode: Mode::Unsure,
            reading: None,
            flights: VecDeque::new(),
            overdue: 0,
            loaded: has_scripts,
            returned: Vec::new(),
            probes: Probes { loaded: has_scripts, ..Probes::default() },
            packer: Packer::default(),
            alarm: Alarm::default(),
        };
        if pushes {
            // Subscribed before any take, so that no wake-up falls between a refusal and this.
            nodes.namespace.subscribe(&mut session.connection.out);
            session.await_reply(Kind::Subscribe, nodes.now());
        }
        session.send_probes(nodes.now());
        session
    }

    /// Marks the node as out.
    pub(in crate::nodes::link) fn end(mut self, error: &NodeError) {
        self.nodes.table.mark_out(self.queue.index, error);
        self.abandon(error);
    }

    /// Ends the session in favour of a connection that is already open. Renewals in flight are sent
    /// again there, since running twice does them no harm. Requests for a lock fail instead: the
    /// copy on the old connection could still run after the lock's release.
    pub(in crate::nodes::link) fn hand_over(mut self) {
        let is_awaited = |job: &mut Job| matches!(job.op, Op::Renew { .. }) && job.round.is_some();
        let mut renewals = Vec::new();
        for flight in &mut self.flights {
            if let Kind::Batch(jobs, _) = &mut flight.kind {
                renewals.extend(jobs.extract_if(.., is_awaited));
            }
        }
        self.abandon(&NodeError::no_answer("went silent on its connection"));
        self.queue.send_again(renewals.into_iter());
    }

    /// When the silence is reason to try a second connection.
    pub(in crate::nodes::link) fn doubt_at(&self) -> Moment {
        self.flights.front().map_or(Moment::NEVER, |oldest| self.liveness.doubt_at(oldest.sent))
    }

    fn give_up_at(&self) -> Moment {
        self.flights.front().map_or(Moment::NEVER, |oldest| self.liveness.give_up_at(oldest.sent))
    }

    /// Carries the queue's ops until the connection is of no more use, and says why.
    pub(in crate::nodes::link) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Infallible, NodeError>> {
        self.queue.watch(cx.waker());
        loop {
            // Replies come first, so that a pause of this process is not taken for the node's.
            while let Poll::Ready(reply) = self.connection.poll_reply(cx)? {
                self.receive(&reply)?;
                self.requeue_returned();
            }
            let now = self.nodes.now();
            self.time_out(now)?;
            self.requeue_returned();
            self.send_probes(now);
            self.send_subscriptions(false, now);
            self.send_batches(now);
            let _ = self.connection.poll_flush(cx)?;
            if !self.alarm.poll(&*self.nodes.host, self.next_deadline(), cx) {
                return Poll::Pending;
            }
        }
    }

    fn next_deadline(&self) -> Moment {
        let overdue = self.flights.get(self.overdue);
        let overdue = overdue.map_or(Moment::NEVER, |it| it.sent + self.nodes.config.node_timeout);
        self.probes.next.min(self.watcher.due).min(overdue).min(self.give_up_at())
    }

    fn time_out(&mut self, now: Moment) -> Result<(), NodeError> {
        let timeout = self.nodes.config.node_timeout;
        if self.give_up_at() <= now {
            return Err(NodeError::silent(timeout));
        }
        while let Some(flight) =
            self.flights.get_mut(self.overdue).filter(|it| it.sent + timeout <= now)
        {
            let error = NodeError::silent(timeout);
            if self.mode != Mode::Hung {
                observe::node_failed(&self.label);
                self.nodes.table.mark_out(self.queue.index, &error);
                (self.mode, self.probes.next) = (Mode::Hung, now);
            }
            fail(flight, self.queue.index, &error);
            self.overdue += 1;
        }
        Ok(())
    }

    /// An error ends the session.
    fn receive(&mut self, reply: &Value) -> Result<(), NodeError> {
        if let Value::Push { kind, data } = reply
            && !matches!(kind, PushKind::Subscribe | PushKind::Unsubscribe)
        {
            self.receive_message(data);
            return Ok(());
        }
        if resp::is_logged_out(reply) {
            return Err(NodeError::closed());
        }
        let Flight { sent, kind } = self.flights.pop_front().ok_or_else(NodeError::garbled)?;
        self.overdue = self.overdue.saturating_sub(1);
        let now = self.nodes.now();
        self.liveness.replied(sent, now);
        match kind {
            Kind::Subscribe => {
                self.subscribed = resp::error(reply).is_none();
                self.send_subscriptions(true, now);
            }
            // Messages from before this subscription were missed, so the observers must poll.
            Kind::Listen(name) => self.nodes.channels.tell(&name, Heartbeat::default()),
            Kind::Unheeded => {}
            Kind::Info => self.receive_info(reply)?,
            Kind::Sign(incarnation) => self.receive_sign(reply, incarnation)?,
            Kind::Probe(probe) => self.receive_probe(reply, probe, sent, now),
            Kind::Convert(probe) => self.receive_conversion(reply, probe, sent, now),
            Kind::Batch(jobs, incarnation) => {
                self.receive_batch(reply, jobs, incarnation, sent, now)
            }
        }
        Ok(())
    }

    /// Fails what is in flight. Its releases may not have run, so they go again. So do the removals
    /// of waiters, since a release ahead of one puts that waiter back.
    fn abandon(&mut self, error: &NodeError) {
        while let Some(mut flight) = self.flights.pop_back() {
            fail(&mut flight, self.queue.index, error);
            if let Kind::Batch(jobs, _) = flight.kind {
                self.queue.send_again(jobs.into_iter().filter(|job| job.op.gives_up()));
            }
        }
        self.queue.send_again(self.returned.drain(..));
    }
}

impl Drop for Session<'_, '_> {
    fn drop(&mut self) {
        self.abandon(&NodeError::passing("was cut off when the client's runtime stopped"));
    }
}

fn fail(flight: &mut Flight, node: usize, error: &NodeError) {
    match &mut flight.kind {
        Kind::Batch(jobs, _) => jobs.iter_mut().for_each(|job| job.fail(node, error)),
        Kind::Probe(probe) | Kind::Convert(probe) => probe.end(node, Err(error.clone())),
        Kind::Subscribe | Kind::Listen(_) | Kind::Unheeded | Kind::Info | Kind::Sign(_) => {}
    }
}

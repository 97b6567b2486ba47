//! One connection's life: what is sent when, and noticing that the node hangs.

mod batches;
mod channels;
mod probes;
mod record;

use super::handshake::Greeted;
use super::identity::Identity;
use super::send_queue::{Job, SendQueue};
use super::server::Server;
use super::{Nodes, OnWake, Round};
use crate::config::Endpoint;
use crate::host::Alarm;
use crate::observe;
use crate::proto::Moment;
use crate::proto::liveness::Liveness;
use crate::resp::{self, Connection, NodeError};
use crate::script::batch::{Packer, Terms};
use crate::script::election::Heartbeat;
use crate::script::{self, Answer, Op};
use channels::Subscriptions;
use probes::Probes;
use record::Recorded;
use redis::{PushKind, Value};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

/// How soon a node that answered with an error is probed again.
const PROBE_FAILING: Duration = Duration::from_millis(200);

/// A command whose reply is awaited.
struct Flight {
    sent: Moment,
    kind: Kind,
}

enum Kind {
    Subscribe,
    /// A subscription to this channel of an election.
    Listen(String),
    /// Nothing rests on its success.
    Unheeded,
    Info,
    /// With whether it registers the client's view.
    Probe(Option<Arc<Round>>, bool),
    /// With the server whose votes its answers are.
    Batch(Vec<Job>, Option<Identity>),
}

enum Mode {
    /// Nothing but probes may go, until one succeeds.
    Unsure,
    /// The queue is shut, and its releases are written behind the commands that hang.
    Hung,
    Quarantined,
    Serving(Identity, Terms),
}

pub(super) struct Session<'a> {
    nodes: &'a Nodes,
    queue: &'a SendQueue,
    endpoint: &'a Endpoint,
    on_wake: OnWake<'a>,
    label: String,
    connection: Connection,
    pub(super) liveness: &'a mut Liveness,
    server: Server,
    subscribed: bool,
    subscriptions: Subscriptions,
    mode: Mode,
    flights: VecDeque<Flight>,
    /// How many of the oldest flights have timed out.
    overdue: usize,
    /// Whether the node should have the batch script, so that its digest will do.
    loaded: bool,
    /// The jobs of batches that the node did not run, for lack of the script, oldest first.
    /// No batch is sent while there are any, so that none is overtaken.
    returned: Vec<Job>,
    probes: Probes,
    recorded: Recorded,
    packer: Packer,
    alarm: Alarm,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        nodes: &'a Nodes,
        queue: &'a SendQueue,
        endpoint: &'a Endpoint,
        on_wake: OnWake<'a>,
        Greeted { mut connection, server, pushes, has_scripts }: Greeted,
        liveness: &'a mut Liveness,
    ) -> Self {
        let mut flights = VecDeque::new();
        if pushes {
            // Subscribed before any take, so that no wake-up falls between a refusal and this.
            nodes.namespace.subscribe(&mut connection.out);
            flights.push_back(Flight { sent: nodes.host.now(), kind: Kind::Subscribe });
        }
        let mut session = Self {
            nodes,
            queue,
            endpoint,
            on_wake,
            label: endpoint.label(),
            connection,
            liveness,
            server,
            subscribed: false,
            subscriptions: Subscriptions::default(),
            mode: Mode::Unsure,
            flights,
            overdue: 0,
            loaded: has_scripts,
            returned: Vec::new(),
            probes: Probes::new(has_scripts),
            recorded: Recorded::No,
            packer: Packer::default(),
            alarm: Alarm::default(),
        };
        session.send_probe(queue.next_probe(), nodes.host.now());
        session
    }

    /// Marks the node as out.
    pub(super) fn end(mut self, error: &NodeError) {
        self.nodes.mark_out(self.queue, error);
        self.abandon(error);
    }

    /// Makes way for a connection that is already open. Renewals do no harm if they run twice, so
    /// they go again there. A take fails, since its first copy could outlast its release.
    pub(super) fn hand_over(mut self) {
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
    pub(super) fn doubt_at(&self) -> Moment {
        match self.flights.front() {
            None => Moment::NEVER,
            Some(oldest)
                if self.flights.iter().all(Flight::is_routine) && self.queue.is_routine() =>
            {
                self.liveness.doubt_idly_at(oldest.sent)
            }
            Some(oldest) => self.liveness.doubt_at(oldest.sent),
        }
    }

    fn give_up_at(&self) -> Moment {
        self.flights.front().map_or(Moment::NEVER, |oldest| self.liveness.give_up_at(oldest.sent))
    }

    /// Carries the queue's ops until the connection is of no more use, and says why.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Infallible, NodeError>> {
        self.queue.watch(cx.waker());
        loop {
            // Replies come first, so that a pause of this process is not taken for the node's.
            while let Poll::Ready(reply) = self.connection.poll_reply(cx)? {
                self.receive(&reply)?;
                self.requeue_returned();
            }
            let now = self.nodes.host.now();
            self.time_out(now)?;
            self.requeue_returned();
            self.send_probes(now);
            self.send_record(now);
            self.send_subscriptions(now);
            let earlier = self.flights.len();
            self.send_batches(now);
            self.note_leases(earlier, now);
            let _ = self.connection.poll_flush(cx)?;
            if !self.alarm.poll(&*self.nodes.host, self.next_deadline(), cx) {
                return Poll::Pending;
            }
        }
    }

    /// Looks at the flights from the `first` on.
    fn note_leases(&mut self, first: usize, now: Moment) {
        for flight in self.flights.iter().skip(first) {
            let Kind::Batch(jobs, _) = &flight.kind else { continue };
            for job in jobs {
                if let Op::Take { ttl, .. } | Op::Renew { ttl, .. } | Op::Succeed { ttl, .. } =
                    job.op
                {
                    self.liveness.lease_sent(ttl, now);
                }
            }
        }
    }

    fn next_deadline(&self) -> Moment {
        let overdue = self.flights.get(self.overdue);
        let overdue = overdue.map_or(Moment::NEVER, |it| it.sent + self.nodes.config.node_timeout);
        self.probes.next.min(overdue).min(self.give_up_at())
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
            if !matches!(self.mode, Mode::Hung) {
                observe::node_failed(&self.label);
                self.nodes.mark_out(self.queue, &error);
                (self.mode, self.probes.next) = (Mode::Hung, now);
            }
            flight.fail(self.queue.index, &error);
            self.overdue += 1;
        }
        Ok(())
    }

    /// An error ends the session.
    fn receive(&mut self, reply: &Value) -> Result<(), NodeError> {
        if let Value::Push { kind, data } = reply
            && !matches!(kind, PushKind::Subscribe | PushKind::Unsubscribe)
        {
            match self.nodes.namespace.heartbeat(data) {
                Some((channel, heartbeat)) => self.nodes.channels.tell(&channel, heartbeat),
                None => {
                    _ = script::WakeUp::read(data).map(|it| (self.on_wake)(self.queue.index, it))
                }
            }
            return Ok(());
        }
        if resp::is_logged_out(reply) {
            return Err(NodeError::closed());
        }
        let Flight { sent, kind } = self.flights.pop_front().ok_or_else(NodeError::garbled)?;
        self.overdue = self.overdue.saturating_sub(1);
        let now = self.nodes.host.now();
        self.liveness.replied(sent, now);
        match kind {
            Kind::Subscribe => self.subscribed = resp::error(reply).is_none(),
            // What was published before this went unheard.
            Kind::Listen(channel) => self.nodes.channels.tell(&channel, Heartbeat::default()),
            Kind::Unheeded => {}
            Kind::Info => self.receive_info(reply)?,
            Kind::Probe(round, registers) => {
                self.review_record(now);
                self.receive_probe(reply, round, registers, sent, now);
            }
            Kind::Batch(jobs, voter) => self.receive_batch(reply, jobs, voter, sent, now),
        }
        Ok(())
    }

    /// Stops using the node until a probe at `next_probe` succeeds.
    fn suspend(&mut self, error: &NodeError, next_probe: Moment) {
        observe::node_failed(&self.label);
        self.nodes.mark_out(self.queue, error);
        (self.mode, self.probes.next) = (Mode::Unsure, self.probes.next.min(next_probe));
    }

    /// Fails what is in flight. Its releases may not have run, so they go again.
    fn abandon(&mut self, error: &NodeError) {
        while let Some(mut flight) = self.flights.pop_back() {
            flight.fail(self.queue.index, error);
            if let Kind::Batch(jobs, _) = flight.kind {
                self.queue.send_again(jobs.into_iter().filter(|job| job.op.is_release()));
            }
        }
        self.queue.send_again(self.returned.drain(..));
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.abandon(&NodeError::passing("was cut off when the client's runtime stopped"));
    }
}

impl Flight {
    /// Whether it is a look from far back in a queue, or upkeep that no caller waits for.
    fn is_routine(&self) -> bool {
        match &self.kind {
            Kind::Batch(jobs, _) => jobs.iter().all(|job| job.op.is_far_look()),
            Kind::Probe(round, _) => round.is_none(),
            Kind::Unheeded | Kind::Info => true,
            Kind::Subscribe | Kind::Listen(_) => false,
        }
    }

    fn fail(&mut self, node: usize, error: &NodeError) {
        match &mut self.kind {
            Kind::Batch(jobs, _) => jobs.iter_mut().for_each(|job| job.fail(node, error)),
            Kind::Probe(round, _) => {
                round.take().map(|round| round.answer(node, Answer::Failed(error.clone()), None));
            }
            Kind::Subscribe | Kind::Listen(_) | Kind::Unheeded | Kind::Info => {}
        }
    }
}

//! One connection's life: what is sent when, and noticing that the node hangs.

mod replies;

use super::batch::{Packer, Service};
use super::identity::Identity;
use super::lane::{BATCH_KEYS, Job, Lane, Probe};
use super::link::Link;
use super::server::Server;
use super::{Answer, Listener, Nodes, Round, Trouble, marker, resp};
use crate::config::Endpoint;
use crate::host::Alarm;
use crate::observe;
use crate::proto::Moment;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

/// Commands that may await their replies, apart from probes and from releases to a hung node.
const MOST_IN_FLIGHT: usize = 4;
/// A hung connection is kept for this many time-outs, so that releases can follow their takes.
const PATIENCE: u32 = 3;

/// A command whose reply is awaited.
struct Flight {
    sent: Moment,
    kind: Kind,
}

enum Kind {
    Subscribe,
    Info,
    Probe(Option<Arc<Round>>),
    /// With the server whose votes its answers are.
    Batch(Vec<Job>, Option<Identity>),
}

enum Mode {
    /// Nothing but probes may go, until one succeeds.
    Unsure,
    /// The lane is shut, and its releases are written behind the commands that hang.
    Hung,
    Quarantined,
    Serving(Service),
}

pub(super) struct Session<'a> {
    nodes: &'a Nodes,
    lane: &'a Lane,
    endpoint: &'a Endpoint,
    listener: &'a dyn Listener,
    label: String,
    link: Link,
    server: Server,
    subscribed: bool,
    mode: Mode,
    flights: VecDeque<Flight>,
    /// How many of the oldest flights have timed out.
    overdue: usize,
    /// Whether the node has been sent the text of the batch script.
    loaded: bool,
    /// The jobs of batches that the node did not run, for lack of the script, oldest first.
    /// No batch is sent while there are any, so that none is overtaken.
    returned: Vec<Job>,
    next_probe: Moment,
    offset: Option<i64>,
    packer: Packer,
    alarm: Alarm,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        nodes: &'a Nodes,
        lane: &'a Lane,
        endpoint: &'a Endpoint,
        listener: &'a dyn Listener,
        mut link: Link,
        server: Server,
        pushes: bool,
    ) -> Self {
        let mut flights = VecDeque::new();
        if pushes {
            // Subscribed before any take, so that no wake-up falls between a refusal and this.
            let channel = format!("{}redfence:wake:{:016}", nodes.config.prefix, nodes.client_id);
            resp::command(&mut link.out, &["SUBSCRIBE", &channel]);
            flights.push_back(Flight { sent: nodes.host.now(), kind: Kind::Subscribe });
        }
        let mut session = Self {
            nodes,
            lane,
            endpoint,
            listener,
            label: endpoint.label(),
            link,
            server,
            subscribed: false,
            mode: Mode::Unsure,
            flights,
            overdue: 0,
            loaded: false,
            returned: Vec::new(),
            next_probe: Moment::NEVER,
            offset: None,
            packer: Packer::default(),
            alarm: Alarm::default(),
        };
        session.send_marker(lane.next_probe(), nodes.host.now());
        session
    }

    /// Carries the lane's ops until the connection is of no more use, condemns the node, and says why.
    pub(super) async fn run(&mut self) -> Trouble {
        let Err(trouble) = std::future::poll_fn(|cx| self.poll(cx)).await;
        self.nodes.condemn(self.lane, &trouble);
        self.abandon(&trouble);
        trouble
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Infallible, Trouble>> {
        self.lane.watch(cx.waker());
        loop {
            // Replies come first, so that a pause of this process is not taken for the node's.
            while let Poll::Ready(reply) = self.link.poll_reply(cx)? {
                self.receive(&reply)?;
                self.requeue_returned();
            }
            let now = self.nodes.host.now();
            self.time_out(now)?;
            self.requeue_returned();
            self.send_probes(now);
            self.send_batches(now);
            let _ = self.link.poll_flush(cx)?;
            if !self.alarm.poll(&*self.nodes.host, self.next_deadline(), cx) {
                return Poll::Pending;
            }
        }
    }

    fn next_deadline(&self) -> Moment {
        let timeout = self.nodes.config.node_timeout;
        let after =
            |index, span| self.flights.get(index).map_or(Moment::NEVER, |it| it.sent + span);
        self.next_probe
            .min(after(self.overdue, timeout))
            .min(after(0, timeout.saturating_mul(PATIENCE)))
    }

    fn time_out(&mut self, now: Moment) -> Result<(), Trouble> {
        let timeout = self.nodes.config.node_timeout;
        if self.flights.front().is_some_and(|it| it.sent + timeout.saturating_mul(PATIENCE) <= now)
        {
            return Err(Trouble::silent(timeout));
        }
        while let Some(flight) =
            self.flights.get_mut(self.overdue).filter(|it| it.sent + timeout <= now)
        {
            let trouble = Trouble::silent(timeout);
            if !matches!(self.mode, Mode::Hung) {
                observe::node_failed(&self.label);
                self.nodes.condemn(self.lane, &trouble);
                (self.mode, self.next_probe) = (Mode::Hung, now);
            }
            flight.fail(self.lane.index, &trouble);
            self.overdue += 1;
        }
        Ok(())
    }

    fn send_probes(&mut self, now: Moment) {
        loop {
            let probe = self.lane.next_probe();
            if probe.is_none() && now < self.next_probe {
                return;
            }
            resp::command(&mut self.link.out, &["INFO"]);
            self.flights.push_back(Flight { sent: now, kind: Kind::Info });
            self.send_marker(probe, now);
        }
    }

    fn send_marker(&mut self, probe: Option<Probe>, now: Moment) {
        let request = marker::Request {
            known: self.nodes.roll.read(|views| views.get(self.lane.index)?.known_id),
            run_id: self.server.run_id.as_deref(),
            test_write: probe.is_some() || !matches!(self.mode, Mode::Serving(_)),
            founding: probe.as_ref().and_then(|probe| probe.founding.as_ref()),
        };
        marker::write(&mut self.link.out, self.nodes, &request);
        self.flights.push_back(Flight { sent: now, kind: Kind::Probe(probe.map(|it| it.round)) });
        self.next_probe = Moment::NEVER;
    }

    /// Gives the returned jobs back to the lane, once no later batch can join them. A lane that
    /// has shut gets them at once, since it decides which of them outlast an outage.
    fn requeue_returned(&mut self) {
        if self.returned.is_empty() {
            return;
        }
        let is_batch = |flight: &Flight| matches!(flight.kind, Kind::Batch(..));
        if !(matches!(self.mode, Mode::Serving(_)) && self.flights.iter().any(is_batch)) {
            self.lane.send_again(self.returned.drain(..));
        }
    }

    fn send_batches(&mut self, now: Moment) {
        while self.returned.is_empty() {
            // The last places are kept for full batches, which gain nothing by waiting.
            let room = self.flights.len() < MOST_IN_FLIGHT / 2
                || self.flights.len() < MOST_IN_FLIGHT && self.lane.queued() >= BATCH_KEYS;
            let service = match &self.mode {
                Mode::Serving(service) if room => Some(service),
                Mode::Quarantined if room => None,
                Mode::Hung => None,
                _ => return,
            };
            let jobs = self.lane.next_batch(now, self.nodes.config.node_timeout);
            if jobs.is_empty() {
                return;
            }
            let jobs =
                self.packer.write(&mut self.link.out, jobs, self.nodes, service, self.loaded);
            self.loaded = true;
            let kind = Kind::Batch(jobs, service.map(|service| service.identity));
            self.flights.push_back(Flight { sent: now, kind });
        }
    }

    /// Fails what is in flight. Its releases may not have run, so they go again.
    fn abandon(&mut self, trouble: &Trouble) {
        while let Some(mut flight) = self.flights.pop_back() {
            flight.fail(self.lane.index, trouble);
            if let Kind::Batch(jobs, _) = flight.kind {
                self.lane.send_again(jobs.into_iter().filter(|job| job.op.is_release()));
            }
        }
        self.lane.send_again(self.returned.drain(..));
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.abandon(&Trouble::passing("was cut off when the client's runtime stopped"));
    }
}

impl Flight {
    fn fail(&mut self, node: usize, trouble: &Trouble) {
        match &mut self.kind {
            Kind::Batch(jobs, _) => jobs.iter_mut().for_each(|job| job.fail(node, trouble)),
            Kind::Probe(round) => {
                round.take().map(|round| round.answer(node, Answer::Failed(trouble.clone()), None));
            }
            Kind::Subscribe | Kind::Info => {}
        }
    }
}

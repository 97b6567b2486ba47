//! Keeping one node connected: run a session, and replace its connection when that fails or has
//! been silently dropped.

use super::handshake::{Greeted, Handshakes, Setback};
use super::session::Session;
use super::watcher::Watcher;
use crate::config::Endpoint;
use crate::host::Alarm;
use crate::nodes::hub::Nodes;
use crate::nodes::send_queue::SendQueue;
use crate::observe;
use crate::proto::liveness::Liveness;
use crate::proto::{Moment, backoff};
use crate::resp::NodeError;
use futures::FutureExt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

/// A connection that has lasted this long was a success, however it ends.
const STEADY: Duration = Duration::from_secs(1);
/// Reconnects are spread at random over this long, so that clients that lost a node together do not
/// all return at once.
const SPREAD: Duration = Duration::from_millis(250);

/// One future per node, which keeps it connected and carries its ops, for ever.
pub(crate) fn connections(nodes: &Nodes) -> impl Iterator<Item = impl Future<Output = ()>> {
    nodes
        .queues
        .iter()
        .zip(&nodes.config.endpoints)
        .map(|(queue, endpoint)| run(nodes, queue, endpoint))
}

async fn run(nodes: &Nodes, queue: &SendQueue, endpoint: &Endpoint) {
    let label = endpoint.label();
    let mut node =
        Node { nodes, queue, label, handshakes: Handshakes::new(nodes, queue.index, endpoint) };
    let (mut liveness, mut watcher) =
        (Liveness::new(nodes.config.node_timeout), Watcher::new(nodes));
    let mut greeted = node.connect(nodes.config.connect_timeout.is_some(), false).await;
    loop {
        // This copy of the endpoint has the password that the connection used, so the session can
        // keep that password out of its error messages.
        let (endpoint, opened) = (greeted.connection.endpoint.clone(), nodes.now());
        let mut session =
            Session::new(nodes, queue, &endpoint, greeted, &mut liveness, &mut watcher);
        let outcome = node.carry(&mut session).await;
        match &outcome {
            Ok(_) => session.hand_over(),
            Err(error) => session.end(error),
        }
        let now = nodes.now();
        let steady = now - opened >= STEADY;
        greeted = match outcome {
            Ok(successor) => {
                node.replaced();
                if !steady {
                    liveness.false_alarm(now);
                }
                successor
            }
            Err(error) => node.reconnect(&error, steady, liveness.allowance(now)).await,
        };
    }
}

struct Node<'a> {
    nodes: &'a Nodes,
    queue: &'a SendQueue,
    label: String,
    handshakes: Handshakes<'a>,
}

impl Node<'_> {
    /// Waits for a connection. The node is marked as out as soon as an attempt is overdue. Queued
    /// probes fail then too, unless `patient` lets them wait until an attempt fails outright. If
    /// `eager`, the pause before the first attempt is cut short when the client has no quorum.
    async fn connect(&mut self, mut patient: bool, mut eager: bool) -> Greeted {
        let (nodes, queue) = (self.nodes, self.queue);
        let mut no_quorum = pin!(nodes.table.until(|| !nodes.table.has_quorum()).fuse());
        poll_fn(|cx| {
            loop {
                queue.watch(cx.waker());
                if queue.has_probe() || eager && no_quorum.as_mut().poll(cx).is_ready() {
                    self.handshakes.hurry();
                }
                match ready!(self.handshakes.poll(cx)) {
                    Ok(greeted) => return Poll::Ready(greeted),
                    Err(Setback::Overdue(error)) if patient => {
                        nodes.table.mark_out(queue.index, &error)
                    }
                    Err(Setback::Overdue(error) | Setback::Failed(error)) => {
                        nodes.table.mark_out(queue.index, &error);
                        self.failed(&error);
                        patient = false;
                    }
                }
                eager = false;
            }
        })
        .await
    }

    /// `allowance` is how long the client's leases can do without the node.
    async fn reconnect(&mut self, error: &NodeError, steady: bool, allowance: Duration) -> Greeted {
        self.failed(error);
        if steady && *error == NodeError::closed() {
            // Servers close connections that are idle or whose login has expired, often all nodes
            // at once. The node is likely fine, so ops wait for the new connection instead of
            // failing.
            self.queue.open();
        }
        match steady {
            _ if self.handshakes.are_running() => {}
            true => {
                let pause = backoff::jittered(allowance.min(SPREAD), self.nodes.random());
                self.handshakes.start_over(pause);
            }
            false => self.handshakes.back_off(),
        }
        self.connect(false, steady).await
    }

    fn failed(&self, error: &NodeError) {
        observe::node_failed(&self.label);
        self.nodes.table.disconnected(self.queue.index);
        self.queue.disconnected(error, self.nodes.now());
    }

    fn replaced(&self) {
        observe::node_failed(&self.label);
        observe::node_warning(&self.label, "went silent on its connection, and has a new one");
        self.nodes.table.count_as_start(self.queue.index);
    }

    /// Runs the session until it fails, or returns a second connection to replace it. That
    /// connection is tried when a reply is late, and takes over if it answers while the session's
    /// own still has not. Any reply on the session's own connection ends the trial.
    async fn carry(&mut self, session: &mut Session<'_, '_>) -> Result<Greeted, NodeError> {
        let (host, mut alarm) = (&*self.nodes.host, Alarm::default());
        // Set only during a trial. `trial` is when the last reply before it came. `successor` is
        // the second connection once it has answered, and when it may take over.
        let (mut trial, mut successor) = (None, None);
        poll_fn(|cx| {
            loop {
                if let Poll::Ready(Err(error)) = session.poll(cx) {
                    return Poll::Ready(Err(error));
                }
                let (now, mut due) = (host.now(), session.doubt_at());
                let liveness = &mut *session.liveness;
                if trial.take_if(|heard| *heard != liveness.heard()).is_some() {
                    liveness.false_alarm(now);
                    self.handshakes.start_over(Duration::ZERO);
                    successor = None;
                    continue;
                }
                if trial.is_some() || due <= now {
                    trial = Some(liveness.heard());
                    while successor.is_none()
                        && let Poll::Ready(outcome) = self.handshakes.poll(cx)
                    {
                        // A node that wakes from a stall may answer the new connection first, so
                        // the old one gets a little longer.
                        successor = outcome.ok().map(|it| (it, now + liveness.allowance(now) / 2));
                    }
                    if let Some((greeted, _)) = successor.take_if(|(_, from)| *from <= now) {
                        return Poll::Ready(Ok(greeted));
                    }
                    due = successor.as_ref().map_or(Moment::NEVER, |(_, from)| *from);
                }
                if !alarm.poll(host, due, cx) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }
}

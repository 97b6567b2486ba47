//! Attempts to connect to one node: when each begins, and how long it may take.
//!
//! An attempt that is silent for `node_timeout` is overdue. It goes on until `connect_timeout`,
//! in case it is only slow, and fresh ones are made beside it, in case it is stuck.

use crate::config::{Endpoint, RestartPolicy};
use crate::host::Alarm;
use crate::nodes::hub::Nodes;
use crate::nodes::table::Server;
use crate::proto::{Moment, backoff};
use crate::resp::{self, Connection, NodeError};
use crate::script::{batch, commands};
use crate::sync::Lock;
use futures::future::BoxFuture;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A connection on which the server has answered.
pub(super) struct Greeted {
    pub(super) connection: Connection,
    pub(super) server: Server,
    /// Whether it speaks RESP3, in which wake-ups share the connection with commands.
    pub(super) pushes: bool,
    /// Whether the server has the lock script cached, and so most likely the node script too.
    /// Loading a script costs a server as much as many locks do, so clients send the text only if
    /// it is missing.
    pub(super) has_scripts: bool,
    /// An error that names the commands which the server denies or lacks, if a client that writes
    /// needs any of them.
    pub(super) lacks: Option<NodeError>,
}

pub(super) enum Setback {
    Failed(NodeError),
    /// The attempt goes on.
    Overdue(NodeError),
}

/// The steps of an attempt. The attempt is overdue once one step has taken `node_timeout`.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Credentials,
    Opening,
    Greeting,
}

struct Attempt<'a> {
    work: BoxFuture<'a, Result<Greeted, NodeError>>,
    /// How far the work has got, and when.
    step: Arc<Lock<(Step, Moment)>>,
    ends: Moment,
}

pub(super) struct Handshakes<'a> {
    nodes: &'a Nodes,
    node: usize,
    endpoint: &'a Endpoint,
    /// At most two: the oldest and the newest.
    running: Vec<Attempt<'a>>,
    /// When the next attempt begins, or `None` while the newest is not overdue.
    next: Option<Moment>,
    failures: u32,
    alarm: Alarm,
}

impl<'a> Handshakes<'a> {
    pub(super) fn new(nodes: &'a Nodes, node: usize, endpoint: &'a Endpoint) -> Self {
        let (next, alarm) = (Some(Moment::default()), Alarm::default());
        Self { nodes, node, endpoint, running: Vec::new(), next, failures: 0, alarm }
    }

    /// Ends the attempts, and forgets their failures. The next begins after `pause`.
    pub(super) fn start_over(&mut self, pause: Duration) {
        self.running.clear();
        (self.next, self.failures) = (Some(self.nodes.now() + pause), 0);
    }

    /// Cuts the pause before the next attempt short.
    pub(super) fn hurry(&mut self) {
        self.next = self.next.and(Some(Moment::default()));
    }

    pub(super) fn back_off(&mut self) {
        let pause = backoff::doubled(FIRST_PAUSE, self.failures, LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        self.next = Some(self.nodes.now() + backoff::jittered(pause, self.nodes.random()));
    }

    pub(super) fn are_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Makes attempts for as long as it is polled, and yields what becomes of each.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Greeted, Setback>> {
        let (nodes, timeout) = (self.nodes, self.nodes.config.node_timeout);
        loop {
            let now = nodes.now();
            if self.next.take_if(|next| *next <= now).is_some() {
                self.running.truncate(1);
                self.running.push(Attempt::begin(nodes, self.node, self.endpoint, now));
            }
            let ended = self.running.iter_mut().enumerate().find_map(|(index, attempt)| {
                Some((index, attempt.outcome(cx, now, nodes.config.connect_limit())?))
            });
            if let Some((index, outcome)) = ended {
                self.running.remove(index);
                if outcome.is_ok() {
                    self.running.clear();
                    self.next = Some(now);
                } else if index == self.running.len() && self.next.is_none() {
                    self.back_off();
                }
                return Poll::Ready(outcome.map_err(Setback::Failed));
            }
            let mut due = self.next.unwrap_or(Moment::NEVER);
            if let (None, Some(newest)) = (self.next, self.running.last()) {
                due = newest.step.lock().1 + timeout;
                if due <= now {
                    let error = newest.silent(timeout);
                    self.back_off();
                    return Poll::Ready(Err(Setback::Overdue(error)));
                }
            }
            let due = self.running.iter().map(|attempt| attempt.ends).fold(due, Moment::min);
            if !self.alarm.poll(&*nodes.host, due, cx) {
                return Poll::Pending;
            }
        }
    }
}

impl<'a> Attempt<'a> {
    fn begin(nodes: &'a Nodes, node: usize, endpoint: &'a Endpoint, now: Moment) -> Self {
        let step = Arc::new(Lock::new((Step::Credentials, now)));
        let shared = step.clone();
        let reach = move |next| *shared.lock() = (next, nodes.now());
        let work = Box::pin(async move {
            let endpoint = resp::with_login(endpoint, nodes.config.credentials.as_ref()).await?;
            reach(Step::Opening);
            let greet = |connection| {
                reach(Step::Greeting);
                greet(nodes, node, connection, || reach(Step::Greeting))
            };
            resp::open(&*nodes.host, &endpoint, greet).await
        });
        Self { work, step, ends: now + nodes.config.connect_limit() }
    }

    fn outcome(
        &mut self,
        cx: &mut Context<'_>,
        now: Moment,
        limit: Duration,
    ) -> Option<Result<Greeted, NodeError>> {
        match self.work.as_mut().poll(cx) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => (self.ends <= now).then(|| Err(self.silent(limit))),
        }
    }

    fn silent(&self, span: Duration) -> NodeError {
        let error = NodeError::silent(span);
        match self.step.lock().0 {
            Step::Credentials => NodeError::no_login(&error.to_string()),
            Step::Opening | Step::Greeting => error,
        }
    }
}

/// Checks that the server is fit to be a node. That takes one round trip, or two if `INFO` has no
/// `run_id`. `answered` is called between the two.
async fn greet(
    nodes: &Nodes,
    node: usize,
    mut connection: Connection,
    answered: impl Fn(),
) -> Result<Greeted, NodeError> {
    resp::command(&mut connection.out, &["INFO"]);
    // Unlike CLIENT SETNAME, this needs no permission.
    resp::command(
        &mut connection.out,
        &["HELLO", "3", "SETNAME", &nodes.namespace.connection_name()],
    );
    commands::write(&mut connection.out, &nodes.namespace);
    batch::write_empty(&mut connection.out, &nodes.namespace, true);
    let mut info = connection.reply().await?;
    let first = Server::assess(&info, &connection.endpoint, RestartPolicy::Default, false)?;
    let pushes = resp::error(&connection.reply().await?).is_none();
    let (eval, evalsha) = (connection.reply().await?, connection.reply().await?);
    let lacks = commands::read(&eval, &evalsha, &connection.endpoint)?;
    let has_scripts = !resp::error(&evalsha).is_some_and(|error| error.starts_with("NOSCRIPT"));
    // `INFO` may have failed only because the server behind a proxy was restarting. The script's
    // reply shows that a server is up now, so ask again.
    if first.run.id.is_none() {
        answered();
        resp::command(&mut connection.out, &["INFO"]);
        info = connection.reply().await?;
    }
    let had_run_id = nodes.table.has_shown_run_id(node);
    let server = Server::assess(&info, &connection.endpoint, nodes.config.policy, had_run_id)?;
    Ok(Greeted { connection, server, pushes, has_scripts, lacks })
}

//! The engine's parts. Each owns its state, and has the parts that it calls; this file only joins
//! them, and stops them.

use super::errors;
use super::hold::holds::Holds;
use super::hold::watchdog::Watchdog;
use super::members::discovery::Discovery;
use super::take::admission::Admission;
use super::take::obstacles::Obstacles;
use super::take::queues::LocalQueues;
use super::take::readers::ReaderGroups;
use super::take::stands::Stands;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, before};
use crate::nodes::{Nodes, Votes};
use crate::script::{Answer, LockSpec, Op};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// How long a client that stops waits for the other nodes, once a quorum has answered.
const GRACE: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) discovery: Arc<Discovery>,
    pub(super) admission: Arc<Admission>,
    pub(super) queues: Arc<LocalQueues>,
    pub(super) readers: ReaderGroups,
    pub(super) stands: Stands,
    pub(super) obstacles: Obstacles,
    pub(super) holds: Arc<Holds>,
    pub(super) watchdog: Watchdog,
    /// Whether a task polls the connections and the other parts.
    pub(super) is_driven: AtomicBool,
}

impl Engine {
    pub(super) fn new(
        config: Config,
        host: Arc<dyn Host>,
        start_driver: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let nodes = Arc::new(Nodes::new(config, host, start_driver));
        let admission = Arc::new(Admission::new(nodes.clone()));
        let discovery = Arc::new(Discovery::new(nodes.clone()));
        let queues = Arc::new(LocalQueues::new(nodes.clone()));
        let holds = Arc::new(Holds::new(nodes.clone(), admission.clone(), queues.clone()));
        let watchdog = Watchdog::new(nodes.clone(), holds.clone(), discovery.clone());
        let (readers, stands) = (ReaderGroups::new(admission.clone()), Stands::new(nodes.clone()));
        let (obstacles, is_driven) = Default::default();
        Self {
            nodes,
            discovery,
            admission,
            queues,
            readers,
            stands,
            obstacles,
            holds,
            watchdog,
            is_driven,
        }
    }

    /// Every node's answer to an operator's op, or an error if no quorum gave one.
    pub(crate) async fn ask_everybody(&self, op: Op, subject: &LockSpec) -> Result<Vec<Answer>> {
        self.discovery.refresh().await;
        self.ask_known_nodes(op, subject, |_| false).await
    }

    /// Like `ask_everybody`, but without probing the nodes first. It returns without the remaining
    /// answers once a quorum has answered and those answers are `enough`.
    pub(crate) async fn ask_known_nodes(
        &self,
        op: Op,
        subject: &LockSpec,
        enough: impl Fn(Votes<'_>) -> bool,
    ) -> Result<Vec<Answer>> {
        let has_quorum = |it: Votes<'_>| {
            it.quorum.is_met_by(it.having(|it| !matches!(it, Answer::Failed(_) | Answer::Pending)))
        };
        let round = self.nodes.ask(&op, self.nodes.now());
        let over = |it: Votes<'_>| {
            (it.are_complete() || has_quorum(it) && enough(it))
                .then(|| (has_quorum(it), it.answers.to_vec()))
        };
        let (has_quorum, answers) = round.until(over).await;
        errors::refusal(&self.nodes, false).map_or(Ok(()), Err)?;
        if has_quorum {
            Ok(answers)
        } else {
            Err(errors::no_quorum(&self.nodes, subject, &answers))
        }
    }

    pub(crate) async fn drain(&self, timeout: Duration) -> Result<()> {
        self.close(false);
        if self.within(timeout, self.holds.none_left()).await.is_none() {
            let held = self.holds.count();
            let message = format!(
                "locks were still held after draining for {timeout:?}: {held}; drain for longer, \
                 or call shutdown to release them"
            );
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        self.finish().await;
        Ok(())
    }

    pub(crate) async fn shutdown(&self) {
        self.close(true);
        self.holds.end_all();
        self.finish().await;
    }

    fn close(&self, for_good: bool) {
        self.admission.close(for_good);
        self.queues.dismiss();
        self.nodes.table.changed.notify_waiters();
    }

    /// Waits briefly for attempts in flight to release what they were granted, and for all releases
    /// to reach the nodes.
    async fn finish(&self) {
        self.nodes.leave();
        let attempts = async {
            if self.admission.attempts_out() > 0
                && self.within(GRACE / 2, self.admission.none_out()).await.is_some()
            {
                self.within(GRACE / 2, self.flush()).await;
            }
        };
        futures::future::join(self.flush(), attempts).await;
    }

    /// Waits until a quorum has run all that was sent, and briefly for the rest.
    pub(super) async fn flush(&self) {
        if self.is_driven.load(SeqCst) {
            let round = self.nodes.barrier();
            round.acknowledged().await;
            self.within(GRACE, round.all_answers()).await;
        }
    }

    async fn within<F: Future>(&self, limit: Duration, work: F) -> Option<F::Output> {
        before(&*self.nodes.host, self.nodes.now() + limit, work).await
    }
}

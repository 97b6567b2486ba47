//! The one engine under every kind of lock. Each of its parts owns its state, and has the parts
//! that it calls; this file only joins them, and stops them.

mod acquire;
mod admission;
mod attempt;
mod attempts;
mod contended;
mod discovery;
mod driver;
pub(crate) mod election;
mod errors;
mod floors;
mod hold;
mod holds;
mod listing;
mod permits;
mod queues;
mod readers;
mod reentry;
mod resume;
mod schedule;
mod succession;
mod watchdog;

pub(crate) use acquire::{WaitPolicy, acquire};
pub(crate) use driver::Handle;
pub(crate) use hold::HoldGuard;
pub(crate) use listing::FirstNames;
pub(crate) use reentry::ReentryTable;
pub(crate) use resume::resume;
pub(crate) use succession::{Detached, detach, downgrade};

use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Host, before};
use crate::nodes::Nodes;
use crate::script::{Answer, LockSpec, Op};
use admission::Admission;
use discovery::Discovery;
use driver::Driver;
use holds::Holds;
use queues::LocalQueues;
use readers::ReaderGroups;
use std::sync::Arc;
use std::time::Duration;
use watchdog::Watchdog;

/// How long a client that stops waits for the other nodes, once a quorum has answered.
const GRACE: Duration = Duration::from_millis(100);

pub(crate) struct Engine {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) discovery: Arc<Discovery>,
    admission: Arc<Admission>,
    queues: Arc<LocalQueues>,
    readers: ReaderGroups,
    holds: Arc<Holds>,
    watchdog: Watchdog,
    driver: Arc<Driver>,
}

impl Engine {
    fn new(config: Config, host: Arc<dyn Host>, driver: Arc<Driver>) -> Self {
        let starter = driver.clone();
        let nodes = Arc::new(Nodes::new(config, host, Box::new(move || starter.start())));
        let admission = Arc::new(Admission::new(nodes.clone()));
        let discovery = Arc::new(Discovery::new(nodes.clone()));
        let queues = Arc::new(LocalQueues::new(nodes.clone(), admission.clone()));
        let holds = Arc::new(Holds::new(nodes.clone(), admission.clone(), queues.clone()));
        let watchdog = Watchdog::new(nodes.clone(), holds.clone(), discovery.clone());
        let readers = ReaderGroups::new(admission.clone());
        Self { nodes, discovery, admission, queues, readers, holds, watchdog, driver }
    }

    /// Every node's answer to an operator's op, or an error if no quorum gave one.
    pub(crate) async fn ask_everybody(&self, op: Op, subject: &LockSpec) -> Result<Vec<Answer>> {
        self.discovery.refresh().await;
        self.ask_known_nodes(op, subject).await
    }

    /// The same without probing the nodes first.
    pub(crate) async fn ask_known_nodes(&self, op: Op, subject: &LockSpec) -> Result<Vec<Answer>> {
        let answers = self.nodes.ask(&op, self.nodes.now()).all_answers().await;
        let heard = answers.iter().filter(|answer| !matches!(answer, Answer::Failed(_))).count();
        if self.nodes.table.has_twins() {
            return Err(errors::not_ready(&self.nodes, subject));
        }
        if heard < self.nodes.quorum() {
            return Err(errors::no_quorum(&self.nodes, subject, &answers));
        }
        Ok(answers)
    }

    pub(crate) async fn drain(&self, timeout: Duration) -> Result<()> {
        self.close();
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
        self.close();
        self.holds.end_all();
        self.finish().await;
    }

    fn close(&self) {
        self.admission.close();
        self.queues.dismiss();
        self.nodes.table.changed.notify_waiters();
    }

    /// Lets attempts that are out give back what they get, and the releases reach the nodes.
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
    async fn flush(&self) {
        if self.driver.is_running() {
            let round = self.nodes.ask(&Op::Barrier, self.nodes.now());
            self.nodes.acknowledged(&round).await;
            self.within(GRACE, round.all_answers()).await;
        }
    }

    async fn within<F: Future>(&self, limit: Duration, work: F) -> Option<F::Output> {
        before(&*self.nodes.host, self.nodes.now() + limit, work).await
    }
}

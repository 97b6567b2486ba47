//! Standing takes: a waiter's refused request stays in the nodes' queues for a moment, so that the
//! holder's release can grant it without another round trip.

use super::attempt::{Attempt, outcome};
use super::permits;
use crate::host::{before, sleep_until};
use crate::nodes::{Nodes, Votes};
use crate::proto::Moment;
use crate::proto::quorum::{Acquire, set_of};
use crate::sync::{Lock, until};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// How long after the end of its wait a caller may leave its attempt uncollected. A future that is
/// kept but not polled must not block the lock for a whole lease, so the client's background task
/// then releases the attempt.
const UNATTENDED: Duration = Duration::from_secs(1);

/// An attempt's key: when the background task releases it, and a number that makes the key unique.
type Place = (Moment, u64);

pub(in crate::engine) struct Stands {
    nodes: Arc<Nodes>,
    /// The attempts that stand, at most one for each waiting caller; and the counter that numbers
    /// them.
    attempts: Lock<(BTreeMap<Place, Attempt>, u64)>,
    added: Notify,
}

/// Takes its attempt off the list when it is dropped.
struct Standing<'a>(&'a Stands, Place);

impl Standing<'_> {
    fn take(&self) -> Option<Attempt> {
        self.0.attempts.lock().0.remove(&self.1)
    }
}

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        drop(self.take());
    }
}

/// Whether the take has won, or `None` while it still could. A node that has sent a wake-up instead
/// of a grant will not grant it any more.
fn verdict(votes: Votes<'_>) -> Option<bool> {
    let answers = permits::as_votes(votes.answers);
    let standing = set_of(answers.iter().map(|it| it.stands())) & !votes.woken;
    let open = set_of(answers.iter().map(|it| it.is_pending() || it.is_grant()));
    let has_won = outcome(votes) == Acquire::Won;
    (has_won || !votes.quorum.is_met_by(standing | open)).then_some(has_won)
}

impl Stands {
    pub(in crate::engine) fn new(nodes: Arc<Nodes>) -> Self {
        Self { nodes, attempts: Lock::default(), added: Notify::new() }
    }

    /// Waits until `end` for the nodes to publish grants, and returns the attempt if they make a
    /// quorum. After the first grant it waits only `grace` longer, since a partial grant blocks
    /// those nodes for everybody else.
    pub(super) async fn stand(
        &self,
        attempt: Attempt,
        end: Moment,
        grace: Duration,
    ) -> Option<Attempt> {
        let (host, round) = (&*self.nodes.host, attempt.round.clone());
        if let Some(has_won) = round.read(verdict) {
            return has_won.then_some(attempt);
        }
        let standing = {
            let (attempts, issued) = &mut *self.attempts.lock();
            *issued += 1;
            attempts.insert((end + grace + UNATTENDED, *issued), attempt);
            Standing(self, (end + grace + UNATTENDED, *issued))
        };
        self.added.notify_waiters();
        let has_news = |it: Votes<'_>| {
            (verdict(it).is_some() || it.having(|it| it.is_grant()) != 0).then_some(())
        };
        before(host, end, round.until(has_news)).await?;
        before(host, host.now() + grace, round.until(verdict)).await?.then(|| standing.take())?
    }

    /// Releases the attempts whose callers' futures are no longer polled.
    pub(in crate::engine) async fn run(&self) {
        loop {
            until(&self.added, || !self.attempts.lock().0.is_empty()).await;
            sleep_until(&*self.nodes.host, self.nodes.now() + UNATTENDED / 2).await;
            let mut attempts = self.attempts.lock();
            let rest = attempts.0.split_off(&(self.nodes.now(), 0));
            let overdue = std::mem::replace(&mut attempts.0, rest);
            drop(attempts);
            drop(overdue);
        }
    }
}

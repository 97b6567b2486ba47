//! Takes that stand in the nodes' queues, so that a release can grant them in its own round trip.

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

/// How long a caller may be late for the end of its stand. A future that is kept but not polled
/// must not sit on a grant for a whole lease, so the driver then gives it back.
const UNATTENDED: Duration = Duration::from_secs(1);

/// When the driver ends an attempt, and its number.
type Place = (Moment, u64);

pub(in crate::engine) struct Stands {
    nodes: Arc<Nodes>,
    /// Bounded by the callers that wait. With how many there have been.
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

/// Whether the take has won, once that is decided. A node that wakes the waiter will not grant it.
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

    /// Waits until `end` for late grants, and returns the attempt if they have made a quorum. With
    /// only some of them it waits no longer than `grace`, since they keep those nodes from others.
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

    /// Gives back the takes of callers that are not polled.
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

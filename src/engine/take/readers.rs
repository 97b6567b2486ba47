//! Readers of one lock who arrive together share one attempt, and so one owner id on the nodes.
//!
//! A reader joins only an attempt that has not left for any node. So the nodes decide after it has
//! arrived, and it passes no writer that was waiting by then. Each gets a hold of its own.

use super::admission::Admission;
use super::attempt::{Attempt, Request, Won};
use crate::nodes::Round;
use crate::proto::retry::{AttemptError, Retries};
use crate::script::LockSpec;
use crate::sync::Lock;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Has the round of a group's attempt, once that is let in.
pub(super) type RoundSlot = Arc<OnceLock<Arc<Round>>>;
/// A group's attempt. Any of its readers may poll it, and it is cancelled when the last drops it.
type GroupAttempt = BoxFuture<'static, Result<Arc<Won>, AttemptError>>;
/// What readers must have in common to share an attempt: the lock, the lease, how long the attempt
/// may wait to be let in, and the async runtime. The attempt's timers belong to one runtime, which
/// could stop while a reader on another still waits.
type Key = (Arc<LockSpec>, Duration, Duration, Option<u64>);
type Groups = Lock<BTreeMap<Key, (WeakShared<GroupAttempt>, RoundSlot)>>;

pub(in crate::engine) struct ReaderGroups {
    admission: Arc<Admission>,
    /// The latest group of each key, while its attempt runs.
    groups: Arc<Groups>,
}

impl ReaderGroups {
    pub(in crate::engine) fn new(admission: Arc<Admission>) -> Self {
        Self { admission, groups: Arc::default() }
    }

    pub(super) fn join(
        &self,
        spec: &Arc<LockSpec>,
        ttl: Duration,
        admission_limit: Duration,
        retries: Retries,
    ) -> (Shared<GroupAttempt>, RoundSlot) {
        let mut groups = self.groups.lock();
        let key = (spec.clone(), ttl, admission_limit, self.admission.nodes.host.runtime_id());
        if let Some((attempt, round)) = groups.get(&key)
            && round.get().is_none_or(|round| !round.is_sent())
            && let Some(attempt) = attempt.upgrade()
        {
            return (attempt, round.clone());
        }
        let (admission, round) = (self.admission.clone(), RoundSlot::default());
        let listing =
            Listing { groups: self.groups.clone(), key: key.clone(), round: round.clone() };
        let attempt = async move {
            let Listing { key: (spec, ..), round, .. } = &listing;
            let admitted = admission.admit(spec, admission_limit, true, false).await?;
            let request = Request { spec, ttl, start: 0, waits: None, handoff: None };
            let nodes = &*admission.nodes;
            // The slot is filled first, or a reader could find it empty after the take has left.
            let round = round.get_or_init(|| nodes.new_round(nodes.now()));
            let mut attempt = Attempt::send(nodes, round.clone(), request, admitted);
            attempt.tally(nodes, retries).await?;
            Ok(Arc::new(attempt.win(nodes).await?))
        };
        let attempt = attempt.boxed().shared();
        groups.extend(attempt.downgrade().map(|weak| (key, (weak, round.clone()))));
        (attempt, round)
    }
}

/// Takes a group off the list when its attempt ends, unless a later one has replaced it.
struct Listing {
    groups: Arc<Groups>,
    key: Key,
    round: RoundSlot,
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut groups = self.groups.lock();
        if groups.get(&self.key).is_some_and(|(_, round)| Arc::ptr_eq(round, &self.round)) {
            groups.remove(&self.key);
        }
    }
}

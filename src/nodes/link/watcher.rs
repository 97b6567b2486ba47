//! Watching the leases of others run out on one node, and telling the node so. `proto/watch.rs` has
//! the rule. The watcher outlives the node's connections.
//!
//! A *credit* tells the node how much of a lease this client has watched. The node ends the hold if
//! that is the whole lease, and otherwise stores it for other clients to go on from.

use crate::config::Drift;
use crate::nodes::hub::Nodes;
use crate::proto::Moment;
use crate::proto::retry::Refusal;
use crate::proto::watch::{Progress, Sightings, between_credits};
use crate::script::record::{HoldState, OwnerId, StoredHold};
use crate::script::{Credit, LockSpec, Op};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const MOST_FOLLOWED: usize = 1024;
/// Less progress than this is not worth storing for a holder that looks alive.
const WORTH_STORING: Duration = Duration::from_secs(1);

pub(super) struct Watcher<'a> {
    nodes: &'a Nodes,
    incarnation: u64,
    sightings: Sightings,
    /// The holds that look dead and have been in a caller's way.
    followed: BTreeMap<(Arc<LockSpec>, OwnerId), Followed>,
    /// When the first of them is due its next credit.
    pub(super) due: Moment,
}

struct Followed {
    hold: Arc<StoredHold>,
    since: Moment,
    due: Moment,
}

/// What a client makes of a hold that is in its way.
pub(super) struct Judgement {
    left: Duration,
    is_lapsing: bool,
    is_unwatched: bool,
    pub(super) credit: Option<Op>,
}

impl<'a> Watcher<'a> {
    pub(super) fn new(nodes: &'a Nodes) -> Self {
        let (sightings, followed) = Default::default();
        Self { nodes, incarnation: 0, sightings, followed, due: Moment::NEVER }
    }

    fn drift(&self) -> Drift {
        self.nodes.config.drift
    }

    /// Notes the tick of a reply. Call it only once the reply has come, since watching counts from
    /// now.
    pub(super) fn saw_tick(&mut self, incarnation: u64, tick: u64) {
        if std::mem::replace(&mut self.incarnation, incarnation) != incarnation {
            self.followed.clear();
        }
        self.sightings.note(incarnation, tick, self.nodes.host.watch_clock());
    }

    pub(super) fn age(&self) -> Duration {
        self.sightings.age(self.nodes.host.watch_clock())
    }

    pub(super) fn tick_before(&self, age: Duration) -> u64 {
        self.sightings.tick_before(age, self.nodes.host.watch_clock())
    }

    pub(super) fn watched(&self, progress: Progress) -> Duration {
        self.sightings.watched(progress, self.drift(), self.nodes.host.watch_clock())
    }

    fn credit(&self, spec: &Arc<LockSpec>, hold: &StoredHold, watched: Duration) -> Op {
        let (owner, began) = (hold.owner.as_str().to_owned(), hold.progress.began);
        Op::Credit(
            Credit { spec: spec.clone(), owner, incarnation: self.incarnation, began, watched }
                .into(),
        )
    }

    /// Judges a hold that the node has just shown. If a caller `is_waiting` for the lock and the
    /// holder looks dead, the hold is *followed*: it gets regular credits until it ends.
    pub(super) fn judge(
        &mut self,
        spec: &Arc<LockSpec>,
        hold: &Arc<StoredHold>,
        is_waiting: bool,
    ) -> Judgement {
        // Read first, so that a client that has watched all its life is young or has watched enough.
        let is_young = self.drift().watched(self.age()) < hold.lease;
        let key = (spec.clone(), hold.owner.clone());
        let first =
            self.followed.get(&key).filter(|it| it.hold.progress.began == hold.progress.began);
        let watched = self
            .watched(hold.progress)
            .max(first.map_or(Duration::ZERO, |it| self.watched(it.hold.progress)));
        // A minimum hold protects no holder, so the node's clock may end it.
        let is_kept = hold.state == HoldState::Kept;
        let left = if is_kept {
            hold.time_left
        } else {
            self.drift().time_to_watch(hold.lease.saturating_sub(watched))
        };
        let is_overdue = hold.time_left.is_zero();
        // If more than a whole lease is left, the node's clock was set back. It then cannot show
        // that the holder is alive.
        let looks_dead = is_overdue || !is_kept && hold.time_left > hold.lease;
        if is_waiting
            && looks_dead
            && !left.is_zero()
            && first.is_none()
            && self.followed.len() < MOST_FOLLOWED
        {
            let now = self.nodes.now();
            let due = now + between_credits(Duration::ZERO, WORTH_STORING).min(left);
            self.followed.insert(key, Followed { hold: hold.clone(), since: now, due });
            self.due = self.due.min(due);
        }
        let has_news = !is_kept && watched >= hold.progress.stored + WORTH_STORING;
        Judgement {
            left,
            is_lapsing: is_overdue || is_kept || left.is_zero(),
            is_unwatched: left.is_zero() || looks_dead && is_young,
            credit: (left.is_zero() || has_news).then(|| self.credit(spec, hold, watched)),
        }
    }

    /// Whether a hand-off whose lease is over by the node's clock has really lapsed. Refusing a
    /// hand-off is always safe, so it is enough that half its lease has been watched.
    pub(super) fn has_lapsed(&self, handoff: &StoredHold) -> bool {
        self.watched(handoff.progress) >= handoff.lease / 2
    }

    /// The credits that are due at `now`. A client that is stopping passes `all`, to get one for
    /// every hold that it follows.
    pub(super) fn credits(&mut self, now: Moment, all: bool) -> Vec<Op> {
        let mut credits = Vec::new();
        if self.due > now && (!all || self.followed.is_empty()) {
            return credits;
        }
        let mut followed = std::mem::take(&mut self.followed);
        followed.retain(|(spec, _), it| {
            if it.due > now && !all {
                return true;
            }
            let watched = self.watched(it.hold.progress);
            let left = self.drift().time_to_watch(it.hold.lease.saturating_sub(watched));
            credits.push(self.credit(spec, &it.hold, watched));
            it.due = now
                + between_credits(now - it.since, WORTH_STORING)
                    .min(left.max(Duration::from_millis(1)));
            !left.is_zero() && !all
        });
        self.due = followed.values().map(|it| it.due).min().unwrap_or(Moment::NEVER);
        self.followed = followed;
        credits
    }

    /// The node no longer has the lease that this credit was for.
    pub(super) fn forget(&mut self, credit: &Credit) {
        let Some(owner) = OwnerId::parse(&credit.owner) else { return };
        let key = (credit.spec.clone(), owner);
        if self.followed.get(&key).is_some_and(|it| it.hold.progress.began == credit.began) {
            self.followed.remove(&key);
        }
    }
}

/// Corrects when a refusal says the lock will be free, from the node's clock to watched time.
/// `judged` has the holds that the node has shown with the refusal. A take of a permit `needs_one` of
/// them to end, and any other needs all.
pub(super) fn correct(
    refusal: &mut Refusal,
    judged: &[Judgement],
    is_sole_holder: bool,
    needs_one: bool,
) {
    let first = judged.iter().min_by_key(|it| (needs_one && !it.is_unwatched, it.left));
    let Some(first) = first else { return };
    // Of a lock's readers or permits the node shows only some. So its own estimate is kept until
    // that has reached zero.
    if is_sole_holder || refusal.lapses_in.is_some_and(|it| it.is_zero()) {
        refusal.lapses_in = Some(first.left);
        refusal.is_unwatched =
            if needs_one { first.is_unwatched } else { judged.iter().all(|it| it.is_unwatched) };
    }
    refusal.is_lapsing = first.is_lapsing;
}

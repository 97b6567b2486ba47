//! Follows each owner id through the nodes, for the checks of the rules and for the history.

use super::clock::MS;
use super::lists::List;
use super::stored::{Owner, View};
use super::workload::NAMES;
use super::world::World;

/// A step, and its true time.
#[derive(Clone, Copy, Default)]
pub(super) struct When {
    pub(super) step: u64,
    pub(super) at: i64,
}

/// What the nodes have done for one owner id and one name, or one permit of it.
pub(super) struct Trail {
    pub(super) name: usize,
    owner: Owner,
    began: When,
    /// For each node, the true time until which it has agreed, while it served, to keep the key.
    pub(super) kept_until: Vec<i64>,
    /// For each node, until when it had the list of the client that it gave the key, by then.
    pub(super) registered_until: Vec<i64>,
    /// For each node, its highest mark at a moment when it held the key.
    pub(super) mark: Vec<i64>,
    /// For each node, the floor that it had when it first set the key.
    pub(super) floor: Vec<Option<i64>>,
    /// The token and value of a leader, and the nodes that have had them while it held the key.
    pub(super) shown: (Vec<u8>, List),
}

impl World {
    /// Takes note of what a script of `client` left on `node`, and returns whether it set a key.
    pub(super) fn observe(&mut self, client: usize, node: usize, view: View) -> bool {
        let before = std::mem::take(&mut self.nodes[node].view);
        if view.marker != before.marker {
            self.marker_changed(client, node, view.marker);
        }
        if view.floor != before.floor && view.floor > 0 {
            self.floor_was_stored(node, &view);
        }
        let (now, clock) = (self.now(), self.nodes[node].clock);
        // No guard that is older than the node can still be valid.
        let serves =
            self.nodes[node].founded || now >= self.nodes[node].born + self.longest_validity();
        let floor = if view.floor > 0 { view.floor } else { i64::MAX };
        let mut granted = false;
        for (name, lock) in view.locks.iter().enumerate() {
            // The mark rule: a script that lowered one could let a later take offer an old token.
            if lock.mark < before.locks[name].mark {
                let detail = format!("n{node} has lowered the mark of {}", NAMES[name]);
                self.break_rule("the mark rule", detail);
            }
            // The permit rule: a mark with no holder would keep its permit from use, and never lapse.
            if lock.taken != lock.holders.iter().filter(|(it, _)| it.permit.is_some()).count() {
                let detail = format!("n{node} has a permit that is taken, and not by one holder");
                self.break_rule("the permit rule", detail);
            }
            // And a key that expired before a holder's lease would free that holder's permit.
            if lock.expires_early {
                let detail =
                    format!("n{node} keeps {} for less than a holder's lease", NAMES[name]);
                self.break_rule("the permit rule", detail);
            }
            let was_there =
                |owner: &Owner| before.locks[name].holders.iter().any(|(other, _)| other == owner);
            for (owner, last) in &lock.holders {
                let (step, nodes) = (self.step(), self.nodes.len());
                let known = self
                    .trails
                    .iter()
                    .rposition(|trail| trail.name == name && trail.owner == *owner);
                let index = known.unwrap_or_else(|| {
                    let (kept_until, mark) = (vec![0; nodes], vec![0; nodes]);
                    self.trails.push(Trail {
                        name,
                        owner: owner.clone(),
                        began: When { step, at: now },
                        registered_until: vec![0; nodes],
                        kept_until,
                        mark,
                        floor: vec![None; nodes],
                        shown: Default::default(),
                    });
                    self.trails.len() - 1
                });
                let trail = &mut self.trails[index];
                let raised = trail.mark[node] < lock.mark && lock.holders.len() == 1;
                trail.floor[node].get_or_insert(floor);
                trail.mark[node] = lock.mark.max(trail.mark[node]);
                if let Some([b' ', shown @ ..]) = lock.shown.strip_prefix(&owner.id[..]) {
                    trail.shown = (shown.to_vec(), trail.shown.1.and(node));
                }
                if serves {
                    let until = now + clock.true_span((last + 1) * MS - clock.read(now));
                    // Readings of one expiry differ by their rounding.
                    if until > trail.kept_until[node] + 2 {
                        let registered = self.nodes[node].registered[self.processes[client].0.list];
                        trail.registered_until[node] = registered.max(trail.registered_until[node]);
                    }
                    trail.kept_until[node] = until.max(trail.kept_until[node]);
                }
                let held = self.holds.iter().any(|it| it.guard.is_some() && it.owner == owner.id);
                if !was_there(owner) {
                    note!(
                        self,
                        "  n{node} gives {} to c{client} as {}, with mark {}",
                        NAMES[name],
                        short(owner),
                        lock.mark
                    );
                    granted = true;
                    if held
                        && now - self.nodes[node].born < 2 * self.plan.max_ttl
                        && self.nodes[node].born > 0
                    {
                        self.tally.count("path: held key set on a restarted node");
                    }
                } else if raised && !held {
                    note!(self, "  n{node} raises the mark of {} to {}", NAMES[name], lock.mark);
                    self.tally.count("path: raise");
                }
            }
            for (owner, _) in &before.locks[name].holders {
                if lock.holders.iter().all(|(other, _)| other != owner) {
                    note!(self, "  n{node} no longer has {} for {}", NAMES[name], short(owner));
                }
            }
        }
        if granted && serves && !self.nodes[node].founded {
            self.tally.count("path: grant after a quarantine");
        }
        self.nodes[node].view = view;
        granted
    }

    fn trails_of(&self, id: usize) -> impl Iterator<Item = &Trail> {
        self.trails.iter().rev().filter(move |trail| trail.owner.id == self.holds[id].owner)
    }

    /// When a node first had the key of this hold.
    pub(super) fn began(&self, id: usize) -> When {
        self.trails_of(id).map(|trail| trail.began).min_by_key(|it| it.step).unwrap_or_default()
    }

    /// The nodes that pass for each name of a hold.
    pub(super) fn backers(&self, id: usize, passes: impl Fn(&Trail, usize) -> bool) -> List {
        let mut nodes = List::of(0..self.nodes.len());
        for &name in &self.holds[id].request.names {
            let permit = self.holds[id].permit;
            let trail = self.trails_of(id).find(|it| it.name == name && it.owner.permit == permit);
            nodes = nodes.filter(|node| trail.is_some_and(|trail| passes(trail, node)));
        }
        nodes
    }

    /// Whether any node still has the key of this hold.
    pub(super) fn is_stored(&self, id: usize) -> bool {
        self.backers(id, |trail, node| trail.kept_until[node] > self.now()).len() > 0
    }
}

/// The end of the client's part of the id, whose next digit tells a hand-off, and of the counter.
fn short(Owner { id, permit }: &Owner) -> String {
    let permit = permit.map_or(String::new(), |number| format!(" (permit {number})"));
    format!("{}..{}{permit}", id[20..24].escape_ascii(), id[32..35].escape_ascii())
}

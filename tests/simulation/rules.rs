//! The rules that the promises rest on, checked against what the nodes store.
//!
//! A broken rule breaks a promise only if a second client comes at just the wrong time. These
//! checks need no such luck.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::clock::MS;
use super::nodes::Node;
use super::stored::{Record, Standing};
use super::world::World;

/// How many of the nodes' answers to one owner are searched for a quorum.
const MOST_BACKERS: usize = 14;

/// What the nodes have stored so far in a run.
#[derive(Default)]
pub(super) struct Ledger {
    /// For each owner id, the standing of each node that wrote a record for it while it served.
    backers: BTreeMap<String, Vec<Arc<Standing>>>,
    /// The seats of each version of each set.
    rosters: BTreeMap<(String, u64), Vec<u64>>,
}

impl Ledger {
    pub(super) fn sets(&self) -> usize {
        self.rosters.keys().filter(|(_, version)| *version == 1).count()
    }
}

/// Whether these have distinct seats of one roster, are a quorum of it, and none disowns another.
fn is_quorum(voters: &[&Standing]) -> bool {
    let agree = |a: &Standing, b: &Standing| {
        let (Some((seat, epoch)), Some((other, _))) = (&a.seat, &b.seat) else { return false };
        (&a.set, a.version) == (&b.set, b.version)
            && a.seats.contains(seat)
            && (seat != other || std::ptr::eq(a, b))
            && b.epochs.get(seat).is_none_or(|known| known <= epoch)
    };
    2 * voters.len() > voters[0].seats.len()
        && voters.iter().all(|a| voters.iter().all(|b| agree(a, b)))
}

impl World {
    pub(super) fn note_standing(&mut self, client: usize, id: usize, standing: Standing) {
        let (now, standing) = (self.now(), Arc::new(standing));
        let before = std::mem::replace(&mut self.nodes[id].standing, standing.clone());
        let Standing { incarnation, state, set, version, members, seats, epochs, .. } = &*standing;
        note!(
            self,
            "  n{id} is {incarnation}, {state}, by c{client}: set {set:?}, version {version} of {members:?}, {epochs:?}"
        );
        if *incarnation != before.incarnation {
            self.nodes[id].records.clear();
        }
        if standing.serves() {
            self.nodes[id].forgotten.take_if(|old| old != incarnation);
        }
        match (before.state.as_str(), state.as_str()) {
            ("unseated", "seated") => self.nodes[id].seated_at = now,
            // The quarantine rule: a node that returns sits out the longest lease, in true time.
            ("seated", "serving") if *incarnation == before.incarnation => {
                self.tally.count("path: return after a quarantine");
                let sat_out = now - self.nodes[id].seated_at;
                if sat_out < before.limit.min(standing.limit).min(self.plan.shortest_max_ttl()) {
                    let detail = format!("n{id} serves after {} ms", sat_out / MS);
                    self.break_rule("the quarantine rule", detail);
                }
                self.check_floor_rule(id);
            }
            _ => {}
        }
        // The roster rule: a version has one roster, however many `reconfigure`s race.
        if let Some(set) = set
            && self.ledger.rosters.entry((set.clone(), *version)).or_insert(seats.clone()) != seats
        {
            self.break_rule("the roster rule", format!("version {version} has two rosters"));
        }
    }

    /// The floor rule: a node that returns starts above every token that it may have helped to make.
    fn check_floor_rule(&mut self, id: usize) {
        let Node { standing, seated_at, .. } = &self.nodes[id];
        let earlier = self.holds.iter().filter(|it| it.began < *seated_at);
        let highest = earlier.map(|it| u64::from(it.token)).max();
        if let Some(token) = highest.filter(|token| *token >= standing.floor) {
            let detail = format!("n{id} serves with the floor {}, after {token}", standing.floor);
            self.break_rule("the floor rule", detail);
        }
    }

    /// Takes note of the records that a call has left, and returns whether any is new. The call has
    /// `named` some owners for another purpose than to credit watched time.
    pub(super) fn note_records(
        &mut self,
        id: usize,
        records: Vec<Record>,
        named: &[String],
    ) -> bool {
        let (now, standing) = (self.now(), self.nodes[id].standing.clone());
        let (mut before, mut granted) = (std::mem::take(&mut self.nodes[id].records), false);
        for record in records {
            let is_it =
                |(it, _): &(Record, _)| (&it.name, &it.owner) == (&record.name, &record.owner);
            let old = before.iter().position(is_it).map(|at| before.swap_remove(at));
            let Record { name, owner, token, .. } = &record;
            if old.is_none() {
                note!(self, "  n{id} gives {name} to {owner}, with the offer {token}");
                granted = true;
            }
            let written = old.filter(|(it, _)| it.tick == record.tick).map(|(_, at)| at);
            if written.is_none() && standing.serves() {
                let backers = self.ledger.backers.entry(owner.clone()).or_default();
                if !backers.contains(&standing) {
                    backers.push(standing.clone());
                }
            }
            self.nodes[id].records.push((record, written.unwrap_or(now)));
        }
        // The watch rule: only its owner ends a record before its lease has passed in true time.
        for (Record { name, owner, lease, .. }, written) in before {
            note!(self, "  n{id} no longer has {name} for {owner}");
            if named.contains(&owner) {
                continue;
            }
            self.tally.count("path: lease watched to its end");
            if now < written + lease {
                let early = (written + lease - now) / MS;
                let detail = format!("n{id} has ended the lease of {owner} {early} ms early");
                self.break_rule("the watch rule", detail);
            }
        }
        granted
    }

    /// The quorum rule: a guard rests on votes that may be counted together.
    pub(super) fn check_quorum_rule(&mut self, hold: usize) {
        let backers = self.ledger.backers.get(&self.holds[hold].owner).map_or(&[][..], |it| it);
        let backers = &backers[backers.len().saturating_sub(MOST_BACKERS)..];
        let choice = |mask: u32| {
            let chosen = backers.iter().enumerate().filter(|(at, _)| mask >> at & 1 == 1);
            chosen.map(|(_, it)| &**it).collect::<Vec<_>>()
        };
        if !(1..1 << backers.len()).any(|mask| is_quorum(&choice(mask))) {
            self.break_rule("the quorum rule", format!("no quorum of members granted h{hold}"));
        }
    }

    /// The validity rule: while a guard is valid, no majority can have let its lease run out.
    pub(super) fn check_validity_rule(&mut self, hold: usize, left: i64) {
        let (owner, until) = (&self.holds[hold].owner, self.now() + left);
        let records = self.nodes.iter().flat_map(|node| &node.records);
        let ends = records.filter(|(it, _)| it.owner == *owner).map(|(it, at)| at + it.lease);
        // A node that has forgotten the record keeps its promise by a quarantine instead.
        if self.facts.restarts == 0 && ends.max().is_none_or(|end| end < until) {
            let detail = format!("h{hold} is valid until {} ms, and no node agreed", until / MS);
            self.break_rule("the validity rule", detail);
        }
    }

    pub(super) fn break_rule(&mut self, rule: &'static str, detail: String) {
        if !self.options.promises_only {
            self.fail(rule, detail);
        }
    }
}

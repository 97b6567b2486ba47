//! What clients with different lists can know of each other, and so what they are promised.
//!
//! It goes by the answers to probes that have reached a client, and not by what the client made of
//! them. So one that ignores a view, or forgets it too soon, is still held to the promise.

use super::lists::{Agreement, ByList, List};
use super::stored::{Seal, Shown};
use super::tally::{PLAIN, STRANGERS, STRICT_STRANGERS};
use super::world::World;

/// What the answers to one client's probes have said of one list.
#[derive(Clone, Copy, Default)]
pub(super) struct Knowledge {
    /// The step since which it has had to reckon with that list.
    since: Option<u64>,
    /// The nodes that served and did not have it, in their latest answers.
    without: List,
    /// The nodes that have ever had it.
    with: List,
}

/// What one client has been shown of the views, and has logged about them.
#[derive(Default)]
pub(super) struct Awareness {
    lists: ByList<Knowledge>,
    /// How many rounds it has won by a plain majority.
    pub(super) fallbacks: u64,
    pub(super) warned: bool,
}

impl World {
    /// The answer to a probe has reached `client`.
    pub(super) fn answered(&mut self, client: usize, node: usize, shown: Shown) {
        let (now, step, process) = (self.now(), self.step(), &self.processes[client].0);
        let mut state = process.state();
        // One that stands still may give the connection up before it reads.
        let reads = state.driver_stopped <= now;
        for (at, &list) in self.plan.lists.iter().enumerate() {
            let knowledge = &mut state.views.lists[at];
            if shown.left[at].is_some() {
                knowledge.with = knowledge.with.and(node);
                if reads {
                    knowledge.without = knowledge.without.filter(|it| it != node);
                    knowledge.since.get_or_insert(step);
                }
            } else if shown.serves {
                let without = knowledge.without.and(node);
                let unasked = list.filter(|it| process.nodes.has(it) && !without.has(it));
                knowledge.without = without;
                if without.blocks(list) || unasked.len() == 0 {
                    knowledge.since = None;
                }
            }
        }
    }

    /// The seal rule: a registration leaves the node's seal to the list of its client, and only a
    /// client that requires agreement and knows of no other list answers a challenge.
    pub(super) fn check_seal_rule(&mut self, client: usize, node: usize, seal: &Seal) {
        let process = self.processes[client].0.clone();
        let others = (0..self.plan.lists.len()).filter(|list| *list != process.list);
        if others.clone().any(|list| self.digests[list] == seal.digest) {
            self.break_rule("the seal rule", format!("c{client} left n{node} to another list"));
        }
        self.digests[process.list].clone_from(&seal.digest);
        if *seal == self.nodes[node].view.seal {
            return;
        }
        if seal.word != b"sealed" {
            self.nodes[node].challenged = self.step();
            return;
        }
        self.tally.count("path: node sealed");
        // An answer may be late, so only what its client knew before the challenge counts.
        let mut known_since = others.filter_map(|list| process.state().views.lists[list].since);
        if !process.agrees || known_since.any(|at| at < self.nodes[node].challenged) {
            self.break_rule("the seal rule", format!("c{client} sealed n{node}, and cannot vouch"));
        }
    }

    /// Whether each set of nodes that this hold has rested on so far must block the quorums of `list`.
    pub(super) fn must_meet(&self, id: usize, list: usize) -> bool {
        let hold = &self.holds[id];
        let process = &self.processes[hold.request.client].0;
        let views = &process.state().views;
        process.list == list
            || views.fallbacks == hold.request.fallbacks
                && views.lists[list].since.is_some_and(|at| at < hold.began.step)
    }

    fn list_of(&self, id: usize) -> usize {
        self.processes[self.holds[id].request.client].0.list
    }

    /// Whether the nodes of two holds are promised to meet, at their grants.
    pub(super) fn met_at_grant(&self, a: usize, b: usize) -> bool {
        self.meet_by(a, b, |id, list| self.holds[id].met[list])
    }

    /// The same for each of their renewals so far.
    pub(super) fn still_meet(&self, a: usize, b: usize) -> bool {
        self.meet_by(a, b, |id, list| self.must_meet(id, list)) || self.always_meet(a, b)
    }

    fn meet_by(&self, a: usize, b: usize, meets: impl Fn(usize, usize) -> bool) -> bool {
        meets(a, self.list_of(b))
            || meets(b, self.list_of(a))
            // With no fault, every client reaches every node, and not to know is no excuse.
            || self.facts.undisturbed && !self.has_fallen_back(a) && !self.has_fallen_back(b)
    }

    /// Whether no fault excuses the clients of two holds for not knowing of each other: all require
    /// agreement, and each majority of either list has a node of the other.
    pub(super) fn always_meet(&self, a: usize, b: usize) -> bool {
        let (a, b) = (self.plan.lists[self.list_of(a)], self.plan.lists[self.list_of(b)]);
        self.plan.agreement == Agreement::All && a.blocks(b) && b.blocks(a)
    }

    /// Whether the client of this hold has ever won by a plain majority.
    pub(super) fn has_fallen_back(&self, id: usize) -> bool {
        self.processes[self.holds[id].request.client].0.state().views.fallbacks > 0
    }

    /// Why two holds that are not promised to meet may overlap.
    pub(super) fn apart(&self, a: usize, b: usize) -> &'static str {
        match self.plan.agreement {
            _ if self.has_fallen_back(a) || self.has_fallen_back(b) => PLAIN,
            Agreement::All => STRICT_STRANGERS,
            _ => STRANGERS,
        }
    }

    /// What a client must have done by the time that it hands out a guard.
    pub(super) fn check_agreement(&mut self, id: usize) {
        let process = self.processes[self.holds[id].request.client].0.clone();
        for list in 0..self.plan.lists.len() {
            self.holds[id].met[list] = self.must_meet(id, list);
            if self.holds[id].met[list] && list != process.list {
                self.tally.count("path: hold beside another view");
            }
        }
        let (fell_back, warned, registered) = {
            let views = &process.state().views;
            (views.fallbacks > 0, views.warned, views.lists[process.list].with)
        };
        let client = process.id;
        if fell_back {
            self.tally.count("path: plain majority, with a warning");
            let fault = if process.agrees {
                Some("though it requires agreement")
            } else if self.facts.undisturbed && self.plan.can_win(process.list) {
                Some("while all nodes served")
            } else {
                (!warned).then_some("and gave no warning")
            };
            if let Some(fault) = fault {
                self.fail("the warning rule", format!("c{client} used a plain majority, {fault}"));
            }
        }
        // The introduction rule: a first lock waits for every node that answers in time.
        if self.facts.undisturbed && registered != process.nodes {
            let detail = format!("c{client} holds h{id}, and has heard only from {registered:?}");
            self.break_rule("the introduction rule", detail);
        }
    }
}

//! Which losses of data the promises are made for. The storm causes no others, so the checks need no
//! excuses. ANALYSIS.md has the same limits under "What remains unsafe".

use super::lists::List;
use super::plan::{Clocks, Scene};
use super::world::World;

/// What has happened so far in a run.
#[derive(Default)]
pub(super) struct Facts {
    /// The plan has no faults, and its workload has not ended.
    pub(super) undisturbed: bool,
    /// A clock was stepped or slewed, which may end a minimum hold early.
    pub(super) clocks_disturbed: bool,
    /// How often a node had cause for a new incarnation, and how often it lost data with that.
    pub(super) restarts: usize,
    pub(super) losses: usize,
    /// The addresses whose old servers still run.
    pub(super) old_servers: Vec<usize>,
}

impl World {
    /// Whether the node at this address may lose its data now, by a failover or otherwise.
    pub(super) fn may_forget(&self, node: usize, by_failover: bool) -> bool {
        let plan = &self.plan;
        let is_hurt = |it: usize| {
            it == node || self.nodes[it].forgotten.is_some() || self.facts.old_servers.contains(&it)
        };
        let hurt = plan.everything().filter(is_hurt);
        // Every roster that is in use somewhere, or may soon be.
        let standings = self.nodes.iter().filter(|it| !plan.foreign.has(it.address));
        let rosters =
            standings.map(|it| &it.standing).flat_map(|it| [it.members, it.former, it.proposed]);
        let rosters: Vec<List> = rosters.chain([plan.members]).filter(|it| it.len() > 0).collect();
        let is_minority = rosters.iter().all(|it| hurt.within(*it).len() <= it.spare());
        // A client whose own nodes all go blank cannot tell that there are others.
        let intact = self.members().filter(|it| !hurt.has(it));
        let all_have_a_witness = plan.lists.iter().all(|list| list.within(intact).len() > 0);
        // Once a majority has lost its data, only the clocks keep tokens in order.
        let clocks_cover = plan.clocks == Clocks::Sound && !plan.mixed_max_ttl;
        match plan.scene {
            _ if plan.foreign.has(node) => false,
            // An `init` of nodes that were all wiped under a holder would be a false one.
            Scene::Start => node != 0,
            Scene::Plain if clocks_cover => true,
            Scene::Failover if by_failover && self.facts.old_servers.contains(&node) => false,
            // A majority's return trusts an address to name one server, and stands one failover.
            Scene::Failover if clocks_cover && !by_failover && self.facts.losses == 1 => true,
            _ => is_minority && all_have_a_witness,
        }
    }

    /// The members, by the latest roster that any node has.
    pub(super) fn members(&self) -> List {
        let ours = self.nodes.iter().filter(|it| !self.plan.foreign.has(it.address));
        let latest =
            ours.map(|it| &it.standing).filter(|it| it.version > 1).max_by_key(|it| it.version);
        latest.map_or(self.plan.members, |it| it.members)
    }
}

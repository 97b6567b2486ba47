//! What goes wrong, and when. Every fault is over by the plan's calm.

use std::sync::Arc;

use super::clock::{MS, SLEW, sleep};
use super::lists::List;
use super::network::Way;
use super::plan::{Clocks, Scene};
use super::process::{NEVER, Process, Role};
use super::workload;
use super::world::{Sim, World};
use crate::testing::server::store::Store;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// A link becomes slow.
    Delay,
    /// A connection drops everything from now on, one way, and stays open.
    Loss,
    /// A link is cut one way.
    Partition,
    /// A client is cut off from as many nodes as it can spare, or more.
    Isolate,
    /// One client reaches some nodes, and all others the rest. Sometimes one is left to both.
    Split,
    Reset,
    /// A connection dies, and its last command runs later.
    Strand,
    HangNode,
    StopClient,
    /// Only the library's task, or only the caller's tasks, stop.
    StarveTask,
    KillClient,
    RestartWithData,
    RestartEmpty,
    RestartStale,
    /// A node is a replica for a while, and is promoted with older data.
    FailBack,
    /// A replica with older data takes a node's address, and the node runs on.
    FailOver,
    Flush,
    /// Most or all nodes restart empty, and only a new client reaches them.
    Newcomer,
    /// All nodes are flushed.
    Wipe,
    EvictKeys,
    EvictHash,
    FlushScripts,
    StepNodeClock,
    SlewNodeClock,
    SlewClientClock,
    /// A client stops, and only its holder's clock counts that time.
    SuspendClient,
}

use Fault::*;

impl Fault {
    pub(super) const ALL: [Self; 26] = [
        Delay,
        Loss,
        Partition,
        Isolate,
        Split,
        Reset,
        Strand,
        HangNode,
        StopClient,
        StarveTask,
        KillClient,
        RestartWithData,
        RestartEmpty,
        RestartStale,
        FailBack,
        FailOver,
        Flush,
        Newcomer,
        Wipe,
        EvictKeys,
        EvictHash,
        FlushScripts,
        StepNodeClock,
        SlewNodeClock,
        SlewClientClock,
        SuspendClient,
    ];

    pub(super) fn fits(self, scene: Scene) -> bool {
        match self {
            FailOver => scene == Scene::Failover,
            Wipe => scene == Scene::Plain,
            _ => true,
        }
    }
}

/// Strikes at random times until the calm, and then ends what would not end by itself.
pub(super) async fn storm(sim: &Sim) {
    let plan = &sim.plan;
    let mut times: Vec<i64> = {
        let dice = &mut sim.world().dice;
        let count = dice.between(2, 14);
        let mut time = || match plan.scene {
            Scene::Start => dice.span(plan.max_ttl),
            _ => dice.between(0, plan.calm - MS),
        };
        (0..count).map(|_| time()).collect()
    };
    times.sort_unstable();
    for at in times {
        sleep(at - sim.time.now()).await;
        let mut world = sim.world();
        let living = world.living();
        let client = if living.is_empty() { 0 } else { world.dice.pick(&living) };
        let node = world.dice.below(plan.nodes);
        // No client may have come yet.
        if client < world.processes.len() {
            world.strike(client, node);
        }
    }
    sleep(plan.calm - sim.time.now()).await;

    let world = &mut *sim.world();
    note!(world, "the faults end");
    world.network.garbling = 0;
    for connection in world.network.open() {
        connection.strand = None;
        if connection.lost != [false; 2] {
            connection.inbox = None;
        }
    }
    let now = world.now();
    world.processes.iter().for_each(|(process, _)| process.state().slew(now, 0));
    let mut longest_step = 0;
    // A clock that went back would keep minimum holds and stray keys for as long as it lost.
    for id in 0..plan.nodes {
        let (clock, highest) = (world.nodes[id].clock, world.nodes[id].highest_error);
        let ppm = if clock.ppm.abs() == SLEW { 0 } else { clock.ppm };
        world.set_node_clock(id, highest.max(clock.error(now)), ppm);
        longest_step = longest_step.max(highest - clock.error(now));
    }
    // Minimum holds end by those clocks.
    for hold in &mut world.holds {
        hold.minimum_end -= longest_step;
        hold.kept_until -= longest_step;
    }
}

/// The newcomer must not take the blank nodes for new ones, even if they are all.
fn welcome(sim: &Sim, until: i64) {
    let plan = &sim.plan;
    if sim.world().living().len() > plan.clients + 1 || sim.time.now() >= plan.calm {
        return;
    }
    let list = sim.world().dice.pick(&plan.lists);
    let newcomer = workload::start_client(sim, list).id;
    let world = &mut *sim.world();
    let size = world.dice.pick(&[plan.nodes / 2 + 1, plan.nodes]);
    let blank = plan.everything().some(&mut world.dice, size);
    world.split(newcomer, blank, List::default(), until);
    blank.nodes().for_each(|node| world.forget(RestartEmpty, node, 0));
}

impl World {
    /// One of the plan's faults befalls this client, this node or their link, and perhaps more nodes.
    pub(super) fn strike(&mut self, client: usize, node: usize) {
        let (now, plan) = (self.now(), self.plan.clone());
        if now >= plan.calm || plan.undisturbed || !self.has_begun {
            return;
        }
        let fault = self.dice.pick(&plan.faults);
        let span = self.dice.span(2 * plan.max_ttl).min(plan.calm - now);
        let (until, ms) = (now + span, span / MS);
        let way = self.dice.pick(&[Way::ToNode, Way::ToClient]);
        let process = self.processes[client].0.clone();
        self.tally.fault(fault);
        match fault {
            Delay => {
                let latency = self.dice.span(plan.node_timeout);
                self.network.links[client][node].latency = latency;
                note!(self, "fault: c{client}-n{node} delays by up to {} ms", latency / MS);
            }
            Loss | Reset | Strand => {
                note!(self, "fault: c{client}-n{node} {fault:?} ({way:?}, {ms} ms)");
                for connection in
                    self.network.open().filter(|c| (c.client, c.address) == (client, node))
                {
                    match fault {
                        Loss => connection.lost[way as usize] = true,
                        Strand => connection.strand = Some(span),
                        _ => connection.inbox = None,
                    }
                }
            }
            Partition => {
                note!(self, "fault: c{client}-n{node} is cut {way:?} for {ms} ms");
                let cut = &mut self.network.links[client][node].cut[way as usize];
                *cut = until.max(*cut);
            }
            Isolate => {
                let spare = process.nodes.spare();
                let size = self.dice.pick(&[spare, spare, process.nodes.len() / 2 + 1]);
                let (nodes, until) =
                    (process.nodes.some(&mut self.dice, size), (until + span).min(plan.calm));
                note!(
                    self,
                    "fault: c{client} is cut off from nodes {nodes:?} for {} ms",
                    (until - now) / MS
                );
                for node in nodes.nodes() {
                    let cut = &mut self.network.links[client][node].cut;
                    *cut = cut.map(|end| end.max(until));
                }
            }
            Split => {
                let size = self.dice.pick(&[process.nodes.spare(), process.nodes.len() / 2 + 1]);
                let (side, common) = (process.nodes.some(&mut self.dice, size), self.dice.below(2));
                let common = process.nodes.some(&mut self.dice, common);
                self.split(client, side, common, (until + span).min(plan.calm));
            }
            HangNode => {
                note!(self, "fault: n{node} hangs for {ms} ms");
                self.nodes[node].hung_until = until.max(self.nodes[node].hung_until);
            }
            StopClient | StarveTask | SuspendClient => {
                let (caller, driver) = match fault {
                    StarveTask => self.dice.pick(&[(true, false), (false, true)]),
                    _ => (true, true),
                };
                note!(
                    self,
                    "fault: c{client} stops for {ms} ms (caller: {caller}, library: {driver})"
                );
                let mut state = process.state();
                if fault == SuspendClient {
                    // Nothing reads that clock before the process runs again.
                    state.raw.offset -=
                        span * i64::from(state.caller_stopped.max(state.driver_stopped) < now);
                }
                if caller {
                    state.caller_stopped = until.max(state.caller_stopped);
                }
                if driver {
                    state.driver_stopped = until.max(state.driver_stopped);
                }
            }
            KillClient if process.is_alive() => {
                self.kill(&process);
                if process.role == Role::Resident {
                    self.later(0, move |sim| drop(workload::start_client(&sim, process.nodes)));
                }
            }
            KillClient => {}
            RestartWithData | RestartEmpty | RestartStale | FailBack | FailOver | Flush
            | EvictHash => {
                for node in self.victims(node) {
                    self.forget(fault, node, span);
                }
            }
            Wipe => plan.members.nodes().for_each(|node| self.forget(Flush, node, 0)),
            EvictKeys => self.victims(node).into_iter().for_each(|node| self.evict_keys(node)),
            Newcomer => self.later(0, move |sim| welcome(&sim, (until + span).min(sim.plan.calm))),
            FlushScripts => {
                note!(self, "fault: n{node} forgets its scripts");
                self.nodes[node].server.scripts.clear();
                // Without INFO, that is how a restart shows.
                self.facts.restarts += usize::from(plan.denies_info.has(node));
            }
            StepNodeClock | SlewNodeClock => {
                self.facts.clocks_disturbed = true;
                for node in self.victims(node) {
                    let clock = self.nodes[node].clock;
                    let (error, ppm) = match (fault, plan.clocks) {
                        (SlewNodeClock, Clocks::Wrong(_)) => {
                            (clock.error(now), self.dice.pick(&[SLEW, -SLEW]))
                        }
                        _ => (plan.node_clock(&mut self.dice).offset, clock.ppm),
                    };
                    self.set_node_clock(node, error, ppm);
                }
            }
            SlewClientClock => {
                self.facts.clocks_disturbed = true;
                // A slow holder and a fast watcher are what would overlap, so all clients get one.
                for id in self.living() {
                    let ppm = self.dice.pick(&[SLEW, -SLEW]);
                    note!(self, "fault: c{id}'s clock is slewed by {ppm} ppm");
                    self.processes[id].0.state().slew(now, ppm);
                }
            }
        }
    }

    /// `client` reaches only the nodes of `side`, and all others only the rest. All reach `common`.
    fn split(&mut self, client: usize, side: List, common: List, until: i64) {
        let span = (until - self.now()) / MS;
        note!(
            self,
            "fault: for {span} ms only c{client} reaches {side:?}, and all reach {common:?}"
        );
        for (id, links) in self.network.links.iter_mut().enumerate() {
            for (node, link) in links.iter_mut().enumerate() {
                if !common.has(node) && side.has(node) != (id == client) {
                    link.cut = link.cut.map(|end| end.max(until));
                }
            }
        }
    }

    /// Strikes while the reply to a command is on its way, or soon after.
    pub(super) fn ambush(&mut self, client: usize, node: usize) {
        let delay = self.dice.span(self.plan.latency);
        self.later(delay, move |sim| sim.world().strike(client, node));
    }

    /// Mostly `node` alone; otherwise any number of nodes.
    fn victims(&mut self, node: usize) -> Vec<usize> {
        if self.dice.percent(60) {
            return vec![node];
        }
        let size = 1 + self.dice.below(self.plan.nodes);
        self.dice.some(size, self.plan.nodes)
    }

    /// A loss of data that no promise is made for is left out.
    fn forget(&mut self, fault: Fault, node: usize, span: i64) {
        let down = self.dice.pick(&[0, 0, span / 4]);
        match fault {
            RestartWithData => self.restart(node, None, down),
            RestartStale | FailBack | FailOver => {
                note!(self, "n{node} saves a snapshot");
                let snapshot = self.nodes[node].server.store.clone();
                self.later(span / 2, move |sim| {
                    let world = &mut *sim.world();
                    let left = sim.plan.calm - world.now();
                    match fault {
                        _ if !world.may_forget(node, fault == FailOver) => {}
                        FailOver => {
                            let span = world.dice.between(0, left.max(0));
                            world.fail_over(node, snapshot, span);
                        }
                        FailBack => world.fail_back(node, snapshot, down),
                        _ => world.restart(node, Some(snapshot), down),
                    }
                });
            }
            _ if !self.may_forget(node, false) => {}
            RestartEmpty => self.restart(node, Some(Store::default()), down),
            _ => self.flush(node, fault == EvictHash),
        }
    }

    /// Half of the time its machine dies with it, and the nodes see its connections stay open.
    pub(super) fn kill(&mut self, process: &Arc<Process>) {
        note!(self, "c{} ends", process.id);
        process.state().stop(NEVER);
        let closes = self.dice.percent(50);
        for id in 0..self.network.connections.len() {
            let connection = &mut self.network.connections[id];
            if connection.client == process.id && connection.inbox.take().is_some() && closes {
                self.close(id);
            }
        }
    }

    pub(super) fn kill_all(&mut self) {
        self.living().into_iter().for_each(|id| self.kill(&self.processes[id].0.clone()));
    }
}

//! Chooses the faults, their victims and their times.

mod drill;
mod effects;
mod failover;
mod neighbour;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::LEASE;
use crate::cluster::{Cluster, WORKERS};
use crate::history::{Kind, Time};

/// Dealt in a new order each time round, so that a short run sees every kind.
const DECK: [Kind; 18] = {
    use Kind::*;
    [
        StopWorker,
        StopWorker,
        StopWorker,
        KillWorker,
        CutWorker,
        PauseNode,
        CutNode,
        RestartNode,
        WipeNode,
        WipeNode,
        DemoteNode,
        EvictVolatile,
        EvictAny,
        WrongClock,
        JumpClock,
        SlewClock,
        DropFlows,
        RotatePassword,
    ]
};

/// The ways in which an ambush has a majority forget a holder, in turn. A run opens with the first two.
const AMBUSHES: [Kind; 5] =
    [Kind::JumpClock, Kind::EvictVolatile, Kind::WipeNode, Kind::EvictAny, Kind::DemoteNode];
const OPENING_AMBUSHES: usize = 2;
/// How long an ambush waits for all nodes to serve and for a holder to strike.
const AMBUSH_PATIENCE: Time = 8.0;
/// From a node's recovery until the checker no longer blames it for a lost hold.
const SETTLING: Time = 1.3;
const BETWEEN_DRILLS: Time = 120.0;
const DAY: Time = 86_400.0;

pub struct Faults {
    pub count: usize,
    rng: StdRng,
    deck: Vec<Kind>,
    /// Faults that come before the deck, each on sound nodes and with a lease to itself. Only then
    /// does a lost hold show that it was the cause.
    trials: Vec<Kind>,
    next: Time,
    active: Vec<Active>,
    /// For each node, when its last fault will have worn off.
    recovered: Vec<Time>,
    ambushes: usize,
    /// Before this no clock is days off, which would excuse a falling token for the rest of the run.
    wrong_clocks: Time,
    /// What is left of a drill, during which no other fault strikes a node.
    drill: Vec<drill::Step>,
    next_drill: Time,
    /// When the slewing clocks were last moved.
    slewed: Time,
}

struct Active {
    kind: Kind,
    index: usize,
    target: String,
    from: Time,
    ends: Time,
    size: f64,
    /// For how long a clock has been slewed, and is to be.
    slew: (Time, Time),
    neighbour: Option<neighbour::Neighbour>,
}

impl Faults {
    pub fn new(seed: u64, nodes: usize, duration: Time) -> Self {
        let (rng, recovered) = (StdRng::seed_from_u64(seed), vec![0.0; nodes]);
        Self {
            count: 0,
            rng,
            deck: Vec::new(),
            trials: Vec::new(),
            next: 1.0,
            active: Vec::new(),
            recovered,
            ambushes: 0,
            wrong_clocks: duration * 0.6,
            drill: Vec::new(),
            next_drill: duration * 0.6,
            slewed: 0.0,
        }
    }

    /// Ends what is due, and begins the next fault if its time and a victim have come.
    pub fn step(&mut self, cluster: &mut Cluster) {
        let now = cluster.clock.now();
        self.slew_clocks(cluster, now);
        self.fill_nodes(cluster);
        self.end_due(cluster, now);
        if now >= self.next_drill {
            (self.drill, self.next_drill) = (self.plan_drill(), now + BETWEEN_DRILLS);
        }
        self.go_on_with_drill(cluster, now);
        if now < self.next {
            return;
        }
        if !self.drill.is_empty() {
            self.strike(cluster, Kind::StopWorker, now);
        } else if let Some(&kind) = self.trials.last() {
            if self.recovered.iter().all(|&at| at + SETTLING <= now)
                && self.strike(cluster, kind, now)
            {
                self.trials.pop();
                self.next = cluster.clock.now() + LEASE.as_secs_f64() + 0.3;
            }
        } else if let Some(&card) = self.deck.last() {
            if self.strike(cluster, self.in_season(card, now), now) {
                self.deck.pop();
            }
        } else if self.ambush(cluster, now) || now >= self.next + AMBUSH_PATIENCE {
            self.ambushes += 1;
            if self.ambushes >= OPENING_AMBUSHES {
                self.trials = vec![Kind::RotatePassword, Kind::DropFlows];
                self.deck = DECK.to_vec();
                self.deck.shuffle(&mut self.rng);
            }
            self.next = now + 1.0;
        }
    }

    /// What stands in for `kind` in this part of the run.
    fn in_season(&self, kind: Kind, now: Time) -> Kind {
        if kind == Kind::WrongClock && now < self.wrong_clocks { Kind::DemoteNode } else { kind }
    }

    /// Returns whether there was a victim.
    fn strike(&mut self, cluster: &mut Cluster, kind: Kind, now: Time) -> bool {
        let stops_a_server = |fault: &Active| {
            matches!(fault.kind, Kind::PauseNode | Kind::RestartNode | Kind::WipeNode)
        };
        let victims = match kind {
            // A node that is paused or dead could not be given the new password.
            Kind::RotatePassword if self.active.iter().any(stops_a_server) => Vec::new(),
            Kind::DropFlows => vec![self.rng.random_range(0..WORKERS), WORKERS],
            Kind::RotatePassword => vec![0],
            _ if kind.hits_a_worker() => self.choose_worker(cluster, kind, now),
            _ => self.choose_nodes(now),
        };
        if victims.is_empty() {
            return false;
        }
        for index in victims {
            self.begin(cluster, kind, index);
        }
        self.next = now + self.rng.random_range(0.3..1.8);
        true
    }

    pub fn end_all(&mut self, cluster: &mut Cluster) {
        self.end_due(cluster, Time::INFINITY);
    }

    /// The worst case for Redlock, which chance seldom finds: a holder is stopped just before its
    /// write, and a majority forgets it at once.
    fn ambush(&mut self, cluster: &mut Cluster, now: Time) -> bool {
        let quiet = self.active.is_empty() && self.recovered.iter().all(|&at| at <= now);
        let Some(holder) =
            cluster.workers[..WORKERS].iter().position(|worker| quiet && worker.about_to_write)
        else {
            return false;
        };
        self.begin(cluster, Kind::StopWorker, holder);
        for node in self.majority() {
            self.begin(cluster, AMBUSHES[self.ambushes % AMBUSHES.len()], node);
        }
        true
    }

    fn majority(&mut self) -> Vec<usize> {
        let mut nodes: Vec<_> = (0..self.recovered.len()).collect();
        nodes.shuffle(&mut self.rng);
        nodes.truncate(nodes.len() / 2 + 1);
        nodes
    }

    fn days(&mut self) -> Time {
        f64::from(self.rng.random_range(1..10)) * DAY
    }

    /// Two times in three a holder that is about to write, if one turns up within a second.
    fn choose_worker(&mut self, cluster: &Cluster, kind: Kind, now: Time) -> Vec<usize> {
        let aimed =
            kind != Kind::CutWorker && !self.count.is_multiple_of(3) && now < self.next + 1.0;
        let spared = |index: usize| {
            self.active.iter().any(|fault| fault.kind.hits_a_worker() && fault.index == index)
        };
        let mut victims: Vec<_> = (0..WORKERS)
            .filter(|&index| !spared(index) && (!aimed || cluster.workers[index].about_to_write))
            .collect();
        victims.shuffle(&mut self.rng);
        victims.truncate(1);
        victims
    }

    /// Mostly a minority is out at a time, and sometimes three of the five. Never all.
    fn choose_nodes(&mut self, now: Time) -> Vec<usize> {
        let mut victims: Vec<_> =
            (0..self.recovered.len()).filter(|&index| self.recovered[index] <= now).collect();
        let out = self.recovered.len() - victims.len();
        if out >= 2 {
            return Vec::new();
        }
        victims.shuffle(&mut self.rng);
        victims.truncate(if self.rng.random_bool(0.2) { 3 - out } else { 1 });
        victims
    }
}

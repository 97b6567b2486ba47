//! Causes faults, ends them, and records each.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::neighbour::Neighbour;
use super::{Active, Faults, failover};
use crate::LEASE;
use crate::cluster::Cluster;
use crate::history::{Kind, Time};

/// A gentle slew, and what chrony allows itself by default.
const SLEW_RATES: [f64; 2] = [0.005, 0.083];
/// A clock is slewed in steps. If one comes later than this, the slew stands still meanwhile.
const LONGEST_STEP: Time = 0.05;
/// From the end of a node's quarantine until it has its floor, as a rule.
const FLOOR: Time = 0.6;

impl Faults {
    pub(super) fn begin(&mut self, cluster: &mut Cluster, kind: Kind, index: usize) {
        let (from, lease) = (cluster.clock.now(), LEASE.as_secs_f64());
        let target = match kind {
            Kind::RotatePassword => "all".to_owned(),
            _ if kind.hits_a_node() => node_name(index),
            _ => cluster.workers[index].name.clone(),
        };
        let (mut lasts, mut size) = (self.rng.random_range(0.2..2.0 * lease), 0.0);
        let mut neighbour = None;
        match kind {
            Kind::StopWorker => {
                lasts = self.rng.random_range(0.75 * lease..2.5 * lease);
                cluster.workers[index].process.stop();
            }
            Kind::KillWorker => {
                lasts = 0.0;
                cluster.replace(index);
            }
            Kind::CutWorker => {
                let mut links: Vec<_> = cluster.workers[index].route.iter().collect();
                links.shuffle(&mut self.rng);
                for link in &links[..self.rng.random_range(3..=5)] {
                    if self.rng.random() { link.cut() } else { link.cut_replies() }
                }
            }
            Kind::PauseNode => cluster.nodes[index].pause(),
            Kind::CutNode => cluster.workers.iter().for_each(|worker| worker.route[index].cut()),
            Kind::RestartNode | Kind::WipeNode => {
                // The dangerous restart is the quick one, which ends within the lease.
                lasts = self.rng.random_range(-lease..lease / 2.0).max(0.0);
                cluster.nodes[index].kill();
            }
            Kind::EvictVolatile | Kind::EvictAny => {
                let policies = match kind {
                    Kind::EvictAny => ["allkeys-lru", "allkeys-random"],
                    _ => ["volatile-lru", "volatile-ttl"],
                };
                let policy = policies[self.rng.random_range(..policies.len())];
                neighbour = Some(Neighbour::move_in(&cluster.nodes[index], policy));
            }
            Kind::JumpClock => {
                // The first ambush must not depend on luck.
                let chance_of_plus = if self.ambushes == 0 { 1.0 } else { 0.7 };
                size = self.rng.random_range(lease..3.0 * lease) * self.sign(chance_of_plus);
                set_clock(cluster, index, size);
            }
            Kind::SlewClock => {
                lasts = self.rng.random_range(lease..2.0 * lease);
                size = SLEW_RATES[self.rng.random_range(..SLEW_RATES.len())] * self.sign(0.8);
            }
            Kind::WrongClock => {
                let (offset, ends) =
                    (self.days() * self.sign(0.5), from + 1.5 * lease + lasts / 2.0);
                self.restart_with_wrong_clock(cluster, index, offset, ends);
                self.recovered[index] = Time::INFINITY;
                return;
            }
            Kind::DemoteNode => {
                lasts = self.rng.random_range(-lease..lease / 2.0).max(0.0);
                failover::demote(&cluster.nodes[index], &cluster.spares[index]);
            }
            Kind::DropFlows => {
                lasts = 0.0;
                cluster.workers[index].route.iter().for_each(|link| link.forget());
            }
            Kind::RotatePassword => {
                lasts = 0.0;
                cluster.passwords.rotate(&cluster.nodes);
                // The proxies would otherwise keep the sockets of dropped flows for the whole run.
                let links = cluster.workers.iter().flat_map(|worker| worker.route.iter());
                links.for_each(|link| link.disconnect());
            }
        }
        if kind.hits_a_node() {
            self.recovered[index] = Time::INFINITY;
        }
        self.count += 1;
        let ends = if kind == Kind::SlewClock { Time::INFINITY } else { from + lasts };
        self.active.push(Active {
            kind,
            index,
            target,
            from,
            ends,
            size,
            slew: (0.0, lasts),
            neighbour,
        });
    }

    fn sign(&mut self, chance_of_plus: f64) -> f64 {
        if self.rng.random_bool(chance_of_plus) { 1.0 } else { -1.0 }
    }

    /// The clock is set right by another restart, at `ends`, so no running server sees it jump.
    pub(super) fn restart_with_wrong_clock(
        &mut self,
        cluster: &mut Cluster,
        index: usize,
        size: Time,
        ends: Time,
    ) {
        let (kind, target, from) = (Kind::WrongClock, node_name(index), cluster.clock.now());
        self.restart_empty(cluster, index, size);
        self.count += 1;
        self.active.push(Active {
            kind,
            index,
            target,
            from,
            ends,
            size,
            slew: (0.0, 0.0),
            neighbour: None,
        });
    }

    pub(super) fn restart_empty(
        &mut self,
        cluster: &mut Cluster,
        index: usize,
        clock_offset: Time,
    ) {
        let from = cluster.clock.now();
        cluster.nodes[index].kill();
        set_clock(cluster, index, clock_offset);
        cluster.nodes[index].restart_empty();
        self.count += 1;
        let until = record(cluster, Kind::WipeNode, &node_name(index), from, 0.0);
        self.recovered[index] = until + LEASE.as_secs_f64() + FLOOR;
    }

    /// Moves each slewing clock away from true time for half its fault, and back for the rest.
    pub(super) fn slew_clocks(&mut self, cluster: &Cluster, now: Time) {
        let step = (now - std::mem::replace(&mut self.slewed, now)).min(LONGEST_STEP);
        for fault in self.active.iter_mut().filter(|fault| fault.kind == Kind::SlewClock) {
            let (done, all) = &mut fault.slew;
            *done += step;
            if *done < *all {
                set_clock(cluster, fault.index, fault.size * done.min(*all - *done));
            } else {
                fault.ends = now;
            }
        }
    }

    pub(super) fn fill_nodes(&mut self, cluster: &Cluster) {
        for Active { neighbour, index, .. } in &mut self.active {
            neighbour.iter_mut().for_each(|it| it.write(&cluster.nodes[*index]));
        }
    }

    pub(super) fn end_due(&mut self, cluster: &mut Cluster, now: Time) {
        let due: Vec<_> = self.active.extract_if(.., |fault| fault.ends <= now).collect();
        for Active { kind, index, target, from, mut size, neighbour, .. } in due {
            match kind {
                Kind::StopWorker => cluster.workers[index].process.resume(),
                Kind::KillWorker | Kind::DropFlows | Kind::RotatePassword => {}
                Kind::CutWorker | Kind::CutNode => self.heal_links(cluster),
                Kind::PauseNode => cluster.nodes[index].resume(),
                Kind::RestartNode => cluster.nodes[index].restart_with_data(),
                Kind::WipeNode => cluster.nodes[index].restart_empty(),
                Kind::DemoteNode => failover::promote(&cluster.nodes[index]),
                Kind::EvictVolatile | Kind::EvictAny => {
                    size = neighbour.map_or(0, |it| it.move_out(&cluster.nodes[index])) as f64;
                }
                Kind::WrongClock => self.restart_empty(cluster, index, 0.0),
                Kind::JumpClock | Kind::SlewClock => set_clock(cluster, index, 0.0),
            }
            let (until, lease) = (record(cluster, kind, &target, from, size), LEASE.as_secs_f64());
            if kind.hits_a_node() {
                self.recovered[index] = match kind {
                    Kind::PauseNode | Kind::CutNode | Kind::EvictVolatile => until,
                    Kind::JumpClock | Kind::SlewClock => until,
                    _ => until + lease + FLOOR,
                };
            }
        }
    }

    /// Heals each link that no remaining cut covers. What it held back then arrives, late.
    fn heal_links(&self, cluster: &Cluster) {
        let cut = |kind, index| {
            self.active.iter().any(|fault| fault.kind == kind && fault.index == index)
        };
        for (_, worker) in
            cluster.workers.iter().enumerate().filter(|(index, _)| !cut(Kind::CutWorker, *index))
        {
            for (_, link) in
                worker.route.iter().enumerate().filter(|(node, _)| !cut(Kind::CutNode, *node))
            {
                link.heal();
            }
        }
    }
}

fn node_name(index: usize) -> String {
    format!("n{}", index + 1)
}

fn set_clock(cluster: &Cluster, index: usize, offset: Time) {
    cluster.nodes[index].set_clock_offset_ms((offset * 1000.0) as i64);
}

/// Records a fault that has just ended, and returns the time.
fn record(cluster: &mut Cluster, kind: Kind, target: &str, from: Time, size: f64) -> Time {
    let until = cluster.clock.now();
    let size = if kind.has_a_size() { format!(" {size:.3}") } else { String::new() };
    cluster.record(&format!("{from:.6} run fault {} {target} {until:.6}{size}", kind.name()));
    until
}

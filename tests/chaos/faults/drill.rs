//! The worst case for tokens. A majority's clocks are days ahead, and carry the tokens with them.
//! Then every node is restarted empty, one at a time, with the right time.
//!
//! The workers' locks would raise each node's token counters before the next restart, so the drill has a name
//! that nobody takes in between.

use rand::seq::SliceRandom;

use super::Faults;
use crate::cluster::Cluster;
use crate::history::{Kind, Time};

pub enum Step {
    SetClocksAhead(Vec<usize>),
    TakeRareLock,
    Restart(usize),
}

impl Faults {
    /// The last step comes first.
    pub(super) fn plan_drill(&mut self) -> Vec<Step> {
        let mut nodes: Vec<_> = (0..self.recovered.len()).collect();
        nodes.shuffle(&mut self.rng);
        // These are restarted first, so that no later floor can come from their clocks.
        let ahead = nodes[..=nodes.len() / 2].to_vec();
        let mut steps = vec![Step::SetClocksAhead(ahead), Step::TakeRareLock];
        steps.extend(nodes.into_iter().map(Step::Restart));
        steps.push(Step::TakeRareLock);
        steps.reverse();
        steps
    }

    /// Takes the next step, once all nodes serve.
    pub(super) fn go_on_with_drill(&mut self, cluster: &mut Cluster, now: Time) {
        if self.recovered.iter().any(|&at| at > now) {
            return;
        }
        match self.drill.pop() {
            Some(Step::SetClocksAhead(nodes)) => {
                let ahead = self.days();
                for node in nodes {
                    self.restart_with_wrong_clock(cluster, node, ahead, Time::INFINITY);
                }
            }
            Some(Step::TakeRareLock) => cluster.take_rare_lock(),
            Some(Step::Restart(node)) => {
                let is_its_clock =
                    |it: &&mut super::Active| it.kind == Kind::WrongClock && it.index == node;
                match self.active.iter_mut().find(is_its_clock) {
                    Some(fault) => fault.ends = now,
                    None => self.restart_empty(cluster, node, 0.0),
                }
                self.end_due(cluster, now);
            }
            None => {}
        }
    }
}

//! Elections: what those who watch may be shown.
//!
//! That there is one leader is P1, as for any exclusive lock.

use std::sync::Arc;

use tokio::time::timeout;

use super::clock::{duration, sleep};
use super::process::Process;
use super::promises::{Hold, Request};
use super::workload::{Kind, NAMES};
use super::world::{Sim, World};
use crate::{Client, ErrorKind, Leader};

const RULE: &str = "the election rule";

impl Request {
    /// What it campaigns with: its client, and a number that no other campaign has.
    pub(super) fn value(&self) -> String {
        format!("{}/{}", self.client, self.asked)
    }
}

/// Observes `x` until the plan's closing. Now and then it cancels, and asks who leads instead.
pub(super) async fn watch(sim: Sim, process: Arc<Process>, client: Client) {
    let me = process.id;
    let election = client.election(NAMES[0]);
    let (mut observer, mut highest) = (election.observe(), None);
    while sim.time.now() < sim.plan.closing {
        let patience = sim.world().dice.span(4 * sim.plan.max_ttl);
        let (answer, is_observed) = match timeout(duration(patience), observer.next()).await {
            Ok(answer) => (answer, true),
            Err(_) => (election.leader().await, false),
        };
        match answer {
            Ok(None) => note!(sim.world(), "c{me} sees no leader"),
            Ok(Some(leader)) => {
                let world = &mut *sim.world();
                world.check_sighting(me, &leader);
                if is_observed && highest.replace(leader.token()) > Some(leader.token()) {
                    world.fail(RULE, format!("the observer of c{me} went back to a smaller token"));
                }
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => sleep(sim.plan.latency).await,
            Err(error) if error.kind() == ErrorKind::Shutdown => return,
            Err(error) if sim.world().is_misconfigured(&process, &error) => return,
            Err(error) => return sim.world().fail("answer", format!("c{me} watched: {error}")),
        }
    }
}

impl World {
    /// A campaign that is cancelled or cut off after it has won returns no guard. So a leader may be
    /// shown that no check knows of, but never with the token of another holder.
    fn check_sighting(&mut self, client: usize, leader: &Leader) {
        let (token, value) = (leader.token(), leader.value());
        note!(self, "c{client} sees the leader {value} with token {token}");
        self.tally.count("path: leader seen");
        let is_other = |it: &Hold| {
            let Request { kind, names, .. } = &it.request;
            (it.token, *kind, names[0]) == (token, Kind::Leader, 0) && it.request.value() != value
        };
        if let Some(other) = self.holds.iter().position(is_other) {
            self.fail(RULE, format!("c{client} was shown {value} with the token of h{other}"));
        }
    }
}

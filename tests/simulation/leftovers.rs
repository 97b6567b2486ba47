//! What the nodes may still store once no lock is held, and once no client runs.

use futures::future::join_all;

use super::clock::{MS, sleep};
use super::progress::Outcome;
use super::stored::{HASH, trace_of_a_lock};
use super::world::Sim;
use crate::testing::server::store::Store;

/// Nothing of a name outlives its last holder, waiter and minimum hold.
pub(super) fn nothing_is_left(sim: &Sim) -> Outcome {
    no_member_has(sim, trace_of_a_lock)
}

/// The same, once the running clients have had up to `limit` to sweep.
pub(super) async fn all_is_swept(sim: &Sim, limit: i64) -> Outcome {
    let deadline = sim.time.now() + limit;
    while nothing_is_left(sim).is_err() && sim.time.now() < deadline {
        sleep(50 * MS).await;
    }
    nothing_is_left(sim)
}

/// A client's record lapses within `max_ttl` + 10 s of its end, by each node's clock.
pub(super) async fn only_hashes_outlive_the_clients(sim: &Sim) -> Outcome {
    let processes = sim.world().processes.clone();
    let living = processes.iter().filter(|(process, _)| process.is_alive());
    join_all(living.map(|(_, client)| client.shutdown())).await;
    sleep(sim.plan.lapse()).await;
    no_member_has(sim, |store| {
        store.keys.keys().find(|key| *key != HASH).map(|key| key.escape_ascii().to_string())
    })
}

fn no_member_has(sim: &Sim, leftover: impl Fn(&Store) -> Option<String>) -> Outcome {
    let world = &mut *sim.world();
    for id in world.members().nodes() {
        let node = &mut world.nodes[id];
        node.server.store.set_time(node.clock.read(sim.time.now()));
        if let Some(it) = leftover(&node.server.store) {
            return Err(("P5", format!("n{id} still has {it}")));
        }
    }
    Ok(())
}

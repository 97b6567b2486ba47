//! What operators do: start the nodes, change the members, and cure what no client can.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::timeout;

use super::clock::{MS, duration, sleep};
use super::lists::List;
use super::plan::Scene;
use super::process::{Process, Role};
use super::progress::Outcome;
use super::world::Sim;
use crate::{Client, ErrorKind};

/// A `reconfigure` may find the lock of one that has just been killed, or be overtaken by its writes.
const MOST_TRIES: usize = 3;

/// An operator whose links have no faults.
fn nearby(sim: &Sim, nodes: List) -> (Arc<Process>, Client) {
    let operator = Process::start(sim, nodes, sim.plan.max_ttl, Role::Operator);
    sim.world().network.make_sound(operator.0.id);
    operator
}

async fn leave(sim: &Sim, (process, client): &(Arc<Process>, Client)) {
    client.shutdown().await;
    sim.world().kill(process);
}

/// Starts the sets that the plan begins with, and schedules the operators of its storm.
pub(super) async fn begin(sim: &Sim) -> Outcome {
    let plan = &sim.plan;
    let sets = [plan.foreign, if plan.has_init { plan.members } else { List::default() }];
    for nodes in sets.into_iter().filter(|it| it.len() > 0) {
        let operator = nearby(sim, nodes);
        operator.1.init().await.map_err(|error| ("progress", error.to_string()))?;
        leave(sim, &operator).await;
    }
    let world = &mut *sim.world();
    world.has_begun = true;
    let (count, longest) = match plan.scene {
        Scene::Start => (world.dice.between(1, 3), plan.node_timeout),
        Scene::Reconfigure => (world.dice.between(1, 4), plan.calm / 2),
        _ => (0, 0),
    };
    for _ in 0..count {
        let delay = world.dice.span(longest);
        world.later(delay, |sim| operate(&sim));
    }
    Ok(())
}

/// One `init` or `reconfigure` amid the faults, which is often interrupted.
fn operate(sim: &Sim) {
    let plan = &sim.plan;
    let (target, max_ttl, patience) = {
        let dice = &mut sim.world().dice;
        let longest = if plan.scene == Scene::Start { 6 * plan.latency } else { 3 * plan.max_ttl };
        let patience = if dice.percent(40) { dice.span(longest) } else { plan.calm };
        (plan.target(dice), plan.client_max_ttl(dice), patience.min(plan.calm - sim.time.now()))
    };
    let (me, client) = Process::start(sim, plan.everything(), max_ttl, Role::Operator);
    let (sim, process) = (sim.clone(), me.clone());
    process.run(async move {
        let (what, outcome) = if sim.plan.scene == Scene::Start {
            ("init", timeout(duration(patience), client.init()).await)
        } else {
            note!(sim.world(), "c{} reconfigures to {target:?}", me.id);
            ("reconfigure", timeout(duration(patience), client.reconfigure(target.urls())).await)
        };
        let world = &mut *sim.world();
        note!(world, "c{}'s {what} ends: {outcome:?}", me.id);
        let ending = match outcome.map(|it| it.map_err(|error| error.kind())) {
            Ok(Ok(())) => "done",
            Ok(Err(ErrorKind::Unavailable | ErrorKind::Misconfigured)) => "refused",
            Ok(Err(kind)) => return world.fail("answer", format!("{what} gave {kind:?}")),
            Err(_) => "interrupted",
        };
        world.tally.count(&format!("path: {what} {ending}"));
        world.kill(&me);
    });
}

/// Whatever the interrupted ones have left, one more `reconfigure` gets to its target.
pub(super) async fn finish_reconfiguring(sim: &Sim) -> Outcome {
    // Mostly it has only to finish the step that was begun.
    let members = sim.world().members();
    let goes_on = sim.world().dice.percent(25);
    let target = if goes_on { sim.plan.target(&mut sim.world().dice) } else { members };
    let operator = nearby(sim, sim.plan.everything());
    note!(sim.world(), "c{} reconfigures to {target:?}", operator.0.id);
    let mut outcome = Ok(());
    for _ in 0..MOST_TRIES {
        outcome = operator.1.reconfigure(target.urls()).await;
        note!(sim.world(), "c{}'s reconfigure ends: {outcome:?}", operator.0.id);
        if outcome.is_ok() {
            break;
        }
        sleep(sim.plan.max_ttl).await;
    }
    outcome.map_err(|error| ("progress", format!("reconfigure to {target:?}: {error}")))?;
    leave(sim, &operator).await;
    let members = sim.world().members();
    match members == target {
        true => Ok(()),
        false => Err(("progress", format!("reconfigure to {target:?} has left {members:?}"))),
    }
}

/// Uses `init --force` if the members are split between two sets, or wait for an operator under the
/// strict policy. All clients are stopped first, so that nobody holds a lock.
pub(super) async fn cure(sim: &Sim) -> Outcome {
    {
        let world = &mut *sim.world();
        let standings = world.members().nodes().map(|id| &world.nodes[id].standing);
        let sets = standings.filter_map(|it| it.set.as_ref()).collect::<BTreeSet<_>>().len();
        if sets == 1 || sets == 0 && !sim.plan.strict {
            return Ok(());
        }
        world.tally.count(match sets {
            0 => "path: forced init, under the strict policy",
            _ => "path: forced init, of nodes split between two sets",
        });
        world.kill_all();
    }
    sleep(sim.plan.with_drift(sim.plan.max_ttl) + 10 * MS).await;
    let operator = nearby(sim, sim.plan.members);
    operator.1.force_init().await.map_err(|error| ("progress", error.to_string()))?;
    leave(sim, &operator).await;
    Ok(())
}

//! P5, and progress: what must happen once the faults have ended.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::clock::{DAY, MS, SECOND, duration, sleep};
use super::leftovers::{all_is_swept, nothing_is_left, only_hashes_outlive_the_clients};
use super::plan::Scene;
use super::process::{Process, Role};
use super::promises::{Request, begin_hold};
use super::workload::{Kind, NAMES, Patience, acquire};
use super::world::Sim;
use super::{calm, cron, operators};
use crate::{Client, Guard, Lease};

/// "At once": a few round trips, and far less than any lease or poll.
pub(super) const AT_ONCE: i64 = 30 * MS;
/// How long a dead waiter keeps its place, with room for drift.
const PLACE: i64 = 4 * SECOND;
/// No wake-up tells of an expiry, so a waiter may need its slow poll, here with room for drift.
pub(super) const NEXT_LOOK: i64 = 1200 * MS;
/// The longest wait before a client dials a node again, with room for drift.
const REDIAL: i64 = SECOND;

pub(super) type Outcome<T = ()> = Result<T, (&'static str, String)>;
pub(super) type Caller = (Arc<Process>, Client);
pub(super) type Taken = (usize, Arc<Guard>);

pub(super) async fn check(sim: &Sim) -> Outcome {
    // What the last faults have held back arrives, and may change what the nodes store.
    sleep(sim.plan.node_timeout + AT_ONCE).await;
    operators::cure(sim).await?;
    if sim.plan.scene == Scene::Reconfigure {
        operators::finish_reconfiguring(sim).await?;
    }
    finish_the_workload(sim).await?;
    sim.world().facts.undisturbed = false;
    let [a, b] = two_callers(sim);
    let members = sim.world().members().len();
    let processes = sim.world().processes.clone();
    for (process, _) in processes {
        if process.is_alive() && ![a.0.id, b.0.id].contains(&process.id) {
            sim.world().kill(&process);
        }
    }
    for caller @ (process, client) in [&a, &b] {
        // Only a client that has asked for a lock looks after the nodes.
        let limit = REDIAL + 3 * lease_and_drift(sim) + minimum(sim) + PLACE;
        let (hold, guard) = within(limit, take(sim, caller, Kind::Mutex, 0), "the calm").await?;
        sim.world().end_hold(hold);
        drop(guard);
        let deadline = sim.time.now() + REDIAL + 2 * lease_and_drift(sim);
        while client.status().await.serving() != members {
            if sim.time.now() > deadline {
                return Err(("progress", format!("c{} does not see every node serve", process.id)));
            }
            sleep(200 * MS).await;
        }
    }
    // The rest takes as long as the storm, and seldom depends on it.
    let goes_on = sim.world().dice.percent(30);
    if !goes_on {
        return Ok(());
    }
    all_is_swept(sim, lease_and_drift(sim) + minimum(sim) + PLACE).await?;
    // A client that found the nodes slow may still be pausing between attempts.
    sleep(5 * sim.plan.node_timeout.min(sim.plan.max_ttl / 3)).await;
    calm::check_kinds(sim, &a, &b).await?;
    hand_over(sim, &a, &b).await?;
    let has_cron = sim.world().dice.percent(50);
    if has_cron {
        cron::check(sim, &b).await?;
    }
    only_hashes_outlive_the_clients(sim).await
}

/// Where it can, clients that lived through the faults, to show that none is left stuck.
fn two_callers(sim: &Sim) -> [Caller; 2] {
    let (list, max_ttl) = (sim.plan.lists[0], sim.plan.max_ttl);
    let mut callers = sim.world().processes.clone();
    callers.retain(|(it, _)| {
        it.is_alive() && (it.role, it.nodes, it.max_ttl) == (Role::Resident, list, max_ttl)
    });
    while callers.len() < 2 {
        callers.push(Process::start(sim, list, max_ttl, Role::Resident));
    }
    let pair = sim.world().dice.some(2, callers.len());
    [0, 1].map(|at| callers[pair[at]].clone())
}

/// The longest minimum hold, with room for drift.
fn minimum(sim: &Sim) -> i64 {
    if sim.plan.minimums { 2 * sim.plan.max_ttl } else { 0 }
}

fn lease_and_drift(sim: &Sim) -> i64 {
    sim.plan.max_ttl * 3 / 2
}

/// Every `lock()` that is still waiting gets its guard.
async fn finish_the_workload(sim: &Sim) -> Outcome {
    // A new connection, the wait of blank nodes, a quarantine, the leases of the dead, and their places in the queue.
    let deadline = sim.time.now() + REDIAL + 3 * lease_and_drift(sim) + PLACE;
    // The last caller with a minimum hold gives up two leases after the calm.
    let deadline = deadline + 2 * minimum(sim);
    // The last hand-off is delivered within a lease, and an adopter that fails may renew it.
    let deadline = deadline + i64::from(sim.plan.successions) * 2 * lease_and_drift(sim);
    loop {
        sleep(200 * MS).await;
        let world = sim.world();
        // A client whose list has no quorum may wait for ever. One that lists only some members may
        // reach too few of them to bring back a node that has restarted.
        let members = world.members();
        let serving = members.filter(|id| world.nodes[id].standing.serves());
        let can_win = |it: &Process| {
            let lists_all = it.nodes.within(members) == members;
            it.is_alive() && (lists_all || it.nodes.within(serving).has_quorum_of(members))
        };
        match world.working.iter().find(|&&id| can_win(&world.processes[id].0)) {
            None => return Ok(()),
            Some(id) if world.now() > deadline => {
                return Err(("progress", format!("c{id} is still waiting")));
            }
            Some(_) => {}
        }
    }
}

/// One client has a lock, and stops having it in one of four ways. Then it is the other's.
async fn hand_over(sim: &Sim, a: &Caller, b: &Caller) -> Outcome {
    let ending = sim.world().dice.pick(&["release", "drop", "cancel", "crash"]);
    if ending == "cancel" {
        let after = sim.world().dice.between(1, 2) * MS;
        note!(sim.world(), "c{} asks for x, and cancels after {} ms", a.0.id, after / MS);
        drop(timeout(duration(after), a.1.mutex(NAMES[0]).lock()).await);
        sleep(AT_ONCE).await;
        return nothing_is_left(sim);
    }
    let (hold, guard) = within(AT_ONCE, take(sim, a, Kind::Mutex, 0), "a free lock").await?;
    let waiter = take(sim, b, Kind::Mutex, 0);
    if sim.world().dice.percent(30) {
        survive_new_connections(sim, hold).await?;
    }
    let keep = sim.world().dice.span(lease_and_drift(sim));
    sleep(keep).await;
    if !sim.world().is_valid(hold) {
        return Err(("progress", format!("h{hold} was lost with no fault")));
    }
    note!(sim.world(), "h{hold} ends by {ending}");
    if ending == "crash" {
        sim.world().kill(&a.0);
        // No step of the nodes' clocks may keep the waiter out for longer.
        let step = sim.world().dice.pick(&[0, DAY, -DAY]);
        step_clocks(sim, step);
        // The lease, as the slowest watcher counts it.
        let lease = sim.plan.with_drift(sim.plan.with_drift(sim.plan.max_ttl));
        let taken = within(lease + NEXT_LOOK + AT_ONCE, waiter, ending).await?;
        step_clocks(sim, (-step).max(0));
        return leaves_nothing(sim, taken, PLACE + lease).await;
    }
    sim.world().end_hold(hold);
    let guard = Arc::into_inner(guard).expect("the checks have let go of the guard");
    if ending == "release" {
        guard.release().await.map_err(|error| ("P5", error.to_string()))?;
    } else {
        drop(guard);
    }
    leaves_nothing(sim, within(AT_ONCE, waiter, ending).await?, AT_ONCE).await
}

/// Lets the last hold go. All traces of locks must be gone within `limit`.
async fn leaves_nothing(sim: &Sim, (hold, guard): Taken, limit: i64) -> Outcome {
    sim.world().end_hold(hold);
    drop(guard);
    all_is_swept(sim, limit).await
}

fn step_clocks(sim: &Sim, step: i64) {
    let world = &mut *sim.world();
    for id in 0..sim.plan.nodes {
        let clock = world.nodes[id].clock;
        world.set_node_clock(id, clock.error(world.now()) + step, clock.ppm);
    }
}

/// Every connection is silently dropped, or ends with its password, while new ones work. That must
/// not cost the hold, and the waiter must be there to be woken afterwards.
async fn survive_new_connections(sim: &Sim, hold: usize) -> Outcome {
    // A client that met false alarms in the storm is slow to doubt a connection for this long.
    sleep(2 * sim.plan.max_ttl).await;
    let fault = {
        let world = &mut *sim.world();
        let fault = world.dice.pick(&["path: all flows dropped", "path: password rotated"]);
        match fault {
            "path: password rotated" => world.network.rotate_password(&mut world.dice),
            _ => world.network.open().for_each(|connection| connection.lost = [true; 2]),
        }
        world.tally.count(fault);
        note!(world, "{fault}");
        fault
    };
    sleep(lease_and_drift(sim).max(NEXT_LOOK + sim.plan.node_timeout)).await;
    match sim.world().is_valid(hold) {
        true => Ok(()),
        false => {
            Err(("progress", format!("h{hold} was lost while new connections work ({fault})")))
        }
    }
}

/// Waits for `x` in the caller's process, with this minimum hold.
pub(super) fn take(
    sim: &Sim,
    (process, client): &Caller,
    kind: Kind,
    minimum: i64,
) -> oneshot::Receiver<Taken> {
    let (sender, receiver) = oneshot::channel();
    let lease = Lease::renewing(duration(sim.plan.max_ttl)).min_hold(duration(minimum));
    let (sim, me, client) = (sim.clone(), process.clone(), client.clone());
    process.run(async move {
        let request = sim.world().ask(me.id, kind, vec![0], format_args!("after the faults"));
        let request = Request { minimum, ..request };
        if let Some(guard) = acquire(&sim, &me, &client, &request, lease, Patience::Forever).await {
            let guard = Arc::new(guard);
            drop(sender.send((begin_hold(&sim, &me, request, &guard), guard)));
        }
    });
    receiver
}

pub(super) async fn within<T>(limit: i64, taken: oneshot::Receiver<T>, after: &str) -> Outcome<T> {
    let taken = timeout(duration(limit), taken).await.ok().and_then(Result::ok);
    taken.ok_or_else(|| ("P5", format!("{after}: the lock was not had within {} ms", limit / MS)))
}

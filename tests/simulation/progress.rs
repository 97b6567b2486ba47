//! P5, and progress: what must happen once the faults have ended.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::clock::{MS, SECOND, duration, sleep};
use super::leftovers::nothing_is_left;
use super::process::Process;
use super::promises::{Request, begin_hold};
use super::workload::{Kind, NAMES, Patience, acquire};
use super::world::Sim;
use super::{calm, lists};
use crate::{Client, Guard, Lease};

/// "At once": a few round trips, and far less than any lease or poll.
pub(super) const AT_ONCE: i64 = 30 * MS;
/// How long a dead waiter keeps its place, with room for drift.
const PLACE: i64 = 4 * SECOND;
/// No wake-up tells of an expiry, so a waiter may need its slow poll, here with room for drift.
pub(super) const NEXT_LOOK: i64 = 1200 * MS;
/// The longest wait before a client dials a node again, with room for drift.
const REDIAL: i64 = SECOND;
/// The longest time between two probes of a node, with room for drift.
const NEXT_PROBE: i64 = 6 * SECOND;

pub(super) type Outcome<T = ()> = Result<T, (&'static str, String)>;
pub(super) type Caller = (Arc<Process>, Client);
pub(super) type Taken = (usize, Arc<Guard>);

pub(super) async fn check(sim: &Sim) -> Outcome {
    finish_the_workload(sim).await?;
    sim.world().facts.undisturbed = false;
    lists::settle(sim).await;
    // Clients that lived through the faults, to show that none is left stuck.
    let (a, b) = {
        let world = &mut *sim.world();
        let living = world.living();
        let pair = world.dice.some(2, living.len());
        (world.processes[living[pair[0]]].clone(), world.processes[living[pair[1]]].clone())
    };
    for (process, client) in [&a, &b] {
        let serving = async || client.status().await.serving() == process.nodes.len();
        if !serving().await {
            sleep(REDIAL).await;
            serving().await;
            sleep(lease_and_drift(sim)).await;
            if !serving().await {
                return Err(("progress", format!("c{} does not see every node serve", process.id)));
            }
        }
    }
    let deadline = sim.time.now() + lease_and_drift(sim) + minimum(sim) + PLACE;
    while let Err(leftover) = nothing_is_left(sim) {
        if sim.time.now() > deadline {
            return Err(leftover);
        }
        sleep(100 * MS).await;
    }
    // A client that found the nodes slow may still be pausing between attempts.
    sleep(5 * sim.plan.node_timeout.min(sim.plan.max_ttl / 3)).await;
    calm::check_kinds(sim, &a, &b).await?;
    hand_over(sim, &a, &b).await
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
    // A time-out, a new connection, a quarantine, the keys of the dead, and their places in the queue.
    let deadline =
        sim.plan.calm + sim.plan.node_timeout + REDIAL + 2 * lease_and_drift(sim) + PLACE;
    // The last caller with a minimum hold gives up two leases after the calm.
    let deadline = deadline + 2 * minimum(sim);
    // The last hand-off is delivered within a lease, and an adopter that fails may renew it.
    let deadline = deadline + i64::from(sim.plan.successions) * 2 * lease_and_drift(sim);
    // A registration that the network held back may name the nodes' ids from before a wipe.
    // A client that requires agreement takes those for other servers, until it sees that view lapse.
    let is_strict = sim.plan.lists.len() > 1 && sim.plan.agreement != lists::Agreement::None;
    let may_see_stale_ids = is_strict && !sim.world().facts.wipes.is_empty();
    let deadline = deadline + i64::from(may_see_stale_ids) * (sim.plan.lapse() + NEXT_PROBE);
    loop {
        sleep(200 * MS).await;
        let world = sim.world();
        match world.working.iter().find(|&&id| world.processes[id].0.is_alive()) {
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
    let mut limit = AT_ONCE;
    if ending == "crash" {
        sim.world().kill(&a.0);
        // The lease, as the slowest node counts it.
        sleep(sim.plan.max_ttl + sim.plan.max_ttl * sim.plan.drift_ppm / 1_000_000 + 2 * MS).await;
        if sim.world().is_stored(hold) {
            return Err((
                "P5",
                format!("the key of h{hold} outlived its holder by more than a lease"),
            ));
        }
        limit += NEXT_LOOK;
    } else {
        sim.world().end_hold(hold);
        let guard = Arc::into_inner(guard).expect("the checks have let go of the guard");
        if ending == "release" {
            guard.release().await.map_err(|error| ("P5", error.to_string()))?;
        }
    }
    let (hold, guard) = within(limit, waiter, ending).await?;
    sim.world().end_hold(hold);
    drop(guard);
    sleep(AT_ONCE).await;
    nothing_is_left(sim)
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

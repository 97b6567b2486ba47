//! P5 where every client lives for one call: none has watched anything, and yet none starves.

use super::clock::{MS, SECOND, sleep};
use super::process::{Process, Role};
use super::progress::{AT_ONCE, Caller, Outcome, take, within};
use super::workload::{Kind, Patience, acquire_mutex};
use super::world::Sim;

/// The last holder crashes, or else all nodes restart. Then come a cron job, or many short waits.
pub(super) async fn check(sim: &Sim, holder: &Caller) -> Outcome {
    let max_ttl = sim.plan.max_ttl;
    let _held = within(AT_ONCE, take(sim, holder, Kind::Mutex, 0), "a free lock").await?;
    let (restarts, waits) = {
        let world = &mut *sim.world();
        world.kill_all();
        (world.dice.percent(30), world.dice.percent(50))
    };
    sleep(sim.plan.with_drift(max_ttl) + AT_ONCE).await;
    if restarts {
        let world = &mut *sim.world();
        world.members().nodes().for_each(|node| world.restart(node, None, 0));
    }
    if waits {
        // Each stores what it has watched, except for its first and last moments.
        let (wait, deadline) = (200 * MS, sim.time.now() + 2 * max_ttl + SECOND);
        while !one_call(sim, Patience::Timeout(wait)).await {
            if sim.time.now() > deadline {
                return Err(("P5", "short waits never get a lock whose holder has crashed".into()));
            }
        }
        sim.world().tally.count("path: short waits add up");
        return Ok(());
    }
    if restarts {
        // The first call begins the quarantine, and the next stays until that has been watched.
        one_call(sim, Patience::Try).await;
        sleep(sim.plan.with_drift(max_ttl) + AT_ONCE).await;
    }
    let deadline = sim.time.now() + max_ttl + max_ttl / 10 + 3 * AT_ONCE;
    if !one_call(sim, Patience::Try).await || sim.time.now() > deadline {
        return Err((
            "P5",
            "a new client's try has not had a dead holder's lock in a lease".into(),
        ));
    }
    sim.world().tally.count("path: a try stays until it has watched");
    Ok(())
}

/// Returns whether it had the lock.
async fn one_call(sim: &Sim, patience: Patience) -> bool {
    let members = sim.world().members();
    let caller = Process::start(sim, members, sim.plan.max_ttl, Role::Visitor);
    let taken = acquire_mutex(sim, &caller, patience).await;
    let had_it = taken.map(|(hold, _guard)| sim.world().end_hold(hold)).is_some();
    caller.1.shutdown().await;
    sim.world().kill(&caller.0);
    had_it
}

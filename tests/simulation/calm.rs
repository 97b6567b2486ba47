//! What each kind of lock must do once the faults have ended, beyond what a mutex must.

use futures::future::join;
use tokio::time::timeout;

use super::clock::{MS, duration, sleep};
use super::leftovers::{all_is_swept, nothing_is_left};
use super::progress::{AT_ONCE, Caller, NEXT_LOOK, Outcome, Taken, take, within};
use super::promises::begin_hold;
use super::succession::{self, Way};
use super::workload::{Kind, NAMES};
use super::world::Sim;

pub(super) async fn check_kinds(sim: &Sim, a: &Caller, b: &Caller) -> Outcome {
    if sim.plan.minimums && sim.world().dice.percent(50) {
        wait_out_a_minimum(sim, a, b).await?;
    }
    if sim.plan.kinds.contains(&Kind::Permit) {
        use_every_permit(sim, a, b).await?;
    }
    if sim.plan.kinds.contains(&Kind::Leader) {
        change_the_leader(sim, a, b).await?;
    }
    if sim.plan.successions {
        pass_a_lock_on(sim, a, b).await?;
    }
    sleep(AT_ONCE).await;
    nothing_is_left(sim)
}

fn let_go(sim: &Sim, (hold, guard): Taken) {
    sim.world().end_hold(hold);
    drop(guard);
}

/// A minimum that is longer than the lease keeps a waiter out until its end, and no longer.
async fn wait_out_a_minimum(sim: &Sim, a: &Caller, b: &Caller) -> Outcome {
    let (minimum, kind) = (2 * sim.plan.max_ttl, sim.world().dice.pick(&sim.plan.kinds));
    let first = within(AT_ONCE, take(sim, a, kind, minimum), "a free lock").await?;
    let end = sim.world().holds[first.0].minimum_end;
    let waiter = take(sim, b, Kind::Mutex, 0);
    let_go(sim, first);
    let limit = sim.plan.with_drift(minimum) + NEXT_LOOK + AT_ONCE;
    let_go(sim, within(limit, waiter, "a minimum hold").await?);
    let early = end - sim.time.now();
    if early > 0 {
        return Err(("the minimum rule", format!("a minimum hold ended {} ms early", early / MS)));
    }
    sim.world().tally.count("path: minimum hold waited out");
    // A quorum has let it go, and the slowest node may not have yet.
    all_is_swept(sim, NEXT_LOOK + sim.plan.max_ttl).await
}

/// All permits can be had at once, and the release of any serves the one who waits.
async fn use_every_permit(sim: &Sim, a: &Caller, b: &Caller) -> Outcome {
    let mut held = Vec::new();
    for caller in [a, b].into_iter().cycle().take(sim.plan.permits as usize) {
        held.push(within(AT_ONCE, take(sim, caller, Kind::Permit, 0), "a free permit").await?);
    }
    let waiter = take(sim, b, Kind::Permit, 0);
    sleep(AT_ONCE).await;
    let one = sim.world().dice.below(held.len());
    let_go(sim, held.swap_remove(one));
    held.push(within(AT_ONCE, waiter, "the release of a permit").await?);
    held.into_iter().for_each(|taken| let_go(sim, taken));
    Ok(())
}

/// The next candidate leads as soon as the leader resigns, and an observer is told of each.
async fn change_the_leader(sim: &Sim, a: &Caller, b: &Caller) -> Outcome {
    let mut observer = a.1.election(NAMES[0]).observe();
    let mut is_told = async |hold: Option<usize>| {
        let token = hold.map(|hold| sim.world().holds[hold].token);
        let told = async {
            while observer.next().await.ok().map(|it| it.map(|it| it.token())) != Some(token) {}
        };
        let late = |_| ("progress", format!("an observer was not told of the leader {token:?}"));
        timeout(duration(AT_ONCE), told).await.map_err(late)
    };
    let first = within(AT_ONCE, take(sim, a, Kind::Leader, 0), "no leader").await?;
    let candidate = take(sim, b, Kind::Leader, 0);
    is_told(Some(first.0)).await?;
    let_go(sim, first);
    let second = within(AT_ONCE, candidate, "a resignation").await?;
    is_told(Some(second.0)).await?;
    let_go(sim, second);
    is_told(None).await
}

/// Of two deliveries at once, one is adopted, and can then be downgraded. A waiter comes last.
async fn pass_a_lock_on(sim: &Sim, a: &Caller, b: &Caller) -> Outcome {
    let failed = |what: &str| ("progress", format!("with no fault, {what}"));
    let first = within(AT_ONCE, take(sim, a, Kind::Write, 0), "a free lock").await?;
    let (hold, waiter) = (first.0, take(sim, b, Kind::Mutex, 0));
    let handoff = succession::surrender(sim, first).detach().await;
    let handoff = handoff.map_err(|error| failed(&error.to_string()))?;
    let resume = async |(me, client): &Caller| {
        let request = sim.world().ask_to_succeed(me.id, Way::HandOff, hold);
        let guard = client.resume(&handoff).await.ok()?.into();
        Some((me.clone(), (begin_hold(sim, me, request, &guard), guard)))
    };
    let (one, other) = join(resume(a), resume(b)).await;
    let (me, writer) = one.or(other).ok_or_else(|| failed("a hand-off had no adopter"))?;
    let request = sim.world().ask_to_succeed(me.id, Way::Downgrade, writer.0);
    let reader = succession::surrender(sim, writer).downgrade().await;
    let reader = reader.map_err(|error| failed(&error.to_string()))?.into();
    let hold = begin_hold(sim, &me, request, &reader);
    sleep(AT_ONCE).await;
    let_go(sim, (hold, reader));
    let_go(sim, within(AT_ONCE, waiter, "a hand-off and a downgrade").await?);
    Ok(())
}

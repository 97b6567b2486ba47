//! Holds that go on as another: hand-offs, which are delivered more than once, and downgrades.

use std::sync::Arc;

use tokio::time::timeout;

use super::clock::{duration, sleep};
use super::process::{Process, Role};
use super::progress::Taken;
use super::promises::Request;
use super::workload::{Kind, task_ends, use_guard};
use super::world::{Sim, World};
use crate::{ErrorKind, Guard, Handoff, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    HandOff,
    Downgrade,
}

/// How a hold of this kind is to go on, if it is.
pub(super) fn draw(sim: &Sim, kind: Kind) -> Option<Way> {
    let dice = &mut sim.world().dice;
    if !sim.plan.successions || sim.time.now() >= sim.plan.closing || dice.percent(40) {
        return None;
    }
    match kind {
        Kind::Permit | Kind::Leader => None,
        Kind::Read => Some(Way::HandOff),
        _ => Some(dice.pick(&[Way::HandOff, Way::Downgrade])),
    }
}

/// Ends a hold for the checks. Its minimum hold is for its successor to keep.
pub(super) fn surrender(sim: &Sim, (hold, guard): Taken) -> Guard {
    let world = &mut *sim.world();
    world.end_hold(hold);
    world.holds[hold].kept_until = 0;
    Arc::into_inner(guard).expect("the checks have let go of the guard")
}

/// Returns the reader of a downgrade. A hand-off goes on in the tasks that it is delivered to.
pub(super) async fn pass_on(
    sim: &Sim,
    me: &Process,
    way: Way,
    taken: Taken,
) -> Option<(Request, Guard)> {
    let (hold, guard) = (taken.0, surrender(sim, taken));
    if way == Way::Downgrade {
        let request = sim.world().ask_to_succeed(me.id, way, hold);
        return Some((request, call(sim, me, guard.downgrade()).await.ok()?));
    }
    note!(sim.world(), "h{hold} is being detached");
    let text = call(sim, me, guard.detach()).await.ok()?.to_string();
    let deliveries = sim.world().dice.pick(&[1, 2, 2, 2, 3]);
    for _ in 0..deliveries {
        deliver(sim, hold, text.parse().expect("the text of a hand-off"));
    }
    None
}

/// To any process that takes work, often at once, and sometimes too late.
fn deliver(sim: &Sim, hold: usize, handoff: Handoff) {
    let (process, client, delay) = {
        let world = &mut *sim.world();
        let mut workers = world.living();
        workers.retain(|&id| {
            let it = &world.processes[id].0;
            it.role == Role::Resident && it.max_ttl == sim.plan.max_ttl
        });
        if workers.is_empty() {
            return;
        }
        let (process, client) = world.processes[world.dice.pick(&workers)].clone();
        world.working.push(process.id);
        let longest = world.dice.pick(&[0, sim.plan.latency, sim.plan.max_ttl]);
        (process, client, world.dice.span(longest))
    };
    let (sim, me) = (sim.clone(), process.clone());
    process.run(async move {
        sleep(delay).await;
        let request = sim.world().ask_to_succeed(me.id, Way::HandOff, hold);
        match call(&sim, &me, client.resume(&handoff)).await {
            Ok(guard) => use_guard(&sim, &me, request, guard).await,
            Err(Some(ErrorKind::Lost)) => sim.world().tally.count("path: hand-off gone"),
            Err(_) => {}
        }
        task_ends(&sim, &me);
    });
}

/// Makes a call, and sometimes cancels it. `Err(None)` is that.
async fn call<T>(
    sim: &Sim,
    me: &Process,
    call: impl Future<Output = Result<T>>,
) -> Result<T, Option<ErrorKind>> {
    let patience = {
        let dice = &mut sim.world().dice;
        dice.percent(15).then(|| dice.span(2 * sim.plan.latency))
    };
    let answer = match patience {
        Some(span) => timeout(duration(span), call).await,
        None => Ok(call.await),
    };
    let world = &mut *sim.world();
    let Ok(answer) = answer else {
        note!(world, "c{} cancels that", me.id);
        return Err(None);
    };
    answer.map_err(|error| {
        note!(world, "c{} {error}", me.id);
        let is_expected = matches!(error.kind(), ErrorKind::Lost | ErrorKind::Unavailable);
        if !is_expected && !world.is_misconfigured(me, &error) {
            world.fail("answer", format!("c{} got {:?}: {error}", me.id, error.kind()));
        }
        Some(error.kind())
    })
}

impl World {
    pub(super) fn ask_to_succeed(&mut self, client: usize, way: Way, former: usize) -> Request {
        let Request { kind, ref names, .. } = self.holds[former].request;
        let kind = if way == Way::Downgrade { Kind::Read } else { kind };
        let request = self.ask(client, kind, names.clone(), format_args!("{way:?} of h{former}"));
        Request { former: Some((way, former)), ..request }
    }

    pub(super) fn check_succession(&mut self, id: usize) {
        let Some((way, former)) = self.holds[id].request.former else { return };
        let rule = match way {
            Way::HandOff => {
                self.tally.count("path: hand-off adopted");
                self.check_single_adopter(former, id);
                // Between other readers, tokens have no order.
                if self.holds[id].request.kind == Kind::Read {
                    self.check_order(former, id);
                }
                "the hand-off rule"
            }
            Way::Downgrade => {
                self.tally.count("path: downgrade");
                "the downgrade rule"
            }
        };
        let intrudes = |&other: &usize| {
            self.holds[other].excludes(&self.holds[id])
                && self.holds[other].request.former != Some((way, former))
        };
        if let Some(other) = (former + 1..id).find(intrudes) {
            self.fail(rule, format!("h{other} came between h{former} and h{id}"));
        }
        if way == Way::Downgrade && self.holds[id].token != self.holds[former].token {
            self.fail(rule, format!("h{id} does not have the token of h{former}"));
        }
    }

    fn check_single_adopter(&mut self, former: usize, id: usize) {
        let is_rival =
            |&other: &usize| self.holds[other].request.former == Some((Way::HandOff, former));
        if let Some(other) = (former + 1..id).find(is_rival) {
            self.fail("the hand-off rule", format!("h{other} and h{id} both adopted h{former}"));
        }
    }
}

//! What the clients' callers do: take locks of every kind, in every way, and use their tokens.

use std::sync::Arc;

use tokio::time::timeout;

use super::clock::{MS, duration, sleep};
use super::lists::List;
use super::plan::Scene;
use super::process::{Process, Role};
use super::progress::{Caller, Taken};
use super::promises::{self, Request};
use super::world::{Sim, World};
use super::{election, succession};
use crate::{Client, Error, ErrorKind, Guard, Lease, Result};

pub(super) const NAMES: [&str; 2] = ["x", "y"];
pub(super) const MOST_PERMITS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Mutex,
    Write,
    Read,
    Several,
    Reentrant,
    Permit,
    Leader,
}

impl Kind {
    pub(super) const ALL: [Self; 7] = [
        Self::Mutex,
        Self::Write,
        Self::Read,
        Self::Several,
        Self::Reentrant,
        Self::Permit,
        Self::Leader,
    ];
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Patience {
    Try,
    Timeout(i64),
    /// The future is dropped after this long.
    Cancel(i64),
    Forever,
}

pub(super) fn start_clients(sim: &Sim) {
    let plan = &sim.plan;
    for list in plan.lists.iter().cycle().take(plan.clients) {
        start_client(sim, *list);
    }
    let world = &mut *sim.world();
    world.tally.count(&format!("seeds: {:?}", plan.scene));
    for _ in 0..plan.visitors {
        let delay = world.dice.between(0, plan.closing - MS) - world.now();
        world.later(delay, |sim| visit(&sim));
    }
}

fn start_process(sim: &Sim, list: List, role: Role) -> Caller {
    let max_ttl = sim.plan.client_max_ttl(&mut sim.world().dice);
    Process::start(sim, list, max_ttl, role)
}

/// Starts a process that makes one call.
fn visit(sim: &Sim) {
    let list = sim.world().dice.pick(&sim.plan.lists);
    let (me, client) = start_process(sim, list, Role::Visitor);
    let (sim, process) = (sim.clone(), me.clone());
    sim.world().working.push(me.id);
    sim.world().tally.count("path: client that lives for one call");
    process.run(async move {
        take_and_use(&sim, &me, &client).await;
        let says_goodbye = sim.world().dice.percent(70);
        if says_goodbye {
            client.shutdown().await;
        }
        sim.world().kill(&me);
    });
}

/// Starts a process whose tasks take locks until the plan's closing.
pub(super) fn start_client(sim: &Sim, list: List) -> Arc<Process> {
    let (process, client) = start_process(sim, list, Role::Resident);
    let tasks = sim.world().dice.pick(&[1, 1, 1, 1, 1, 2, 2, 3]);
    for _ in 0..tasks {
        let (sim, me, client) = (sim.clone(), process.clone(), client.clone());
        sim.world().working.push(me.id);
        process.run(async move {
            loop {
                let rest = sim.world().dice.span(sim.plan.pace);
                sleep(rest).await;
                if sim.time.now() >= sim.plan.closing {
                    break;
                }
                take_and_use(&sim, &me, &client).await;
            }
            task_ends(&sim, &me);
        });
    }
    if sim.plan.kinds.contains(&Kind::Leader) && sim.world().dice.percent(60) {
        process.run(election::watch(sim.clone(), process.clone(), client));
    }
    process
}

pub(super) fn task_ends(sim: &Sim, me: &Process) {
    let working = &mut sim.world().working;
    working.swap_remove(working.iter().position(|&id| id == me.id).unwrap());
}

fn draw(sim: &Sim, me: &Process) -> (Request, Lease, Patience) {
    let (plan, world) = (&sim.plan, &mut *sim.world());
    let dice = &mut world.dice;
    let kind = dice.pick(&plan.kinds);
    let names = match kind {
        Kind::Several => dice.some(2, 2),
        _ => vec![usize::from(plan.kinds.contains(&Kind::Several) && dice.percent(40))],
    };
    let ttl = me.max_ttl / dice.pick(&[1, 1, 2, 4]);
    let (renewing, fixed) = (Lease::renewing(duration(ttl)), Lease::fixed(duration(ttl)));
    let lease =
        dice.pick(&[renewing, renewing, renewing.max_hold(duration(ttl * 3 / 2)), fixed, fixed]);
    let (long, short) = (dice.span(2 * plan.max_ttl), dice.span(2 * plan.latency));
    let patience = dice.pick(&[
        Patience::Try,
        Patience::Try,
        Patience::Timeout(long),
        Patience::Cancel(long),
        Patience::Cancel(short),
        Patience::Forever,
    ]);
    // Those who wait for ever may all be served after the calm, which must not take long.
    let has_minimum = plan.minimums && !matches!(patience, Patience::Forever) && dice.percent(50);
    let minimum = if has_minimum { dice.between(1, plan.max_ttl * 3 / 2) } else { 0 };
    let lease = lease.min_hold(duration(minimum));
    let permits = (plan.permits - u32::from(dice.percent(10))).max(1);
    let request = world.ask(me.id, kind, names, format_args!("{lease:?}, {patience:?}"));
    (Request { minimum, permits, ..request }, lease, patience)
}

/// Calls one of a lock's three forms. `None` is busy, or cancelled.
macro_rules! take {
    ($lock:expr, $patience:expr, $wait:ident, $timeout:ident, $try:ident $(, $value:expr)?) => {
        match $patience {
            Patience::Try => $lock.$try($($value)?).await,
            Patience::Timeout(span) => $lock.$timeout($($value,)? duration(span)).await.map(Some),
            Patience::Cancel(span) => {
                timeout(duration(span), $lock.$wait($($value)?)).await.ok().transpose()
            }
            Patience::Forever => $lock.$wait($($value)?).await.map(Some),
        }
    };
}

pub(super) async fn acquire(
    sim: &Sim,
    me: &Process,
    client: &Client,
    request: &Request,
    lease: Lease,
    patience: Patience,
) -> Option<Guard> {
    let name = NAMES[request.names[0]];
    let rwlock = client.rwlock(name).with_lease(lease);
    let mutex = match request.kind {
        Kind::Several => client.mutex_all(request.names.iter().map(|&name| NAMES[name])),
        Kind::Reentrant => client.owner().mutex(name),
        _ => client.mutex(name),
    }
    .with_lease(lease);
    let answer = match request.kind {
        Kind::Read => take!(rwlock, patience, read, read_timeout, try_read),
        Kind::Write => take!(rwlock, patience, write, write_timeout, try_write),
        Kind::Permit => {
            let semaphore = client.semaphore(name, request.permits).with_lease(lease);
            take!(semaphore, patience, acquire, acquire_timeout, try_acquire)
        }
        Kind::Leader => {
            let (election, value) = (client.election(name).with_lease(lease), request.value());
            take!(election, patience, campaign, campaign_timeout, try_campaign, &value)
        }
        _ => take!(mutex, patience, lock, lock_timeout, try_lock),
    };
    let guard = guard_of(sim, me, patience, answer)?;
    if request.kind != Kind::Reentrant {
        return Some(guard);
    }
    // The inner guard carries on alone, so the hold must outlive the guard that began it.
    match mutex.try_lock().await {
        Ok(Some(inner)) if inner.token() == guard.token() => Some(inner),
        other => {
            sim.world().fail("re-entry", format!("c{} re-entered and got {other:?}", me.id));
            None
        }
    }
}

/// Asks for `x` with the longest lease.
pub(super) async fn acquire_mutex(
    sim: &Sim,
    (me, client): &Caller,
    patience: Patience,
) -> Option<Taken> {
    let request = sim.world().ask(me.id, Kind::Mutex, vec![0], format_args!("{patience:?}"));
    let lease = Lease::renewing(duration(me.max_ttl));
    let guard = Arc::new(acquire(sim, me, client, &request, lease, patience).await?);
    Some((promises::begin_hold(sim, me, request, &guard), guard))
}

async fn take_and_use(sim: &Sim, me: &Arc<Process>, client: &Client) {
    let (request, lease, patience) = draw(sim, me);
    if let Some(guard) = acquire(sim, me, client, &request, lease, patience).await {
        use_guard(sim, me, request, guard).await;
    }
}

pub(super) async fn use_guard(sim: &Sim, me: &Arc<Process>, request: Request, guard: Guard) {
    let mut next = Some((request, guard));
    while let Some((request, guard)) = next.take() {
        let (kind, guard) = (request.kind, Arc::new(guard));
        let hold = promises::begin_hold(sim, me, request, &guard);
        work(sim, me, hold, &guard).await;
        match succession::draw(sim, kind) {
            Some(way) => next = succession::pass_on(sim, me, way, (hold, guard)).await,
            None => let_go(sim, (hold, guard)).await,
        }
    }
}

async fn let_go(sim: &Sim, (hold, guard): Taken) {
    let by_drop = sim.world().dice.percent(40);
    let was_held = sim.world().end_hold(hold);
    let guard = Arc::into_inner(guard).expect("the checks have let go of the guard");
    if by_drop {
        return;
    }
    let outcome = guard.release().await;
    // A node that has just been flushed, or is just becoming a member, may refuse the release.
    let may_refuse = sim.world().facts.losses > 0 || sim.plan.scene == Scene::Reconfigure;
    let is_refused = |error: &Error| error.kind() == ErrorKind::Unavailable && may_refuse;
    if outcome.as_ref().err().is_none_or(is_refused) != was_held {
        let detail = format!("is_held was {was_held}, and the release of h{hold} gave {outcome:?}");
        sim.world().fail("P4", detail);
    }
}

fn guard_of(
    sim: &Sim,
    me: &Process,
    patience: Patience,
    answer: Result<Option<Guard>>,
) -> Option<Guard> {
    let world = &mut *sim.world();
    let outcome = match (answer, patience) {
        (Ok(Some(guard)), _) => return Some(guard),
        (Ok(None), Patience::Try) => "answer: busy",
        (Ok(None), _) => "answer: cancelled",
        (Err(error), Patience::Timeout(_)) if error.kind() == ErrorKind::Timeout => {
            "answer: timeout"
        }
        (Err(error), Patience::Timeout(_) | Patience::Try)
            if error.kind() == ErrorKind::Unavailable =>
        {
            note!(world, "c{} {error}", me.id);
            "answer: unavailable"
        }
        (Err(error), _) if world.is_misconfigured(me, &error) => {
            note!(world, "c{} {error}", me.id);
            "answer: misconfigured"
        }
        (Err(error), _) => {
            world.fail(
                "answer",
                format!("c{} got {:?} for {patience:?}: {error}", me.id, error.kind()),
            );
            return None;
        }
    };
    note!(world, "c{} {outcome}", me.id);
    world.tally.count(outcome);
    None
}

impl World {
    /// Whether the client has cause to say that its list is wrong: it lacks members, or the nodes on
    /// it have been of two sets.
    pub(super) fn is_misconfigured(&self, me: &Process, error: &Error) -> bool {
        let has_cause = match self.plan.scene {
            Scene::Lists | Scene::Reconfigure => me.nodes != self.plan.lists[0],
            _ => self.ledger.sets() > 1,
        };
        error.kind() == ErrorKind::Misconfigured && has_cause
    }
}

/// Reads, pauses and writes, as a careless holder does: without a look at whether it still holds.
async fn work(sim: &Sim, me: &Process, hold: usize, guard: &Guard) {
    let plan = &sim.plan;
    let (pause, extension) = {
        let dice = &mut sim.world().dice;
        let pause =
            if dice.percent(25) { dice.between(0, 2 * plan.max_ttl) } else { dice.span(plan.pace) };
        (
            pause.min(plan.calm - sim.time.now()),
            dice.percent(15).then(|| dice.between(20 * MS, me.max_ttl)),
        )
    };
    let read = sim.world().claim_and_read(hold);
    sleep(pause / 2).await;
    if let Some(span) = extension {
        let extended = guard.extend(duration(span)).await.is_ok();
        let world = &mut *sim.world();
        note!(world, "h{hold} asks for {} ms more: {extended}", span / MS);
        world.tally.count(if extended { "path: extension" } else { "path: failed extension" });
    }
    sleep(pause / 2).await;
    sim.world().write(hold, &read);
}

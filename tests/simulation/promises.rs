//! Promises P1, P2 and P4. No run has a fault that they are not made for, so nothing excuses a breach.
//!
//! These checks see only what a caller sees: guards, tokens and signals.

use std::fmt;
use std::sync::Arc;

use super::clock::{DRIFT, MS, micros, sleep};
use super::process::Process;
use super::succession::Way;
use super::workload::{Kind, NAMES};
use super::world::{Sim, World};
use crate::{FencingToken, Guard};

pub(super) struct Request {
    pub(super) client: usize,
    pub(super) kind: Kind,
    pub(super) names: Vec<usize>,
    /// The step at which it was made, and the time.
    pub(super) asked: u64,
    pub(super) asked_at: i64,
    /// The minimum hold of its lease, or 0.
    pub(super) minimum: i64,
    /// How many permits it takes a semaphore to have.
    pub(super) permits: u32,
    /// The hold that it continues.
    pub(super) former: Option<(Way, usize)>,
}

pub(super) struct Hold {
    pub(super) request: Request,
    pub(super) began: i64,
    pub(super) token: FencingToken,
    pub(super) owner: String,
    pub(super) permit: Option<u32>,
    /// When its minimum hold ends, at the earliest.
    pub(super) minimum_end: i64,
    /// Until when that must keep others out, once the caller has let go.
    pub(super) kept_until: i64,
    /// Until the caller lets go. A killed caller never does, and its guard counts until it runs out.
    pub(super) guard: Option<Arc<Guard>>,
    seen_lost: bool,
    told: bool,
}

impl Hold {
    pub(super) fn excludes(&self, other: &Self) -> bool {
        let (a, b) = (&self.request, &other.request);
        (a.kind != Kind::Read || b.kind != Kind::Read)
            && self.permit.zip(other.permit).is_none_or(|(a, b)| a == b)
            && a.names.iter().any(|name| b.names.contains(name))
    }

    /// The reader that a writer has become has no token of its own.
    fn is_downgraded(&self) -> bool {
        matches!(self.request.former, Some((Way::Downgrade, _)))
    }
}

/// Call this in the same poll in which the guard was returned.
pub(super) fn begin_hold(
    sim: &Sim,
    process: &Arc<Process>,
    request: Request,
    guard: &Arc<Guard>,
) -> usize {
    let id = sim.world().add_hold(request, guard);
    let (listener, lost) = (sim.clone(), guard.lost());
    process.run(async move {
        let reason = lost.await;
        let world = &mut *listener.world();
        world.holds[id].told = true;
        if world.holds[id].guard.is_some() {
            note!(world, "h{id} is told of its loss: {reason:?}");
            world.tally.loss(reason);
            if world.is_valid(id) {
                world.fail("P4", format!("h{id} was told of a loss, and is still held"));
            }
        }
    });
    sim.spawn(await_the_signal(sim.clone(), process.clone(), id));
    id
}

/// P4. It follows the validity through its renewals, and waits just past its end.
/// A look at a guard that has run out may be what sends the signal, so the signal is read first.
async fn await_the_signal(sim: Sim, process: Arc<Process>, id: usize) {
    /// Timers round up to a millisecond, and a drifting clock can make them do so twice.
    const TIMER_SLACK: i64 = 2 * MS;
    loop {
        let began = sim.time.now();
        let Some(left) = sim.world().validity_left(id) else { return };
        if left > MS {
            sleep(left - MS).await;
            continue;
        }
        // Timers run on the slewed clock, and the library sleeps for a second at most.
        let slew = if process.state().was_slewed { 100 * MS } else { 0 };
        sleep(left + MS + TIMER_SLACK + slew).await;
        let world = &mut *sim.world();
        if world.holds[id].told || world.holds[id].guard.is_none() {
            return;
        }
        if !world.is_valid(id) {
            if process.state().caller_stopped < began {
                world.fail("P4", format!("h{id} ran out, and its holder was not told"));
            }
            return;
        }
    }
}

impl World {
    pub(super) fn ask(
        &mut self,
        client: usize,
        kind: Kind,
        names: Vec<usize>,
        how: fmt::Arguments<'_>,
    ) -> Request {
        note!(
            self,
            "c{client} asks for {kind:?} {:?}: {how}",
            names.iter().map(|&name| NAMES[name]).collect::<Vec<_>>()
        );
        let (asked, asked_at, permits) = (self.step(), self.now(), self.plan.permits);
        Request { client, kind, names, asked, asked_at, minimum: 0, permits, former: None }
    }

    fn add_hold(&mut self, request: Request, guard: &Arc<Guard>) -> usize {
        let (id, token) = (self.holds.len(), guard.token());
        let (client, left) = (request.client, guard.remaining());
        note!(
            self,
            "c{client} holds h{id} ({:?}{}) as {} with token {token}, for {} ms",
            request.kind,
            guard.permit().map_or(String::new(), |number| format!(" {number}")),
            guard.owner_id(),
            left.as_millis()
        );
        self.tally.hold(request.kind);
        // With P1 for each permit, this is what keeps a semaphore within its number of holders.
        if request.kind == Kind::Permit && guard.permit().is_none_or(|it| it >= request.permits) {
            self.fail("P1", format!("h{id} has none of its {} permits", request.permits));
        }
        self.holds.push(Hold {
            request,
            began: self.now(),
            token,
            owner: guard.owner_id().into(),
            permit: guard.permit(),
            minimum_end: 0,
            kept_until: 0,
            guard: Some(guard.clone()),
            seen_lost: false,
            told: false,
        });
        self.holds[id].minimum_end = self.minimum_end(id);
        if !self.is_valid(id) {
            self.fail("P1", format!("h{id} was handed out after its validity"));
        }
        for earlier in 0..id {
            if self.holds[earlier].excludes(&self.holds[id]) {
                self.check_exclusion(earlier, id);
                self.check_order(earlier, id);
            } else if self.holds[earlier].request.names == self.holds[id].request.names
                && self.is_valid(earlier)
            {
                self.tally.count(match guard.permit() {
                    Some(_) => "path: permits side by side",
                    None => "path: readers side by side",
                });
            }
        }
        self.check_quorum_rule(id);
        self.check_succession(id);
        id
    }

    fn minimum_end(&self, id: usize) -> i64 {
        let Request { asked_at, minimum, former, .. } = self.holds[id].request;
        if let Some((_, former)) = former {
            return self.holds[former].minimum_end;
        }
        asked_at + minimum - minimum * DRIFT / 1_000_000 - 2 * MS
    }

    /// Returns whether it was still held.
    pub(super) fn end_hold(&mut self, id: usize) -> bool {
        let valid_until = self.now() + self.validity_left(id).unwrap_or(0);
        let held = self.is_valid(id);
        if held {
            // A release that does not arrive in time leaves the hold to lapse with its lease.
            let arrives =
                self.facts.undisturbed && self.now() + self.plan.latency + MS < valid_until;
            let limit = if arrives { i64::MAX } else { valid_until };
            self.holds[id].kept_until = self.holds[id].minimum_end.min(limit);
        }
        note!(self, "h{id} is let go{}", if held { "" } else { ", after its loss" });
        self.holds[id].guard = None;
        held
    }

    pub(super) fn is_valid(&mut self, id: usize) -> bool {
        let hold = &mut self.holds[id];
        let valid = hold.guard.as_ref().is_some_and(|guard| guard.is_held());
        if std::mem::replace(&mut hold.seen_lost, !valid) && valid {
            self.fail("P4", format!("h{id} was lost, and is held again"));
        }
        valid
    }

    /// In true time, or `None` once the caller has let go.
    fn validity_left(&mut self, id: usize) -> Option<i64> {
        let hold = &self.holds[id];
        let left = micros(hold.guard.as_ref()?.remaining());
        let left = self.processes[hold.request.client].0.state().clock.true_span(left);
        if left > 0 {
            self.check_validity_rule(id, left);
        }
        Some(left)
    }

    /// P1. Validity has no gaps, so two guards overlap only if one is valid when the other begins.
    fn check_exclusion(&mut self, earlier: usize, id: usize) {
        if self.is_valid(earlier) {
            self.fail("P1", format!("h{earlier} and h{id} are valid at once"));
        }
        // A minimum hold protects no holder, and ends by the nodes' clocks.
        if self.now() < self.holds[earlier].kept_until && !self.facts.clocks_disturbed {
            let detail = format!("h{id} began within the minimum hold of h{earlier}");
            self.fail("the minimum rule", detail);
        }
    }

    /// P2. Each permit has a counter of its own, and all other kinds of lock share one.
    pub(super) fn check_order(&mut self, earlier: usize, id: usize) {
        let (a, b) = (&self.holds[earlier], &self.holds[id]);
        if !a.is_downgraded() && !b.is_downgraded() && a.permit == b.permit && a.token >= b.token {
            self.fail(
                "P2",
                format!("h{id} has token {}, after h{earlier} had {}", b.token, a.token),
            );
        }
    }
}

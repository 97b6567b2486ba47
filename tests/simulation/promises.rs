//! Promises P1, P2 and P4, each under its own assumptions and no others.
//!
//! These checks see only what a caller sees: guards, tokens and signals.

use std::fmt;
use std::sync::Arc;

use super::clock::{MS, SECOND, micros, sleep};
use super::lists::ByList;
use super::process::Process;
use super::succession::Way;
use super::trails::When;
use super::workload::{Kind, NAMES};
use super::world::{Sim, World};
use crate::{FencingToken, Guard};

/// What has happened so far that a promise makes an assumption about.
#[derive(Default)]
pub(super) struct Facts {
    /// The plan has no faults, and its workload has not ended.
    pub(super) undisturbed: bool,
    pub(super) clock_jumped: bool,
    /// A node's clock was more than a quarter of `max_ttl` from true time.
    pub(super) clock_strayed: bool,
    pub(super) data_lost: bool,
    /// The latest step at which a node came back to serve without N − Q + 1 others to read.
    pub(super) unwitnessed: u64,
    pub(super) wipes: Vec<Wipe>,
}

impl Facts {
    /// Whether tokens that were asked for from `step` on are in order, however wrong the clocks.
    pub(super) fn is_witnessed_since(&self, step: u64) -> bool {
        self.unwitnessed < step && !self.clock_jumped
    }
}

/// A moment at which a loss of data left every node of a list blank or new.
pub(super) struct Wipe {
    pub(super) step: u64,
    pub(super) at: i64,
    pub(super) lowest_clock: i64,
    pub(super) refounded: bool,
}

pub(super) struct Request {
    pub(super) client: usize,
    pub(super) kind: Kind,
    pub(super) names: Vec<usize>,
    pub(super) asked: u64,
    /// How often its client had won by a plain majority by then.
    pub(super) fallbacks: u64,
    /// The minimum hold of its lease, or 0.
    pub(super) minimum: i64,
    /// How many permits it takes a semaphore to have.
    pub(super) permits: u32,
    /// The hold that it continues.
    pub(super) former: Option<(Way, usize)>,
}

pub(super) struct Hold {
    pub(super) request: Request,
    pub(super) token: FencingToken,
    pub(super) owner: Vec<u8>,
    pub(super) permit: Option<u32>,
    pub(super) began: When,
    pub(super) granted: u64,
    granted_at: i64,
    /// The lists whose quorums its grant had to meet.
    pub(super) met: ByList<bool>,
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
        sleep(left + MS + TIMER_SLACK).await;
        let world = &mut *sim.world();
        if world.holds[id].told || world.holds[id].guard.is_none() {
            return;
        }
        if !world.is_valid(id) {
            let state = process.state();
            // A timer that was set before a jump of the clock is late by that jump.
            if state.caller_stopped < began && !state.jumped {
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
        let fallbacks = self.processes[client].0.state().views.fallbacks;
        let (asked, permits) = (self.step(), self.plan.permits);
        Request { client, kind, names, asked, fallbacks, minimum: 0, permits, former: None }
    }

    fn add_hold(&mut self, request: Request, guard: &Arc<Guard>) -> usize {
        let (id, token, granted) = (self.holds.len(), guard.token(), self.step());
        let (client, left) = (request.client, guard.remaining());
        note!(
            self,
            "c{client} holds h{id} ({:?}{}) with token {token}, for {} ms",
            request.kind,
            guard.permit().map_or(String::new(), |number| format!(" {number}")),
            left.as_millis()
        );
        self.tally.hold(request.kind, self.plan.nodes);
        // With P1 for each permit, this is what keeps a semaphore within its number of holders.
        if request.kind == Kind::Permit && guard.permit().is_none_or(|it| it >= request.permits) {
            self.fail("P1", format!("h{id} has none of its {} permits", request.permits));
        }
        self.holds.push(Hold {
            request,
            token,
            owner: guard.owner_id().into(),
            permit: guard.permit(),
            began: When::default(),
            granted,
            granted_at: self.now(),
            met: ByList::default(),
            minimum_end: 0,
            kept_until: 0,
            guard: Some(guard.clone()),
            seen_lost: false,
            told: false,
        });
        self.holds[id].began = self.began(id);
        self.holds[id].minimum_end = self.minimum_end(id);
        self.check_agreement(id);
        if !self.is_valid(id) {
            self.fail("P1", format!("h{id} was handed out after its validity"));
        }
        self.look_at_clocks();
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
        if !self.holds[id].is_downgraded() {
            self.check_token_rule(id);
        }
        self.check_succession(id);
        self.check_leader(id);
        id
    }

    fn minimum_end(&self, id: usize) -> i64 {
        let Hold { began, request: Request { minimum, former, .. }, .. } = self.holds[id];
        if let Some((_, former)) = former {
            return self.holds[former].minimum_end;
        }
        began.at + minimum - minimum * self.plan.drift_ppm / 1_000_000 - 2 * MS
    }

    /// Returns whether it was still held.
    pub(super) fn end_hold(&mut self, id: usize) -> bool {
        let valid_until = self.now() + self.validity_left(id).unwrap_or(0);
        let held = self.is_valid(id);
        if held {
            // A release that does not arrive in time leaves the key to expire with its lease.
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
            self.check_validity_rule(id, self.now() + left);
        }
        Some(left)
    }

    /// The founding, if any, of nodes that were all blank at some time after `step`.
    pub(super) fn refounding_since(&self, step: u64) -> impl Iterator<Item = &Wipe> {
        self.facts
            .wipes
            .iter()
            .filter(move |wipe| wipe.refounded && wipe.step > step && !self.plan.strict)
    }

    /// Whether all nodes of a list were wiped under one of these two, less than a lease ago.
    fn was_just_refounded(&self, a: usize, b: usize) -> bool {
        let first_asked = self.holds[a].request.asked.min(self.holds[b].request.asked);
        self.refounding_since(first_asked).any(|wipe| wipe.at >= self.now() - self.plan.max_ttl)
    }

    /// Whether P1 is promised between these two, now.
    fn exclusion_is_promised(&self, a: usize, b: usize) -> bool {
        !self.facts.clock_jumped && self.still_meet(a, b) && !self.was_just_refounded(a, b)
    }

    /// P1. Validity has no gaps, so two guards overlap only if one is valid when the other begins.
    fn check_exclusion(&mut self, earlier: usize, id: usize) {
        if !self.is_valid(earlier) {
            let kept_until = self.holds[earlier].kept_until;
            if self.now() < kept_until && self.exclusion_is_promised(earlier, id) {
                let detail = format!("h{id} began within the minimum hold of h{earlier}");
                self.fail("the minimum rule", detail);
            }
            return;
        }
        if self.exclusion_is_promised(earlier, id) {
            return self.fail("P1", format!("h{earlier} and h{id} are valid at once"));
        }
        let why = if self.facts.clock_jumped {
            super::tally::OVERLAP
        } else if self.was_just_refounded(earlier, id) {
            super::tally::WIPED
        } else {
            self.apart(earlier, id)
        };
        self.tally.count(why);
        note!(self, "h{earlier} and h{id} are valid at once; {why}");
    }

    /// Whether P2 is promised between these two, of which `earlier` was granted first.
    pub(super) fn order_is_promised(&self, earlier: usize, later: usize) -> bool {
        let (a, b) = (&self.holds[earlier], &self.holds[later]);
        let passed =
            |wipe: &Wipe| b.request.asked > wipe.step && i64::from(a.token) < wipe.lowest_clock;
        let (facts, first_asked) = (&self.facts, a.request.asked.min(b.request.asked));
        // Long enough for a view to lapse, and so for every clock that has not strayed to pass a token.
        let is_long_after = b.began.at > a.granted_at + self.plan.max_ttl + 8 * SECOND
            && !facts.clock_strayed
            && !facts.clock_jumped;
        // Until then the earlier one's view has not lapsed, and after it the clocks order them.
        let is_soon_after = b.granted_at <= a.began.at + self.plan.max_ttl;
        let is_agreed = self.always_meet(earlier, later)
            && !facts.clock_jumped
            && (is_soon_after || !facts.clock_strayed);
        (self.met_at_grant(earlier, later) || is_long_after || is_agreed)
            && (!facts.data_lost || !facts.clock_strayed || facts.is_witnessed_since(first_asked))
            && self.refounding_since(first_asked).all(passed)
    }

    /// P2. Where P1 is not promised, two requests that overlap in time may be served in either order.
    pub(super) fn check_order(&mut self, earlier: usize, id: usize) {
        let (a, b) = (&self.holds[earlier], &self.holds[id]);
        if a.is_downgraded() || b.is_downgraded() {
            return;
        }
        let is_later = a.granted < b.request.asked || !self.facts.clock_jumped;
        if a.token < b.token || (a.token > b.token && !is_later) {
            return;
        }
        let detail = format!("h{id} has token {}, after h{earlier} had {}", b.token, a.token);
        if self.order_is_promised(earlier, id) {
            return self.fail("P2", detail);
        }
        let why = match self.met_at_grant(earlier, id) {
            true => "beyond: token out of order",
            false if self.has_fallen_back(earlier) || self.has_fallen_back(id) => {
                "beyond: token out of order, by a plain majority"
            }
            false => "beyond: token out of order, between lists unknown to each other",
        };
        note!(self, "{detail}; {why}");
        self.storage.tokens_unordered = true;
        self.tally.count(why);
    }
}

//! Lines: a client's own waiters for one target, of which the nodes see only the first.
//!
//! Ops that move a line's place are sent under the lines' lock, so every node gets them in one order.

use super::Engine;
use super::miss::{Busy, Miss};
use crate::host::Alarm;
use crate::node::{Mode, Op, Place, Target};
use crate::proto::Moment;
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

pub(super) struct Lines {
    salt: u64,
    lines: Lock<BTreeMap<u64, Line>>,
}

struct Line {
    target: Arc<Target>,
    /// By order of joining. Never empty, and bounded by the callers that wait.
    waiters: BTreeMap<u64, Waiter>,
    joined: u64,
    /// When the head looks again, unless it is woken first.
    look_at: Moment,
    woken: bool,
    /// A waiter from this line holds the lock alone, so any wake-up is a late one.
    holding: bool,
    /// Whether a node's wake-up has ever reached this line.
    hears: bool,
    /// Whether the nodes may have a place for this line.
    shown: bool,
    last_miss: Option<Miss>,
    /// Readers before this number have been given a pass.
    admitted: u64,
}

struct Waiter {
    arrived: Moment,
    /// The earliest ticket that its attempts have carried. The estimate of the nodes' time creeps,
    /// and two waiters whose tickets crept with it would each fall behind the other for ever.
    ticket: u64,
    waker: Option<Waker>,
    has_pass: bool,
}

/// Why a waiter may make an attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// Nobody is known to be in the way, so it goes without a ticket.
    First,
    Head,
    /// A reader ahead of it got in.
    Pass,
}

impl Waiter {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Line {
    fn is_head(&self, number: u64) -> bool {
        self.waiters.keys().next() == Some(&number)
    }

    fn wake_head(&mut self) {
        self.waiters.values_mut().take(1).for_each(Waiter::wake);
    }

    fn nudge(&mut self) {
        self.woken = true;
        self.wake_head();
    }

    /// Each reader that gets in lets two more try, so a long line enters in few round trips, and
    /// one that is stopped by a writer wastes few attempts.
    fn admit_readers(&mut self) {
        for (number, waiter) in self.waiters.range_mut(self.admitted..).take(2) {
            (waiter.has_pass, self.admitted) = (true, number + 1);
            waiter.wake();
        }
    }
}

impl Lines {
    pub(super) fn new(salt: u64) -> Self {
        Self { salt, lines: Lock::default() }
    }

    pub(super) fn wake(&self, id: u64) {
        if let Some(line) = self.lines.lock().get_mut(&id) {
            line.hears = true;
            if !line.holding {
                line.nudge();
            }
        }
    }
}

impl Engine {
    fn ticket_of(&self, waiter: &Waiter) -> u64 {
        waiter.ticket.min(self.nodes.roll.proposal(waiter.arrived))
    }

    fn head_ticket(&self, line: &Line) -> Option<u64> {
        line.waiters.values().next().map(|head| self.ticket_of(head))
    }

    /// The ticket for an attempt. Only then are the nodes' clocks sure to have been read.
    pub(super) fn take_ticket(&self, line: u64, number: u64) -> Option<u64> {
        let mut lines = self.lines.lines.lock();
        let waiter = lines.get_mut(&line)?.waiters.get_mut(&number)?;
        waiter.ticket = self.ticket_of(waiter);
        Some(waiter.ticket)
    }

    fn move_line(&self, id: u64, line: &mut Line, ticket: Option<u64>) {
        if line.shown {
            line.shown = ticket.is_some();
            self.broadcast(
                &Op::Move { target: line.target.clone(), place: Place { line: id, ticket } },
                None,
            );
        }
    }

    /// Calls `release` with the place to send along, so that the next waiter of this client is
    /// in the queue by the time that the key is free. `queued` says that the hold had a place.
    pub(super) fn hand_over(
        &self,
        target: &Target,
        queued: bool,
        release: impl FnOnce(Option<Place>),
    ) {
        let mut lines = self.lines.lines.lock();
        if lines.is_empty() && !queued {
            drop(lines);
            return release(None);
        }
        let id = target.line(self.lines.salt);
        let mut line = lines.get_mut(&id);
        line.iter_mut().for_each(|line| line.holding = false);
        match line {
            Some(line) if matches!(line.last_miss, Some(Miss::Busy(_))) && !self.is_closed() => {
                line.shown = true;
                release(Some(Place { line: id, ticket: self.head_ticket(line) }));
                if !line.hears {
                    line.nudge();
                }
            }
            _ => release(queued.then_some(Place { line: id, ticket: None })),
        }
    }

    /// Takes every line out of the queues, and has its waiters see that the client is closed.
    pub(super) fn dismiss_lines(&self) {
        for (id, line) in self.lines.lines.lock().iter_mut() {
            self.move_line(*id, line, None);
            line.waiters.values_mut().for_each(Waiter::wake);
        }
    }

    pub(super) async fn wake_lines_after_outages(&self) {
        let mut seen = 0;
        loop {
            self.node_begins_to_serve(&mut seen).await;
            let mut lines = self.lines.lines.lock();
            let stuck = |line: &&mut Line| matches!(line.last_miss, Some(Miss::Failed(_)));
            lines.values_mut().filter(stuck).for_each(Line::nudge);
        }
    }
}

/// One caller's spot in a line. Dropping it leaves the line.
pub(super) struct Spot<'a> {
    engine: &'a Engine,
    target: &'a Arc<Target>,
    pub(super) line: u64,
    arrived: Moment,
    pub(super) number: Option<u64>,
}

impl<'a> Spot<'a> {
    pub(super) fn new(engine: &'a Engine, target: &'a Arc<Target>, arrived: Moment) -> Self {
        Self { engine, target, line: target.line(engine.lines.salt), arrived, number: None }
    }

    fn with_line<T>(&self, act: impl FnOnce(&mut Line) -> T) -> Option<T> {
        self.engine.lines.lines.lock().get_mut(&self.line).map(act)
    }

    pub(super) fn line_exists(&self) -> bool {
        self.with_line(|_| ()).is_some()
    }

    pub(super) fn last_miss(&self) -> Option<Miss> {
        self.with_line(|line| line.last_miss.clone()).flatten()
    }

    /// `miss` is that of an attempt made before joining.
    pub(super) fn join(&mut self, miss: Option<Miss>) {
        let mut lines = self.engine.lines.lines.lock();
        let line = lines.entry(self.line).or_insert_with(|| Line {
            target: self.target.clone(),
            waiters: BTreeMap::new(),
            joined: 0,
            look_at: Moment::default(),
            woken: true,
            holding: false,
            hears: false,
            shown: false,
            last_miss: miss,
            admitted: 0,
        });
        line.waiters.insert(
            line.joined,
            Waiter { arrived: self.arrived, ticket: u64::MAX, waker: None, has_pass: false },
        );
        self.number = Some(line.joined);
        line.joined += 1;
    }

    pub(super) async fn turn(&self) -> Turn {
        let (engine, number) = (self.engine, self.number.unwrap_or_default());
        let mut alarm = Alarm::default();
        std::future::poll_fn(|cx| {
            loop {
                let look_at =
                    match self.with_line(|line| take_turn(engine, line, number, cx.waker())) {
                        Some(Err(look_at)) => look_at,
                        Some(Ok(turn)) => return Poll::Ready(turn),
                        None => return Poll::Ready(Turn::First),
                    };
                if !alarm.poll(engine.host(), look_at, cx) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    pub(super) fn missed(&self, turn: Turn, miss: Miss, pause: Duration) {
        if turn == Turn::Pass {
            return;
        }
        let now = self.engine.now();
        self.with_line(|line| {
            // A waiter that cannot reach a quorum must not hold up those who can.
            if matches!(miss, Miss::Failed(_)) {
                self.engine.move_line(self.line, line, None);
            }
            (line.look_at, line.last_miss) = (now + pause, Some(miss));
        });
    }

    /// Leaves the line as its winner. The next waiter looks after `pause`, or at the release.
    pub(super) fn won(&mut self, turn: Turn, pause: Duration) {
        self.leave(|engine, line| {
            line.last_miss = Some(Miss::Busy(Busy::default()));
            if turn != Turn::Pass {
                // The grant took the line's place out of the queues.
                (line.shown, line.woken, line.admitted) = (false, false, 0);
                line.look_at = engine.now() + pause;
            }
            line.holding = line.target.mode == Mode::Exclusive;
            if !line.holding {
                line.admit_readers();
            }
        });
    }

    fn leave(&mut self, after: impl FnOnce(&Engine, &mut Line)) {
        let (Some(number), engine) = (self.number.take(), self.engine) else { return };
        let mut lines = engine.lines.lines.lock();
        let Some(line) = lines.get_mut(&self.line) else { return };
        let was_head = line.is_head(number);
        line.waiters.remove(&number);
        after(engine, line);
        if was_head {
            engine.move_line(
                self.line,
                line,
                engine.head_ticket(line).filter(|_| !engine.is_closed()),
            );
            line.wake_head();
        }
        if line.waiters.is_empty() {
            lines.remove(&self.line);
        }
    }
}

impl Drop for Spot<'_> {
    fn drop(&mut self) {
        self.leave(|_, _| {});
    }
}

/// The waiter's turn, or else when it must look without being woken.
fn take_turn(engine: &Engine, line: &mut Line, number: u64, waker: &Waker) -> Result<Turn, Moment> {
    let is_head = line.is_head(number);
    let Some(waiter) = line.waiters.get_mut(&number) else { return Ok(Turn::Pass) };
    let has_pass = std::mem::take(&mut waiter.has_pass);
    if engine.is_closed() || has_pass && !is_head {
        return Ok(Turn::Pass);
    }
    if is_head && (has_pass || line.woken || line.look_at <= engine.now()) {
        // If this attempt is cancelled, the next head looks at once.
        (line.woken, line.holding, line.look_at) = (false, false, Moment::default());
        line.shown |= line.last_miss.is_some();
        return Ok(if line.last_miss.is_some() { Turn::Head } else { Turn::First });
    }
    waiter.waker = Some(waker.clone());
    Err(if is_head { line.look_at } else { Moment::NEVER })
}

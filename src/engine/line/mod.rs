//! Lines: a client's own waiters for one target, of which the nodes see only the first.
//!
//! Ops that move a line's place are sent under the lines' lock, so every node gets them in one order.

mod spot;

pub(super) use spot::{Spot, Turn};

use super::Engine;
use super::miss::Miss;
use crate::node::{Op, Place, Target};
use crate::proto::Moment;
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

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

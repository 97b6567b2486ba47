//! One caller's way through a line: joining it, waiting for a turn, and leaving it.

use super::{Line, Waiter};
use crate::engine::Engine;
use crate::engine::miss::{Busy, Miss};
use crate::host::Alarm;
use crate::node::{Mode, Target};
use crate::proto::Moment;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

/// Why a waiter may make an attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Turn {
    /// Nobody is known to be in the way, so it goes without a ticket.
    First,
    Head,
    /// A reader ahead of it got in.
    Pass,
}

/// One caller's spot in a line. Dropping it leaves the line.
pub(in crate::engine) struct Spot<'a> {
    engine: &'a Engine,
    target: &'a Arc<Target>,
    pub(in crate::engine) line: u64,
    arrived: Moment,
    pub(in crate::engine) number: Option<u64>,
}

impl<'a> Spot<'a> {
    pub(in crate::engine) fn new(
        engine: &'a Engine,
        target: &'a Arc<Target>,
        arrived: Moment,
    ) -> Self {
        Self { engine, target, line: target.line(engine.lines.salt), arrived, number: None }
    }

    fn with_line<T>(&self, act: impl FnOnce(&mut Line) -> T) -> Option<T> {
        self.engine.lines.lines.lock().get_mut(&self.line).map(act)
    }

    pub(in crate::engine) fn line_exists(&self) -> bool {
        self.with_line(|_| ()).is_some()
    }

    pub(in crate::engine) fn last_miss(&self) -> Option<Miss> {
        self.with_line(|line| line.last_miss.clone()).flatten()
    }

    /// `miss` is that of an attempt made before joining.
    pub(in crate::engine) fn join(&mut self, miss: Option<Miss>) {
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

    pub(in crate::engine) async fn turn(&self) -> Turn {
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

    pub(in crate::engine) fn missed(&self, turn: Turn, miss: Miss, pause: Duration) {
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
    pub(in crate::engine) fn won(&mut self, turn: Turn, pause: Duration) {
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

//! Judges a history against the promises. It shares no code with the library.
//!
//! Each check looks for the bad outcome first, and only then asks whether the recorded faults had
//! broken that promise's assumptions at that moment.

mod assumptions;
mod kinds;
pub mod survival;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use crate::history::{Attempt, History, Hold, Time, Write};

/// How late a running process may be to notice something, on a busy machine.
const SCHEDULING: Time = 0.25;
/// How long a dead waiter keeps its place in the queue, plus a poll and a reconnect.
const QUEUE: Time = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    OneHolder,
    RisingTokens,
    FencedWrites,
    LossIsTold,
    LocksComeFree,
    /// Not one of the five: holds outlive dropped flows and new passwords.
    HoldsSurvive,
    BoundedPermits,
    TrueLeaders,
    OneAdopter,
    NoGap,
}

#[derive(Debug)]
pub struct Finding {
    pub promise: Promise,
    pub at: Time,
    pub what: String,
    /// The assumption that did not hold. Without one, this is a violation.
    pub excuse: Option<&'static str>,
}

pub fn check(history: &History) -> Vec<Finding> {
    let mut by_lock: BTreeMap<&str, Vec<(&Attempt, &Hold)>> = BTreeMap::new();
    for attempt in &history.attempts {
        by_lock
            .entry(&attempt.lock)
            .or_default()
            .extend(attempt.hold.as_ref().map(|hold| (attempt, hold)));
    }
    let mut judge = Judge { history, findings: survival::findings(history) };
    for (lock, holds) in &mut by_lock {
        holds.sort_by(|a, b| a.1.from.total_cmp(&b.1.from));
        let mut by_permit: BTreeMap<_, Vec<_>> = BTreeMap::new();
        holds.iter().for_each(|it| by_permit.entry(it.1.permit).or_default().push(*it));
        for holds in by_permit.values() {
            judge.one_holder(holds);
            judge.rising_tokens(holds);
        }
        judge.permits_are_bounded(holds);
        judge.one_adopter(holds);
        judge.no_gap(holds);
        judge.fenced_writes(lock);
        judge.locks_come_free(lock, holds);
    }
    judge.answers_match_the_database();
    judge.loss_is_told();
    judge.observers_see_leaders();
    judge.findings.sort_by(|a, b| a.at.total_cmp(&b.at));
    judge.findings
}

struct Judge<'a> {
    history: &'a History,
    findings: Vec<Finding>,
}

impl Judge<'_> {
    fn find(&mut self, promise: Promise, at: Time, excuse: Option<&'static str>, what: String) {
        self.findings.push(Finding { promise, at, what, excuse });
    }

    fn one_holder(&mut self, holds: &[(&Attempt, &Hold)]) {
        let mut valid: Vec<(&Attempt, &Hold)> = Vec::new();
        for &(attempt, hold) in holds.iter().filter(|(_, hold)| hold.was_valid()) {
            valid.retain(|(_, earlier)| earlier.until() > hold.from);
            let is_shared = attempt.role.is_shared();
            for (other, _) in valid.iter().filter(|it| !(is_shared && it.0.role.is_shared())) {
                let what = format!(
                    "{} and {} both hold {}",
                    other.worker,
                    attempt.worker,
                    attempt.resource()
                );
                self.find(Promise::OneHolder, hold.from, None, what);
            }
            valid.push((attempt, hold));
        }
    }

    fn rising_tokens(&mut self, holds: &[(&Attempt, &Hold)]) {
        let mut by_token: BTreeMap<u64, Vec<(&Attempt, &Hold)>> = BTreeMap::new();
        for &(attempt, hold) in holds.iter().filter(|(attempt, _)| !attempt.role.is_shared()) {
            let Some(token) = hold.token else { continue };
            // A worker that was stopped may return late, with a guard that has lapsed since.
            let in_order = hold.was_valid();
            let worst = by_token
                .range(token..)
                .flat_map(|(higher, holds)| holds.iter().map(move |earlier| (higher, earlier)))
                .filter(|(_, (_, earlier))| in_order || earlier.from < attempt.called)
                // The latest leaves the least time for an excuse.
                .max_by(|(_, (one, _)), (_, (other, _))| one.called.total_cmp(&other.called));
            if let Some((higher, (other, _))) = worst {
                let excuse = assumptions::of_tokens(self.history, other.called, hold.from);
                let what = format!(
                    "{} got token {token} for {}, after {higher}",
                    attempt.worker,
                    attempt.resource()
                );
                self.find(Promise::RisingTokens, hold.from, excuse, what);
            }
            by_token.entry(token).or_default().push((attempt, hold));
        }
    }

    /// Every write adds one to what its holder read, so the values must count up with no repeat.
    fn fenced_writes(&mut self, lock: &str) {
        let history = self.history;
        let (mut balance, mut highest) = (0, None);
        let mut last_reader: Option<&Attempt> = None;
        for row in history.rows.iter().filter(|row| history.attempts[row.attempt].lock == lock) {
            let attempt = &history.attempts[row.attempt];
            let hold = attempt.hold.as_ref().expect("a row has a hold");
            let at = hold.released.unwrap_or(hold.from);
            if hold.token < highest {
                // The store's own rule, which rests on no assumption.
                let what =
                    format!("the database let {} use {lock} with a stale token", attempt.worker);
                self.find(Promise::FencedWrites, at, None, what);
            } else if row.wrote && row.value != balance + 1 {
                let since =
                    last_reader.map_or(attempt.called, |other| other.called.min(attempt.called));
                let excuse = hold.token.and(assumptions::of_tokens(history, since, at));
                let what = format!(
                    "{} wrote {} over {balance} in {lock}: an update is lost",
                    attempt.worker, row.value
                );
                self.find(Promise::FencedWrites, at, excuse, what);
            }
            highest = highest.max(hold.token);
            if row.wrote {
                balance = row.value;
            } else {
                last_reader = Some(attempt);
            }
        }
        let found = history.balances.get(lock);
        // The locks of the other kinds guard no account.
        if found.copied().unwrap_or(0) != balance {
            let what = format!("{lock} ends at {found:?}, and its last write was {balance}");
            self.find(Promise::FencedWrites, history.end, None, what);
        }
    }

    fn answers_match_the_database(&mut self) {
        let mut writes: HashMap<usize, usize> = HashMap::new();
        for row in self.history.rows.iter().filter(|row| row.wrote) {
            *writes.entry(row.attempt).or_default() += 1;
        }
        for (index, attempt) in self.history.attempts.iter().enumerate() {
            let Some(hold) = &attempt.hold else { continue };
            let count = writes.get(&index).copied().unwrap_or(0);
            let possible = match hold.write {
                Some(Write::Accepted) => count == 1,
                Some(Write::Refused) => count == 0,
                Some(Write::Unknown) | None => count <= 1,
            };
            if !possible {
                let what = format!(
                    "{} was answered {:?}, and has {count} writes",
                    attempt.worker, hold.write
                );
                self.find(Promise::FencedWrites, hold.from, None, what);
            }
        }
    }

    fn loss_is_told(&mut self) {
        for (attempt, hold) in self.history.holds() {
            // A holder that was never told went on in ignorance until it released.
            let Some(knew) = hold.loss.as_ref().map(|loss| loss.told).or(hold.released) else {
                continue;
            };
            if knew <= hold.promised + SCHEDULING {
                continue;
            }
            let stopped = assumptions::not_running(self.history, &attempt.worker);
            let running: Time =
                without(hold.promised, knew, stopped).iter().map(|(from, to)| to - from).sum();
            if running > SCHEDULING {
                let what = format!(
                    "{} ran {running:.2} s past its validity, and was not told",
                    attempt.worker
                );
                self.find(Promise::LossIsTold, hold.promised, None, what);
            }
        }
    }

    /// Looks for a running waiter that went without a lock that nobody held, while a quorum served.
    fn locks_come_free(&mut self, lock: &str, holds: &[(&Attempt, &Hold)]) {
        let history = self.history;
        let limit = history.lease + QUEUE;
        let crashes = assumptions::contender_crashes(history, lock);
        let mut outages = std::collections::BTreeMap::new();
        for attempt in history.attempts.iter().filter(|attempt| attempt.lock == lock) {
            let Some(returned) =
                attempt.returned.filter(|returned| returned - attempt.called > limit)
            else {
                continue;
            };
            let mut explained = outages
                .entry(&attempt.worker)
                .or_insert_with(|| assumptions::no_quorum(history, &attempt.worker))
                .clone();
            explained.extend(assumptions::not_running(history, &attempt.worker));
            explained.extend(&crashes);
            // A hold that was not released counts only as far as its last renewal: then a lease is allowed.
            explained.extend(holds.iter().map(|(_, hold)| match hold.released {
                Some(released) if released <= hold.promised => (hold.from, released),
                _ => (hold.from, hold.from.max(hold.promised - history.lease)),
            }));
            for (from, to) in without(attempt.called, returned, explained) {
                if to - from > limit {
                    let what = format!(
                        "{} waited {:.1} s for {lock}, which nobody held",
                        attempt.worker,
                        to - from
                    );
                    self.find(Promise::LocksComeFree, from, None, what);
                }
            }
        }
    }
}

/// The pieces of `from..to` that are left when `cuts` are taken out. A cut of no length splits.
fn without(mut from: Time, to: Time, mut cuts: Vec<(Time, Time)>) -> Vec<(Time, Time)> {
    cuts.retain(|cut| cut.0 < to && cut.1 > from);
    cuts.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut pieces = Vec::new();
    for (start, end) in cuts.into_iter().chain([(to, to)]) {
        if start > from {
            pieces.push((from, start));
        }
        from = from.max(end);
    }
    pieces
}

//! What semaphores, elections, hand-offs and downgrades promise beyond what every lock does.

use std::collections::HashMap;

use super::{Judge, Promise, assumptions};
use crate::history::{Attempt, Hold, Role};

impl Judge<'_> {
    /// Counts the holders, so it does not depend on the numbers that they were told.
    pub(super) fn permits_are_bounded(&mut self, holds: &[(&Attempt, &Hold)]) {
        let mut valid: Vec<&Hold> = Vec::new();
        for &(Attempt { worker, lock, role, .. }, hold) in holds {
            let Role::Permits(permits) = *role else { continue };
            if hold.permit.is_none_or(|number| number >= permits) {
                let what = format!("{worker} got permit {:?} of {permits}", hold.permit);
                self.find(Promise::BoundedPermits, hold.from, None, what);
            }
            valid.push(hold);
            valid.retain(|it| it.until() > hold.from);
            if hold.was_valid() && valid.len() > permits {
                let what = format!("{} hold {lock}, which has {permits} permits", valid.len());
                self.find(Promise::BoundedPermits, hold.from, None, what);
            }
        }
    }

    pub(super) fn observers_see_leaders(&mut self) {
        let history = self.history;
        let campaigns: HashMap<_, _> = (history.attempts.iter())
            .filter_map(|attempt| match &attempt.role {
                Role::Candidate(value) => Some((value, attempt)),
                _ => None,
            })
            .collect();
        let mut highest = HashMap::new();
        for seen in &history.sightings {
            let (observer, value, token) = (&seen.observer, &seen.value, seen.token);
            let highest = highest.entry(observer).or_insert(token);
            if token < *highest {
                let what = format!("{observer} saw token {token} after {highest}");
                self.find(Promise::TrueLeaders, seen.at, None, what);
            }
            *highest = token.max(*highest);

            let campaign = campaigns.get(value).filter(|it| it.called <= seen.at);
            if campaign.and_then(|it| it.hold.as_ref()?.token) != Some(token) {
                let excuse = campaign.and_then(|it| assumptions::of_sighting(history, it, seen.at));
                let what = format!("{observer} saw {value}, who never led with token {token}");
                self.find(Promise::TrueLeaders, seen.at, excuse, what);
            }
        }
    }

    pub(super) fn one_adopter(&mut self, holds: &[(&Attempt, &Hold)]) {
        let mut adopters = HashMap::new();
        for (Attempt { worker, lock, role, .. }, hold) in holds {
            if let Role::Adopter(token) = role
                && let Some(other) = adopters.insert(token, worker)
            {
                let what = format!("{other} and {worker} both adopted {lock} from token {token}");
                self.find(Promise::OneAdopter, hold.from, None, what);
            }
        }
    }

    /// No writer holds between a hand-off and its adoption, or between the halves of a downgrade.
    pub(super) fn no_gap(&mut self, holds: &[(&Attempt, &Hold)]) {
        let writers = || holds.iter().filter(|(attempt, _)| attempt.role == Role::Exclusive);
        let by_token: HashMap<_, _> = writers().map(|(_, hold)| (hold.token, hold)).collect();
        for (Attempt { worker, lock, role, .. }, later) in holds {
            let (Role::Adopter(token) | Role::Downgraded(token)) = *role else { continue };
            let Some(earlier) = by_token.get(&Some(token)) else {
                let what =
                    format!("{worker} took {lock} over from token {token}, which nobody had");
                self.find(Promise::NoGap, later.from, None, what);
                continue;
            };
            // A worker that was stopped may return with a guard that has lapsed since.
            let is_between = |it: &Hold| earlier.from < it.from && it.from < later.from;
            for (other, hold) in
                writers().filter(|(_, it)| is_between(it) && it.was_valid() && later.was_valid())
            {
                let what = format!("{} held {lock} on its way to {worker}", other.worker);
                self.find(Promise::NoGap, hold.from, None, what);
            }
        }
    }
}

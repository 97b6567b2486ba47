//! Logging why a caller waits, when the cause is more than a busy lock. A cause is logged once, and
//! again only after it has changed.

use crate::error::{Error, NodeCause};
use crate::observe;
use crate::proto::retry::{AttemptError, Busy};
use crate::script::LockSpec;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A hash of the cause that the client has last logged, so that a thousand callers with one cause
/// make one line.
#[derive(Default)]
pub(in crate::engine) struct Obstacles(AtomicU64);

/// A hash of the cause that one caller has last met.
#[derive(Default)]
pub(super) struct Said(Option<u64>);

fn digest(cause: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(cause)
}

impl Obstacles {
    pub(super) fn note(&self, said: &mut Said, spec: &LockSpec, error: &AttemptError) {
        match error {
            AttemptError::Busy(busy) => self.note_busy(said, spec, busy),
            AttemptError::Failed(error) => self.note_failure(said, spec, error),
        }
    }

    fn note_busy(&self, said: &mut Said, spec: &LockSpec, busy: &Busy) {
        let is_long = busy.lapses_in.is_some_and(|left| left.as_millis() >= 500);
        if busy.is_for_ever() || busy.is_unwatched && is_long {
            let left = busy.lapses_in.map(|left| format!(", in {left:.1?}")).unwrap_or_default();
            self.say(said, digest((spec.to_string(), busy.rival())), spec, || {
                busy.advice() + &left
            });
        }
    }

    fn note_failure(&self, said: &mut Said, spec: &LockSpec, error: &Error) {
        let gist =
            |cause: &NodeCause| cause.to_string().split(", for another ").next().map(str::to_owned);
        let causes: Vec<_> = error.node_causes().iter().map(gist).collect();
        self.say(said, digest(causes), spec, || error.to_string());
    }

    fn say(&self, said: &mut Said, cause: u64, spec: &LockSpec, text: impl FnOnce() -> String) {
        if said.0.replace(cause) != Some(cause) && self.0.swap(cause, Relaxed) != cause {
            observe::lock_is_out_of_reach(spec, &text());
        }
    }

    /// The caller has its lock, so the same cause is news if it comes again.
    pub(super) fn clear(&self, said: &Said) {
        said.0.inspect(|cause| _ = self.0.compare_exchange(*cause, 0, Relaxed, Relaxed));
    }
}

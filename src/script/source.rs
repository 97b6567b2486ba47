//! A script's text, and calling it by its digest.

use crate::resp::Args;
use std::sync::OnceLock;
use std::time::Duration;

pub(super) struct Source {
    text: &'static str,
    digest: OnceLock<String>,
}

impl Source {
    pub(super) const fn new(text: &'static str) -> Self {
        Self { text, digest: OnceLock::new() }
    }

    /// Begins a call of the script. Unless the node has `loaded` it, the call is an `EVAL` with the
    /// whole text, so that the ACL need not allow `SCRIPT LOAD`.
    pub(super) fn call<'a>(&self, args: &'a mut Args, loaded: bool) -> &'a mut Args {
        match loaded {
            true => args.push("EVALSHA").push(self.digest.get_or_init(|| digest(self.text))),
            false => args.push("EVAL").push(self.text),
        }
    }
}

pub(super) fn digest(text: &str) -> String {
    redis::Script::new(text).get_hash().to_owned()
}

/// Rounded up, so that a record outlives the validity that is counted from the same lease.
pub(super) fn millis(span: Duration) -> u64 {
    let rest = span.subsec_nanos().div_ceil(1_000_000);
    span.as_secs().saturating_mul(1000).saturating_add(rest.into())
}

/// Rounded down, so that a client never reports more time than it has watched.
pub(super) fn whole_millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(super) fn hex(id: u64) -> String {
    format!("{id:016x}")
}

pub(super) fn from_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

//! A lock in a few words, as messages and the tables of `inspect`, `list` and `top` give it.

use std::time::Duration;

use redfence::{HolderInfo, Inspection, LockKind, WaiterInfo};

/// Who has a lock that is held, with the owner id.
pub fn who(lock: &Inspection) -> String {
    first_holder(lock, HolderInfo::to_string)
}

/// The same for a table: only the process.
pub fn held_by(lock: &Inspection) -> String {
    first_holder(lock, |it| process(it.host(), it.pid(), it.label()).unwrap_or("-".to_owned()))
}

fn first_holder(lock: &Inspection, describe: impl Fn(&HolderInfo) -> String) -> String {
    match (oldest(lock), lock.holder_count()) {
        (Some(holder), ..=1) => describe(holder),
        (Some(holder), count) => format!("{} and {} more", describe(holder), count - 1),
        (None, _) if lock.kind() == Some(LockKind::Foreign) => "another client's key".to_owned(),
        (None, _) => "no single owner".to_owned(),
    }
}

/// `None` for a client that has ended, or tells nothing of itself.
pub fn process(host: Option<&str>, pid: Option<u32>, label: Option<&str>) -> Option<String> {
    let parts = [
        host.map(str::to_owned),
        pid.map(|pid| format!("pid {pid}")),
        label.map(|label| format!("{label:?}")),
    ];
    parts.into_iter().flatten().reduce(|text, part| format!("{text} {part}"))
}

/// Of several readers or permits, the one that a single line shows.
pub fn oldest(lock: &Inspection) -> Option<&HolderInfo> {
    lock.holders().iter().max_by_key(|holder| holder.held_for())
}

pub fn age(lock: &Inspection) -> Option<Duration> {
    oldest(lock).map(HolderInfo::held_for)
}

/// The tasks and threads that wait. A client too far back to be shown counts as one.
pub fn callers(lock: &Inspection) -> usize {
    let unshown = lock.waiters().saturating_sub(lock.queue().len());
    lock.queue().iter().map(WaiterInfo::callers).fold(unshown, usize::saturating_add)
}

pub fn longest_wait(lock: &Inspection) -> Option<Duration> {
    lock.queue().iter().map(WaiterInfo::waiting_for).max()
}

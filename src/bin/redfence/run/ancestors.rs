//! Detecting a nested `redfence run` that waits for a lock which one of its own ancestors holds.
//!
//! Each `run` starts its command through a guardian process, whose arguments include hashes of the
//! lock's names. Unlike an environment variable, these can be seen through `sudo` and `env -i`, and
//! only for as long as the lock is held.

use std::hash::{DefaultHasher, Hash, Hasher};

use nix::unistd::Pid;

use super::{guardian, process};

/// Among a guardian's arguments, says that it has only one of a semaphore's permits.
const PERMIT: &str = "+";

/// What the guardian of a lock on `names` has as arguments.
pub fn arguments(prefix: &str, names: &[String], is_permit: bool) -> Vec<String> {
    let fingerprints = names.iter().map(|name| fingerprint(prefix, name));
    fingerprints.chain(is_permit.then(|| PERMIT.to_owned())).collect()
}

fn fingerprint(prefix: &str, name: &str) -> String {
    let mut hasher = DefaultHasher::new();
    [prefix, name].concat().hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// A message that says which of `names` an ancestor holds, if any. It is only a hint, since the
/// ancestor may use another set of nodes.
pub fn held_above(prefix: &str, names: &[String]) -> Option<String> {
    let this = process::is_visible().then(Pid::this);
    std::iter::successors(this, |&pid| process::parent_of(pid)).find_map(|pid| {
        let arguments = process::arguments(pid);
        arguments.get(1).filter(|first| *first == guardian::ARGUMENT)?;
        let name = names.iter().find(|name| arguments.contains(&fingerprint(prefix, name)))?;
        // Another permit may come free, unless every holder waits as this one does.
        let part =
            if arguments.iter().any(|it| it == PERMIT) { "one of the permits of " } else { "" };
        Some(format!(
            "this run's own ancestor (process {}) holds {part}{name:?} until its command ends",
            process::parent_of(pid)?
        ))
    })
}

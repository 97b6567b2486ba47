//! Saying what stands between a `run` or `hold` and its lock.

use std::convert::Infallible;
use std::io::IsTerminal;
use std::time::Duration;

use redfence::{Client, Inspection, LockKind};

use crate::output::{counted, time};
use crate::run::ancestors::held_above;
use crate::stderr::say;
use crate::{summary, warnings};

const FIRST_NOTE: Duration = Duration::from_secs(1);
const NEXT_NOTE: Duration = Duration::from_secs(5);

/// Inspects `names`, and returns one that is held. A foreign key that never expires is preferred,
/// since no wait would help against it.
pub async fn find(client: &Client, names: &[String]) -> Option<Inspection> {
    let locks = futures::future::join_all(names.iter().map(|name| client.inspect(name))).await;
    locks.into_iter().flatten().filter(Inspection::is_held).min_by_key(|lock| !is_for_ever(lock))
}

pub fn is_for_ever(lock: &Inspection) -> bool {
    lock.kind() == Some(LockKind::Foreign) && lock.time_left().is_none()
}

/// The message for a lock that was taken for all of `wait`.
pub fn explain(lock: &Inspection, wait: Duration) -> String {
    let name = lock.name();
    if is_for_ever(lock) {
        return format!(
            "{name:?} cannot be locked: it is another client's key, which never expires; use \
             another name or --prefix, or delete the key on each node"
        );
    }
    let state = match wait {
        Duration::ZERO => "is busy".to_owned(),
        _ => format!("was still busy after {}", humantime::format_duration(wait)),
    };
    // The time left is shown only for a minimum hold. A live holder keeps renewing its lease.
    let kept = matches!(lock.holders(), [only] if only.is_min_hold());
    let left = lock.time_left().filter(|_| kept).map(|left| format!(", for {} more", time(left)));
    format!("{name:?} {state}: held by {}{}", holder(lock), left.unwrap_or_default())
}

/// Runs beside a wait for the lock, and never returns. It prints any cause of the wait other than a
/// live holder, such as a lack of quorum, and again whenever the cause changes. If stderr is a
/// terminal, it also names each holder.
pub async fn narrate(client: &Client, prefix: &str, names: &[String]) -> Infallible {
    tokio::time::sleep(FIRST_NOTE).await;
    if let Some(note) = held_above(prefix, names) {
        say(&format!("waiting for the lock, but {note}"));
    }
    tokio::select! {
        never = tell_obstacles() => never,
        never = tell_holders(client, names), if std::io::stderr().is_terminal() => never,
    }
}

async fn tell_obstacles() -> Infallible {
    let mut obstacle = warnings::obstacle();
    loop {
        if let Some(text) = obstacle.borrow_and_update().as_deref() {
            say(&format!("{text}; waiting"));
        }
        // The sender is a static, so this cannot fail.
        let _ = obstacle.changed().await;
    }
}

async fn tell_holders(client: &Client, names: &[String]) -> Infallible {
    let mut said = None;
    loop {
        // `tell_obstacles` reports a holder whose lease has run out, and a key that never expires.
        let is_live = |lock: &Inspection| lock.time_left().is_some_and(|left| !left.is_zero());
        if let Some(lock) = find(client, names).await.filter(is_live) {
            let who = (lock.name().to_owned(), summary::held_by(&lock));
            if said.replace(who.clone()) != Some(who) {
                say(&format!("waiting for {:?}, held by {}", lock.name(), holder(&lock)));
            }
        }
        tokio::time::sleep(NEXT_NOTE).await;
    }
}

fn holder(lock: &Inspection) -> String {
    let who = summary::who(lock);
    match lock.kind() {
        Some(LockKind::Shared) => format!("{who}, for reading (--shared)"),
        Some(LockKind::Semaphore) => {
            format!("{who}, with {}", counted(lock.holder_count(), "permit"))
        }
        _ => who,
    }
}

//! Doing the chores that the nodes need. `proto/membership/chores.rs` says which those are.

use crate::host::sleep_until;
use crate::nodes::{Nodes, Role};
use crate::proto::backoff;
use crate::proto::membership::chores::{self, Change, Chore};
use std::time::Duration;

/// A return takes five: claiming the seat, telling the others, seating, and two for the floor.
const MOST_CHORES: usize = 16;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

fn next(nodes: &Nodes) -> Option<Chore> {
    (nodes.role() > Role::Look).then(|| nodes.table.next_chore())?
}

/// Does chores whenever the connections' own probes show that one is due.
pub(in crate::engine) async fn run(nodes: &Nodes) {
    let mut failures = 0;
    loop {
        nodes.table.until(|| next(nodes).is_some()).await;
        catch_up(nodes).await;
        failures = if next(nodes).is_some() { failures + 1 } else { 0 };
        if failures > 0 {
            let pause = backoff::doubled(FIRST_PAUSE, failures, LONGEST_PAUSE);
            sleep_until(&*nodes.host, nodes.now() + backoff::jittered(pause, nodes.random())).await;
        }
    }
}

/// Returns once no chore is due, or after a few.
pub(in crate::engine) async fn catch_up(nodes: &Nodes) {
    let mut has_read = false;
    for _ in 0..MOST_CHORES {
        match next(nodes) {
            None => return,
            // Some readings may be seconds old, and from before a wipe or another client's chore.
            Some(Chore::Init | Chore::Learn(_)) if !has_read => {
                has_read = true;
                nodes.read(nodes.table.connected()).await;
            }
            Some(Chore::Init) => store_new_set(nodes).await,
            Some(Chore::Learn(learnt)) => nodes.table.learn(&learnt),
            Some(Chore::Write(changes)) => nodes.write(&changes).await,
            Some(Chore::Floor(due)) => {
                let before = nodes.table.survey();
                let has_witnesses = |read| !chores::floors(&before, &due, read, 0).is_empty();
                let read = nodes.read_until(nodes.table.connected(), has_witnesses).await;
                let floors =
                    chores::floors(&nodes.table.survey(), &due, read, nodes.host.latest_token());
                nodes.write(&floors).await;
            }
        }
    }
}

/// Stores a new set on nodes that have all just been read as blank. Each takes it only if it is
/// still the same, so if all do, all were blank at one moment. They are then seated as a chore.
pub(super) async fn store_new_set(nodes: &Nodes) {
    let survey = nodes.table.survey();
    if !chores::are_blank(&survey) {
        return;
    }
    let set = chores::new_set(&survey, nodes.config.max_ttl, nodes.host.latest_token());
    let store = |(index, reading, _)| (index, Change::Store(chores::store(reading, &set).into()));
    nodes.write(&survey.answers().map(store).collect::<Vec<_>>()).await;
}

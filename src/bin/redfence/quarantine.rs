//! Waiting for a quarantine to end, even under `--no-wait`. A quarantine ends only while some
//! client times it. If a cron job is the only client and left at once, it would be skipped every
//! night.

use std::time::Duration;

use redfence::{Client, Error, NodeCauseKind, NodeState, NodeStatus, Status};

use crate::output::time;
use crate::status::POLL;
use crate::stderr::say;

/// How long nodes may take to serve once their quarantine is over.
const SLACK: Duration = Duration::from_secs(5);

/// If time alone will cure `error`, says so and waits for that. Returns whether to try again.
pub async fn sit_out(client: &Client, error: &Error) -> bool {
    if !error.node_causes().iter().any(|cause| cause.kind() == NodeCauseKind::Quarantined) {
        return false;
    }
    let status = client.status().await;
    if status.has_quorum() {
        return true;
    }
    let Some(left) = time_until_quorum(&status) else { return false };
    say(&format!("waiting {} for a quarantine to end, despite --no-wait: {error}", time(left)));
    let served = async {
        while !client.status().await.has_quorum() {
            tokio::time::sleep(POLL).await;
        }
    };
    let _ = tokio::time::timeout(left + SLACK, served).await;
    true
}

fn time_until_quorum(status: &Status) -> Option<Duration> {
    let left = |node: &NodeStatus| match node.state() {
        NodeState::Serving => Some(Duration::ZERO),
        // A quarantine with no time left waits for other nodes, or for an operator.
        _ => node.quarantine_left().filter(|left| !left.is_zero()),
    };
    let mut lefts: Vec<_> = status.nodes().iter().filter_map(left).collect();
    lefts.sort();
    // Blank nodes become a set only all together.
    let needed = if status.views().is_empty() { status.nodes().len() } else { status.quorum() };
    lefts.get(needed.checked_sub(1)?).copied().filter(|_| status.problem().is_none())
}

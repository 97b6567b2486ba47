//! The runbooks of docs/operations.md, under a hold that must survive them.

use crate::every_kind::{Holds, KINDS, kept_out};
use crate::support::*;
use harness::Nodes;
use redfence::{Lease, NodeState};
use std::time::Duration;

/// Each node sits out this long, and a renewal may be late by two thirds of it.
const MAX_TTL: Duration = Duration::from_secs(3);

async fn restart_in_turn(count: usize) {
    let nodes = Nodes::of(count);
    let client = || ready_at_once(builder(nodes.urls()).max_ttl(MAX_TTL));
    let (holder, operator) = (client().await, client().await);
    let holds = Holds::take(&holder, Lease::renewing(MAX_TTL)).await;
    holds.until_on(&nodes).await;
    for (index, node) in nodes.iter().enumerate() {
        node.restart_empty();
        let status = operator.status().await;
        assert_eq!(status.nodes()[index].state(), NodeState::Quarantined);
        assert!(!status.is_settled());
        until_settled(&operator).await;
        for key in KINDS.map(|kind| kind.name()) {
            assert!(node.get(&key).is_some(), "the gate opened before {key} was repaired");
        }
    }
    kept_out(&operator).await;
    holds.release().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_survives_five_nodes_restarted_empty_in_turn() {
    restart_in_turn(5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_survives_three_nodes_restarted_empty_in_turn() {
    restart_in_turn(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_repaired_when_it_begins_to_serve_and_not_at_the_next_renewal() {
    let lease = Lease::renewing(Duration::from_secs(60)).renew_every(Duration::from_secs(55));
    repair_after_a_flush(lease).await;
}

#[tokio::test]
async fn a_fixed_lease_is_repaired_too_and_gains_no_time_by_it() {
    let left = repair_after_a_flush(Lease::fixed(Duration::from_secs(60))).await;
    assert!(left < Duration::from_secs(58), "{left:?}");
}

/// Returns the validity that is left once the node has the lock again.
async fn repair_after_a_flush(lease: Lease) -> Duration {
    let nodes = Nodes::of(3);
    let holder = ready_at_once(builder(nodes.urls()).lease(lease)).await;
    let guard = lock(&holder).await;
    nodes[0].flush();
    holder.status().await;
    // As if others had watched all but two seconds of its quarantine.
    nodes[0].run(&[
        "HSET",
        MARKER,
        "watched",
        "58000",
        "watched_tick",
        &field(&nodes[0], "tick").unwrap(),
    ]);
    until_held(&nodes, NAME).await;
    guard.remaining()
}

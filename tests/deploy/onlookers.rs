//! Clients that only look must not change what the others get.

use crate::support::*;
use harness::{Node, Nodes};
use redfence::NodeState;

fn writes(node: &Node) -> Option<String> {
    node.info("rdb_changes_since_last_save")
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_and_status_with_a_long_max_ttl_lengthen_no_quarantine() {
    for worker_is_first in [false, true] {
        let nodes = Nodes::of(1);
        let worker = || builder(nodes.urls()).max_ttl(SHORT);
        ready_at_once(worker()).await.shutdown().await;
        nodes[0].restart_with_data();
        let worker = worker().build().unwrap();
        if worker_is_first {
            drop(worker.mutex("other").try_lock().await);
        }
        let onlooker = builder(nodes.urls()).max_ttl(60 * LONG).build().unwrap();
        onlooker.inspect(NAME).await.unwrap();
        assert_eq!(states(&onlooker).await, [NodeState::Quarantined]);
        assert!(lock(&worker).await.is_held());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_writes_nothing_to_blank_nodes_then_or_later() {
    let nodes = Nodes::of(3);
    let onlooker = client(nodes.urls());
    assert!(!onlooker.inspect(NAME).await.unwrap().is_held());
    onlooker.status_read_only().await;
    assert!(nodes.iter().all(|node| node.keys().is_empty()));
    onlooker.init().await.expect("having looked, it can still start the nodes");
    assert!(!is_busy(&onlooker, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_writes_nothing_to_a_node_that_serves_or_has_restarted() {
    let nodes = Nodes::of(2);
    ready_at_once(builder(nodes.urls())).await.shutdown().await;
    nodes[1].restart_with_data();
    let before: Vec<_> = nodes.iter().map(writes).collect();
    client(nodes.urls()).inspect(NAME).await.unwrap();
    assert_eq!(nodes.iter().map(writes).collect::<Vec<_>>(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_only_looked_at_a_loss_of_all_data_still_waits() {
    let nodes = Nodes::of(1);
    ready_at_once(builder(nodes.urls())).await.shutdown().await;
    let onlooker = client(nodes.urls());
    onlooker.inspect(NAME).await.unwrap();
    nodes[0].flush();
    onlooker.inspect(NAME).await.unwrap();
    assert_says(outage(&onlooker).await, "is in quarantine");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_status_leaves_blank_nodes_blank_and_sees_those_that_serve() {
    let nodes = Nodes::of(3);
    let onlooker = client(nodes.urls());
    assert_says(onlooker.status_read_only().await.nodes()[0].problem().unwrap(), "it is blank");
    assert_eq!(onlooker.check_clocks().await.serving(), 0);
    assert!(nodes.iter().all(|node| node.keys().is_empty()));
    ready_at_once(builder(nodes.urls())).await;
    assert!(onlooker.status_read_only().await.is_settled());
}

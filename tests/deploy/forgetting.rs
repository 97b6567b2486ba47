//! Ways in which a server forgets and keeps its `run_id`.

use crate::support::*;
use harness::{Node, Nodes, Spec, eventually};
use redfence::NodeState;

fn incarnation(node: &Node) -> String {
    field(node, "incarnation").unwrap()
}

fn pair() -> Nodes {
    Nodes::with(vec![Spec::new().args(["--repl-diskless-sync-delay", "0"]); 2])
}

pub async fn follow(replica: &Node, master: &Node) {
    replica.run(&["REPLICAOF", "127.0.0.1", &master.port().to_string()]);
    let is_up = |info: String| info.contains("master_link_status:up");
    eventually("the replica is in step", || replica.try_cmd(&["INFO"]).is_ok_and(is_up)).await;
}

pub fn promote(replica: &Node) {
    replica.run(&["REPLICAOF", "NO", "ONE"]);
}

/// The node gets its own state back from its former replica, without the lock.
#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_fails_over_and_back_sits_out_although_nobody_saw_it_as_a_replica() {
    let nodes = pair();
    let route = nodes.route();
    let holder = ready_at_once(builder([route[0].url()])).await;
    follow(&nodes[1], &nodes[0]).await;
    promote(&nodes[1]);
    let guard = lock(&holder).await;
    route[0].cut();
    let before = incarnation(&nodes[0]);
    follow(&nodes[0], &nodes[1]).await;
    promote(&nodes[0]);
    assert_eq!((nodes[0].get(NAME), incarnation(&nodes[0])), (None, before));
    assert_says(outage(&client([nodes[0].url()])).await, "it restarted or lost its data");
    assert!(guard.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_promotion_costs_a_connected_client_one_quarantine() {
    let nodes = pair();
    let client = ready_at_once(builder([nodes[0].url()]).max_ttl(ms(200))).await;
    for _ in 0..2 {
        let id = incarnation(&nodes[0]);
        demote_and_promote(&nodes[0]);
        until_settled(&client).await;
        assert_ne!(incarnation(&nodes[0]), id);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_attaches_changes_the_replication_id_and_costs_nothing() {
    let nodes = pair();
    let client = ready_at_once(builder([nodes[0].url()])).await;
    let before = nodes[0].info("master_replid");
    follow(&nodes[1], &nodes[0]).await;
    assert_ne!(nodes[0].info("master_replid"), before);
    assert_eq!(states(&client).await, [NodeState::Serving]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_is_swapped_for_an_empty_one_sits_out() {
    let nodes = Nodes::of(1);
    let client = ready_at_once(builder(nodes.urls())).await;
    nodes[0].run(&["SWAPDB", "0", "1"]);
    assert_says(outage(&client).await, "it is blank and may have lost locks");
}

fn demote_and_promote(node: &Node) {
    node.run(&["REPLICAOF", "127.0.0.1", &harness::Port::reserve().number().to_string()]);
    promote(node);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_remembers_an_earlier_promotion_starts_no_second_quarantine() {
    let nodes = pair();
    demote_and_promote(&nodes[0]);
    let stale = ready_at_once(builder([nodes[0].url()]).max_ttl(SHORT)).await;
    demote_and_promote(&nodes[0]);
    builder([nodes[0].url()]).max_ttl(SHORT).build().unwrap().status().await;
    let id = incarnation(&nodes[0]);
    until_settled(&stale).await;
    assert_eq!(incarnation(&nodes[0]), id);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_first_only_looked_at_a_promoted_node_starts_its_quarantine_later() {
    let nodes = pair();
    ready_at_once(builder([nodes[0].url()])).await.shutdown().await;
    let id = incarnation(&nodes[0]);
    demote_and_promote(&nodes[0]);
    let client = client([nodes[0].url()]);
    client.status_read_only().await;
    assert_says(outage(&client).await, "it restarted or lost its data");
    eventually("it has a new incarnation", || incarnation(&nodes[0]) != id).await;
}

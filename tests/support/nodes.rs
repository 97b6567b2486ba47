//! What the nodes hold, read and written past the library.

use std::time::Duration;

use harness::{Node, Nodes, eventually};

use super::{LONG, NAME, builder, ms, ready_at_once};

pub const MARKER: &str = "redfence:node";

/// How many of `nodes` have `key`.
pub fn holders(nodes: &[Node], key: &str) -> usize {
    nodes.iter().filter(|node| node.get(key).is_some()).count()
}

pub async fn until_held(nodes: &[Node], key: &str) {
    eventually(&format!("every node has {key}"), || holders(nodes, key) == nodes.len()).await;
}

pub async fn until_free(nodes: &[Node], key: &str) {
    eventually(&format!("no node has {key}"), || holders(nodes, key) == 0).await;
}

/// Waits until the nodes have nothing but their marker, and what live clients have registered.
pub async fn until_clean(nodes: &[Node]) {
    eventually("only the markers are left", || {
        nodes.iter().all(|node| node.lock_keys() == [MARKER])
    })
    .await;
}

/// What is left of the lease of [`NAME`].
pub fn time_to_live(node: &Node) -> Duration {
    ms(node.cmd::<i64>(&["PTTL", NAME]).try_into().expect("a key that expires"))
}

/// One field of the node's state.
pub fn field(node: &Node, name: &str) -> Option<String> {
    node.cmd(&["HGET", MARKER, name])
}

/// The lease records in the node's hash, with the fields that index those of readers and permits.
pub fn lease_fields(node: &Node) -> Vec<String> {
    let fields: Vec<String> = node.cmd(&["HKEYS", MARKER]);
    fields.into_iter().filter(|field| field.contains('@')).collect()
}

/// The node's clock, in microseconds.
pub fn time(node: &Node) -> u64 {
    let (seconds, micros): (u64, u64) = node.cmd(&["TIME"]);
    seconds * 1_000_000 + micros
}

/// Adds a user with these ACL rules, and returns a URL that logs in as it.
pub fn url_with_rules(node: &Node, rules: &str) -> String {
    let command = format!("ACL SETUSER app on >pw ~* &* +@all {rules}");
    node.run(&command.split_whitespace().collect::<Vec<_>>());
    format!("redis://app:pw@{}", node.address())
}

/// Makes blank nodes a set with this `max_ttl`, and leaves no client running.
pub async fn initialised(nodes: Nodes, max_ttl: Duration) -> Nodes {
    ready_at_once(builder(nodes.urls()).max_ttl(max_ttl)).await.shutdown().await;
    nodes
}

/// `count` nodes that serve, with the default `max_ttl`.
pub async fn set_of(count: usize) -> Nodes {
    initialised(Nodes::of(count), LONG).await
}

//! What the nodes hold, read and written past the library.

use std::time::Duration;

use harness::{Node, eventually};

use super::{NAME, ms};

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

/// The words of the marker's header up to the seal, or none on a blank node.
pub fn header(node: &Node) -> Vec<String> {
    let text: String = node.cmd(&["GETRANGE", MARKER, "0", "1983"]);
    text.split_whitespace().map(str::to_owned).collect()
}

pub fn write_header(node: &Node, header: &str) {
    node.run(&["SETRANGE", MARKER, "0", &format!("{header:2048}")]);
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

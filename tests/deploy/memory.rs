//! A node's memory does not grow with the number of names.

use crate::support::*;
use futures::StreamExt;
use harness::{Node, Spec, eventually};
use std::ops::Range;

/// Locks and releases each name, every 16th as a reader. Returns the node's memory afterwards,
/// without the client's connection, whose buffers come and go.
async fn memory_after(node: &Node, names: Range<u32>) -> i64 {
    let client = connect([node.url()]).await;
    let cycle = async |number: u32| {
        let lock = client.rwlock(format!("order:{number}"));
        let guard = if number.is_multiple_of(16) { lock.read().await } else { lock.write().await };
        guard.unwrap().release().await.unwrap();
    };
    futures::stream::iter(names).for_each_concurrent(256, cycle).await;
    drop(client);
    eventually("the client is gone", || node.info("connected_clients").unwrap() == "1").await;
    assert_eq!(node.lock_keys(), [MARKER]);
    used(node)
}

/// Without the slow log, which a loaded machine would fill.
fn node() -> Node {
    Node::start(Spec::new().args(["--slowlog-log-slower-than", "-1"]))
}

fn used(node: &Node) -> i64 {
    node.info("used_memory").unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_name_leaves_nothing_but_the_counter_of_its_slot() {
    let node = node();
    let (blank, after) = (used(&node), memory_after(&node, 0..20_000).await);
    let fields: Vec<String> = node.cmd(&["HKEYS", MARKER]);
    let is_slot = |field: &&String| field.parse().is_ok_and(|slot: u32| slot < 16_384);
    assert!(fields.iter().filter(|field| !is_slot(field)).count() <= 20);
    assert!(after - blank < 2_000_000, "{blank} bytes grew to {after}");
}

#[tokio::test]
#[ignore = "slow in a debug build"]
async fn a_million_names_leave_under_2_mb() {
    let node = node();
    let blank = used(&node);
    let grown = memory_after(&node, 0..1_000_000).await - blank;
    println!("used_memory grew by {grown} bytes");
    assert!(grown < 2_000_000);
}

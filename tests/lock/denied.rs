//! One op's fault stays its own: the others in its batch get their answers.

use crate::support::*;
use futures::future::join_all;
use harness::{Nodes, eventually};
use redfence::{Client, ErrorKind};

/// A client that may use only the keys that `patterns` match, and those of the node and its clients.
async fn confined(nodes: &Nodes, patterns: &str) -> Client {
    let rules = format!(
        "ACL SETUSER app on >pw &* +@all ~redfence:node ~redfence:c* ~redfence:waiter:* {patterns}"
    );
    nodes[0].run(&rules.split(' ').collect::<Vec<_>>());
    connect(vec![format!("redis://app:pw@{}", nodes[0].address())]).await
}

/// One thread, so that all of these ops share a batch.
async fn fails_alone(nodes: &Nodes, client: &Client, name: &str) {
    let held = take(&client.mutex("ok:held")).await;
    let mutexes = ["ok:1", "ok:2", name, "ok:3", "ok:4"].map(|name| client.mutex(name));
    drop(held);
    let mut outcomes = promptly(join_all(mutexes.iter().map(|mutex| mutex.try_lock()))).await;
    assert_eq!(outcomes.remove(2).unwrap_err().kind(), ErrorKind::Misconfigured);
    assert!(outcomes.iter().all(|it| matches!(it, Ok(Some(_)))), "{outcomes:?}");
    eventually("the release has run", || nodes[0].get("ok:held").is_none()).await;
}

#[tokio::test]
async fn a_name_that_the_acl_denies_fails_alone() {
    let nodes = Nodes::of(1);
    fails_alone(&nodes, &confined(&nodes, "~ok:* ~redfence:queue:*").await, "secret").await;
}

#[tokio::test]
async fn a_name_whose_queue_the_acl_denies_fails_alone() {
    let nodes = Nodes::of(1);
    let client = confined(&nodes, "~ok:* ~secret ~redfence:queue:ok:*").await;
    fails_alone(&nodes, &client, "secret").await;
}

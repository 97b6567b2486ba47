//! Listing the locks that are held.

use crate::crashes::multiply_records;
use crate::holders::{self, owner};
use crate::support::*;
use harness::{Node, Nodes};
use redfence::{Client, ErrorKind, LockKind};

/// The names on each page.
async fn pages(client: &Client, name_prefix: &str) -> Vec<Vec<String>> {
    let (mut pages, mut next) = (Vec::new(), Some(client.list(name_prefix).await.unwrap()));
    while let Some(page) = next {
        pages.push(page.locks().iter().map(|lock| lock.name().to_owned()).collect());
        next = client.list_next(&page).await.unwrap();
        assert_eq!(next.is_some(), page.has_more());
    }
    pages
}

async fn names(client: &Client, name_prefix: &str) -> Vec<String> {
    pages(client, name_prefix).await.concat()
}

fn plant(nodes: &[Node], key: &str) {
    nodes.iter().for_each(|node| holders::plant(node, "", key, &owner(1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_redfences_own_locks_that_a_quorum_has_are_listed() {
    let nodes = Nodes::of(3);
    let holder = ready(builder(nodes.urls()).label("web")).await;
    let _guards = (take(&holder.mutex_all(["b", "a"])).await, served(reader(&holder, "c")).await);
    let _waiter = waiter(&client(nodes.urls()), "a");
    until_queued(&holder, "a", 1).await;
    plant(&nodes[..1], "minority");
    plant(&nodes[1..], "quorum");
    for (index, node) in nodes.iter().enumerate() {
        holders::plant(node, "", "split", &owner(index as u64));
        node.run(&["SET", "outvoted", "theirs"]);
        node.run(&["SET", "text", "rf:theirs"]);
        node.run(&["RPUSH", "list", &owner(1)]);
        node.run(&["EVAL", "redis.call('SET', '\\255\\254', ARGV[1])", "0", &owner(1)]);
    }

    plant(&nodes[..1], "outvoted");

    let page = client(nodes.urls()).list("").await.unwrap();
    let found =
        page.locks().iter().map(|it| (it.name(), it.kind().unwrap(), it.holders()[0].label()));
    let expected = [
        ("a", LockKind::Exclusive, Some("web")),
        ("b", LockKind::Exclusive, Some("web")),
        ("c", LockKind::Shared, Some("web")),
        ("quorum", LockKind::Exclusive, None),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
    assert_eq!((page.locks()[0].waiters(), page.has_more()), (1, false));
}

#[tokio::test(flavor = "multi_thread")]
async fn prefixes_are_text_and_no_patterns() {
    let nodes = Nodes::of(1);
    let all = ["*", "?x", "[a]", "\\", "\\*", "^", "a", "ax", "é"];
    let client = ready(builder(nodes.urls()).key_prefix("[p]*:")).await;
    all.iter().for_each(|name| holders::plant(&nodes[0], "[p]*:", name, &owner(1)));
    for start in ["", "*", "?", "[", "[a]", "\\", "\\*", "a", "é", "none"] {
        let expected: Vec<_> = all.into_iter().filter(|name| name.starts_with(start)).collect();
        assert_eq!(names(&client, start).await, expected, "{start}");
    }
    for start in ["redfence:", &"x".repeat(1025)] {
        assert_eq!(client.list(start).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_are_bounded_and_have_each_lock_once_in_order() {
    let nodes = set_of(3).await;
    for (node, (name, copies)) in nodes.iter().zip([("job:0", 70), ("job", 2100), ("job", 2100)]) {
        holders::plant(node, "", name, &owner(1));
        multiply_records(node, copies);
    }
    let pages = pages(&client(nodes.urls()), "job:").await;
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [1000, 1000, 100]);
    assert!(pages.concat().into_iter().eq((1..=2100).map(|number| format!("job:{number:07}"))));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_keys_of_other_applications_are_not_walked() {
    let nodes = set_of(1).await;
    nodes[0].run(&["SET", "cache:page", "theirs"]);
    ["a", "cache:lock", "z"].iter().for_each(|name| plant(&nodes, name));
    assert_eq!(pages(&client(nodes.urls()), "").await, [["a", "cache:lock", "z"]]);
    assert_eq!(nodes[0].calls("scan") + nodes[0].calls("keys"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minority_may_be_down_or_blank_and_a_majority_may_not_be_down() {
    let nodes = set_of(5).await;
    plant(&nodes[2..], "held");
    plant(&nodes[3..], "unsure");
    nodes[0].kill();
    let client = client(nodes.urls());
    assert_eq!(names(&client, "").await, ["held"]);
    nodes[1..3].iter().for_each(|node| node.kill());
    for start in ["", "none"] {
        assert_eq!(client.list(start).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
}

/// An operator looks here before `init --force`, which is safe only if nobody holds a lock.
#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_have_lost_their_data_do_not_say_that_nothing_is_held() {
    for wiped in [2, 3] {
        let nodes = Nodes::of(3);
        let holder = ready(builder(nodes.urls()).lease(redfence::Lease::fixed(LONG))).await;
        let _guard = lock(&holder).await;
        nodes[..wiped].iter().for_each(|node| node.run(&["FLUSHALL"]));
        let error = client(nodes.urls()).list("").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert_says(error, "quarantine");
    }
}

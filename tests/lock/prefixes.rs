//! One prefix that begins with another.

use harness::Nodes;
use redfence::Client;

use crate::support::*;

async fn outer_and_inner(nodes: &Nodes) -> (Client, Client) {
    let under = |prefix| ready(builder(nodes.urls()).key_prefix(prefix));
    (under("shop:").await, under("shop:eu:").await)
}

#[tokio::test]
async fn nested_prefixes_share_nothing_while_no_name_reaches_into_the_longer() {
    let nodes = Nodes::of(1);
    let (outer, inner) = outer_and_inner(&nodes).await;
    let (_ours, theirs) = (lock(&outer).await, lock(&inner).await);
    assert!(outer.force_unlock(NAME).await.unwrap());
    nodes[0].run(&["DEL", "shop:redfence:node"]);
    theirs.extend(LONG).await.unwrap();
    assert!(is_busy(&inner, NAME).await);
}

/// The reason for the rule in docs/operations.md: the key is shared, but not the sets of readers.
#[tokio::test]
async fn a_name_that_reaches_into_a_longer_prefix_is_busy_for_the_other_prefix() {
    let nodes = Nodes::of(1);
    let (outer, inner) = outer_and_inner(&nodes).await;
    let writer = take(&outer.mutex("eu:prices")).await;
    assert!(is_busy(&inner, "prices").await);
    writer.release().await.unwrap();

    let _reader = promptly(outer.rwlock("eu:prices").read()).await.unwrap();
    assert!(is_busy(&inner, "prices").await);
    assert!(inner.rwlock("prices").try_read().await.unwrap().is_none());
    assert!(is_busy(&inner, "prices").await);
}

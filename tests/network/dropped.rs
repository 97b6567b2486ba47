//! Connections that a middlebox has forgotten, and those that are only slow.

use crate::support::*;
use futures::future::join_all;
use harness::{Link, Nodes, eventually};
use redfence::fence::redis::{Error, Store};
use redfence::{Client, Lease, NodeState};
use std::time::Duration;

async fn holds_survive(lease: Duration, node_timeout: Duration, drops: u64) {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let settings = Client::builder(route.urls()).node_timeout(node_timeout);
    let client = ready(settings.lease(Lease::renewing(lease))).await;
    let mut guards = Vec::new();
    for name in ["a", "b", "c", "d"] {
        guards.push(take(&client.mutex(name)).await);
        until_held(&nodes, name).await;
    }
    let all_stay = |time| join_all(guards.iter().map(move |guard| stays_held(guard, time)));
    for _ in 0..drops {
        let opened: Vec<_> = route.iter().map(Link::connections).collect();
        route.iter().for_each(Link::forget);
        // The next renewal meets the silence, and must not need the time of the one after it.
        all_stay(lease * 2 / 3).await;
        assert!(route.iter().zip(opened).all(|(link, opened)| link.connections() > opened));
        all_stay(lease / 2).await;
    }
    drop(guards);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn holds_with_a_five_second_lease_survive_forgotten_flows() {
    holds_survive(SECOND * 5, SECOND, 1).await;
}

#[tokio::test]
async fn holds_with_a_lease_as_short_as_the_node_timeout_survive_them_twice() {
    holds_survive(SECOND * 3, SECOND * 3, 2).await;
}

#[tokio::test]
async fn calls_that_meet_a_forgotten_flow_succeed() {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let client = ready(Client::builder(route.urls()).node_timeout(SECOND * 2)).await;
    route.iter().for_each(Link::forget);
    let guard = client.mutex(NAME).try_lock().await.unwrap().unwrap();
    until_held(&nodes, NAME).await;
    route.iter().for_each(Link::forget);
    guard.extend(LONG).await.unwrap();
    until_settled(&client).await;
    route.iter().for_each(Link::forget);
    assert_eq!(states(&client).await, [NodeState::Serving; 3]);
    route.iter().for_each(Link::forget);
    guard.release().await.unwrap();
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_waiter_whose_subscription_was_forgotten_subscribes_again() {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let holder = connect(nodes.urls()).await;
    let guard = hold(&holder, Lease::fixed(LONG), &nodes).await;
    // Its node time-out is too long to help.
    let client = ready(builder(route.urls()).lease(Lease::renewing(SECOND * 5))).await;
    let waiter = waiter(&client, NAME);
    until_queued(&holder, NAME, 1).await;
    let before: Vec<_> = nodes.iter().map(|node| node.calls("subscribe")).collect();
    route.iter().for_each(Link::forget);
    eventually("it has subscribed anew", || {
        nodes.iter().zip(&before).all(|(node, before)| node.calls("subscribe") > *before)
    })
    .await;
    drop(guard);
    drop(served(waiter).await);
}

#[tokio::test]
async fn a_slow_node_keeps_its_connection_and_is_soon_left_alone() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(SECOND * 2)).await;
    let guard = lock(&client).await;
    // Above a quarter of the time-out, after which a second connection is tried.
    route[0].delay(ms(600));
    for _ in 0..6 {
        guard.extend(LONG).await.unwrap();
    }
    assert!(route[0].connections() <= 3, "{} connections", route[0].connections());
    // Each connection that is put to use subscribes.
    assert_eq!(nodes[0].calls("subscribe"), 1);
}

#[tokio::test]
async fn a_node_that_stalls_keeps_its_connection() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(SECOND * 2)).await;
    let guard = lock(&client).await;
    nodes[0].pause();
    let (extended, ()) = tokio::join!(guard.extend(LONG), async {
        eventually("a second connection is tried", || route[0].connections() > 1).await;
        nodes[0].resume();
    });
    extended.unwrap();
    until_settled(&client).await;
    assert_eq!(nodes[0].calls("subscribe"), 1);
}

#[tokio::test]
async fn the_fence_claims_reads_and_writes_across_forgotten_flows() {
    let nodes = Nodes::of(1);
    let (route, token) = (nodes.route(), "7".parse().unwrap());
    let store = Store::new(route[0].url()).unwrap();
    futures::future::try_join_all((0..50).map(|_| store.claim("order", token))).await.unwrap();
    route[0].forget();
    let claim = store.claim("order", token).await.unwrap();
    // A middlebox forgets a flow that has been idle.
    tokio::time::sleep(ms(200)).await;
    route[0].forget();
    claim.set("a", "1").await.unwrap();
    route[0].forget();
    assert_eq!(claim.get("a").await.unwrap().unwrap(), b"1");
}

/// The first copy could land after the holder's next write, and undo it.
#[tokio::test]
async fn the_fence_never_sends_a_write_twice() {
    let nodes = Nodes::of(1);
    let writes = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let seen = writes.clone();
    let swallowing = crate::proxy::Proxy::to(&nodes[0], move |_, words| {
        if words.iter().any(|word| word == "swallowed") {
            seen.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            *words = ["BLPOP", "nothing", "0"].map(str::to_owned).into();
        }
    })
    .await;
    let store = Store::new(swallowing.port.url()).unwrap().timeout(SECOND * 2);
    let claim = store.claim("order", "7".parse().unwrap()).await.unwrap();
    assert!(matches!(claim.set("a", "swallowed").await, Err(Error::Unavailable(_))));
    claim.set("a", "next").await.unwrap();
    assert_eq!(writes.load(std::sync::atomic::Ordering::SeqCst), 1);
}

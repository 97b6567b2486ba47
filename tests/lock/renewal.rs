//! Keeping a lock: the watchdog, healing and `extend`.

use std::time::Duration;

use harness::{Nodes, eventually};
use redfence::{ErrorKind, Lease, LossReason};

use crate::support::*;

#[tokio::test]
async fn a_one_second_lease_is_kept_for_ten() {
    let nodes = Nodes::start();
    let (holder, rival) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let guard = hold(&holder, Lease::renewing(SECOND), &nodes).await;
    let token = guard.token();
    for _ in 0..20 {
        stays_held(&guard, ms(500)).await;
        assert!(is_busy(&rival, NAME).await);
        assert!(guard.remaining() < SECOND && time_to_live(&nodes[0]) <= SECOND);
    }
    assert_eq!(guard.token(), token);
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_guard_is_renewed_after_its_client_is_dropped() {
    let nodes = Nodes::start();
    let guard = hold(&connect(nodes.urls()).await, Lease::renewing(SECOND), &nodes).await;
    stays_held(&guard, SECOND * 2).await;
    assert_eq!(holders(&nodes, NAME), 5);
}

#[tokio::test]
async fn a_failed_round_is_retried_before_the_lease_ends() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    // A second period would end after the lease, so only a prompt retry keeps the lock.
    let guard = hold(&client, Lease::renewing(SECOND * 5).renew_every(ms(2_600)), &nodes).await;
    nodes.iter().for_each(|node| node.run(&["ACL", "SETUSER", "default", "-@scripting"]));
    let refused = |node: &harness::Node| node.info("errorstat_NOPERM").is_some();
    eventually("every node has refused a renewal", || nodes.iter().all(refused)).await;
    nodes.iter().for_each(|node| node.run(&["ACL", "SETUSER", "default", "+@all"]));
    stays_held(&guard, guard.remaining() + ms(500)).await;
}

#[tokio::test]
async fn a_round_that_dies_with_its_connections_is_made_up() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    let guard = hold(&client, Lease::renewing(SECOND * 3), &nodes).await;
    route.iter().for_each(|link| link.cut());
    eventually("a renewal is overdue", || guard.remaining() < ms(1_800)).await;
    for link in route.iter() {
        link.disconnect();
        link.heal();
    }
    stays_held(&guard, guard.remaining() + ms(500)).await;
}

#[tokio::test]
async fn a_key_lost_on_each_node_in_turn_is_healed() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::renewing(LONG).renew_every(ms(100)), &nodes).await;
    let owner = nodes[0].get(NAME);
    for node in nodes.iter() {
        erase(node, NAME);
        eventually("the key is back", || node.get(NAME) == owner).await;
        assert!(time_to_live(node) <= LONG);
    }
    stays_held(&guard, ms(300)).await;
}

#[tokio::test]
async fn a_node_that_comes_back_is_healed_without_waiting_for_the_period() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    let _guard = hold(&client, Lease::renewing(LONG).renew_every(SECOND * 40), &nodes).await;
    nodes[0].run(&["DEL", NAME]);
    route[0].disconnect();
    until_held(&nodes, NAME).await;
}

#[tokio::test]
async fn a_minority_held_by_another_is_neither_renewed_nor_a_loss() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    // Each renewal needs all three other nodes, so it starts early.
    let guard = hold(&client, Lease::renewing(SECOND).renew_every(ms(100)), &nodes).await;
    nodes[..2].iter().for_each(|node| node.run(&["SET", NAME, "theirs"]));
    stays_held(&guard, SECOND * 2).await;
    assert!(
        nodes[..2]
            .iter()
            .all(|node| node.get(NAME).unwrap() == "theirs"
                && node.cmd::<i64>(&["PTTL", NAME]) == -1)
    );
}

#[tokio::test]
async fn extend_lengthens_a_fixed_lease_and_does_not_add_up() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::fixed(SECOND * 2), &nodes).await;
    for _ in 0..2 {
        guard.extend(SECOND * 30).await.unwrap();
        assert!((SECOND * 10..SECOND * 30).contains(&guard.remaining()), "{:?}", guard.remaining());
    }
    stays_held(&guard, ms(2_200)).await;
    assert!(nodes.iter().all(|node| (SECOND * 10..SECOND * 30).contains(&time_to_live(node))));
}

#[tokio::test]
async fn extending_by_zero_or_by_less_than_is_left_shortens_nothing() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::fixed(LONG), &nodes).await;
    for by in [Duration::ZERO, Duration::from_nanos(1), ms(1), SECOND] {
        guard.extend(by).await.unwrap();
    }
    catch_up(&client, &nodes).await;
    assert!(guard.remaining() > LONG / 2);
    assert!(nodes.iter().all(|node| time_to_live(node) > LONG / 2));
}

#[tokio::test]
async fn renewal_does_not_undo_a_longer_extension() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::renewing(SECOND), &nodes).await;
    guard.extend(LONG).await.unwrap();
    stays_held(&guard, SECOND).await;
    assert!(guard.remaining() > LONG / 2);
    assert!(nodes.iter().all(|node| time_to_live(node) > LONG / 2));
}

#[tokio::test]
async fn an_extension_beyond_max_ttl_is_refused_and_costs_nothing() {
    let nodes = Nodes::start();
    let guard = hold(&connect(nodes.urls()).await, Lease::fixed(LONG), &nodes).await;
    for by in [LONG + ms(1), Duration::MAX] {
        let error = guard.extend(by).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("max_ttl"), "{error}");
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn an_extension_without_a_quorum_fails_and_keeps_the_old_validity() {
    let nodes = Nodes::start();
    let guard = hold(&connect(nodes.urls()).await, Lease::fixed(LONG / 2), &nodes).await;
    nodes[..3].iter().for_each(|node| node.kill());
    assert_eq!(promptly(guard.extend(LONG)).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(guard.is_held() && guard.remaining() < LONG / 2);
}

#[tokio::test]
async fn an_extension_finds_out_that_the_lock_is_gone() {
    let nodes = Nodes::start();
    let guard = hold(&connect(nodes.urls()).await, Lease::fixed(LONG / 2), &nodes).await;
    nodes[..3].iter().for_each(|node| erase(node, NAME));
    assert_eq!(guard.extend(LONG).await.unwrap_err().loss_reason(), Some(LossReason::Taken));
    until_clean(&nodes).await;
}

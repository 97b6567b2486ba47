//! Losing a lock, and being told.

use std::time::{Duration, Instant};

use futures::FutureExt;
use harness::{Child, Nodes, eventually};
use redfence::{ErrorKind, Lease, LossReason};

use crate::support::*;

#[tokio::test]
async fn a_holder_cut_off_from_the_majority_is_told_before_anyone_else_acquires() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let (holder, rival) = (connect(route.urls()).await, connect(nodes.urls()).await);
    let guard = hold(&holder, Lease::renewing(SECOND * 2), &nodes).await;
    let mut lost = Box::pin(guard.lost());
    assert!(futures::poll!(&mut lost).is_pending());
    route[..3].iter().for_each(|link| link.cut());

    let next = take(&rival.mutex(NAME)).await;
    assert_eq!(lost.now_or_never(), Some(LossReason::NotRenewed));
    assert!(!guard.is_held() && guard.remaining().is_zero());
    assert!(next.token() > guard.token());
}

#[tokio::test]
async fn the_signal_wakes_its_task_while_the_nodes_still_keep_others_out() {
    let nodes = Nodes::start();
    let route = nodes.route();
    // The wide allowance is the margin for a loaded machine.
    let holder = ready(builder(route.urls()).drift(0.0, SECOND * 2)).await;
    let guard = hold(&holder, Lease::renewing(SECOND * 4).renew_every(ms(500)), &nodes).await;
    route[..3].iter().for_each(|link| link.cut());
    assert_eq!(promptly(guard.lost()).await, LossReason::NotRenewed);
    assert!(nodes[..3].iter().all(|node| time_to_live(node) > ms(200)));
}

#[tokio::test]
async fn a_loss_is_permanent_though_late_renewals_succeed() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    let guard = hold(&client, Lease::renewing(SECOND), &nodes).await;
    route.iter().for_each(|link| link.cut_replies());
    nodes.iter().for_each(|node| node.run(&["PEXPIRE", NAME, "60000"]));
    let reason = promptly(guard.lost()).await;
    route.iter().for_each(|link| link.heal());

    until_clean(&nodes).await;
    assert!(!guard.is_held());
    assert_eq!(guard.extend(LONG).await.unwrap_err().loss_reason(), Some(reason));
    assert_eq!(guard.release().await.unwrap_err().loss_reason(), Some(reason));
}

#[tokio::test]
async fn a_majority_that_is_free_or_taken_is_a_loss_at_once() {
    for (count, gone) in [(5, 3), (4, 3)] {
        let nodes = Nodes::of(count);
        let client = connect(nodes.urls()).await;
        let guard = hold(&client, Lease::renewing(LONG).renew_every(ms(100)), &nodes).await;
        nodes[1..gone].iter().for_each(|node| node.run(&["SET", NAME, "theirs"]));
        tokio::time::sleep(ms(300)).await;
        // A repair may be on its way, so one deletion need not be enough.
        eventually("the holder knows", || {
            erase(&nodes[0], NAME);
            !guard.is_held()
        })
        .await;
        assert_eq!(guard.lost().await, LossReason::Taken);
        until_clean(&nodes[gone..]).await;
        assert_eq!(holders(&nodes[1..gone], NAME), gone - 1);
    }
}

#[tokio::test]
async fn a_fixed_lease_is_never_renewed() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let start = Instant::now();
    let guard = take(&client.mutex(NAME).with_lease(Lease::fixed(SECOND))).await;
    assert_eq!(promptly(guard.lost()).await, LossReason::Expired);
    assert!(start.elapsed() >= ms(980));
    until_clean(&nodes).await;
}

#[tokio::test]
async fn max_hold_ends_the_lock_of_a_task_that_hangs() {
    let nodes = Nodes::start();
    let (holder, rival) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let guard = hold(&holder, Lease::renewing(SECOND).max_hold(SECOND * 3), &nodes).await;
    stays_held(&guard, ms(1_500)).await;
    let _next = take(&rival.mutex(NAME)).await;
    assert_eq!(guard.lost().now_or_never(), Some(LossReason::MaxHold));
}

#[tokio::test]
async fn no_validity_reaches_past_max_hold() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::renewing(LONG / 2).max_hold(SECOND * 2), &nodes).await;
    assert!(guard.remaining() <= SECOND * 2);
    guard.extend(LONG).await.unwrap();
    assert!(guard.remaining() <= SECOND * 2);
    assert_eq!(promptly(guard.lost()).await, LossReason::MaxHold);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_blocked_runtime_does_not_hide_the_loss() {
    let nodes = Nodes::start();
    let guard = hold(&connect(nodes.urls()).await, Lease::renewing(SECOND), &nodes).await;
    harness::eventually_blocking("the keys expire", || holders(&nodes, NAME) == 0);
    assert!(!guard.is_held());
    assert_eq!(guard.remaining(), Duration::ZERO);
    assert!(guard.lost().now_or_never().is_some());
    assert_eq!(guard.release().await.unwrap_err().kind(), ErrorKind::Lost);
}

const CHILD_LEASE: Duration = Duration::from_secs(2);

/// Holds the lock until it is lost, and prints both events.
async fn hold_as_child(urls: String) {
    let guard =
        take(&connect(vec![urls]).await.mutex(NAME).with_lease(Lease::renewing(CHILD_LEASE))).await;
    println!("token {}", guard.token());
    println!("lost {:?}", guard.lost().await);
}

#[tokio::test]
async fn a_killed_holders_lock_is_free_within_one_lease() {
    if let Some(urls) = harness::child_argument() {
        return hold_as_child(urls).await;
    }
    let nodes = Nodes::start();
    let rival = connect(nodes.urls()).await;
    let mut holder = Child::test(harness::this_test!(), &nodes.urls().join(","));
    let token = holder.expect("token ").parse().unwrap();
    assert!(is_busy(&rival, NAME).await);
    holder.kill();
    // Once a node has answered this, it has run whatever the holder sent.
    nodes.iter().for_each(|node| node.run(&["PING"]));
    // The rival counts from its next reply, and adds the drift allowance of 1% and 2 ms.
    rival.status().await;
    tokio::time::sleep(CHILD_LEASE + CHILD_LEASE / 100 + ms(5)).await;
    assert!(rival.mutex(NAME).try_lock().await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn a_holder_stopped_past_its_lease_wakes_to_a_loss() {
    if let Some(urls) = harness::child_argument() {
        return hold_as_child(urls).await;
    }
    let nodes = Nodes::start();
    let rival = connect(nodes.urls()).await;
    let mut holder = Child::test(harness::this_test!(), &nodes.urls().join(","));
    let token = holder.expect("token ").parse().unwrap();
    holder.stop();
    let next = take(&rival.mutex(NAME)).await;
    holder.resume();

    assert_eq!(holder.expect("lost "), "NotRenewed");
    assert!(holder.wait().success());
    assert!(next.token() > token);
    next.extend(LONG).await.unwrap();
}

//! Every way of letting go.

use std::mem::replace;
use std::time::Duration;

use futures::FutureExt;
use harness::{Nodes, eventually, eventually_blocking};
use redfence::{ErrorKind, Guard, Lease, LossReason};

use crate::support::*;

#[tokio::test]
async fn a_guard_dropped_by_an_error_a_panic_or_an_abort_is_released_everywhere() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let held = async || hold(&client, Lease::renewing(LONG), &nodes).await;

    let parse =
        |_guard: Guard| -> Result<u8, std::num::ParseIntError> { Ok("x".parse::<u8>()? + 1) };
    assert!(parse(held().await).is_err());
    until_clean(&nodes).await;

    let guard = held().await;
    let panicking =
        tokio::spawn(async move { assert!(!guard.is_held(), "this task is meant to panic") });
    assert!(panicking.await.unwrap_err().is_panic());
    until_clean(&nodes).await;

    let guard = held().await;
    let stuck = tokio::spawn(async move { guard.run(std::future::pending::<()>()).await });
    tokio::task::yield_now().await;
    stuck.abort();
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_guard_dropped_on_a_thread_with_no_runtime_is_released() {
    let nodes = Nodes::start();
    let guard = hold(&connect(nodes.urls()).await, Lease::renewing(LONG), &nodes).await;
    std::thread::spawn(|| drop(guard)).join().unwrap();
    until_clean(&nodes).await;
}

#[test]
fn a_guard_dropped_after_its_runtime_is_released() {
    let nodes = Nodes::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let guard = runtime.block_on(async {
        hold(&connect(nodes.urls()).await, Lease::renewing(LONG), &nodes).await
    });
    drop(runtime);
    drop(guard);
    eventually_blocking("the keys are gone", || holders(&nodes, NAME) == 0);
}

/// The client runs on this test's one thread, so it does nothing between two `await`s.
#[tokio::test]
async fn a_release_that_races_a_renewal_leaves_the_key_gone() {
    const PERIOD: Duration = ms(300);
    let nodes = Nodes::start();
    let renewals = || nodes.iter().map(|node| node.calls("pexpire")).collect::<Vec<_>>();
    for hold_requests in [true, false] {
        let route = nodes.route();
        // A first take waits for each node's answer to a probe, which a blocked thread never reads.
        let client = warmed_up(route.urls()).await;
        let earlier = renewals();
        let is_renewed = || renewals().iter().zip(&earlier).take(4).all(|(now, then)| now > then);
        let lease = Lease::renewing(LONG).renew_every(PERIOD);
        let guard = take(&client.mutex(NAME).with_lease(lease)).await;
        eventually_blocking("every node has the key", || holders(&nodes, NAME) == 5);
        // This node will answer the renewal with "free", which invites healing after the release.
        nodes[4].run(&["DEL", NAME]);
        if hold_requests {
            // The others renew, so the round is won, and the held answer is a late one.
            route[4].cut();
        } else {
            route.iter().for_each(|link| link.cut_replies());
        }
        eventually("four nodes have run the renewal", is_renewed).await;
        if hold_requests {
            let mut left = guard.remaining();
            eventually("a renewal is won", || replace(&mut left, guard.remaining()) < left).await;
        }

        drop(guard);
        route.iter().for_each(|link| link.heal());
        // The first brings in the renewal's answers, and the second whatever they caused.
        catch_up(&client, &nodes).await;
        catch_up(&client, &nodes).await;
        until_clean(&nodes).await;
        let renewed = renewals();
        tokio::time::sleep(PERIOD * 2).await;
        catch_up(&client, &nodes).await;
        assert_eq!((holders(&nodes, NAME), renewals()), (0, renewed));
    }
}

#[tokio::test]
async fn a_release_after_the_lease_reports_the_loss_at_once_and_spares_the_new_holder() {
    let nodes = Nodes::start();
    let (first, second) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let stale = hold(&first, Lease::fixed(SECOND), &nodes).await;
    until_free(&nodes, NAME).await;
    let fresh = hold(&second, Lease::fixed(LONG), &nodes).await;
    let owners = || nodes.iter().map(|node| node.get(NAME)).collect::<Vec<_>>();
    let before = owners();

    let error = stale.release().now_or_never().expect("no wait for any node").unwrap_err();
    assert_eq!((error.kind(), error.loss_reason()), (ErrorKind::Lost, Some(LossReason::Expired)));
    catch_up(&first, &nodes).await;
    assert_eq!(owners(), before);
    assert!(fresh.is_held());
}

#[tokio::test]
async fn a_release_spares_a_key_that_has_another_owner() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::fixed(LONG), &nodes).await;
    nodes.iter().for_each(|node| node.run(&["SET", NAME, "rf:00000000000000000000000000000000"]));
    drop(guard);
    catch_up(&client, &nodes).await;
    assert_eq!(holders(&nodes, NAME), 5);
}

#[tokio::test]
async fn a_release_that_reaches_no_node_is_no_error() {
    let nodes = Nodes::start();
    let client = ready(builder(nodes.urls()).node_timeout(SECOND)).await;
    let guard = hold(&client, Lease::renewing(LONG), &nodes).await;
    nodes[..2].iter().for_each(|node| node.kill());
    nodes[2..].iter().for_each(|node| node.pause());
    promptly(guard.release()).await.unwrap();
}

#[tokio::test]
async fn release_returns_once_a_quorum_is_free_and_ends_the_loss_signal() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    let guard = hold(&client, Lease::renewing(LONG), &nodes).await;
    let lost = guard.lost();
    route.iter().for_each(|link| link.delay_each_way(ms(200), Duration::ZERO));
    guard.release().await.unwrap();
    assert!(holders(&nodes, NAME) <= 2);
    assert_eq!(promptly(lost).await, LossReason::Released);
}

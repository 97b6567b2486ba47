//! An acquire that is given up leaves no key, and nothing that renews.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use harness::{Nodes, eventually};
use redfence::Lease;

use crate::support::*;

/// Drops `future` when it is woken for the poll after `polls`, and says whether it finished before that.
async fn finishes_within_polls(polls: usize, future: impl Future) -> bool {
    let (mut future, mut left) = (pin!(future), polls);
    promptly(poll_fn(|context| match left.checked_sub(1) {
        None => Poll::Ready(false),
        Some(fewer) => {
            left = fewer;
            future.as_mut().poll(context).map(|_| true)
        }
    }))
    .await
}

#[tokio::test]
async fn an_acquire_cancelled_at_each_await_point_leaves_nothing() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    // Replies come one by one, so that each is an await point of its own.
    route.iter().zip(1..).for_each(|(link, rank)| link.delay(ms(8 * rank)));
    for polls in 0.. {
        let finished = finishes_within_polls(polls, client.mutex(NAME).lock()).await;
        catch_up(&client, &nodes).await;
        until_clean(&nodes).await;
        if finished {
            assert!(polls > 1, "the acquire never had to wait");
            break;
        }
    }
}

#[tokio::test]
async fn a_new_clients_acquire_cancelled_at_each_await_point_leaves_nothing() {
    let nodes = Nodes::start();
    connect(nodes.urls()).await;
    for polls in 0.. {
        let client = builder(nodes.urls()).build().unwrap();
        let finished = finishes_within_polls(polls, client.mutex(NAME).try_lock()).await;
        catch_up(&client, &nodes).await;
        until_clean(&nodes).await;
        if finished {
            break;
        }
    }
}

#[tokio::test]
async fn an_acquire_cancelled_after_some_nodes_granted_leaves_nothing() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    let mutex = client.mutex(NAME);
    for heard in 0..3 {
        route[heard..].iter().for_each(|link| link.cut_replies());
        tokio::select! {
            result = mutex.lock() => panic!("{result:?} with {heard} replies"),
            () = until_held(&nodes, NAME) => {}
        }
        route.iter().for_each(|link| link.heal());
        until_clean(&nodes).await;
    }
}

#[tokio::test]
async fn an_acquire_cancelled_before_it_arrived_is_undone_when_it_does() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    route.iter().for_each(|link| link.cut());
    let (mutex, sent) = (client.mutex(NAME), route[0].commands());
    tokio::select! {
        result = mutex.lock() => panic!("{result:?} with no replies"),
        () = eventually("the acquire is on its way", || route[0].commands() > sent) => {}
    }
    // The scripts must be loaded again, which must not let the release overtake the acquire.
    nodes[..2].iter().for_each(|node| node.run(&["SCRIPT", "FLUSH"]));
    route.iter().for_each(|link| link.heal());
    catch_up(&client, &nodes).await;
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_cancelled_waiter_does_not_take_the_lock_later() {
    let nodes = Nodes::start();
    let (holder, waiter) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let guard = hold(&holder, Lease::fixed(LONG), &nodes).await;
    for patience in [Duration::ZERO, ms(1), ms(5), ms(50), ms(300)] {
        assert!(tokio::time::timeout(patience, waiter.mutex(NAME).lock()).await.is_err());
    }
    guard.release().await.unwrap();
    catch_up(&waiter, &nodes).await;
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_cancelled_release_still_releases() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    for polls in 0..3 {
        finishes_within_polls(polls, hold(&client, Lease::renewing(LONG), &nodes).await.release())
            .await;
        until_clean(&nodes).await;
    }
}

//! Nothing outlives the last holder or waiter.

use crate::support::*;
use crate::worker;
use futures::future::join_all;
use harness::{Node, Nodes, eventually, this_test};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use redfence::{Client, ErrorKind};
use tokio::runtime::{Handle, Runtime};
use tokio::time::{sleep, timeout};

#[tokio::test(flavor = "multi_thread")]
async fn waits_that_time_out_leave_no_place_subscription_or_task() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let names: Vec<_> = (0..20).map(|i| format!("n{i}")).collect();
    let holder = client.mutex_all(&names).lock().await.unwrap();
    let channels = |node: &Node| node.cmd::<Vec<String>>(&["PUBSUB", "CHANNELS"]).len();
    let usage = || {
        let tasks = Handle::current().metrics().num_alive_tasks();
        (tasks, nodes.iter().map(channels).collect::<Vec<_>>())
    };
    let before = usage();

    let waits = names.iter().cycle().take(1000).zip(0..).map(async |(name, i)| {
        let (lock, limit) = (other.rwlock(name), ms(1500 + i % 97));
        if i % 3 == 0 { lock.read_timeout(limit).await } else { lock.write_timeout(limit).await }
    });
    for outcome in join_all(waits).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
    }
    for name in &names {
        let seen = other.inspect(name).await.unwrap();
        assert!(seen.nodes().iter().all(|node| node.waiters() == 0), "{seen:?}");
    }
    eventually("no task or subscription is left", || usage() == before).await;
    drop(holder);
    until_clean(&nodes).await;
}

#[test]
fn a_waiter_that_gives_up_as_its_runtime_ends_is_not_put_back() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let [ending, lasting] = [0; 2].map(|_| Runtime::new().unwrap());
    let client = lasting.block_on(connect(nodes.urls()));
    let _held = lasting.block_on(lock(&client));
    let other = ending.block_on(async {
        let other = warmed_up(route.urls()).await;
        let waiting = waiter(&other, NAME);
        until_queued(&other, NAME, 1).await;
        // Giving up sends two ops: one ends the take and keeps the place, and one gives up the place.
        route[0].cut_replies();
        waiting.abort();
        eventually("the queue is empty", || nodes[0].lock_keys() == [NAME, MARKER]).await;
        other
    });
    // Neither op has been answered, so the client cannot tell whether they have run.
    drop(ending);
    route[0].heal();
    lasting.block_on(other.inspect(NAME)).unwrap();
    assert_eq!(nodes[0].lock_keys(), [NAME, MARKER]);
}

/// Takes random locks with little patience, and gives up by time-out or by cancelling.
async fn fidget(client: &Client, seed: u64) -> usize {
    let (mut random, mut held) = (StdRng::seed_from_u64(seed), 0);
    for _ in 0..40 {
        let names = [0, 1].map(|_| ["a", "b", "c"][random.random_range(0..3)]);
        let (lock, read) = (client.rwlock_all(names), random.random_bool(0.5));
        let [limit, cancel] = [0, 1].map(|_| ms(random.random_range(0..60)));
        let wait = async {
            if read { lock.read_timeout(limit).await } else { lock.write_timeout(limit).await }
        };
        if let Ok(Ok(_guard)) = timeout(cancel, wait).await {
            held += 1;
            sleep(ms(random.random_range(0..10))).await;
        }
    }
    held
}

#[tokio::test(flavor = "multi_thread")]
async fn time_outs_and_cancels_leave_nothing_that_would_have_to_expire() {
    let (nodes, client) = start().await;
    let clients = [client, connect(nodes.urls()).await, connect(nodes.urls()).await];
    let held = join_all((0..12).map(|seed| fidget(&clients[seed % 3], seed as u64))).await;
    assert!((1..12 * 40).contains(&held.iter().sum::<usize>()), "no mixture: {held:?}");
    // Each node answers an inspection after all that the client sent before.
    for client in &clients {
        client.inspect("a").await.unwrap();
    }
    for node in nodes.iter() {
        assert_eq!(node.lock_keys(), ["redfence:node"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_holders_and_waiters_leave_only_the_markers() {
    worker::serve().await;
    let (nodes, client) = start().await;
    let mut workers = worker::hire(this_test!(), &nodes, 2);
    for order in ["read a 2000", "read a+b 2000", "write c 2000"] {
        workers[0].send(order);
        workers[0].expect("holding");
    }
    for order in ["write a 2000", "write b+d 2000", "read c+e 2000"] {
        workers[1].send(order);
    }
    for name in ["a", "d", "e"] {
        until_queued(&client, name, 1).await;
    }
    let kills = async {
        sleep(ms(300)).await;
        workers.iter_mut().rev().for_each(|worker| worker.kill());
    };
    promptly(async { tokio::join!(kills, fidget(&client, 1), fidget(&client, 2)) }).await;
    until_clean(&nodes).await;
}

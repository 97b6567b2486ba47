//! Waiters that die, stop or are cut off, ahead of one that lives.

use crate::support::*;
use crate::worker;
use harness::this_test;
use redfence::{Client, Guard};
use std::time::{Duration, Instant};

/// Queues behind `ahead` waiters, lets `fault` strike them, and releases `holder`.
async fn pass(client: &Client, holder: Guard, ahead: usize, fault: impl FnOnce()) -> Guard {
    until_queued(client, "job", ahead).await;
    let live = waiter(client, "job");
    until_queued(client, "job", ahead + 1).await;
    // A waiter that freezes while its take stands is a frozen holder. That ends within half a second.
    tokio::time::sleep(ms(700)).await;
    fault();
    // A take that was sent just before the fault must run now, or it would win the lock.
    client.inspect("job").await.unwrap();
    let start = Instant::now();
    drop(holder);
    let guard = served(live).await;
    assert!(start.elapsed() <= Duration::from_secs(5), "delayed by {:?}", start.elapsed());
    guard
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_killed_waiters_delay_a_live_one_by_five_seconds_at_most() {
    worker::serve().await;
    let (nodes, client) = start().await;
    let mut workers = worker::hire(this_test!(), &nodes, 2);
    let holder = client.mutex("job").lock().await.unwrap();
    for i in 0..50 {
        workers[i % 2].send(&format!("crowd job {}", nodes.urls().join(",")));
    }
    drop(pass(&client, holder, 50, || workers.iter_mut().for_each(|it| it.kill())).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_waiter_is_passed_and_is_served_once_it_runs_again() {
    worker::serve().await;
    let (nodes, client) = start().await;
    let mut worker = worker::hire(this_test!(), &nodes, 1).remove(0);
    let holder = client.mutex("job").lock().await.unwrap();
    worker.send("wait job stopped");
    let guard = pass(&client, holder, 1, || worker.stop()).await;
    worker.resume();
    until_queued(&client, "job", 1).await;
    drop(guard);
    worker.expect("served ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_that_sees_only_a_minority_does_not_block_those_who_need_its_nodes() {
    let (nodes, client) = start().await;
    let route = nodes.route();
    let isolated = ready(builder(route.urls()).node_timeout(SECOND)).await;
    nodes[3].kill();
    nodes[4].kill();
    let holder = client.mutex("job").lock().await.unwrap();
    let first = waiter(&isolated, "job");
    let guard = pass(&client, holder, 1, || route[2].cut()).await;
    assert!(!first.is_finished());
    route[2].disconnect();
    route[2].heal();
    drop(guard);
    drop(served(first).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_that_is_no_longer_polled_does_not_block_other_clients() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let holder = client.mutex("job").lock().await.unwrap();
    let mutex = other.mutex("job");
    let mut parked = Box::pin(mutex.lock());
    tokio::select! {
        outcome = &mut parked => panic!("{outcome:?} beside {holder:?}"),
        () = until_queued(&client, "job", 1) => {}
    }
    drop(pass(&client, holder, 1, || ()).await);
    drop(parked.await.unwrap());
}

//! Many waiters for one lock, and more attempts than the nodes can take.

use crate::support::*;
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use harness::{Nodes, eventually};
use redfence::{Client, ErrorKind, Lease};
use std::time::Duration;

/// So many that half of them are far back, and poll slowly.
const CROWD: usize = 35;

async fn crowd(nodes: &Nodes) -> Vec<Client> {
    join_all((0..CROWD).map(|_| connect(nodes.urls()))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_is_served_in_order_and_leaves_no_key() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let mut guard = lock(&client).await;
    let mut waiters = Vec::new();
    for other in crowd(&nodes).await {
        // A ticket is as exact as the latest reading of the node's clock.
        other.status().await;
        waiters.push(waiter(&other, NAME));
        until_queued(&client, NAME, waiters.len()).await;
    }
    assert_eq!(nodes[0].cmd::<usize>(&["ZCARD", "redfence:queue:order:42"]), CROWD);
    // One that gives up far back is not waited for.
    waiters.remove(20).abort();
    until_queued(&client, NAME, CROWD - 1).await;
    for next in waiters {
        drop(guard);
        guard = served(next).await;
    }
    guard.release().await.unwrap();
    assert_eq!(nodes[0].lock_keys(), ["redfence:node"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_gets_a_name_that_a_whole_crowd_wants_together_with_its_own() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let _x = take(&client.mutex("x")).await;
    let _waiters: Vec<_> =
        crowd(&nodes).await.iter().map(|it| waiter_for_all(it, &["x", "y"])).collect();
    until_queued(&client, "y", CROWD).await;
    drop(take(&client.mutex("y")).await);
}

/// The holds are longer than a reservation, and so staggered that the two names are never free together.
#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_for_several_names_is_not_starved_by_long_holds() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let mut users = Vec::new();
    for name in ["x", "y"] {
        let mutex = other.mutex(name);
        let mut guard = take(&mutex).await;
        users.push(tokio::spawn(async move {
            loop {
                tokio::time::sleep(ms(2400)).await;
                drop(guard);
                guard = take(&mutex).await;
            }
        }));
        tokio::time::sleep(ms(1200)).await;
    }
    drop(take(&client.mutex_all(["x", "y"])).await);
    users.iter().for_each(|user| user.abort());
}

#[tokio::test]
async fn readers_who_arrive_together_cost_the_node_one_entry_and_end_one_by_one() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let lock = client.rwlock(NAME);
    let mut readers = try_join_all((0..20).map(|_| lock.read())).await.unwrap();
    assert!(record(&nodes[0], NAME).ends_with(" #"));

    let (first, last) = (readers.remove(0), readers.remove(0));
    let ended = first.lost();
    first.release().await.unwrap();
    assert_eq!(promptly(ended).await, redfence::LossReason::Released);
    drop(readers);
    assert!(last.is_held() && is_busy(&client, NAME).await);
    last.release().await.unwrap();
    assert!(!is_busy(&client, NAME).await);
}

#[tokio::test]
async fn a_reader_does_not_join_an_attempt_that_a_waiting_writer_came_after() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let (client, other) = (warmed_up(route.urls()).await, connect(nodes.urls()).await);
    route[0].cut_replies();
    let early = reader(&client, NAME);
    eventually("the node has granted", || nodes[0].get(NAME).is_some()).await;
    let writer = waiter(&other, NAME);
    until_queued(&other, NAME, 1).await;

    let lock = client.rwlock(NAME);
    let (late, ()) = tokio::join!(lock.read_timeout(ms(500)), async { route[0].heal() });
    assert!(late.is_err(), "it passed the writer");
    drop(served(early).await);
    drop(served(writer).await);
}

#[tokio::test]
async fn attempts_beyond_the_window_wait_in_the_client_and_are_never_told_busy() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(SECOND)).await;
    route[0].delay(ms(400));
    let large = |number| client.mutex_all((0..256).map(|name| format!("{number}:{name}")));
    let tries = (0..20).map(async |number| large(number).try_lock().await);
    let errors: Vec<_> = promptly(join_all(tries))
        .await
        .into_iter()
        .filter_map(|outcome| outcome.map(|guard| guard.expect("a free lock")).err())
        .collect();
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Unavailable), "{errors:?}");
    assert_says(errors.last().expect("some were not let in"), "ask for fewer locks at once");
}

#[tokio::test]
async fn a_waiter_asks_a_node_that_answers_too_late_ever_more_rarely() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(ms(100))).await;
    drop(lock(&client).await);
    until_free(&nodes, NAME).await;
    route[0].delay(ms(130));
    // Each attempt is granted too late, and given back. It sets the lock's key and the waiter's.
    let before = nodes[0].calls("set");
    let waiting = waiter(&client, NAME);
    tokio::time::sleep(3 * SECOND).await;
    let attempts = (nodes[0].calls("set") - before) / 2;
    // Without the back-off there would be one for each two round trips.
    assert!(attempts <= 8, "{attempts} attempts");
    route[0].delay(Duration::ZERO);
    drop(served(waiting).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_large_locks_costs_no_lock_that_is_held() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let held = take(&client.mutex(NAME).with_lease(Lease::renewing(3 * SECOND))).await;
    let large = |number| client.mutex_all((0..256).map(|name| format!("{number}:{name}")));
    let burst =
        (0..1000).map(large).map(|it| tokio::spawn(async move { it.lock().await.map(drop) }));
    assert!(try_join_all(burst).await.unwrap().iter().all(Result::is_ok));
    assert!(held.is_held());
}

#[tokio::test]
async fn attempts_that_are_not_polled_keep_no_room_from_the_others() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let orders = (0..2000).map(|number| client.mutex(format!("order:{number}")));
    let mut locked =
        stream::iter(orders).map(|it| async move { it.lock().await }).buffer_unordered(2000);
    let _first = promptly(locked.next()).await.unwrap().unwrap();
    let large = client.mutex_all((0..256).map(|name| format!("seat:{name}")));
    drop(promptly(large.lock()).await.unwrap());
}

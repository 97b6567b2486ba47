//! Locks on several names.

use crate::support::*;
use crate::worker;
use futures::future::join_all;
use harness::{Nodes, Port, this_test};
use redfence::{Client, ErrorKind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tokio::time::{sleep, timeout};

fn numbered(count: usize) -> impl Iterator<Item = String> + Clone {
    (0..count).map(|i| format!("n{i}"))
}

#[tokio::test]
async fn no_names_too_many_or_a_bad_one_are_refused_before_any_io() {
    let dead = Port::reserve();
    let client = Client::builder([dead.url()]).build().unwrap();
    for (names, cause) in [
        (vec![], "at least one name"),
        (numbered(257).collect(), "at most 256 names"),
        (vec!["fine".to_owned(), String::new()], "must not be empty"),
        (vec!["fine".to_owned(), "redfence:node".to_owned()], "reserved"),
    ] {
        for mutex in [client.mutex_all(&names), client.owner().mutex_all(&names)] {
            let error = promptly(mutex.lock()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_names_count_once() {
    let (nodes, client) = start().await;
    let guard =
        promptly(client.mutex_all(numbered(256).chain(numbered(256))).lock()).await.unwrap();
    for name in ["n0", "n99", "n255"] {
        assert!(client.mutex(name).try_lock().await.unwrap().is_none());
    }
    guard.release().await.unwrap();
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_busy_name_leaves_the_others_free() {
    let (_nodes, client) = start().await;
    let _holder = client.mutex("b").lock().await.unwrap();
    assert!(client.mutex_all(["a", "b", "c"]).try_lock().await.unwrap().is_none());
    assert!(client.mutex_all(["a", "c"]).try_lock().await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_that_name_the_same_locks_in_opposite_orders_both_finish() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let inside = AtomicUsize::new(0);
    let locks = [client.mutex_all(["x", "y"]), other.mutex_all(["y", "x"])];
    join_all(locks.iter().map(async |lock| {
        for _ in 0..50 {
            let _guard = promptly(lock.lock()).await.unwrap();
            assert_eq!(inside.fetch_add(1, SeqCst), 0);
            sleep(ms(1)).await;
            inside.fetch_sub(1, SeqCst);
        }
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn random_overlapping_sets_from_four_processes_never_deadlock_or_overlap() {
    worker::serve().await;
    let (nodes, _client) = start().await;
    let witness = tempfile::tempdir().unwrap();
    let mut workers = worker::hire(this_test!(), &nodes, 4);
    for seed in 0..12 {
        workers[seed % 4].send(&format!("churn {seed} {}", witness.path().display()));
    }
    for task in 0..12 {
        workers[task % 4].expect("churned");
    }
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_of_x_gets_the_free_y_though_a_waiter_for_both_came_earlier() {
    let (nodes, client) = start().await;
    for other in [connect(nodes.urls()).await, client.clone()] {
        let x = client.mutex("x").lock().await.unwrap();
        let both = waiter_for_all(&other, &["x", "y"]);
        until_queued(&client, "y", 1).await;
        let y = client.mutex("y").lock_timeout(ms(5000)).await.unwrap();

        // The waiter stepped aside and kept its ticket.
        let later = waiter(&client, "x");
        until_queued(&client, "x", 2).await;
        y.release().await.unwrap();
        drop(x);
        let both = served(both).await.token();
        assert!(served(later).await.token() > both);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tries_that_fail_do_not_renew_the_reservation_of_a_free_name() {
    let nodes = Nodes::of(3);
    let (client, route) = (connect(nodes.urls()).await, nodes.route());
    let other = connect(route.urls()).await;
    // The reservation begins, and so ends, at another time on each node.
    route[1].delay_each_way(ms(200), ms(0));
    route[2].delay_each_way(ms(400), ms(0));
    let _x = client.mutex("x").lock().await.unwrap();
    let _both = waiter_for_all(&other, &["x", "y"]);
    until_queued(&client, "y", 1).await;
    let tries = async {
        while client.mutex("y").try_lock().await.unwrap().is_none() {
            sleep(ms(5)).await;
        }
    };
    timeout(ms(5000), tries).await.expect("y stays reserved");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_for_two_names_gets_in_while_each_is_in_constant_use() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let streams = join_all(["x", "x", "y", "y"].map(async |name| {
        loop {
            let _guard = other.mutex(name).lock().await.unwrap();
            sleep(ms(if name == "x" { 17 } else { 29 })).await;
        }
    }));
    let visitor = async {
        for _ in 0..10 {
            sleep(ms(50)).await;
            assert!(promptly(client.mutex_all(["x", "y"]).lock()).await.unwrap().is_held());
        }
    };
    tokio::select! {
        _ = streams => {}
        () = visitor => {}
    }
}

/// Or each release of many names would bring a look from nearly every waiter.
#[tokio::test(flavor = "multi_thread")]
async fn a_release_of_several_names_lets_in_all_waiters_that_do_not_overlap() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let holder = take(&client.mutex_all(["x", "y", "z"])).await;
    let first = waiter_for_all(&client, &["y", "other"]);
    until_queued(&client, "y", 1).await;
    let second = waiter_for_all(&client, &["x", "y"]);
    until_queued(&client, "y", 2).await;
    let apart = waiter(&client, "z");
    until_queued(&client, "z", 1).await;

    holder.release().await.unwrap();
    let (first, _apart) = (served(first).await, served(apart).await);
    assert!(!second.is_finished());
    first.release().await.unwrap();
    drop(served(second).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_that_gives_up_wakes_none_that_another_name_keeps_out() {
    // The waiters must not poll, since a poll publishes too.
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let client = connect(nodes.urls()).await;
    let _holder = take(&client.mutex("held")).await;
    let mut waiters = Vec::new();
    for names in [&["held", "x", "y"][..], &["held", "y"], &["held", "x", "y", "z"]] {
        waiters.push(timers.host(|| waiter_for_all(&client, names)));
        until_queued(&client, "held", waiters.len()).await;
    }
    waiters[0].abort();
    until_queued(&client, "held", 2).await;
    assert_eq!(nodes[0].calls("publish"), 0);
}

#[tokio::test]
async fn a_waiter_reserves_its_other_names_only_when_it_meets_a_new_holder() {
    let nodes = Nodes::of(1);
    let (client, other) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let x = take(&client.mutex("x")).await;
    let both = waiter_for_all(&other, &["x", "y", "z"]);
    until_queued(&client, "y", 1).await;

    // One long hold of x does not keep y from others, however often they come.
    drop(take(&client.mutex("y")).await);
    for _ in 0..3 {
        sleep(ms(600)).await;
        client.mutex("y").try_lock().await.unwrap().unwrap().release().await.unwrap();
    }

    // Having waited that long and met a holder of z, it keeps x and y for itself.
    let z = take(&client.mutex("z")).await;
    x.release().await.unwrap();
    harness::eventually_async("y is reserved", async || is_busy(&client, "y").await).await;
    assert!(is_busy(&client, "x").await);
    drop(z);
    drop(served(both).await);
}

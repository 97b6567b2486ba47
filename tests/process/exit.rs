//! The last handle of a client waits a moment for its releases, so that an exit does not lose them.

use std::time::{Duration, Instant};

use harness::{Child, Nodes, PATIENCE, eventually_blocking, this_test};
use redfence::{Client, Guard, Lease};

use crate::support::*;
use crate::{initialised, multi_threaded, single_threaded};

const LONGEST_WAIT: Duration = ms(100);
const RUNS: usize = 4;

async fn holding(urls: &str, name: &str) -> (Guard, Client) {
    let client = ready(builder([urls]).lease(Lease::renewing(LONG))).await;
    (take(&client.mutex(name)).await, client)
}

/// Drops `handles` as the end of `main` would, and says whether the time ran out.
fn leave<T>(handles: T) -> ! {
    let start = Instant::now();
    drop(handles);
    let timed_out = start.elapsed() >= LONGEST_WAIT;
    println!("timed out: {timed_out}");
    std::process::exit(0)
}

/// Runs `program`, which is given the nodes and a name, several times. A loaded machine can use up
/// the wait, so it goes on until one run has not. Each such run must leave the lock free.
fn frees_its_lock(test: &str, program: impl FnOnce(&str, &str)) {
    if let Some(argument) = harness::child_argument() {
        let (urls, name) = argument.split_once(' ').unwrap();
        return program(urls, name);
    }
    let nodes = initialised(3);
    let route = nodes.route();
    // What the child has sent then arrives well after an exit that does not wait.
    route.iter().for_each(|link| link.delay_each_way(ms(8), Duration::ZERO));
    let (mut in_time, start) = (0, Instant::now());
    for run in 0.. {
        if run >= RUNS && in_time > 0 {
            break;
        }
        assert!(in_time > 0 || start.elapsed() < PATIENCE, "every run waited in vain");
        let name = format!("order:{run}");
        let mut child = Child::test(test, &format!("{} {name}", route.urls().join(",")));
        if child.expect("timed out: ") == "false" {
            assert!(holders(&nodes, &name) <= 1, "a quorum must be free");
            in_time += 1;
        }
    }
}

#[test]
fn a_blocking_program_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        let client = redfence::blocking::Client::builder([urls]).build().unwrap();
        let guard = client.mutex(name).lock().unwrap();
        leave((guard, client))
    });
}

#[test]
fn the_main_future_of_a_multi_threaded_runtime_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        multi_threaded(2).block_on(async { leave(holding(urls, name).await) })
    });
}

#[test]
fn the_main_future_of_a_single_threaded_runtime_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        single_threaded().block_on(async { leave(holding(urls, name).await) })
    });
}

#[test]
fn a_task_on_the_only_worker_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        let runtime = multi_threaded(1);
        let handles = runtime.block_on(holding(urls, name));
        runtime.block_on(runtime.spawn(async { leave(handles) })).unwrap()
    });
}

#[test]
fn a_task_that_is_dropped_with_its_runtime_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        let runtime = multi_threaded(2);
        let handles = runtime.block_on(holding(urls, name));
        runtime.spawn(async move {
            std::future::pending::<()>().await;
            drop(handles);
        });
        leave(runtime)
    });
}

#[test]
fn a_guard_beside_an_idle_runtime_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        let runtime = single_threaded();
        leave(runtime.block_on(holding(urls, name)))
    });
}

#[test]
fn a_guard_that_outlives_its_runtime_frees_its_lock() {
    frees_its_lock(this_test!(), |urls, name| {
        let handles = single_threaded().block_on(holding(urls, name));
        leave(handles)
    });
}

/// A new connection to these nodes would take several times the wait.
#[test]
fn a_single_threaded_program_frees_its_lock_on_distant_nodes() {
    if let Some(urls) = harness::child_argument() {
        return single_threaded().block_on(async { leave(holding(&urls, NAME).await) });
    }
    let nodes = Nodes::of(1);
    let route = nodes.route();
    route[0].delay(LONGEST_WAIT);
    Child::test(this_test!(), &route.urls().join(",")).expect("timed out: ");
    eventually_blocking("the lock is free", || holders(&nodes, NAME) == 0);
}

/// The client runs on this test's one thread, so in the end only its drop can send anything.
#[tokio::test]
async fn the_last_handle_gives_back_what_a_cancelled_attempt_was_granted() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    let mutex = client.mutex(NAME).with_lease(Lease::renewing(LONG));
    route[0].cut_replies();
    tokio::select! {
        _ = mutex.lock() => panic!("it ended with no replies"),
        () = until_held(&nodes, NAME) => {}
    }
    drop((mutex, client));
    eventually_blocking("the lock is free", || holders(&nodes, NAME) == 0);
}

/// The same for its place in the queue, which would hold up the next waiter until it lapsed.
#[tokio::test]
async fn the_last_handle_takes_a_cancelled_waiter_out_of_the_queue() {
    let nodes = Nodes::of(1);
    let (client, other) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let (mutex, _held) = (client.mutex(NAME), lock(&other).await);
    tokio::select! {
        _ = mutex.lock() => panic!("it ended while the lock was held"),
        // On the waiter's own connection, so that no attempt is out afterwards.
        () = until_queued(&client, NAME, 1) => {}
    }
    let queue = format!("redfence:queue:{NAME}");
    assert!(nodes[0].keys().contains(&queue));
    let removed = nodes[0].calls("zrem");
    drop((mutex, client));
    eventually_blocking("it is removed, and does not just lapse", || {
        nodes[0].calls("zrem") > removed && !nodes[0].keys().contains(&queue)
    });
}

/// Two batches await their replies, so the rollbacks wait for the room that a stopped client gets.
#[tokio::test]
async fn the_last_handle_sends_rollbacks_that_waited_for_room() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    route[0].cut_replies();
    let mut attempts = Vec::new();
    for name in [NAME, "other"] {
        attempts.push(waiter(&client, name));
        until_held(&nodes, name).await;
    }
    for attempt in attempts {
        attempt.abort();
        attempt.await.unwrap_err();
    }
    // Lets the session see them and go to sleep.
    tokio::time::sleep(ms(20)).await;
    drop(client);
    eventually_blocking("the lock is free", || holders(&nodes, NAME) == 0);
}

#[tokio::test]
async fn nodes_that_hang_do_not_hold_up_the_last_handle() {
    let nodes = Nodes::of(1);
    let handles = holding(&nodes[0].url(), NAME).await;
    nodes[0].pause();
    let start = Instant::now();
    drop(handles);
    assert!((LONGEST_WAIT..PATIENCE).contains(&start.elapsed()));
    nodes[0].resume();
    until_clean(&nodes).await;
}

/// The client runs on this test's one thread, so only its drop can send anything.
#[tokio::test]
async fn a_client_whose_releases_are_confirmed_does_nothing_in_its_drop() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let (guard, client) = holding(&route[0].url(), NAME).await;
    drop(guard);
    catch_up(&client, &nodes).await;
    let traffic = || (route[0].commands(), route[0].connections());
    let before = traffic();
    drop(client);
    assert_eq!(traffic(), before);
}

//! A waiter is woken by a release, and gets the lock even where nothing wakes it.
//!
//! A waiter on [`StoppedTimers`] never polls, so only a wake-up can serve it. Those tests have one
//! node, since a vote that several nodes split is retried after a pause.

use crate::support::*;
use crate::worker;
use harness::{Nodes, PATIENCE, Spec, eventually, this_test};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

#[tokio::test(flavor = "multi_thread")]
async fn a_release_wakes_the_next_waiter() {
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let (client, other) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    for shared in [false, true] {
        let lock = client.rwlock("job");
        let holder = if shared { lock.read().await } else { lock.write().await };
        let next = timers.host(|| waiter(&other, "job"));
        until_queued(&client, "job", 1).await;
        drop(holder.unwrap());
        served(next).await.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_wakes_all_the_readers_at_the_head() {
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let client = connect(nodes.urls()).await;
    let others = [connect(nodes.urls()).await, connect(nodes.urls()).await];
    let holder = client.mutex("job").lock().await.unwrap();
    let readers: Vec<_> = (0..6).map(|i| timers.host(|| reader(&others[i % 2], "job"))).collect();
    until_queued(&client, "job", 2).await;
    drop(holder);
    let guards = futures::future::join_all(readers.into_iter().map(served)).await;
    assert!(guards.iter().all(|guard| guard.is_held()));
}

#[tokio::test(flavor = "multi_thread")]
async fn permits_that_are_released_together_wake_one_waiter_each() {
    const PERMITS: u32 = 24;
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let (client, route) = (connect(nodes.urls()).await, nodes.route());
    let (mut holders, mut others) = (Vec::new(), Vec::new());
    for _ in 0..PERMITS {
        holders.push(client.semaphore("job", PERMITS).acquire().await.unwrap());
        others.push(warmed_up(route.urls()).await.semaphore("job", PERMITS));
    }
    let wait = |other: redfence::Semaphore| tokio::spawn(async move { other.acquire().await });
    let waiters: Vec<_> = others.into_iter().map(|other| timers.host(|| wait(other))).collect();
    until_queued(&client, "job", waiters.len()).await;
    // No waiter may take its permit before the last is released.
    route[0].cut_replies();
    for released in futures::future::join_all(holders.into_iter().map(|it| it.release())).await {
        released.unwrap();
    }
    route[0].heal();
    let guards = futures::future::join_all(waiters.into_iter().map(served)).await;
    assert!(guards.iter().all(|guard| guard.is_held()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_writer_wakes_the_readers_behind_it() {
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let client = connect(nodes.urls()).await;
    let (one, other) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let _holder = client.rwlock("job").read().await.unwrap();
    let writer = waiter(&one, "job");
    until_queued(&client, "job", 1).await;
    let next = timers.host(|| reader(&other, "job"));
    until_queued(&client, "job", 2).await;
    writer.abort();
    assert!(served(next).await.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_overtakes_the_refusal_does_not_leave_the_waiter_asleep() {
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let (client, route) = (connect(nodes.urls()).await, nodes.route());
    let other = warmed_up(route.urls()).await;
    // The first refusal comes before the waiter has a place, and the others after.
    for has_place in [false, true] {
        let holder = client.mutex("job").lock().await.unwrap();
        let mut next = None;
        if has_place {
            next = Some(timers.host(|| waiter(&other, "job")));
            until_queued(&client, "job", 1).await;
            other.inspect("job").await.unwrap();
        }
        let refusals = nodes[0].calls("mget");
        route[0].cut_replies();
        let next = next.unwrap_or_else(|| timers.host(|| waiter(&other, "job")));
        eventually("the waiter looks, and is refused", || {
            timers.skip(SECOND);
            nodes[0].calls("mget") > refusals
        })
        .await;
        holder.release().await.unwrap();
        route[0].heal();
        served(next).await.release().await.unwrap();
    }
}

/// So no release can fall between a refusal and the subscription.
#[tokio::test(flavor = "multi_thread")]
async fn a_new_client_subscribes_before_its_first_attempt() {
    let (nodes, timers) = (Nodes::of(1), StoppedTimers::new());
    let holder = take(&connect(nodes.urls()).await.mutex("job")).await;
    let mut monitor = TcpStream::connect(nodes[0].address()).unwrap();
    monitor.set_read_timeout(Some(PATIENCE)).unwrap();
    monitor.write_all(b"MONITOR\r\n").unwrap();
    let mut commands = BufReader::new(monitor).lines().map(Result::unwrap);
    assert_eq!(commands.next().unwrap(), "+OK");

    let newcomer = client(nodes.urls());
    let next = timers.host(|| waiter(&newcomer, "job"));
    let earlier: Vec<_> = commands.take_while(|line| !line.contains(r#""job""#)).collect();
    assert!(earlier.iter().any(|line| line.contains(r#""SUBSCRIBE""#)), "{earlier:#?}");
    holder.release().await.unwrap();
    assert!(served(next).await.is_held());
}

/// Tickets follow each client's estimate of the nodes' time, which such a step moves.
#[tokio::test(flavor = "multi_thread")]
async fn a_step_of_the_clock_that_only_the_first_waiter_has_seen_loses_no_wake_up() {
    let (nodes, timers) = (Nodes::with([Spec::new().movable_clock()]), StoppedTimers::new());
    let client = connect(nodes.urls()).await;
    let (one, other) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let holder = client.mutex("job").lock().await.unwrap();
    let first = timers.host(|| waiter(&one, "job"));
    until_queued(&client, "job", 1).await;
    let second = timers.host(|| waiter(&other, "job"));
    until_queued(&client, "job", 2).await;
    nodes[0].set_clock_offset_ms(500);
    one.inspect("job").await.unwrap();
    drop(holder);
    tokio::join!(async { drop(served(first).await) }, async { drop(served(second).await) });
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_are_served_in_order_where_channels_are_denied() {
    for denial in ["-publish", "resetchannels"] {
        let nodes = Nodes::of(3);
        nodes.iter().for_each(|node| node.run(&["ACL", "SETUSER", "default", denial]));
        let client = connect(nodes.urls()).await;
        let (one, other) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
        let holder = client.mutex("job").lock().await.unwrap();
        let first = waiter(&one, "job");
        until_queued(&client, "job", 1).await;
        let second = reader(&other, "job");
        until_queued(&client, "job", 2).await;
        holder.release().await.unwrap();
        let first = served(first).await.token();
        assert!(served(second).await.token() > first);
        assert_eq!(nodes[0].calls("publish"), 0, "{denial} denied nothing");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_gets_the_lock_after_a_foreign_holder() {
    let (nodes, client) = start().await;
    let foreign = rslock::LockManager::new(nodes.urls());
    let theirs = foreign.lock("rslock", Duration::from_secs(60)).await.unwrap();
    for node in nodes.iter() {
        node.run(&["HSET", "hash", "field", "1"]);
        node.run(&["SET", "expiring", "theirs", "PX", "1500"]);
    }
    let (first, second) = (waiter(&client, "rslock"), reader(&client, "hash"));
    let third = waiter(&client, "expiring");
    until_queued(&client, "rslock", 1).await;
    until_queued(&client, "hash", 1).await;
    assert!(!first.is_finished() && !second.is_finished());
    foreign.unlock(&theirs).await;
    nodes.iter().for_each(|node| node.run(&["DEL", "hash"]));
    for waiter in [first, second, third] {
        assert!(served(waiter).await.is_held());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_gets_the_lock_when_a_killed_holder_expires() {
    worker::serve().await;
    let (nodes, client) = start().await;
    let mut worker = worker::hire(this_test!(), &nodes, 1).remove(0);
    worker.send("write job 2000");
    worker.expect("holding");
    let next = waiter(&client, "job");
    until_queued(&client, "job", 1).await;
    worker.kill();
    assert!(served(next).await.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_gets_the_lock_after_its_connections_broke() {
    let (nodes, client) = start().await;
    let route = nodes.route();
    let other = connect(route.urls()).await;
    let holder = client.mutex("job").lock().await.unwrap();
    let next = waiter(&other, "job");
    until_queued(&client, "job", 1).await;
    route.iter().for_each(|link| link.cut());
    holder.release().await.unwrap();
    route.iter().for_each(|link| link.disconnect());
    route.iter().for_each(|link| link.heal());
    assert!(served(next).await.is_held());
}

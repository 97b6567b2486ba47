//! A thousand waiters that die or stop together.
//!
//! This test has a target to itself, so that no other runs beside it. The node needs a good part of
//! a core to keep all their places, each of which lapses if its refresh is a second late.

#[path = "support/mod.rs"]
mod support;

use harness::{Child, Nodes, this_test};
use std::time::{Duration, Instant};
use support::*;

const PROCESSES: usize = 4;
const CLIENTS_IN_EACH: usize = 250;
/// A take stands for half a second, and the last one may still be on its way.
const LONGEST_STAND: Duration = ms(800);

/// Connects its clients one by one, and has them all wait once a line comes on stdin.
async fn be_part_of_the_crowd(url: &str) {
    let mut clients = Vec::new();
    for _ in 0..CLIENTS_IN_EACH {
        let client = client([url]);
        drop(take(&client.mutex(format!("warm-up:{}", std::process::id()))).await);
        clients.push(client);
        // The parent gives up on silence, and not on a slow machine.
        println!("joined");
    }
    println!("gathered");
    for _ in std::io::stdin().lines() {
        clients.iter().for_each(|client| drop(waiter(client, NAME)));
    }
    std::process::exit(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_hundred_killed_and_five_hundred_stopped_waiters_delay_a_live_one_by_five_seconds() {
    if let Some(url) = harness::child_argument() {
        return be_part_of_the_crowd(&url).await;
    }
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let holder = lock(&client).await;
    let mut crowd = [(); PROCESSES].map(|()| Child::test(this_test!(), &nodes[0].url()));
    crowd.iter_mut().for_each(|part| drop(part.expect("gathered")));
    crowd.iter_mut().for_each(|part| part.send("wait"));
    until_queued(&client, NAME, PROCESSES * CLIENTS_IN_EACH).await;
    let live = waiter(&client, NAME);
    until_queued(&client, NAME, PROCESSES * CLIENTS_IN_EACH + 1).await;
    let (killed, stopped) = crowd.split_at_mut(PROCESSES / 2);
    stopped.iter().for_each(|part| part.stop());
    // A take stands from when the node runs it, so let the node catch up.
    client.status().await;
    // A waiter that stops while its take stands may be granted the lock, and is then a frozen holder.
    tokio::time::sleep(LONGEST_STAND).await;
    killed.iter_mut().for_each(|part| part.kill());
    client.inspect(NAME).await.unwrap();

    let start = Instant::now();
    drop(holder);
    let guard = served(live).await;
    assert!(start.elapsed() <= 5 * SECOND, "delayed by {:?}", start.elapsed());
    drop(guard);
    until_clean(&nodes).await;
}

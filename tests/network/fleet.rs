//! Many clients that lose one node together.

use crate::proxy::Proxy;
use crate::support::*;
use harness::{Nodes, eventually};
use redfence::{Client, Lease};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The longest that the runtime has kept a task waiting, until `stop`.
async fn longest_stall(mut stop: tokio::sync::oneshot::Receiver<()>) -> Duration {
    let (mut longest, mut last) = (Duration::ZERO, Instant::now());
    while stop.try_recv().is_err() {
        tokio::time::sleep(ms(1)).await;
        longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
    }
    longest
}

/// Set `REDFENCE_TEST_FLEET` for more clients, and see the figures with `--nocapture`.
#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_comes_back_to_a_node_spread_out_and_once_each() {
    let size = std::env::var("REDFENCE_TEST_FLEET").map_or(60, |size| size.parse().unwrap());
    let nodes = Nodes::of(3);
    let greetings = Arc::new(Mutex::new(Vec::new()));
    let log = greetings.clone();
    let proxy = Proxy::to(&nodes[0], move |_, words| {
        if words[0] == "HELLO" {
            log.lock().unwrap().push(Instant::now());
        }
    })
    .await;
    let urls = [proxy.port.url(), nodes[1].url(), nodes[2].url()];
    let mut fleet = Vec::new();
    for _ in 0..size {
        fleet.push(ready(Client::builder(&urls)).await);
    }
    let guard = take(&fleet[0].mutex(NAME).with_lease(Lease::renewing(SECOND * 3))).await;
    stays_held(&guard, SECOND).await;

    // As after a restart behind a proxy: all are cut off at once, and the node is there at once.
    let (before, subscribed) = (greetings.lock().unwrap().len(), nodes[0].calls("subscribe"));
    let busy = || ["sys", "user"].map(|it| nodes[0].info(&format!("used_cpu_{it}")).unwrap());
    let busy = || busy().iter().map(|seconds| seconds.parse::<f64>().unwrap()).sum::<f64>();
    let busy_before = busy();
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let stall = tokio::spawn(longest_stall(stopped));
    nodes[0].run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("all are back", || nodes[0].calls("subscribe") >= subscribed + size).await;
    stop.send(()).unwrap();

    let times = greetings.lock().unwrap().split_off(before);
    let (count, spread) = (times.len() as u64, times[times.len() - 1] - times[0]);
    let cost = busy() - busy_before;
    println!(
        "{size} clients: {count} handshakes over {spread:?}, for {cost:.3}s of the node's CPU"
    );
    // Clients whose pauses end while the runtime stands still all come when it goes on.
    assert!(spread + stall.await.unwrap() >= ms(100), "all came within {spread:?}");
    assert!(count < 2 * size, "{count} handshakes");
    assert!(guard.is_held());
}

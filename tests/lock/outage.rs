//! Nodes that are dead, hung or slow.

use harness::{Nodes, Port, Silent, eventually};
use redfence::{Client, ErrorKind, Lease};

use crate::support::*;

/// The client's node time-out is longer than the test's patience, so waiting once for a failed node fails this.
async fn assert_unhindered(client: &Client, healthy: &[harness::Node]) {
    promptly(async {
        for _ in 0..20 {
            let guard = take(&client.mutex(NAME)).await;
            assert!(is_busy(client, NAME).await);
            guard.extend(LONG).await.unwrap();
            guard.release().await.unwrap();
        }
        // Each renewal needs every healthy node, so it starts early.
        let lease = Lease::renewing(SECOND).renew_every(ms(100));
        stays_held(&hold(client, lease, healthy).await, SECOND * 2).await;
    })
    .await;
    until_clean(healthy).await;
}

#[tokio::test]
async fn two_nodes_that_die_or_hang_hold_nobody_up() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    nodes[0].kill();
    nodes[1].pause();
    assert_unhindered(&client, &nodes[2..]).await;
}

/// As fast as before: no step waits for a timer or for the failed nodes, and none takes a second round.
#[tokio::test]
async fn beside_a_dead_and_a_hung_node_each_step_is_one_round_trip_and_no_pause() {
    const CYCLES: u64 = 40;
    let (nodes, timers) = (Nodes::start(), StoppedTimers::new());
    let route = nodes.route();
    let urls = route.urls();
    let client = timers.host(|| {
        tokio::spawn(async {
            let client = ready_at_once(builder(urls)).await;
            // Only a client's first lock waits for more than a quorum.
            lock(&client).await.release().await.unwrap();
            client
        })
    });
    let mutex = promptly(client).await.unwrap().mutex(NAME);
    until_clean(&nodes).await;
    nodes[0].kill();
    nodes[1].pause();

    let before = route[2].commands();
    let cycles = async move {
        for _ in 0..CYCLES {
            let guard = take(&mutex).await;
            guard.extend(LONG).await.unwrap();
            guard.release().await.unwrap();
        }
        mutex
    };
    let _mutex = promptly(timers.host(|| tokio::spawn(cycles))).await.unwrap();
    // The rest is for probes: two commands every five seconds.
    let sent = route[2].commands() - before;
    assert!((3 * CYCLES..=3 * CYCLES + 12).contains(&sent), "{sent} commands");
}

#[tokio::test]
async fn a_client_starts_with_one_node_dead_and_one_silent() {
    let nodes = Nodes::start();
    connect(nodes.urls()).await;
    let (dead, silent) = (Port::reserve(), Silent::start());
    let urls = [&[dead.url(), silent.url()], &nodes.urls()[2..]].concat();
    assert_unhindered(&builder(urls).build().unwrap(), &nodes[2..]).await;
}

#[tokio::test]
async fn three_nodes_down_is_unavailable_names_them_and_leaves_no_key() {
    let nodes = Nodes::start();
    let client = ready(builder(nodes.urls()).node_timeout(SECOND)).await;
    nodes[0].kill();
    nodes[1].kill();
    take(&client.mutex(NAME)).await.release().await.unwrap();
    nodes[2].kill();

    let mutex = client.mutex(NAME);
    for error in [
        promptly(mutex.try_lock()).await.unwrap_err(),
        promptly(mutex.lock_timeout(SECOND)).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        let text = error.to_string();
        assert!(
            text.contains(NAME) && nodes[..3].iter().all(|node| text.contains(&node.address())),
            "{text}"
        );
    }
    until_clean(&nodes[3..]).await;
}

#[tokio::test]
async fn a_held_lock_without_a_quorum_is_unavailable_not_busy() {
    let nodes = Nodes::start();
    let holder = connect(nodes.urls()).await;
    let other = ready(builder(nodes.urls()).node_timeout(SECOND)).await;
    let _guard = hold(&holder, Lease::fixed(LONG), &nodes).await;
    nodes[..3].iter().for_each(|node| node.pause());
    assert_eq!(
        promptly(other.mutex(NAME).try_lock()).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[tokio::test]
async fn an_attempt_that_times_out_is_released_on_the_silent_nodes_too() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    route[..3].iter().for_each(|link| link.cut_replies());
    let mutex = client.mutex(NAME);
    let (result, ()) = tokio::join!(mutex.lock_timeout(SECOND), until_held(&nodes[..3], NAME));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Unavailable);
    route.iter().for_each(|link| link.heal());
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_grant_whose_reply_died_with_the_connection_is_released_on_the_next() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    route[0].cut_replies();
    hold(&client, Lease::fixed(LONG), &nodes).await.release().await.unwrap();
    route[0].disconnect();
    route[0].heal();
    until_clean(&nodes).await;
}

#[tokio::test]
async fn lock_waits_through_an_outage() {
    let nodes = Nodes::start();
    let client =
        ready(builder(nodes.urls()).node_timeout(ms(500)).lease(Lease::renewing(SECOND * 2))).await;
    nodes.iter().for_each(|node| node.pause());
    let mutex = client.mutex(NAME);
    let mut waiting = Box::pin(mutex.lock());
    assert!(tokio::time::timeout(SECOND * 2, &mut waiting).await.is_err());
    nodes.iter().for_each(|node| node.resume());
    assert!(promptly(waiting).await.unwrap().is_held());
}

#[tokio::test]
async fn a_hung_connection_is_noticed_and_replaced() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(SECOND)).await;
    let opened = route[0].connections();
    route[0].cut();
    drop(take(&client.mutex(NAME)).await);
    eventually("the client dials again", || route[0].connections() > opened).await;
}

#[tokio::test]
async fn a_dead_node_is_dialled_with_backoff() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    nodes[0].kill();
    let (start, opened) = (std::time::Instant::now(), route[0].connections());
    while route[0].connections() < opened + 3 || start.elapsed() < SECOND * 2 {
        assert!(start.elapsed() < harness::PATIENCE, "the client has stopped dialling");
        take(&client.mutex(NAME)).await.release().await.unwrap();
        tokio::time::sleep(ms(5)).await;
    }
    assert!(
        route[0].connections() - opened < 30,
        "{} connections",
        route[0].connections() - opened
    );
}

//! A node that has dropped its scripts runs the returned ops in the order in which they were sent,
//! and none of the releases among them is lost.

use std::pin::pin;

use harness::{Link, Node, Nodes, eventually};
use redfence::Guard;
use redfence::NodeState::{Quarantined, Serving};

use crate::support::*;

#[tokio::test]
async fn a_take_does_not_overtake_the_release_before_it() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = connect(route.urls()).await;
    // Within a batch, the release of a single name would go first anyway.
    let mutex = client.mutex_all([NAME, "stock"]);
    have_release_returned(take(&mutex).await, &nodes[0], &route[0]).await;

    let both_returned = || nodes[0].info("errorstat_NOSCRIPT").as_deref() == Some("count=2");
    let mut again = pin!(mutex.try_lock());
    tokio::select! {
        result = &mut again => panic!("{result:?} with no replies"),
        () = eventually("the take is returned too", both_returned) => {}
    }
    route[0].heal();
    // Blocks the runtime, so that the client finds both errors at once.
    std::thread::sleep(ms(100));
    assert!(promptly(again).await.unwrap().is_some(), "its own released lock was in the way");
}

#[tokio::test]
async fn a_returned_release_outlasts_its_connection() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = connect(route.urls()).await;
    let (first, second) = (take(&client.mutex(NAME)).await, take(&client.mutex("stock")).await);
    have_release_returned(first, &nodes[0], &route[0]).await;

    route[0].cut();
    let sent = route[0].commands();
    drop(second);
    eventually("a second batch is out", || route[0].commands() > sent).await;
    // Closed by the node, so that the client reads the error before the end of the stream.
    nodes[0].run(&["CLIENT", "KILL", "USER", "default"]);
    route[0].heal();
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_returned_release_is_written_behind_a_batch_that_hangs() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(3 * SECOND)).await;
    let (first, second) = (take(&client.mutex(NAME)).await, take(&client.mutex("stock")).await);
    have_release_returned(first, &nodes[0], &route[0]).await;

    nodes[0].pause();
    let sent = route[0].commands();
    // The second release ends when the client gives the node up as hung.
    let _ = tokio::join!(promptly(second.release()), async {
        eventually("a second batch is out", || route[0].commands() > sent).await;
        route[0].heal();
    });
    // With no more replies, the release cannot come over a new connection.
    route[0].cut_replies();
    nodes[0].resume();
    eventually("the first lock is free", || nodes[0].get(NAME).is_none()).await;
}

#[tokio::test]
async fn shutdown_waits_for_a_returned_release_though_a_later_batch_ran() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let (client, other) = (connect(route.urls()).await, connect(nodes.urls()).await);
    have_release_returned(take(&client.mutex(NAME)).await, &nodes[0], &route[0]).await;
    let _loads_the_script = take(&other.mutex("stock")).await;

    let calls = nodes[0].calls("evalsha");
    let mut shutdown = pin!(client.shutdown());
    tokio::select! {
        () = &mut shutdown => panic!("it ended with no replies"),
        () = eventually("a later batch ran", || nodes[0].calls("evalsha") > calls) => {}
    }
    nodes[0].pause();
    route[0].heal();
    assert!(tokio::time::timeout(ms(300), &mut shutdown).await.is_err(), "the lock is still held");
    nodes[0].resume();
    promptly(shutdown).await;
    assert_eq!(nodes[0].get(NAME), None);
}

/// A fleet that starts together would otherwise keep its nodes busy with reading them.
#[tokio::test]
async fn a_new_client_does_not_send_the_scripts_to_a_node_that_has_them() {
    let nodes = Nodes::of(1);
    connect(nodes.urls()).await;
    nodes[0].run(&["SCRIPT", "FLUSH"]);
    let received = || nodes[0].info("total_net_input_bytes").unwrap().parse::<u64>().unwrap();
    let first_lock = async || {
        let before = received();
        lock(&client(nodes.urls())).await.release().await.unwrap();
        received() - before
    };
    let (first, second) = (first_lock().await, first_lock().await);
    assert!(second < first / 10, "{second} bytes after {first}");
}

/// They all connect during its quarantine, and send their first batches only at its end.
#[tokio::test]
async fn clients_do_not_each_send_the_scripts_to_a_node_that_has_restarted() {
    let received_from = async |size| {
        let (nodes, mut fleet) = (Nodes::of(1), Vec::new());
        for route in std::iter::repeat_with(|| nodes.route()).take(size) {
            let client = ready(builder(route.urls()).max_ttl(SHORT)).await;
            lock(&client).await.release().await.unwrap();
            route[0].cut();
            fleet.push((client, route));
        }
        nodes[0].restart_empty();
        for (client, route) in &fleet {
            route[0].disconnect();
            route[0].heal();
            // On a slow machine the quarantine can end before the last client is back.
            let is_back = async || matches!(states(client).await[..], [Quarantined | Serving]);
            harness::eventually_async("the client is back", is_back).await;
        }
        for (client, _) in &fleet {
            lock(client).await.release().await.unwrap();
        }
        nodes[0].info("total_net_input_bytes").unwrap().parse::<u64>().unwrap()
    };
    let (one, five) = tokio::join!(received_from(1), received_from(5));
    assert!(five < 3 * one, "{five} bytes from five clients, and {one} from one");
}

/// Has the node return the release of `guard`, and leaves that error held in `link`.
async fn have_release_returned(guard: Guard, node: &Node, link: &Link) {
    node.run(&["SCRIPT", "FLUSH"]);
    node.run(&["CONFIG", "RESETSTAT"]);
    link.cut_replies();
    drop(guard);
    eventually("the node lacks the script", || node.info("errorstat_NOSCRIPT").is_some()).await;
}

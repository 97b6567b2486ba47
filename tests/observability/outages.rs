//! What is said of nodes that sit out, of a wrong list of nodes, and of a wait that cannot end.

use harness::{Nodes, eventually};
use redfence::Client;
use tokio::time::sleep;
use tracing::Level;

use crate::recording::{Log, Metrics};
use crate::settled;
use crate::support::*;

#[tokio::test]
async fn a_gauge_counts_each_clients_nodes_in_quarantine_until_they_serve_or_it_ends() {
    let (nodes, metrics, _log) = (Nodes::start(), Metrics::default(), Log::capture(Level::INFO));
    let _recording = metrics::set_default_local_recorder(&metrics);
    let count = || metrics.sum("redfence_nodes_in_quarantine");
    let (staying, leaving) = (settled(nodes.urls()).await, settled(nodes.urls()).await);
    assert_eq!(count(), 0.0);

    nodes[..2].iter().for_each(|node| node.flush());
    tokio::join!(staying.status(), leaving.status());
    eventually("both clients count both nodes", || count() == 4.0).await;
    leaving.shutdown().await;
    drop(leaving);
    eventually("one client counts them", || count() == 2.0).await;
    until_settled(&staying).await;
    assert_eq!(count(), 0.0);
}

#[tokio::test]
async fn a_list_that_differs_from_the_stored_one_is_one_warning_and_a_gauge() {
    let (nodes, metrics) = (Nodes::of(3), Metrics::default());
    let (log, _capturing) = Log::capture(Level::WARN);
    let _recording = metrics::set_default_local_recorder(&metrics);
    let differing = || metrics.sum("redfence_other_views");
    let _fleet = connect(nodes.urls()).await;
    assert_eq!(differing(), 0.0);

    log.clear();
    let stray = client(&nodes.urls()[..2]);
    for _ in 0..3 {
        lock(&stray).await.release().await.unwrap();
    }
    let lines = log.lines("");
    assert!(lines.len() == 1 && lines[0].contains(&nodes[2].address()), "{lines:#?}");
    assert_eq!(differing(), 1.0);
    drop(stray);
    eventually("the client that has ended is not counted", || differing() == 0.0).await;
}

#[tokio::test]
async fn a_hopeless_wait_is_logged_once_and_again_when_its_cause_changes() {
    let nodes = Nodes::of(1);
    let (log, _capturing) = Log::capture(Level::WARN);
    connect(nodes.urls()).await;
    nodes[0].kill();
    let client = Client::builder(nodes.urls()).build().unwrap();
    let _waiting = [NAME, NAME, "other"].map(|name| waiter(&client, name));
    let said = || log.lines("cannot get the lock");

    for (count, cause) in [(1, "refused the connection"), (2, "quarantine")] {
        eventually(cause, || said().iter().any(|line| line.contains(cause))).await;
        // The callers try again several times meanwhile.
        sleep(2 * SECOND).await;
        assert_eq!(said().len(), count, "{:#?}", said());
        assert_says(&said()[count - 1], nodes[0].address().as_str());
        nodes[0].restart_empty();
    }
}

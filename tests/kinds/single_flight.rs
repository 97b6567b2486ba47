//! One caller computes what many are missing.

use crate::support::*;
use futures::future::join_all;
use harness::Nodes;
use redfence::{Client, Error};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Has 50 callers in each client ask for a value whose first `failures` computations fail.
/// Returns how many got it, and how often it was computed.
async fn stampede(clients: &[Client], failures: usize) -> (usize, usize) {
    let (cache, runs) = (OnceLock::new(), AtomicUsize::new(0));
    let ask = async |client: &Client| {
        let lookup = async || Ok::<_, Option<Error>>(cache.get().copied());
        let compute = async |_: &_| {
            let fails = runs.fetch_add(1, SeqCst) < failures;
            tokio::time::sleep(ms(200)).await;
            if fails { Err(None) } else { Ok(*cache.get_or_init(|| 42)) }
        };
        client.single_flight(NAME, lookup, compute).await
    };
    let answers = promptly(join_all(clients.iter().flat_map(|it| [it; 50]).map(ask))).await;
    (answers.iter().filter(|it| matches!(it, Ok(42))).count(), runs.into_inner())
}

#[tokio::test]
async fn a_fleet_computes_a_missing_value_once() {
    let nodes = Nodes::of(3);
    let mut clients = Vec::new();
    for _ in 0..4 {
        clients.push(connect(nodes.urls()).await);
    }
    assert_eq!(stampede(&clients, 0).await, (200, 1));
    assert_eq!(
        stampede(&clients, 2).await,
        (198, 3),
        "another caller takes over from one that fails"
    );
    until_clean(&nodes).await;
}

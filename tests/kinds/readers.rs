//! Readers and writers.

use crate::support::*;
use crate::worker;
use futures::future::join_all;
use harness::{Nodes, eventually, this_test};
use redfence::{Client, Lease, LossReason};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tokio::time::sleep;

#[tokio::test(flavor = "multi_thread")]
async fn readers_share_a_name_until_the_last_one_leaves() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let first = client.rwlock("doc").try_read().await.unwrap().unwrap();
    let second = other.rwlock("doc").try_read().await.unwrap().unwrap();
    first.release().await.unwrap();
    assert!(client.rwlock("doc").try_write().await.unwrap().is_none());
    let foreign = rslock::LockManager::new(nodes.urls());
    assert!(foreign.lock("doc", ms(1000)).await.is_err());
    second.release().await.unwrap();
    assert!(other.rwlock("doc").try_write().await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_comes_after_a_waiting_writer_goes_after_it() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let first_writer = client.rwlock("doc").write().await.unwrap();
    let early = reader(&client, "doc");
    until_queued(&client, "doc", 1).await;
    let writer = waiter(&other, "doc");
    until_queued(&client, "doc", 2).await;
    sleep(ms(100)).await;
    // These share a line with the early reader, and must not slip in with it.
    let late: Vec<_> = (0..5).map(|_| reader(&client, "doc")).collect();
    sleep(ms(100)).await;

    let mut tokens = vec![first_writer.token()];
    drop(first_writer);
    let early = served(early).await;
    assert!(client.rwlock("doc").try_read().await.unwrap().is_none());
    tokens.push(early.token());
    drop(early);
    tokens.push(served(writer).await.token());
    let late = join_all(late.into_iter().map(served)).await;
    tokens.extend(late.iter().map(|guard| guard.token()).min());
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

/// Six tasks of one mode keep the lock busy without a gap, while one of the other gets in ten times.
/// It needs a runtime with one thread, so that no stall holds up the visitor's client alone.
async fn assert_gets_in_against_a_stream(nodes: &Nodes, client: &Client, of_readers: bool) {
    let clients = [client.clone(), connect(nodes.urls()).await, connect(nodes.urls()).await];
    let (readers, writers, turns) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    let visit = async |client: &Client, read: bool| {
        let lock = client.rwlock("doc");
        let _guard = if read { lock.read().await } else { lock.write().await }.unwrap();
        assert_eq!(writers.load(SeqCst), 0);
        assert!(read || readers.load(SeqCst) == 0);
        let inside = if read { &readers } else { &writers };
        inside.fetch_add(1, SeqCst);
        sleep(ms(10 + turns.fetch_add(1, SeqCst) as u64 % 7)).await;
        inside.fetch_sub(1, SeqCst);
    };
    let stream = join_all(clients.iter().cycle().take(6).map(async |client| {
        loop {
            visit(client, of_readers).await;
        }
    }));
    let visitor = async {
        for _ in 0..10 {
            let before = turns.load(SeqCst);
            eventually("the stream flows", || turns.load(SeqCst) > before + 6).await;
            let before = turns.load(SeqCst);
            promptly(visit(client, !of_readers)).await;
            // Each task may be ahead once, and may get in again until the nodes show the visitor.
            let passed = turns.load(SeqCst) - before;
            assert!(passed <= 30, "{passed} went first");
        }
    };
    tokio::select! {
        _ = stream => {}
        () = visitor => {}
    }
}

#[tokio::test]
async fn a_writer_gets_in_under_a_constant_stream_of_readers() {
    let (nodes, client) = start().await;
    assert_gets_in_against_a_stream(&nodes, &client, true).await;
}

#[tokio::test]
async fn a_reader_gets_in_under_a_constant_stream_of_writers() {
    let (nodes, client) = start().await;
    assert_gets_in_against_a_stream(&nodes, &client, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_reader_frees_its_share_within_its_lease_while_another_renews() {
    worker::serve().await;
    let (nodes, client) = start().await;
    let mut worker = worker::hire(this_test!(), &nodes, 1).remove(0);
    let lease = Lease::renewing(ms(60_000)).renew_every(ms(100));
    let survivor = client.rwlock("doc").with_lease(lease).read().await.unwrap();
    worker.send("read doc 2000");
    worker.expect("holding");
    worker.kill();
    // The margin is for a renewal that was on its way.
    sleep(ms(2500)).await;
    survivor.release().await.unwrap();
    assert!(client.rwlock("doc").try_write().await.unwrap().is_some());
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_with_a_short_lease_does_not_shorten_a_longer_one() {
    let (_nodes, client) = start().await;
    let lock = |lease| client.rwlock("doc").with_lease(Lease::fixed(ms(lease)));
    let long = lock(60_000).read().await.unwrap();
    let (expires, leaves) = (lock(500).read().await.unwrap(), lock(500).read().await.unwrap());
    drop(leaves);
    assert_eq!(promptly(expires.lost()).await, LossReason::Expired);
    sleep(ms(200)).await;
    assert!(client.rwlock("doc").try_write().await.unwrap().is_none());
    long.release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_reader_does_not_revive_one_that_was_erased() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let old = client.rwlock("doc").with_lease(Lease::fixed(ms(30_000))).read().await.unwrap();
    erase(&nodes[0], "doc");
    drop(client.rwlock("doc").write().await.unwrap());
    let _new = client.rwlock("doc").read().await.unwrap();
    let error = old.extend(ms(60_000)).await.unwrap_err();
    assert_eq!(error.loss_reason(), Some(LossReason::Taken));
}

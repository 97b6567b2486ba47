//! From a writer to a reader, with no writer between.

use crate::support::*;
use redfence::{ErrorKind, Lease, LossReason};

#[tokio::test(flavor = "multi_thread")]
async fn readers_at_the_head_come_in_and_those_behind_a_writer_do_not() {
    let (nodes, client) = start().await;
    let writer = hold(&client, Lease::renewing(LONG), &nodes).await;
    let first = reader(&connect(nodes.urls()).await, NAME);
    until_queued(&client, NAME, 1).await;
    let next_writer = waiter(&connect(nodes.urls()).await, NAME);
    until_queued(&client, NAME, 2).await;
    let last = reader(&connect(nodes.urls()).await, NAME);
    until_queued(&client, NAME, 3).await;

    let token = writer.token();
    let downgraded = writer.downgrade().await.unwrap();
    assert_eq!(downgraded.token(), token);
    let first = served(first).await;
    assert!(first.token() > token);
    first.release().await.unwrap();
    until_queued(&client, NAME, 2).await;
    assert!(!next_writer.is_finished() && !last.is_finished());

    downgraded.release().await.unwrap();
    assert!(served(next_writer).await.token() > token);
    drop(served(last).await);
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_writer_comes_between_though_one_always_waits() {
    let (nodes, client) = start().await;
    let clients = [client.clone(), client, connect(nodes.urls()).await];
    let written = std::sync::Mutex::new(None);
    let work = clients.iter().map(async |client| {
        for _ in 0..30 {
            let writer = take(&client.mutex_all([NAME, "other"])).await;
            *written.lock().unwrap() = Some(writer.token());
            let reader = writer.downgrade().await.unwrap();
            tokio::time::sleep(ms(2)).await;
            assert_eq!(*written.lock().unwrap(), Some(reader.token()));
        }
    });
    futures::future::join_all(work).await;
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_reenters_the_reader_and_no_longer_the_writer() {
    let (_nodes, client) = start().await;
    let lock = client.owner().rwlock(NAME);
    let reader = lock.write().await.unwrap().downgrade().await.unwrap();
    assert_eq!(promptly(lock.read()).await.unwrap().token(), reader.token());
    assert_eq!(promptly(lock.write()).await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_that_was_overtaken_becomes_no_reader() {
    let (nodes, client) = start().await;
    let writer = hold(&client, Lease::renewing(LONG), &nodes).await;
    nodes[..3].iter().for_each(|node| erase(node, NAME));
    drop(lock(&connect(nodes.urls()).await).await);
    assert_eq!(writer.downgrade().await.unwrap_err().loss_reason(), Some(LossReason::Taken));
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_writer_can_and_a_fixed_lease_gains_no_time() {
    let (nodes, client) = start().await;
    let writer = hold(&client, Lease::fixed(LONG), &nodes).await;
    tokio::time::sleep(ms(100)).await;
    let left = writer.remaining();
    let reader = writer.downgrade().await.unwrap();
    assert!(reader.remaining() <= left);
    assert_eq!(reader.downgrade().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    until_clean(&nodes).await;
}

//! Rare interleavings, odd runtimes and extreme settings.

use std::pin::pin;
use std::time::Duration;

use futures::poll;
use harness::{Nodes, eventually_async};
use redfence::{ErrorKind, Lease};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::support::*;

fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[tokio::test]
async fn an_endless_node_timeout_is_no_overflow() {
    let nodes = Nodes::of(1);
    let client = ready(builder(nodes.urls()).node_timeout(Duration::MAX)).await;
    take(&client.mutex(NAME)).await.release().await.unwrap();
}

#[test]
fn a_second_runtime_on_one_thread_does_not_wait_for_the_idle_first() {
    let nodes = Nodes::of(1);
    let (first, second) = (single_threaded(), single_threaded());
    let client = first.block_on(connect(nodes.urls()));
    assert!(!second.block_on(promptly(is_busy(&client, NAME))));
}

#[test]
fn a_waiter_outlives_the_runtime_that_ran_the_connections() {
    let nodes = Nodes::of(1);
    nodes[0].kill();
    let client = builder(nodes.urls()).max_ttl(SHORT).build().unwrap();
    let (first, second) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    first.block_on(client.status());
    let mutex = client.mutex(NAME);
    let mut lock = pin!(mutex.lock());
    assert!(second.block_on(async { timeout(ms(300), &mut lock).await }).is_err());
    drop(first);
    nodes[0].restart_empty();
    assert!(second.block_on(promptly(lock)).unwrap().is_held());
}

/// A timer can be behind the clock: after a suspend, or until a blocked runtime gets to it.
#[tokio::test]
async fn work_is_not_resumed_after_the_validity_though_no_timer_has_fired() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let guard = take(&client.mutex(NAME).with_lease(Lease::fixed(SECOND))).await;
    let mut run = pin!(guard.run(async {
        futures::pending!();
        panic!("the work went on without the lock");
    }));
    let mut outcome = poll!(&mut run);
    if outcome.is_pending() {
        std::thread::sleep(guard.remaining());
        outcome = poll!(&mut run);
    }
    assert_eq!(outcome.map_err(|error| error.kind()), Err::<(), _>(ErrorKind::Lost).into());
}

#[tokio::test]
async fn a_waiter_that_is_granted_the_lock_during_a_shutdown_leaves_no_place() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let (rival, client) = (connect(nodes.urls()).await, connect(route.urls()).await);
    let guard = take(&rival.mutex(NAME)).await;
    let mutex = client.mutex(NAME);
    let mut lock = pin!(mutex.lock());
    // The waiter moves only here, so no attempt starts between the steps below.
    let mut wait_until = async |key: &str| {
        eventually_async(key, async || {
            poll!(&mut lock).is_pending() && nodes[0].cmd::<bool>(&["EXISTS", key])
        })
        .await;
    };
    wait_until(&format!("redfence:queue:{NAME}")).await;
    client.status().await;
    route[0].cut_replies();
    guard.release().await.unwrap();
    wait_until(NAME).await;

    let _ = poll!(pin!(client.shutdown()));
    route[0].heal();
    assert_eq!(lock.await.unwrap_err().kind(), ErrorKind::Shutdown);
    client.shutdown().await;
    assert_eq!(nodes[0].lock_keys(), ["redfence:node"]);
}

#[tokio::test]
async fn a_name_that_the_acl_denies_spoils_no_later_lock() {
    let nodes = Nodes::of(1);
    nodes[0].run(&["ACL", "SETUSER", "shop", "on", ">pw", "+@all", "~redfence:*", "~order:*"]);
    let client = connect(vec![format!("redis://shop:pw@{}", nodes[0].address())]).await;
    let denied = client.mutex("stock:7").try_lock().await.unwrap_err();
    assert_eq!(denied.kind(), ErrorKind::Misconfigured);
    for _ in 0..10 {
        take(&client.mutex(NAME)).await.release().await.unwrap();
    }
}

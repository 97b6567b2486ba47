//! A fleet that moves over from another Redlock client, one service at a time.

use crate::support::*;
use harness::{Node, Nodes, PATIENCE, Spec};
use redfence::Lease;
use rslock::LockManager;
use std::time::Duration;

const TTL: Duration = Duration::from_secs(60);

fn rslock(nodes: &Nodes) -> LockManager {
    let mut manager = LockManager::new(nodes.urls());
    manager.set_retry(3, Duration::from_millis(10));
    manager
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_of_rslock_keeps_redfence_waiting_until_it_is_released() {
    let nodes = Nodes::start();
    let (theirs, ours) = (rslock(&nodes), ready_at_once(builder(nodes.urls())).await);
    let held = theirs.lock(NAME.as_bytes(), TTL).await.unwrap();
    assert!(is_busy(&ours, NAME).await);
    assert!(ours.rwlock(NAME).try_read().await.unwrap().is_none());
    let (guard, ()) = tokio::join!(lock(&ours), async {
        until_queued(&ours, NAME, 1).await;
        theirs.extend(&held, TTL).await.expect("the lock is still rslock's");
        theirs.unlock(&held).await;
    });
    assert!(guard.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_or_reader_of_redfence_keeps_rslock_out() {
    let nodes = Nodes::start();
    let (theirs, ours) = (rslock(&nodes), ready_at_once(builder(nodes.urls())).await.rwlock(NAME));
    for shared in [false, true] {
        let guard = match shared {
            true => ours.read_timeout(PATIENCE).await.unwrap(),
            false => ours.write_timeout(PATIENCE).await.unwrap(),
        };
        assert!(theirs.lock(NAME.as_bytes(), TTL).await.is_err());
        guard.extend(TTL).await.expect("the lock is still ours");
        guard.release().await.unwrap();
        until_free(&nodes, NAME).await;
        theirs.unlock(&theirs.lock(NAME.as_bytes(), TTL).await.unwrap()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_prolongs_only_its_own_key_and_never_shortens_it() {
    let node = Node::start(Spec::new());
    const HOUR: Duration = Duration::from_secs(3600);
    let client = ready(builder([node.url()]).max_ttl(4 * HOUR).lease(Lease::fixed(HOUR))).await;
    let hours_left = || node.cmd::<u64>(&["TTL", NAME]).div_ceil(HOUR.as_secs());
    let guard = lock(&client).await;
    guard.extend(2 * HOUR).await.unwrap();
    assert_eq!(hours_left(), 2);

    node.run(&["EXPIRE", NAME, &(4 * HOUR).as_secs().to_string()]);
    guard.extend(3 * HOUR).await.unwrap();
    assert_eq!(hours_left(), 4);

    node.run(&["SET", NAME, "somebody else's", "EX", &HOUR.as_secs().to_string()]);
    guard.extend(4 * HOUR).await.unwrap_err();
    assert_eq!(hours_left(), 1);
}

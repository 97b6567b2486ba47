//! Everything that a client can do, for tests that vary the nodes.

use crate::support::*;
use harness::{PATIENCE, eventually_async};
use redfence::{Client, Holder, Lease, LossReason};
use std::time::Duration;

/// Takes, renews, queues for and releases every kind of lock. `a` and `b` share their nodes.
pub async fn everything(a: &Client, b: &Client) {
    a.init().await.unwrap();
    exclusive(a, b).await;
    shared(a, b).await;
    several_and_reentrant(a, b).await;
    permits(a, b).await;
    elected(a, b).await;
    passed_on(a, b).await;
    renewed_and_forced(a, b).await;
    assert!(a.status().await.is_settled());
}

async fn exclusive(a: &Client, b: &Client) {
    let first = lock(a).await;
    let token = first.token();
    assert!(is_busy(b, NAME).await);
    first.extend(Duration::from_secs(50)).await.unwrap();
    assert!(first.remaining() > Duration::from_secs(30));
    let (second, ()) = tokio::join!(lock(b), async {
        until_queued(a, NAME, 1).await;
        first.release().await.unwrap();
    });
    assert!(second.token() > token);
    second.release().await.unwrap();
}

async fn shared(a: &Client, b: &Client) {
    let (ours, theirs) = (a.rwlock("stock"), b.rwlock("stock"));
    let one = ours.read_timeout(PATIENCE).await.unwrap();
    let two = theirs.read_timeout(PATIENCE).await.unwrap();
    one.extend(Duration::from_secs(50)).await.unwrap();
    let seen = a.inspect("stock").await.unwrap();
    assert!(seen.nodes().iter().any(|node| node.holder() == Some(&Holder::Shared(2))));
    let token = one.token().max(two.token());
    one.release().await.unwrap();
    assert!(ours.try_write().await.unwrap().is_none());
    let (writer, ()) = tokio::join!(ours.write_timeout(PATIENCE), async {
        until_queued(b, "stock", 1).await;
        two.release().await.unwrap();
    });
    let writer = writer.unwrap();
    assert!(writer.token() > token);
    assert!(theirs.try_read().await.unwrap().is_none());
    writer.release().await.unwrap();
}

async fn several_and_reentrant(a: &Client, b: &Client) {
    let owner = a.owner();
    let both = owner.mutex_all(["x", "y"]).lock_timeout(PATIENCE).await.unwrap();
    let again = owner.mutex_all(["y", "x"]).lock_timeout(PATIENCE).await.unwrap();
    let token = both.token();
    assert_eq!(again.token(), token);
    both.release().await.unwrap();
    let overlapping = b.mutex_all(["y", "z"]);
    assert!(overlapping.try_lock().await.unwrap().is_none());
    again.release().await.unwrap();
    let next = overlapping.lock_timeout(PATIENCE).await.unwrap();
    assert!(next.token() > token);
    next.release().await.unwrap();
}

async fn permits(a: &Client, b: &Client) {
    let (ours, theirs) = (a.semaphore("provider", 2), b.semaphore("provider", 2));
    let one = ours.acquire_timeout(PATIENCE).await.unwrap();
    let two = theirs.acquire_timeout(PATIENCE).await.unwrap();
    one.extend(Duration::from_secs(50)).await.unwrap();
    let (number, token) = (one.permit(), one.token());
    let (next, ()) = tokio::join!(theirs.acquire_timeout(PATIENCE), async {
        until_queued(a, "provider", 1).await;
        one.release().await.unwrap();
    });
    let next = next.unwrap();
    assert!(next.permit() == number && next.token() > token);
    next.release().await.unwrap();
    two.release().await.unwrap();
}

async fn elected(a: &Client, b: &Client) {
    let mut observer = b.election("scheduler").observe();
    assert_eq!(observer.next().await.unwrap(), None);
    let guard = a.election("scheduler").campaign_timeout("here", PATIENCE).await.unwrap();
    let leader = promptly(observer.next()).await.unwrap().unwrap();
    assert_eq!((leader.value(), leader.token()), ("here", guard.token()));
    guard.release().await.unwrap();
    assert_eq!(promptly(observer.next()).await.unwrap(), None);
}

async fn passed_on(a: &Client, b: &Client) {
    let lease = Lease::default().min_hold(Duration::from_secs(24 * 60 * 60));
    let handoff = take(&a.mutex("export").with_lease(lease)).await.detach().await.unwrap();
    let reader = b.resume(&handoff).await.unwrap().downgrade().await.unwrap();
    assert!(a.resume(&handoff).await.is_err());
    drop(a.rwlock("export").read_timeout(PATIENCE).await.unwrap());
    reader.release().await.unwrap();
    assert!(is_busy(a, "export").await);
    assert!(b.force_unlock("export").await.unwrap());
}

async fn renewed_and_forced(a: &Client, b: &Client) {
    let lease = Lease::renewing(Duration::from_secs(30)).renew_every(Duration::from_millis(50));
    let guard = a.mutex("job").with_lease(lease).lock_timeout(PATIENCE).await.unwrap();
    let mut left = guard.remaining();
    harness::eventually("the lease is renewed", || {
        std::mem::replace(&mut left, guard.remaining()) < left
    })
    .await;
    // A renewal that overlaps the deletion can keep its quorum, and then heals the rest.
    eventually_async("the lock is lost", async || {
        b.force_unlock("job").await.unwrap();
        !guard.is_held()
    })
    .await;
    assert_eq!(guard.lost().await, LossReason::Taken);
}

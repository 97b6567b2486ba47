//! A name that stays taken after its release.

use crate::support::*;
use harness::{Nodes, eventually};
use redfence::{ErrorKind, Lease};
use std::time::{Duration, Instant};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_comes_in_at_the_end_of_the_minimum_and_not_before() {
    let (nodes, client) = start().await;
    let (other, began) = (connect(nodes.urls()).await, Instant::now());
    let guard = hold(&client, Lease::renewing(LONG).min_hold(SHORT), &nodes).await;
    let (token, next) = (guard.token(), waiter(&other, NAME));
    guard.release().await.unwrap();
    assert!(served(next).await.token() > token);
    assert!(began.elapsed() >= SHORT);
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_a_drop_and_a_shutdown_each_leave_up_to_a_day_and_do_not_wait() {
    let nodes = Nodes::of(3);
    for way in 0..3 {
        let client = connect(nodes.urls()).await;
        let guard = hold(&client, Lease::renewing(LONG).min_hold(DAY), &nodes).await;
        match way {
            0 => promptly(guard.release()).await.unwrap(),
            1 => drop(guard),
            _ => promptly(client.shutdown()).await,
        }
        let is_kept = |node| time_to_live(node) > DAY - LONG;
        eventually("the key stays for a day", || nodes.iter().all(is_kept)).await;
        let operator = connect(nodes.urls()).await;
        assert!(is_busy(&operator, NAME).await);
        assert!(operator.force_unlock(NAME).await.unwrap());
        until_clean(&nodes).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_after_the_minimum_frees_at_once() {
    let (nodes, client) = start().await;
    let guard = hold(&client, Lease::renewing(LONG).min_hold(ms(100)), &nodes).await;
    stays_held(&guard, ms(200)).await;
    guard.release().await.unwrap();
    assert!(!is_busy(&client, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attempt_that_fails_keeps_nothing_and_a_late_release_spares_the_next_holder() {
    let (nodes, client) = start().await;
    let lease = Lease::renewing(LONG).min_hold(DAY);
    nodes[..3].iter().for_each(|node| node.run(&["SET", NAME, "somebody"]));
    assert!(client.mutex(NAME).with_lease(lease).try_lock().await.unwrap().is_none());
    catch_up(&client, &nodes).await;
    until_clean(&nodes[3..]).await;
    nodes[..3].iter().for_each(|node| erase(node, NAME));

    let overtaken = hold(&client, lease, &nodes).await;
    nodes.iter().for_each(|node| erase(node, NAME));
    let next = hold(&client, Lease::renewing(LONG), &nodes).await;
    drop(overtaken);
    catch_up(&client, &nodes).await;
    assert!(nodes.iter().all(|node| node.get(NAME).as_deref() == Some(next.owner_id())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_readers_minimum_keeps_out_writers_alone() {
    let (nodes, client) = start().await;
    let lock = client.rwlock(NAME).with_lease(Lease::renewing(LONG).min_hold(DAY));
    lock.read().await.unwrap().release().await.unwrap();
    client.rwlock(NAME).try_read().await.unwrap().unwrap().release().await.unwrap();
    catch_up(&client, &nodes).await;
    assert!(is_busy(&client, NAME).await);
}

#[tokio::test]
async fn a_reader_that_is_cancelled_leaves_the_minimum_of_one_that_came_with_it() {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    let lock = client.rwlock(NAME).with_lease(Lease::renewing(LONG).min_hold(DAY));
    // The first round trip takes the lock, and the second stores the minimum.
    route.iter().for_each(|link| link.delay(ms(400)));
    let (kept, cancelled) = tokio::join!(lock.read(), tokio::time::timeout(ms(600), lock.read()));
    assert!(cancelled.is_err());
    kept.unwrap().release().await.unwrap();
    catch_up(&client, &nodes).await;
    assert!(is_busy(&client, NAME).await);
}

#[tokio::test]
async fn more_than_a_day_is_invalid() {
    let nodes = Nodes::of(1);
    for minimum in [DAY + ms(1), Duration::MAX] {
        let mutex = client(nodes.urls()).mutex(NAME).with_lease(Lease::default().min_hold(minimum));
        let error = mutex.lock().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(error, "min_hold");
    }
}

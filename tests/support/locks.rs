//! Taking locks, waiting for them, and failing to get them.

use std::time::Duration;

use harness::{Node, PATIENCE, eventually_async};
use redfence::{Client, Error, ErrorKind, Guard, Lease, Mutex, Result};
use tokio::task::JoinHandle;

use super::{NAME, promptly, until_free, until_held};

pub async fn take(mutex: &Mutex) -> Guard {
    mutex.lock_timeout(PATIENCE).await.unwrap()
}

/// Takes [`NAME`].
pub async fn lock(client: &Client) -> Guard {
    take(&client.mutex(NAME)).await
}

/// Takes [`NAME`], and waits until all of `nodes` have it, not just a quorum.
pub async fn hold(client: &Client, lease: Lease, nodes: &[Node]) -> Guard {
    let guard = take(&client.mutex(NAME).with_lease(lease)).await;
    until_held(nodes, NAME).await;
    guard
}

/// Removes every trace of the holds of `key`, as a forced unlock does.
pub fn erase(node: &Node, key: &str) {
    const SCRIPT: &str = "redis.call('DEL', KEYS[2]) for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do \
        if string.match(field, '@(.*)') == KEYS[2] then redis.call('HDEL', KEYS[1], field) end end";
    node.run(&["EVAL", SCRIPT, "2", "redfence:node", key]);
}

/// The record of the exclusive holder of `key`, or the head of its readers or permits.
pub fn record(node: &Node, key: &str) -> String {
    node.cmd::<Option<String>>(&["HGET", "redfence:node", &format!("@{key}")]).unwrap_or_default()
}

pub async fn is_busy(client: &Client, name: &str) -> bool {
    client.mutex(name).try_lock().await.unwrap().is_none()
}

/// The error of a `lock()` that would wait for ever if waiting could help.
pub async fn refusal(client: &Client) -> Error {
    let error = promptly(client.mutex(NAME).lock()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
    error
}

/// The error of a `try_lock()` that finds no quorum.
pub async fn outage(client: &Client) -> Error {
    let error = client.mutex(NAME).try_lock().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    error
}

/// Fails if the lock is lost within `time`.
pub async fn stays_held(guard: &Guard, time: Duration) {
    if let Ok(reason) = tokio::time::timeout(time, guard.lost()).await {
        panic!("the lock was lost: {reason}");
    }
    assert!(guard.is_held());
}

/// Waits until every node has run all that `client` has sent. Without this, a node
/// that has not seen an acquire yet would pass for one that has seen its release.
pub async fn catch_up(client: &Client, nodes: &[Node]) {
    let barrier = take(&client.mutex("barrier")).await;
    until_held(nodes, "barrier").await;
    barrier.release().await.unwrap();
    until_free(nodes, "barrier").await;
}

/// A task that waits for the mutex `name`.
pub fn waiter(client: &Client, name: &str) -> JoinHandle<Result<Guard>> {
    let mutex = client.mutex(name);
    tokio::spawn(async move { mutex.lock().await })
}

/// A task that waits to read `name`.
pub fn reader(client: &Client, name: &str) -> JoinHandle<Result<Guard>> {
    let lock = client.rwlock(name);
    tokio::spawn(async move { lock.read().await })
}

/// A task that waits for all of `names`.
pub fn waiter_for_all(client: &Client, names: &[&str]) -> JoinHandle<Result<Guard>> {
    let mutex = client.mutex_all(names);
    tokio::spawn(async move { mutex.lock().await })
}

pub async fn served(waiter: JoinHandle<Result<Guard>>) -> Guard {
    promptly(waiter).await.unwrap().unwrap()
}

/// Waits until each node that answers has `count` places in the queue of `name`.
pub async fn until_queued(client: &Client, name: &str, count: usize) {
    eventually_async(&format!("{count} wait for {name}"), async || {
        client.inspect(name).await.is_ok_and(|seen| {
            let mut answers = seen.nodes().iter().filter(|node| node.problem().is_none());
            answers.all(|node| node.waiters() == count)
        })
    })
    .await;
}

//! Running work under a guard: `run`, `run_to_end` and `with_lock`.

use std::future::pending;

use harness::{Nodes, PATIENCE};
use redfence::{ErrorKind, Lease, LossReason};
use tokio::sync::oneshot;

use crate::support::*;

#[tokio::test]
async fn work_that_ends_under_the_lock_gives_its_output() {
    let nodes = Nodes::start();
    let guard = take(&connect(nodes.urls()).await.mutex(NAME)).await;
    assert_eq!(guard.run(async { 7 }).await.unwrap(), 7);
    let outcome = guard.run_to_end(async { 8 }).await;
    assert!(outcome.held());
    assert_eq!(outcome.into_parts(), (8, None));
    assert!(guard.is_held());
}

#[tokio::test]
async fn run_drops_the_work_on_loss() {
    let nodes = Nodes::start();
    let guard =
        take(&connect(nodes.urls()).await.mutex(NAME).with_lease(Lease::fixed(SECOND))).await;
    let (alive, mut dropped) = oneshot::channel::<()>();
    let work = async move {
        let _alive = alive;
        pending::<()>().await;
    };
    let error = promptly(guard.run(work)).await.unwrap_err();
    assert_eq!((error.kind(), error.loss_reason()), (ErrorKind::Lost, Some(LossReason::Expired)));
    assert_eq!(dropped.try_recv(), Err(oneshot::error::TryRecvError::Closed));
}

#[tokio::test]
async fn run_does_not_start_work_under_a_lost_lock() {
    let nodes = Nodes::start();
    let guard =
        take(&connect(nodes.urls()).await.mutex(NAME).with_lease(Lease::fixed(SECOND))).await;
    promptly(guard.lost()).await;
    let mut started = false;
    assert_eq!(guard.run(async { started = true }).await.unwrap_err().kind(), ErrorKind::Lost);
    assert!(!started);
}

#[tokio::test]
async fn work_that_blocks_past_the_validity_is_not_ok() {
    let nodes = Nodes::start();
    let mutex = connect(nodes.urls()).await.mutex(NAME).with_lease(Lease::fixed(SECOND));
    let block = async || std::thread::sleep(SECOND);
    assert_eq!(take(&mutex).await.run(block()).await.unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(take(&mutex).await.run_to_end(block()).await.loss(), Some(LossReason::Expired));
}

#[tokio::test]
async fn run_to_end_finishes_the_work_and_reports_the_loss() {
    let nodes = Nodes::start();
    let guard =
        take(&connect(nodes.urls()).await.mutex(NAME).with_lease(Lease::fixed(SECOND))).await;
    let charge = async {
        guard.lost().await;
        tokio::time::sleep(ms(50)).await;
        "charged"
    };
    let outcome = promptly(guard.run_to_end(charge)).await;
    assert!(!outcome.held());
    assert_eq!(outcome.into_parts(), ("charged", Some(LossReason::Expired)));
}

#[tokio::test]
async fn with_lock_holds_during_the_work_and_releases_after() {
    let nodes = Nodes::start();
    let (client, rival) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let outcome = client
        .mutex(NAME)
        .with_lock(PATIENCE, async |token| (token, is_busy(&rival, NAME).await))
        .await
        .unwrap();
    assert!(outcome.held());
    let (token, was_busy) = outcome.into_output();
    assert!(was_busy);
    assert!(take(&rival.mutex(NAME)).await.token() > token);
}

#[tokio::test]
async fn with_lock_does_no_work_without_the_lock() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let _guard = take(&client.mutex(NAME)).await;
    let mut started = false;
    let result = client.mutex(NAME).with_lock(SECOND, |_| async { started = true }).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Timeout);
    assert!(!started);
}

#[tokio::test]
async fn with_lock_keeps_the_output_of_work_that_outlived_the_lock() {
    let nodes = Nodes::start();
    let mutex = connect(nodes.urls()).await.mutex(NAME).with_lease(Lease::fixed(SECOND));
    let outcome = mutex.with_lock(PATIENCE, |_| tokio::time::sleep(ms(1_100))).await.unwrap();
    assert_eq!(outcome.loss(), Some(LossReason::Expired));
}

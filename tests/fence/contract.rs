//! What every store must do.

use std::time::Duration;

use harness::{Child, Nodes, PATIENCE};
use redfence::Client;

use crate::stores::Step::*;
use crate::stores::{start, step};
use crate::{cue, token};

const STORES: [&str; 5] = ["postgres", "sqlx", "column", "redis", "local"];

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_holder_stopped_past_its_lease_is_refused_and_changes_nothing() {
    let client =
        |urls: &str| Client::builder([urls]).max_ttl(Duration::from_secs(1)).build().unwrap();
    if let Some(argument) = harness::child_argument() {
        let (urls, store) = argument.split_once(' ').unwrap();
        let locks = client(urls);
        let guard = locks.mutex("account").lock_timeout(PATIENCE).await.unwrap();
        let balance = step(store, guard.token(), ClaimAndRead).await.unwrap();
        println!("has read");
        cue().await;
        println!("reply {:?}", step(store, guard.token(), Write(balance - 30)).await);
        return;
    }

    let nodes = Nodes::start();
    let urls = nodes.urls().join(",");
    let locks = client(&urls);
    locks.init().await.unwrap();
    for kind in STORES {
        let (store, _server) = start(kind).await;
        let mut stopped = Child::test(harness::this_test!(), &format!("{urls} {store}"));
        stopped.expect("has read");
        stopped.stop();

        let guard = locks.mutex("account").lock_timeout(PATIENCE).await.unwrap();
        assert_eq!(step(&store, guard.token(), ClaimAndRead).await, Ok(100), "{kind}");
        stopped.resume();
        stopped.send("write");
        assert_eq!(stopped.expect("reply "), format!("Err({})", guard.token()), "{kind}");
        assert_eq!(step(&store, guard.token(), ReadWithoutClaim).await, Ok(100), "{kind}");
    }
}

#[tokio::test]
async fn a_stale_write_between_the_new_holders_read_and_write_is_refused() {
    for kind in STORES {
        let (store, _server) = start(kind).await;
        let old = step(&store, token(33), ClaimAndRead).await.unwrap();
        let new = step(&store, token(34), ClaimAndRead).await.unwrap();
        assert_eq!(step(&store, token(33), Write(old - 30)).await, Err(34), "{kind}");
        assert_eq!(step(&store, token(34), Write(new - 50)).await, Ok(50), "{kind}");
    }
}

#[tokio::test]
async fn without_the_claim_that_same_write_is_accepted_and_lost() {
    for kind in STORES {
        let (store, _server) = start(kind).await;
        let old = step(&store, token(33), ClaimAndRead).await.unwrap();
        let new = step(&store, token(34), ReadWithoutClaim).await.unwrap();
        assert_eq!(step(&store, token(33), Write(old - 30)).await, Ok(70), "{kind}");
        assert_eq!(
            step(&store, token(34), Write(new - 50)).await,
            Ok(50),
            "{kind}: both accepted, so 20 is right"
        );
    }
}

#[tokio::test]
async fn the_largest_tokens_are_told_apart() {
    let last = (1 << 53) - 1;
    for kind in STORES {
        let (store, _server) = start(kind).await;
        assert_eq!(step(&store, token(0), Write(1)).await, Ok(1), "{kind}");
        assert_eq!(step(&store, token(last - 1), Write(2)).await, Ok(2), "{kind}");
        assert_eq!(step(&store, token(last), Write(3)).await, Ok(3), "{kind}");
        assert_eq!(step(&store, token(last - 1), Write(4)).await, Err(last), "{kind}");
    }
}

#[tokio::test]
async fn readers_shut_out_earlier_writers_but_not_each_other() {
    for kind in ["postgres", "sqlx", "redis", "local"] {
        let (store, _server) = start(kind).await;
        for (offered, action, reply) in [
            (10, Write(1), Ok(1)),
            (9, ClaimSharedAndRead, Err(10)),
            (13, ClaimSharedAndRead, Ok(1)),
            (11, ClaimSharedAndRead, Ok(1)),
            (12, Write(2), Err(13)),
            (14, Write(3), Ok(3)),
            (13, ClaimSharedAndRead, Err(14)),
        ] {
            assert_eq!(
                step(&store, token(offered), action).await,
                reply,
                "{kind}: {action:?} with {offered}"
            );
        }
    }
}

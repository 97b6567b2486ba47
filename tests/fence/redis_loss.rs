//! A Redis server that loses the fence, or could.

use harness::{Node, Spec};
use redfence::fence::redis::{Error, Store};

use crate::token;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    assert!(matches!(&result, Err(Error::Refused(why)) if why.contains(cause)), "{result:?}");
}

#[tokio::test]
async fn no_fence_is_started_on_a_server_that_may_evict_it() {
    let server = Node::start(Spec::new());
    let store = Store::new(server.url()).unwrap();
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        server.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
        assert_refused(store.claim("order", token(34)).await, policy);
        assert!(server.keys().is_empty());
    }
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    store.claim("order", token(34)).await.unwrap();
}

#[tokio::test]
async fn no_fence_is_started_on_a_server_that_hides_its_policy() {
    let server = Node::start(Spec::new());
    let store = Store::new(server.url()).unwrap();
    server.run(&["ACL", "SETUSER", "default", "-info"]);
    assert_refused(store.claim("order", token(34)).await, "INFO");
}

#[tokio::test]
async fn a_fence_that_is_evicted_after_a_change_of_policy_lets_no_stale_token_in() {
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        let server = Node::start(Spec::new());
        let store = Store::new(server.url()).unwrap();
        let stale = store.claim("order", token(33)).await.unwrap();
        store.claim("order", token(34)).await.unwrap();
        server.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
        server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        harness::eventually("everything is evicted", || server.keys().is_empty()).await;
        server.run(&["CONFIG", "SET", "maxmemory", "100mb"]);

        assert_refused(stale.set("balance", "70").await, "has lost");
        for store in [store, Store::new(server.url()).unwrap()] {
            assert_refused(store.claim("order", token(33)).await, policy);
        }
        assert_eq!(server.get("balance"), None);
    }
}

#[tokio::test]
async fn a_claim_that_the_server_has_lost_reads_and_writes_nothing() {
    for loss in ["flush", "restart", "snapshot"] {
        let server = Node::start(Spec::new());
        let store = Store::new(server.url()).unwrap();
        store.claim("order", token(32)).await.unwrap();
        let snapshot = server.snapshot();
        let reader = store.claim_shared("order", token(33)).await.unwrap();
        let writer = store.claim("order", token(34)).await.unwrap();
        match loss {
            "flush" => server.flush(),
            "restart" => server.restart_empty(),
            _ => server.restart_from(&snapshot),
        }
        assert_refused(reader.get("balance").await, "has lost");
        // An earlier holder can now come between this writer's read and its write.
        store.claim("order", token(32)).await.unwrap().set("balance", "70").await.unwrap();
        assert_refused(writer.set("balance", "50").await, "has lost");
        assert_eq!(server.get("balance").unwrap(), "70", "{loss}");
    }
}

//! The fence in Redis.

use std::time::Duration;

use harness::{Node, Nodes, Port, Server, Silent, Spec};
use redfence::fence::redis::{Error, Store};

use crate::{hours_ago, token};

fn started() -> (Node, Store) {
    let server = Node::start(Spec::new());
    let store = Store::new(server.url()).unwrap();
    (server, store)
}

#[tokio::test]
async fn every_call_of_an_overtaken_claim_is_refused() {
    overtake_on(Spec::new()).await;
}

#[tokio::test]
async fn the_store_works_on_other_servers() {
    for kind in [Server::Redis6, Server::Redis8, Server::Valkey] {
        overtake_on(Spec::new().server(kind)).await;
    }
}

async fn overtake_on(spec: Spec) {
    let server = Node::start(spec);
    let store = Store::new(server.url()).unwrap();
    let now = hours_ago(0);
    let old = store.claim("order", token(now)).await.unwrap();
    old.set_all([("a", "1"), ("b", "2"), ("c", "3")]).await.unwrap();
    old.delete("c").await.unwrap();
    let reader = store.claim_shared("order", token(now)).await.unwrap();
    assert_eq!(
        reader.get_all(["a", "c", "b"]).await.unwrap(),
        [Some(b"1".into()), None, Some(b"2".into())]
    );

    store.claim("order", token(now + 1)).await.unwrap();
    for result in [
        old.set("a", "x").await,
        old.set_all([("b", "x"), ("c", "x")]).await,
        old.delete("a").await,
        old.get("a").await.map(drop),
        reader.get("a").await.map(drop),
    ] {
        assert!(
            matches!(result, Err(Error::Stale(stale)) if stale.current() == token(now + 1)),
            "{result:?}"
        );
    }
    assert_eq!(
        [server.get("a"), server.get("b"), server.get("c")],
        [Some("1".into()), Some("2".into()), None]
    );

    assert_eq!(store.prune(Duration::from_nanos(1)).await.unwrap(), 2);
    assert!(matches!(old.set("a", "x").await, Err(Error::Stale(_))));
}

#[tokio::test]
async fn a_write_that_timed_out_cannot_land_after_a_later_claim() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let slow = Store::new(route[0].url()).unwrap().timeout(Duration::from_secs(1));
    let old = slow.claim("order", token(1)).await.unwrap();
    route[0].cut();
    assert!(matches!(old.set("a", "late").await, Err(Error::Unavailable(_))));

    let new = Store::new(nodes[0].url()).unwrap().claim("order", token(2)).await.unwrap();
    new.set("a", "new").await.unwrap();
    // After a pause, what is held up is the test of the connection, and the write is never sent.
    let scripts = || nodes[0].calls("eval") + nodes[0].calls("evalsha");
    let before = scripts();
    route[0].heal();
    harness::eventually("the late write arrives", || scripts() > before).await;
    assert_eq!(nodes[0].get("a").unwrap(), "new");
}

#[tokio::test]
async fn the_next_claim_after_a_restart_works_and_the_fence_is_kept() {
    let (server, store) = started();
    futures::future::try_join_all((0..100).map(|_| store.claim("order", token(5)))).await.unwrap();
    assert!(server.info("connected_clients").unwrap().parse::<u32>().unwrap() <= 8 + 1);
    server.restart_with_data();
    assert!(matches!(store.claim("order", token(4)).await, Err(Error::Stale(_))));
    store.claim("order", token(5)).await.unwrap().set("a", "1").await.unwrap();
}

#[tokio::test]
async fn a_call_sends_under_a_kilobyte_and_survives_the_loss_of_its_script() {
    let (server, store) = started();
    let received = || server.info("total_net_input_bytes").unwrap().parse::<u64>().unwrap();
    let claim = store.claim("order", token(1)).await.unwrap();
    server.run(&["SCRIPT", "FLUSH"]);
    claim.set("a", "").await.unwrap();

    let before = received();
    let claim = Store::new(server.url()).unwrap().claim("order", token(2)).await.unwrap();
    assert_eq!(claim.get("a").await.unwrap().unwrap(), b"");
    claim.set("a", "1").await.unwrap();
    let sent = received() - before;
    println!("a new store's claim, read and write sent {sent} bytes");
    assert!(sent < 1024, "{sent}");
}

#[tokio::test]
async fn a_full_server_can_be_read_under_a_claim_and_takes_no_new_token() {
    let (server, store) = started();
    let claim = store.claim("order", token(1)).await.unwrap();
    claim.set("a", "1").await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(claim.get("a").await.unwrap().unwrap(), b"1");
    for result in [claim.set("a", "2").await, store.claim("order", token(2)).await.map(drop)] {
        assert!(matches!(&result, Err(Error::Refused(why)) if why.contains("OOM")), "{result:?}");
    }
}

#[tokio::test]
async fn the_acl_in_the_manual_is_enough() {
    let server = Node::start(Spec::new());
    let acl = crate::manual::block("Redis", "ACL SETUSER");
    server.run(&acl.split_whitespace().collect::<Vec<_>>());
    let store = Store::new(server.url().replace("://", "://shop:PASSWORD@")).unwrap();
    let claim = store.claim("stock:tea", token(1)).await.unwrap();
    claim.set("stock:tea:left", "1").await.unwrap();
    claim.delete("stock:tea:left").await.unwrap();
    assert_eq!(claim.get("stock:tea:left").await.unwrap(), None);
    assert_eq!(store.prune(Duration::from_nanos(1)).await.unwrap(), 1);
}

#[tokio::test]
async fn any_bytes_are_data_and_the_prefix_covers_the_fence() {
    let (server, store) = started();
    let claim = store.key_prefix("shop:").claim("it's ]] \"заказ\"", token(1)).await.unwrap();
    claim.set("a b\r\n", [0, 255, 13, 10]).await.unwrap();
    assert_eq!(claim.get("a b\r\n").await.unwrap().unwrap(), [0, 255, 13, 10]);
    assert_eq!(
        server.keys(),
        ["a b\r\n", "shop:redfence:fence:floor", "shop:redfence:fence:tokens"]
    );
}

#[tokio::test]
async fn bad_input_is_refused_and_changes_nothing() {
    let (server, store) = started();
    let claim = store.claim("order", token(1)).await.unwrap();
    let many = |count: usize| (0..count).map(|key| (key.to_string(), "x"));
    for result in [
        Store::new("").map(drop),
        Store::new("redis://127.0.0.1:1,redis://127.0.0.1:2").map(drop),
        store.claim("", token(1)).await.map(drop),
        store.claim(&"n".repeat(1025), token(1)).await.map(drop),
        store.prune(Duration::ZERO).await.map(drop),
        claim.set_all([("a", "1"), ("redfence:fence:floor", "0")]).await,
        claim.set_all(many(501)).await,
    ] {
        assert!(matches!(result, Err(Error::InvalidInput(_))), "{result:?}");
    }
    claim.set_all(many(0)).await.unwrap();
    assert_eq!(server.keys(), ["redfence:fence:floor", "redfence:fence:tokens"]);
    claim.set_all(many(500)).await.unwrap();

    server.run(&["LPUSH", "list", "x"]);
    assert!(
        matches!(claim.get("list").await, Err(Error::Refused(why)) if why.contains("WRONGTYPE"))
    );
}

#[tokio::test]
async fn a_failing_server_is_named_and_its_password_is_not() {
    let (dead, silent) = (Port::reserve(), Silent::start());
    let locked =
        Node::start(Spec::new().args(["--requirepass", "right"]).login("default", "right"));
    for url in [dead.url(), silent.url(), locked.url()] {
        let store = Store::new(url.replace("://", "://:hunter2@"))
            .unwrap()
            .timeout(Duration::from_millis(300));
        let error = store.claim("order", token(1)).await.unwrap_err();
        let text = format!("{error} {error:?} {store:?}");
        assert!(
            text.contains(url.trim_start_matches("redis://")) && !text.contains("hunter2"),
            "{text}"
        );
    }
}

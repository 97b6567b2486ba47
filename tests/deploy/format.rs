//! Format 1, as docs/format.md describes it. Released clients have written these bytes, so the
//! literals here must never change: a new format gets new tests beside them.

use crate::support::*;
use harness::{Node, Spec, eventually, eventually_async};
use redfence::{Client, Holder, NodeState};
use std::time::Duration;

const FOUNDED: &str = "redfence 1 00c0ffee00c0ffee founded - 1767225600000000 0 0 \
                       1767225600000123 00c0ffee00c0ffee,0123456789abcdef ";
const RECOVERED: &str =
    "redfence 1 00c0ffee00c0ffee recovering - 1700000000000000 60602000 60602000 0 - ";
const NEW: &str = "redfence 1 0123456789abcdef new - 4102444800000000 60602000 0 0 - ";
/// Where the mark of the name `foobar` lies, whatever the prefix.
const MARK_AT: usize = 16_288;
/// 4,503,599,627,370,752.
const MARK: &str = "\x00\x10\x00\x00\x00\x00\x01\x00";

fn node_with(header: &str) -> Node {
    let node = Node::start(Spec::new());
    let mut marker = format!("{header:2048}") + &"\0".repeat(131_072);
    marker.replace_range(MARK_AT..MARK_AT + 8, MARK);
    node.run(&["SET", "shop:redfence:node", &marker]);
    node
}

fn shop(nodes: &[&Node]) -> Client {
    builder(nodes.iter().map(|node| node.url())).key_prefix("shop:").build().unwrap()
}

#[tokio::test]
async fn a_stored_marker_serves_and_its_marks_bound_the_next_token() {
    for header in [FOUNDED, RECOVERED] {
        let node = node_with(header);
        let guard = shop(&[&node]).mutex("foobar").try_lock().await.unwrap().unwrap();
        assert_eq!(u64::from(guard.token()), 4_503_599_627_370_753);
    }
}

#[tokio::test]
async fn a_stored_floor_bounds_every_token() {
    let node = node_with(&FOUNDED.replace("1767225600000123", "4102444800000000"));
    assert_eq!(u64::from(lock(&shop(&[&node])).await.token()), 4_102_444_800_000_000);
}

#[tokio::test]
async fn a_stored_roster_finishes_a_founding() {
    let (founded, new, dead) = (node_with(FOUNDED), node_with(NEW), harness::Port::reserve());
    let alone = builder([new.url(), dead.url()]).key_prefix("shop:").build().unwrap();
    assert_eq!(states(&alone).await[0], NodeState::Quarantined);
    assert_eq!(states(&shop(&[&founded, &new])).await, [NodeState::Serving; 2]);
}

#[tokio::test]
async fn a_stored_run_id_of_another_server_starts_a_quarantine_and_keeps_the_marks() {
    let node = node_with(&FOUNDED.replace(" - ", " 5f2b7c0e9a1d4e8f6b3a2c1d0e9f8a7b6c5d4e3f "));
    assert_eq!(states(&shop(&[&node])).await, [NodeState::Quarantined]);
    assert_eq!(node.get("shop:redfence:node").unwrap()[MARK_AT..][..8], *MARK);
}

#[tokio::test]
async fn stored_holders_and_readers_are_recognised() {
    let node = node_with(FOUNDED);
    let (client, owner) = (shop(&[&node]), "rf:000102030405060708090a0b0c0d0e0f");
    node.run(&["SET", "shop:order", owner, "PX", "60000"]);
    node.run(&["SET", "shop:stock", "rf:shared", "PX", "60000"]);
    let readers = "shop:redfence:readers:stock";
    node.run(&["ZADD", readers, "4102444800000", owner, "1700000000000", "rf:lapsed"]);
    for (name, holder) in [("order", Holder::Exclusive(owner.into())), ("stock", Holder::Shared(1))]
    {
        assert_eq!(client.inspect(name).await.unwrap().nodes()[0].holder(), Some(&holder));
    }
    client.rwlock("stock").try_read().await.unwrap().unwrap().release().await.unwrap();
    assert!(client.rwlock("stock").try_write().await.unwrap().is_none());
}

#[tokio::test]
async fn a_stored_queue_is_respected() {
    let node = node_with(FOUNDED);
    let client = shop(&[&node]);
    // A place lives for 3 s, so its expiry cannot be a literal, and a slow machine may outlast it.
    eventually_async("the stored places count", async || {
        let expiry = time(&node) + 3_000_000;
        let queue = format!(
            "1767225600000000\n\
             1767225600000001 00000000000000070000000000000001 s {expiry}\n\
             1767225600000002 00000000000000080000000000000002 x {expiry}\n\
             1767225600000003 00000000000000090000000000000003 X 1700000000000000"
        );
        node.run(&["SET", "shop:redfence:queue:order:42", &queue, "PX", "3000"]);
        is_busy(&client, NAME).await
            && client.inspect(NAME).await.unwrap().nodes()[0].waiters() == 2
    })
    .await;
}

/// `text` with each digit and lower-case hex letter as `#`.
fn shape(text: &str) -> String {
    text.replace(|c: char| matches!(c, '0'..='9' | 'a'..='f'), "#")
}

#[tokio::test]
async fn what_is_written_today_is_format_1() {
    let node = Node::start(Spec::new());
    let (client, before) = (client([node.url()]), time(&node));
    let writer = client.mutex("foobar").lock().await.unwrap();
    let _reader = client.rwlock("stock").read().await.unwrap();
    let waiter = client.mutex("stock");
    tokio::spawn(async move { waiter.lock().await });
    eventually("a waiter stands", || node.get("redfence:queue:stock").is_some()).await;
    let keys = ["foobar", MARKER, "redfence:queue:stock", "redfence:readers:stock", "stock"];
    assert_eq!(node.lock_keys(), keys);

    let marker: Vec<u8> = node.cmd(&["GET", MARKER]);
    assert_eq!((marker.len(), node.cmd::<i64>(&["PTTL", MARKER])), (133_120, -1));
    assert_eq!(marker[MARK_AT..][..8], u64::from(writer.token()).to_be_bytes());
    let (words, run_id) = (header(&node), node.info("run_id").unwrap());
    let (id, born, floor) = (&words[2], &words[5], &words[8]);
    let expected = format!("redfence 1 {id} founded {run_id} {born} 60602000 0 {floor} {id} 0 0");
    assert_eq!(String::from_utf8_lossy(&marker[..1984]), format!("{expected:1984}"));
    let seal = String::from_utf8_lossy(&marker[1984..2048]);
    let list = redis::Script::new(&node.address()).get_hash().to_owned();
    assert_eq!((&seal[..40], shape(&seal[40..])), (&*list, format!(" {:23}", "#".repeat(16))));
    assert_eq!(shape(id), "#".repeat(16));
    assert!([before, born.parse().unwrap(), floor.parse().unwrap(), time(&node)].is_sorted());

    let owner = shape("rf:000102030405060708090a0b0c0d0e0f");
    assert_eq!(shape(&node.get("foobar").unwrap()), owner);
    assert_eq!(node.get("stock").unwrap(), "rf:shared");
    let (reader, expiry): (String, u64) = node.cmd(&["ZRANGE", keys[3], "0", "-1", "WITHSCORES"]);
    assert_eq!(shape(&reader), owner);
    assert!((30..60).contains(&Duration::from_millis(expiry - before / 1000).as_secs()));
    let queue =
        "1767225600000000\n1767225600000002 00000000000000080000000000000002 x 1767225603000002";
    assert_eq!(shape(&node.get(keys[2]).unwrap()), shape(queue));
    let channels: Vec<String> = node.cmd(&["PUBSUB", "CHANNELS"]);
    assert_eq!(shape(&channels.concat()), shape("redfence:wake:0000000000000008"));
}

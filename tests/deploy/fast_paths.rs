//! What the script's fast paths leave on a node. They differ by server, and a guard cannot tell.

use crate::support::*;
use harness::{Node, PATIENCE, Spec};
use redfence::{Client, Lease};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);
/// A name, and the offset of its mark: the header is as long as 256 marks, and its slot is 1,780.
const FOOBAR: (&str, &str) = ("foobar", "#2036");

/// `node` must be blank.
pub async fn keep_their_promises(node: &Node) {
    let connect =
        || ready_at_once(builder([node.url()]).max_ttl(4 * HOUR).lease(Lease::fixed(HOUR)));
    let (a, b) = (connect().await, connect().await);
    a_renewal_prolongs_only_its_own_key_and_never_shortens_it(node, &a).await;
    a_handover_offers_more_than_a_mark_that_is_ahead(node, &a, &b).await;
}

async fn a_renewal_prolongs_only_its_own_key_and_never_shortens_it(node: &Node, client: &Client) {
    let hours_left = || node.cmd::<u64>(&["TTL", NAME]).div_ceil(HOUR.as_secs());
    let guard = lock(client).await;
    guard.extend(2 * HOUR).await.unwrap();
    assert_eq!(hours_left(), 2);

    node.run(&["EXPIRE", NAME, &(4 * HOUR).as_secs().to_string()]);
    guard.extend(3 * HOUR).await.unwrap();
    assert_eq!(hours_left(), 4);

    node.run(&["SET", NAME, "somebody else's", "EX", &HOUR.as_secs().to_string()]);
    guard.extend(4 * HOUR).await.unwrap_err();
    assert_eq!(hours_left(), 1);
}

async fn a_handover_offers_more_than_a_mark_that_is_ahead(node: &Node, a: &Client, b: &Client) {
    let ((name, mark), ahead) = (FOOBAR, 1_u64 << 52);
    let first = a.mutex(name).lock_timeout(PATIENCE).await.unwrap();
    node.run(&["BITFIELD", MARKER, "SET", "i64", mark, &ahead.to_string()]);
    let mutex = b.mutex(name);
    let (second, ()) = tokio::join!(mutex.lock_timeout(PATIENCE), async {
        until_queued(a, name, 1).await;
        first.release().await.unwrap();
    });
    assert_eq!(u64::from(second.unwrap().token()), ahead + 1);
    assert_eq!(node.cmd::<Vec<u64>>(&["BITFIELD", MARKER, "GET", "i64", mark]), [ahead + 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_and_handovers_keep_their_promises() {
    keep_their_promises(&Node::start(Spec::new())).await;
}

/// A fast path swaps the proposal in before it knows the old mark, and must then write a higher one.
#[tokio::test]
async fn a_corrupt_mark_is_not_replaced_by_a_low_one_and_spoils_no_other_in_its_batch() {
    let node = Node::start(Spec::new());
    let client = warmed_up([node.url()]).await;
    let (name, mark) = FOOBAR;
    let corrupt = || node.run(&["BITFIELD", MARKER, "SET", "i64", mark, &i64::MAX.to_string()]);
    let (mutex, pool) = (client.mutex(name), client.semaphore(name, 2));

    corrupt();
    let (spoilt, sound) = (mutex.try_lock(), client.mutex("sound"));
    let (spoilt, sound) = tokio::join!(spoilt, sound.try_lock());
    let token = u64::from(sound.unwrap().unwrap().token()).to_be_bytes();
    assert!(node.cmd::<Vec<u8>>(&["GET", MARKER]).chunks(8).any(|mark| mark == token));
    assert_says(spoilt.unwrap_err(), "out of range");
    corrupt();
    assert_says(mutex.try_lock().await.unwrap_err(), "out of range");
    corrupt();
    assert_says(pool.try_acquire().await.unwrap_err(), "out of range");
    assert_eq!(node.cmd::<Vec<u64>>(&["BITFIELD", MARKER, "GET", "i64", mark]), [1 << 53]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_that_a_full_node_cannot_queue_is_told_so() {
    let node = Node::start(Spec::new());
    let (holder, late) = (warmed_up([node.url()]).await, warmed_up([node.url()]).await);
    let _guard = lock(&holder).await;
    let _first = waiter(&holder, NAME);
    until_queued(&holder, NAME, 1).await;
    node.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_says(late.mutex(NAME).lock_timeout(2 * SECOND).await.unwrap_err(), "OOM");
}

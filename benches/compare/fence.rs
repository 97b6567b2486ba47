//! The fence in Redis: the time of a prune, and the bytes of a call.

use crate::Scale;
use crate::measure::{medians, micros};
use crate::report::Bound::AtMost;
use crate::report::Row;
use futures::{StreamExt, stream};
use harness::{Node, PATIENCE};
use redfence::FencingToken;
use redfence::fence::redis::Store;
use std::time::{Duration, Instant};

const CALLS: u32 = 100;

/// Claims `size` resources on an empty server, and returns how long it takes to forget them all.
async fn prune(server: &Node, token: FencingToken, size: usize) -> f64 {
    server.flush();
    let store = Store::new(server.url()).unwrap().timeout(PATIENCE);
    let claim = async |number| drop(store.claim(&format!("order:{number}"), token).await.unwrap());
    stream::iter(0..size).for_each_concurrent(64, claim).await;
    let age = Duration::from_millis(1);
    tokio::time::sleep(age * 10).await;
    let began = Instant::now();
    assert_eq!(store.prune(age).await.unwrap(), size as u64);
    micros(began.elapsed())
}

/// The mean that the server receives for one call. The call's own data is a few bytes, and counts too.
async fn bytes(server: &Node, call: impl AsyncFn()) -> f64 {
    let received = || server.info("total_net_input_bytes").unwrap().parse::<f64>().unwrap();
    let before = received();
    for _ in 0..CALLS {
        call().await;
    }
    (received() - before) / f64::from(CALLS)
}

pub async fn fence(server: &Node, scale: Scale) -> Vec<Row> {
    let token = FencingToken::try_from(1_u64 << 50).unwrap();
    let (few, many) = (scale.locks / 5, scale.locks * 2);
    let both = async || [prune(server, token, few).await, prune(server, token, many).await];
    let [short, long] = medians(scale.long_turns(), both).await;

    server.flush();
    let store = Store::new(server.url()).unwrap();
    let claim = store.claim("order:42", token).await.unwrap();
    let largest = [
        bytes(server, async || drop(store.claim("order:42", token).await.unwrap())).await,
        bytes(server, async || claim.set("paid", "1").await.unwrap()).await,
        bytes(server, async || drop(claim.get("paid").await.unwrap())).await,
    ];
    let what = format!("Pruning a Redis fence of {many} resources");
    vec![
        Row::ratio(&what, "us", long, &format!("{few} of them"), short)
            .must(AtMost(15.0))
            .aim(10.0),
        Row::alone(
            "What a call of the Redis fence sends",
            "B",
            largest.into_iter().fold(0.0, f64::max),
        )
        .must(AtMost(1000.0)),
    ]
}

//! Waits that should end as soon as their reason has: for a minimum hold, two accounts or a cache entry.

use crate::measure::{median, medians, micros, percentile, random};
use crate::report::Bound::AtMost;
use crate::report::Row;
use crate::{Scale, fleet};
use futures::future::join_all;
use harness::{Nodes, PATIENCE};
use redfence::{Client, Lease};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};

const HOLD: Duration = Duration::from_millis(100);
const ACCOUNTS: usize = 100;
const BETWEEN_TRANSFERS: Duration = Duration::from_millis(2);
const TRANSFER: Duration = Duration::from_millis(5);
const CALLERS: usize = 200;
const COMPUTING: Duration = Duration::from_millis(200);

/// Each client takes one name once, and keeps it for `work`. Returns the time from the first grant to the last.
async fn one_after_another(clients: &[Client], lease: Lease, work: Duration) -> f64 {
    let hold = async |client: &Client| {
        let guard = client.mutex("job").with_lease(lease).lock_timeout(PATIENCE).await.unwrap();
        let granted = Instant::now();
        sleep(work).await;
        guard.release().await.unwrap();
        granted
    };
    let mut grants = join_all(clients.iter().map(hold)).await;
    grants.sort();
    micros(grants[grants.len() - 1] - grants[0])
}

pub async fn minimum_holds(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    // The eleventh grant shows that the tenth hold is over.
    let (clients, lease) = (fleet::register(&nodes.urls(), 11).await, Lease::default());
    let both = async || {
        let minimum = one_after_another(&clients, lease.min_hold(HOLD), Duration::ZERO).await;
        [minimum, one_after_another(&clients, lease, HOLD).await]
    };
    let [minimum, real] = medians(scale.long_turns(), both).await;
    let what = format!("Ten minimum holds of {HOLD:?}");
    vec![Row::ratio(&what, "us", minimum, "ten real ones", real).must(AtMost(1.5)).aim(1.05)]
}

/// Starts transfers at a steady rate. Returns the p99 wait of those that do not name account 0.
async fn unrelated_wait(clients: &[Client], length: Duration) -> f64 {
    let (began, mut random) = (tokio::time::Instant::now(), random());
    let (mut related, mut unrelated) = (JoinSet::new(), JoinSet::new());
    let starts = (0..).map(|number| BETWEEN_TRANSFERS * number).take_while(|it| *it < length);
    for (start, client) in starts.zip(clients.iter().cycle()) {
        sleep_until(began + start).await;
        let pair = rand::seq::index::sample(&mut random, ACCOUNTS, 2).into_vec();
        let mutex = client.mutex_all(pair.iter().map(|account| format!("account:{account}")));
        let transfers = if pair.contains(&0) { &mut related } else { &mut unrelated };
        transfers.spawn(async move {
            let asked = Instant::now();
            // One that is never served counts with all the time that it was given.
            let _guard = mutex.lock_timeout(PATIENCE).await;
            let wait = micros(asked.elapsed());
            sleep(TRANSFER).await;
            wait
        });
    }
    let waits = unrelated.join_all().await;
    related.shutdown().await;
    percentile(&waits, 0.99)
}

pub async fn transfers(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let clients = fleet::register(&nodes.urls(), 5).await;
    let both = async || {
        let free = unrelated_wait(&clients[1..], scale.turn * 4).await;
        let _for_long = clients[0].mutex("account:0").lock_timeout(PATIENCE).await.unwrap();
        [free, unrelated_wait(&clients[1..], scale.turn * 4).await]
    };
    let [free, held] = medians(scale.long_turns(), both).await;
    let what =
        format!("Transfers among {ACCOUNTS} accounts, one held for long: p99 wait of the others");
    vec![
        Row::alone(&what, "us", held).must(AtMost(1e6)),
        Row::ratio(&what, "us", held, "none held", free).aim(1.0),
    ]
}

pub async fn single_flight(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (clients, mut times) = (fleet::register(&nodes.urls(), 8).await, Vec::new());
    for turn in 0..scale.turns {
        let (cache, began) = (Arc::new(OnceLock::new()), Instant::now());
        let call = |client: Client| {
            let cache = cache.clone();
            async move {
                let lookup = async || Ok::<_, redfence::Error>(cache.get().copied());
                let compute = async |_: &redfence::Guard| {
                    sleep(COMPUTING).await;
                    cache.set(turn).expect("it was computed twice");
                    Ok(turn)
                };
                client.single_flight(format!("entry:{turn}"), lookup, compute).await.unwrap()
            }
        };
        let answers = join_all(clients.iter().cycle().take(CALLERS).cloned().map(call)).await;
        times.push(micros(began.elapsed()));
        assert_eq!(answers, [turn; CALLERS]);
    }
    let what = format!("`single_flight`, {CALLERS} callers, 8 clients: until all have the value");
    vec![
        Row::ratio(&what, "us", median(&times), "computing it", micros(COMPUTING))
            .must(AtMost(1.5)),
    ]
}

//! Whether a very long queue keeps its order, and leaves the node's other locks alone.

use crate::Scale;
use crate::fleet::{self, Bystanders, Losses};
use crate::report::Row;
use harness::{Node, Spec};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

const NAME: &str = "order:hot";
const BETWEEN_ARRIVALS: Duration = Duration::from_micros(400);
/// Tickets come from each client's estimate of the node's clock, so near arrivals may swap.
const SAME_ARRIVAL: Duration = Duration::from_millis(100);
const LONGEST_RUN: Duration = Duration::from_secs(30);

/// How many of these arrivals, in the order of their service, came before anybody clearly later.
fn in_order(served: &[Instant]) -> usize {
    let mut latest = None;
    let is_in_order = |arrived: &&Instant| {
        latest = latest.max(Some(**arrived));
        latest <= Some(**arrived + SAME_ARRIVAL)
    };
    served.iter().filter(is_in_order).count()
}

pub async fn queue(Scale { queue: size, turn, .. }: Scale) -> Vec<Row> {
    let node = Node::start(Spec::new().args(["--maxclients", &(size + 1000).to_string()]));
    let (urls, mut losses) = ([node.url()], Losses::default());
    fleet::init(&urls).await;
    let clients = fleet::register(&urls, size + 1).await;
    let gate = clients[size].mutex(NAME).lock().await.unwrap();
    let bystanders = Bystanders::take(&urls, &clients[0], 100).await;

    let (began, served, mut waiters) =
        (Instant::now(), Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for (place, client) in (0..).zip(&clients[..size]) {
        sleep_until(began + BETWEEN_ARRIVALS * place).await;
        let (mutex, served) = (client.mutex(NAME), served.clone());
        waiters.spawn(timeout_at(began + LONGEST_RUN, async move {
            let arrived = Instant::now();
            let guard = mutex.lock().await.unwrap();
            served.lock().unwrap().push(arrived);
            guard.release().await.ok();
        }));
    }
    sleep(turn * 2).await;
    drop(gate);
    waiters.join_all().await;
    bystanders.count_into(&mut losses).await;
    fleet::shut_down(clients).await;

    let (what, wronged) =
        (format!("{size} waiting clients"), size - in_order(&served.lock().unwrap()));
    // So many clients fill two cores by themselves, so the outcome depends on the machine.
    vec![
        Row::alone(&format!("{what}: overtaken or not served"), "", wronged as f64).aim(0.0),
        losses.figure(&what).aim(0.0),
    ]
}

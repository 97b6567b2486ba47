//! Locks of 256 names: far more at once than the nodes can serve, and ones that overlap.

use crate::Scale;
use crate::fleet::{self, Bystanders, Losses};
use crate::measure::random;
use crate::report::Bound::AtLeast;
use crate::report::Row;
use futures::future::join_all;
use harness::Nodes;
use redfence::{Client, Mutex};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const NAMES: usize = 256;
const LONGEST_BURST: Duration = Duration::from_secs(40);

/// Cycles a second, of tasks that each take and release their locks in turn, for at most `limit`.
async fn rate(
    tasks: impl Iterator<Item = impl Iterator<Item = Mutex> + Send + 'static>,
    limit: Duration,
) -> f64 {
    let began = Instant::now();
    let tasks = tasks.map(|locks| {
        tokio::spawn(async move {
            let mut cycles = 0;
            let work = async {
                for mutex in locks {
                    let guard = mutex.lock().await.unwrap();
                    cycles += usize::from(guard.release().await.is_ok());
                }
            };
            timeout_at(began + limit, work).await.ok();
            cycles
        })
    });
    let cycles: usize = join_all(tasks).await.into_iter().map(Result::unwrap).sum();
    cycles as f64 / began.elapsed().as_secs_f64()
}

/// Locks that share no name with each other, nor with those of another `series`.
fn disjoint(client: &Client, series: String) -> impl Iterator<Item = Mutex> + use<> {
    let client = client.clone();
    (0..)
        .map(move |lock| client.mutex_all((0..NAMES).map(|name| format!("{series}:{lock}:{name}"))))
}

pub async fn burst(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (urls, mut losses) = (nodes.urls(), Losses::default());
    let clients = fleet::connect(&urls, 1).await;
    let bystanders = Bystanders::take(&urls, &clients[0], scale.burst / 5).await;
    let calm = (0..4).map(|task| disjoint(&clients[0], format!("calm:{task}")));
    let calm = rate(calm, scale.turn * 5).await;
    let at_once =
        (0..scale.burst).map(|task| disjoint(&clients[0], format!("burst:{task}")).take(1));
    let at_once = rate(at_once, LONGEST_BURST).await;
    bystanders.count_into(&mut losses).await;
    fleet::shut_down(clients).await;
    let what = format!("{} locks of {NAMES} names at once", scale.burst);
    vec![
        Row::ratio(&format!("{what}: cycles"), "/s", at_once, "4 tasks, one lock at a time", calm)
            .must(AtLeast(0.7))
            .aim(0.9),
        losses.row(&what),
    ]
}

pub async fn overlapping(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let mut rows = Vec::new();
    for (count, label) in [(1, "1 client"), (4, "4 clients")] {
        let clients = fleet::connect(&nodes.urls(), count).await;
        let task = |client: &Client| {
            let (client, mut random) = (client.clone(), random());
            std::iter::repeat_with(move || {
                let seats = rand::seq::index::sample(&mut random, 1000, NAMES);
                client.mutex_all(seats.iter().map(|seat| format!("seat:{count}:{seat}")))
            })
        };
        let grants = rate(clients.iter().cycle().take(16).map(task), scale.turn * 6).await;
        let what = format!("Any {NAMES} of 1000 names, 16 tasks, {label}: cycles");
        // No peer locks several names, so this bound is a rate, for two cores.
        rows.push(Row::alone(&what, "/s", grants).must(AtLeast(20.0)));
        fleet::shut_down(clients).await;
    }
    rows
}

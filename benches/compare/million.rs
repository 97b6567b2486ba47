//! As many held locks as the machine may bear, and who has the work of renewing them.

use crate::memory::cpu_micros;
use crate::report::Row;
use crate::{Scale, fleet};
use futures::future::join_all;
use harness::{Node, Nodes};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

const TASKS: usize = 512;
const LONGEST_TAKING: Duration = Duration::from_secs(120);

/// The CPU time so far of this process and of all nodes, in seconds.
fn cpu_times(nodes: &Nodes) -> [f64; 2] {
    let time = |node: &Node, field| node.info(field).unwrap().parse::<f64>().unwrap();
    let times = nodes.iter().map(|node| time(node, "used_cpu_user") + time(node, "used_cpu_sys"));
    [cpu_micros() / 1e6, times.sum()]
}

pub async fn million(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (count, length) = (scale.locks * 10, scale.soak);
    let clients = fleet::connect(&nodes.urls(), 1).await;
    let limit = Instant::now() + LONGEST_TAKING;
    let task = |first| {
        let client = clients[0].clone();
        tokio::spawn(async move {
            let mut guards = Vec::new();
            let take = async {
                for number in (first..count).step_by(TASKS) {
                    guards.push(client.mutex(format!("order:{number}")).lock().await.unwrap());
                }
            };
            timeout_at(limit, take).await.ok();
            guards
        })
    };
    let guards: Vec<_> =
        join_all((0..TASKS).map(task)).await.into_iter().flat_map(Result::unwrap).collect();
    let (began, before) = (Instant::now(), cpu_times(nodes));
    sleep(length).await;
    let (after, seconds) = (cpu_times(nodes), began.elapsed().as_secs_f64());
    let lost = guards.iter().filter(|guard| !guard.is_held()).count();
    fleet::shut_down(clients).await;
    let row = |figure, unit, value| {
        Row::alone(&format!("{count} locks held for {length:?}: {figure}"), unit, value)
    };
    let share_of_a_core = |i: usize| (after[i] - before[i]) / seconds * 100.0;
    vec![
        row("never granted", "", (count - guards.len()) as f64).aim(0.0),
        row("lost", "", lost as f64).aim(0.0),
        row("the client's use of a core", "%", share_of_a_core(0)),
        row("the five nodes' use of a core", "%", share_of_a_core(1)),
    ]
}

//! Clients that live for one call, as in a cron job or on the command line.

use crate::measure::{medians, micros};
use crate::report::Bound::AtMost;
use crate::report::Row;
use crate::{Scale, delay};
use harness::{Nodes, PATIENCE};
use redfence::Client;
use std::process::Command;
use std::time::{Duration, Instant};

/// So long that the work between round trips does not add up to half of one.
const ROUND_TRIP: Duration = Duration::from_millis(50);
const RUN: &str = "run x -- true";

/// How long `redfence` takes with these arguments, from its start to its exit.
fn command_line(arguments: &str, urls: &[String]) -> f64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redfence"));
    // Away from the settings of whoever runs the benchmark.
    let empty = tempfile::tempdir().unwrap();
    command.current_dir(&empty).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.args(arguments.split(' ')).env("REDFENCE_NODES", urls.join(","));
    let began = Instant::now();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    micros(began.elapsed())
}

async fn first_lock(urls: &[String]) -> f64 {
    let began = Instant::now();
    let client = Client::builder(urls).build().unwrap();
    let guard = client.mutex("x").lock_timeout(PATIENCE).await.unwrap();
    let time = micros(began.elapsed());
    guard.release().await.unwrap();
    client.shutdown().await;
    time
}

/// The proxy does not delay TCP's own handshake, so that is not among them.
pub async fn round_trips(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (near, far) = (nodes.urls(), delay::urls(nodes, ROUND_TRIP));
    // The nodes now have the scripts, as they do in service.
    first_lock(&near).await;
    let row = |what, [near, far]: [f64; 2]| {
        Row::alone(what, "round trips", ((far - near) / micros(ROUND_TRIP)).round())
    };
    let library =
        medians(scale.turns, async || [first_lock(&near).await, first_lock(&far).await]).await;
    let run =
        medians(scale.turns, async || [&near, &far].map(|urls| command_line(RUN, urls))).await;
    vec![
        row("A new client's first lock", library).must(AtMost(3.0)).aim(2.0),
        row("`redfence run x -- true`", run).must(AtMost(4.0)).aim(3.0),
    ]
}

pub async fn frozen(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let mut rows = Vec::new();
    for arguments in [RUN, "list"] {
        let both = async || {
            let healthy = command_line(arguments, &nodes.urls());
            nodes[0].pause();
            let frozen = command_line(arguments, &nodes.urls());
            nodes[0].resume();
            [healthy, frozen]
        };
        let [healthy, frozen] = medians(scale.turns, both).await;
        let what = format!("`redfence {arguments}`, one node frozen: extra time");
        // The aim is none, and two runs of a process differ by about 2 ms anyway.
        rows.push(
            Row::alone(&what, "us", (frozen - healthy).max(0.0)).must(AtMost(30_000.0)).aim(2000.0),
        );
    }
    rows
}

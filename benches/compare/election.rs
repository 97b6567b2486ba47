//! Elections: the time without a leader, and what observers cost while nothing changes.

use crate::measure::{median, medians, micros};
use crate::report::Bound::AtMost;
use crate::report::Row;
use crate::{Scale, delay, fleet};
use harness::{Node, Nodes, PATIENCE};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const ELECTION: &str = "scheduler";
/// Long enough that the figure counts round trips, and not the work on two cores.
const ROUND_TRIP: Duration = Duration::from_millis(5);

pub async fn resign(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let ports: Vec<_> = nodes.iter().map(|node| delay::start(node.port(), ROUND_TRIP)).collect();
    let urls: Vec<_> = ports.iter().map(|port| format!("redis://127.0.0.1:{port}")).collect();
    let clients = fleet::connect(&urls, 2).await;
    let campaign = async |number: usize| {
        let election = clients[number % 2].election(ELECTION);
        (election.campaign_timeout("address", PATIENCE).await.unwrap(), Instant::now())
    };
    let (mut leader, mut gaps) = (campaign(0).await.0, Vec::new());
    for number in 1..=5 * scale.turns {
        let resign = async {
            // The next candidate joins the queue meanwhile.
            sleep(ROUND_TRIP * 10).await;
            let resigned = Instant::now();
            leader.release().await.unwrap();
            resigned
        };
        let (resigned, (next, led)) = tokio::join!(resign, campaign(number));
        gaps.push((led - resigned).as_secs_f64() * 1e6);
        leader = next;
    }
    let ping = median(&delay::pings(ports[0], 5 * scale.turns));
    let what = format!("Round trips of {ROUND_TRIP:?}: from a resignation to the next leader, p50");
    vec![Row::ratio(&what, "us", median(&gaps), "PING", ping).must(AtMost(4.0))]
}

/// How long one client takes to start `count` observers, each after the last has had its first answer.
async fn start_observers(nodes: &Nodes, count: usize) -> f64 {
    let (clients, mut waiting) = (fleet::connect(&nodes.urls(), 1).await, JoinSet::new());
    let began = Instant::now();
    for number in 0..count {
        let mut observer = clients[0].election(format!("shard:{number}")).observe();
        assert_eq!(timeout(PATIENCE, observer.next()).await.unwrap().unwrap(), None);
        waiting.spawn(async move { observer.next().await });
    }
    let time = micros(began.elapsed());
    waiting.shutdown().await;
    fleet::shut_down(clients).await;
    time
}

pub async fn observers(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (few, many) = (scale.locks / 100, scale.locks / 10);
    let both = async || [start_observers(nodes, few).await, start_observers(nodes, many).await];
    let [short, long] = medians(scale.long_turns(), both).await;
    let what = format!("Starting {many} observers, one by one");
    vec![
        Row::ratio(&what, "us", long, &format!("{few} of them"), short)
            .must(AtMost(15.0))
            .aim(10.0),
    ]
}

pub async fn idle(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let mut clients = fleet::connect(&nodes.urls(), scale.crowds[2] + 1).await;
    let candidate = clients.pop().unwrap().election(ELECTION);
    let leader = candidate.campaign_timeout("address", PATIENCE).await.unwrap();
    let settle = scale.soak / 4;
    sleep(settle).await;
    let without = commands_per_second(nodes, scale.soak / 2).await;

    let mut waiting = JoinSet::new();
    for client in &clients {
        let mut observer = client.election(ELECTION).observe();
        let first = timeout(PATIENCE, observer.next()).await.unwrap().unwrap();
        assert_eq!(first.map(|it| it.token()), Some(leader.token()));
        waiting.spawn(async move { observer.next().await });
    }
    // An observer polls every 50 to 70 s, so in a full run this window has one poll of each.
    sleep(settle).await;
    let with = commands_per_second(nodes, scale.soak * 4 / 3).await;
    assert!(waiting.try_join_next().is_none(), "an observer was told of a change");
    leader.release().await.unwrap();
    for told in timeout(PATIENCE, waiting.join_all()).await.unwrap() {
        assert_eq!(told.unwrap(), None);
    }

    let count = clients.len();
    fleet::shut_down(clients).await;
    vec![
        Row::alone(&format!("{count} idle clients: a node's commands"), "a second", without),
        Row::alone("An idle observer in each: further commands", "a second", with - without)
            .must(AtMost(200.0)),
    ]
}

/// The mean over the nodes. It counts a script, and each command that the script runs.
async fn commands_per_second(nodes: &Nodes, window: Duration) -> f64 {
    let of = |node: &Node| node.info("total_commands_processed").unwrap().parse::<f64>().unwrap();
    let mean = || nodes.iter().map(of).sum::<f64>() / nodes.len() as f64;
    let (before, began) = (mean(), Instant::now());
    sleep(window).await;
    (mean() - before) / began.elapsed().as_secs_f64()
}

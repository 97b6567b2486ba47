//! The workloads that measure time.

use crate::measure::{Names, Turn, median, percentile, turn, typical};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::Row;
use crate::subject::{DISTRIBUTED_LOCK, Subject};
use crate::{Scale, delay, etcd, raises};
use futures::future::join_all;
use harness::Nodes;
use std::time::Duration;

const RSLOCK_DEFAULT_DELAY: Duration = Duration::from_millis(200);
const HOT: Names = Names::One(Duration::from_millis(1));
const DISTANT: &str = "Round trips of 1, 1, 2, 10, 30 ms: acquire p50";

async fn ours(urls: &[String], clients: usize) -> Vec<Subject> {
    join_all((0..clients).map(|_| Subject::redfence(urls))).await
}

async fn rslocks(urls: &[String], clients: usize, retry_delay: Duration) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for _ in 0..clients {
        subjects.push(Subject::rslock(urls, retry_delay).await);
    }
    subjects
}

/// The turns of each rival. They alternate, so that noise falls on all alike.
async fn alternate<const N: usize>(
    rivals: [&[Subject]; N],
    tasks: usize,
    names: Names,
    scale: Scale,
) -> [Vec<Turn>; N] {
    let mut turns = [const { Vec::new() }; N];
    for _ in 0..scale.turns {
        for (rival, turns) in rivals.iter().zip(&mut turns) {
            turns.push(turn(rival, tasks, names, scale.turn).await);
        }
    }
    turns
}

async fn beside_rslock(
    urls: &[String],
    clients: usize,
    tasks: usize,
    scale: Scale,
) -> [Vec<Turn>; 2] {
    let (ours, theirs) =
        (ours(urls, clients).await, rslocks(urls, clients, RSLOCK_DEFAULT_DELAY).await);
    alternate([&ours, &theirs], tasks, Names::Distinct, scale).await
}

async fn await_all_nodes(ours: &Subject) {
    let Subject::Redfence(client) = ours else { unreachable!() };
    harness::eventually_async("all nodes serve", async || client.status().await.serving() == 5)
        .await;
}

fn acquire_p50(turn: &Turn) -> f64 {
    median(&turn.acquires)
}

fn wait_p99(turn: &Turn) -> f64 {
    percentile(&turn.acquires, 0.99)
}

fn row(what: &str, unit: &'static str, turns: [&[Turn]; 2], figure: fn(&Turn) -> f64) -> Row {
    Row::ratio(what, unit, typical(turns[0], figure), "rslock", typical(turns[1], figure))
}

fn cycles_of(tasks: usize, clients: usize) -> String {
    format!("{tasks} tasks, {clients} client{}: cycles", if clients == 1 { "" } else { "s" })
}

/// Ports and URLs that lead to the nodes with the round trips of [`DISTANT`].
fn far_away(nodes: &Nodes) -> (Vec<u16>, Vec<String>) {
    let delays = [1, 1, 2, 10, 30].map(Duration::from_millis);
    let ports: Vec<_> =
        nodes.iter().zip(delays).map(|(node, delay)| delay::start(node.port(), delay)).collect();
    let urls: Vec<_> = ports.iter().map(|port| format!("redis://127.0.0.1:{port}")).collect();
    (ports, urls)
}

pub async fn lone(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let short = Scale { turns: scale.turns * 5, turn: scale.turn / 5, ..scale };
    let [ours, theirs] = beside_rslock(&nodes.urls(), 1, 1, short).await;
    vec![
        row("1 task: acquire p50", "us", [&ours, &theirs], acquire_p50).must(AtMost(1.35)).aim(1.0),
        row("1 task: acquire and release p50", "us", [&ours, &theirs], |turn| median(&turn.cycles))
            .must(AtMost(1.2))
            .aim(0.9),
    ]
}

pub async fn many(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (mut rows, mut worst_share) = (Vec::new(), 0.0_f64);
    for (tasks, clients, must, aim) in
        [(64, 1, 2.0, 3.0), (64, 4, 1.4, 2.0), (512, 1, 2.5, 5.0), (512, 4, 2.5, 5.0)]
    {
        let before = raises::count();
        let [ours, theirs] = beside_rslock(&nodes.urls(), clients, tasks, scale).await;
        let acquires: usize = ours.iter().map(|turn| turn.acquires.len()).sum();
        worst_share = worst_share.max((raises::count() - before) as f64 / acquires as f64);
        rows.push(
            row(&cycles_of(tasks, clients), "/s", [&ours, &theirs], |turn| turn.cycles_per_second)
                .must(AtLeast(must))
                .aim(aim),
        );
    }
    rows.push(
        Row::alone(
            "Acquires that take a second round trip, at worst, with 64 or 512 tasks",
            "%",
            worst_share * 100.0,
        )
        .must(AtMost(1.0)),
    );
    rows
}

pub async fn distant(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (ports, urls) = far_away(nodes);
    let [ours, theirs] = beside_rslock(&urls, 1, 1, scale).await;
    let third = median(&delay::pings(ports[2], 25 * scale.turns));
    vec![
        row(DISTANT, "us", [&ours, &theirs], acquire_p50).must(AtMost(0.1)),
        Row::ratio(DISTANT, "us", typical(&ours, acquire_p50), "third-fastest PING", third)
            .aim(1.1),
    ]
}

pub async fn faulty(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let urls = nodes.urls();
    let (client, rslock) = (ours(&urls, 1).await, rslocks(&urls, 1, RSLOCK_DEFAULT_DELAY).await);
    let lone = async |subject: &[Subject]| turn(subject, 1, Names::Distinct, scale.turn / 2).await;
    let (mut healthy, mut stopped, mut dead) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..scale.turns {
        healthy.push(lone(&client).await);
        nodes[0].pause();
        stopped.push(lone(&client).await);
        nodes[0].resume();
        await_all_nodes(&client[0]).await;
    }
    nodes[0].pause();
    let stalled = acquire_p50(&lone(&rslock).await);
    // A restarted node would sit out a minute, so the dead turns cannot alternate with healthy ones.
    nodes[0].kill();
    for _ in 0..scale.turns {
        dead.push(lone(&client).await);
    }
    let [healthy, stopped, dead] =
        [healthy, stopped, dead].map(|turns| typical(&turns, acquire_p50));
    vec![
        Row::ratio("One node stopped: acquire p50", "us", stopped, "all healthy", healthy)
            .must(AtMost(1.1)),
        Row::ratio("One node stopped: acquire p50", "us", stopped, "rslock", stalled),
        Row::ratio("One node dead: acquire p50", "us", dead, "all healthy", healthy)
            .must(AtMost(1.1)),
    ]
}

/// 16 tasks on one name: the rate of new owners and the p99 wait, against rslock at its best delay.
async fn one_name(
    what: &str,
    urls: &[String],
    clients: usize,
    delays: [u64; 5],
    scale: Scale,
) -> [Row; 2] {
    let handovers = |turn: &Turn| turn.handovers_per_second;
    // Every delay takes its turns beside ours, since one trial of each often picks a poor one.
    let delays = delays.map(Duration::from_millis);
    let mut rivals = vec![ours(urls, clients).await];
    rivals.extend(join_all(delays.map(|delay| rslocks(urls, clients, delay))).await);
    let [ours, retrying @ ..]: [_; 6] =
        alternate(std::array::from_fn(|i| rivals[i].as_slice()), 16, HOT, scale).await;
    let rate = |(_, turns): &(Duration, Vec<Turn>)| typical(turns, handovers);
    let (best, theirs) =
        delays.into_iter().zip(retrying).max_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap();
    let row = |name, unit, figure: fn(&Turn) -> f64| {
        let (what, peer) = (format!("{what}: {name}"), format!("rslock at {best:?}"));
        Row::ratio(&what, unit, typical(&ours, figure), &peer, typical(&theirs, figure))
    };
    [row("new owners", "/s", handovers), row("p99 wait", "us", wait_p99)]
}

pub async fn contended(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let what = "One name, 16 tasks, 4 clients";
    let [rate, wait] = one_name(what, &nodes.urls(), 4, [2, 3, 5, 10, 20], scale).await;
    vec![rate.must(AtLeast(1.6)).aim(2.2), wait.must(AtMost(0.2)).aim(0.12)]
}

pub async fn contended_far(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    // With fewer holds a second, a turn must be longer to have a 99th percentile.
    let scale = Scale { turns: scale.turns.div_ceil(2), turn: scale.turn * 2, ..scale };
    let (what, urls) =
        ("One name, 16 clients, 2 ms away", delay::urls(nodes, Duration::from_millis(2)));
    let [rate, wait] = one_name(what, &urls, 16, [2, 5, 10, 20, 40], scale).await;
    vec![rate.must(AtLeast(1.2)).aim(1.45), wait.must(AtMost(0.25))]
}

/// It has nodes apart from rslock's, as it leaves keys behind whose expiry would slow later turns.
pub async fn beside_distributed_lock(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let scale = Scale { turns: scale.turns.div_ceil(2), turn: scale.turn / 2, ..scale };
    let compare = async |what: &str, [ours, theirs]: &[Vec<Subject>; 2], tasks| {
        let (unit, figure): (_, fn(&Turn) -> f64) =
            if tasks == 1 { ("us", acquire_p50) } else { ("/s", |turn| turn.cycles_per_second) };
        let [ours, theirs] = alternate([ours, theirs], tasks, Names::Distinct, scale).await;
        Row::ratio(what, unit, typical(&ours, figure), DISTRIBUTED_LOCK, typical(&theirs, figure))
    };
    let rivals =
        [ours(&nodes.urls(), 1).await, vec![Subject::distributed_lock(&nodes.urls()).await]];
    let lone = compare("1 task: acquire p50", &rivals, 1).await;
    nodes[0].pause();
    let stopped = compare("One node stopped: acquire p50", &rivals, 1).await;
    nodes[0].resume();
    await_all_nodes(&rivals[0][0]).await;
    vec![lone, stopped, compare(&cycles_of(64, 1), &rivals, 64).await]
}

pub async fn beside_etcd(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let scale = Scale { turns: scale.long_turns(), ..scale };
    let cluster = etcd::Cluster::start().await;
    let (urls, etcd) = (nodes.urls(), [Subject::Etcd(cluster.leader)]);
    let (one, four) = (ours(&urls, 1).await, ours(&urls, 4).await);
    let compare =
        async |what: &str, unit, ours: &[Subject], tasks, names, figure: fn(&Turn) -> f64| {
            let [ours, theirs] = alternate([ours, &etcd], tasks, names, scale).await;
            Row::ratio(what, unit, typical(&ours, figure), "etcd", typical(&theirs, figure))
        };
    vec![
        compare("1 task: acquire p50", "us", &one, 1, Names::Distinct, acquire_p50).await,
        compare("64 tasks, 1 client: cycles", "/s", &one, 64, Names::Distinct, |turn| {
            turn.cycles_per_second
        })
        .await,
        compare("One name, 16 tasks, 4 clients: new owners", "/s", &four, 16, HOT, |turn| {
            turn.handovers_per_second
        })
        .await,
    ]
}

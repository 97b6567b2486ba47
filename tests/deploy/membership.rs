//! Changing the members and `max_ttl` while locks are held and taken.

use crate::clocks::HOUR_MS;
use crate::every_kind::{Holds, kept_out};
use crate::support::*;
use harness::{Child, Node, Nodes, Port, Spec, eventually, this_test};
use redfence::{Client, ClientBuilder, ErrorKind, Lease};
use std::fs::File;
use std::io::Write;
use std::time::Duration;
use tempfile::NamedTempFile;

/// Each step of a change takes this long, and a renewal may be late by two thirds of it.
const MAX_TTL: Duration = Duration::from_secs(3);
const WORKERS: usize = 4;
/// How many holds each process has before and after each change.
const TURNS: usize = 10;

fn settings(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
    builder(urls).max_ttl(MAX_TTL)
}

/// Until its stdin ends, holds one lock throughout, and takes turns at another. It notes the
/// beginning and the end of each turn in the log.
async fn work(argument: &str) {
    let (log, urls) = argument.split_once('\n').unwrap();
    let (mut log, id) = (File::options().append(true).open(log).unwrap(), std::process::id());
    let client = settings(urls.split(',')).build().unwrap();
    let own = take(&client.mutex(format!("worker:{id}"))).await;
    let stdin = std::thread::spawn(|| std::io::stdin().lines().count());
    while !stdin.is_finished() {
        let guard = lock(&client).await;
        let note = format!("{} {id}\n", guard.token());
        log.write_all(note.as_bytes()).unwrap();
        tokio::time::sleep(ms(5)).await;
        log.write_all(note.as_bytes()).unwrap();
        guard.release().await.expect("no turn is lost");
        // So that the lock is often free, and several race for it.
        tokio::time::sleep(ms(u64::from(id % 4) * 10 + 30)).await;
    }
    own.release().await.expect("the long hold is not lost");
    client.shutdown().await;
}

struct Fleet {
    test: &'static str,
    log: NamedTempFile,
    workers: Vec<Child>,
}

impl Fleet {
    async fn start(test: &'static str, urls: &[String]) -> Self {
        let mut fleet = Self { test, log: NamedTempFile::new().unwrap(), workers: Vec::new() };
        fleet.workers = (0..WORKERS).map(|_| fleet.worker(urls)).collect();
        fleet.all_take_turns().await;
        fleet
    }

    fn worker(&self, urls: &[String]) -> Child {
        Child::test(self.test, &format!("{}\n{}", self.log.path().display(), urls.join(",")))
    }

    /// Each note's token and process.
    fn notes(&self) -> Vec<(u64, u32)> {
        let text = std::fs::read_to_string(self.log.path()).unwrap();
        let note = |line: &str| {
            let (token, id) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((token.parse().unwrap(), id.parse().unwrap()))
        };
        text.split_inclusive('\n').filter_map(note).collect()
    }

    async fn all_take_turns(&self) {
        let earlier = self.notes().len();
        eventually("every process has had its turns", || {
            let notes = self.notes().split_off(earlier);
            let count = |worker: &Child| notes.iter().filter(|(_, id)| *id == worker.id()).count();
            self.workers.iter().all(|worker| count(worker) >= 2 * TURNS)
        })
        .await;
    }

    fn finish(mut self) {
        self.workers.drain(..).for_each(stop);
        let notes = self.notes();
        let (holds, rest) = notes.as_chunks();
        assert!(rest.is_empty());
        for [begun, ended] in holds {
            assert_eq!(begun, ended, "two holders at once");
        }
        for pair in holds.windows(2) {
            assert!(pair[0][0].0 < pair[1][0].0, "a token fell: {pair:?}");
        }
    }
}

fn stop(mut worker: Child) {
    worker.close_stdin();
    assert!(worker.wait().success(), "a process failed");
}

/// Fails unless exactly these nodes are the members, and all serve.
async fn assert_members(urls: &[String]) {
    let status = settings(urls).build().unwrap().status().await;
    assert!(status.is_agreed() && status.serving() == urls.len(), "{status:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_become_five_and_then_another_three_under_load() {
    if let Some(argument) = harness::child_argument() {
        return work(&argument).await;
    }
    let nodes = Nodes::with(vec![Spec::new().movable_clock(); 6]);
    // Each new node is further behind, so no clock keeps the tokens in order.
    nodes.iter().zip(0..).for_each(|(node, hours)| node.set_clock_offset_ms(-hours * HOUR_MS));
    let urls = nodes.urls();
    ready_at_once(settings(&urls[..3])).await.shutdown().await;
    let fleet = Fleet::start(this_test!(), &urls).await;
    let operator = settings(&urls).build().unwrap();
    let holds = Holds::take(&operator, Lease::renewing(MAX_TTL)).await;
    for members in [&urls[..5], &urls[3..]] {
        operator.reconfigure(members).await.unwrap();
        assert_members(members).await;
        fleet.all_take_turns().await;
    }
    nodes[..3].iter().for_each(Node::kill);
    fleet.all_take_turns().await;
    kept_out(&settings(&urls[3..]).build().unwrap()).await;
    holds.release().await;
    fleet.finish();
}

/// `count` nodes, of which the first three are a set, and a client that lists them all.
async fn three_of(count: usize) -> (Nodes, Client) {
    let nodes = Nodes::of(count);
    ready_at_once(settings(&nodes.urls()[..3])).await.shutdown().await;
    let client = settings(nodes.urls()).build().unwrap();
    (nodes, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_member_is_replaced_under_holds_that_have_a_bare_majority() {
    let (nodes, client) = three_of(4).await;
    nodes[0].kill();
    let holds = Holds::take(&client, Lease::renewing(MAX_TTL)).await;
    client.reconfigure(&nodes.urls()[1..]).await.unwrap();
    assert_members(&nodes.urls()[1..]).await;
    nodes[1].kill();
    holds.extend(MAX_TTL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconfigure_that_is_interrupted_is_finished_by_running_it_again() {
    let (nodes, holder) = three_of(4).await;
    let (holds, urls) = (Holds::take(&holder, Lease::renewing(MAX_TTL)).await, nodes.urls());
    for step in ["adding", "waiting"] {
        let (operator, reached) = (settings(&urls).build().unwrap(), tokio::sync::Notify::new());
        let progress = |text: &str| _ = text.starts_with(step).then(|| reached.notify_one());
        tokio::select! {
            outcome = operator.reconfigure_with_progress(&urls, progress) => panic!("{outcome:?}"),
            () = reached.notified() => {}
        }
    }
    settings(&urls).build().unwrap().reconfigure(&urls).await.unwrap();
    assert_members(&urls).await;
    holds.release().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_members_become_one_though_the_other_dies_once_it_is_removed() {
    let nodes = Nodes::of(2);
    let (operator, urls) = (ready_at_once(settings(nodes.urls())).await, nodes.urls());
    let before = lock(&operator).await.token();
    let progress = |text: &str| _ = text.starts_with("waiting").then(|| nodes[1].kill());
    operator.reconfigure_with_progress(&urls[..1], progress).await.unwrap();
    assert_members(&urls[..1]).await;
    assert!(lock(&operator).await.token() > before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_in_the_middle_of_a_removal_names_the_address_that_it_needs() {
    let nodes = Nodes::of(3);
    let (route, removed) = (nodes.route(), tokio::sync::Notify::new());
    let (urls, operator) = (route.urls(), ready_at_once(settings(route.urls())).await);
    let progress = |text: &str| _ = text.starts_with("waiting").then(|| removed.notify_one());
    tokio::select! {
        outcome = operator.reconfigure_with_progress(&urls[..2], progress) => panic!("{outcome:?}"),
        () = removed.notified() => route[2].cut(),
    }
    nodes[0].restart_empty();
    nodes[2].restart_empty();
    assert_says(outage(&settings(&urls[..2]).build().unwrap()).await, &route[2].address());
    route[2].heal();
    drop(lock(&settings(&urls).build().unwrap()).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconfigure_that_was_killed_while_it_waited_does_not_fail_the_next() {
    let nodes = Nodes::of(1);
    let brief = builder(nodes.urls()).max_ttl(ms(300)).node_timeout(2 * SECOND);
    let operator = ready_at_once(brief).await;
    // What it leaves: a place in the queue, which lasts longer than two leases and a time-out.
    let entry = format!("{} 1 1  0 x 0 300 0   0 0  ", time(&nodes[0]) / 1000);
    nodes[0].run(&["SET", "redfence:waiter:killed", &entry, "PX", "3000"]);
    nodes[0].run(&["ZADD", "redfence:queue:redfence:reconfigure", "1", "killed"]);
    operator.reconfigure(nodes.urls()).await.unwrap();
    assert_eq!(nodes[0].get("redfence:waiter:killed"), None);
}

/// Both clients run on one thread, so that no stall lets one begin after the other's change.
#[tokio::test]
async fn of_two_reconfigures_at_once_one_wins() {
    let (nodes, one) = three_of(5).await;
    let (urls, other) = (nodes.urls(), settings(nodes.urls()).build().unwrap());
    let targets = [3, 4].map(|added| [&urls[..3], &urls[added..=added]].concat());
    match tokio::join!(one.reconfigure(&targets[0]), other.reconfigure(&targets[1])) {
        (Ok(()), Err(_)) => assert_members(&targets[0]).await,
        (Err(_), Ok(())) => assert_members(&targets[1]).await,
        outcomes => panic!("{outcomes:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lower_max_ttl_shortens_quarantines_only_once_the_longer_leases_are_over() {
    let nodes = initialised(Nodes::of(3), MAX_TTL).await;
    let (holds, _route) = crate::every_kind::cut_off(&nodes, MAX_TTL).await;
    let operator = builder(nodes.urls()).max_ttl(SECOND).build().unwrap();
    operator.reconfigure(nodes.urls()).await.unwrap();
    assert!(holds.0.iter().all(|(_, guard)| !guard.is_held()));
    assert!(operator.status().await.is_agreed());
    nodes[0].restart_empty();
    assert!(operator.status().await.nodes()[0].quarantine_left() < Some(2 * SECOND));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconfigure_to_a_node_that_is_dead_or_of_another_set_changes_nothing() {
    let (nodes, other, dead) = (three_of(3).await.0, set_of(3).await, Port::reserve());
    for (url, kind) in
        [(dead.url(), ErrorKind::Unavailable), (other[0].url(), ErrorKind::Misconfigured)]
    {
        let urls = [nodes.urls(), vec![url]].concat();
        let error = settings(&urls).build().unwrap().reconfigure(&urls).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_members(&nodes.urls()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_lists_only_removed_nodes_gets_no_lock() {
    let nodes = Nodes::of(2);
    let brief = |nodes: &[Node]| builder(nodes.iter().map(Node::url)).max_ttl(SECOND);
    let stale = ready_at_once(brief(&nodes[..1])).await;
    brief(&nodes).build().unwrap().reconfigure([nodes[1].url()]).await.unwrap();
    for client in [stale, brief(&nodes[..1]).build().unwrap()] {
        assert_says(refusal(&client).await, &nodes[1].address());
    }
}

//! A node that answers with errors is one failed vote with that cause, and comes back by itself.

use crate::every_kind::{Holds, KINDS};
use crate::support::*;
use futures::future::join_all;
use harness::{Node, Nodes, Port, Spec, eventually, eventually_async, eventually_blocking};
use redfence::{ErrorKind, Lease, NodeState};
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

/// `sicken` returns once the node is sick, with whatever must live until it is cured.
async fn is_one_failed_vote<T>(
    urls: Vec<String>,
    nodes: &Nodes,
    cause: &str,
    sicken: impl Fn(&Node) -> T,
    cure: impl Fn(&Node),
) {
    let connected = ready_at_once(builder(&urls)).await;
    let _first = sicken(&nodes[0]);
    let newcomer = client(&urls);
    for client in [&connected, &newcomer] {
        lock(client).await.release().await.unwrap();
        let status = client.status().await;
        assert_eq!((status.serving(), status.nodes()[0].state()), (2, NodeState::Failing));
        assert_says(status.nodes()[0].problem().unwrap(), cause);
    }
    let _second = sicken(&nodes[1]);
    for client in [&connected, &newcomer] {
        let error = outage(client).await;
        let about_second = error.node_causes().iter().find(|it| it.address() == nodes[1].address());
        assert_says(about_second.unwrap(), cause);
    }
    let (guard, ()) = tokio::join!(lock(&connected), async { nodes[..2].iter().for_each(cure) });
    until_held(nodes, NAME).await;
    guard.release().await.unwrap();
    until_settled(&newcomer).await;
}

fn set(name: &'static str, value: &'static str) -> impl Fn(&Node) {
    move |node| node.run(&["CONFIG", "SET", name, value])
}

/// Sends a command that does not end, and waits until others are refused with `code`.
fn occupy(node: &Node, command: &str, code: &str) -> TcpStream {
    let mut stream = TcpStream::connect(node.address()).unwrap();
    write!(stream, "{command}\r\n").unwrap();
    eventually_blocking("the node is occupied", || {
        node.try_cmd::<i64>(&["EXISTS", "k"]).is_err_and(|error| error.code() == Some(code))
    });
    stream
}

#[tokio::test(flavor = "multi_thread")]
async fn loading() {
    let slow = "--enable-debug-command yes --rdbcompression no --key-load-delay 10000 \
                --loading-process-events-interval-bytes 1024";
    let nodes = Nodes::with(vec![Spec::new().args(slow.split_whitespace()); 3]);
    let sicken = |node: &Node| {
        node.run(&["DEBUG", "POPULATE", "5000", "filler", "1024"]);
        occupy(node, "DEBUG RELOAD", "LOADING")
    };
    let cure = |node: &Node| {
        set("key-load-delay", "0")(node);
        eventually_blocking("it has loaded", || node.info("loading").unwrap() == "0");
    };
    is_one_failed_vote(nodes.urls(), &nodes, "LOADING", sicken, cure).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn busy() {
    let nodes = Nodes::of(3);
    let sicken = |node: &Node| {
        set("lua-time-limit", "200")(node);
        occupy(node, "EVAL 'while true do end' 0", "BUSY")
    };
    let cure = |node: &Node| {
        node.run(&["SCRIPT", "KILL"]);
        eventually_blocking("the script has ended", || node.try_cmd::<String>(&["PING"]).is_ok());
    };
    is_one_failed_vote(nodes.urls(), &nodes, "BUSY", sicken, cure).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn out_of_memory() {
    let nodes = Nodes::of(3);
    let (sicken, cure) = (set("maxmemory", "1"), set("maxmemory", "0"));
    is_one_failed_vote(nodes.urls(), &nodes, "OOM", sicken, cure).await;
}

fn fail_to_save(node: &Node) {
    let (_, directory): (String, String) = node.cmd(&["CONFIG", "GET", "dir"]);
    std::fs::create_dir(format!("{directory}/dump.rdb")).unwrap();
    set("save", "3600 1")(node);
    node.run(&["BGSAVE"]);
    eventually_blocking("saving fails", || node.info("rdb_last_bgsave_status").unwrap() != "ok");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_the_nodes_refuse_is_reported_and_arrives_once_they_are_well() {
    let nodes = set_of(3).await;
    let client = client(nodes.urls());
    let holds = Holds::take(&client, Lease::fixed(LONG)).await;
    catch_up(&client, &nodes).await;
    nodes.iter().for_each(fail_to_save);
    for (kind, guard) in holds.0 {
        let error = promptly(guard.release()).await.expect_err(&kind.name());
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert_says(&error, "MISCONF");
        assert_says(&error, "stay taken");
    }
    nodes.iter().for_each(set("save", ""));
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unable_to_save() {
    let nodes = Nodes::of(3);
    is_one_failed_vote(nodes.urls(), &nodes, "MISCONF", fail_to_save, set("save", "")).await;
}

/// Where INFO is allowed, the node is reported as a replica instead.
#[tokio::test(flavor = "multi_thread")]
async fn read_only() {
    let (nodes, master) = (Nodes::of(3), Port::reserve());
    let urls = nodes.iter().map(|node| url_with_rules(node, "-info")).collect();
    let sicken = |node: &Node| node.run(&["REPLICAOF", "127.0.0.1", &master.number().to_string()]);
    let cure = |node: &Node| node.run(&["REPLICAOF", "NO", "ONE"]);
    is_one_failed_vote(urls, &nodes, "READONLY", sicken, cure).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_demoted_and_promoted_again_comes_back_after_a_quarantine() {
    let (nodes, master) = (Nodes::of(1), Port::reserve());
    let client = ready_at_once(builder(nodes.urls()).max_ttl(SHORT)).await;
    nodes[0].run(&["REPLICAOF", "127.0.0.1", &master.number().to_string()]);
    assert_says(refusal(&client).await, "is a replica");
    nodes[0].run(&["REPLICAOF", "NO", "ONE"]);
    assert_says(outage(&client).await, "it restarted or lost its data");
    assert!(lock(&client).await.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_too_many_clients_is_an_outage_that_passes() {
    let nodes = set_of(1).await;
    connect([format!("{}/1", nodes[0].url())]).await.shutdown().await;
    let login = url_with_rules(&nodes[0], "");
    let mut only = redis::Client::open(nodes[0].url()).unwrap().get_connection().unwrap();
    let mut allow = |count| redis::cmd("CONFIG").arg(&["SET", "maxclients", count]).exec(&mut only);
    allow("1").unwrap();
    let clients = [nodes[0].url(), format!("{}/1", nodes[0].url()), login].map(|url| client([url]));
    for client in &clients {
        // The server's reply races its reset of the connection, so the cause is not always heard.
        eventually_async("the cause is given", async || {
            outage(client).await.to_string().contains("number of clients")
        })
        .await;
    }
    allow("100").unwrap();
    for client in &clients {
        lock(client).await.release().await.unwrap();
    }
}

pub async fn full_nodes_grant_nothing_and_lose_nothing(spec: Spec) {
    let nodes = initialised(Nodes::with(vec![spec; 3]), LONG).await;
    let (holder, rival) = (client(nodes.urls()), client(nodes.urls()));
    let holds = Holds::take(&holder, Lease::fixed(LONG / 2)).await;
    let queued = waiter(&rival, &KINDS[0].name());
    until_queued(&holder, &KINDS[0].name(), 1).await;
    nodes.iter().for_each(set("maxmemory", "1"));
    assert_eq!(holder.status().await.serving(), 0);
    holds.extend(LONG).await;
    // The takes go out behind the releases, with which they may share a batch. The mutex's can
    // find the rival ahead of it, and hears of the full nodes only at its next poll, a second later.
    let takes = KINDS.map(|kind| kind.ask(&holder, Lease::default(), 3 * SECOND));
    let (releases, takes) =
        (holds.0.into_iter().map(|(_, guard)| guard.release()), join_all(takes));
    let (releases, takes) = tokio::join!(biased; join_all(releases), takes);
    releases.into_iter().for_each(Result::unwrap);
    takes.into_iter().for_each(|refused| assert_says(refused.unwrap_err(), "OOM"));
    eventually("no hold is left", || nodes.iter().all(|node| lease_fields(node).is_empty())).await;
    assert!(!queued.is_finished());
    nodes.iter().for_each(set("maxmemory", "0"));
    assert!(served(queued).await.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn full_nodes_renew_and_release_every_kind_and_grant_none() {
    full_nodes_grant_nothing_and_lose_nothing(Spec::new()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_reconnects_to_full_nodes_keeps_its_locks() {
    let nodes = set_of(3).await;
    let route = nodes.route();
    let holder = client(route.urls());
    let holds = Holds::take(&holder, Lease::fixed(LONG)).await;
    nodes.iter().for_each(set("maxmemory", "1"));
    route.iter().for_each(|link| link.disconnect());
    holder.status().await;
    holds.extend(LONG).await;
    holds.release().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn flushed_scripts_fail_no_grant_renewal_or_release() {
    let nodes = Nodes::of(3);
    let client = ready_at_once(builder(nodes.urls())).await;
    let forget = || nodes.iter().for_each(|node| node.run(&["SCRIPT", "FLUSH"]));
    client.mutex("first").lock().await.unwrap().release().await.unwrap();
    nodes.iter().for_each(|node| node.run(&["CONFIG", "RESETSTAT"]));
    forget();
    let guard = client.mutex(NAME).try_lock().await.unwrap().unwrap();
    until_held(&nodes, NAME).await;
    forget();
    guard.extend(Duration::from_secs(60)).await.unwrap();
    forget();
    guard.release().await.unwrap();
    until_free(&nodes, NAME).await;
    assert!(nodes.iter().all(|node| node.info("errorstat_NOSCRIPT").is_some()));
}

/// Redis spares subscribers its idle time-out, so this user may not subscribe.
#[tokio::test(flavor = "multi_thread")]
async fn connections_closed_for_idleness_are_opened_again_and_cost_no_lock() {
    let nodes = Nodes::with(vec![Spec::new().args(["--timeout", "1"]); 3]);
    nodes.iter().for_each(|node| drop(url_with_rules(node, "-subscribe")));
    let route = nodes.route();
    let urls = route.iter().map(|link| format!("redis://app:pw@{}", link.address()));
    let client = ready_at_once(builder(urls).lease(Lease::fixed(Duration::from_secs(60)))).await;
    let guard = lock(&client).await;
    // So that the extension comes while the new connections shake hands.
    route.iter().for_each(|link| link.delay(Duration::from_millis(100)));
    eventually("each is closed", || route.iter().all(|link| link.connections() > 1)).await;
    guard.extend(Duration::from_secs(60)).await.unwrap();
    guard.release().await.unwrap();
    assert!(!is_busy(&client, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn try_lock_succeeds_straight_after_every_connection_was_closed() {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let client = ready_at_once(builder(route.urls())).await;
    for round in 0..10 {
        route.iter().for_each(|link| link.disconnect());
        assert!(client.mutex(format!("job:{round}")).try_lock().await.unwrap().is_some());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_is_extended_straight_after_every_connection_was_closed() {
    let nodes = set_of(3).await;
    let route = nodes.route();
    let holds = Holds::take(&client(route.urls()), Lease::fixed(LONG)).await;
    for _ in 0..10 {
        route.iter().for_each(|link| link.disconnect());
        holds.extend(LONG).await;
    }
}

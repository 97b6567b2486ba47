//! A node that forgets a lock must not grant it again.

use crate::every_kind::{Holds, cut_off, kept_out};
use crate::support::*;
use harness::{Node, Nodes, Port, Route, Snapshot, Spec};
use redfence::{Client, ErrorKind, Lease, NodeState};
use std::time::Duration;

type Forget = fn(&Node, &Snapshot);
const RESTART_EMPTY: Forget = |node, _| node.restart_empty();
const FLUSH: Forget = |node, _| node.flush();
const OLD_SNAPSHOT: Forget = Node::restart_from;

/// A holder had nodes 0 to 2. Node 2 has forgotten that, and the holder cannot reach any to notice.
struct Scene {
    nodes: Nodes,
    holds: Holds,
    /// The state of node 2 from before the holds.
    old_state: Vec<String>,
    /// A new client that has not spoken to any node yet.
    rival: Client,
    _network: (Route, [Port; 2]),
}

async fn scene(spec: Spec, max_ttl: Duration, forget: Forget) -> Scene {
    let nodes = initialised(Nodes::with(vec![spec; 5]), max_ttl).await;
    let (snapshot, old_state) = (nodes[2].snapshot(), nodes[2].cmd(&["HGETALL", MARKER]));
    let (route, dead) = (nodes.route(), [Port::reserve(), Port::reserve()]);
    let dead_urls = dead.each_ref().map(Port::url);

    let holder = builder(route.urls()[..3].iter().chain(&dead_urls)).max_ttl(max_ttl);
    let holds = Holds::take(&holder.build().unwrap(), Lease::fixed(max_ttl)).await;
    route.iter().for_each(|link| link.cut());
    forget(&nodes[2], &snapshot);
    assert!(nodes[2..].iter().all(|node| lease_fields(node).is_empty()));

    let rival = builder(nodes.urls()).max_ttl(max_ttl).build().unwrap();
    Scene { nodes, holds, old_state, rival, _network: (route, dead) }
}

async fn keeps_one_holder(spec: Spec, forget: Forget) {
    let scene = scene(spec, LONG, forget).await;
    kept_out(&scene.rival).await;
    assert_eq!(states(&scene.rival).await[2], NodeState::Quarantined);
    assert_eq!(lease_fields(&scene.nodes[2]), [""; 0]);
}

async fn hands_over_after_the_lease(spec: Spec, forget: Forget) {
    let scene = scene(spec, SHORT, forget).await;
    scene.holds.are_followed_by(&scene.rival).await;
}

/// The scene does test the quarantine: with the old state put back, under the server's present
/// `run_id`, it has two holders.
#[tokio::test(flavor = "multi_thread")]
async fn a_forged_state_gives_two_holders() {
    let scene = scene(Spec::new(), LONG, RESTART_EMPTY).await;
    let (node, (kind, first)) = (&scene.nodes[2], &scene.holds.0[0]);
    let (old, run) = (scene.old_state.iter().map(String::as_str), node.info("run_id").unwrap());
    node.run(&["HSET", MARKER].into_iter().chain(old).chain(["run", &run]).collect::<Vec<_>>());
    let second = kind.contest(&scene.rival, harness::PATIENCE).await.unwrap();
    assert!(first.is_held() && second.is_held());
}

fn without_info() -> Spec {
    Spec::new().args(["--rename-command", "INFO", ""])
}

macro_rules! for_each_way_to_forget {
    ($($way:ident: $spec:expr, $forget:expr);*) => {$(
        mod $way {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn keeps_one_holder() {
                super::keeps_one_holder($spec, $forget).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn hands_over_after_the_lease_with_a_larger_token() {
                hands_over_after_the_lease($spec, $forget).await;
            }
        }
    )*};
}

for_each_way_to_forget! {
    empty_restart: Spec::new(), RESTART_EMPTY;
    flush: Spec::new(), FLUSH;
    old_snapshot: Spec::new(), OLD_SNAPSHOT;
    old_snapshot_without_info: without_info(), OLD_SNAPSHOT
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_under_an_open_connection_is_noticed_by_the_next_grant() {
    let nodes = Nodes::of(3);
    let rival = ready_at_once(builder(nodes.urls())).await;
    let route = nodes.route();
    let guard = lock(&client(route.urls())).await;
    until_held(&nodes, NAME).await;
    route.iter().for_each(|link| link.cut());
    nodes[..2].iter().for_each(Node::flush);
    assert_says(outage(&rival).await, "it restarted or lost its data");
    assert!(guard.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_in_quarantine_gives_no_vote_for_a_renewal() {
    let nodes = Nodes::of(3);
    let client = ready_at_once(builder(nodes.urls())).await;
    let guard = lock(&client).await;
    until_held(&nodes, NAME).await;
    nodes[..2].iter().for_each(Node::restart_with_data);
    client.status().await;
    assert_eq!(guard.extend(LONG).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(guard.remaining() <= LONG / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_error_says_which_nodes_sit_out_why_and_for_how_long() {
    let nodes = Nodes::of(3);
    let client = ready_at_once(builder(nodes.urls())).await;
    nodes[1..].iter().for_each(Node::restart_empty);
    let status = client.status().await;
    let error = outage(&client).await;
    assert_says(&error, "is in quarantine, as it restarted or lost its data");
    assert_says(&error, "for another");
    assert_eq!(error.node_causes().len(), 2, "{error}");
    for (cause, node) in error.node_causes().iter().zip(&status.nodes()[1..]) {
        assert_eq!((cause.address(), node.state()), (node.address(), NodeState::Quarantined));
        for left in [cause.quarantine_left(), node.quarantine_left()] {
            assert!((40..=60).contains(&left.unwrap().as_secs()), "{error}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_increase_after_all_nodes_lose_their_data_at_once() {
    let nodes = Nodes::start();
    let old = ready_at_once(builder(nodes.urls()).max_ttl(SHORT).lease(Lease::fixed(SHORT))).await;
    let first = lock(&old).await;
    nodes.iter().for_each(Node::kill);
    nodes.iter().for_each(Node::restart_empty);
    let second = lock(&old).await;
    assert!(!first.is_held(), "two holders");
    assert!(second.token() > first.token());

    old.shutdown().await;
    let last = second.token();
    drop((old, first, second));
    nodes.iter().for_each(Node::kill);
    nodes.iter().for_each(Node::restart_empty);
    assert!(lock(&builder(nodes.urls()).max_ttl(SHORT).build().unwrap()).await.token() > last);
}

#[tokio::test(flavor = "multi_thread")]
async fn all_nodes_that_are_wiped_under_a_holder_let_nobody_in_before_its_lease_ends() {
    let flush_db = |node: &Node| node.run(&["FLUSHDB"]);
    for (wipe, is_new) in
        [(flush_db as fn(&Node), true), (Node::restart_empty, true), (flush_db, false)]
    {
        let nodes = initialised(Nodes::of(3), SHORT).await;
        let rival = builder(nodes.urls()).max_ttl(SHORT).build().unwrap();
        if !is_new {
            lock(&rival).await.release().await.unwrap();
        }
        let (holds, _route) = cut_off(&nodes, SHORT).await;
        nodes.iter().for_each(wipe);
        holds.are_followed_by(&rival).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_a_shorter_max_ttl_cuts_no_quarantine_short() {
    let nodes = set_of(3).await;
    let _holds = cut_off(&nodes, LONG).await;
    nodes[..2].iter().for_each(Node::restart_empty);
    let (dead, urls) = (Port::reserve(), nodes.urls());
    for urls in [
        [&urls[0], &urls[1], &dead.url()],
        [&urls[0], &dead.url(), &urls[2]],
        [&urls[0], &urls[1], &urls[2]],
    ] {
        kept_out(&builder(urls).max_ttl(ms(200)).build().unwrap()).await;
    }
    let status = builder(urls).max_ttl(ms(200)).build().unwrap().status().await;
    assert!(status.nodes()[0].quarantine_left().unwrap() > LONG / 2, "{status:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_client_remembers_the_stored_max_ttl_through_a_wipe_of_all_nodes() {
    let nodes = set_of(3).await;
    let _holds = cut_off(&nodes, LONG).await;
    let short = builder(nodes.urls()).max_ttl(ms(200)).build().unwrap();
    assert_eq!(short.status().await.views()[0].max_ttl(), LONG);
    nodes.iter().for_each(Node::flush);
    kept_out(&short).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_above_the_stored_max_ttl_first_raises_it_and_so_the_quarantine() {
    let nodes = initialised(Nodes::of(3), ms(200)).await;
    let _holds = cut_off(&nodes, LONG).await;
    let short = builder(nodes.urls()).max_ttl(ms(200)).build().unwrap();
    assert_eq!(short.status().await.views()[0].max_ttl(), LONG);
    nodes[..2].iter().for_each(Node::restart_empty);
    kept_out(&short).await;
    assert!(short.status().await.nodes()[0].quarantine_left().unwrap() > LONG / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clock_that_is_set_back_does_not_stretch_a_quarantine_by_as_much() {
    let nodes = Nodes::with([Spec::new().movable_clock()]);
    let client = ready_at_once(builder(nodes.urls()).max_ttl(SHORT)).await;
    nodes[0].flush();
    client.status().await;
    nodes[0].set_clock_offset_ms(-3_600_000);
    until_settled(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_or_extension_above_max_ttl_is_refused_with_the_way_out() {
    let nodes = set_of(1).await;
    let (client, too_long) = (client(nodes.urls()), LONG + Duration::from_millis(1));
    let lease = client.mutex(NAME).with_lease(Lease::fixed(too_long)).lock().await.unwrap_err();
    let extension = lock(&client).await.extend(too_long).await.unwrap_err();
    for error in [lease, extension] {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(&error, "max_ttl");
        assert_says(&error, "max_hold");
    }
}

/// The restart blocks the client's only thread, so the client has not seen its connection close.
#[tokio::test]
async fn a_status_right_after_a_restart_does_not_call_the_node_failing() {
    let nodes = Nodes::of(3);
    let client = ready_at_once(builder(nodes.urls())).await;
    nodes[0].restart_empty();
    assert_eq!(states(&client).await[0], NodeState::Quarantined);
}

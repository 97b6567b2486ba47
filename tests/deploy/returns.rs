//! Members that come back, or are replaced behind their address, with no operator.

use crate::every_kind::{Holds, kept_out};
use crate::forgetting::{follow, promote};
use crate::support::*;
use harness::{Node, Nodes, Port, Route, Spec};
use redfence::{Client, Lease, NodeState};
use std::time::Instant;

fn brief(urls: impl IntoIterator<Item: AsRef<str>>) -> Client {
    builder(urls).max_ttl(SHORT).build().unwrap()
}

fn replicating(count: usize) -> Nodes {
    Nodes::with(vec![Spec::new().args(["--repl-diskless-sync-delay", "0"]); count])
}

#[tokio::test(flavor = "multi_thread")]
async fn members_that_return_blank_stale_and_promoted_at_once_sit_out_and_serve() {
    let nodes = replicating(8);
    let route = Route::to(nodes[..7].iter().map(Node::port));
    let clients = [ready_at_once(builder(route.urls()).max_ttl(SHORT)).await, brief(route.urls())];
    let snapshot = nodes[1].snapshot();
    follow(&nodes[7], &nodes[2]).await;
    let before = lock(&clients[1]).await.token();

    let returned = Instant::now();
    nodes[0].restart_empty();
    nodes[1].restart_from(&snapshot);
    promote(&nodes[7]);
    route[2].redirect(nodes[7].port());
    for client in &clients {
        until_settled(client).await;
    }
    assert!(returned.elapsed() >= SHORT);
    nodes[4..7].iter().for_each(Node::kill);
    assert!(lock(&clients[0]).await.token() > before);
}

/// The holder keeps node 0 and the old server of the third address. The rival has node 1 and the new one.
#[tokio::test(flavor = "multi_thread")]
async fn a_failover_whose_old_server_still_runs_gives_no_second_holder() {
    for is_replica in [true, false] {
        let (nodes, dead) = (replicating(4), Port::reserve());
        let route = Route::to(nodes[..3].iter().map(Node::port));
        ready_at_once(builder(route.urls()).max_ttl(SHORT)).await.shutdown().await;
        if is_replica {
            follow(&nodes[3], &nodes[2]).await;
            promote(&nodes[3]);
        }
        let holder = brief([nodes[0].url(), dead.url(), nodes[2].url()]);
        let holds = Holds::take(&holder, Lease::renewing(SHORT)).await;
        route[2].redirect(nodes[3].port());
        route[0].cut();

        let (rival, began) = (builder(route.urls()).max_ttl(SHORT), Instant::now());
        let rival = rival.node_timeout(SECOND).build().unwrap();
        while began.elapsed() < SHORT * 3 / 2 {
            kept_out(&rival).await;
        }
        route[0].heal();
        holds.are_followed_by(&rival).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blank_server_at_a_mistyped_address_takes_no_members_seat() {
    let (nodes, blank) = (initialised(Nodes::of(3), SHORT).await, Nodes::of(1));
    let mistyped = brief([nodes[0].url(), nodes[1].url(), blank[0].url()]);
    lock(&mistyped).await.release().await.unwrap();
    assert_says(mistyped.status().await.nodes()[2].problem().unwrap(), "redfence reconfigure");
    assert_eq!(states(&brief(nodes.urls())).await, [NodeState::Serving; 3]);
}

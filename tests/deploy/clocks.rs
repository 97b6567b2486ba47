//! No clock of a node gives a second holder. Odd ones are reported, and sound ones are not.

use crate::every_kind::{Holds, cut_off, kept_out};
use crate::support::*;
use harness::{Node, Nodes, Spec, eventually_async};
use redfence::Lease;
use std::time::{Duration, Instant};

pub const HOUR_MS: i64 = 3_600_000;

pub async fn movable(count: usize, max_ttl: Duration) -> Nodes {
    initialised(Nodes::with(vec![Spec::new().movable_clock(); count]), max_ttl).await
}

pub fn step(nodes: &[Node], offset_ms: i64) {
    nodes.iter().for_each(|node| node.set_clock_offset_ms(offset_ms));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_survives_a_step_of_all_clocks_either_way() {
    let nodes = movable(3, LONG).await;
    let holds = Holds::take(&client(nodes.urls()), Lease::fixed(LONG)).await;
    for offset in [61_000, 365 * 24 * HOUR_MS, -HOUR_MS] {
        step(&nodes, offset);
        kept_out(&client(nodes.urls())).await;
        holds.extend(LONG).await;
    }
    holds.release().await;
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_with_a_bare_majority_survives_a_step_of_one_of_its_clocks() {
    let nodes = movable(3, LONG).await;
    let route = nodes.route();
    route[2].cut();
    let holds = Holds::take(&client(route.urls()), Lease::fixed(LONG)).await;
    step(&nodes[..1], 61_000);
    kept_out(&client(nodes.urls())).await;
    holds.extend(LONG).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_is_followed_only_after_its_lease_whichever_way_the_clocks_step() {
    for offset in [HOUR_MS, -HOUR_MS] {
        let nodes = movable(3, SHORT).await;
        let rival = ready(builder(nodes.urls()).max_ttl(SHORT)).await;
        let (holds, _route) = cut_off(&nodes, SHORT).await;
        step(&nodes, offset);
        holds.are_followed_by(&rival).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_is_followed_only_after_its_lease_on_fast_clocks() {
    // Chrony's limit, and a rate whose overlap no loaded machine would hide.
    for rate in [1.083, 4.0] {
        let nodes = initialised(Nodes::with(vec![Spec::new().clock_rate(rate); 3]), SHORT).await;
        let rival = ready(builder(nodes.urls()).max_ttl(SHORT)).await;
        cut_off(&nodes, SHORT).await.0.are_followed_by(&rival).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quarantine_lasts_in_full_although_the_clock_is_stepped_after_the_restart() {
    let nodes = movable(3, SHORT).await;
    let (holds, _route) = cut_off(&nodes, SHORT).await;
    let restarted = Instant::now();
    nodes[..2].iter().for_each(Node::restart_empty);
    let rival = builder(nodes.urls()).max_ttl(SHORT).build().unwrap();
    rival.status().await;
    step(&nodes, HOUR_MS);
    let serves = async {
        eventually_async("a quorum serves", async || rival.status().await.has_quorum()).await;
        assert!(restarted.elapsed() >= SHORT);
    };
    tokio::join!(holds.are_followed_by(&rival), serves);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leap_either_way_is_a_warning() {
    let nodes = Nodes::with(vec![Spec::new().movable_clock(); 3]);
    let client = ready_at_once(builder(nodes.urls())).await;
    nodes[0].set_clock_offset_ms(10_000);
    nodes[1].set_clock_offset_ms(-10_000);
    let status = client.status().await;
    assert_says(status.nodes()[0].warnings().concat(), "leapt ahead");
    assert_says(status.nodes()[1].warnings().concat(), "leapt back");
    assert_eq!(status.nodes()[2].warnings(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_client_sees_a_slew_of_8_percent_either_way() {
    let nodes = Nodes::with([1.08, 0.92, 1.005].map(|rate| Spec::new().clock_rate(rate)));
    // A stall of the machine can blur one check, so each try has a client that knows nothing.
    eventually_async("one check shows both", async || {
        let status = client(nodes.urls()).check_clocks().await;
        let [fast, slow, sound] = [0, 1, 2].map(|node| status.nodes()[node].warnings().concat());
        assert_eq!(sound, "");
        fast.contains("% fast") && slow.contains("% slow")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_that_are_held_up_raise_no_alarm() {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let client = ready_at_once(builder(route.urls()).max_ttl(ms(100))).await;
    for cut in [harness::Link::cut, harness::Link::cut_replies] {
        cut(&route[0]);
        let (status, ()) = tokio::join!(client.status(), async {
            tokio::time::sleep(ms(400)).await;
            route[0].heal();
        });
        for node in status.nodes().iter().chain(client.status().await.nodes()) {
            assert_eq!(node.warnings(), [""; 0]);
        }
    }
}

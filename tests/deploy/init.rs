//! A first start must not wait out a quarantine, and must never pass for one when it is not.
//! Unless a test says otherwise `max_ttl` is 60 s, so a lock within its patience came by `init`.

use crate::clocks::{HOUR_MS, movable, step};
use crate::every_kind::{Holds, cut_off, kept_out};
use crate::support::*;
use futures::future::join_all;
use harness::{Node, Nodes, Port, Spec, eventually};
use redfence::{ErrorKind, Lease, NodeState, RestartPolicy};
use std::time::Instant;

#[tokio::test(flavor = "multi_thread")]
async fn racing_inits_make_one_set_that_serves_at_once() {
    let nodes = Nodes::of(3);
    // Each prefix has a state of its own, so the nodes are blank to every round.
    for round in 0..20 {
        let racers = (0..5).map(|place| {
            let mut urls = nodes.urls();
            urls.rotate_left(place % 3);
            let client = builder(urls).key_prefix(format!("{round}:")).build().unwrap();
            tokio::spawn(async move {
                tokio::time::sleep(ms(place as u64 * (round % 4))).await;
                client.init().await.unwrap();
                let guard = client.mutex(format!("own:{place}")).try_lock().await.unwrap();
                assert!(guard.is_some());
                client
            })
        });
        let clients: Vec<_> = join_all(racers).await.into_iter().map(Result::unwrap).collect();
        let _guard = lock(&clients[0]).await;
        for client in &clients[1..] {
            assert_eq!(states(client).await, [NodeState::Serving; 3]);
            assert!(is_busy(client, NAME).await);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_init_that_is_killed_at_any_step_is_finished_by_the_next() {
    let nodes = Nodes::of(3);
    for commands in 4..14 {
        let (route, prefix) = (nodes.route(), format!("{commands}:"));
        let killed = builder(route.urls()).key_prefix(&prefix).build().unwrap();
        route[2].delay(ms(40));
        let dies = eventually("it has got that far", || route[2].commands() >= commands);
        tokio::select! { _ = killed.init() => {}, () = dies => {} }
        drop(route);
        let next = ready_at_once(builder(nodes.urls()).key_prefix(prefix)).await;
        assert!(!is_busy(&next, NAME).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn init_on_a_set_ends_no_hold_and_no_quarantine() {
    let nodes = set_of(3).await;
    let _holds = cut_off(&nodes, LONG).await;
    for wiped in 0..3 {
        nodes[..wiped].iter().for_each(Node::flush);
        let client = client(nodes.urls());
        client.init().await.unwrap();
        assert_eq!(client.status().await.serving(), 3 - wiped);
        kept_out(&client).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn blank_nodes_serve_after_max_ttl_and_the_wait_names_init() {
    let nodes = Nodes::of(3);
    let (client, began) = (builder(nodes.urls()).max_ttl(SHORT).build().unwrap(), Instant::now());
    assert_says(outage(&client).await, "redfence init");
    let _guard = lock(&client).await;
    assert!(began.elapsed() >= SHORT);
}

#[tokio::test(flavor = "multi_thread")]
async fn under_the_strict_policy_only_init_starts_blank_nodes() {
    let nodes = Nodes::of(3);
    let strict = || builder(nodes.urls()).restart_policy(RestartPolicy::Strict);
    let waiting = strict().max_ttl(ms(200)).build().unwrap();
    let error = waiting.mutex(NAME).lock_timeout(SECOND).await.unwrap_err();
    assert_says(error, "only `redfence init`");
    assert!(!is_busy(&ready_at_once(strict()).await, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_first_start_is_refused_with_each_node_that_is_out_of_reach_or_unfit() {
    let (nodes, dead) = (Nodes::of(4), Port::reserve());
    let urls = [nodes[0].url(), nodes[1].url(), nodes[2].url(), dead.url()];
    let client = builder(urls.iter().chain([&url_with_rules(&nodes[3], "-hset")]));
    let client = client.max_ttl(ms(200)).build().unwrap();
    for error in [client.init().await.unwrap_err(), client.force_init().await.unwrap_err()] {
        assert_says(&error, &format!("{} refused the connection", dead.address()));
        assert_says(&error, "+hset");
        assert_eq!(error.node_causes().len(), 2, "{error}");
    }
    let error = client.mutex(NAME).lock_timeout(SECOND).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_set_has_the_median_clock_as_its_floor() {
    let nodes = Nodes::with(vec![Spec::new().movable_clock(); 3]);
    nodes[1].set_clock_offset_ms(HOUR_MS);
    nodes[2].set_clock_offset_ms(2 * HOUR_MS);
    let before = time(&nodes[1]);
    ready_at_once(builder(nodes.urls())).await;
    for node in nodes.iter() {
        assert!(
            [before, field(node, "floor").unwrap().parse().unwrap(), time(&nodes[1])].is_sorted()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forced_init_ends_quarantines_sets_the_members_and_keeps_the_counters() {
    let nodes = movable(5, LONG).await;
    step(&nodes, HOUR_MS);
    let earlier = client(nodes.urls());
    let ahead = hold(&earlier, Lease::default(), &nodes).await.token();
    earlier.shutdown().await;
    step(&nodes, 0);
    nodes[0].restart_with_data();
    nodes[1].restart_empty();
    nodes[2..].iter().for_each(Node::kill);

    let client = client(&nodes.urls()[..2]);
    assert_says(
        refusal(&client).await,
        "`redfence init --force` starts the nodes anew, if nobody holds",
    );
    client.force_init().await.unwrap();
    assert!(client.mutex(NAME).try_lock().await.unwrap().unwrap().token() > ahead);
    assert!(client.status().await.is_agreed());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_client_loses_its_holds_to_a_wipe_and_a_new_init_and_goes_on() {
    let nodes = set_of(3).await;
    let route = nodes.route();
    let running = client(route.urls());
    let holds = Holds::take(&running, Lease::renewing(LONG).renew_every(ms(200))).await;
    route.iter().for_each(|link| link.cut());
    nodes.iter().for_each(Node::flush);
    let other = ready_at_once(builder(nodes.urls())).await;
    route.iter().for_each(|link| link.heal());
    for (_, guard) in &holds.0 {
        promptly(guard.lost()).await;
    }
    holds.are_followed_by(&running).await;
    let _guard = lock(&running).await;
    assert!(is_busy(&other, NAME).await);
}

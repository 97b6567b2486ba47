//! After a crash somebody must watch the lease pass, and clients that live for one call do so too.

use crate::clocks::{HOUR_MS, movable, step};
use crate::every_kind::{KINDS, Kind, cut_off};
use crate::support::*;
use futures::future::join_all;
use harness::{Node, Nodes, PATIENCE, eventually, eventually_async};
use redfence::{Client, ErrorKind, Lease, LockKind};
use std::time::Duration;

fn newcomer(urls: Vec<String>, max_ttl: Duration) -> Client {
    builder(urls).max_ttl(max_ttl).build().unwrap()
}

async fn a_new_clients_try_stays_after_a_step_of(offset_ms: i64) {
    let nodes = movable(3, SHORT).await;
    let (holds, _route) = cut_off(&nodes, SHORT).await;
    step(&nodes, offset_ms);
    join_all(KINDS.map(async |kind| {
        let next = promptly(kind.contest(&newcomer(nodes.urls(), SHORT), Duration::ZERO)).await;
        holds.assert_followed(kind, &next.unwrap_or_else(|error| panic!("{kind:?}: {error}")));
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_clients_try_stays_until_it_has_watched_a_lease_that_looks_over() {
    a_new_clients_try_stays_after_a_step_of(HOUR_MS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_clients_try_stays_too_where_the_clocks_were_set_back() {
    a_new_clients_try_stays_after_a_step_of(-HOUR_MS).await;
}

async fn a_try_stays_for_a_dead_permit_after_a_step_of(offset_ms: i64) {
    let nodes = movable(1, 4 * SECOND).await;
    let route = nodes.route();
    let [live, dead, next] =
        [nodes.urls(), route.urls(), nodes.urls()].map(|it| newcomer(it, 4 * SECOND));
    let lease = Lease::renewing(3 * SECOND).renew_every(ms(100));
    let permits = |client: &Client| client.semaphore(NAME, 2).with_lease(lease);
    // A node always shows the holder of its first permit, so the live one must have that.
    let mut held =
        vec![permits(&live).acquire().await.unwrap(), permits(&live).acquire().await.unwrap()];
    held.retain(|guard| guard.permit() == Some(0));
    let _crashed = permits(&dead).with_lease(Lease::fixed(4 * SECOND)).acquire().await.unwrap();
    route[0].cut();
    step(&nodes, offset_ms);
    held[0].extend(3 * SECOND).await.unwrap();
    assert!(promptly(permits(&next).try_acquire()).await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_clients_try_stays_for_a_dead_permit_beside_a_live_one_with_a_shorter_lease() {
    join_all([HOUR_MS, -HOUR_MS].map(a_try_stays_for_a_dead_permit_after_a_step_of)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_clients_try_does_not_stay_for_a_dead_holder_of_one_name_if_another_has_a_live_one() {
    let nodes = movable(1, LONG).await;
    let _crashed = cut_off(&nodes, LONG).await;
    step(&nodes, HOUR_MS);
    let names = [Kind::Mutex.name(), NAME.to_owned()];
    let _live = lock(&client(nodes.urls())).await;
    let both = client(nodes.urls()).mutex_all(names);
    assert!(promptly(both.try_lock()).await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_clients_try_does_not_stay_for_a_lease_that_looks_alive() {
    let nodes = set_of(3).await;
    let _crashed = cut_off(&nodes, LONG).await;
    for kind in KINDS {
        let busy = promptly(kind.contest(&client(nodes.urls()), Duration::ZERO)).await;
        assert_eq!(busy.unwrap_err().kind(), ErrorKind::Timeout, "{kind:?}");
    }
}

/// No client lives for a whole lease, so each must build on what those before it have watched.
async fn short_waits_add_up(lease: Duration, wait: Duration, are_killed: bool) {
    let nodes = movable(3, lease).await;
    let (holds, _route) = cut_off(&nodes, lease).await;
    step(&nodes, HOUR_MS);
    let wins = async |kind: Kind| {
        let route = nodes.route();
        let client = newcomer(route.urls(), lease);
        let next = kind.contest(&client, wait).await;
        next.iter().for_each(|next| holds.assert_followed(kind, next));
        if are_killed {
            route.iter().for_each(|link| link.cut());
            // As if the next came after this one's place in the queue had lapsed.
            nodes
                .iter()
                .for_each(|node| node.run(&["DEL", &format!("redfence:queue:{}", kind.name())]));
        } else {
            client.shutdown().await;
        }
        next.is_ok()
    };
    join_all(KINDS.map(async |kind| {
        eventually_async(&format!("{kind:?} is free"), async || wins(kind).await).await;
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_of_short_waits_does_not_starve_after_a_crash() {
    short_waits_add_up(SHORT, ms(400), false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_killed_client_has_watched_counts_for_the_next() {
    short_waits_add_up(3 * SECOND, ms(1500), true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_waiters_that_are_killed_do_not_keep_each_other_from_a_free_lock() {
    let nodes = set_of(3).await;
    let mut first = Some(lock(&client(nodes.urls())).await);
    eventually_async("one of them has the lock", async || {
        let route = nodes.route();
        let client = client(route.urls());
        let mutex = client.mutex(NAME);
        let mut waiting = Box::pin(mutex.lock());
        let has_won = tokio::time::timeout(SECOND, &mut waiting).await.is_ok();
        route.iter().for_each(|link| link.cut());
        // The release comes once this waiter's take no longer stands, and before its connection closes.
        if let Some(guard) = first.take() {
            tokio::time::sleep(SECOND).await;
            guard.release().await.unwrap();
        }
        has_won
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loop_of_short_waits_does_not_starve_after_all_nodes_have_restarted() {
    for restart in [Node::restart_with_data, Node::restart_empty] {
        let nodes = initialised(Nodes::of(3), SHORT).await;
        nodes.iter().for_each(restart);
        eventually_async("one of them has the lock", async || {
            let client = newcomer(nodes.urls(), SHORT);
            let has_won = client.mutex(NAME).lock_timeout(ms(400)).await.is_ok();
            client.shutdown().await;
            has_won
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_clients_try_stays_through_a_quarantine_that_looks_over() {
    let nodes = movable(3, SHORT).await;
    nodes.iter().for_each(Node::restart_with_data);
    let first = newcomer(nodes.urls(), SHORT);
    outage(&first).await;
    first.shutdown().await;
    step(&nodes, HOUR_MS);
    assert!(!promptly(is_busy(&newcomer(nodes.urls(), SHORT), NAME)).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_reader_or_permit_keeps_no_dead_one_alive() {
    let nodes = set_of(3).await;
    let (route, brief) = (nodes.route(), Lease::fixed(SECOND));
    let (live, dead) = (client(nodes.urls()), client(route.urls()));
    let lease = Lease::renewing(LONG).renew_every(ms(100));
    let mut guards = Vec::new();
    for kind in [Kind::Reader, Kind::Permit] {
        guards.push(kind.ask(&live, lease, PATIENCE).await.unwrap());
        guards.push(kind.ask(&dead, brief, PATIENCE).await.unwrap());
    }
    route.iter().for_each(|link| link.cut());
    let next = Kind::Permit.contest(&client(nodes.urls()), PATIENCE).await.unwrap();
    assert!(next.permit() == guards[3].permit() && !guards[3].is_held());
    guards.remove(0).release().await.unwrap();
    let _writer = Kind::Reader.contest(&client(nodes.urls()), PATIENCE).await.unwrap();
    assert!(!guards[0].is_held());
}

/// Copies each lease record on the node so many times, under other names.
pub fn multiply_records(node: &Node, copies: usize) {
    let script = "local all = redis.call('HGETALL', KEYS[1]) for i = 1, #all, 2 do \
        for copy = 1, string.find(all[i], '@') and ARGV[1] or 0 do \
        redis.call('HSET', KEYS[1], string.format('%s:%07d', all[i], copy), all[i + 1]) end end";
    node.run(&["EVAL", script, "1", MARKER, &copies.to_string()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_running_client_sweeps_away_ten_thousand_crashed_holders() {
    let nodes = initialised(Nodes::of(3), SHORT).await;
    let sweeper = newcomer(nodes.urls(), SHORT);
    let _crashed = cut_off(&nodes, SHORT).await;
    // Those holds have nine records.
    nodes.iter().for_each(|node| multiply_records(node, 10_000 / 9));
    assert!(nodes.iter().filter(|node| lease_fields(node).len() > 10_000).count() >= 2);
    lock(&sweeper).await.release().await.unwrap();
    let is_small = |node: &Node| node.cmd::<usize>(&["HLEN", MARKER]) < 100;
    eventually("few fields are left", || nodes.iter().all(is_small)).await;
    eventually("no record is left", || nodes.iter().all(|it| lease_fields(it).is_empty())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sweeping_goes_on_after_a_node_has_refused_a_step() {
    let nodes = initialised(Nodes::of(1), SECOND).await;
    let sweeper = newcomer(vec![url_with_rules(&nodes[0], "")], SECOND);
    lock(&sweeper).await.release().await.unwrap();
    url_with_rules(&nodes[0], "-hscan");
    let refusals = || nodes[0].cmd::<Vec<redis::Value>>(&["ACL", "LOG"]);
    eventually("a step is refused", || !refusals().is_empty()).await;
    url_with_rules(&nodes[0], "");
    let _crashed = cut_off(&nodes, SECOND).await;
    eventually("no record is left", || lease_fields(&nodes[0]).is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minimum_hold_outlasts_a_holder_that_is_killed() {
    let nodes = initialised(Nodes::of(3), SECOND).await;
    let (route, lease) = (nodes.route(), Lease::renewing(SECOND).min_hold(10 * LONG));
    let (holder, rival) = (newcomer(route.urls(), SECOND), newcomer(nodes.urls(), SECOND));
    let kinds =
        [Kind::Mutex, Kind::Reader, Kind::Several, Kind::Leader, Kind::Permit, Kind::Permit];
    let _guards =
        join_all(kinds.map(async |it| it.ask(&holder, lease, PATIENCE).await.unwrap())).await;
    route.iter().for_each(|link| link.cut());
    for error in join_all(kinds.map(|kind| kind.contest(&rival, 3 * SECOND))).await {
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Timeout);
    }
    eventually_async("only the minimum hold is left", async || {
        rival.inspect(Kind::Mutex.name()).await.unwrap().kind() == Some(LockKind::MinHold)
    })
    .await;
}

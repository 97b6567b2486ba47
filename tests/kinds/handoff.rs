//! Hand-offs: one adopter, no gap, and what a failure leaves.

use crate::support::*;
use futures::future::join_all;
use harness::{Node, Nodes, eventually};
use redfence::{Client, ErrorKind, Guard, Handoff, Lease, LossReason};
use tokio::time::sleep;

/// A hand-off of [`NAME`], after its way through a message.
async fn sent(guard: Guard) -> Handoff {
    guard.detach().await.unwrap().to_string().parse().unwrap()
}

async fn assert_gone(client: &Client, handoff: &Handoff) {
    let error = promptly(client.resume(handoff)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Lost, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_outlives_its_client_and_passes_its_waiters_on_the_way_to_its_adopter() {
    let (nodes, web) = start().await;
    let (worker, rival) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let guard = hold(&web, Lease::renewing(LONG), &nodes).await;
    let (token, lost) = (guard.token(), guard.lost());
    let waiting = waiter(&rival, NAME);
    until_queued(&worker, NAME, 1).await;

    let handoff = sent(guard).await;
    assert_eq!(promptly(lost).await, LossReason::Released);
    web.shutdown().await;
    let adopter = worker.resume(&handoff).await.unwrap();
    assert!(adopter.token() > token && !waiting.is_finished());
    assert_gone(&worker, &handoff).await;

    let token = adopter.token();
    adopter.release().await.unwrap();
    assert!(served(waiting).await.token() > token);
    assert_gone(&worker, &handoff).await;
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn of_deliveries_at_one_moment_exactly_one_adopts_also_with_two_nodes_down() {
    let (nodes, web) = start().await;
    let workers = join_all([(); 4].map(|()| connect(nodes.urls()))).await;
    // Released only at the end, so that what the losers put back comes first on every node.
    let mut adopters = Vec::new();
    for round in 0..24 {
        if round == 12 {
            nodes[3..].iter().for_each(Node::kill);
        }
        let lock = web.rwlock_all([format!("a{round}"), format!("b{round}")]);
        let guard = if round % 2 == 0 { lock.write().await } else { lock.read().await };
        let handoff = sent(guard.unwrap()).await;
        let outcomes = join_all(workers.iter().map(|it| it.resume(&handoff))).await;
        assert_eq!(outcomes.iter().flatten().count(), 1, "{outcomes:#?}");
        adopters.extend(outcomes.into_iter().flatten());
    }
    drop(adopters);
    until_clean(&nodes[..3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handoff_that_waits_for_longer_than_its_lease_has_no_adopter() {
    let (nodes, client) = start().await;
    let handoff = sent(hold(&client, Lease::renewing(SECOND), &nodes).await).await;
    until_free(&nodes, NAME).await;
    assert_gone(&client, &handoff).await;

    let next = lock(&client).await;
    assert_gone(&client, &handoff).await;
    next.extend(LONG).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_adoption_that_is_cancelled_leaves_the_handoff_for_the_next() {
    let (nodes, client) = start().await;
    let route = nodes.route();
    let first = warmed_up(route.urls()).await;
    let handoff = sent(hold(&client, Lease::renewing(LONG), &nodes).await).await;
    let values = || nodes.iter().map(|node| node.get(NAME)).collect::<Vec<_>>();
    let waiting = client.inspect(NAME).await.unwrap().holders()[0].owner_id().to_owned();
    let waits_on = || values().iter().flatten().filter(|it| **it == waiting).count();

    route.iter().for_each(|link| link.cut_replies());
    tokio::select! {
        outcome = first.resume(&handoff) => panic!("{outcome:?} without an answer"),
        () = eventually("the nodes have granted", || waits_on() == 0) => {}
    }
    route.iter().for_each(|link| link.heal());
    eventually("the hand-off is back", || waits_on() >= 3).await;
    client.resume(&handoff).await.unwrap().release().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_adopter_has_what_was_left_of_the_limits() {
    let (nodes, client) = start().await;
    let limit = 10 * SECOND;
    let guard = hold(&client, Lease::renewing(LONG).max_hold(limit).min_hold(LONG), &nodes).await;
    sleep(SECOND).await;
    let adopter = client.resume(&sent(guard).await).await.unwrap();
    assert!(adopter.remaining() <= limit - SECOND);
    drop(adopter);
    catch_up(&client, &nodes).await;
    assert!(is_busy(&client, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handoff_whose_max_hold_ends_during_the_adoption_is_freed() {
    let (nodes, client) = start().await;
    let route = nodes.route();
    let far = ready(builder(route.urls()).node_timeout(LONG)).await;
    drop(take(&far.mutex("warm-up")).await);
    let handoff = sent(hold(&client, Lease::renewing(LONG).max_hold(SHORT), &nodes).await).await;
    route.iter().for_each(|link| link.delay_each_way(ms(0), SHORT));
    let error = far.resume(&handoff).await.unwrap_err();
    assert_eq!(error.loss_reason(), Some(LossReason::MaxHold), "{error}");
    until_free(&nodes, NAME).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_that_was_taken_away_gives_no_handoff_and_leaves_nothing() {
    let (nodes, client) = start().await;
    let guard = hold(&client, Lease::renewing(LONG), &nodes).await;
    nodes[..3].iter().for_each(|node| erase(node, NAME));
    assert_eq!(guard.detach().await.unwrap_err().loss_reason(), Some(LossReason::Taken));
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_a_leader_and_a_lock_that_is_reentered_are_not_handed_off() {
    let (nodes, client) = start().await;
    let reentrant = client.owner().mutex(NAME);
    let (outer, inner) = (take(&reentrant).await, take(&reentrant).await);
    let permit = client.semaphore("provider", 2).acquire().await.unwrap();
    for guard in [inner, permit, client.election("scheduler").campaign("").await.unwrap()] {
        assert_eq!(guard.detach().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    outer.extend(LONG).await.unwrap();
    drop(outer);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn any_name_survives_the_text_and_no_damage_to_it_passes() {
    let nodes = Nodes::of(1);
    let client = ready(builder(nodes.urls()).key_prefix("shöp:")).await;
    let names = ["a:b", "c%20 \"d\"\n", "名前"];
    let handoff = take(&client.mutex_all(names)).await.detach().await.unwrap();
    let text = handoff.to_string();
    assert!(text.bytes().all(|it| it.is_ascii_graphic() && it != b'"'), "{text}");
    assert_eq!(format!(" {text}\r\n").parse::<Handoff>().unwrap(), handoff);
    let json = serde_json::to_string(&text).unwrap();
    #[cfg(feature = "serde")]
    assert_eq!(serde_json::from_str::<Handoff>(&json).unwrap(), handoff);

    let cut = (0..text.len()).map(|at| text[..at].to_owned());
    let changed = (0..text.len()).map(|at| format!("{}~{}", &text[..at], &text[at + 1..]));
    for damaged in cut.chain(changed).chain([json]) {
        assert_eq!(damaged.parse::<Handoff>().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_says(text.replace("rfh1", "rfh2").parse::<Handoff>().unwrap_err(), "upgrade");

    let stranger = connect(nodes.urls()).await.resume(&handoff).await.unwrap_err();
    assert_eq!(stranger.kind(), ErrorKind::InvalidInput);
    assert_eq!(client.resume(&handoff).await.unwrap().names(), names);
}

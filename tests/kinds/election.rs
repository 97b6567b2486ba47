//! Elections: who is shown as the leader, and what observers see and cost.

use crate::support::*;
use futures::FutureExt;
use harness::{Nodes, eventually};
use redfence::{Client, ErrorKind, FencingToken, Guard, Lease, Observer, Result};
use tokio::task::JoinHandle;

async fn until_shown(nodes: &[harness::Node], value: &str) {
    let shows = |node| record(node, NAME).ends_with(&format!(" ={value}"));
    harness::eventually("every node shows the value", || nodes.iter().all(shows)).await;
}

fn candidate(client: &Client, value: &'static str) -> JoinHandle<Result<Guard>> {
    let election = client.election(NAME);
    tokio::spawn(async move { election.campaign(value).await })
}

async fn leader(client: &Client) -> Option<(String, FencingToken)> {
    let leader = client.election(NAME).leader().await.unwrap();
    leader.map(|it| (it.value().to_owned(), it.token()))
}

async fn next(observer: &mut Observer) -> Option<String> {
    promptly(observer.next()).await.unwrap().map(|it| it.value().to_owned())
}

/// The next leader, past the moment in which there is none.
async fn next_leader(observer: &mut Observer) -> String {
    match next(observer).await {
        Some(value) => value,
        None => next(observer).await.unwrap(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn candidates_lead_in_turn_and_one_that_gave_up_is_never_seen() {
    let (nodes, a) = start().await;
    let (b, c) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let mut observer = client(nodes.urls()).election(NAME).observe();
    assert_eq!(next(&mut observer).await, None);

    let first = served(candidate(&a, "a")).await;
    assert_eq!(leader(&b).await, Some(("a".into(), first.token())));
    assert_eq!(next(&mut observer).await.as_deref(), Some("a"));
    let quitter = candidate(&b, "b");
    until_queued(&a, NAME, 1).await;
    let second = candidate(&c, "c");
    until_queued(&a, NAME, 2).await;
    quitter.abort();
    until_queued(&a, NAME, 1).await;
    assert!(
        nodes
            .iter()
            .map(|node| record(node, NAME))
            .all(|it| it.ends_with(" =a") || !it.contains('='))
    );

    let token = first.token();
    first.release().await.unwrap();
    assert_eq!(next_leader(&mut observer).await, "c");
    let second = served(second).await;
    assert!(second.token() > token);
    drop(second);
    assert_eq!(next(&mut observer).await, None);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_candidate_that_only_a_minority_granted_is_never_stored() {
    let nodes = Nodes::of(3);
    let client = connect(nodes.urls()).await;
    nodes[1..].iter().for_each(|node| node.run(&["SET", NAME, "somebody"]));
    nodes[0].run(&["CONFIG", "RESETSTAT"]);
    assert!(client.election(NAME).try_campaign("loser").await.unwrap().is_none());
    until_free(&nodes[..1], NAME).await;
    assert_eq!(leader(&client).await, None);
    assert_eq!(nodes[0].calls("publish"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_cut_off_is_seen_to_go_and_can_lead_again() {
    let (nodes, watcher) = start().await;
    let route = nodes.route();
    let client = ready(Client::builder(route.urls())).await;
    let election = client.election(NAME).with_lease(Lease::renewing(SHORT));
    let first = promptly(election.campaign("first")).await.unwrap();
    let mut observer = watcher.election(NAME).observe();
    assert_eq!(next(&mut observer).await.as_deref(), Some("first"));

    route.iter().for_each(|link| link.cut());
    assert_eq!(next(&mut observer).await, None);
    assert!(!first.is_held());
    route.iter().for_each(|link| link.heal());
    let again = promptly(election.campaign("again")).await.unwrap();
    assert!(again.token() > first.token());
    assert_eq!(next(&mut observer).await.as_deref(), Some("again"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_value_is_repaired_with_the_lock_and_counts_only_for_its_owner() {
    let (nodes, client) = start().await;
    let lease = Lease::renewing(LONG).renew_every(ms(50));
    let guard = client.election(NAME).with_lease(lease).campaign("here").await.unwrap();
    until_shown(&nodes, "here").await;
    erase(&nodes[0], NAME);
    until_shown(&nodes, "here").await;

    nodes.iter().for_each(|node| node.run(&["SET", NAME, "somebody"]));
    assert_eq!(leader(&client).await, None);
    promptly(guard.lost()).await;
    harness::eventually("the records go", || nodes.iter().all(|it| record(it, NAME).is_empty()))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_node_gets_the_value_although_it_overtook_the_take() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    route[0].cut();
    // Unanswered batches keep the take unsent, and renewals go ahead of it.
    let _others = [take(&client.mutex("a")).await, take(&client.mutex("b")).await];
    let election = client.election(NAME).with_lease(Lease::fixed(LONG));
    let _guard = election.campaign("here").await.unwrap();
    route[0].heal();
    until_shown(&nodes, "here").await;
}

#[tokio::test]
async fn a_forced_unlock_is_seen_at_once_and_a_plain_holder_is_no_leader() {
    let (_nodes, client) = start().await;
    let election = client.election(NAME).with_lease(Lease::fixed(LONG));
    let _deposed = election.campaign("stuck").await.unwrap();
    let mut observer = election.observe();
    assert!(next(&mut observer).await.is_some());
    client.force_unlock(NAME).await.unwrap();
    assert_eq!(next(&mut observer).await, None);

    let _holder = lock(&client).await;
    assert_eq!(leader(&client).await, None);
    assert!(election.try_campaign("late").await.unwrap().is_none());
}

#[tokio::test]
async fn a_value_stays_text_up_to_its_limit() {
    let (_nodes, client) = start().await;
    let election = client.election(NAME);
    for value in ["", " ", "1 2\n\0\x1b'\"]] %s é", &"é".repeat(2048)] {
        let guard = promptly(election.campaign(value)).await.unwrap();
        assert_eq!(leader(&client).await, Some((value.into(), guard.token())));
    }
    let error = election.campaign("x".repeat(4097)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_have_forgotten_the_leader_do_not_say_that_there_is_none() {
    let nodes = Nodes::of(3);
    let client = connect(nodes.urls()).await;
    let guard = client.election(NAME).campaign("here").await.unwrap();
    nodes[1..].iter().for_each(|node| node.restart_empty());
    for client in [&client, &crate::support::client(nodes.urls())] {
        let error = client.election(NAME).leader().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    }
    drop(guard);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_observer_tells_of_an_outage_and_goes_on_after_it_until_its_client_stops() {
    let (nodes, client) = start().await;
    let route = nodes.route();
    let _guard = client.election(NAME).campaign("here").await.unwrap();
    let watcher = Client::builder(route.urls()).build().unwrap();
    let mut observer = watcher.election(NAME).observe();
    harness::eventually_async("it sees the leader", async || observer.next().await.is_ok()).await;

    route.iter().for_each(|link| (link.cut(), link.disconnect()).1);
    assert_eq!(promptly(observer.next()).await.unwrap_err().kind(), ErrorKind::Unavailable);
    route.iter().for_each(|link| link.heal());
    let is_back = async || observer.next().await.is_ok_and(|leader| leader.is_some());
    harness::eventually_async("it sees the leader again", is_back).await;

    let (next, ()) = tokio::join!(promptly(observer.next()), watcher.shutdown());
    assert_eq!(next.unwrap_err().kind(), ErrorKind::Shutdown);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_observer_sends_nothing_while_the_leader_renews_and_unsubscribes_at_its_end() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let lease = Lease::renewing(SHORT).renew_every(ms(100));
    let election = connect(nodes.urls()).await.election(NAME).with_lease(lease);
    let _guard = election.campaign("here").await.unwrap();
    let watcher = client(route.urls());
    let mut observer = watcher.election(NAME).observe();
    assert!(next(&mut observer).await.is_some());

    let before = route[0].commands();
    assert!(tokio::time::timeout(SHORT * 2, observer.next()).await.is_err());
    // The subscription, and the look that follows it.
    assert!(route[0].commands() - before <= 2);
    assert!(observer.next().now_or_never().is_none());

    let channels = || nodes[0].cmd::<Vec<String>>(&["PUBSUB", "CHANNELS", "*leader*"]).len();
    assert_eq!(channels(), 1);
    drop(observer);
    eventually("it has unsubscribed", || channels() == 0).await;
    assert!(leader(&watcher).await.is_some());
}

//! Semaphores: the count, each permit's tokens, waiting, and a name used as two kinds.

use crate::support::*;
use harness::{Node, Nodes, PATIENCE, eventually};
use redfence::{Client, ErrorKind, Guard, Lease, LossReason, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use tokio::task::JoinHandle;

async fn acquire(client: &Client, permits: u32) -> Guard {
    client.semaphore(NAME, permits).acquire_timeout(PATIENCE).await.unwrap()
}

async fn is_full(client: &Client, permits: u32) -> bool {
    client.semaphore(NAME, permits).try_acquire().await.unwrap().is_none()
}

fn wait_for_permit(client: &Client, permits: u32) -> JoinHandle<Result<Guard>> {
    let semaphore = client.semaphore(NAME, permits);
    tokio::spawn(async move { semaphore.acquire().await })
}

/// Waits until each node shows these marks: `#` for a permit that is taken, and `.` for a free one.
async fn until_marked(nodes: &[Node], marks: &str) {
    let shows =
        |node: &Node| record(node, NAME).rsplit(' ').next().unwrap().trim_end_matches('.') == marks;
    eventually(&format!("the permits are {marks}"), || nodes.iter().all(shows)).await;
}

/// Tasks of several clients take turns, and check each other. Returns the most that held at once.
async fn contend(clients: &[Client], permits: u32) -> usize {
    #[derive(Default)]
    struct Seen {
        held: BTreeSet<u32>,
        tokens: BTreeMap<u32, u64>,
        most: usize,
    }
    let seen = Arc::new(Mutex::new(Seen::default()));
    let task = |client: &Client| {
        let (client, seen) = (client.clone(), seen.clone());
        tokio::spawn(async move {
            for _ in 0..8 {
                let guard = acquire(&client, permits).await;
                let (number, token) = (guard.permit().unwrap(), guard.token().into());
                {
                    let mut seen = seen.lock().unwrap();
                    assert!(number < permits && seen.held.insert(number), "two hold {number}");
                    assert!(seen.tokens.insert(number, token) < Some(token));
                    seen.most = seen.most.max(seen.held.len());
                }
                tokio::time::sleep(ms(20)).await;
                seen.lock().unwrap().held.remove(&number);
            }
        })
    };
    let tasks: Vec<_> = clients.iter().chain(clients).map(task).collect();
    for task in tasks {
        task.await.unwrap();
    }
    seen.lock().unwrap().most
}

#[tokio::test(flavor = "multi_thread")]
async fn as_many_hold_as_there_are_permits_also_with_two_nodes_down() {
    let nodes = Nodes::start();
    let mut clients = Vec::new();
    for _ in 0..6 {
        clients.push(connect(nodes.urls()).await);
    }
    assert_eq!(contend(&clients, 3).await, 3);
    until_clean(&nodes).await;
    nodes[0].kill();
    nodes[1].kill();
    assert_eq!(contend(&clients, 3).await, 3);
    until_clean(&nodes[2..]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn all_of_the_most_permits_can_be_held_and_the_one_that_is_released_is_found() {
    let nodes = Nodes::of(3);
    let client = connect(nodes.urls()).await;
    let mut held = BTreeMap::new();
    for _ in 0..1024 {
        let guard = acquire(&client, 1024).await;
        assert!(held.insert(guard.permit().unwrap(), guard).is_none());
    }
    assert!(is_full(&client, 1024).await);
    held.remove(&777).unwrap().release().await.unwrap();
    assert_eq!(acquire(&client, 1024).await.permit(), Some(777));
    drop(held);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn grants_of_different_permits_are_no_quorum() {
    let nodes = Nodes::of(3);
    let client = connect(nodes.urls()).await;
    let ends = time(&nodes[0]) / 1000 + 60_000;
    let mark = |node: &Node, marks: &str| {
        erase(node, NAME);
        node.run(&["HSET", "redfence:node", &format!("@{NAME}"), &format!("p 0 {marks}")]);
        for (place, _) in marks.match_indices('#') {
            let owner = format!("rf:{place:032}");
            let record = format!("{owner} 1 60000 {ends} 0 0 held p 0 0 1 {place}   ");
            let fields = [format!("{place}@{NAME}"), format!("{owner}@{NAME}")];
            node.run(&["HSET", "redfence:node", &fields[0], &owner, &fields[1], &record]);
        }
    };
    // Each permit is held on two nodes, and so each node has another one free.
    nodes.iter().zip([".##", "#.#", "##."]).for_each(|(node, marks)| mark(node, marks));
    assert!(is_full(&client, 3).await);

    mark(&nodes[0], "..#");
    assert_eq!(acquire(&client, 3).await.permit(), Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_are_served_in_order_and_a_try_passes_none() {
    let (nodes, client) = start().await;
    let (first, _second) = (acquire(&client, 2).await, acquire(&client, 2).await);
    until_marked(&nodes, "##").await;
    let mut waiters = Vec::new();
    for count in 1..=3 {
        waiters.push(wait_for_permit(&connect(nodes.urls()).await, 2));
        until_queued(&client, NAME, count).await;
    }
    let mut guard = first;
    for waiter in waiters {
        let (number, token) = (guard.permit(), guard.token());
        guard.release().await.unwrap();
        assert!(is_full(&client, 2).await);
        guard = served(waiter).await;
        assert!(guard.permit() == number && guard.token() > token);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_that_is_not_renewed_comes_back_and_one_that_is_stays() {
    let (nodes, client) = start().await;
    let route = nodes.route();
    let short = |client: &Client| client.semaphore(NAME, 2).with_lease(Lease::renewing(SHORT));
    let living = short(&client).acquire().await.unwrap();
    let dead = short(&connect(route.urls()).await).acquire().await.unwrap();
    route.iter().for_each(|link| link.cut());

    let heir = acquire(&client, 2).await;
    assert!(!dead.is_held() && living.is_held());
    assert!(heir.permit() == dead.permit() && heir.token() > dead.token());
    drop((heir, living));
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_is_repaired_on_a_node_that_lacks_it_and_lost_with_its_quorum() {
    let (nodes, client) = start().await;
    let lease = Lease::renewing(LONG).renew_every(ms(50));
    let guard = client.semaphore(NAME, 1).with_lease(lease).acquire().await.unwrap();
    until_marked(&nodes, "#").await;
    erase(&nodes[0], NAME);
    until_marked(&nodes, "#").await;

    nodes.iter().for_each(|node| node.run(&["SET", NAME, "somebody"]));
    assert_eq!(promptly(guard.lost()).await, LossReason::Taken);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_semaphore_and_every_other_kind_of_one_name_exclude_and_wake_each_other() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let permit = acquire(&client, 2).await;
    assert!(is_busy(&other, NAME).await);
    assert!(other.rwlock(NAME).try_read().await.unwrap().is_none());
    assert!(other.election(NAME).try_campaign("").await.unwrap().is_none());

    let writer = waiter(&other, NAME);
    until_queued(&client, NAME, 1).await;
    assert!(is_full(&client, 2).await, "a permit passed a waiting writer");
    drop(permit);
    let writer = served(writer).await;
    let waiters = [wait_for_permit(&client, 2), wait_for_permit(&other, 2)];
    until_queued(&client, NAME, 2).await;
    drop(writer);
    drop(futures::future::join_all(waiters.map(served)).await);

    let _reader = client.rwlock(NAME).read().await.unwrap();
    assert!(is_full(&other, 2).await);
}

#[tokio::test]
async fn another_count_finds_the_name_busy() {
    let (_nodes, client) = start().await;
    let held = acquire(&client, 2).await;
    assert!(is_full(&client, 1).await && is_full(&client, 3).await && !is_full(&client, 2).await);
    held.release().await.unwrap();
    drop(acquire(&client, 3).await);
}

#[tokio::test]
async fn an_operator_sees_each_holder_and_frees_one_permit_alone() {
    let (nodes, client) = start().await;
    let mut held = [acquire(&client, 2).await, acquire(&client, 2).await];
    held.sort_by_key(Guard::permit);
    until_marked(&nodes, "##").await;
    let seen = client.inspect(NAME).await.unwrap();
    let permits: BTreeSet<_> = seen.holders().iter().map(|it| it.permit()).collect();
    assert_eq!(permits, [Some(0), Some(1)].into());

    assert!(client.force_unlock_if(NAME, held[0].owner_id()).await.unwrap());
    until_marked(&nodes, ".#").await;
}

#[tokio::test]
async fn a_minimum_hold_keeps_only_its_own_permit() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let once = client.semaphore(NAME, 2).with_lease(Lease::renewing(LONG).min_hold(LONG));
    for _ in 0..2 {
        once.try_acquire().await.unwrap().unwrap().release().await.unwrap();
    }
    until_marked(&nodes, "##").await;
    assert!(is_full(&client, 2).await);
}

#[tokio::test]
async fn a_cancelled_wait_leaves_nothing() {
    let (nodes, client) = start().await;
    let guard = acquire(&client, 1).await;
    let error = client.semaphore(NAME, 1).acquire_timeout(ms(200)).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Unavailable), "{error}");
    until_queued(&client, NAME, 0).await;
    drop(guard);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn no_permits_and_too_many_are_invalid() {
    let nodes = Nodes::of(1);
    for permits in [0, 1025, 65_537, u32::MAX] {
        let error = client(nodes.urls()).semaphore(NAME, permits).acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(error, &permits.to_string());
    }
}

//! Taking a lock on healthy nodes.

use std::time::Instant;

use futures::future::join_all;
use harness::{Nodes, PATIENCE, eventually};
use redfence::{ErrorKind, Lease};

use crate::support::*;

#[tokio::test]
async fn a_held_lock_is_busy_until_released_on_any_number_of_nodes() {
    let nodes = Nodes::of(7);
    for count in 1..=7 {
        let (urls, prefix) = (nodes.urls()[..count].to_vec(), format!("{count}:"));
        let first = ready(builder(urls.clone()).key_prefix(&prefix)).await;
        let second = ready(builder(urls).key_prefix(&prefix)).await;
        let guard = take(&first.mutex(NAME)).await;
        assert!(is_busy(&first, NAME).await && is_busy(&second, NAME).await, "with {count} nodes");
        let token = guard.token();
        guard.release().await.unwrap();
        assert!(take(&second.mutex(NAME)).await.token() > token, "with {count} nodes");
    }
}

#[tokio::test]
async fn a_new_clients_very_first_try_succeeds() {
    let (nodes, _) = start().await;
    let client = builder(nodes.urls()).build().unwrap();
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_some());
}

#[tokio::test]
async fn the_lock_is_a_plain_expiring_key_with_a_fresh_owner_each_time() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    let mut owners = Vec::new();
    for _ in 0..3 {
        let guard = hold(&client, Lease::fixed(LONG), &nodes).await;
        let owner = nodes[0].get(NAME).unwrap();
        assert!(owner.len() >= 32 && !owners.contains(&owner), "{owner}");
        assert!(
            nodes.iter().all(|node| node.get(NAME).unwrap() == owner && time_to_live(node) <= LONG)
        );
        owners.push(owner);
        guard.release().await.unwrap();
        until_clean(&nodes).await;
    }
}

#[tokio::test]
async fn a_prefix_covers_every_key_and_separates_locks() {
    let nodes = Nodes::start();
    let shop = ready(builder(nodes.urls()).key_prefix("shop:")).await;
    let _guard = take(&shop.mutex(NAME)).await;
    until_held(&nodes, "shop:order:42").await;
    assert_eq!(nodes[0].lock_keys(), ["shop:order:42", "shop:redfence:node"]);
    assert!(!is_busy(&ready(builder(nodes.urls()).key_prefix("bank:")).await, NAME).await);
}

#[tokio::test]
async fn any_text_is_a_name() {
    let nodes = Nodes::of(3);
    let client = connect(nodes.urls()).await;
    let longest = "é".repeat(512);
    let names = [
        " two  words ",
        "'\"]]\\",
        "{a}{b}",
        "*?[a]",
        "注文🔒",
        "a\r\nb\0c",
        "%s%d",
        "0",
        "redfence",
        &longest,
    ];
    let guards = join_all(names.map(async |name| take(&client.mutex(name)).await)).await;
    for name in names {
        until_held(&nodes, name).await;
        assert!(client.mutex(name).try_lock().await.unwrap().is_none(), "{name:?}");
    }
    drop(guards);
    until_clean(&nodes).await;
}

#[tokio::test]
async fn a_foreign_key_of_any_type_is_busy_unchanged_and_spoils_no_batch() {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    for node in nodes.iter() {
        node.run(&["SET", "text", "theirs"]);
        node.run(&["RPUSH", "list", "theirs"]);
    }
    let tries = ["text", "list", "free"]
        .map(async |name| client.mutex(name).try_lock().await.unwrap().is_some());
    assert_eq!(join_all(tries).await, [false, false, true]);
    catch_up(&client, &nodes).await;
    for node in nodes.iter() {
        assert_eq!(node.get("text").unwrap(), "theirs");
        assert_eq!(node.cmd::<Vec<String>>(&["LRANGE", "list", "0", "-1"]), ["theirs"]);
        assert_eq!([node.cmd::<i64>(&["PTTL", "text"]), node.cmd(&["PTTL", "list"])], [-1, -1]);
    }
}

#[tokio::test]
async fn a_quorum_is_more_than_half_and_a_smaller_share_is_given_back() {
    for (count, taken, granted) in
        [(5, 2, true), (5, 3, false), (4, 1, true), (4, 2, false), (2, 1, false)]
    {
        let nodes = Nodes::of(count);
        let client = connect(nodes.urls()).await;
        nodes[..taken].iter().for_each(|node| node.run(&["SET", NAME, "theirs"]));
        assert_eq!(!is_busy(&client, NAME).await, granted, "{taken} of {count} taken");
        catch_up(&client, &nodes).await;
        until_clean(&nodes[taken..]).await;
        assert_eq!(holders(&nodes, NAME), taken);
    }
}

#[tokio::test]
async fn waiting_for_a_busy_lock_ends_in_timeout_and_leaves_nothing() {
    let nodes = Nodes::start();
    let (holder, waiter) = (connect(nodes.urls()).await, connect(nodes.urls()).await);
    let guard = hold(&holder, Lease::fixed(LONG), &nodes).await;
    let start = Instant::now();
    let error = promptly(waiter.mutex(NAME).lock_timeout(SECOND)).await.unwrap_err();
    assert!(start.elapsed() >= SECOND);
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(error.to_string().contains(NAME), "{error}");
    drop(guard);
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_many_that_try_a_free_lock_at_once_exactly_one_wins() {
    let nodes = Nodes::start();
    let clients = join_all((0..6).map(|_| connect(nodes.urls()))).await;
    for round in 0..60 {
        if round == 30 {
            nodes[2].pause();
        }
        let mutexes = clients.iter().map(|client| client.mutex(format!("race:{round}")));
        let tries =
            mutexes.map(|mutex| tokio::spawn(async move { mutex.try_lock().await.unwrap() }));
        let results = promptly(join_all(tries)).await;
        assert_eq!(
            results.iter().filter(|result| result.as_ref().unwrap().is_some()).count(),
            1,
            "round {round}"
        );
    }
}

#[tokio::test]
async fn validity_counts_from_before_the_send_less_the_drift_allowance() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = ready(builder(route.urls()).drift(0.1, SECOND)).await;
    route.iter().for_each(|link| link.delay(ms(500)));
    let guard = take(&client.mutex(NAME).with_lease(Lease::fixed(LONG))).await;
    let most = LONG - LONG / 10 - SECOND - ms(500);
    assert!((most - PATIENCE..=most).contains(&guard.remaining()), "{:?}", guard.remaining());
}

#[tokio::test]
async fn grants_that_arrive_after_the_lease_give_no_guard() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    route.iter().for_each(|link| link.delay(ms(400)));
    let late = promptly(client.mutex(NAME).with_lease(Lease::fixed(ms(300))).try_lock()).await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_task_that_wakes_after_the_lease_gets_no_stale_guard() {
    let nodes = Nodes::start();
    let client = warmed_up(nodes.urls()).await;
    let mutex = client.mutex(NAME).with_lease(Lease::fixed(SECOND));
    let mut attempt = Box::pin(mutex.try_lock());
    assert!(futures::poll!(&mut attempt).is_pending());
    until_held(&nodes, NAME).await;
    eventually("the keys expire", || holders(&nodes, NAME) == 0).await;
    nodes.iter().for_each(|node| node.run(&["SET", NAME, "theirs"]));
    assert!(!matches!(promptly(attempt).await, Ok(Some(_))));
}

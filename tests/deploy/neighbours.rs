//! Others on the same servers: applications that fill them, and clients with other settings.

use crate::every_kind::{KINDS, cut_off, kept_out};
use crate::support::*;
use harness::{Node, PATIENCE, eventually};
use redfence::{Client, ErrorKind, Lease};

/// Writes a cache's keys until the node has evicted all `victims`, and then gives it room again.
async fn fill_until_evicted(node: &Node, policy: &str, victims: &[String]) {
    let fill = "for i = 1, 200 do \
        redis.call('SET', ARGV[1] .. i, string.rep('x', 1000), 'EX', 3600) end";
    let limit = node.info("used_memory").unwrap().parse::<u64>().unwrap() + 300_000;
    node.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
    node.run(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);
    let mut round = 0;
    eventually("the keys are evicted", || {
        round += 1;
        let _ = node.try_cmd::<()>(&["EVAL", fill, "0", &format!("cache:{round}:")]);
        !node.keys().iter().any(|key| victims.contains(key))
    })
    .await;
    node.run(&["CONFIG", "SET", "maxmemory", "0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_hold_survives_the_eviction_of_its_key_and_writes_it_again() {
    let nodes = set_of(3).await;
    let (holds, route) = cut_off(&nodes, LONG).await;
    let keys = KINDS.map(|kind| kind.name());
    for (node, policy) in nodes.iter().zip(["volatile-lru", "volatile-ttl", "volatile-random"]) {
        fill_until_evicted(node, policy, &keys).await;
    }
    kept_out(&client(nodes.urls())).await;
    route.iter().for_each(|link| link.heal());
    holds.extend(LONG).await;
    for key in keys {
        until_held(&nodes, &key).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_evict_everything_let_no_second_holder_in() {
    for evicted in [2, 3] {
        let nodes = set_of(3).await;
        let _holds = cut_off(&nodes, LONG).await;
        let keys = [&KINDS.map(|kind| kind.name())[..], &[MARKER.to_owned()]].concat();
        for node in &nodes[..evicted] {
            fill_until_evicted(node, "allkeys-lru", &keys).await;
        }
        kept_out(&client(nodes.urls())).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_counts_of_permits_never_hold_at_once() {
    let nodes = set_of(3).await;
    let (a, b) = (client(nodes.urls()), client(nodes.urls()));
    for (ours, theirs) in [(1, 2), (2, 1), (2, 3), (100, 10)] {
        let first = a.semaphore(NAME, ours).acquire_timeout(PATIENCE).await.unwrap();
        let other = b.semaphore(NAME, theirs);
        assert!(other.try_acquire().await.unwrap().is_none(), "{theirs} beside {ours}");
        // Nor once the key is gone, as after an eviction.
        nodes.iter().for_each(|node| node.run(&["DEL", NAME]));
        assert!(other.try_acquire().await.unwrap().is_none(), "{theirs} beside {ours}");
        first.release().await.unwrap();
        other.acquire_timeout(PATIENCE).await.unwrap().release().await.unwrap();
    }
}

async fn under(prefix: &str, urls: Vec<String>) -> Client {
    ready(builder(urls).key_prefix(prefix)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_visitor_under_a_nested_prefix_frees_nothing_of_the_other() {
    let nodes = set_of(3).await;
    let shop = (under("shop:", nodes.urls()).await, "eu:stock");
    let eu = (under("shop:eu:", nodes.urls()).await, "stock");
    for ((holder, name), (visitor, alias)) in [(&shop, &eu), (&eu, &shop)] {
        let reader = served(reader(holder, name)).await;
        if let Some(visit) = visitor.rwlock(alias).try_read().await.unwrap() {
            visit.release().await.unwrap();
        }
        assert!(is_busy(visitor, alias).await && is_busy(holder, name).await);
        reader.release().await.unwrap();

        let permit = holder.semaphore(name, 1).acquire_timeout(PATIENCE).await.unwrap();
        assert!(visitor.semaphore(alias, 1).try_acquire().await.unwrap().is_none());
        assert!(is_busy(visitor, alias).await);
        permit.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_who_forgets_the_prefix_is_told_it_and_unlocks_nothing() {
    let nodes = set_of(3).await;
    let (holder, operator) = (under("shop:", nodes.urls()).await, client(nodes.urls()));
    for kind in KINDS {
        let guard = kind.ask(&holder, Lease::fixed(LONG), PATIENCE).await.unwrap();
        let key = format!("shop:{}", kind.name());
        for error in [
            operator.inspect(&key).await.unwrap_err(),
            operator.force_unlock(&key).await.unwrap_err(),
            operator.force_unlock_if(&key, guard.owner_id()).await.unwrap_err(),
            operator.revoke(&key).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{kind:?}: {error}");
            assert_says(error, "prefix \"shop:\"");
        }
        guard.extend(LONG).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_election_in_one_database_is_not_heard_in_another() {
    let nodes = set_of(1).await;
    let route = nodes.route();
    let watching = connect([format!("{}/1", route[0].url())]).await;
    let mut observer = watching.election(NAME).observe();
    assert_eq!(observer.next().await.unwrap(), None);
    let heard = tokio::spawn(async move { observer.next().await });
    let channels = || nodes[0].cmd::<Vec<String>>(&["PUBSUB", "CHANNELS", "*leader*"]);
    eventually("the observer listens", || !channels().is_empty()).await;

    let (election, sent) = (client(nodes.urls()).election(NAME), route[0].commands());
    let leader = election.campaign_timeout("here", PATIENCE).await.unwrap();
    for _ in 0..200 {
        leader.extend(LONG).await.unwrap();
    }
    let mut listener = redis::Client::open(nodes[0].url()).unwrap().get_connection().unwrap();
    let mut listener = listener.as_pubsub();
    listener.psubscribe("*leader*").unwrap();
    listener.set_read_timeout(Some(PATIENCE)).unwrap();
    leader.extend(LONG).await.unwrap();
    let told = listener.get_message().unwrap().get_channel_name().to_owned();
    assert!(!channels().contains(&told), "{told}");
    assert!(route[0].commands() - sent < 50, "it polled at the other's renewals");
    assert!(!heard.is_finished());
}

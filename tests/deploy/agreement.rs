//! Clients whose node lists differ.

use crate::support::*;
use harness::{Node, Nodes};
use redfence::{Client, ClientBuilder, ErrorKind, Lease, NodeState};

/// Founded, so that any part of them serves at once.
async fn founded(count: usize) -> Nodes {
    let nodes = Nodes::of(count);
    ready_at_once(builder(nodes.urls())).await;
    nodes
}

fn listing(nodes: &[Node]) -> ClientBuilder {
    builder(nodes.iter().map(Node::url))
}

/// A client whose view every one of its nodes has.
async fn registered(builder: ClientBuilder) -> Client {
    let client = ready(builder).await;
    drop(client.mutex("first").try_lock().await);
    client.status().await;
    client
}

#[tokio::test(flavor = "multi_thread")]
async fn five_nodes_do_not_grant_what_two_of_three_hold() {
    for required in [false, true] {
        let nodes = founded(5).await;
        let three = ready(listing(&nodes[..3]).require_agreement(required)).await;
        let guard = hold(&three, Lease::fixed(LONG), &nodes[..3]).await;
        // As if the take had never reached it. That leaves a majority of the five free.
        nodes[2].run(&["DEL", NAME]);
        let five = ready(listing(&nodes).require_agreement(required)).await;
        assert!(is_busy(&five, NAME).await);
        let token = guard.token();
        guard.release().await.unwrap();
        assert!(lock(&five).await.token() > token);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_do_not_grant_what_three_of_five_hold() {
    for required in [false, true] {
        let nodes = founded(5).await;
        let five = ready(listing(&nodes).require_agreement(required)).await;
        let guard = hold(&five, Lease::fixed(LONG), &nodes).await;
        nodes[..2].iter().for_each(|node| node.run(&["DEL", NAME]));
        let three = ready(listing(&nodes[..3]).require_agreement(required)).await;
        assert!(is_busy(&three, NAME).await);
        let token = guard.token();
        guard.release().await.unwrap();
        assert!(lock(&three).await.token() > token);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn in_an_outage_only_a_client_that_does_not_require_agreement_takes_a_plain_majority() {
    let nodes = founded(5).await;
    let _three = registered(listing(&nodes[..3])).await;
    let careful = registered(listing(&nodes).require_agreement(true)).await;
    let lenient = registered(listing(&nodes)).await;
    nodes[0].kill();
    lock(&careful).await.release().await.unwrap();

    nodes[1].kill();
    let error = outage(&careful).await;
    assert_says(&error, &format!("does not list {}, {}", nodes[3].address(), nodes[4].address()));
    assert_eq!(error.node_causes().len(), 2, "{error}");
    assert!(lock(&lenient).await.is_held());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_lists_one_of_three_nodes_is_noticed_on_both_sides_and_stops_nobody() {
    let nodes = founded(3).await;
    let fleet = registered(listing(&nodes).require_agreement(true)).await;
    assert!(fleet.status().await.is_agreed());
    let others = [nodes[1].address(), nodes[2].address()];

    let stray = ready(listing(&nodes[..1]).label("stray")).await;
    let guard = lock(&stray).await;
    let status = fleet.status().await;
    assert!(!status.is_agreed() && status.is_settled());
    let view = status.views().iter().find(|view| !view.is_same()).unwrap();
    assert_eq!((view.nodes(), view.missing_nodes()), (&[nodes[0].address()][..], &others[..]));
    let [who] = view.clients() else { panic!("{view:#?}") };
    assert_eq!((who.label(), who.pid()), (Some("stray"), Some(std::process::id())));
    let status = stray.status().await;
    let view = status.views().iter().find(|view| !view.is_same()).unwrap();
    assert!(others.iter().all(|address| view.extra_nodes().contains(address)), "{view:#?}");

    assert!(is_busy(&fleet, NAME).await, "two free nodes of three are not enough");
    guard.release().await.unwrap();
    assert!(lock(&fleet).await.is_held());
    let careful = listing(&nodes[..1]).require_agreement(true).build().unwrap();
    assert_says(refusal(&careful).await, "also lists");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_servers_in_another_order_or_under_other_addresses_are_no_difference() {
    let nodes = founded(3).await;
    let route = nodes.route();
    let direct = registered(listing(&nodes).require_agreement(true)).await;
    let proxied = registered(builder(route.urls().iter().rev()).require_agreement(true)).await;
    nodes[0].kill();
    for client in [&direct, &proxied] {
        let status = client.status().await;
        assert!(status.is_agreed() && status.views().len() == 1, "{status:#?}");
        lock(client).await.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quarantine_lasts_the_longest_max_ttl_of_a_live_view() {
    let nodes = founded(3).await;
    registered(listing(&nodes).max_ttl(LONG)).await.shutdown().await;
    nodes[0].restart_empty();
    let short = listing(&nodes).max_ttl(SHORT).build().unwrap();
    assert!(lock(&short).await.is_held());
    // The first may be what teaches the client the other view.
    short.status().await;
    let status = short.status().await;
    assert_eq!(status.nodes()[0].state(), NodeState::Quarantined);
    assert!(status.nodes()[0].quarantine_left().unwrap() > LONG / 2, "{status:#?}");
    let differences: Vec<_> = status.views().iter().filter_map(|it| it.difference()).collect();
    assert_eq!(differences, ["has a max_ttl of 60s instead of 2s"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_list_costs_an_acquire_neither_a_round_trip_nor_a_command() {
    let nodes = founded(3).await;
    let route = nodes.route();
    let client = registered(builder(route.urls()).require_agreement(true)).await;
    let run = || nodes[0].info("total_commands_processed").unwrap().parse::<u64>().unwrap();
    let cost = async || {
        let mut costs = Vec::new();
        for _ in 0..11 {
            catch_up(&client, &nodes).await;
            let before = (route[0].commands(), run() - nodes[0].calls("get"));
            let _guard = hold(&client, Lease::fixed(LONG), &nodes).await;
            // The test's own GETs wait for the key.
            let after = (route[0].commands(), run() - nodes[0].calls("get"));
            costs.push((after.0 - before.0, after.1 - before.1));
        }
        // The median, since a probe or a second round may fall into some.
        costs.sort();
        costs[5]
    };
    let alone = cost().await;
    let _other = registered(listing(&nodes[..2])).await;
    assert!(!client.status().await.is_agreed());
    assert_eq!((alone.0, cost().await), (1, alone));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_cannot_keep_views_votes_with_a_warning_unless_agreement_is_required() {
    let nodes = founded(1).await;
    nodes[0].run(&["SET", "redfence:views", "theirs"]);
    let lenient = registered(listing(&nodes)).await;
    assert!(lock(&lenient).await.is_held());
    assert_says(lenient.status().await.nodes()[0].warnings().concat(), "redfence:views");
    let careful = listing(&nodes).require_agreement(true).build().unwrap();
    let error = careful.mutex("other").try_lock().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
    assert_eq!(nodes[0].get("redfence:views").unwrap(), "theirs");
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_start_on_either_side_of_a_partition_do_not_take_its_majorities() {
    let (nodes, beyond) = (founded(5).await, Nodes::of(2));
    beyond.iter().for_each(Node::kill);
    // To a client, a node beyond the partition is an address that does not answer.
    let three = [&nodes[0], &nodes[1], &beyond[0]].map(Node::url).to_vec();
    let five = [&beyond[0], &beyond[1], &nodes[2], &nodes[3], &nodes[4]].map(Node::url).to_vec();
    for urls in [three, five] {
        let error = outage(&builder(urls).require_agreement(true).build().unwrap()).await;
        assert_says(&error, "has not heard from");
        assert_says(&error, &beyond[0].address());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_starts_in_an_outage_on_the_word_of_an_earlier_one_until_another_list_appears() {
    let nodes = founded(5).await;
    let careful = || listing(&nodes).require_agreement(true).build().unwrap();
    let lock_once = async || {
        let client = careful();
        lock(&client).await.release().await.unwrap();
        client.shutdown().await;
    };
    lock_once().await;
    nodes[4].kill();
    lock_once().await;
    // The same list keeps the seals, whether or not it requires agreement.
    lock(&client(nodes.urls())).await.release().await.unwrap();
    lock_once().await;

    let _three = registered(listing(&nodes[..3])).await;
    assert_says(outage(&careful()).await, &nodes[4].address());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_knows_of_another_list_seals_nothing() {
    let nodes = founded(5).await;
    let _three = registered(listing(&nodes[..3])).await;
    let running = registered(listing(&nodes).require_agreement(true)).await;
    nodes[4].kill();
    lock(&running).await.release().await.unwrap();
    let newcomer = listing(&nodes).require_agreement(true).build().unwrap();
    assert_says(outage(&newcomer).await, "has not heard from");
}

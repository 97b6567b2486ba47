//! A client's list is only a way to reach the members. No list gives a second holder.

use crate::every_kind::{Holds, kept_out};
use crate::support::*;
use harness::{Node, Nodes, Port, eventually, eventually_async};
use redfence::{Client, ErrorKind, Lease, NodeState};

fn listing<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Client {
    client(nodes.into_iter().map(Node::url))
}

/// Holds that only these nodes know of, out of a set with `others` more.
async fn held_on(nodes: &[Node], others: &[Port]) -> Holds {
    let urls = nodes.iter().map(Node::url).chain(others.iter().map(Port::url));
    Holds::take(&client(urls), Lease::fixed(LONG)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_lists_three_of_five_needs_all_three_and_is_told_so() {
    let nodes = set_of(5).await;
    let holds = held_on(&nodes[2..], &[Port::reserve(), Port::reserve()]).await;
    let three = listing(&nodes[..3]);
    kept_out(&three).await;
    holds.release().await;
    lock(&three).await.release().await.unwrap();

    let status = three.status().await;
    assert_eq!((status.quorum(), status.is_agreed()), (3, false));
    assert_says(status.views()[0].difference().unwrap(), "no failure to spare");
    let careful = builder(&nodes.urls()[..3]).require_agreement(true).build().unwrap();
    assert_says(refusal(&careful).await, &nodes[4].address());
    nodes[0].kill();
    outage(&three).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_with_fewer_members_than_a_quorum_is_refused_with_those_that_it_lacks() {
    let (nodes, blank) = (set_of(5).await, Nodes::of(3));
    for (members, others) in [(1, 0), (2, 0), (1, 2), (2, 3)] {
        let client = listing(nodes[..members].iter().chain(&blank[..others]));
        for error in [refusal(&client).await, client.init().await.unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Misconfigured, "{error}");
        }
        let error = refusal(&client).await;
        nodes[members..].iter().for_each(|node| assert_says(&error, &node.address()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn blank_servers_or_those_of_another_set_have_no_vote_beside_the_members() {
    for strangers in [Nodes::of(2), set_of(3).await] {
        let nodes = set_of(5).await;
        let holds = held_on(&nodes[..3], &[Port::reserve(), Port::reserve()]).await;
        // Four of these five are free, and its quarantines would be over at once.
        let urls = strangers[..2].iter().chain(&nodes[2..]).map(Node::url);
        let stray = builder(urls).max_ttl(ms(200)).build().unwrap();
        kept_out(&stray).await;
        assert_eq!(states(&stray).await[..2], [NodeState::Misconfigured; 2]);
        holds.release().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_go_on_beside_a_stranger_that_answers_first() {
    let (nodes, blank, other) = (set_of(3).await, Nodes::of(1), set_of(3).await);
    let route = nodes.route();
    route.iter().for_each(|link| link.delay(ms(100)));
    for stranger in [&blank[0], &other[0]] {
        let _guard = lock(&client([stranger.url(), route[0].url(), route[1].url()])).await;
        assert!(is_busy(&client(nodes.urls()), NAME).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_of_one_that_answers_first_is_not_taken_for_the_set() {
    let (nodes, single) = (set_of(3).await, set_of(1).await);
    let route = nodes.route();
    route.iter().for_each(|link| link.cut());
    let client = client([single[0].url(), route[0].url(), route[1].url()]);
    let (error, ()) = tokio::join!(refusal(&client), async {
        eventually("the set of one has the client's record", || single[0].keys() != [MARKER]).await;
        for link in route.iter() {
            link.heal();
            link.delay(ms(100));
        }
    });
    assert_says(error, "two different sets");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_leads_to_two_working_sets_is_refused() {
    let (one, other) = (set_of(3).await, set_of(3).await);
    for count in [2, 3] {
        let client = listing(one[..count].iter().chain(&other[..2]));
        client.status().await;
        assert_says(refusal(&client).await, "two different sets");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_leads_elsewhere_for_a_while_has_no_vote_and_waiters_stay() {
    let (nodes, strangers) = (Nodes::of(3), set_of(3).await);
    let route = nodes.route();
    let holder = ready_at_once(builder(route.urls())).await;
    for wrong in [&nodes[0], &strangers[0]] {
        let guard = hold(&holder, Lease::fixed(LONG), &nodes).await;
        let rival = connect(route.urls()).await;
        let early = waiter(&rival, NAME);
        until_queued(&holder, NAME, 1).await;
        route[1..].iter().for_each(|link| link.redirect(wrong.port()));
        eventually_async("one serves", async || rival.status().await.serving() == 1).await;
        assert!(rival.mutex("free").try_lock().await.is_err(), "one server made a quorum");
        let late = waiter(&client(route.urls()), "other");
        tokio::time::sleep(SECOND).await;
        assert!(!early.is_finished(), "{:?}", early.await);
        // A new client cannot know that two addresses of another set are the mistake.
        assert!(!late.is_finished() || wrong.port() == strangers[0].port(), "{:?}", late.await);

        (1..3).for_each(|node| route[node].redirect(nodes[node].port()));
        until_settled(&holder).await;
        guard.release().await.unwrap();
        served(early).await.release().await.unwrap();
        late.abort();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_servers_in_another_order_or_under_other_addresses_are_no_difference() {
    let nodes = set_of(3).await;
    let route = nodes.route();
    let proxied = ready(builder(route.urls().iter().rev()).require_agreement(true)).await;
    nodes[0].kill();
    assert!(proxied.status().await.is_agreed());
    lock(&proxied).await.release().await.unwrap();
}

//! A node that forgot its token counters gets its floor from the other nodes, whatever its clock says.

use crate::clocks::{HOUR_MS, movable, step};
use crate::support::*;
use harness::{Node, Nodes, Port, Spec, eventually};
use redfence::{ClientBuilder, Lease};

const DAY_MS: i64 = 86_400_000;
const DAY_MICROS: u64 = 86_400_000_000;

fn brief(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
    builder(urls).max_ttl(SECOND).lease(Lease::fixed(SECOND))
}

/// The token of a new client, which knows nothing of earlier clocks.
async fn token(urls: impl IntoIterator<Item: AsRef<str>>) -> u64 {
    let client = brief(urls).build().unwrap();
    let token = lock(&client).await.token().into();
    client.shutdown().await;
    token
}

async fn restart(nodes: &Nodes, node: usize, offset_ms: i64) {
    nodes[node].set_clock_offset_ms(offset_ms);
    nodes[node].restart_empty();
    ready(brief(nodes.urls())).await.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_from_clocks_a_day_ahead_survive_a_rolling_restart_with_the_clocks_set_right() {
    let nodes = movable(3, SECOND).await;
    nodes.iter().for_each(|node| node.set_clock_offset_ms(DAY_MS));
    let ahead = token(nodes.urls()).await;
    // With no lock in between, the last node has only the floors of the others to go by.
    for node in 0..3 {
        restart(&nodes, node, 0).await;
    }
    assert!(token(nodes.urls()).await > ahead);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_clock_a_day_ahead_moves_no_token_at_an_init_or_a_return() {
    let (nodes, dead) = (Nodes::with(vec![Spec::new().movable_clock(); 3]), Port::reserve());
    nodes[0].set_clock_offset_ms(DAY_MS);
    ready_at_once(brief(nodes.urls())).await.shutdown().await;
    let first = token(nodes.urls()).await;
    restart(&nodes, 0, DAY_MS).await;
    let returned = token([nodes[0].url(), nodes[1].url(), dead.url()]).await;
    assert!(first < returned && returned < time(&nodes[1]) + DAY_MICROS / 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_only_a_quorum_saw_survives_the_loss_of_two_of_its_three_nodes() {
    let (nodes, dead) = (movable(5, SECOND).await, [Port::reserve(), Port::reserve()]);
    let with_dead = |live: &[Node]| -> Vec<_> {
        live.iter().map(Node::url).chain(dead.iter().map(Port::url)).collect()
    };
    nodes[..3].iter().for_each(|node| node.set_clock_offset_ms(DAY_MS));
    let ahead = token(with_dead(&nodes[..3])).await;
    nodes[1].set_clock_offset_ms(0);
    nodes[1].restart_empty();
    restart(&nodes, 2, 0).await;
    assert!(token(with_dead(&nodes[2..])).await > ahead);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clock_past_2255_costs_the_node_its_vote_only_until_it_is_set_right() {
    let far = 300 * 365 * DAY_MS;
    let nodes = movable(1, SECOND).await;
    let client = ready_at_once(brief(nodes.urls())).await;
    let before = token(nodes.urls()).await;
    for restarts in [false, true] {
        nodes[0].set_clock_offset_ms(far);
        if restarts {
            nodes[0].restart_empty();
        }
        assert_says(client.status().await.nodes()[0].problem().unwrap(), "clock");
        outage(&client).await;
        nodes[0].set_clock_offset_ms(0);
        let after = u64::from(lock(&client).await.token());
        assert!((before + 1..before + DAY_MICROS).contains(&after));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_counter_beyond_all_tokens_spreads_to_no_other_node() {
    let nodes = Nodes::of(3);
    let route = nodes.route();
    let client = ready_at_once(brief(route.urls())).await;
    // 1780 is the slot of the name `foobar`.
    nodes[0].run(&["HSET", MARKER, "1780", "9107199254740992", "top", "9107199254740992"]);
    route[2].delay(ms(50));
    nodes[1].flush();
    until_settled(&client).await;
    let token = u64::from(take(&client.mutex("foobar")).await.token());
    assert!(token < time(&nodes[2]) + DAY_MICROS);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_majority_that_lost_its_data_returns_once_all_answer() {
    for (count, lost) in [(1, 1), (2, 1), (2, 2), (3, 2), (4, 2)] {
        let nodes = Nodes::of(count);
        let client = ready_at_once(brief(nodes.urls())).await;
        let before = token(nodes.urls()).await;
        nodes[..lost].iter().for_each(Node::restart_empty);
        assert!(u64::from(lock(&client).await.token()) > before);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_node_prevents_no_return_that_has_its_witnesses() {
    let nodes = Nodes::start();
    let _client = {
        // Telling the hung node of the return takes one time-out.
        let client = ready_at_once(brief(nodes.urls()).node_timeout(SECOND)).await;
        nodes[4].pause();
        nodes[0].restart_empty();
        client
    };
    eventually("the node serves", || field(&nodes[0], "state").as_deref() == Some("serving")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_guesses_no_floor_while_the_only_witness_of_a_token_is_out_of_reach() {
    let (nodes, dead) = (movable(3, SECOND).await, Port::reserve());
    step(&nodes[..2], HOUR_MS);
    let ahead = token([nodes[0].url(), nodes[1].url(), dead.url()]).await;
    nodes[1].pause();
    nodes[0].set_clock_offset_ms(0);
    nodes[0].restart_empty();
    let client = brief(nodes.urls()).node_timeout(SECOND).build().unwrap();
    let error = client.mutex(NAME).lock_timeout(3 * SECOND).await.unwrap_err();
    assert_says(&error, "needs a majority of other members");
    assert_says(&error, "redfence init --force");

    nodes[1].resume();
    until_settled(&client).await;
    assert!(token([nodes[0].url(), dead.url(), nodes[2].url()]).await > ahead);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_take_and_a_handover_offer_more_than_a_counter_that_is_ahead() {
    let (nodes, ahead) = (set_of(1).await, 1_u64 << 52);
    let (a, b) = (client(nodes.urls()), client(nodes.urls()));
    let set_counter = |to: u64| nodes[0].run(&["HSET", MARKER, "1780", &to.to_string()]);
    set_counter(ahead);
    let first = take(&a.mutex("foobar")).await;
    assert_eq!(u64::from(first.token()), ahead + 1);
    set_counter(ahead + 10);
    let next = waiter(&b, "foobar");
    until_queued(&a, "foobar", 1).await;
    first.release().await.unwrap();
    assert!(u64::from(served(next).await.token()) > ahead + 10);
}

#[tokio::test]
async fn a_corrupt_counter_is_not_replaced_by_a_low_one_and_spoils_no_other_in_its_batch() {
    let nodes = Nodes::of(1);
    let client = warmed_up(nodes.urls()).await;
    nodes[0].run(&["HSET", MARKER, "1780", &i64::MAX.to_string()]);
    let (spoilt, sound) = (client.mutex("foobar"), client.mutex("sound"));
    let (first, sound) = tokio::join!(spoilt.try_lock(), sound.try_lock());
    assert!(u64::from(sound.unwrap().unwrap().token()) < time(&nodes[0]) + DAY_MICROS);
    assert_says(first.unwrap_err(), "out of range");
    assert_says(spoilt.try_lock().await.unwrap_err(), "out of range");
}

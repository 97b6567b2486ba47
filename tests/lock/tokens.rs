//! A later holder has a larger token.

use harness::{Nodes, Port, Spec};
use redfence::{FencingToken, Lease};

use crate::support::*;

const HOUR_MS: i64 = 3_600_000;
/// Neighbours share exactly one node.
const MAJORITIES: [[usize; 3]; 10] = [
    [0, 1, 2],
    [2, 3, 4],
    [0, 1, 4],
    [1, 2, 3],
    [0, 3, 4],
    [0, 1, 2],
    [1, 3, 4],
    [0, 2, 4],
    [1, 2, 3],
    [0, 1, 4],
];

fn set_clocks(nodes: &Nodes, hours: [i64; 5]) {
    nodes.iter().zip(hours).for_each(|(node, hours)| node.set_clock_offset_ms(hours * HOUR_MS));
}

/// The token of a holder that reaches only `majority`, and then dies: a release would spread its token.
async fn token_from(nodes: &Nodes, majority: [usize; 3]) -> FencingToken {
    let (route, dead) = (nodes.route(), [(); 5].map(|()| Port::reserve()));
    let urls = (0..5)
        .map(|node| if majority.contains(&node) { route[node].url() } else { dead[node].url() });
    let client = builder(urls.collect::<Vec<_>>()).build().unwrap();
    let guard = take(&client.mutex(NAME).with_lease(Lease::fixed(LONG))).await;
    for node in majority {
        route[node].cut();
        route[node].disconnect();
        erase(&nodes[node], NAME);
    }
    let token = guard.token();
    // The ports are about to be given up, and the client must not find a stranger there.
    drop((guard, route));
    client.shutdown().await;
    token
}

#[tokio::test]
async fn tokens_increase_over_rotating_majorities_with_clocks_hours_apart() {
    let nodes = Nodes::with(vec![Spec::new().movable_clock(); 5]);
    connect(nodes.urls()).await;
    let mut tokens = Vec::new();
    for hours in [[9, 6, 0, -3, 2], [-5, 1, 12, 20, 15], [-30, -20, -10, -40, -50]] {
        set_clocks(&nodes, hours);
        for majority in MAJORITIES {
            tokens.push(token_from(&nodes, majority).await);
        }
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[tokio::test]
async fn nodes_whose_clocks_are_hours_apart_from_the_start_can_be_used() {
    let nodes = Nodes::with(vec![Spec::new().movable_clock(); 5]);
    set_clocks(&nodes, [-7, 0, 3, 11, -2]);
    let clients = [connect(nodes.urls()).await, connect(nodes.urls()).await];
    let mut tokens = Vec::new();
    for client in clients.iter().cycle().take(20) {
        tokens.push(take(&client.mutex(NAME)).await.token());
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    assert!(tokens.into_iter().all(|token| u64::from(token) < 1 << 53));
}

#[tokio::test]
async fn nodes_that_agree_give_a_token_in_one_round_trip() {
    let nodes = Nodes::start();
    let route = nodes.route();
    let client = connect(route.urls()).await;
    catch_up(&client, &nodes).await;
    let sent = || route.iter().map(|link| link.commands()).sum::<u64>();
    let mut commands = Vec::new();
    for _ in 0..21 {
        let before = sent();
        let guard = hold(&client, Lease::fixed(LONG), &nodes).await;
        commands.push(sent() - before);
        drop(guard);
        until_clean(&nodes).await;
    }
    // The median, since a new estimate of the nodes' time may cost a second round now and then.
    commands.sort();
    assert_eq!(commands[10], 5, "{commands:?}");
}

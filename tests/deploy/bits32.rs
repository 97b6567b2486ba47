//! A server whose C `long` has 32 bits, as on armhf and i386.

use crate::support::*;
use crate::{upgrade, workout};
use harness::{Nodes, Server, Spec};
use redfence::Lease;
use std::time::Instant;

#[tokio::test(flavor = "multi_thread")]
async fn other_servers_of_32_bits_do_everything_and_sit_out_a_quarantine() {
    let nodes = Nodes::with(vec![Spec::new().server(Server::Bits32); 3]);
    assert_eq!(nodes[0].info("arch_bits").as_deref(), Some("32"));
    let (a, b) = (ready_at_once(builder(nodes.urls())).await, client(nodes.urls()));
    workout::everything(&a, &b).await;

    // Under its own prefix, where the other two announce no longer quarantine.
    let brief =
        builder(nodes.urls()).key_prefix("brief:").max_ttl(SHORT).lease(Lease::fixed(SHORT));
    let (client, began) = (ready_at_once(brief).await, time(&nodes[0]));
    let first = lock(&client).await;
    assert!(u64::from(first.token()).abs_diff(began) < 60_000_000);
    let lost = Instant::now();
    nodes[..2].iter().for_each(|node| node.restart_empty());
    let second = lock(&client).await;
    assert!(lost.elapsed() >= SHORT && second.token() > first.token());
}

#[tokio::test(flavor = "multi_thread")]
async fn other_servers_of_32_bits_are_converted_with_tokens_in_order() {
    upgrade::opens_whole(Spec::new().server(Server::Bits32)).await;
}

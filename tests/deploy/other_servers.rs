//! Every supported server, alone and mixed.

use crate::support::*;
use crate::{access, sick_nodes, upgrade, workout};
use harness::{Node, Nodes, Server, Spec};
use redfence::NodeState;

async fn does_everything(servers: &[(Server, &str)]) {
    let nodes = Nodes::with(servers.iter().map(|(server, _)| Spec::new().server(*server)));
    access::documented_acl_is_exact(&nodes).await;
    let ours = client(nodes.urls());
    workout::everything(&ours, &client(nodes.urls())).await;
    for (node, (_, version)) in ours.status().await.nodes().iter().zip(servers) {
        assert!(node.version().unwrap().starts_with(version), "{node:?}");
        assert_eq!(node.warnings(), [""; 0]);
    }
    ours.shutdown().await;
    access::a_short_acl_is_a_refusal(&nodes[0]).await;

    nodes[0].restart_with_data();
    nodes[1].flush();
    assert_eq!(states(&client(nodes.urls())).await[..2], [NodeState::Quarantined; 2]);
}

const REDIS_6: (Server, &str) = (Server::Redis6, "6.2.");
const REDIS_7: (Server, &str) = (Server::Redis7, "7.");
const REDIS_8: (Server, &str) = (Server::Redis8, "8.");
const VALKEY: (Server, &str) = (Server::Valkey, "valkey 9.");

#[tokio::test(flavor = "multi_thread")]
async fn redis_6_2() {
    does_everything(&[REDIS_6; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_7() {
    does_everything(&[REDIS_7; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_8() {
    does_everything(&[REDIS_8; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn valkey() {
    does_everything(&[VALKEY; 3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mixture() {
    does_everything(&[REDIS_6, REDIS_7, REDIS_8, VALKEY, (Server::Default, "")]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_is_converted_and_keeps_its_holds_when_it_is_full() {
    for (server, _) in [REDIS_6, REDIS_7, REDIS_8, VALKEY] {
        println!("{server:?}");
        upgrade::opens_whole(Spec::new().server(server)).await;
        sick_nodes::full_nodes_grant_nothing_and_lose_nothing(Spec::new().server(server)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_6_2_has_no_vote_where_info_is_denied() {
    let node = Node::start(Spec::new().server(Server::Redis6));
    assert_says(refusal(&client([url_with_rules(&node, "-info")])).await, "allow +info");
}

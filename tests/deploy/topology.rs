//! Servers that must not vote are found and explained.

use crate::support::*;
use harness::{Node, Nodes, Spec, eventually};
use redfence::{NodeState, RestartPolicy};

#[tokio::test(flavor = "multi_thread")]
async fn two_addresses_of_one_server_are_refused() {
    let nodes = Nodes::of(2);
    let (server, route) = (&nodes[0], nodes.route());
    let (port, socket) = (server.port(), server.unix_socket().display().to_string());
    let blind = url_with_rules(server, "-info");
    let pairs = [
        // By the run_id alone, by the incarnation alone, and by the resolved address alone.
        (server.url(), format!("{}/1", route[0].url())),
        (blind.clone(), format!("unix://{socket}?user=app&pass=pw")),
        (format!("{blind}/2"), format!("redis://app:pw@localhost:{port}/3")),
    ];
    for (one, other) in pairs {
        let error = client([one, other, nodes[1].url()]).init().await.unwrap_err();
        assert_says(error, &format!("is the same server as {}", server.address()));
    }
    assert_eq!(server.get(NAME), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_address_of_a_member_is_no_second_vote_even_if_it_connects_late() {
    let nodes = set_of(3).await;
    let route = nodes.route();
    nodes[1..].iter().for_each(Node::kill);
    route[0].delay(ms(100));
    let client = client([nodes[0].url(), route[0].url(), nodes[2].url()]);
    client.mutex(NAME).lock_timeout(SECOND).await.unwrap_err();
    // Unlike that wait, a try ends only once the second address has answered.
    assert_says(client.mutex(NAME).try_lock().await.unwrap_err(), "is the same server as");
}

fn replica_of(master: &Node) -> Spec {
    Spec::new().args(["--replicaof", "127.0.0.1", &master.port().to_string()])
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_do_not_vote_even_if_they_are_writable() {
    let master = Node::start(Spec::new());
    let writable = replica_of(&master).args(["--replica-read-only", "no"]);
    let replicas = Nodes::with([replica_of(&master), writable]);
    let error = refusal(&client([master.url(), replicas[0].url(), replicas[1].url()])).await;
    for replica in replicas.iter() {
        assert_says(&error, &format!("{} is a replica", replica.address()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_promoted_replica_sits_out_although_it_has_the_state() {
    let master = Node::start(Spec::new().args(["--repl-diskless-sync-delay", "0"]));
    ready_at_once(builder([master.url()])).await;
    let replica = Node::start(replica_of(&master));
    eventually("the replica has the state", || replica.try_cmd(&["EXISTS", MARKER]) == Ok(1)).await;
    replica.run(&["REPLICAOF", "NO", "ONE"]);
    assert_eq!(states(&client([replica.url()])).await, [NodeState::Quarantined]);
}

#[tokio::test(flavor = "multi_thread")]
async fn members_of_a_cluster_are_refused_also_where_info_is_denied() {
    let nodes = Nodes::with(vec![Spec::new().args(["--cluster-enabled", "yes"]); 3]);
    nodes[0].run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    for node in &nodes[1..] {
        node.run(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port().to_string()]);
    }
    let is_up = |node: &Node| node.cmd::<String>(&["CLUSTER", "INFO"]).contains("state:ok");
    eventually("the cluster is up", || nodes.iter().all(is_up)).await;
    let blind = nodes.iter().map(|node| url_with_rules(node, "-info")).collect();
    for urls in [nodes.urls(), blind] {
        assert_says(refusal(&client(urls)).await, "is a member of a Redis Cluster");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_of_a_newer_format_is_refused_and_left_alone() {
    let nodes = Nodes::of(3);
    let connected = ready_at_once(builder(nodes.urls())).await;
    let upgrade = |node: &Node, format| {
        node.run(&["DEL", MARKER]);
        node.run(&["HSET", MARKER, "format", format]);
    };
    upgrade(&nodes[0], "3");
    lock(&connected).await.release().await.unwrap();
    upgrade(&nodes[1], "10");
    for client in [connected, client(nodes.urls())] {
        let error = refusal(&client).await;
        assert_says(&error, "newer format 3");
        assert_says(&error, "upgrade redfence");
    }
    assert_eq!(nodes[0].cmd::<Vec<String>>(&["HGETALL", MARKER]), ["format", "3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_value_in_the_nodes_key_is_refused_and_left_alone() {
    let nodes = Nodes::of(3);
    nodes[2].run(&["HSET", MARKER, "theirs", "too"]);
    nodes[0].run(&["SET", MARKER, "theirs"]);
    nodes[1].run(&["RPUSH", MARKER, "theirs"]);
    for node in nodes.iter() {
        assert_says(refusal(&client([node.url()])).await, "somebody else's value");
    }
    assert_eq!(nodes[0].get(MARKER).unwrap(), "theirs");
    assert_eq!(nodes[1].cmd::<Vec<String>>(&["LRANGE", MARKER, "0", "-1"]), ["theirs"]);
    assert_eq!(nodes[2].cmd::<Vec<String>>(&["HGETALL", MARKER]), ["theirs", "too"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_strict_policy_refuses_a_node_that_denies_info() {
    let node = Node::start(Spec::new());
    let strict = builder([url_with_rules(&node, "-info")]).restart_policy(RestartPolicy::Strict);
    let error = refusal(&strict.build().unwrap()).await;
    assert_says(&error, "denies INFO");
    assert_says(&error, "strict restart policy");
}

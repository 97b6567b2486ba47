//! Host names. Each test runs again in a child, whose resolver is `resolver.c`.

use crate::support::*;
use harness::{Child, Nodes, eventually_async};
use redfence::fence::redis::Store;
use redfence::{Client, NodeState};
use std::process::Command;
use std::time::Instant;
use tokio::net::{TcpSocket, TcpStream};

const PORTS: &str = "REDFENCE_TEST_PORTS";

/// In the child, the ports of three initialised nodes. The parent gets `None`, once the child has passed.
async fn with_resolver(test: &str) -> Option<Vec<u16>> {
    if let Ok(ports) = std::env::var(PORTS) {
        return Some(ports.split(' ').map(|port| port.parse().unwrap()).collect());
    }
    let directory = tempfile::tempdir().unwrap();
    let library = directory.path().join("resolver.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/network/resolver.c");
    let cc =
        Command::new("cc").args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(&library).status();
    assert!(cc.unwrap().success());
    let nodes = Nodes::of(3);
    connect(nodes.urls()).await;
    let ports: Vec<_> = nodes.iter().map(|node| node.port().to_string()).collect();
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args([test, "--exact"]).env(PORTS, ports.join(" ")).env("LD_PRELOAD", library);
    let mut child = Child::spawn(&mut again);
    child.expect("test result: ok. 1 passed");
    None
}

#[tokio::test]
async fn a_slow_resolver_connects_late_and_nobody_waits_for_it() {
    let Some(ports) = with_resolver(harness::this_test!()).await else { return };
    let urls = |slow: usize| {
        let host = move |node| if node < slow { "slow.test" } else { "127.0.0.1" };
        ports.iter().enumerate().map(move |(node, port)| format!("{}:{port}", host(node)))
    };
    let [minority, majority] = [1, 2].map(|slow| Client::builder(urls(slow)).build().unwrap());
    let start = Instant::now();
    let (seen, _) = tokio::join!(
        async {
            drop(take(&minority.mutex("first")).await);
            states(&minority).await
        },
        outage(&majority)
    );
    assert!(start.elapsed() < SECOND * 5, "somebody waited for the resolver");
    assert_eq!(seen, [NodeState::Failing, NodeState::Serving, NodeState::Serving]);

    drop(lock(&majority).await);
    eventually_async("the slow name serves", async || minority.status().await.serving() == 3).await;
}

#[tokio::test]
async fn the_second_address_of_a_name_is_used_if_the_first_is_silent() {
    let Some(ports) = with_resolver(harness::this_test!()).await else { return };
    // The first address of the first node accepts and says nothing. That of the second has a full
    // backlog, and so drops packets. That of the third refuses.
    let listen = |port: u16, backlog| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 2], port).into()).unwrap();
        socket.listen(backlog).unwrap()
    };
    let (_mute, full) = (listen(ports[0], 64), listen(ports[1], 0));
    let _filling = TcpStream::connect(full.local_addr().unwrap()).await.unwrap();

    let urls: Vec<_> = ports.iter().map(|port| format!("two.test:{port}")).collect();
    ready_at_once(Client::builder(&urls)).await;
    for url in urls {
        Store::new(url).unwrap().claim("order", "1".parse().unwrap()).await.unwrap();
    }
}

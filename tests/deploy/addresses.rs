//! The ways to name a node.

use crate::support::*;
use harness::{Child, Node, Nodes, Spec};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

#[tokio::test(flavor = "multi_thread")]
async fn every_form_of_address_reaches_the_same_lock() {
    let node = Node::start(Spec::new().args(["--bind", "127.0.0.1", "::1"]));
    let (port, socket) = (node.port(), node.unix_socket().display().to_string());
    let _guard = lock(&connect([node.url()]).await).await;
    for (url, address) in [
        (format!("redis://[::1]:{port}"), format!("[::1]:{port}")),
        (format!("redis://localhost:{port}"), format!("localhost:{port}")),
        (format!("unix://{socket}"), socket),
        (node.address(), node.address()),
    ] {
        let client = client([url]);
        assert!(is_busy(&client, NAME).await);
        assert_eq!(client.status().await.nodes()[0].address(), address);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_number_keeps_locks_apart_also_after_a_reconnect() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let third = connect([format!("{}/3", route[0].url())]).await;
    let guard = lock(&third).await;
    route[0].disconnect();
    until_settled(&third).await;
    guard.extend(Duration::from_secs(60)).await.unwrap();
    assert_eq!(nodes[0].keys(), [""; 0]);
    assert!(
        is_busy(&client([format!("unix://{}?db=3", nodes[0].unix_socket().display())]), NAME).await
    );
    assert!(!is_busy(&connect(nodes.urls()).await, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_does_not_exist_fails_at_once() {
    let node = Node::start(Spec::new());
    assert_says(refusal(&client([format!("{}/16", node.url())])).await, "has no database 16");
}

/// The child resolves names by a hosts file of its own, through nss_wrapper.
#[tokio::test]
async fn a_host_name_is_resolved_anew_on_reconnect() {
    if let Ok(url) = std::env::var("REDFENCE_TEST_NAMED_NODE") {
        let client = builder([url]).max_ttl(Duration::from_millis(500)).build().unwrap();
        for _ in std::io::stdin().lines() {
            until_settled(&client).await;
            println!("settled");
        }
        return;
    }
    let old = Node::start(Spec::new());
    let hosts = tempfile::NamedTempFile::new().unwrap();
    let point_at = |ip: &str, second| {
        std::fs::write(&hosts, format!("{ip} localhost\n")).unwrap();
        // The file is read again only if its time has changed by a whole second.
        hosts.as_file().set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    };
    point_at("127.0.0.1", 1);
    let mut child = Child::spawn(
        Command::new(std::env::current_exe().unwrap())
            .args([harness::this_test!(), "--exact", "--nocapture", "--quiet"])
            .env("REDFENCE_TEST_NAMED_NODE", format!("redis://localhost:{}", old.port()))
            .env("LD_PRELOAD", "libnss_wrapper.so")
            .env("NSS_WRAPPER_HOSTS", hosts.path()),
    );
    child.send("settle");
    child.expect("settled");

    // The successor listens on the same port of ::1, and the old server stays up, so that only
    // a new look-up leads to the successor.
    let successor = Node::start(Spec::new());
    let socket = format!("unix://{}", successor.unix_socket().display());
    let mut successor_admin = redis::Client::open(socket).unwrap().get_connection().unwrap();
    let port = old.port().to_string();
    redis::cmd("CONFIG")
        .arg(&["SET", "bind", "::1", "port", &port])
        .exec(&mut successor_admin)
        .unwrap();
    point_at("::1", 2);
    ["normal", "pubsub"].iter().for_each(|kind| old.run(&["CLIENT", "KILL", "TYPE", kind]));
    child.send("settle");
    child.expect("settled");
    assert_eq!(redis::cmd("EXISTS").arg(MARKER).query(&mut successor_admin), Ok(1));
}

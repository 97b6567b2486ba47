//! Clients, and what they think of their nodes.

use harness::{Nodes, eventually_async};
use redfence::{Client, ClientBuilder, NodeState};

use super::{LONG, ms};

/// Its node time-out is longer than any wait of a test, as the default lease is. So a loaded
/// machine is not taken for a hung node, and a call that waits for a hung node fails the test.
pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> ClientBuilder {
    Client::builder(urls).node_timeout(LONG / 2)
}

/// A client that has not spoken to any node yet.
pub fn client(urls: impl IntoIterator<Item: AsRef<str>>) -> Client {
    builder(urls).build().unwrap()
}

/// A client for which every node serves.
pub async fn connect(urls: impl IntoIterator<Item: AsRef<str>>) -> Client {
    ready(builder(urls)).await
}

/// The same, after the round that registers its view, so that its next attempt is sent at once.
pub async fn warmed_up(urls: impl IntoIterator<Item: AsRef<str>>) -> Client {
    let client = connect(urls).await;
    super::take(&client.mutex("warm-up")).await.release().await.unwrap();
    // The slowest nodes' replies too, or a cut would leave them in flight.
    client.status().await;
    client
}

/// Five founded nodes, and a client of theirs.
pub async fn start() -> (Nodes, Client) {
    let nodes = Nodes::start();
    let client = connect(nodes.urls()).await;
    (nodes, client)
}

/// Builds the client, initialises nodes that are blank, and waits until every node serves.
pub async fn ready(builder: ClientBuilder) -> Client {
    let client = builder.build().unwrap();
    eventually_async("every node serves", async || {
        let _ = client.init().await;
        let status = client.status().await;
        status.serving() == status.nodes().len()
    })
    .await;
    client
}

/// Builds the client, and fails unless every node serves at the first look.
pub async fn ready_at_once(builder: ClientBuilder) -> Client {
    let client = builder.build().unwrap();
    client.init().await.unwrap();
    let status = client.status().await;
    assert_eq!(status.serving(), status.nodes().len(), "{status:#?}");
    client
}

pub async fn states(client: &Client) -> Vec<NodeState> {
    client.status().await.nodes().iter().map(|node| node.state()).collect()
}

pub async fn until_settled(client: &Client) {
    eventually_async("all nodes are settled", async || {
        tokio::time::sleep(ms(40)).await;
        client.status().await.is_settled()
    })
    .await;
}

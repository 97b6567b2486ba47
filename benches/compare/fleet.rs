//! Many clients at once, and the unrelated locks that must outlast their load.
//!
//! Every wait here has a limit, so that a collapse gives a bad figure and not a hang.

use crate::report::Bound::AtMost;
use crate::report::Row;
use futures::future::join_all;
use futures::{StreamExt, stream};
use harness::PATIENCE;
use redfence::{Client, Guard, Lease};
use std::time::Duration;
use tokio::time::timeout;

/// How many clients connect at a time. The workloads measure a fleet that is up, not its start.
pub const CONNECTING: usize = 16;
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(3);
const SHORT_LEASE: Lease = Lease::renewing(Duration::from_secs(3));

pub async fn init(urls: &[String]) {
    let operator = Client::builder(urls).node_timeout(PATIENCE).build().unwrap();
    operator.init().await.unwrap();
    operator.shutdown().await;
}

/// Clients with their defaults, each connected to a quorum.
pub async fn connect(urls: &[String], count: usize) -> Vec<Client> {
    let connect = async |_| {
        let client = Client::builder(urls).build().unwrap();
        harness::eventually_async("a quorum serves", async || client.status().await.has_quorum())
            .await;
        client
    };
    let clients = stream::iter(0..count).map(connect).buffer_unordered(CONNECTING).collect();
    timeout(PATIENCE * 3, clients).await.expect("the clients did not connect in time")
}

/// The same, after each has taken a lock, with which a client registers on the nodes.
pub async fn register(urls: &[String], count: usize) -> Vec<Client> {
    let clients = connect(urls, count).await;
    let first_lock = async |(number, client): (usize, &Client)| {
        let guard = client.mutex(format!("first:{number}")).lock_timeout(PATIENCE).await.unwrap();
        guard.release().await.unwrap();
    };
    stream::iter(clients.iter().enumerate()).for_each_concurrent(CONNECTING, first_lock).await;
    clients
}

pub async fn shut_down(clients: Vec<Client>) {
    timeout(LONGEST_SHUTDOWN, join_all(clients.iter().map(Client::shutdown))).await.ok();
}

/// Locks on 3 s leases that have nothing to do with the load.
pub struct Bystanders {
    other_client: Client,
    guards: Vec<Guard>,
}

#[derive(Clone, Copy, Default)]
pub struct Losses {
    held: usize,
    lost: usize,
}

impl Bystanders {
    /// Takes `count` in a client that will be under load, and as many in one that will not. That
    /// one has a thread to itself, as it would in another process.
    pub async fn take(urls: &[String], loaded: &Client, count: usize) -> Self {
        let other_client = Client::builder(urls).dedicated_thread(true).build().unwrap();
        let run: u32 = rand::RngExt::random(&mut crate::measure::random());
        let take = async |number: usize| {
            let client = if number < count { loaded } else { &other_client };
            let mutex = client.mutex(format!("bystander:{run}:{number}")).with_lease(SHORT_LEASE);
            mutex.lock_timeout(PATIENCE).await.unwrap()
        };
        let guards = stream::iter(0..2 * count).map(take).buffer_unordered(64).collect().await;
        Self { other_client, guards }
    }

    /// Lets them go, and adds them to `losses`.
    pub async fn count_into(self, losses: &mut Losses) {
        losses.held += self.guards.len();
        losses.lost += self.guards.iter().filter(|guard| !guard.is_held()).count();
        shut_down(vec![self.other_client]).await;
    }
}

impl Losses {
    pub fn figure(self, during: &str) -> Row {
        let what = format!("{during}: lost of {} unrelated locks", self.held);
        Row::alone(&what, "", self.lost as f64)
    }

    pub fn row(self, during: &str) -> Row {
        self.figure(during).must(AtMost(0.0))
    }
}

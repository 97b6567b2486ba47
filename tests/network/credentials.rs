//! Passwords that change, and the time that connecting may take.

use crate::proxy::{Proxy, failing_with};
use crate::support::*;
use harness::{Child, Node, Nodes, Silent, Spec};
use redfence::fence::redis::Store;
use redfence::{Client, ClientBuilder, Credentials, ErrorKind, Lease};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The user `app`, whose password is another on each node and after each rotation.
#[derive(Clone, Default)]
struct Vault(Arc<AtomicUsize>);

impl Vault {
    fn password(&self, address: &str) -> String {
        format!("hunter2-{address}-{}", self.0.load(SeqCst))
    }

    fn login(&self, address: &str) -> Credentials {
        Credentials::new("app", self.password(address))
    }

    /// Changes the passwords, and ends the sessions that began under the old ones.
    fn rotate(&self, nodes: &[Node]) {
        self.0.fetch_add(1, SeqCst);
        for node in nodes {
            url_with_rules(node, &format!("resetpass >{}", self.password(&node.address())));
        }
        nodes.iter().for_each(|node| node.run(&["CLIENT", "KILL", "USER", "app"]));
    }

    fn client(&self, nodes: &Nodes) -> ClientBuilder {
        let vault = self.clone();
        self.rotate(nodes);
        Client::builder(nodes.urls())
            .credentials(move |at| std::future::ready(Ok(vault.login(&at))))
    }
}

fn guarded(count: usize) -> Nodes {
    Nodes::with(vec![Spec::new().args(["--requirepass", "admin"]).login("default", "admin"); count])
}

#[tokio::test]
async fn holds_survive_passwords_that_change_and_sessions_that_end() {
    let (nodes, vault) = (guarded(3), Vault::default());
    let client = ready(vault.client(&nodes)).await;
    let guard = hold(&client, Lease::renewing(ms(1500)), &nodes).await;
    for _ in 0..2 {
        vault.rotate(&nodes);
        stays_held(&guard, ms(1600)).await;
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_login_that_expires_on_an_open_connection_is_made_again() {
    let node = Node::start(Spec::new());
    let (expired_below, opened) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (limit, count) = (expired_below.clone(), opened.clone());
    let proxy = Proxy::to(&node, move |connection, words| {
        count.fetch_max(connection + 1, SeqCst);
        if connection < limit.load(SeqCst) {
            *words = failing_with("NOAUTH Authentication required.");
        }
    })
    .await;
    let client = connect([proxy.port.url()]).await;
    let guard = take(&client.mutex(NAME).with_lease(Lease::renewing(ms(1500)))).await;
    let store = Store::new(proxy.port.url()).unwrap();
    let claim = store.claim("order", guard.token()).await.unwrap();
    expired_below.store(opened.load(SeqCst), SeqCst);
    claim.set("a", "1").await.unwrap();
    stays_held(&guard, ms(1600)).await;
}

#[tokio::test]
async fn a_provider_that_fails_panics_or_hangs_costs_only_that_attempt() {
    let (nodes, vault) = (guarded(1), Vault::default());
    ready(vault.client(&nodes)).await;
    let asked = Arc::new(AtomicUsize::new(0));
    let builder = vault.client(&nodes).node_timeout(ms(500)).connect_timeout(LONG);
    let client = builder.credentials(move |address| {
        let (turn, login) = (asked.fetch_add(1, SeqCst), vault.login(&address));
        async move {
            match turn {
                0 => Err("the vault is sealed".into()),
                1 => panic!("as the test intends"),
                2 => std::future::pending().await,
                _ => Ok(login),
            }
        }
    });
    drop(lock(&client.build().unwrap()).await);
}

#[test]
fn a_blocking_provider_may_block() {
    let (nodes, vault) = (guarded(1), Vault::default());
    vault.rotate(&nodes);
    let as_admin = [format!("redis://:admin@{}", nodes[0].address())];
    redfence::blocking::Client::builder(as_admin).build().unwrap().init().unwrap();
    let (asked, (_unblock, blocked)) = (AtomicUsize::new(0), std::sync::mpsc::channel::<()>());
    let blocked = std::sync::Mutex::new(blocked);
    let client = redfence::blocking::Client::builder(nodes.urls()).credentials(move |address| {
        if asked.fetch_add(1, SeqCst) == 0 {
            blocked.lock().unwrap().recv()?;
        }
        Ok(vault.login(address))
    });
    let mutex = client.connect_timeout(LONG).build().unwrap().mutex(NAME);
    mutex.lock_timeout(harness::PATIENCE).unwrap().release().unwrap();
}

#[tokio::test]
async fn the_fence_asks_for_the_password_at_each_connect() {
    let (nodes, vault) = (guarded(1), Vault::default());
    let source = vault.clone();
    let store = Store::new(nodes[0].url()).unwrap();
    let store = store.credentials(move |at| std::future::ready(Ok(source.login(&at))));
    for _ in 0..2 {
        vault.rotate(&nodes);
        store.claim("order", "7".parse().unwrap()).await.unwrap().set("a", "1").await.unwrap();
    }
}

#[tokio::test]
async fn no_secret_of_a_provider_is_in_any_error_or_log() {
    if harness::child_argument().is_none() {
        let mut child = Child::test(harness::this_test!(), "");
        let output = std::iter::from_fn(|| child.line()).collect::<Vec<_>>().join("\n");
        assert!(child.wait().success(), "{output}");
        for expected in ["WARN", "provider failed (permission denied)", "refused the user", "***"] {
            assert_says(&output, expected);
        }
        return assert_eq!(output.lines().find(|line| line.contains("hunter2")), None);
    }
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
    let node = Node::start(Spec::new());
    url_with_rules(&node, ">hunter2");
    let quoting = Proxy::to(&node, |_, words| {
        if words[0] == "EVAL" {
            *words = failing_with("ERR the token hunter2 has no scripts");
        }
    })
    .await;
    for password in ["hunter2", "hunter2 is wrong", ""] {
        let provider = move |_| async move {
            match password {
                "" => Err(std::io::Error::new(std::io::ErrorKind::PermissionDenied, "hunter2"))?,
                _ => Ok(Credentials::new("app", password)),
            }
        };
        let builder = builder([quoting.port.url()]).credentials(provider);
        let client = builder.clone().build().unwrap();
        println!("{builder:?} {client:?} {:?}", client.status().await);
        println!("{:?}", client.mutex(NAME).try_lock().await.unwrap_err());
        let store = Store::new(quoting.port.url()).unwrap().credentials(provider);
        println!("{store:?} {:?}", store.claim("order", "7".parse().unwrap()).await.unwrap_err());
    }
}

#[tokio::test]
async fn a_new_client_waits_for_its_connect_timeout_if_it_was_given_one() {
    let (nodes, silent) = (Nodes::of(1), Silent::start());
    let slowly = builder(nodes.urls()).node_timeout(SECOND).credentials(|_| async {
        tokio::time::sleep(SECOND * 2).await;
        Ok(Credentials::none())
    });
    let (hasty, patient) = (slowly.clone().build().unwrap(), slowly.connect_timeout(LONG));
    let (error, _) = tokio::join!(outage(&hasty), ready_at_once(patient));
    assert_says(error, "the credentials provider did not answer within 1s");

    let client = builder([silent.url()]).connect_timeout(ms(50)).build().unwrap();
    assert_says(promptly(outage(&client)).await, "did not answer within 50ms");
    let zero = builder(nodes.urls()).connect_timeout(ms(0)).build().unwrap_err();
    assert_eq!(zero.kind(), ErrorKind::InvalidInput);
}

//! A proxy that keeps its clients' connections while its server restarts, and fails their commands.

use crate::proxy::{Proxy, failing_with};
use crate::support::*;
use harness::{Node, Route, Spec, eventually};
use redfence::{Client, RestartPolicy};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// The name of a command, and the command to run in its place.
type Swap = (&'static str, Vec<String>);

fn failing(command: &'static str) -> Swap {
    (command, failing_with("ERR upstream failure"))
}

fn returning(command: &'static str, lua: &str, argument: &str) -> Swap {
    (command, ["EVAL", &format!("return {lua}"), "0", argument].map(str::to_owned).into())
}

struct Site {
    node: Node,
    proxy: Proxy,
    /// Each is made once, in this order.
    swaps: Arc<Mutex<VecDeque<Swap>>>,
}

impl Site {
    async fn new() -> Self {
        let (node, swaps) = (Node::start(Spec::new()), Arc::<Mutex<VecDeque<Swap>>>::default());
        let shared = swaps.clone();
        let proxy = Proxy::to(&node, move |_, words| {
            let mut swaps = shared.lock().unwrap();
            if swaps.front().is_some_and(|(command, _)| *command == words[0]) {
                *words = swaps.pop_front().unwrap().1;
            }
        });
        Self { proxy: proxy.await, node, swaps }
    }

    /// From a snapshot that lacks a lock. Only the `run_id` shows that.
    async fn restart(&self, swaps: Vec<Swap>) {
        // Cut off, or the holder's client would start the quarantine.
        let route = Route::to([self.node.port()]);
        let holder = warmed_up(route.urls()).await;
        let before_the_lock = self.node.snapshot();
        let _held = lock(&holder).await;
        route[0].cut();
        *self.swaps.lock().unwrap() = swaps.into();
        self.node.restart_from(&before_the_lock);
    }

    async fn assert_sits_out(&self, client: &Client) {
        // A call would have the client ask again. So wait until it has acted by itself.
        let state = || self.node.cmd::<String>(&["HGET", "redfence:node", "state"]);
        eventually("the client has taken the node's vote away", || state() != "serving").await;
        assert!(self.swaps.lock().unwrap().is_empty());
        assert_says(outage(client).await, "restarted");
    }
}

async fn is_seen_despite(swaps: impl FnOnce(&Node) -> Vec<Swap>) {
    let site = Site::new().await;
    let client = warmed_up([site.proxy.port.url()]).await;
    site.restart(swaps(&site.node)).await;
    site.assert_sits_out(&client).await;
}

#[tokio::test]
async fn a_restart_is_seen_however_often_info_fails_or_is_empty() {
    for swap in [failing("INFO"), returning("INFO", "false", "")] {
        for times in [1, 4] {
            is_seen_despite(|_| vec![swap.clone(); times]).await;
        }
    }
}

#[tokio::test]
async fn a_restart_right_after_the_handshakes_info_is_seen() {
    for command in ["HELLO", "EVAL", "EVALSHA", "SUBSCRIBE"] {
        is_seen_despite(|node| {
            let old: String = node.cmd(&["INFO"]);
            vec![returning("INFO", "ARGV[1]", &old), failing(command)]
        })
        .await;
    }
}

/// The client was idle meanwhile, so no command has failed.
#[tokio::test]
async fn a_server_that_has_lost_the_script_is_asked_for_its_run_id() {
    let site = Site::new().await;
    let client = warmed_up([site.proxy.port.url()]).await;
    let (info, run_id) = (site.node.cmd::<String>(&["INFO"]), site.node.info("run_id").unwrap());
    let restarted = returning("INFO", "ARGV[1]", &info.replace(&run_id, "another"));
    *site.swaps.lock().unwrap() = vec![restarted; 100].into();
    site.node.run(&["SCRIPT", "FLUSH"]);
    outage(&client).await;
}

#[tokio::test]
async fn a_new_client_does_not_take_one_failed_info_for_a_denial() {
    let site = Site::new().await;
    site.swaps.lock().unwrap().push_back(failing("INFO"));
    let strict = builder([site.proxy.port.url()]).restart_policy(RestartPolicy::Strict);
    let status = strict.build().unwrap().status().await;
    assert!(status.nodes()[0].version().is_some(), "{status:#?}");
}

#[tokio::test]
async fn a_client_goes_on_when_info_comes_to_be_denied_in_plain_words() {
    for denial in ["NOPERM no", "ERR unknown command 'INFO'", "ERR INFO is not allowed"] {
        let site = Site::new().await;
        let client = warmed_up([site.proxy.port.url()]).await;
        *site.swaps.lock().unwrap() = vec![("INFO", failing_with(denial)); 1000].into();
        client.status().await;
        lock(&client).await.release().await.unwrap();
        assert_eq!(client.status().await.serving(), 1);
        assert!(site.swaps.lock().unwrap().len() < 1000, "it never asked");
    }
}

#[tokio::test]
async fn a_proxy_whose_server_is_down_is_no_misconfiguration() {
    let node = Node::start(Spec::new());
    let proxy = Proxy::to(&node, |_, words| *words = failing_with("ERR upstream failure")).await;
    for policy in [RestartPolicy::Default, RestartPolicy::Strict] {
        let client = builder([proxy.port.url()]).restart_policy(policy).build().unwrap();
        assert_says(outage(&client).await, "upstream failure");
    }
}

/// Its handshake takes two round trips, which together are longer than the time-out.
#[tokio::test]
async fn a_distant_node_without_info_gives_the_first_lock() {
    let node = Node::start(Spec::new().args(["--rename-command", "INFO", ""]));
    drop(connect([node.url()]).await);
    let route = Route::to([node.port()]);
    route[0].delay(ms(1100));
    let client = builder(route.urls()).node_timeout(2 * SECOND).build().unwrap();
    assert!(client.mutex(NAME).try_lock().await.unwrap().is_some());
}

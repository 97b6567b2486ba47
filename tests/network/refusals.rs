//! What servers and proxies refuse at the handshake.

use crate::proxy::{Proxy, failing_with};
use crate::support::*;
use harness::{Node, Spec};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A node that answers `command` with `error`, for as long as the flag is set.
async fn answering(
    node: &Node,
    command: &'static str,
    error: &'static str,
) -> (Proxy, Arc<AtomicBool>) {
    let refusing = Arc::new(AtomicBool::new(true));
    let flag = refusing.clone();
    let edit = move |_, words: &mut Vec<String>| {
        if words[0] == command && flag.load(SeqCst) {
            *words = failing_with(error);
        } else if words[0] == "AUTH" {
            *words = vec!["PING".to_owned()];
        }
    };
    (Proxy::to(node, edit).await, refusing)
}

#[tokio::test]
async fn a_login_that_fails_for_a_while_is_named_and_tried_again() {
    let node = Node::start(Spec::new());
    connect([format!("{}/1", node.url())]).await;
    for (command, error, cause) in [
        ("AUTH", "ERR max number of clients reached", "maximum number of clients"),
        ("AUTH", "ERR service is not available", "not available"),
        ("AUTH", "LOADING Redis is loading the dataset in memory", "loading"),
        ("AUTH", "ERR timed out checking hunter2", "could not check the password"),
        ("SELECT", "ERR service is not available", "not available"),
    ] {
        let (proxy, refusing) = answering(&node, command, error).await;
        let client = client([format!("redis://:hunter2@{}/1", proxy.port.address())]);
        let said = outage(&client).await.to_string();
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
        refusing.store(false, SeqCst);
        lock(&client).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_login_that_cannot_work_is_named_at_once() {
    let node = Node::start(Spec::new());
    for (error, cause) in [
        ("WRONGPASS invalid username-password pair", "refused the user name or password"),
        ("ERR invalid password", "refused the user name or password"),
        ("ERR Client sent AUTH, but no password is set", "but has none"),
        ("ERR wrong number of arguments for 'auth' command", "takes no user name"),
        ("ERR unknown command 'AUTH', with args beginning with: 'hunt", "has no AUTH command"),
    ] {
        let (proxy, _) = answering(&node, "AUTH", error).await;
        let url = format!("redis://app:hunter2@{}", proxy.port.address());
        let said = refusal(&client([url])).await.to_string();
        assert!(said.contains(cause) && !said.contains("hunt"), "{said}");
    }
}

/// Goes before a script, and has each of its calls on a key that is not in `KEYS` end in REFUSE.
const STRICT: &str = "
    local function strict(run)
      return function(command, key, ...)
        if key == nil then return run(command) end
        for _, declared in ipairs(KEYS) do
          if key == declared then return run(command, key, ...) end
        end
        REFUSE
      end
    end
    local redis = {call = strict(redis.call), pcall = strict(redis.pcall)}
";

#[tokio::test]
async fn a_node_that_refuses_undeclared_keys_says_so_before_any_lock() {
    let node = Node::start(Spec::new());
    for refuse in [
        "error('script tried accessing undeclared key')",
        "error('bad lua script, keys should be passed using the KEYS array')",
        "do return {err = 'ERR not on this shard'} end",
    ] {
        let proxy = Proxy::to(&node, move |_, words| {
            if words[0] == "EVAL" {
                words[1].insert_str(0, &STRICT.replace("REFUSE", refuse));
            }
        })
        .await;
        let client = client([proxy.port.url()]);
        assert_eq!(states(&client).await, [redfence::NodeState::Misconfigured]);
        assert_says(refusal(&client).await, "undeclared keys");
    }
}

//! A client that has won on other nodes repairs this one, and the op that should have brought the
//! hold here comes after that. Each call is written as `main.lua` describes it.

use super::SCRIPT;
use crate::resp::{self, Args};
use harness::{Node, Spec};
use redis::ConnectionLike;

const OWNER: &str = "rf:0000000000000000000100000000000a";
const OTHER: &str = "rf:0000000000000000000200000000000b";
const WAITER: &str = "00000000000000000001000000000001";

fn serving_node() -> Node {
    let node = Node::start(Spec::new());
    let state = "HSET redfence:node incarnation 1 revision 1 state serving limit 60000 database 0";
    node.run(&state.split(' ').collect::<Vec<_>>());
    node
}

fn connect(node: &Node) -> redis::Connection {
    redis::Client::open(node.url()).unwrap().get_connection().unwrap()
}

/// Runs one op on the name `x`.
fn run(node: &Node, verb: &str, kind: &str, lease: &str, arguments: &[&str]) {
    let (mut args, mut out, width) = (Args::default(), Vec::new(), arguments.len().to_string());
    SCRIPT.call(&mut args, false);
    let head = ["3", "redfence:node", "x", "redfence:queue:x", "1", "1", "1", "7"];
    for word in
        [&head, &[verb, "1", &width, kind, "0", "1", lease, "0"], &[""][..], arguments].concat()
    {
        args.push(word);
    }
    resp::write(&mut out, &mut [&mut args]);
    connect(node).req_packed_command(&out).unwrap().extract_error().unwrap();
}

fn repair(node: &Node) {
    run(node, "repair", "s", "60000", &[OWNER, "", "5", ""]);
}

/// The owner still has the long lease of its repair, and one release leaves nothing of it.
fn assert_holds_once(node: &Node) {
    let record: String = node.cmd(&["HGET", "redfence:node", &format!("{OWNER}@x")]);
    assert_eq!(record.split(' ').nth(2), Some("60000"), "{record}");
    run(node, "release", "s", "0", &[OWNER]);
    let fields: Vec<String> = node.cmd(&["HKEYS", "redfence:node"]);
    assert!(!fields.iter().any(|field| field.contains('@')), "{fields:?}");
}

#[test]
fn a_take_that_comes_after_the_repair_changes_nothing() {
    let node = serving_node();
    repair(&node);
    run(&node, "take", "s", "1000", &[OWNER, "5", "0"]);
    assert_holds_once(&node);
}

#[test]
fn a_transfer_that_comes_after_the_repair_only_ends_the_former_hold() {
    let node = serving_node();
    run(&node, "take", "s", "1000", &[OTHER, "4", "0"]);
    repair(&node);
    run(&node, "transfer", "s", "1000", &[OWNER, OTHER, "5", ""]);
    assert_holds_once(&node);
}

#[test]
fn a_take_that_still_stands_after_the_repair_is_not_granted() {
    let node = serving_node();
    let mut listener = connect(&node);
    let mut listener = listener.as_pubsub();
    listener.psubscribe("redfence:wake:*").unwrap();
    // A writer waits for a key of another program, and the reader waits behind that writer.
    node.run(&["SET", "x", "theirs"]);
    run(&node, "wait", "x", "1000", &[OTHER, "4", "0", "writer", "1", "1", "0"]);
    run(&node, "wait", "s", "1000", &[OWNER, "5", "0", WAITER, "2", "1", "60000"]);
    node.run(&["DEL", "x"]);
    repair(&node);
    run(&node, "requeue", "x", "0", &[OTHER, "writer", "", "0"]);
    assert_holds_once(&node);
}

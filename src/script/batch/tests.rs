//! Ops that reach a node in an unusual order. Mostly a client that has won on other nodes repairs
//! this one, and the op that should have brought the hold here comes after that.

use super::SCRIPT;
use crate::resp::{self, Args};
use harness::{Node, Spec};
use redis::{ConnectionLike, Value};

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

/// A verb, a kind, a lease and the verb's arguments, as `main.lua` describes them.
type Op<'a> = (&'a str, &'a str, &'a str, &'a [&'a str]);

/// Runs one batch of ops on the name `x`, and returns their reports.
fn run_all(node: &Node, ops: &[Op<'_>]) -> Vec<Value> {
    let (mut args, mut out) = (Args::default(), Vec::new());
    SCRIPT.call(&mut args, false).number(2 * ops.len() as u64 + 1).push("redfence:node");
    let for_each_op = |word| vec![word; ops.len()];
    let head = [for_each_op("x"), for_each_op("redfence:queue:x"), vec!["1"; 3], for_each_op("7")];
    head.concat().iter().for_each(|word| _ = args.push(word));
    for (verb, kind, lease, arguments) in ops {
        args.push(verb).number(1).number(arguments.len() as u64);
        [&[*kind, "0", "1", *lease, "0", ""], *arguments]
            .concat()
            .iter()
            .for_each(|word| _ = args.push(word));
    }
    resp::write(&mut out, &mut [&mut args]);
    let reply = connect(node).req_packed_command(&out).unwrap().extract_error().unwrap();
    reply.into_sequence().unwrap().split_off(3)
}

fn run(node: &Node, verb: &str, kind: &str, lease: &str, arguments: &[&str]) -> Vec<Value> {
    run_all(node, &[(verb, kind, lease, arguments)])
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

/// Nobody listens for the grant, which would otherwise be taken back when the batch ends.
#[test]
fn a_grant_stays_if_its_owner_has_renewed_it_in_the_same_batch() {
    for verb in ["confirm", "repair"] {
        let node = serving_node();
        run(&node, "take", "x", "1000", &[OTHER, "4", "0"]);
        run(&node, "wait", "x", "1000", &[OWNER, "5", "0", WAITER, "1", "1", "60000"]);
        let ops: [Op<'_>; 2] =
            [("release", "x", "0", &[OTHER]), (verb, "x", "60000", &[OWNER, "", "5", ""])];
        assert_eq!(run_all(&node, &ops), []);
        assert_eq!(node.get("x").as_deref(), Some(OWNER));
    }
}

#[test]
fn a_reader_is_never_passed_on_as_a_writer() {
    let node = serving_node();
    repair(&node);
    assert_ne!(run(&node, "transfer", "x", "1000", &[OTHER, OWNER, "5", ""]), []);
    assert_holds_once(&node);
}

//! A node that fails over to its replica and back, and so forgets its locks without a restart.

use harness::{Node, eventually_blocking};

const STATE: &str = "redfence:node";

/// Makes `node` a replica of `spare`, which has a copy of its state but none of its locks.
pub fn demote(node: &Node, spare: &Node) {
    follow(spare, node);
    promote(spare);
    for key in spare.keys().iter().filter(|key| *key != STATE) {
        spare.run(&["DEL", key]);
    }
    // A lease record begins with its owner's id.
    let fields: Vec<(String, String)> = spare.cmd(&["HGETALL", STATE]);
    for (field, _) in fields.iter().filter(|(_, value)| value.starts_with("rf:")) {
        spare.run(&["HDEL", STATE, field]);
    }
    follow(node, spare);
}

/// Closes the clients' connections, as Sentinel does. A client that kept its own would miss the
/// promotion until its next probe, which the promises leave out.
pub fn promote(node: &Node) {
    for kind in ["normal", "pubsub"] {
        node.run(&["CLIENT", "KILL", "TYPE", kind]);
    }
    node.run(&["REPLICAOF", "NO", "ONE"]);
}

fn follow(replica: &Node, primary: &Node) {
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    let is_up = |info: String| info.contains("master_link_status:up");
    eventually_blocking("the replica is in step", || replica.try_cmd(&["INFO"]).is_ok_and(is_up));
}

//! Another application that uses a node as its cache, and fills it until it evicts keys.

use harness::Node;

const PREFIX: &str = "neighbour:";
const VALUE_BYTES: u64 = 256 * 1024;
/// So few of its values fit that most evictions take the library's keys too.
const ROOM: u64 = 2 * VALUE_BYTES;

pub struct Neighbour {
    written: u64,
    evicted_before: u64,
}

impl Neighbour {
    pub fn move_in(node: &Node, policy: &str) -> Self {
        let evicted_before = figure(node, "evicted_keys");
        let limit = figure(node, "used_memory") + ROOM;
        node.run(&["CONFIG", "SET", "maxmemory-policy", policy]);
        node.run(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);
        Self { written: 0, evicted_before }
    }

    /// Adds one value, unless the node is full and has nothing left to evict.
    pub fn write(&mut self, node: &Node) {
        // Unlike SET, this keeps the value's bytes out of the node's log.
        let script =
            "redis.call('SETRANGE', KEYS[1], ARGV[1], 'x') redis.call('EXPIRE', KEYS[1], 3600)";
        let (key, size) = (format!("{PREFIX}{}", self.written), VALUE_BYTES.to_string());
        self.written += u64::from(node.try_cmd::<()>(&["EVAL", script, "1", &key, &size]).is_ok());
    }

    /// Lifts the limit and removes its values. Returns how many keys were evicted that were not its own.
    pub fn move_out(self, node: &Node) -> u64 {
        node.run(&["CONFIG", "SET", "maxmemory", "0"]);
        let left: Vec<_> = node.keys().into_iter().filter(|key| key.starts_with(PREFIX)).collect();
        left.iter().for_each(|key| node.run(&["DEL", key]));
        figure(node, "evicted_keys") - self.evicted_before - (self.written - left.len() as u64)
    }
}

fn figure(node: &Node, field: &str) -> u64 {
    node.info(field).and_then(|text| text.parse().ok()).expect("a number in INFO")
}

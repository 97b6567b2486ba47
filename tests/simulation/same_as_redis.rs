//! The in-memory node against a real server, on random calls of the real scripts.
//!
//! The calls are those that one node got in a run of the simulation, with some left out, some
//! repeated out of their time, and other people's writes in between. The real server's clock is
//! frozen at each call, so the replies must be equal to the microsecond.

use std::collections::BTreeSet;

use harness::{Node, Spec};
use redis::Value;

use super::clock::{SECOND, START};
use super::plan::Dice;
use super::{Call, Options, run};
use crate::testing::server::Server;
use crate::testing::server::store::Store;

const KEYS: [&str; 4] = ["x", "y", "redfence:queue:x", "redfence:queue:y"];

/// Each must be among the words of the calls that are compared.
const VERBS: [&str; 8] =
    ["wait", "requeue", "renew", "repair", "transfer", "credit", "observe", "membership"];

/// Each must be in a reply.
const WORDS: [&str; 10] =
    ["seated", "serving", "offer", "held", "queued", "record", "free", "other", "permit", "leader"];

struct Pair {
    real: redis::Connection,
    model: Server,
    now: i64,
    /// The words in all replies.
    heard: BTreeSet<Vec<u8>>,
}

impl Pair {
    fn call(&mut self, words: &[impl AsRef<[u8]>]) {
        let mut command = redis::Cmd::new();
        for word in words {
            command.arg(word.as_ref());
        }
        let bytes = command.get_packed_command();
        let real = redis::ConnectionLike::req_packed_command(&mut self.real, &bytes).unwrap();
        let model =
            redis::parse_redis_value(&self.model.receive(0, &bytes, self.now)[0].1).unwrap();
        let words = words.iter().map(|word| word.as_ref().to_vec()).collect();
        let (model, real) = (self.comparable(model), self.comparable(real));
        assert_eq!(
            model,
            real,
            "in memory and in Redis, for {}",
            Call { node: 0, now: self.now, words }
        );
    }

    /// Versions of Redis word their errors differently, so only the code is kept.
    fn comparable(&mut self, value: Value) -> Value {
        match value {
            Value::ServerError(error) => Value::SimpleString(error.code().into()),
            Value::BulkString(text)
                if text.starts_with(b"WRONGTYPE") || text.starts_with(b"ERR ") =>
            {
                Value::SimpleString("an error".into())
            }
            Value::Array(items) => {
                Value::Array(items.into_iter().map(|item| self.comparable(item)).collect())
            }
            Value::BulkString(ref text) if text.len() < 16 => {
                self.heard.insert(text.clone());
                value
            }
            other => other,
        }
    }

    fn meddle(&mut self, dice: &mut Dice) {
        let key = dice.pick(&KEYS);
        match dice.below(3) {
            0 => self.call(&["SET", key, "somebody else's", "PX", "150"]),
            1 => self.call(&["ZADD", key, "1", "somebody else's"]),
            _ => self.call(&["DEL", key]),
        }
        self.call(&["PEXPIRE", key, "150"]);
    }
}

/// The order of fields and the cursors are each server's own affair, so whole walks are compared.
#[test]
fn the_in_memory_node_scans_as_redis_does() {
    let node = Node::start(Spec::new());
    let real = redis::Client::open(node.url()).unwrap().get_connection().unwrap();
    let model = Server::new(1, Store::default());
    let mut pair = Pair { real, model, now: 0, heard: BTreeSet::new() };
    for field in ["a", "ab", "a*", "a*b", "[a]", "\\", "b"] {
        pair.call(&["HSET", "hash", field, "1"]);
    }
    for pattern in ["*", "a*", "a\\**", "\\[a\\]*", "\\\\*", "c*"] {
        let walk = |ask: &mut dyn FnMut(&redis::Cmd) -> Value| {
            let (mut cursor, mut keys) = (0_u64, BTreeSet::new());
            loop {
                let mut step = redis::cmd("HSCAN");
                step.arg("hash").arg(cursor).arg(&["MATCH", pattern, "COUNT", "2"]);
                let found: Vec<String>;
                (cursor, found) = redis::from_redis_value(ask(&step)).unwrap();
                keys.extend(found);
                if cursor == 0 {
                    return keys;
                }
            }
        };
        let model = walk(&mut |step| {
            let output = pair.model.receive(0, &step.get_packed_command(), 0);
            redis::parse_redis_value(&output[0].1).unwrap()
        });
        assert_eq!(model, walk(&mut |step| step.query(&mut pair.real).unwrap()), "{pattern}");
    }
}

#[test]
fn the_in_memory_node_answers_random_script_calls_as_redis_does() {
    let node = Node::start(Spec::new().movable_clock());
    let real = redis::Client::open(node.url()).unwrap().get_connection().unwrap();
    let mut pair =
        Pair { real, model: Server::new(1, Store::default()), now: 0, heard: BTreeSet::new() };
    let mut dice = Dice::new(0);
    let (mut seeds, mut compared) = (0.., 0);
    let mut verbs = VERBS.to_vec();
    loop {
        let mut unheard = WORDS.to_vec();
        unheard.retain(|word| !pair.heard.contains(word.as_bytes()));
        let has_enough = compared >= 2000 && unheard.is_empty();
        if has_enough && verbs.is_empty() {
            break;
        }
        assert!(seeds.start < 100, "no call had {verbs:?}, or no reply said {unheard:?}");
        let mut calls =
            run(seeds.next().unwrap(), Options { wire: true, ..Options::default() }).calls;
        // The frozen clock stays within one day.
        calls.retain(|call| call.node == 0 && (call.now - START).abs() < 3600 * SECOND);
        // A sweep's order is the server's own affair.
        calls.retain(|call| !call.words.iter().any(|word| word == b"sweep"));
        let missing = verbs.len();
        let words = || calls.iter().flat_map(|call| &call.words);
        verbs.retain(|verb| !words().any(|word| word == verb.as_bytes()));
        if has_enough && verbs.len() == missing {
            continue;
        }
        node.flush();
        (pair.model.store, pair.now) = (Store::default(), 0);
        for (index, call) in calls.iter().enumerate() {
            // When Redis drops an expired key is its own affair, and would show if time went back.
            pair.now = pair.now.max(call.now);
            let seconds = (pair.now - START) + 8 * 3600 * SECOND;
            let (minutes, micros) = (seconds / (60 * SECOND), seconds % (60 * SECOND));
            // The last digit keeps libfaketime from rounding down.
            node.freeze_clock(&format!(
                "2027-01-15 {:02}:{:02}:{:02}.{:06}5",
                minutes / 60,
                minutes % 60,
                micros / SECOND,
                micros % SECOND
            ));
            match dice.below(20) {
                0 => continue,
                1 => pair.meddle(&mut dice),
                2..=4 => pair.call(&calls[index.saturating_sub(dice.below(20))].words),
                _ => {}
            }
            pair.call(&call.words);
            let key = dice.pick(&KEYS);
            pair.call(&["PTTL", key]);
            pair.call(&["GET", key]);
            pair.call(&["ZRANGE", key, "0", "-1"]);
            compared += 1;
        }
        pair.call(&["HMGET", "redfence:node", "tick", "top", "@x", "@y"]);
    }
}

//! The batch script's fast paths against its general verbs, on random batches.
//!
//! Each batch runs twice from one state: packed as a client packs it, and with every op spelt as
//! a general one. The replies, the wake-ups and the keys must agree, lapsed places aside.

use std::collections::BTreeSet;

use redis::Value;

use super::clock::{MS, SECOND, START};
use super::plan::Dice;
use crate::node::SCRIPT;
use crate::testing::server::Server;
use crate::testing::server::store::{self, Store};

const MARKER: &str = "p:redfence:node";
const OPENING: &str = "redfence 1 00c0ffee00c0ffee";
/// With the bit offsets of their marks. Two share one.
const NAMES: [(&str, &str); 3] = [("x", "256"), ("y", "256"), ("z", "320")];
const CLIENTS: usize = 4;

/// The verbs with a fast path, in the order of a batch, and the general verb for each.
const FAST: [(&str, &str); 5] = [
    ("plain release", "release"),
    ("plain take", "take"),
    ("plain renewal", "renew"),
    ("step", "wait"),
    ("pass", "release"),
];

struct Op {
    verb: &'static str,
    name: usize,
    kind: &'static str,
    owner: String,
    ttl: String,
    bid: String,
    ticket: String,
    waiter: String,
}

impl Op {
    fn draw(dice: &mut Dice, name: usize, now: i64, only: Option<&'static str>) -> Self {
        let verbs =
            ["plain release", "plain take", "plain renewal", "step", "step", "pass", "pass"];
        let verb = only.unwrap_or(if dice.percent(8) { "wait" } else { dice.pick(&verbs) });
        let client = dice.below(CLIENTS);
        let takes = matches!(verb, "plain take" | "step" | "wait");
        let queues = !verb.starts_with("plain") && (takes || dice.percent(80));
        let stands = queues && (takes || dice.percent(70));
        let text_if = |wanted: bool, text: String| if wanted { text } else { String::new() };
        Self {
            verb,
            name,
            kind: if verb == "wait" { dice.pick(&["s", "S", "X"]) } else { "x" },
            owner: format!("rf:{:032x}", dice.below(2)),
            ttl: dice.pick(&["100", "2000"]).into(),
            // Close together, so that a bid often equals a mark.
            bid: if takes { now - now % (50 * MS) + dice.between(-5, 5) } else { 0 }.to_string(),
            ticket: text_if(stands, (START + dice.between(0, 5)).to_string()),
            waiter: text_if(queues, format!("{client:016}{name:016}")),
        }
    }

    fn part(&self) -> usize {
        FAST.iter().position(|(verb, _)| *verb == self.verb).unwrap_or(3).min(3)
    }

    fn general(&self) -> &'static str {
        FAST.iter().find(|(verb, _)| *verb == self.verb).map_or(self.verb, |(_, verb)| verb)
    }
}

fn queue_of(name: &str) -> String {
    format!("p:redfence:queue:{name}")
}

fn pack(ops: &[Op], opening: &str, fast: bool) -> Vec<u8> {
    let mut call = redis::cmd("EVAL");
    call.arg(SCRIPT).arg(1 + ops.len()).arg(MARKER);
    call.arg(ops.iter().map(|op| format!("p:{}", NAMES[op.name].0)).collect::<Vec<_>>());
    let (plain, general) = ops.split_at(ops.partition_point(|op| fast && op.part() < 3));
    call.arg(opening)
        .arg(&[0, 1, 2].map(|part| plain.iter().filter(|op| op.part() == part).count()));
    for op in plain {
        let words = [&op.owner, &op.ttl, NAMES[op.name].1, &op.bid];
        call.arg(&words[..[1, 4, 2][op.part()]]);
    }
    call.arg(0).arg(SECOND);
    for op in general {
        call.arg(if fast { op.verb } else { op.general() }).arg(1).arg(op.kind).arg(&op.owner);
        call.arg(&[&op.ttl, &op.bid, &op.ticket, &op.waiter, NAMES[op.name].1]);
    }
    call.get_packed_command()
}

/// What any client can tell of a batch and its effects.
#[derive(Debug, PartialEq)]
struct Effects {
    /// Whether the marker matched, and then the exceptions, in the order of their ops.
    reply: BTreeSet<String>,
    wake_ups: Vec<String>,
    keys: Vec<String>,
}

fn run(store: &Store, call: &[u8], now: i64) -> (Effects, Store) {
    let mut server = Server::new(1, store.clone());
    for client in 0..CLIENTS {
        let channel = format!("p:redfence:wake:{client:016}");
        server.receive(1, &redis::cmd("SUBSCRIBE").arg(channel).get_packed_command(), now);
    }
    let output = server.receive(0, call, now);
    let reply = match redis::parse_redis_value(&output[0].1).unwrap() {
        Value::Array(items) => [&items[..1], &items[2..]].concat(),
        Value::Int(matched) => vec![Value::Int(matched)],
        other => panic!("the script answered {other:?}"),
    };
    let effects = Effects {
        reply: reply.iter().map(|item| format!("{item:?}")).collect(),
        wake_ups: output[1..].iter().map(|(_, bytes)| bytes.escape_ascii().to_string()).collect(),
        keys: server.store.keys.iter().filter_map(|(key, it)| visible(key, it, now)).collect(),
    };
    (effects, server.store)
}

fn visible(key: &[u8], entry: &store::Entry, now: i64) -> Option<String> {
    let key = key.escape_ascii().to_string();
    let store::Value::Text(text) = &entry.value else { return Some(format!("{key} {entry:?}")) };
    if !key.contains(":queue:") {
        return Some(format!("{key} {} {:?}", text.escape_ascii(), entry.expires));
    }
    let mut lines = str::from_utf8(text).unwrap().lines();
    let since = lines.next().unwrap().parse::<i64>().unwrap().min(now);
    let left = |place: &str| place[52..].parse::<i64>().unwrap() - now;
    let live: Vec<_> = lines.filter(|place| (1..=3 * SECOND).contains(&left(place))).collect();
    (!live.is_empty()).then(|| format!("{key} {since} {live:?} {:?}", entry.expires))
}

#[test]
fn the_fast_paths_do_what_the_general_verbs_would() {
    let (mut dice, mut now, mut store) = (Dice::new(0), START, Store::default());
    store.run(&[b"SET", MARKER.as_bytes(), OPENING.as_bytes()]);
    let mut spared = [0; FAST.len()];
    for _ in 0..10_000 {
        now += dice.pick(&[0, 1, MS, MS, 20 * MS, 300 * MS]) - i64::from(dice.percent(1)) * SECOND;
        store.set_time(now);
        if dice.percent(5) {
            store.keys.retain(|key, _| key == MARKER.as_bytes());
        }
        if dice.percent(1) {
            let key = format!("p:{}", dice.pick(&NAMES).0);
            store.run(&[b"ZADD", key.as_bytes(), b"1", b"somebody else's"]);
            store.run(&[b"PEXPIRE", key.as_bytes(), b"100"]);
        }
        // Or dropping a lapsed place, which is a write, would show in its queue's life.
        for (name, _) in NAMES {
            store.run(&[b"PEXPIRE", queue_of(name).as_bytes(), b"3000"]);
        }
        let size = dice.pick(&[1, 1, 2, 3]);
        let names = dice.some(size, NAMES.len());
        let only = dice.percent(20).then(|| dice.pick(&FAST).0);
        let mut ops: Vec<_> =
            names.iter().map(|&name| Op::draw(&mut dice, name, now, only)).collect();
        ops.sort_by_key(|op| (op.part(), op.bid.clone()));
        // A plain take that meets a queue marks its slot before the plain takes ahead of it do.
        let has_queue = |op: &Op| store.keys.contains_key(queue_of(NAMES[op.name].0).as_bytes());
        let sharing: Vec<_> = ops.iter().filter(|op| op.part() == 1 && op.name < 2).collect();
        if sharing.len() == 2 && has_queue(sharing[1]) {
            continue;
        }
        let opening = if dice.percent(5) { "redfence 1 0123456789abcdef" } else { OPENING };
        let (fast, after) = run(&store, &pack(&ops, opening, true), now);
        let (general, _) = run(&store, &pack(&ops, opening, false), now);
        let verbs: Vec<_> = ops.iter().map(|op| op.verb).collect();
        assert_eq!(fast, general, "{verbs:?} at {now}");

        if let [op] = ops.as_slice()
            && let Some(verb) = FAST.iter().position(|(verb, _)| *verb == op.verb)
            && fast.keys != run(&store, &pack(&[], opening, true), now).0.keys
            && gets_by_without_general(&store, &pack(&ops, opening, true), now)
        {
            spared[verb] += 1;
        }
        store = after;
    }
    assert!(spared.iter().all(|count| *count >= 20), "{FAST:?} were taken {spared:?} times");
}

/// Whether the fast paths alone can run `call`.
fn gets_by_without_general(store: &Store, call: &[u8], now: i64) -> bool {
    // The two texts are equally long, so the call stays well formed.
    let call = str::from_utf8(call).unwrap().replace("or general(serving", "or missing(serving");
    !Server::new(1, store.clone()).receive(0, call.as_bytes(), now)[0].1.starts_with(b"-")
}

//! The batch script's fast paths against its general ops, on random batches.
//!
//! Each batch runs twice from one state: as the client packed it, and with a space added to each
//! signature, which no fast path then matches. The replies, the wake-ups and the keys must agree,
//! lapsed entries aside.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redis::Value;

use super::clock::{MS, SECOND, START, duration};
use super::plan::Dice;
use crate::proto::Moment;
use crate::proto::retry::{Enqueue, Look};
use crate::proto::token::slot;
use crate::script::batch::{Packer, Terms};
use crate::script::query::Query;
use crate::script::{LockSpec, Mode, Namespace, Op, Ownership, QueueEntry};
use crate::testing::server::store::{self, Store};
use crate::testing::server::{Server, resp};

const MARKER: &str = "p:redfence:node";
const OPENING: &str = "redfence 1 00c0ffee00c0ffee";
/// The first two share a slot.
const NAMES: [&str; 3] = ["n174", "n314", "z"];
const CLIENTS: usize = 4;
/// How many of a mutex's signatures have a fast path.
const FAST_PATHS: usize = 6;

type Words = Vec<Vec<u8>>;

fn draw(dice: &mut Dice, name: usize, now: i64, verb: usize, (queue, ticket): (i64, i64)) -> Op {
    // These leave keys and waiters for a mutex's fast paths to meet.
    let others = [Mode::Shared, Mode::Shared, Mode::Permits(2), Mode::Leader];
    let mode = if dice.percent(10) { dice.pick(&others) } else { Mode::Exclusive };
    let is_several = matches!(mode, Mode::Shared | Mode::Exclusive) && dice.percent(3);
    let names = if is_several { vec![NAMES[name], "other"] } else { vec![NAMES[name]] };
    let spec = Arc::new(LockSpec::new("p:", names, mode).unwrap());
    let ownership = Arc::new(Ownership::new(spec, dice.below(2) as u128));
    if mode == Mode::Permits(2) && verb < 5 {
        ownership.permit.get_or_init(|| dice.below(2) as u16);
    }
    let ttl = duration(dice.pick(&[100, 2000]) * MS);
    // Close together, so that a proposal often equals a mark.
    let proposal = (now - now % (50 * MS) + dice.between(-5, 5)).cast_unsigned();
    let ticket = Some((START + ticket).cast_unsigned());
    let entry = |ticket| Some(QueueEntry { queue: queue.cast_unsigned(), ticket });
    let release = |ownership, entry| Op::Release {
        ownership,
        token: None,
        entry,
        partial: false,
        expires: Moment::NEVER,
    };
    match verb {
        0 => release(ownership, None),
        1 | 8 => release(ownership, entry(None)),
        2 | 3 => release(ownership, entry(ticket)),
        4 => Op::Renew { ownership, ttl },
        5 => Op::Take { ownership, ttl, proposal, entry: None, look: Look::default() },
        _ => Op::Take {
            ownership,
            ttl,
            proposal,
            entry: entry(ticket),
            look: Look { enqueue: Enqueue::Refresh, ..Look::default() },
        },
    }
}

fn pack(ops: Vec<Op>, client: usize, opening: &str, now: i64) -> Words {
    let (reach, time) = (SECOND.cast_unsigned(), now.cast_unsigned());
    let terms = Terms { opening: opening.into(), floor: 0, reach, time };
    let mut call = Vec::new();
    Packer::default().write(
        &mut call,
        ops,
        &Namespace::new("p:", client as u64),
        Some(&terms),
        false,
        Moment::default(),
    );
    resp::command(&call).unwrap().0.into_iter().map(Vec::from).collect()
}

fn is_signature(word: &[u8]) -> bool {
    word.len() < 200 && word.windows(2).any(|pair| pair == b": ")
}

/// The call with `edit` applied to each signature.
fn with_signatures(call: &Words, edit: impl Fn(&str) -> String) -> Words {
    let edited = |word: &Vec<u8>| match is_signature(word) {
        true => edit(str::from_utf8(word).unwrap()).into_bytes(),
        false => word.clone(),
    };
    call.iter().map(edited).collect()
}

/// The first output is the reply, and the rest are wake-ups.
fn send(store: &Store, call: &Words, now: i64) -> (Vec<Vec<u8>>, Store) {
    let mut server = Server::new(1, store.clone());
    for client in 0..CLIENTS {
        let channel = format!("p:redfence:wake:{client:016}");
        server.receive(1, &redis::cmd("SUBSCRIBE").arg(channel).get_packed_command(), now);
    }
    let output = server.receive(0, &redis::Cmd::new().arg(call).get_packed_command(), now);
    (output.into_iter().map(|(_, bytes)| bytes).collect(), server.store)
}

/// What any client can tell of a batch and its effects.
#[derive(Debug, PartialEq)]
struct Effects {
    /// The count, whether the marker changed, and the reports in any order.
    reply: (Vec<Value>, BTreeSet<String>),
    wake_ups: Vec<String>,
    keys: Vec<String>,
}

fn run(store: &Store, call: &Words, now: i64) -> (Effects, Store) {
    let (output, store) = send(store, call, now);
    let reply = match redis::parse_redis_value(&output[0]).unwrap() {
        Value::Array(items) => {
            (items[..2].to_vec(), items[3..].iter().map(|item| format!("{item:?}")).collect())
        }
        count @ Value::Int(_) => (vec![count, Value::Int(0)], BTreeSet::new()),
        other => panic!("the script answered {other:?}"),
    };
    let wake_ups = output[1..].iter().map(|bytes| bytes.escape_ascii().to_string()).collect();
    (Effects { reply, wake_ups, keys: visible_keys(&store, now) }, store)
}

fn visible_keys(store: &Store, now: i64) -> Vec<String> {
    store.keys.iter().filter_map(|(key, entry)| visible(key, entry, now)).collect()
}

fn visible(key: &[u8], entry: &store::Entry, now: i64) -> Option<String> {
    let key = key.escape_ascii().to_string();
    let store::Value::Text(text) = &entry.value else { return Some(format!("{key} {entry:?}")) };
    if key == MARKER {
        let mark = |name| &text[2048 + 8 * slot(name) as usize..][..8];
        return Some(format!("{:?}", NAMES.map(mark)));
    }
    if !key.contains(":queue:") {
        return Some(format!("{key} {} {:?}", text.escape_ascii(), entry.expires));
    }
    let mut lines = str::from_utf8(text).unwrap().lines();
    let since = lines.next().unwrap().parse::<i64>().unwrap().min(now);
    let left = |entry: &str| entry[52..].parse::<i64>().unwrap() - now;
    let live: Vec<_> = lines.filter(|entry| (1..=3 * SECOND).contains(&left(entry))).collect();
    (!live.is_empty()).then(|| format!("{key} {since} {live:?} {:?}", entry.expires))
}

fn stamped() -> Store {
    let mut store = Store::default();
    store.run(&[b"SET", MARKER.as_bytes(), OPENING.as_bytes()]);
    store.run(&[b"SETRANGE", MARKER.as_bytes(), b"133119", b"\0"]);
    store
}

#[test]
fn the_fast_paths_do_what_the_general_ops_would() {
    assert_eq!(slot(NAMES[0]), slot(NAMES[1]));
    let (mut dice, mut now, mut store) = (Dice::new(0), START, stamped());
    let mut taken = BTreeMap::<String, u32>::new();
    let mut beside_a_tail = 0;
    // By whether the key was held, and whether the queue has a tail.
    let mut refusals = BTreeMap::<_, u32>::new();
    for step in 0..12_000 {
        // Stretches of a few clients, and of a crowd that keeps its entries for longer.
        let calm = step / 1000 % 3 == 2 && dice.percent(98);
        now += match calm {
            true => MS,
            false => {
                dice.pick(&[0, 1, MS, MS, 20 * MS, 300 * MS]) - i64::from(dice.percent(1)) * SECOND
            }
        };
        store.set_time(now);
        if !calm && dice.percent(5) {
            store.keys.retain(|key, _| key == MARKER.as_bytes());
        }
        if !calm && dice.percent(1) {
            let key = format!("p:{}", dice.pick(&NAMES));
            store.run(&[b"ZADD", key.as_bytes(), b"1", b"somebody else's"]);
            store.run(&[b"PEXPIRE", key.as_bytes(), b"100"]);
        }
        if calm && dice.percent(2) {
            store.run(&[b"SET", b"p:z", b"somebody else's", b"NX", b"PX", b"10"]);
        }
        // Or dropping a lapsed entry, which is a write, would show in its queue's life.
        let queue_of = |name: &str| format!("p:redfence:queue:{name}").into_bytes();
        for name in NAMES {
            store.run(&[b"PEXPIRE", &queue_of(name), b"3000"]);
        }
        let size = dice.pick(&[1, 1, 2, 3]);
        let (names, same) = (dice.some(size, NAMES.len()), dice.percent(30).then(|| dice.below(9)));
        // The crowd is on one name.
        let mut names = if calm { vec![2] } else { names };
        if !calm && dice.percent(10) {
            names.push(names[0]);
        }
        let verbs: Vec<_> = names.iter().map(|_| same.unwrap_or_else(|| dice.below(9))).collect();
        // A take that meets a queue marks its slot after the others of its group do.
        let takes = |name| names.iter().zip(&verbs).any(|op| op == (&name, &5));
        if takes(0)
            && takes(1)
            && NAMES[..2].iter().any(|it| store.keys.contains_key(&queue_of(it)))
        {
            continue;
        }
        // Often the one who is first in a queue, since a lock changes hands only to that one.
        let first = store.text(&queue_of(NAMES[names[0]])).unwrap().filter(|_| dice.percent(40));
        let number = |text: &[u8], at: usize| {
            str::from_utf8(&text[at..at + 16]).unwrap().parse::<i64>().unwrap()
        };
        let (client, waiter) = match first {
            Some(text) if dice.percent(if calm { 40 } else { 80 }) => {
                (number(text, 34) as usize, (number(text, 50), number(text, 17) - START))
            }
            _ if calm => (dice.below(CLIENTS), (dice.between(0, 50), dice.between(0, 99))),
            _ => (dice.below(CLIENTS), (0, dice.between(0, 5))),
        };
        let ops = names
            .iter()
            .zip(&verbs)
            .map(|(&name, &verb)| {
                // Every other crowd has only writers, whom a waiter joins by a fast path.
                let mut ops = std::iter::repeat_with(|| draw(&mut dice, name, now, verb, waiter));
                let only_writers = step / 1000 % 6 == 5;
                ops.find(|op| {
                    !only_writers
                        || op
                            .spec()
                            .is_some_and(|it| it.names.len() == 1 && it.mode == Mode::Exclusive)
                })
                .unwrap()
            })
            .collect();
        let opening = if dice.percent(5) { "redfence 1 0123456789abcdef" } else { OPENING };
        let call = pack(ops, client, opening, now);
        let signatures: Vec<_> = call
            .iter()
            .filter(|word| is_signature(word))
            .map(|it| it.escape_ascii().to_string())
            .collect();

        let (fast, after) = run(&store, &call, now);
        let (general, _) = run(&store, &with_signatures(&call, |it| format!("{it} ")), now);
        assert_eq!(fast, general, "{signatures:?} at {now}");
        if names.len() == 1
            && !["permits", "shared"].iter().any(|kind| signatures.concat().contains(kind))
            && fast.keys != visible_keys(&store, now)
            && needs_no_general_op(&store, call, now)
        {
            let front = format!("p:redfence:front:{}", NAMES[names[0]]);
            let has_tail = store.keys.contains_key(front.as_bytes());
            beside_a_tail += u32::from(has_tail);
            let is_reported = |word: &&str| fast.reply.1.iter().any(|it| it.contains(word));
            if let Some(refusal) = ["held", "queued"].into_iter().find(is_reported) {
                *refusals.entry((refusal, has_tail)).or_default() += 1;
            }
            *taken.entry(signatures.concat()).or_default() += 1;
        }
        store = after;
    }
    assert!(taken.len() == FAST_PATHS && taken.values().all(|count| *count >= 20), "{taken:?}");
    assert!(beside_a_tail >= 20, "{beside_a_tail}");
    assert!(refusals.len() == 4 && refusals.values().all(|count| *count >= 20), "{refusals:?}");
}

#[test]
fn the_fast_paths_of_permits_do_what_the_general_ops_would() {
    let (mut dice, mut now, mut store) = (Dice::new(0), START, stamped());
    let (mut taken, mut holders) = (BTreeMap::<_, u32>::new(), Vec::new());
    let (queue_key, mut longest_head) = (b"p:redfence:queue:z", 0);
    for step in 0..8000 {
        // Stretches of a few clients with other kinds among them, and of a crowd that grows.
        let crowded = step / 500 % 4 == 3;
        // Every other crowd has more permits than the start of a head has entries.
        let count = if step / 500 % 8 == 7 { 12 } else { 3 };
        now += match crowded {
            true => MS,
            false => dice.pick(&[0, 1, MS, 300 * MS]) - i64::from(dice.percent(1)) * SECOND,
        };
        store.set_time(now);
        if !crowded && dice.percent(3) {
            store.keys.retain(|key, _| key == MARKER.as_bytes());
            if dice.percent(20) {
                store.run(&[b"ZADD", b"p:z", b"1", b"somebody else's"]);
                store.run(&[b"PEXPIRE", b"p:z", b"100"]);
            }
        }
        if dice.percent(5) && !store.keys.contains_key(&queue_key[..]) {
            store.run(&[b"ZADD", queue_key, b"1", b"somebody else's"]);
        }
        store.run(&[b"PEXPIRE", queue_key, b"3000"]);
        let head = store.text(queue_key).ok().flatten().unwrap_or_default().to_vec();
        longest_head = longest_head.max(head.len() / 69);
        let number = |at| str::from_utf8(&head[at..][..16]).unwrap().parse::<u64>().unwrap();
        let (queue, ticket) = if !head.is_empty() && dice.percent(30) {
            let at = 69 * dice.below((head.len() / 69).min(count.into()));
            // A ticket creeps, or is that of the client's next waiter.
            let moved = dice.pick(&[0, 0, 0, 0, 0, -1, -5 * MS, 400 * MS]);
            (number(at + 50), number(at + 17).wrapping_add_signed(moved))
        } else {
            let ticket = now - dice.pick(&[0, 0, 0, 400 * MS]);
            (dice.below(if crowded { 500 } else { 6 }) as u64, ticket.cast_unsigned())
        };
        let mode = match !crowded && dice.percent(4) {
            true => Mode::Exclusive,
            false => Mode::Permits(count + dice.pick(&[0, 0, 0, 1])),
        };
        let spec = Arc::new(LockSpec::new("p:", ["z"], mode).unwrap());
        let is_queued = dice.percent(60);
        let op = if dice.percent(30) && !holders.is_empty() {
            let ownership = Ownership::new(spec, holders.remove(dice.below(holders.len())));
            let partial = dice.percent(40);
            if !partial {
                ownership.permit.get_or_init(|| 0);
            }
            Op::Release {
                ownership: ownership.into(),
                token: None,
                entry: is_queued.then_some(QueueEntry { queue, ticket: partial.then_some(ticket) }),
                partial,
                expires: Moment::NEVER,
            }
        } else {
            let look = Look {
                enqueue: if is_queued { Enqueue::Refresh } else { Enqueue::No },
                first_permit: (!is_queued || dice.percent(50)).then(|| dice.below(3) as u16),
                ..Look::default()
            };
            Op::Take {
                // Now and then a take comes late, when its owner has a permit already.
                ownership: Ownership::new(spec, step - step.min(dice.percent(5).into())).into(),
                ttl: duration(dice.pick(&[100, 2000, 2000]) * MS),
                proposal: (now + dice.pick(&[-2 * MS, 0, 0, 0, 2 * SECOND])).cast_unsigned(),
                entry: is_queued.then_some(QueueEntry { queue, ticket: Some(ticket) }),
                look,
            }
        };
        let opening = if dice.percent(3) { "redfence 1 0123456789abcdef" } else { OPENING };
        let call = pack(vec![op], 0, opening, now);
        let signature = call.iter().find(|it| is_signature(it)).unwrap().escape_ascii().to_string();

        let (fast, after) = run(&store, &call, now);
        let (general, _) = run(&store, &with_signatures(&call, |it| format!("{it} ")), now);
        assert_eq!(fast, general, "{signature} at step {step}");
        let is_reported = |word: &str| fast.reply.1.iter().any(|it| it.contains(word));
        let outcome = ["held", "queued", "permit"].into_iter().find(|it| is_reported(it));
        if outcome == Some("permit") {
            holders.push(step);
            holders.drain(..holders.len().saturating_sub(usize::from(count) + 1));
        }
        if let Ok(Some(marks)) = after.text(b"p:z")
            && marks.starts_with(b"rf:permits:")
        {
            let scores = after.scores(b"p:redfence:permits:z").unwrap().unwrap();
            let (holders, last) = (scores.len(), scores.values().map(|it| *it as i64 / 1024).max());
            for key in ["p:z", "p:redfence:permits:z"] {
                let expires = after.keys[key.as_bytes()].expires;
                assert_eq!(expires, last.map(|end| end + 1), "{key} at step {step}");
            }
            let marked = marks.iter().filter(|it| **it == b'#').count();
            assert_eq!(marked, holders, "a permit has no holder to free it, at step {step}");
        }
        if mode != Mode::Exclusive && needs_no_general_op(&store, call, now) {
            *taken.entry((signature, outcome)).or_default() += 1;
        }
        store = after;
    }
    // Three takes with three outcomes each, and four releases.
    assert!(taken.len() == 13 && taken.values().all(|count| *count >= 20), "{taken:?}");
    assert!(longest_head >= 64, "the head was never full");
}

#[test]
fn the_fast_paths_of_readers_do_what_the_general_ops_would() {
    let (mut dice, mut now, mut store) = (Dice::new(0), START, stamped());
    let mut taken = BTreeMap::<_, u32>::new();
    for step in 0..4000 {
        now += dice.pick(&[0, 1, MS, 60 * MS]) - i64::from(dice.percent(1)) * SECOND;
        store.set_time(now);
        if dice.percent(5) {
            store.keys.retain(|key, _| key == MARKER.as_bytes());
            if dice.percent(20) {
                store.run(&[b"ZADD", b"p:z", b"1", b"somebody else's"]);
                store.run(&[b"PEXPIRE", b"p:z", b"100"]);
            }
        }
        let size = dice.pick(&[1, 1, 2, 3]);
        let mut draw = || {
            // Now and then a writer, who may hold the name or wait for it.
            let mode = if dice.percent(3) { Mode::Exclusive } else { Mode::Shared };
            let spec = Arc::new(LockSpec::new("p:", ["z"], mode).unwrap());
            let ownership = Arc::new(Ownership::new(spec, dice.below(3) as u128));
            let token = (now + dice.pick(&[-2 * MS, 0, 0, 2 * SECOND])).cast_unsigned();
            let (ttl, expires) = (duration(dice.pick(&[100, 2000]) * MS), Moment::NEVER);
            let entry = (mode == Mode::Exclusive)
                .then_some(QueueEntry { queue: 1, ticket: Some(now.cast_unsigned()) });
            match dice.below(4) {
                0 => Op::Raise { ownership, token },
                1 => {
                    let token = dice.percent(50).then_some(token);
                    Op::Release { ownership, token, entry: None, partial: false, expires }
                }
                _ => {
                    let enqueue = if entry.is_some() { Enqueue::Refresh } else { Enqueue::No };
                    let look = Look { enqueue, ..Look::default() };
                    Op::Take { ownership, ttl, proposal: token, entry, look }
                }
            }
        };
        let ops = (0..size).map(|_| draw()).collect();
        let opening = if dice.percent(5) { "redfence 1 0123456789abcdef" } else { OPENING };
        let call = pack(ops, 0, opening, now);
        let signature = call.iter().find(|it| is_signature(it)).unwrap().escape_ascii().to_string();

        let (fast, after) = run(&store, &call, now);
        let (general, _) = run(&store, &with_signatures(&call, |it| format!("{it} ")), now);
        assert_eq!(fast, general, "{signature} at step {step}");
        if size == 1
            && signature.contains("shared")
            && fast.keys != visible_keys(&store, now)
            && needs_no_general_op(&store, call, now)
        {
            *taken.entry(signature).or_default() += 1;
        }
        store = after;
    }
    assert!(taken.len() == 4 && taken.values().all(|count| *count >= 20), "{taken:?}");
}

fn needs_no_general_op(store: &Store, mut call: Words, now: i64) -> bool {
    call[1] = str::from_utf8(&call[1]).unwrap().replace("or load_ops()", "or error()").into();
    !send(store, &call, now).0[0].starts_with(b"-")
}

#[test]
fn an_unknown_verb_flag_or_field_gives_no_vote() {
    let take = draw(&mut Dice::new(1), 2, START, 5, (0, 0));
    let endpoint = crate::config::parse_list("a:1").unwrap().remove(0);
    let is_granted = |from: &str, to: &str| {
        let call = pack(vec![take.clone()], 0, OPENING, START);
        let (output, store) =
            send(&stamped(), &with_signatures(&call, |it| it.replace(from, to)), START);
        let reply = redis::parse_redis_value(&output[0]).unwrap();
        let read = crate::script::reply::read(&reply, std::slice::from_ref(&take), &endpoint);
        assert_eq!(read.is_some(), store.keys.contains_key(&b"p:z"[..]), "{to}: {reply:?}");
        read.is_some_and(|it| it.answers[0].offer().is_some())
    };
    assert!(is_granted("take:", "take :"));
    for (from, to) in
        [("take:", "seize:"), ("take:", "take gently:"), ("lease", "ttl"), ("take:", "?")]
    {
        assert!(!is_granted(from, to), "{to}");
    }
}

/// Takes that are held back behind other ops are not sorted.
#[test]
fn takes_whose_proposals_are_out_of_order_still_offer_more_than_their_marks() {
    let spec = |name| Arc::new(LockSpec::new("p:", [name], Mode::Exclusive).unwrap());
    let take = |name, proposal| Op::Take {
        ownership: Arc::new(Ownership::new(spec(name), 1)),
        ttl: duration(SECOND),
        proposal,
        entry: None,
        look: Look::default(),
    };
    let mut store = stamped();
    let offset = (8 * (2048 + 8 * slot("y"))).to_string();
    store.run(&[b"BITFIELD", MARKER.as_bytes(), b"SET", b"i64", offset.as_bytes(), b"1017"]);
    let inspect = |name| Op::Query(Query::Inspect(spec(name)).into());
    let ops = vec![inspect("x"), inspect("y"), take("x", 1020), take("y", 1015)];
    let (output, _) = send(&store, &pack(ops.clone(), 0, OPENING, START), START);

    let endpoint = crate::config::parse_list("a:1").unwrap().remove(0);
    let reply = redis::parse_redis_value(&output[0]).unwrap();
    let answers = crate::script::reply::read(&reply, &ops, &endpoint).unwrap().answers;
    assert_eq!([answers[2].offer(), answers[3].offer()], [Some(1020), Some(1018)]);
}

/// An older client, or the lapse of all its entries, can leave a tail with no head.
#[test]
fn a_waiter_does_not_pass_a_tail_that_has_no_head() {
    let endpoint = crate::config::parse_list("a:1").unwrap().remove(0);
    let is_granted = |ticket| {
        let spec = Arc::new(LockSpec::new("p:", ["z"], Mode::Exclusive).unwrap());
        let ops = vec![Op::Take {
            ownership: Arc::new(Ownership::new(spec, 1)),
            ttl: duration(SECOND),
            proposal: 1,
            entry: Some(QueueEntry { queue: 1, ticket: Some(ticket) }),
            look: Look::default(),
        }];
        let mut store = stamped();
        let front = format!("{:016} {:032} x", 50, 7);
        store.run(&[b"SET", b"p:redfence:front:z", front.as_bytes()]);
        let (output, _) = send(&store, &pack(ops.clone(), 0, OPENING, START), START);
        let reply = redis::parse_redis_value(&output[0]).unwrap();
        crate::script::reply::read(&reply, &ops, &endpoint).unwrap().answers[0].offer().is_some()
    };
    assert_eq!([49, 51].map(is_granted), [true, false]);
}

/// Releases in quick succession each wake one waiter, so none must be left out by those before.
#[test]
fn a_waiter_is_woken_for_a_permit_that_has_lapsed_or_that_a_larger_semaphore_frees() {
    let owner = |count, id| {
        let spec = LockSpec::new("p:", ["z"], Mode::Permits(count)).unwrap();
        Arc::new(Ownership::new(Arc::new(spec), id))
    };
    let take = |id: u64, lease| Op::Take {
        ownership: owner(2, id.into()),
        ttl: duration(lease),
        proposal: 1,
        entry: Some(QueueEntry { queue: id, ticket: Some(id) }),
        look: Look { enqueue: Enqueue::Refresh, ..Look::default() },
    };
    let wakes = |store: &mut Store, op, now| {
        let (effects, after) = run(store, &pack(vec![op], 0, OPENING, now), now);
        *store = after;
        effects.wake_ups.concat().contains(&format!("{:016}", 3))
    };
    let mut store = stamped();
    for (id, lease) in [(1, 100 * MS), (2, SECOND), (3, SECOND)] {
        assert!(!wakes(&mut store, take(id, lease), START));
    }

    let (ownership, expires) = (owner(3, 2), Moment::NEVER);
    ownership.permit.get_or_init(|| 1);
    let release = Op::Release { ownership, token: None, entry: None, partial: false, expires };
    assert!(wakes(&mut store.clone(), release, START + MS));
    assert!(wakes(&mut store, take(4, SECOND), START + 200 * MS));
}

/// It was sent on a connection that the client has since given up.
#[test]
fn a_take_that_arrives_after_its_owners_heal_gets_no_second_permit() {
    let spec = Arc::new(LockSpec::new("p:", ["z"], Mode::Permits(2)).unwrap());
    let (ownership, ttl) = (Arc::new(Ownership::new(spec, 1)), duration(SECOND));
    let call = |op| pack(vec![op], 0, OPENING, START);
    let (look, entry) = (Look::default(), None);
    let take = call(Op::Take { ownership: ownership.clone(), ttl, proposal: 1, entry, look });
    ownership.permit.get_or_init(|| 1);
    let heal = call(Op::Heal { ownership, ttl, token: 1, entry });

    let (_, healed) = send(&stamped(), &heal, START);
    let (_, store) = send(&healed, &take, START);
    assert_eq!(store.text(b"p:z").unwrap().unwrap()[..], b"rf:permits:.#"[..]);
}

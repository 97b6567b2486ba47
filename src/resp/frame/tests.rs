use super::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn cases() -> std::ops::Range<u64> {
    0..std::env::var("REDFENCE_TEST_CASES").map_or(2000, |it| it.parse().unwrap())
}

fn reply(random: &mut StdRng, depth: u32) -> Vec<u8> {
    let count = random.random_range(0..4);
    let (kind, items) = match random.random_range(0..if depth < 4 { 12 } else { 8 }) {
        0 => return b"+OK\r\n".into(),
        1 => return b"-ERR no\r\n".into(),
        2 => return format!(":{}\r\n", random.random::<i64>()).into(),
        3 => return b"_\r\n".into(),
        4 => return b"$-1\r\n".into(),
        5 => return b"*-1\r\n".into(),
        6 => return b"=6\r\ntxt:\r\n\r\n".into(),
        7 => return format!("${}\r\n{}\r\n", count * 4, "*1\r\n".repeat(count)).into(),
        8 => ('%', count * 2),
        9 => ('~', count),
        _ => ('*', count),
    };
    let items = (0..items).flat_map(|_| reply(random, depth + 1));
    format!("{kind}{count}\r\n").bytes().chain(items).collect()
}

/// The outcome when `bytes` arrive one by one.
fn dribbled(bytes: &[u8]) -> Result<Option<usize>, ()> {
    let mut frame = Frame::default();
    let mut ends = (0..=bytes.len()).map(|end| frame.end(&bytes[..end], LONGEST_REPLY));
    ends.find(|end| *end != Ok(None)).unwrap_or(Ok(None)).map_err(drop)
}

#[test]
fn a_reply_ends_where_it_was_made_to_however_it_arrives() {
    for seed in cases() {
        let random = &mut StdRng::seed_from_u64(seed);
        let first = reply(random, 0);
        let both = [first.clone(), reply(random, 0)].concat();
        assert_eq!(Frame::default().end(&both, LONGEST_REPLY), Ok(Some(first.len())), "{seed}");
        assert_eq!(dribbled(&both), Ok(Some(first.len())), "{seed}");
        assert!(redis::parse_redis_value(&first).is_ok(), "{seed}");
    }
}

#[test]
fn a_damaged_reply_has_one_outcome_and_panics_no_parser() {
    const BYTES: &[u8] = b"\r\n*$%>=!|-+:0199\xff";
    for seed in cases() {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut bytes = reply(random, 0);
        for _ in 0..random.random_range(1..4) {
            let (at, byte) =
                (random.random_range(0..bytes.len()), random.random_range(0..BYTES.len()));
            if random.random() { bytes[at] = BYTES[byte] } else { bytes.insert(at, BYTES[byte]) }
        }
        let whole = Frame::default().end(&bytes, LONGEST_REPLY).map_err(drop);
        assert_eq!(whole, dribbled(&bytes), "{seed}");
        if let Ok(Some(end)) = whole {
            let _ = redis::parse_redis_value(&bytes[..end]);
        }
    }
}

#[test]
fn each_bound_is_enforced_as_soon_as_it_is_announced() {
    let end = |text: &str| Frame::default().end(text.as_bytes(), LONGEST_REPLY);
    for (within, past, bound) in [
        ("$8388596\r\n".to_owned(), "$8388597\r\n".to_owned(), "8 MiB"),
        ("*262144\r\n".to_owned(), "*2\r\n%131072\r\n".to_owned(), "262144 values"),
        ("*1\r\n".repeat(16), "*1\r\n".repeat(17), "16 levels"),
        ("+".repeat(65536), "+".repeat(65537), "64 KiB"),
    ] {
        assert_eq!(end(&within), Ok(None));
        assert!(end(&past).unwrap_err().to_string().contains(bound), "{bound}");
    }
    assert!(end("$18446744073709551615\r\n").is_err() && end("*-2\r\n").is_err());
}

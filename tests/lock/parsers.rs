//! Seeded property tests of the parsers. `REDFENCE_TEST_CASES` sets how many seeds each one gets.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use redfence::{Client, ErrorKind, Handoff};

use crate::support::*;

const PIECES: [&str; 32] = [
    ",",
    ";",
    " ",
    "\n",
    "\r",
    "#",
    " #",
    "@",
    ":",
    "/",
    "?",
    "&",
    "=",
    "%",
    "%ff",
    "\"",
    "'",
    "[",
    "]",
    "\\",
    "-",
    ".",
    "0",
    "99999999999999999999",
    "a",
    "é",
    "\u{feff}",
    "\u{1b}",
    "\0",
    "://",
    "redis://",
    "1e400",
];

fn for_each_seed(mut check: impl FnMut(&mut StdRng)) {
    let count = std::env::var("REDFENCE_TEST_CASES").map_or(2000, |it| it.parse().unwrap());
    (0..count).for_each(|seed| check(&mut StdRng::seed_from_u64(seed)));
}

fn pick<'a>(random: &mut StdRng, all: &[&'a str]) -> &'a str {
    all.choose(random).unwrap()
}

/// `text` with up to three parts inserted, removed or replaced.
fn damaged(random: &mut StdRng, text: &str) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    for _ in 0..random.random_range(1..=3) {
        let start = random.random_range(0..=chars.len());
        let end = chars.len().min(start + random.random_range(0..3));
        let piece = if random.random_bool(0.8) { pick(random, &PIECES) } else { "" };
        chars.splice(start..end, piece.chars());
    }
    chars.into_iter().collect()
}

#[track_caller]
fn assert_clear(error: &redfence::Error, input: &str) {
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{input:?}");
    assert!(text.len() < 800 && !text.contains(char::is_control), "{input:?}: {text:?}");
}

/// Up to four nodes, and the same list as somebody might write it.
fn list(random: &mut StdRng) -> (Vec<String>, String) {
    let (mut nodes, mut text) =
        (Vec::new(), pick(random, &["", "\u{feff}", "# nodes\r\n"]).to_owned());
    for port in 1..=random.random_range(1..=4) {
        let node =
            format!("{}:{port}", pick(random, &["a", "redis-b.example", "10.0.0.1", "[::1]"]));
        let form =
            pick(random, &["{}", "redis://{}", "REDIS://{}/", "'{}'", "\"valkey://:@{}/0\""]);
        text += &form.replace("{}", &node);
        text += pick(random, &[",", ", ", " ", ";", "\n", "\r\n", " # rack\n", ",\n\n"]);
        nodes.push(node);
    }
    (nodes, text)
}

#[test]
fn a_list_of_addresses_means_the_same_however_it_is_written() {
    for_each_seed(|random| {
        let (nodes, text) = list(random);
        let [clean, written] = [nodes, vec![text.clone()]].map(Client::builder);
        assert_eq!(format!("{written:?}"), format!("{clean:?}"), "{text:?}");
    });
}

#[test]
fn a_damaged_list_is_read_or_clearly_refused() {
    for_each_seed(|random| {
        let (_, text) = list(random);
        let text = damaged(random, &text);
        if let Err(error) = Client::builder([&text]).build() {
            assert_clear(&error, &text);
        }
    });
}

#[test]
fn no_part_of_a_password_is_shown_whatever_it_holds() {
    // A line end or a comment closes an entry for good, and so leaves another address.
    let inside: Vec<_> = PIECES.into_iter().filter(|it| !it.contains(['\n', '\r', '#'])).collect();
    for_each_seed(|random| {
        let password = format!("QQ{}ZZ{}XX", pick(random, &inside), pick(random, &inside));
        let form = pick(random, &["redis://:{}@a:1", "b:2,redis://u:{}@a/1", "unix:///s?pass={}"]);
        let text = form.replace("{}", &password);
        let builder = Client::builder([&text]);
        let shown = format!("{builder:?} {:?}", builder.clone().build().err()).to_uppercase();
        assert!(!["QQ", "ZZ", "XX"].iter().any(|it| shown.contains(it)), "{text:?}: {shown}");
    });
}

#[cfg(feature = "toml")]
#[test]
fn a_damaged_settings_file_is_read_or_clearly_refused() {
    const CLEAN: &str = "nodes = ['a:1', 'b:2']\nprefix = \"shop:\"\nmax_ttl = '1m30s'\n\
        node-timeout = '500ms'\ndrift = 0.05\nfixed = true\nttl = '1.5s'\nmax_hold = '9y'\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    let build = |text: &str| {
        std::fs::write(&file, text).unwrap();
        redfence::ClientBuilder::from_settings(redfence::Settings::from_file(&file)?).build()
    };
    build(CLEAN).unwrap();
    for_each_seed(|random| {
        let text = damaged(random, CLEAN);
        if let Err(error) = build(&text) {
            assert_clear(&error, &text);
        }
    });
}

#[tokio::test]
async fn a_damaged_hand_off_is_never_taken_for_another() {
    let (_nodes, client) = start().await;
    let guard = take(&client.mutex_all(["order:42", "é, \"x\""])).await;
    let handoff = guard.detach().await.unwrap();
    let clean = handoff.to_string();
    assert_eq!(clean.parse::<Handoff>().unwrap(), handoff);
    for_each_seed(|random| {
        let text = damaged(random, &clean);
        match text.parse::<Handoff>() {
            Ok(read) => assert_eq!(read, handoff, "{text:?}"),
            Err(error) => assert_clear(&error, &text),
        }
    });
}

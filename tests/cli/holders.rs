//! Finding out who holds a lock: `inspect`, `list` and `unlock --if-owner`.

use harness::{Nodes, eventually_blocking};
use serde_json::{Value, json};

use crate::driver::*;
use crate::restricted::Restricted;

const NOBODY: &str = "rf:00000000000000000000000000000001";

fn holders(nodes: &Nodes, name: &str) -> Vec<Value> {
    let lock = redfence(nodes, "inspect --json").arg(name).end().json();
    lock["holders"].as_array().unwrap().clone()
}

fn owner(nodes: &Nodes, name: &str) -> String {
    holders(nodes, name)[0]["owner"].as_str().unwrap().to_owned()
}

#[test]
fn inspect_names_the_holders_process_and_who_waits() {
    let nodes = initialised(1);
    let holder = script(&nodes, "--label nightly job", HOLD).ready();
    let [found] = &holders(&nodes, "job")[..] else { panic!("one holder") };
    assert_eq!(
        found.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" "),
        "client_started_ms held_for_ms host label min_hold note owner permit pid revoked time_left_ms token value version"
    );
    assert_eq!((&found["pid"], &found["label"]), (&json!(holder.child.id()), &json!("nightly")));
    let table = redfence(&nodes, "inspect job").end().expect(0, "").stdout;
    let (host, pid) = (found["host"].as_str().unwrap(), holder.child.id().to_string());
    let words: Vec<_> = table.split_whitespace().collect();
    assert!(words.windows(3).any(|cells| cells == [host, &pid, "nightly"]), "{table}");

    assert!(found["note"].is_null());

    let waiter = script(&nodes, "--label second job", "true").start();
    await_waiters(&nodes, "job", 1);
    let next = &redfence(&nodes, "inspect --json job").end().json()["queue"][0];
    assert!(next["pid"] == waiter.child.id() && next["waiting_for_ms"].is_u64(), "{next}");
    for words in ["inspect job", "list"] {
        let table = redfence(&nodes, words).end().stdout;
        assert!(table.contains("second") && table.contains("WAITED"), "{table}");
    }
    assert_eq!(holders(&nodes, "free"), [Value::Null; 0]);
}

#[test]
fn every_kind_of_hold_shows_its_note_and_token() {
    let nodes = initialised(1);
    for (name, kind) in [("a", ""), ("b", "--shared"), ("c", "--permits 2"), ("d", "--lead me")] {
        let mut hold = redfence(&nodes, &format!("hold {kind} {name} --note"));
        let mut hold = hold.arg("refund 7").start();
        let token = hold.token();
        let found = &holders(&nodes, name)[0];
        assert_eq!((&found["note"], &found["token"]), (&json!("refund 7"), &json!(token)));
        for command in ["inspect", "list"] {
            let table = redfence(&nodes, &format!("{command} {name}")).end().stdout;
            assert!(table.contains("refund 7") && table.contains(&token.to_string()), "{table}");
        }
    }
    script(&nodes, &format!("--note {} e", "x".repeat(257)), "true").end().expect(2, "256");
}

#[test]
fn list_prints_each_lock_with_its_kind_and_holders() {
    let nodes = initialised(3);
    let list = |words: &str| redfence(&nodes, &format!("list {words}")).end().expect(0, "");
    assert_eq!(list("--json").json(), json!({ "locks": [], "has_more": false }));
    let _holders = ["--label a job:1", "--shared job:2", "--shared job:2", "other"]
        .map(|words| script(&nodes, words, HOLD).ready());

    let locks = &list("--json job:").json()["locks"];
    let summary = |lock: &Value| {
        json!([lock["name"], lock["kind"], lock["holders"].as_array().unwrap().len()])
    };
    let summaries: Value = locks.as_array().unwrap().iter().map(summary).collect();
    assert_eq!(summaries, json!([["job:1", "exclusive", 1], ["job:2", "shared", 2]]));
    assert_eq!(locks[0]["holders"][0]["label"], "a");

    let table = list("").stdout;
    assert!(table.contains(" \"a\"") && table.contains("and 1 more"), "{table}");
    assert!(table.ends_with("\n3 locks\n"), "{table}");
    assert_eq!(list("--limit 3").stderr, "");
    let cut = list("--json --limit 2").expect(0, "only the first 2").json();
    assert_eq!((cut["locks"].as_array().unwrap().len(), &cut["has_more"]), (2, &json!(true)));
}

#[test]
fn list_says_why_it_cannot() {
    let nodes = initialised(1);
    redfence(&nodes, "list").arg("job:\r").end().expect(2, "carriage return");
    nodes[0].kill();
    assert_eq!(redfence(&nodes, "list").end().expect(69, "no quorum").stdout, "");
}

#[test]
fn names_notes_and_labels_cannot_steer_the_terminal() {
    let nodes = initialised(1);
    let text = "é\u{1b}[2J\r\u{7f}\u{9b}\u{202e}.";
    let mut hold = redfence(&nodes, "hold --verbatim");
    let mut hold = hold.args(["--label", text, "--note", text, "--lead", text, text]).start();
    hold.token();
    let unlock = format!("unlock --force --if-owner {NOBODY}");
    for (words, lines) in
        [("inspect", 7), ("inspect --json", 1), ("list", 3), ("list --json", 1), (&unlock, 1)]
    {
        let ended = redfence(&nodes, words).args(["--verbatim", text]).end();
        let output = ended.stdout + &ended.stderr;
        assert!(output.chars().all(|c| matches!(c, ' '..='~' | 'é' | '\n')), "{output:?}");
        assert!(output.matches("[2J").count() >= 3 && output.lines().count() == lines, "{output}");
    }
    let frame = redfence(&nodes, "top --once").end().stdout;
    assert!(frame.matches("[2J").count() == 3 && !frame.contains('\u{1b}'), "{frame:?}");
}

#[test]
fn unlock_if_owner_leaves_the_next_holder_alone() {
    let nodes = initialised(3);
    let unlock = |id: &str| redfence(&nodes, "unlock --force job --if-owner").arg(id).end();
    let first = script(&nodes, "job", HOLD).ready();
    let stuck = owner(&nodes, "job");
    first.finish().expect(0, "");
    eventually_blocking("it is free", || nodes.iter().all(|node| node.get("job").is_none()));
    unlock(&stuck).expect(0, "was not held");

    let _second = script(&nodes, "--fixed --label next job", HOLD).ready();
    let current = owner(&nodes, "job");
    unlock(&stuck).expect(75, &current).expect(75, "label \"next\"");
    unlock("").expect(2, "32 hex digits");
    redfence(&nodes, "unlock job --if-owner").arg(&current).end().expect(2, "--force");
    assert_eq!(owner(&nodes, "job"), current);
    // As `jq` without `-r` prints it, with a Windows line end.
    assert_eq!(unlock(&format!("\"{current}\"\r")).expect(0, "").stderr, "");
    assert!(!is_held(&nodes, "job"));
}

#[test]
fn a_hundred_runs_leave_no_more_keys_than_one() {
    let site = Restricted::initialised(1);
    let run = |label: usize| {
        site.redfence(&format!("run --label {label} job -- true")).end().expect(0, "");
    };
    run(0);
    let after_one = site.nodes[0].keys();
    (1..100).for_each(run);
    assert!(
        site.nodes[0].keys().len() <= after_one.len(),
        "{:?}, and {after_one:?}",
        site.nodes[0].keys()
    );
    site.assert_nothing_was_denied();
}

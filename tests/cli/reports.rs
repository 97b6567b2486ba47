//! `status`, `inspect` and `unlock`.

use harness::{Nodes, Spec, eventually_blocking};
use serde_json::{Value, json};

use crate::driver::*;

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn status_gates_a_rolling_restart() {
    let nodes = init(Nodes::of(3), "--max-ttl 3s");
    let status = || redfence(&nodes, "status --max-ttl 3s").end();
    let table = status().expect(0, "").stdout;
    assert!(table.contains("3 of 3 nodes serve") && table.contains(&nodes[2].address()), "{table}");
    nodes[0].kill();
    assert!(status().expect(1, "").stdout.contains("failing"));
    nodes[0].restart_empty();
    assert!(status().expect(1, "").stdout.contains("quarantined"));
    eventually_blocking("the quarantine is over", || status().code == 0);
    nodes[0].kill();
    nodes[1].pause();
    assert!(status().expect(69, "").stdout.contains("no quorum"));
}

#[test]
fn status_as_json_has_the_documented_fields() {
    let nodes = initialised(3);
    nodes[2].restart_empty();
    let status = redfence(&nodes, "status --json").end().expect(1, "").json();
    assert_eq!(keys(&status), "agreed has_quorum nodes problem quorum serving settled views");
    assert_eq!((&status["quorum"], &status["serving"]), (&json!(2), &json!(2)));
    let [healthy, restarted] = [0, 2].map(|node| &status["nodes"][node]);
    assert_eq!(
        keys(healthy),
        "address clock_offset_us clock_rate latency_us problem quarantine_left_ms settled state version warnings"
    );
    assert_eq!(healthy["address"], nodes[0].address());
    assert_eq!(healthy["version"], nodes[0].info("redis_version").unwrap());
    assert_eq!((&healthy["state"], &healthy["warnings"]), (&json!("serving"), &json!([])));
    assert!((40_000..=61_000).contains(&restarted["quarantine_left_ms"].as_u64().unwrap()));
}

#[test]
fn status_shows_the_stored_set_and_fails_for_a_difference_only_with_agreed() {
    let nodes = initialised(5);
    let status = |words: &str| redfence(&nodes, &format!("status {words}")).end();
    let holder = script(&nodes, "a", HOLD).env("REDFENCE_LABEL", "web\u{1b}[2J").ready();
    let table = status("--agreed").expect(0, "").stdout;
    let process = format!("pid {} \"web", holder.child.id());
    for part in ["all is well", "(quorum 3, max_ttl 1m)", &process] {
        assert!(table.contains(part) && !table.contains('\u{1b}'), "{table}");
    }
    assert!(status("--agreed --max-ttl 90s").expect(1, "").stdout.contains("max_ttl of"));

    let first = |count| format!("--nodes {}", nodes.urls()[..count].join(","));
    let table = status(&first(4)).expect(0, "").stdout;
    assert!(table.contains(&format!("also has {}", nodes[4].address())), "{table}");
    let report = status(&format!("--agreed --json {}", first(4))).expect(1, "").json();
    assert_eq!((&report["agreed"], &report["settled"]), (&json!(false), &json!(true)));
    assert_eq!(
        keys(&report["views"][0]),
        "clients difference extra_nodes max_ttl_ms missing_nodes nodes quorum same"
    );
    let table = status(&first(2)).expect(69, "").stdout;
    assert!(table.contains("the list has 2 of the 5 members"), "{table}");
}

#[test]
fn a_run_that_lists_only_some_members_warns_once_or_is_refused() {
    let nodes = initialised(3);
    let run = |count: usize, words: &str| {
        let list = nodes.urls()[..count].join(",");
        script(&nodes, &format!("--nodes {list} {words} job"), "echo ran").end()
    };
    assert_eq!(run(1, "").expect(2, &nodes[2].address()).stdout, "");
    assert_eq!(run(2, "--require-agreement").expect(2, &nodes[2].address()).stdout, "");
    assert_eq!(run(2, "").expect(0, &nodes[2].address()).stderr.lines().count(), 1);
}

#[test]
fn onlookers_write_nothing_to_blank_nodes() {
    let nodes = Nodes::of(3);
    let table = redfence(&nodes, "status --read-only").end().expect(69, "").stdout;
    assert!(table.contains("quarantined"), "{table}");
    for words in ["inspect job", "list", "top --once"] {
        redfence(&nodes, words).end();
    }
    assert!(nodes.iter().all(|node| node.keys().is_empty()));

    let nodes = init(nodes, "");
    let keys = nodes[0].keys();
    redfence(&nodes, "status --read-only").end().expect(0, "");
    redfence(&nodes, "inspect --prefix mistyped: job").end();
    assert!(!keys.is_empty() && nodes[0].keys() == keys);
}

#[test]
fn status_shows_a_clock_that_runs_fast() {
    let nodes = init(Nodes::with([Spec::new(), Spec::new().clock_rate(1.1), Spec::new()]), "");
    // A late reply can hide a fault from one look, but never feigns one.
    let look = |words: &str| {
        let mut output = String::new();
        eventually_blocking("it warns", || {
            output = redfence(&nodes, words).end().expect(0, "").stdout;
            output.contains("% fast")
        });
        output
    };
    let status: Value = serde_json::from_str(&look("status --json")).unwrap();
    let [sound, fast] = [0, 1].map(|node| &status["nodes"][node]);
    assert!((0.99..1.01).contains(&sound["clock_rate"].as_f64().unwrap()), "{status}");
    assert!((1.01..1.11).contains(&fast["clock_rate"].as_f64().unwrap()), "{status}");
    assert!(fast["warnings"].to_string().contains("fast") && sound["warnings"] == json!([]));

    let table = look("status --read-only");
    let row = table.lines().find(|row| row.starts_with(&nodes[1].address())).unwrap();
    let rate = row.split_whitespace().nth(6).and_then(|cell| cell.strip_suffix('%')).unwrap();
    assert!((1.0..11.0).contains(&rate.parse::<f64>().unwrap()), "{table}");
}

#[test]
fn status_shows_a_clock_that_leaps_while_it_looks() {
    let nodes = Nodes::with([Spec::new().movable_clock()]);
    let route = nodes.route();
    // A look lasts 40 round trips. This makes it longer than a pause between two leaps.
    route[0].delay(std::time::Duration::from_millis(30));
    let start = |words: &str| bare(&format!("{words} --nodes {}", route[0].url())).start();
    let (mut looks, mut offset) = (["status", "status --json"].map(start), 0);
    eventually_blocking("both end", || {
        offset += 10_000;
        nodes[0].set_clock_offset_ms(offset);
        looks.iter_mut().all(|status| status.child.try_wait().is_some())
    });
    for ended in looks.map(Running::end) {
        assert!(ended.stdout.contains("leapt"), "{ended:?}");
    }
}

#[test]
fn inspect_tells_held_from_free() {
    let nodes = initialised(1);
    let holder = script(&nodes, "job", HOLD).ready();
    let lock = redfence(&nodes, "inspect --json job").end().expect(0, "").json();
    assert_eq!(keys(&lock), "held holder_count holders kind name nodes queue time_left_ms waiters");
    let node = &lock["nodes"][0];
    assert_eq!(keys(node), "address holder problem time_left_ms waiters");
    let owner = node["holder"]["owner"].as_str().unwrap();
    assert!(nodes[0].get("job").unwrap().ends_with(owner) && owner.len() >= 32);
    assert!((10_000..=30_000).contains(&node["time_left_ms"].as_u64().unwrap()));
    assert!(redfence(&nodes, "inspect job").end().expect(0, "").stdout.contains(owner));
    holder.finish();
    assert!(redfence(&nodes, "inspect job").end().expect(1, "").stdout.contains("\"job\" is free"));

    let _readers = [(); 2].map(|()| script(&nodes, "--shared job", HOLD).ready());
    let lock = redfence(&nodes, "inspect --json job").end().json();
    assert_eq!(lock["nodes"][0]["holder"], json!({ "kind": "shared", "readers": 2 }));
}

#[test]
fn names_and_values_cannot_steer_the_terminal() {
    let nodes = initialised(1);
    let text = "é\u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}";
    nodes[0].run(&["SET", text, text]);
    let is_tame = |output: &str| output.chars().all(|c| matches!(c, ' '..='~' | 'é' | '\n'));
    let table = redfence(&nodes, "inspect").arg(text).end().expect(0, "").stdout;
    assert!(is_tame(&table) && table.lines().count() == 3, "{table:?}");
    let ended = redfence(&nodes, "inspect --json").arg(text).end();
    assert!(is_tame(&ended.stdout), "{ended:?}");
    assert_eq!(ended.json()["nodes"][0]["holder"], json!({ "kind": "foreign", "value": text }));
    let busy = redfence(&nodes, "run --no-wait").args([text, "--", "true"]).end().expect(2, "");
    assert!(is_tame(&busy.stderr) && busy.stderr.lines().count() == 1, "{busy:?}");
}

#[test]
fn unlock_needs_to_be_told_how() {
    let nodes = initialised(3);
    let _holder = script(&nodes, "job", HOLD).ready();
    redfence(&nodes, "unlock job").end().expect(2, "--force");
    assert!(is_held(&nodes, "job"));
    assert_eq!(redfence(&nodes, "unlock --force job").end().expect(0, "").stderr, "");
    assert!(!is_held(&nodes, "job"));
    redfence(&nodes, "unlock --force other").end().expect(0, "was not held");
}

#[test]
fn a_revoked_command_is_dead_before_the_next_holder_starts() {
    let nodes = initialised(3);
    let mut stuck = script(&nodes, "--ttl 4s job", "echo $$; exec sleep 60").start();
    let pid = stuck.pids()[0];
    let other = format!("--if-owner rf:{:032}", 1);
    redfence(&nodes, &format!("unlock --revoke {other} job")).end().expect(75, "another owner");
    assert_eq!(redfence(&nodes, "unlock --revoke job").end().expect(0, "").stderr, "");
    assert!(redfence(&nodes, "inspect job").end().expect(0, "").stdout.contains("revoked"));
    let _next = script(&nodes, "job", HOLD).ready();
    assert!(!can_run(pid));
    stuck.end().expect(76, "lost");

    script(&nodes, "--min-hold 1h kept", "true").end().expect(0, "");
    redfence(&nodes, "unlock --revoke kept").end().expect(0, "only --force");
}

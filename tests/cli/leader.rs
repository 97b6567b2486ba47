//! `--lead` and `leader`.

use harness::eventually_blocking;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::driver::*;
use crate::restricted::Restricted;

const LEAD: &str = "echo $REDFENCE_TOKEN; read line";

#[test]
fn the_value_shows_while_the_command_runs() {
    let site = Restricted::initialised(3);
    assert_eq!(site.redfence("leader job").end().expect(1, "no leader").stdout, "");
    let report = |code| site.redfence("leader --json job").end().expect(code, "").json();
    assert_eq!(report(1), json!({ "name": "job", "leader": null }));

    let mut first = site.script("--lead a:80 job", LEAD).start();
    let token = first.token();
    site.script("--no-wait --lead b:80 job", "true").end().expect(75, "busy");
    site.script("--no-wait job", "true").end().expect(75, "busy");
    assert_eq!(site.redfence("leader job").end().expect(0, "").stdout, "a:80\n");
    assert_eq!(report(0)["leader"], json!({ "value": "a:80", "token": token }));
    first.finish().expect(0, "");
    report(1);
    site.assert_nothing_was_denied();

    site.nodes[0].kill();
    site.nodes[1].kill();
    assert_eq!(site.redfence("leader --json job").end().expect(69, "quorum").stdout, "");
}

#[test]
fn a_watch_follows_a_resignation_a_crash_and_an_outage() {
    let nodes = initialised(3);
    let route = nodes.route();
    let mut watch =
        bare("leader --watch job").env("REDFENCE_NODES", route.urls().join(",")).start();
    assert_eq!(watch.child.line().unwrap(), "");
    // Between two leaders it may see that nobody leads.
    let mut next =
        || std::iter::from_fn(|| watch.child.line()).find(|line| !line.is_empty()).unwrap();

    let first = script(&nodes, "--lead a job", HOLD).ready();
    assert_eq!(next(), "a");
    let second = script(&nodes, "--lead b --ttl 3s job", HOLD).start();
    await_waiters(&nodes, "job", 1);
    first.finish().expect(0, "");
    assert_eq!(next(), "b");
    let third = redfence(&nodes, "hold --lead c --ttl 3s job").start();
    second.signal(Signal::SIGKILL);
    assert_eq!(next(), "c");

    // It looks again when the leader's lease would end.
    (0..3).for_each(|node| route[node].cut());
    eventually_blocking("it says so", || watch.stderr().contains("still watching"));
    third.close().expect(0, "");
    (0..3).for_each(|node| route[node].heal());
    assert_eq!(watch.child.line().unwrap(), "");
    assert_eq!(watch.stderr().lines().count(), 1);
}

#[test]
fn a_watch_ends_when_nobody_reads_it() {
    let nodes = initialised(1);
    let closed = std::io::pipe().unwrap().1;
    let mut watch = redfence(&nodes, "leader --watch job").stdout(closed).spawn().unwrap();
    eventually_blocking("it exits", || watch.try_wait().unwrap().is_some());
    assert!(watch.wait().unwrap().success());
}

#[test]
fn a_value_is_bounded_and_cannot_steer_the_terminal() {
    let nodes = initialised(1);
    let lead = |value: &str| redfence(&nodes, "hold job --lead").arg(value).start();
    lead(&"x".repeat(4097)).end().expect(2, "4097");

    let value = " é \u{1b}[2J\r\n\u{7f}\u{9b}\u{202e}";
    let mut leader = lead(value);
    leader.token();
    let is_tame = |line: &str| line.chars().all(|c| matches!(c, ' '..='~' | 'é'));
    let [plain, exact] =
        ["leader job", "leader --json job"].map(|words| redfence(&nodes, words).end());
    assert!([&plain, &exact].iter().all(|it| is_tame(it.stdout.strip_suffix('\n').unwrap())));
    assert_eq!(exact.json()["leader"]["value"], value);
}

#[test]
fn the_environments_kind_yields_to_a_typed_one_and_its_value_must_be_clean() {
    let nodes = initialised(1);
    let show = format!("{BINARY} leader job");
    let run = |words, variables: &[(&str, &str)]| {
        script(&nodes, words, &show).envs(variables.iter().copied()).end()
    };
    assert_eq!(run("job", &[("REDFENCE_LEAD", "a")]).stdout, "a\n");
    let others = [("REDFENCE_PERMITS", "2"), ("REDFENCE_SHARED", "1")];
    assert_eq!(run("--lead a job", &others).stdout, "a\n");
    run("job", &others).expect(2, "REDFENCE_SHARED cannot be used with REDFENCE_PERMITS");
    run("job", &[("REDFENCE_LEAD", "a:80\r")]).expect(2, "carriage return");
}

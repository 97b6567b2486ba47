//! `init`, `reconfigure` and `status --wait`.

use harness::{Nodes, eventually_blocking};
use nix::sys::signal::Signal;

use crate::driver::*;
use crate::terminal::Terminal;

fn members(nodes: &Nodes) -> Vec<String> {
    let status = redfence(nodes, "status --json --read-only").end().json();
    serde_json::from_value(status["views"][0]["nodes"].clone()).unwrap()
}

#[test]
fn blank_nodes_name_init_and_serve_at_once_after_it() {
    let nodes = Nodes::of(3);
    assert!(redfence(&nodes, "status").end().expect(69, "").stdout.contains("redfence init"));
    script(&nodes, "--wait 2s job", "true").end().expect(69, "redfence init");
    let said = redfence(&nodes, "init").end().expect(0, "");
    assert!(said.stdout.contains(&nodes[2].address()) && said.stderr.is_empty(), "{said:?}");

    let holder = script(&nodes, "--no-wait job", HOLD).ready();
    assert_eq!(redfence(&nodes, "init").end().expect(0, "").stdout, said.stdout);
    redfence(&nodes, "init --max-ttl 5s").end().expect(0, "reconfigure");
    script(&nodes, "--no-wait job", "true").end().expect(75, "busy");
    assert_eq!(holder.finish().expect(0, "").stderr, "");
}

#[test]
fn init_needs_every_new_node_and_names_the_missing_one() {
    let nodes = Nodes::of(3);
    nodes[1].kill();
    redfence(&nodes, "init").end().expect(69, &nodes[1].address());
}

#[test]
fn only_force_ends_the_quarantine_of_a_set() {
    let nodes = initialised(3);
    nodes[0].restart_empty();
    nodes[1].restart_empty();
    redfence(&nodes, "init").end().expect(0, "init --force");
    redfence(&nodes, "status").end().expect(69, "");
    assert_eq!(redfence(&nodes, "init --force").end().expect(0, "").stderr, "");
    assert_eq!(script(&nodes, "--no-wait job", "true").end().expect(0, "").stderr, "");
}

#[test]
fn reconfigure_replaces_a_node_under_a_hold_and_goes_on_after_an_interruption() {
    let nodes = Nodes::of(4);
    let (old, new) = (nodes.urls()[..3].join(","), nodes.urls()[1..].join(","));
    let nodes = init(nodes, &format!("--max-ttl 3s --nodes {old}"));
    let holder = script(&nodes, "--max-ttl 3s --kill-after 10ms job", HOLD).ready();
    let reconfigure = || redfence(&nodes, &format!("reconfigure --max-ttl 3s --to {new}")).start();

    let first = reconfigure();
    eventually_blocking("it waits", || first.stderr().contains("waiting"));
    first.signal(Signal::SIGINT);
    first.end().expect(130, &format!("adding {}", nodes[3].address()));
    let done = reconfigure().end().expect(0, &format!("removing {}", nodes[0].address()));
    assert!(done.stdout.contains(&nodes[3].address()), "{done:?}");

    let mut expected: Vec<_> = nodes[1..].iter().map(|node| node.address()).collect();
    expected.sort();
    assert_eq!(members(&nodes), expected);
    script(&nodes, &format!("--max-ttl 3s --nodes {new} --no-wait job"), "true")
        .end()
        .expect(75, "");
    holder.finish().expect(0, "");
    bare(&format!("reconfigure --nodes {new} --to {old}")).end().expect(2, &nodes[0].address());
}

#[test]
fn a_rolling_restart_under_a_long_hold_needs_only_status_wait() {
    let nodes = init(Nodes::start(), "--max-ttl 3s");
    let holder = script(&nodes, "--max-ttl 3s --kill-after 10ms job", HOLD).ready();
    for node in nodes.iter() {
        node.restart_empty();
        let gate = redfence(&nodes, "status --max-ttl 3s --wait 15s").end().expect(0, "");
        assert!(gate.stdout.matches("NODE").count() == 1 && gate.stderr.is_empty(), "{gate:?}");
    }
    script(&nodes, "--max-ttl 3s --no-wait job", "true").end().expect(75, "busy");
    assert_eq!(holder.finish().expect(0, "").stderr, "");
}

#[test]
fn status_wait_gives_up_with_one_table_and_says_once_what_no_wait_cures() {
    let nodes = initialised(3);
    let ended = redfence(&nodes, &format!("status --wait 2s --nodes {}", nodes[0].url())).end();
    assert_eq!(ended.expect(69, "1 of the 3 members").stderr.lines().count(), 1);
    nodes[0].kill();
    let ended = redfence(&nodes, "status --wait 1s").end().expect(1, "");
    assert!(ended.stdout.matches("failing").count() == 1 && ended.stderr.is_empty(), "{ended:?}");
}

#[test]
fn status_wait_shows_a_terminal_its_progress_on_one_line() {
    let nodes = init(Nodes::of(3), "--max-ttl 2s");
    let mut terminal = Terminal::open(&nodes);
    nodes[0].kill();
    terminal.types("$R status --max-ttl 2s --wait 20s\n").sees("is failing");
    nodes[0].restart_empty();
    let progress = terminal.read_until("NODE");
    assert!(progress.contains("is quarantined for") && !progress.contains('\n'), "{progress:?}");
    terminal.sees("all is well").exits_with(0);
}

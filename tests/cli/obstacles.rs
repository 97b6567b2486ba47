//! What `run` and `hold` do and say when more than a live holder is in their way.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use harness::{Node, Nodes, eventually_blocking};
use nix::sys::signal::Signal;

use crate::driver::*;

/// The manual's crontab line, with a job that says `ran`.
fn cron(nodes: &Nodes) -> Command {
    let line = include_str!("../../docs/cli.md").lines().find(|it| it.starts_with("0 3 * * *"));
    let (_, words) = line.unwrap().split_once(" /etc/redfence/nodes ").unwrap();
    let (words, _) = words.split_once(" -- ").unwrap();
    script(nodes, &format!("--max-ttl 3s --kill-after 10ms {words}"), "echo ran")
}

fn three_hosts_run_the_job_once_after(restart: impl Fn(&Node)) {
    let nodes = init(Nodes::of(3), "--max-ttl 3s");
    nodes.iter().for_each(restart);
    let hosts = [(); 3].map(|()| cron(&nodes).start()).map(|host| host.end().expect(0, ""));
    assert_eq!(hosts.iter().map(|it| it.stdout.as_str()).collect::<String>(), "ran\n");
    assert!(hosts.iter().any(|it| it.stderr.contains("quarantine")), "{hosts:#?}");
    assert!(hosts.iter().all(|it| it.stderr.lines().count() <= 1), "{hosts:#?}");
}

#[test]
fn cron_runs_once_after_all_nodes_restarted_empty() {
    three_hosts_run_the_job_once_after(Node::restart_empty);
}

#[test]
fn cron_runs_once_after_all_nodes_restarted_with_their_data() {
    three_hosts_run_the_job_once_after(|node| node.restart_from(&node.snapshot()));
}

#[test]
fn a_healthy_cron_run_is_silent_even_with_a_node_out() {
    let nodes = init(Nodes::of(3), "--max-ttl 3s");
    nodes[0].kill();
    let outputs = [(); 2].map(|()| cron(&nodes).end().expect(0, ""));
    assert_eq!(outputs.map(|it| it.stdout + &it.stderr), ["ran\n", ""]);
}

#[test]
fn no_wait_does_not_stay_for_a_quarantine_whose_end_would_not_help() {
    let (set, blank) = (initialised(3), Nodes::of(3));
    set[0].restart_empty();
    for node in [&set[1], &set[2], &blank[0]] {
        node.kill();
    }
    for nodes in [set, blank] {
        let ended = script(&nodes, "--no-wait job", "true").end().expect(69, "no quorum");
        assert_eq!(ended.stderr.lines().count(), 1, "{ended:?}");
    }
}

#[test]
fn no_wait_stays_for_the_lease_of_a_crashed_holder_and_says_so() {
    let nodes = initialised(3);
    script(&nodes, "--ttl 3s job", HOLD).ready().signal(Signal::SIGKILL);
    eventually_blocking("its keys expire", || nodes.iter().all(|it| it.get("job").is_none()));
    let ended = script(&nodes, "--no-wait job", "echo ran").end().expect(0, "stopped renewing");
    assert_eq!((&*ended.stdout, ended.stderr.lines().count()), ("ran\n", 1), "{ended:?}");
}

#[test]
fn a_key_that_never_expires_is_not_busy() {
    let nodes = init(Nodes::of(3), "--max-ttl 3s");
    for node in nodes.iter() {
        node.run(&["SET", "report", "theirs"]);
        node.run(&["HSET", "hash", "field", "theirs"]);
        node.run(&["SET", "lock", "theirs", "EX", "600"]);
    }
    assert_eq!(cron(&nodes).end().expect(2, "never expires").stderr.lines().count(), 1);
    let run = |words: &str| script(&nodes, &format!("--max-ttl 3s {words}"), "true");
    for words in
        ["--no-wait hash", "--no-wait --shared free report", "--wait 2s --permits 2 report"]
    {
        run(words).end().expect(2, "never expires");
    }
    run("--no-wait lock").end().expect(75, "another client's key");

    let waiter = run("report").start();
    eventually_blocking("it says so", || waiter.stderr().contains("never expires"));
    nodes.iter().for_each(|node| node.run(&["DEL", "report"]));
    assert_eq!(waiter.end().expect(0, "").stderr.lines().count(), 1);
}

#[test]
fn a_hopeless_wait_is_said_once_and_again_when_its_cause_changes() {
    let nodes = initialised(1);
    nodes[0].pause();
    let waiter = script(&nodes, "job", "true").start();
    eventually_blocking("it says so", || waiter.stderr().contains(&nodes[0].address()));
    nodes[0].kill();
    eventually_blocking("it says so", || waiter.stderr().contains("refused"));
    // Several attempts fail meanwhile.
    script(&nodes, "--wait 3s job", "true").end().expect(69, "refused");
    nodes[0].restart_empty();
    eventually_blocking("it says so", || waiter.stderr().contains("quarantine"));
    let said = waiter.stderr();
    assert_eq!(said.matches("refused").count(), 1, "{said}");
    redfence(&nodes, "init").end().expect(0, "");
    waiter.end().expect(0, "");
}

#[test]
fn a_release_that_did_not_happen_is_reported_once_and_keeps_the_exit_status() {
    let refuse = |node: &Node| node.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    for fault in [refuse, Node::kill, Node::pause] {
        let nodes = initialised(1);
        let run = script(&nodes, "a", &format!("{HOLD}; exit 7")).ready();
        let mut hold = redfence(&nodes, "hold b").start();
        hold.token();
        fault(&nodes[0]);
        for (ended, code) in [(run.finish(), 7), (hold.close(), 0)] {
            let ended = ended.expect(code, "may stay taken");
            assert_eq!(ended.stderr.lines().count(), 1, "{ended:?}");
        }
    }
}

#[test]
fn a_warning_to_a_full_stderr_delays_no_renewal() {
    let nodes = initialised(1);
    let (unread, stderr) = UnixStream::pair().unwrap();
    stderr.set_nonblocking(true).unwrap();
    while std::io::Write::write(&mut &stderr, &[0; 4096]).is_ok() {}
    stderr.set_nonblocking(false).unwrap();
    // It warns that its max_ttl is not the stored one.
    let mut command = script(&nodes, "--max-ttl 3s --kill-after 10ms job", "sleep 4; echo done");
    let mut run = harness::Child::spawn(command.stderr(OwnedFd::from(stderr)));
    assert_eq!(run.line().as_deref(), Some("done"));
    drop(unread);
    assert!(run.wait().success());
}

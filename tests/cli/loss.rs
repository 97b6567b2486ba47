//! The command never outlives the lock.

use harness::eventually_blocking;
use nix::sys::signal::Signal;

use crate::driver::*;

/// Prints its own id and those of a child, an orphan, and a child in a session of its own.
const FAMILY: &str = "sleep 60 & a=$!; b=$(sleep 60 >&2 & echo $!); \
    setsid sh -c \"echo $$ $a $b \\$\\$; exec sleep 60\" & wait";

fn deaf_family() -> String {
    format!("trap '' TERM; {FAMILY}")
}

#[test]
fn a_lost_lock_sends_term_to_the_command_and_its_children() {
    let nodes = initialised(3);
    let text = format!("trap 'wait; echo all ended; exit 0' TERM; {FAMILY}");
    let mut run = script(&nodes, "--ttl 6s job", &text).start();
    let pids = run.pids();
    redfence(&nodes, "unlock --force job").end().expect(0, "");
    assert_eq!(run.end().expect(76, "lost \"job\"").stdout, "all ended\n");
    assert!(pids.len() == 4 && !pids.into_iter().any(is_alive));
}

#[test]
fn what_ignores_term_is_killed() {
    let nodes = initialised(3);
    let orphaned = "setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 60' & wait";
    for text in [&deaf_family(), orphaned] {
        let mut run = script(&nodes, "--ttl 3s --kill-after 200ms job", text).start();
        let pids = run.pids();
        force_unlock(&nodes, "job");
        assert_eq!(run.child.wait().code(), Some(76));
        assert!(!pids.into_iter().any(is_alive));
    }
}

#[test]
fn a_full_stderr_does_not_put_off_kill() {
    let nodes = initialised(1);
    // Nobody reads the pipe. Left to the lease's deadline, the command would get to its last word.
    let (unread, stderr) = std::io::pipe().unwrap();
    let text = "trap 'sleep 3; echo survived; exit' TERM; \
        (trap '' TERM; exec cat /dev/zero >&2) & echo $$; wait";
    let mut command = script(&nodes, "--ttl 9s --kill-after 200ms job", text);
    let mut run = harness::Child::spawn(command.stderr(stderr));
    let shell = run.line().unwrap().parse().unwrap();
    force_unlock(&nodes, "job");
    eventually_blocking("the command is dead", || !is_alive(shell));
    drop(unread);
    assert_eq!(run.wait().code(), Some(76));
    assert_eq!(run.line(), None);
}

#[test]
fn a_foreseen_end_sends_term_while_the_lock_is_still_held() {
    let nodes = initialised(3);
    let port = nodes[0].port();
    let text = format!("trap 'redis-cli -p {port} exists job; exit 0' TERM; sleep 60 & wait");
    for (words, cause) in [("--fixed --ttl 3s", "fixed lease"), ("--max-hold 3s", "--max-hold")] {
        let ended = script(&nodes, &format!("{words} job"), &text).end();
        assert_eq!(ended.expect(76, cause).stdout, "1\n");
    }
}

#[test]
fn a_cut_off_command_is_dead_before_the_next_holder_starts() {
    let nodes = initialised(3);
    let route = nodes.route();
    let words = format!("--nodes {} --ttl 3s --kill-after 1h job", route.urls().join(","));
    let mut first = script(&nodes, &words, &deaf_family()).start();
    let pids = first.pids();
    (0..3).for_each(|node| route[node].cut());
    let client = redfence::blocking::Client::builder(nodes.urls()).build().unwrap();
    let _next = client.mutex("job").lock().unwrap();
    assert!(!pids.iter().copied().any(can_run));
    eventually_blocking("all are dead", || !pids.iter().copied().any(is_alive));
    first.end().expect(76, "not renewed");
}

#[test]
fn a_minority_of_dead_nodes_does_not_disturb_the_command() {
    let nodes = initialised(5);
    let run =
        script(&nodes, "--ttl 2s --kill-after 10ms job", "echo ready; read line; sleep 3").ready();
    eventually_blocking("all hold it", || nodes.iter().all(|node| node.get("job").is_some()));
    nodes[0].kill();
    nodes[1].pause();
    assert_eq!(run.finish().expect(0, "").stderr, "");
}

#[test]
fn killing_redfence_kills_the_command_and_its_children() {
    let nodes = initialised(3);
    // Many times, as the guardian races the kernel's clean-up of the dying redfence.
    for round in 0..20 {
        // The lease outlasts the test's patience, so it is not the deadline that ends them.
        let mut run = script(&nodes, &format!("--ttl 60s job{round}"), &deaf_family()).start();
        let pids = run.pids();
        assert!(pids.iter().copied().all(can_run));
        run.signal(Signal::SIGKILL);
        eventually_blocking("all are dead", || !pids.iter().copied().any(is_alive));
    }
}

#[test]
fn the_command_of_a_stopped_redfence_is_dead_before_the_next_holder_starts() {
    let nodes = initialised(3);
    // The drift allowance leaves room for a guardian that is scheduled late.
    let words = "--ttl 3s --drift 0.2 --kill-after 100ms job";
    let mut run = script(&nodes, words, &deaf_family()).start();
    let pids = run.pids();
    run.signal(Signal::SIGSTOP);
    let client = redfence::blocking::Client::builder(nodes.urls()).build().unwrap();
    let next = client.mutex("job").lock().unwrap();
    assert!(!pids.iter().copied().any(can_run));
    eventually_blocking("all are dead", || !pids.iter().copied().any(is_alive));
    run.signal(Signal::SIGCONT);
    run.end().expect(76, "lost");
    assert!(is_held(&nodes, "job"));
    next.release().unwrap();
}

#[test]
fn a_script_does_not_go_on_when_its_step_in_another_group_is_ended() {
    let nodes = initialised(1);
    let text = "timeout 60 sh -c 'echo ready; exec sleep 60'; echo next step";
    let run = script(&nodes, "--ttl 3s job", text).ready();
    force_unlock(&nodes, "job");
    assert_eq!(run.end().expect(76, "lost").stdout, "");
}

//! `run` as the first process of a PID namespace, as in a container.

use harness::{Nodes, eventually_blocking};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::driver::*;

/// Runs an entry point that does `before`, and then becomes `redfence run job -- sh -c SCRIPT`.
fn contained(nodes: &Nodes, flags: &str, before: &str, script: &str) -> Running {
    let mut unshare = clean("unshare");
    unshare.args(["--map-root-user", "--pid", "--kill-child"]).args(flags.split_whitespace());
    unshare.args(["sh", "-c", &format!(r#"{before} exec "$0" run job -- sh -c "$1""#)]);
    unshare.args([BINARY, script]).env("REDFENCE_NODES", nodes[0].url()).start()
}

fn first_process(unshare: &Running) -> u32 {
    eventually_blocking("it has forked", || !children(unshare.child.id()).is_empty());
    children(unshare.child.id())[0]
}

fn terminate(pid: u32) {
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM).unwrap();
}

#[test]
fn the_first_process_reaps_orphans() {
    let nodes = initialised(1);
    let text = "orphan=$(sleep 60 >&2 & echo $!); kill $orphan $INHERITED; \
        while [ -e /proc/$orphan -o -e /proc/$INHERITED ]; do sleep 0.02; done; exit 7";
    contained(&nodes, "--mount-proc", "sleep 60 & export INHERITED=$!;", text).end().expect(7, "");
}

#[test]
fn the_first_process_reaps_and_obeys_term_while_it_waits_for_the_lock() {
    let nodes = initialised(1);
    let _holder = script(&nodes, "job", HOLD).ready();
    let waiter = contained(&nodes, "--mount-proc", "sleep 60 &", "echo ran");
    eventually_blocking("it queues", || {
        redfence(&nodes, "inspect --json job").end().json()["nodes"][0]["waiters"] == 1
    });
    let first = first_process(&waiter);
    terminate(children(first)[0]);
    eventually_blocking("the orphan is reaped", || children(first).is_empty());
    terminate(first);
    assert_eq!(waiter.end().expect(143, "").stdout, "");
}

#[test]
fn the_first_process_passes_signals_on_and_releases() {
    let nodes = initialised(1);
    // Without a /proc of its own, the ids that it finds there are those of another namespace.
    for flags in ["--mount-proc", ""] {
        let text = "trap 'exit 9' TERM; echo ready; for i in $(seq 300); do sleep 0.1; done";
        let mut run = contained(&nodes, flags, "", text);
        run.child.expect("ready");
        terminate(first_process(&run));
        run.end().expect(9, "");
        assert!(!is_held(&nodes, "job"));
    }
}

#[test]
fn the_first_process_ends_what_the_command_left_before_it_releases() {
    let nodes = initialised(1);
    let text = format!(
        "trap 'exit 0' USR1; (trap 'redis-cli -p {} exists job; exit' TERM; kill -USR1 $$; \
        for i in $(seq 300); do sleep 0.1; done) & while sleep 0.02; do :; done",
        nodes[0].port()
    );
    let settings = "export REDFENCE_KILL_AFTER=10s REDFENCE_LEAVE_CHILDREN=1;";
    let ended = contained(&nodes, "--mount-proc", settings, &text).end();
    assert_eq!(ended.expect(0, "").stdout, "1\n");
}

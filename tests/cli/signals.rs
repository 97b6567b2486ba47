//! Signals sent to redfence.

use harness::eventually_blocking;
use nix::sys::signal::Signal::*;

use crate::driver::*;

#[test]
fn signals_are_passed_on_and_the_command_decides() {
    let nodes = initialised(3);
    let text = "for s in HUP INT QUIT TERM USR1 USR2 ALRM; do trap \"echo SIG$s\" $s; done; \
        echo $$; for i in 1 2 3 4 5 6 7 8; do read line && exit 5; done";
    let mut run = script(&nodes, "job", text).start();
    let shell = run.pids()[0];
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM] {
        wait_until_asleep(shell);
        run.signal(signal);
        assert_eq!(run.child.line().as_deref(), Some(signal.as_str()));
    }
    assert!(is_held(&nodes, "job"));
    run.finish().expect(5, "");
    assert!(!is_held(&nodes, "job"));
}

/// A shell puts off a trap whose signal comes just before it blocks in `read`.
fn wait_until_asleep(shell: u32) {
    eventually_blocking("the command sleeps", || {
        std::fs::read_to_string(format!("/proc/{shell}/stat")).unwrap().contains("(sh) S ")
    });
}

#[test]
fn the_lock_is_kept_until_the_children_of_a_terminated_command_have_ended() {
    let nodes = initialised(3);
    let text =
        "exec 3<&0; (trap '' TERM; echo ready; read line <&3; echo cleaned up) & echo $$ >&2; wait";
    let run = script(&nodes, "--kill-after 10s job", text).ready();
    eventually_blocking("it says who it is", || run.stderr().ends_with('\n'));
    let shell = run.stderr().trim().parse().unwrap();
    run.signal(SIGTERM);
    eventually_blocking("the shell is dead", || !is_alive(shell));
    script(&nodes, "--wait 2s job", "true").end().expect(75, "");
    assert_eq!(run.finish().expect(143, "").stdout, "cleaned up\n");
    assert!(!is_held(&nodes, "job"));
}

#[test]
fn a_signal_ends_a_wait_and_leaves_the_queue() {
    let nodes = initialised(1);
    let _holder = script(&nodes, "job", HOLD).ready();
    let waiters =
        || redfence(&nodes, "inspect --json job").end().json()["nodes"][0]["waiters"].clone();
    let waiter = script(&nodes, "job", "echo ran").start();
    eventually_blocking("it queues", || waiters() == 1);
    waiter.signal(SIGTERM);
    assert_eq!(waiter.end().expect(143, "").stdout, "");
    assert_eq!(waiters(), 0);
}

#[test]
fn a_script_interrupts_its_own_run_by_signalling_its_parent() {
    let nodes = initialised(1);
    let ended = script(&nodes, "job", "kill -TERM $PPID; sleep 5; echo went on").end();
    assert_eq!(ended.expect(143, "").stdout, "");
    assert!(!is_held(&nodes, "job"));
}

#[test]
fn a_signal_for_the_parent_or_the_group_arrives_once() {
    let nodes = initialised(1);
    for target in ["$PPID", "0"] {
        let text = format!(
            "trap 'echo got it; got=1' TERM; kill -TERM {target}; \
            i=0; until [ $got ] || [ $((i += 1)) = 50 ]; do sleep 0.1; done; sleep 0.3; exit 5"
        );
        assert_eq!(script(&nodes, "job", &text).end().expect(5, "").stdout, "got it\n");
    }
}

#[test]
fn nohup_still_protects_the_command() {
    let nodes = initialised(1);
    let mut nohup = clean("nohup");
    nohup.args([BINARY, "run", "--nodes", &nodes[0].url(), "job", "--", "sh", "-c"]);
    let run = nohup.arg(format!("kill -HUP $$; {HOLD}")).ready();
    run.signal(SIGHUP);
    run.finish().expect(0, "");
}

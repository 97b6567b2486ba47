//! The shell functions of the manual, run as they stand there.

use std::path::Path;
use std::process::Command;

use harness::{Nodes, eventually_blocking};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::driver::*;

const SHELLS: [&str; 2] = ["sh", "bash"];

/// Takes the lock with the script's arguments, prints the token, reads a line, and releases.
/// It exits with the status of `hold`, and says `interrupted` and goes on after Ctrl-C.
const WORKER: &str = r#"
set -eu
trap 'echo interrupted' INT
lock "$@" || exit
echo "$token"
until read -r line; do :; done
[ "$line" != fail ] || { echo declined >&2; exit 1; }
unlock
"#;

/// The manual's two code blocks: the definitions, and the example of their use.
fn blocks() -> [&'static str; 2] {
    let (_, section) = include_str!("../../docs/cli.md").split_once("### From a shell").unwrap();
    let mut blocks = section.split("```").skip(1).step_by(2);
    [(); 2].map(|()| blocks.next().unwrap().split_once('\n').unwrap().1)
}

fn command(shell: &str, nodes: &Nodes, main: &str) -> Command {
    let folder = Path::new(BINARY).parent().unwrap().display();
    let mut command = clean(shell);
    command.args(["-c", &format!("{}{main}", blocks()[0]), "worker"]);
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    command.env("REDFENCE_NODES", nodes.urls().join(","));
    command
}

fn start_worker(shell: &str, nodes: &Nodes, words: &str) -> Running {
    command(shell, nodes, WORKER).args(words.split(' ')).start()
}

#[test]
fn the_examples_run_with_growing_tokens() {
    let nodes = initialised(3);
    let tokens = SHELLS.map(|shell| {
        let ended = command(shell, &nodes, blocks()[1]).end().expect(0, "");
        assert!(ended.stderr.is_empty() && !is_held(&nodes, "order:42"), "{ended:?}");
        ended.stdout.trim_end().rsplit(' ').next().unwrap().parse::<u64>().unwrap()
    });
    assert!(tokens.is_sorted_by(|a, b| a < b));
}

#[test]
fn the_work_is_skipped_if_the_lock_is_busy() {
    let nodes = initialised(1);
    let _holder = script(&nodes, "job", HOLD).ready();
    for shell in SHELLS {
        for (words, code) in [("", 75), ("--busy-exit-code 0 ", 75), ("--ttl 1h ", 2)] {
            let ended = start_worker(shell, &nodes, &format!("{words}--no-wait job")).end();
            assert_eq!(ended.expect(code, "").stdout, "");
        }
    }
}

#[test]
fn the_lock_outlasts_ctrl_c_and_is_released_when_the_work_fails() {
    let nodes = initialised(1);
    for shell in SHELLS {
        let mut worker = start_worker(shell, &nodes, "--ttl 60s job");
        worker.token();
        killpg(Pid::from_raw(worker.child.id().cast_signed()), Signal::SIGINT).unwrap();
        script(&nodes, "--wait 2s job", "true").end().expect(75, "");
        assert_eq!(worker.finish().expect(0, "").stdout, "interrupted\n");

        let mut worker = start_worker(shell, &nodes, "--ttl 60s job");
        worker.token();
        worker.child.send("fail");
        eventually_blocking("it is free", || !is_held(&nodes, "job"));
        worker.end().expect(1, "declined");
    }
}

#[test]
fn a_killed_program_frees_its_lock_or_its_place_long_before_the_lease_ends() {
    let nodes = initialised(1);
    for shell in SHELLS {
        let mut worker = start_worker(shell, &nodes, "--ttl 60s job");
        worker.token();
        let waiter = start_worker(shell, &nodes, "--ttl 60s job");
        await_waiters(&nodes, "job", 1);
        let mut holds = Vec::new();
        // The waiter's `rm` may still run.
        eventually_blocking("each has only its hold", || {
            holds = [children(worker.child.id()), children(waiter.child.id())].concat();
            holds.len() == 2
        });
        waiter.signal(Signal::SIGKILL);
        await_waiters(&nodes, "job", 0);
        worker.signal(Signal::SIGKILL);
        eventually_blocking("both holds end", || !holds.iter().copied().any(is_alive));
        assert!(!is_held(&nodes, "job"));
    }
}

#[test]
fn a_loss_shows_at_the_end_of_the_work() {
    let nodes = initialised(1);
    let workers = SHELLS.map(|shell| {
        let mut worker = start_worker(shell, &nodes, &format!("--ttl 3s {shell}"));
        worker.token();
        force_unlock(&nodes, shell);
        worker
    });
    for worker in workers {
        eventually_blocking("hold says so", || worker.stderr().contains("lost"));
        worker.finish().expect(76, "");
    }
}

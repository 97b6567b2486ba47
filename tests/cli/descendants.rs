//! However a process detaches itself from the command, it does not outlive the lock.

use harness::{Nodes, eventually_blocking};
use nix::sys::signal::Signal::*;
use nix::sys::signal::{kill, killpg};
use nix::unistd::{Pid, getpgid};

use crate::driver::*;

/// Starts four orphans that ignore TERM, each outside the command's group. Each prints its id.
/// The script itself catches INT.
const DETACH: &str = r#"deaf='trap "" HUP TERM; echo $$; exec sleep 60'
    (setsid sh -c "$deaf" &)
    (env -i setsid --fork sh -c "$deaf")
    (timeout 60 sh -c "$deaf" &)
    bash -c 'set -m; sh -c "$0" &' "$deaf"
    trap 'exit 1' INT
    echo detached >&2"#;

/// Short steps, since a shell runs a trap only between two.
const IDLE: &str = "for i in $(seq 300); do sleep 0.1; done";

struct Detached {
    run: Running,
    orphans: Vec<u32>,
    guardian: Pid,
}

impl Detached {
    fn start(nodes: &Nodes, words: &str, then: &str) -> Self {
        let words = format!("--kill-after 100ms {words}");
        let mut run = script(nodes, &words, &format!("{DETACH}\n{then}")).start();
        let orphans: Vec<u32> = (0..4).flat_map(|_| run.pids()).collect();
        eventually_blocking("all are orphans", || run.stderr().ends_with('\n'));
        assert!(orphans.iter().copied().all(is_alive));
        let guardian = guardian_of(&run);
        Self { run, orphans, guardian }
    }

    /// Takes the lock as soon as it is free, and sees that no orphan runs by then.
    #[track_caller]
    fn ends_before_the_next_holder(&self, nodes: &Nodes, cause: impl FnOnce(&Self)) {
        let client = redfence::blocking::Client::builder(nodes.urls()).build().unwrap();
        cause(self);
        let next = client.mutex("job").lock().unwrap();
        assert!(!self.orphans.iter().copied().any(can_run));
        next.release().unwrap();
        eventually_blocking("all are dead", || !self.orphans.iter().copied().any(is_alive));
    }
}

fn guardian_of(run: &Running) -> Pid {
    let cmdline = |pid: &u32| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let is_guardian = |pid: &u32| String::from_utf8_lossy(&cmdline(pid)).contains("\0__guardian");
    Pid::from_raw(children(run.child.id()).into_iter().find(is_guardian).unwrap().cast_signed())
}

#[test]
fn an_interrupted_run_ends_detached_processes_before_it_releases() {
    let nodes = initialised(1);
    for (signal, code) in [(SIGHUP, 129), (SIGINT, 1), (SIGTERM, 143)] {
        let job = Detached::start(&nodes, "job", IDLE);
        job.ends_before_the_next_holder(&nodes, |job| job.run.signal(signal));
        job.run.end().expect(code, "");
    }
}

#[test]
fn ctrl_c_counts_as_an_interruption_though_the_command_catches_it() {
    let nodes = initialised(1);
    let job = Detached::start(&nodes, "job", IDLE);
    let mut family = children(job.guardian.as_raw().cast_unsigned()).into_iter();
    let is_script = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("detached")
    };
    let command = Pid::from_raw(family.find(is_script).unwrap().cast_signed());
    // A terminal signals the command's group, which redfence is not in.
    job.ends_before_the_next_holder(&nodes, |_| {
        killpg(getpgid(Some(command)).unwrap(), SIGINT).unwrap()
    });
    job.run.end().expect(1, "");
}

#[test]
fn detached_processes_get_term_before_kill() {
    let nodes = initialised(1);
    let text = "(setsid sh -c 'trap \"echo cleaned up; exit\" TERM; echo ready; \
        for i in $(seq 300); do sleep 0.1; done' &); read line";
    let run = script(&nodes, "--kill-after 10s job", text).ready();
    run.signal(SIGTERM);
    assert_eq!(run.end().expect(143, "").stdout, "cleaned up\n");
}

#[test]
fn a_lost_lock_ends_detached_processes() {
    let nodes = initialised(1);
    let mut job = Detached::start(&nodes, "--ttl 3s job", IDLE);
    force_unlock(&nodes, "job");
    assert_eq!(job.run.child.wait().code(), Some(76));
    assert!(!job.orphans.iter().copied().any(is_alive));
}

#[test]
fn a_killed_or_stopped_redfence_leaves_no_detached_process() {
    let nodes = initialised(1);
    for signal in [SIGKILL, SIGSTOP] {
        // The drift allowance leaves room for a guardian that is scheduled late.
        let job = Detached::start(&nodes, "--ttl 3s --drift 0.2 job", IDLE);
        job.ends_before_the_next_holder(&nodes, |job| job.run.signal(signal));
    }
}

#[test]
fn the_death_of_the_guardian_ends_the_command_and_frees_the_lock() {
    let nodes = initialised(1);
    let job = Detached::start(&nodes, "--ttl 60s job", IDLE);
    kill(job.guardian, SIGKILL).unwrap();
    eventually_blocking("the lock is free", || !is_held(&nodes, "job"));
    assert!(!job.orphans.iter().copied().any(is_alive));
    job.run.end().expect(137, "guardian");
}

#[test]
fn a_stopped_guardian_is_continued() {
    let nodes = initialised(1);
    let run = script(&nodes, "job", HOLD).ready();
    let guardian = guardian_of(&run);
    kill(guardian, SIGSTOP).unwrap();
    eventually_blocking("it runs again", || can_run(guardian.as_raw().cast_unsigned()));
    run.finish().expect(0, "");
}

#[test]
fn the_command_dies_even_if_redfence_and_its_guardian_are_killed_together() {
    let nodes = initialised(1);
    let mut run = script(&nodes, "job", "trap '' HUP; echo $$; exec sleep 60").start();
    let command = run.pids()[0];
    let guardian = guardian_of(&run);
    run.signal(SIGSTOP);
    kill(guardian, SIGKILL).unwrap();
    run.signal(SIGKILL);
    eventually_blocking("the command is dead", || !is_alive(command));
}

#[test]
fn no_name_or_pattern_that_finds_redfence_finds_its_guardian() {
    let nodes = initialised(1);
    let run = script(&nodes, "nightly", HOLD).ready();
    for file in ["comm", "cmdline"] {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", guardian_of(&run))).unwrap();
        assert!(text.starts_with("lock-guardian"), "{text:?}");
        assert!(!["redfence", "nightly", "ready"].iter().any(|it| text.contains(it)), "{text:?}");
    }
}

#[test]
fn a_process_that_keeps_changing_its_id_is_caught() {
    let nodes = initialised(1);
    let text = r#"setsid --fork bash -c 'trap "" TERM; echo ready
        hop() { if ((SECONDS < 15)); then hop & else echo escaped; fi; }; hop'; read line"#;
    for (name, signal, code) in [("a", SIGTERM, 143), ("b", SIGKILL, -1)] {
        let run = script(&nodes, &format!("--kill-after 10ms {name}"), text).ready();
        run.signal(signal);
        assert_eq!(run.end().expect(code, "").stdout, "");
    }
}

#[test]
fn a_child_that_redfence_inherited_is_not_the_commands() {
    let nodes = initialised(1);
    let mut shell = clean("sh");
    shell.args(["-c", r#"sleep 60 >&- & echo $!; exec "$0" run job -- sh -c "$1""#, BINARY, HOLD]);
    let mut run = shell.env("REDFENCE_NODES", nodes[0].url()).start();
    let bystander = run.pids()[0];
    run.child.expect("ready");
    kill(guardian_of(&run), SIGKILL).unwrap();
    eventually_blocking("the lock is free", || !is_held(&nodes, "job"));
    assert!(can_run(bystander));
}

#[test]
fn the_lock_is_kept_until_the_last_child_ends_and_stderr_says_why() {
    let nodes = initialised(1);
    let text = "exec 3<&0; (setsid sh -c 'read line <&3; echo done' &); echo $$; exit 5";
    let mut run = script(&nodes, "job", text).start();
    let command = run.pids()[0];
    eventually_blocking("the command has ended", || !is_alive(command));
    script(&nodes, "--wait 2s job", "true").end().expect(75, "");
    assert_eq!(run.finish().expect(5, "--leave-children").stdout, "done\n");
    assert!(!is_held(&nodes, "job"));
}

#[test]
fn children_that_keep_the_lock_end_with_it() {
    let nodes = initialised(1);
    let job = Detached::start(&nodes, "job", "exit 0");
    job.ends_before_the_next_holder(&nodes, |job| job.run.signal(SIGTERM));
    let job = Detached::start(&nodes, "--hold-for-children --max-hold 3s job", "exit 0");
    job.ends_before_the_next_holder(&nodes, |_| ());
    job.run.end().expect(76, "--max-hold");
}

#[test]
fn a_plain_background_job_holds_the_lock_unless_it_is_left() {
    let nodes = initialised(1);
    let text = "exec 3<&0; sh -c 'read line <&3' & echo $!";
    let start = |words: &str, leave: &str| {
        script(&nodes, words, text).env("REDFENCE_LEAVE_CHILDREN", leave).start()
    };
    let mut run = start("job", "");
    let child = format!("pid {}", run.pids()[0]);
    eventually_blocking("it names the child", || run.stderr().contains(&child));
    assert!(is_held(&nodes, "job"));
    run.finish().expect(0, "");

    let mut run = start("--hold-for-children job", "1");
    run.pids();
    script(&nodes, "--wait 2s job", "true").end().expect(75, "");
    assert_eq!(run.finish().expect(0, "").stderr, "");

    for (words, variable) in [("--leave-children job", ""), ("job", "1")] {
        let mut run = start(words, variable);
        let child = run.pids()[0];
        eventually_blocking("redfence has ended", || !is_alive(run.child.id()));
        assert!(is_alive(child) && !is_held(&nodes, "job"));
        assert_eq!(run.finish().expect(0, "").stderr, "");
    }
    start("--leave-children --hold-for-children job", "").end().expect(2, "cannot be used with");
}

//! `run` while the lock holds.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;

use harness::{Nodes, Spec, eventually_blocking};

use crate::driver::*;

#[test]
fn the_status_and_output_are_the_commands_own() {
    let nodes = initialised(3);
    for (text, code) in [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137), ("kill -35 $$", 163)] {
        let ended = script(&nodes, "job", &format!("echo out; echo err >&2; {text}")).end();
        assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (code, "out\n", "err\n"));
        assert!(!is_held(&nodes, "job"));
    }
}

#[test]
fn a_command_that_cannot_start_gives_126_or_127_and_frees_the_lock() {
    let nodes = initialised(3);
    redfence(&nodes, "run job -- no-such-program").end().expect(127, "no-such-program");
    redfence(&nodes, "run --no-wait job -- /dev/null").end().expect(126, "/dev/null");
    assert!(!is_held(&nodes, "job"));
}

#[test]
fn tokens_grow_from_run_to_run() {
    let nodes = initialised(3);
    let token = || script(&nodes, "job", "echo $REDFENCE_TOKEN").end().stdout.trim().parse::<u64>();
    assert!(token().unwrap() < token().unwrap());
}

#[test]
fn a_busy_lock_gives_75_or_is_waited_for() {
    let nodes = initialised(3);
    let holder = script(&nodes, "job", HOLD).ready();
    for wait in ["--no-wait", "--wait 0s", "--wait 2s"] {
        let ended = script(&nodes, &format!("{wait} job"), "echo ran").end().expect(75, "\"job\"");
        assert_eq!(ended.stdout, "");
    }
    let waiter = script(&nodes, "job", "echo ran").start();
    await_waiters(&nodes, "job", 1);
    holder.finish().expect(0, "");
    let ended = waiter.end();
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (0, "ran\n", ""));
}

#[test]
fn a_busy_lock_is_reported_with_what_is_in_the_way() {
    let nodes = initialised(1);
    let holder = script(&nodes, "job", HOLD).ready();
    // The look at the holder is brief, and a loaded machine may miss it.
    let says = |words: &str, text: &str| {
        eventually_blocking(text, || {
            script(&nodes, words, "true").end().expect(75, "busy").stderr.contains(text)
        });
    };
    says("--no-wait free job", &format!("pid {}", holder.child.id()));
    let _others = ["--shared read", "--permits 1 pool"].map(|it| script(&nodes, it, HOLD).ready());
    says("--no-wait read", "for reading");
    says("--no-wait --permits 1 pool", "with 1 permit");
}

#[test]
fn a_programs_wait_for_a_foreign_key_says_whether_it_will_ever_end() {
    let nodes = initialised(1);
    let client = redfence::blocking::Client::builder(nodes.urls()).build().unwrap();
    let _guard = client.mutex("ours").lock().unwrap();
    nodes[0].run(&["SET", "lock", "theirs", "EX", "60"]);
    nodes[0].run(&["SET", "config", "theirs"]);
    let ask = |name: &str| {
        let wait = std::time::Duration::from_secs(2);
        let text = client.mutex(name).lock_timeout(wait).unwrap_err().to_string();
        ["held by", "did not write", "never expires"].map(|words| text.contains(words))
    };
    let said = std::thread::scope(|scope| {
        let waits = ["ours", "lock", "config"].map(|name| scope.spawn(move || ask(name)));
        waits.map(|wait| wait.join().unwrap())
    });
    assert_eq!(said, [[true, false, false], [false, true, false], [false, true, true]]);
}

#[test]
fn the_busy_exit_code_stands_for_a_busy_lock_and_nothing_else() {
    let nodes = initialised(1);
    let _holder = script(&nodes, "job", HOLD).ready();
    for wait in ["--no-wait", "--wait 2s"] {
        let run = |code| script(&nodes, &format!("{wait} --busy-exit-code {code} job"), "echo ran");
        run(9).end().expect(9, "\"job\"");
        let skipped = run(0).end().expect(0, "");
        assert_eq!(skipped.stdout + &skipped.stderr, "");
    }
    let other =
        |text| script(&nodes, "--no-wait other", text).env("REDFENCE_BUSY_EXIT_CODE", "0").end();
    other("exit 75").expect(75, "");
    nodes[0].kill();
    other("true").expect(69, "no quorum");
}

#[test]
fn no_quorum_gives_69_and_names_the_nodes() {
    let nodes = initialised(3);
    nodes[0].kill();
    nodes[1].pause();
    for words in [
        "run --no-wait job -- true",
        "run --wait 2s job -- true",
        "inspect job",
        "unlock --force job",
    ] {
        let ended = redfence(&nodes, words).end();
        ended.expect(69, &nodes[0].address()).expect(69, &nodes[1].address());
    }
}

#[test]
fn a_wrong_password_gives_2_without_waiting_and_is_not_printed() {
    let nodes = Nodes::with([Spec::new().args(["--requirepass", "a,b"]).login("default", "a,b")]);
    let run = |password: &str| {
        let url = format!("redis://:{password}@{}", nodes[0].address());
        bare(&format!("run --nodes {url} job -- true")).end()
    };
    assert!(!run("hunter2").expect(2, &nodes[0].address()).stderr.contains("hunter2"));
    bare(&format!("init --nodes redis://:a%2Cb@{}", nodes[0].address())).end().expect(0, "");
    run("a%2Cb").expect(0, "");
}

#[test]
fn the_lock_is_renewed_for_as_long_as_the_command_runs() {
    let nodes = init(Nodes::of(3), "--max-ttl 2s");
    let words = "--max-ttl 2s --kill-after 10ms job";
    let holder = script(&nodes, words, &format!("sleep 5; {HOLD}")).ready();
    assert!(is_held(&nodes, "job"));
    assert_eq!(holder.finish().expect(0, "").stderr, "");
}

#[test]
fn readers_share_and_several_names_are_all_held() {
    let nodes = init(initialised(3), "--prefix p:");
    let _reader = script(&nodes, "--shared a", HOLD).ready();
    script(&nodes, "--shared --no-wait a b", "true").end().expect(0, "");
    script(&nodes, "--no-wait a b", "true").end().expect(75, "busy");
    let _both = script(&nodes, "--prefix p: b c", HOLD).ready();
    assert!(is_held(&nodes, "p:b") && is_held(&nodes, "p:c") && !is_held(&nodes, "b"));
}

#[test]
fn bytes_pass_through_pipes_and_arguments_unchanged() {
    let nodes = initialised(3);
    let input: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let mut cat = redfence(&nodes, "run job -- cat");
    let mut cat = cat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdin, bytes) = (cat.stdin.take().unwrap(), input.clone());
    std::thread::spawn(move || stdin.write_all(&bytes));
    assert!(cat.wait_with_output().unwrap().stdout == input);

    let word = b"$(date) --ttl \xff";
    let mut printf = redfence(&nodes, "run job -- printf %s");
    assert_eq!(printf.arg(std::ffi::OsStr::from_bytes(word)).output().unwrap().stdout, word);
}

#[test]
fn a_closed_pipe_ends_the_command_and_is_no_fault_of_redfence() {
    let nodes = initialised(3);
    let closed = || std::io::pipe().unwrap().1;
    let code = |command: &mut std::process::Command| command.status().unwrap().code();
    assert_eq!(code(redfence(&nodes, "run job -- yes").stdout(closed())), Some(141));
    assert_eq!(code(redfence(&nodes, "run job -- no-such-program").stderr(closed())), Some(127));
    assert_eq!(code(redfence(&nodes, "status").stdout(closed())), Some(0));
    assert!(!is_held(&nodes, "job"));
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_eq!(code(redfence(&nodes, "status").stdout(full).stderr(Stdio::null())), Some(71));
}

#[test]
fn leave_children_lets_what_a_successful_command_started_run_on() {
    let nodes = initialised(3);
    let (input, mut keys) = std::io::pipe().unwrap();
    let mut run =
        script(&nodes, "--leave-children job", "exec 3<&0; (read line <&3; echo survived) &");
    let mut run = run.stdin(input).stdout(Stdio::piped()).spawn().unwrap();
    assert!(run.wait().unwrap().success());
    keys.write_all(b"\n").unwrap();
    assert_eq!(run.wait_with_output().unwrap().stdout, b"survived\n");
}

#[test]
fn a_script_with_no_interpreter_line_is_run_by_sh() {
    let (nodes, folder) = (initialised(1), tempfile::tempdir().unwrap());
    // Not written here, as a process that another test forks meanwhile would keep the file busy.
    let write = r#"echo 'echo "got $1"; exit 4' >report; chmod +x report"#;
    clean("sh").args(["-c", write]).current_dir(&folder).end().expect(0, "");
    for program in ["./report", "report"] {
        let mut run = redfence(&nodes, &format!("run job -- {program}"));
        let ended = run.arg("a b").env("PATH", folder.path()).current_dir(&folder).end();
        assert_eq!(ended.expect(4, "").stdout, "got a b\n");
    }
}

#[test]
fn the_command_inherits_open_descriptors_and_no_others() {
    let nodes = initialised(1);
    let list = |before: &str| {
        let text = format!("{before} sh -c 'ls /proc/$$/fd; grep SigBlk /proc/self/status' 7<&0");
        clean("sh").args(["-c", &text, BINARY]).env("REDFENCE_NODES", nodes[0].url()).end().stdout
    };
    let plain = list("");
    assert!(plain.contains("7\n"), "{plain}");
    assert_eq!(list(r#""$0" run job --"#), plain);
}

#[test]
fn a_run_that_waits_for_its_own_ancestor_says_so() {
    let nodes = init(initialised(1), "--prefix p:");
    let inner = format!("env -i {BINARY} run --nodes {}", nodes[0].url());
    let text = format!("{inner} --prefix p: job -- true");
    let run = script(&nodes, "--prefix p: a job", &text).start();
    eventually_blocking("it says so", || run.stderr().ends_with('\n'));
    let said = run.stderr();
    assert!(said.contains(&format!("ancestor (process {})", run.child.id())), "{said}");
    assert!(said.contains("\"job\"") && said.lines().count() == 1, "{said}");

    // A wait includes connecting, so a short one can end with no answer from a loaded machine.
    for wait in ["--no-wait", "--wait 2s"] {
        let ended = script(&nodes, "x", &format!("{inner} {wait} x -- true")).end();
        let said = ended.expect(75, "busy").stderr;
        assert!(said.lines().last().unwrap().contains("ancestor"), "{said}");
    }
    // The ancestor holds another lock, and a stranger this one.
    let text = format!("{inner} --wait 2s --prefix p: job -- true");
    assert!(!script(&nodes, "job", &text).end().expect(75, "job").stderr.contains("ancestor"));
}

#[test]
fn the_drift_allowance_shortens_the_time_that_a_command_gets() {
    let nodes = initialised(1);
    let run = |words: &str| script(&nodes, &format!("--fixed --ttl 60s {words} job"), "sleep 60");
    run("--drift 0.95 --kill-after 1s").end().expect(76, "fixed lease");
    run("").env("REDFENCE_DRIFT", "0.99").end().expect(69, "too late");
    for factor in ["1", "10", "-0.1", "NaN", "10%", "0,1"] {
        run(&format!("--drift={factor}")).end().expect(2, "0.1 for 10%");
    }
}

//! `hold`, as the program at the other end of its pipes sees it.

use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use harness::{Nodes, eventually_blocking};
use nix::sys::signal::Signal;

use crate::driver::*;

/// A `hold` that has printed its token.
fn holding(nodes: &Nodes, words: &str) -> Running {
    let mut hold = redfence(nodes, &format!("hold {words}")).start();
    hold.token();
    hold
}

#[test]
fn it_prints_the_token_and_holds_until_stdin_ends() {
    let nodes = initialised(3);
    let mut first = redfence(&nodes, "hold a b").start();
    let token = first.token();
    first.child.send("what is written to it does not matter");
    let mut second = redfence(&nodes, "hold --json b").start();
    await_waiters(&nodes, "b", 1);
    assert!(is_held(&nodes, "a") && second.child.try_line().is_none());

    let ended = first.close().expect(0, "");
    assert_eq!(ended.stdout + &ended.stderr, "");
    assert!(!is_held(&nodes, "a"));
    let grant: serde_json::Value = serde_json::from_str(&second.child.line().unwrap()).unwrap();
    assert!(grant["token"].as_u64().unwrap() > token);
}

#[test]
fn a_lock_that_is_not_taken_gives_the_statuses_of_run_and_no_token() {
    let nodes = initialised(1);
    let _reader = holding(&nodes, "--shared job");
    holding(&nodes, "--shared --no-wait job").close().expect(0, "");
    let refused = |words: &str, code, cause| {
        assert_eq!(redfence(&nodes, words).end().expect(code, cause).stdout, "");
    };
    refused("hold --no-wait job", 75, "busy");
    refused("hold --wait 2s --busy-exit-code 3 job", 3, "busy");
    refused("hold --ttl 1h job", 2, "max");
    nodes[0].kill();
    refused("hold --no-wait job", 69, &nodes[0].address());
}

#[test]
fn the_end_of_stdin_calls_off_the_wait() {
    let nodes = initialised(3);
    let holder = holding(&nodes, "job");
    let waiter = redfence(&nodes, "hold job").start();
    await_waiters(&nodes, "job", 1);
    assert_eq!(waiter.close().expect(75, "stdin has ended").stdout, "");
    await_waiters(&nodes, "job", 0);
    holder.close().expect(0, "");

    // Many times, since the end of stdin races the first attempt.
    for _ in 0..20 {
        let ended = redfence(&nodes, "hold job").start().close().expect(0, "");
        ended.stdout.trim_end().parse::<u64>().unwrap();
    }
}

#[test]
fn a_lost_lock_gives_76_with_stdin_still_open() {
    let nodes = initialised(3);
    let hold = holding(&nodes, "--ttl 3s job");
    redfence(&nodes, "unlock --force job").end().expect(0, "");
    assert_eq!(hold.end().expect(76, "lost \"job\"").stdout, "");
}

#[test]
fn a_foreseen_end_gives_76_before_the_next_holder_starts() {
    let nodes = initialised(3);
    let client = redfence::blocking::Client::builder(nodes.urls()).build().unwrap();
    let route = nodes.route();
    let routed = format!("--nodes {}", route.urls().join(","));
    let cases = [("--fixed", "fixed"), ("--max-hold 3s", "--max-hold"), (&routed, "renewed")];
    // The drift allowance leaves room for a `hold` that is scheduled late.
    let start = |words, cause| holding(&nodes, &format!("--ttl 3s --drift 0.2 {words} job{cause}"));
    let holds = cases.map(|(words, cause)| (start(words, cause), cause));
    (0..3).for_each(|node| route[node].cut());
    for (mut hold, cause) in holds {
        let _next = client.mutex(format!("job{cause}")).lock().unwrap();
        assert!(hold.child.try_wait().is_some(), "{cause}");
        hold.end().expect(76, cause);
    }
}

#[test]
fn a_full_stderr_does_not_keep_back_the_news_of_a_loss() {
    let nodes = initialised(1);
    let (_unread, stderr) = UnixStream::pair().unwrap();
    stderr.set_nonblocking(true).unwrap();
    while std::io::Write::write(&mut &stderr, &[0; 4096]).is_ok() {}
    stderr.set_nonblocking(false).unwrap();
    let mut command = redfence(&nodes, "hold --ttl 3s job");
    let mut hold = harness::Child::spawn(command.stderr(OwnedFd::from(stderr)));
    hold.line().unwrap();
    force_unlock(&nodes, "job");
    assert_eq!(hold.wait().code(), Some(76));
}

#[test]
fn a_signal_releases_unless_the_parent_ignored_it() {
    let nodes = initialised(1);
    let hold = holding(&nodes, "job");
    let waiter = redfence(&nodes, "hold job").start();
    await_waiters(&nodes, "job", 1);
    waiter.signal(Signal::SIGHUP);
    assert_eq!(waiter.end().expect(129, "").stdout, "");
    hold.signal(Signal::SIGTSTP);
    eventually_blocking("it refuses", || hold.stderr().contains("not suspended"));
    hold.signal(Signal::SIGTERM);
    hold.end().expect(143, "");
    assert!(!is_held(&nodes, "job"));

    let mut shell = clean("sh");
    shell.args(["-c", r#"trap '' TERM; exec "$0" hold job"#, BINARY]);
    let mut deaf = shell.env("REDFENCE_NODES", nodes[0].url()).start();
    deaf.token();
    deaf.signal(Signal::SIGTERM);
    deaf.signal(Signal::SIGALRM);
    deaf.end().expect(142, "");
}

#[test]
fn a_token_that_cannot_be_delivered_releases_the_lock() {
    let nodes = initialised(1);
    let full = std::fs::File::create("/dev/full").unwrap();
    let closed = std::io::pipe().unwrap().1;
    for stdout in [Stdio::from(closed), Stdio::from(full)] {
        let (stdin, _open) = std::io::pipe().unwrap();
        let mut hold = redfence(&nodes, "hold job");
        let mut hold = hold.stdin(stdin).stdout(stdout).stderr(Stdio::null()).spawn().unwrap();
        eventually_blocking("it exits", || hold.try_wait().unwrap().is_some());
        assert_eq!(hold.wait().unwrap().code(), Some(71));
        assert!(!is_held(&nodes, "job"));
    }
}

#[test]
fn a_stdin_that_does_not_block_has_not_ended() {
    let nodes = initialised(1);
    let (ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let mut hold = redfence(&nodes, "hold --ttl 3s job");
    let mut hold = hold.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(hold.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(300) {
        assert!(is_held(&nodes, "job"));
    }
    drop(ours);
    assert!(hold.wait().unwrap().success());
}

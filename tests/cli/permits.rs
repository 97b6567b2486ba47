//! `--permits`: at most so many commands at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use harness::eventually_blocking;
use nix::sys::signal::Signal;

use crate::driver::*;
use crate::restricted::Restricted;

const WORK: &str = "echo $REDFENCE_PERMIT $REDFENCE_TOKEN; read line";

/// Ends one command at a time, and expects one waiter to take over exactly its permit.
fn three_of_twelve_run_at_once(site: &Restricted, up: usize) {
    let mut waiting: Vec<_> =
        (0..12).map(|_| site.script("--permits 3 job", WORK).start()).collect();
    let (mut running, mut tokens) = (BTreeMap::new(), [0; 3]);
    for ended in 0..12 {
        let expected = 3.min(12 - ended);
        let mut admit = |running: &mut BTreeMap<usize, Running>| {
            for mut run in std::mem::take(&mut waiting) {
                let Some(line) = run.child.try_line() else {
                    waiting.push(run);
                    continue;
                };
                let (permit, token) = line.split_once(' ').unwrap();
                let (permit, token): (usize, u64) =
                    (permit.parse().unwrap(), token.parse().unwrap());
                assert!(token > std::mem::replace(&mut tokens[permit], token));
                assert!(running.insert(permit, run).is_none(), "permit {permit} has two holders");
            }
        };
        eventually_blocking("every permit is in use", || {
            admit(&mut running);
            running.len() == expected
        });
        if ended == 0 {
            // All the others have asked by now, and been refused.
            site.await_waiters("job", 9);
            admit(&mut running);
        }
        let permit = *running.keys().nth(ended % expected).unwrap();
        assert_eq!(running.remove(&permit).unwrap().finish().expect(0, "").stderr, "");
    }
    await_no_key(site, up);
    site.assert_nothing_was_denied();
}

fn await_no_key(site: &Restricted, up: usize) {
    eventually_blocking("only the nodes' markers are left", || {
        site.nodes.iter().take(up).all(|node| node.lock_keys() == ["shop:redfence:node"])
    });
}

#[test]
fn three_of_twelve_run_at_once_on_five_nodes() {
    three_of_twelve_run_at_once(&Restricted::initialised(5), 5);
}

#[test]
fn three_of_twelve_run_at_once_with_two_of_five_nodes_down() {
    let site = Restricted::initialised(5);
    site.nodes[3].kill();
    site.nodes[4].kill();
    three_of_twelve_run_at_once(&site, 3);
}

#[test]
fn a_killed_holders_permit_is_back_within_its_lease() {
    let site = Restricted::initialised(3);
    let permit = |run: &mut Running| run.child.line().unwrap()[..1].to_owned();
    let mut living = site.script("--permits 2 job", WORK).start();
    let mut doomed = site.script("--permits 2 --ttl 3s job", WORK).start();
    let (kept, freed) = (permit(&mut living), permit(&mut doomed));
    let mut waiter = site.script("--permits 2 job", WORK).start();
    site.await_waiters("job", 1);
    doomed.signal(Signal::SIGKILL);
    let killed = Instant::now();
    assert!(permit(&mut waiter) == freed && freed != kept);
    // The lease, and time for a loaded machine to start a command. The other holder's is 30 s.
    assert!(killed.elapsed() < Duration::from_secs(3 + 3), "{:?}", killed.elapsed());
    living.finish().expect(0, "");
    waiter.finish().expect(0, "");
    await_no_key(&site, 3);
    site.assert_nothing_was_denied();
}

#[test]
fn hold_tells_its_permit_only_in_json() {
    let nodes = initialised(1);
    let grant =
        |words: &str| redfence(&nodes, &format!("hold {words}")).start().close().expect(0, "");
    assert_eq!(grant("--json --permits 1 job").json()["permit"], 0);
    assert!(grant("--json job").json()["permit"].is_null());
    grant("--permits 2 job").stdout.trim_end().parse::<u64>().unwrap();
}

#[test]
fn a_nested_run_gets_its_own_permit_or_none_and_is_told_of_its_ancestors() {
    let nodes = initialised(1);
    let nested = |outer: &str, inner: &str| {
        let text =
            format!("{BINARY} run --no-wait {inner} -- sh -c 'echo ${{REDFENCE_PERMIT-none}}'");
        script(&nodes, outer, &text).end()
    };
    assert_eq!(nested("--permits 2 job", "other").expect(0, "").stdout, "none\n");
    assert_eq!(nested("--permits 2 job", "--permits 2 job").expect(0, "").stderr, "");
    nested("--permits 1 job", "--permits 1 job").expect(75, "holds one of the permits of \"job\"");
    nested("--permits 2 job", "job").expect(75, "holds one of the permits of \"job\"");
    nested("job", "--permits 2 job").expect(75, "holds \"job\"");
}

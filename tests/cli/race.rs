//! Ten machines' cron jobs fire at once.

use harness::{Nodes, PATIENCE};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;

use crate::driver::*;

/// The winner holds the lock until the nine others have given up, so that none can win after it.
fn one_of_ten_wins_every_round(nodes: &Nodes) {
    for round in 0..100 {
        let (output, writer) = std::io::pipe().unwrap();
        let contend = r#"read go; "$0" run --no-wait job -- sh -c 'echo ran; read end; true'; echo "exit $?""#;
        let mut shells: Vec<_> = (0..10)
            .map(|_| {
                let mut shell = clean("sh");
                shell.args(["-c", contend, BINARY]).env("REDFENCE_NODES", nodes.urls().join(","));
                shell.env("REDFENCE_NODE_TIMEOUT", "10s");
                shell.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap());
                shell.stderr(Stdio::null()).spawn().unwrap()
            })
            .collect();
        drop(writer);
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || BufReader::new(output).lines().try_for_each(|l| sender.send(l)));
        let next = || lines.recv_timeout(PATIENCE).unwrap().unwrap();

        for shell in &mut shells {
            shell.stdin.as_mut().unwrap().write_all(b"go\n").unwrap();
        }
        let mut said: Vec<String> = (0..10).map(|_| next()).collect();
        said.sort();
        assert_eq!(said, [&["exit 75"; 9][..], &["ran"]].concat(), "round {round}");
        shells.iter_mut().for_each(|shell| drop(shell.stdin.take()));
        assert_eq!(next(), "exit 0", "round {round}");
        shells.into_iter().for_each(|mut shell| assert!(shell.wait().unwrap().success()));
    }
}

#[test]
fn exactly_one_of_ten_runs_on_five_nodes() {
    one_of_ten_wins_every_round(&initialised(5));
}

#[test]
fn exactly_one_of_ten_runs_with_a_node_down() {
    let nodes = initialised(5);
    nodes[2].kill();
    one_of_ten_wins_every_round(&nodes);
}

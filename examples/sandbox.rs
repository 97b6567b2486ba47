//! Runs a command beside five throwaway nodes and a PostgreSQL, which it finds in `REDFENCE_NODES`
//! and `DATABASE_URL`. This is what `./dev example NAME` starts.

use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::Duration;

use harness::{Child, Nodes, PATIENCE, Postgres};
use redfence::Client;
use tokio::signal::unix::{SignalKind, signal};

/// Each prefix is a set of its own on the nodes. These are none, the examples' and the order service's.
const PREFIXES: [&str; 3] = ["", "example:", "shop:"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut words = std::env::args_os().skip(1);
    let mut command = Command::new(words.next().ok_or("usage: sandbox COMMAND [ARG...]")?);
    let (nodes, db) = (Nodes::start(), Postgres::try_start()?);
    let urls = nodes.urls().join(",");
    // These nodes are new, so they cannot have forgotten a lock and need not wait.
    for prefix in PREFIXES {
        Client::builder([&urls]).key_prefix(prefix).node_timeout(PATIENCE).build()?.init().await?;
    }
    eprintln!("REDFENCE_NODES={urls}");
    command.args(words).env("REDFENCE_NODES", urls).env("DATABASE_URL", db.url());

    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut child = Child::spawn(&mut command);
    // The servers outlast the command, so that it can shut down in good order.
    let status = loop {
        while let Some(line) = child.try_line() {
            println!("{line}");
        }
        if let Some(status) = child.try_wait() {
            break status;
        }
        tokio::select! {
            _ = term.recv() => child.terminate(),
            _ = interrupt.recv() => child.terminate(),
            () = tokio::time::sleep(Duration::from_millis(50)) => {}
        }
    };
    while let Some(line) = child.line() {
        println!("{line}");
    }
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

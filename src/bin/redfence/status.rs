//! `redfence status`.

use std::time::{Duration, Instant};

use redfence::{Client, NodeState, NodeStatus, Status, View};

use crate::args::StatusArgs;
use crate::exit::{self, Failure};
use crate::output::{cell, escape, print, print_json, print_table, time};
use crate::stderr::{self, progress, say};
use crate::summary::process;

pub const HEADER: [&str; 8] =
    ["NODE", "STATE", "QUARANTINE", "LATENCY", "VERSION", "CLOCK", "RATE", "NOTES"];
/// The pause between two polls of the nodes, while waiting for them.
pub const POLL: Duration = Duration::from_millis(200);

pub async fn status(client: &Client, args: &StatusArgs) -> Result<u8, Failure> {
    let status = wait(client, args).await;
    if args.json {
        print_json(&status)?;
    } else {
        print_table(HEADER, status.nodes().iter().map(row), &verdict(&status))?;
        status.views().iter().try_for_each(print_stored_set)?;
    }
    Ok(exit_status(&status, args))
}

/// Polls until the exit status would be 0, or `--wait` has passed.
async fn wait(client: &Client, args: &StatusArgs) -> Status {
    let (began, mut said) = (Instant::now(), None);
    let is_final = |status: &Status| {
        exit_status(status, args) == exit::OK || began.elapsed() >= args.wait.unwrap_or_default()
    };
    loop {
        let status =
            if args.read_only { client.status_read_only().await } else { client.status().await };
        if is_final(&status) {
            // A clock's rate takes a second reading of each node that answered the first.
            let status = client.check_clocks().await;
            if !is_final(&status) {
                continue;
            }
            if args.wait.is_some() {
                progress("");
                stderr::flush(POLL);
            }
            return status;
        }
        let fault = incurable(&status);
        if let Some(text) = fault.as_ref().filter(|_| fault != said) {
            progress("");
            say(&format!("still waiting, but {text}"));
        }
        said = fault;
        progress(&format!("waiting: {}; {}", tally(&status), awaited(&status)));
        tokio::time::sleep(POLL).await;
    }
}

fn exit_status(status: &Status, args: &StatusArgs) -> u8 {
    match status.has_quorum() {
        true if status.is_settled() && (status.is_agreed() || !args.agreed) => exit::OK,
        true => exit::NO,
        false => exit::NO_QUORUM,
    }
}

/// A fault that waiting will not cure: a wrong list of nodes, or a misconfigured node.
fn incurable(status: &Status) -> Option<String> {
    let node = status.nodes().iter().find(|node| node.state() == NodeState::Misconfigured);
    let of_node = node.and_then(|node| Some(format!("{} {}", node.address(), node.problem()?)));
    status.problem().map(str::to_owned).or(of_node)
}

fn awaited(status: &Status) -> String {
    let describe = |node: &NodeStatus| match (node.state(), node.quarantine_left()) {
        (_, Some(left)) => format!("{} is quarantined for {}", node.address(), time(left)),
        (NodeState::Serving, _) => format!("{} is fresh from quarantine", node.address()),
        (state, _) => format!("{} is {state}", node.address()),
    };
    let nodes = status.nodes().iter().filter(|node| !node.is_settled()).map(describe);
    let nodes = nodes.reduce(|text, node| format!("{text}, {node}"));
    nodes.unwrap_or("the stored set differs from these settings".to_owned())
}

pub fn tally(status: &Status) -> String {
    let (serving, all, quorum) = (status.serving(), status.nodes().len(), status.quorum());
    format!("{serving} of {all} nodes serve, {quorum} needed")
}

pub fn verdict(status: &Status) -> String {
    let verdict = match status.problem() {
        Some(problem) => problem,
        None if !status.has_quorum() => "no quorum, so nobody can take or renew a lock",
        None if !status.is_settled() => "locks work, but restart no node now",
        None if !status.is_agreed() => "these nodes are well, but the stored set differs",
        None => "all is well",
    };
    format!("{}: {verdict}", tally(status))
}

pub fn row(node: &NodeStatus) -> [String; 8] {
    let fresh = node.state() == NodeState::Serving && !node.is_settled();
    let notes: Vec<&str> = (node.problem().into_iter())
        .chain(fresh.then_some("fresh from quarantine"))
        .chain(node.warnings().iter().map(String::as_str))
        .collect();
    [
        node.address().to_owned(),
        node.state().as_str().to_owned(),
        cell(node.quarantine_left().map(time)),
        cell(node.latency().map(|latency| format!("{:.1}ms", latency.as_secs_f64() * 1e3))),
        cell(node.version()),
        cell(node.clock_offset_micros().map(|micros| format!("{:+.1}ms", micros as f64 / 1e3))),
        cell(node.clock_rate().map(|rate| format!("{:+.1}%", (rate - 1.0) * 100.0))),
        notes.join("; "),
    ]
}

pub fn stored_set(set: &View) -> String {
    let max_ttl = humantime::format_duration(set.max_ttl());
    format!("members: {} (quorum {}, max_ttl {max_ttl})", set.nodes().join(", "), set.quorum())
}

pub fn difference(set: &View) -> Option<String> {
    set.difference().map(|text| format!("compared with this command, the stored set {text}"))
}

fn print_stored_set(set: &View) -> Result<(), Failure> {
    let clients = set.clients().iter().filter_map(|it| process(it.host(), it.pid(), it.label()));
    let clients = clients.reduce(|text, client| format!("{text}, {client}"));
    let lines =
        [Some(stored_set(set)), difference(set), clients.map(|it| format!("clients: {it}"))];
    print(&lines.into_iter().flatten().map(|line| escape(&line) + "\n").collect::<String>())
}

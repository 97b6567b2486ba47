//! The payment story, on real processes and a real database: `./dev demo`.
//!
//! This file directs and narrates. `worker` is the code that a service would run.

mod ledger;
mod worker;

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use harness::{Child, Nodes, PATIENCE};
use ledger::Database;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LEASE: Duration = Duration::from_secs(2);

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let use_redis = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => false,
        ["--redis"] => true,
        ["worker", order, fence, pace] => {
            worker::run(order, fence == "fenced", pace == "on-cue")?;
            return Ok(ExitCode::SUCCESS);
        }
        _ => return Err("usage: demo [--redis]".into()),
    };

    println!("Starting five Redis nodes and a database.");
    let nodes = Nodes::start();
    // Once, for new nodes, as `redfence init` does. The workers never call it.
    redfence::blocking::Client::builder(nodes.urls()).max_ttl(LEASE).build()?.init()?;
    let database = Database::start(use_redis);
    let stage = Stage { nodes, database, began: Instant::now() };
    println!(
        "Each worker is a process that pays an order: lock it, see that it is unpaid, book the payment."
    );
    println!(
        "A lock needs 3 of the 5 nodes, and lasts {} s unless its holder renews it.",
        LEASE.as_secs()
    );

    println!("\n1. Three workers want to pay the same order.");
    let contended = stage.contend("order:1");

    println!("\n2. Two nodes die. Three are still a majority.");
    for index in [3, 4] {
        stage.nodes[index].kill();
        stage.say("*", &format!("node {} ({}) is killed", index + 1, stage.nodes[index].address()));
    }
    let degraded = stage.contend("order:2");

    println!(
        "\n3. A worker freezes for longer than its lease. The database does NOT check tokens."
    );
    let unfenced = stage.freeze("order:3", "unfenced");

    println!("\n4. The same freeze, and the database checks tokens.");
    let fenced = stage.freeze("order:4", "fenced");

    if [contended, degraded, unfenced, fenced] != [1, 1, 2, 1] {
        println!("\nThe ledger should have held 1, 1, 2 and 1 payments. This is a bug.");
        return Ok(ExitCode::FAILURE);
    }
    println!(
        "\nNo lock can stop a frozen process from waking up and writing. A store that checks the"
    );
    println!(
        "lock's token can. To do this in your own code, see docs/fencing.md and examples/payment.rs."
    );
    Ok(ExitCode::SUCCESS)
}

struct Stage {
    nodes: Nodes,
    database: Database,
    began: Instant,
}

impl Stage {
    fn contend(&self, order: &str) -> usize {
        let mut workers =
            ["A", "B", "C"].map(|name| (name, self.worker(name, order, "fenced", "at-once")));
        self.narrate(&mut workers);
        self.outcome(order)
    }

    fn freeze(&self, order: &str, fence: &str) -> usize {
        let mut frozen = self.worker("A", order, fence, "on-cue");
        while let Some(line) = frozen.line().filter(|line| line != worker::READY) {
            self.say("A", &line);
        }
        frozen.stop();
        self.say(
            "*",
            &format!(
                "A (process {}) is frozen by SIGSTOP, as in a long pause of its machine",
                frozen.id()
            ),
        );

        self.narrate(&mut [("B", self.worker("B", order, fence, "at-once"))]);

        frozen.resume();
        frozen.send("go");
        self.say("*", "A wakes up, and goes on from where it was");
        self.narrate(&mut [("A", frozen)]);
        self.outcome(order)
    }

    fn worker(&self, name: &str, order: &str, fence: &str, pace: &str) -> Child {
        Child::spawn(
            Command::new(env::current_exe().expect("this program's path"))
                .args(["worker", order, fence, pace])
                .env("WORKER", name)
                .env("REDFENCE_NODES", self.nodes.urls().join(","))
                .env("DATABASE_URL", self.database.url()),
        )
    }

    /// Prints what the workers say, until all have ended.
    fn narrate(&self, workers: &mut [(&str, Child)]) {
        let start = Instant::now();
        let mut running: Vec<_> = workers.iter_mut().collect();
        while !running.is_empty() {
            assert!(start.elapsed() < PATIENCE, "a worker hangs");
            running.retain_mut(|(name, child)| {
                let status = child.try_wait();
                while let Some(line) =
                    if status.is_some() { child.line() } else { child.try_line() }
                {
                    self.say(name, &line);
                }
                assert!(status.is_none_or(|status| status.success()), "worker {name} failed");
                status.is_none()
            });
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn outcome(&self, order: &str) -> usize {
        let payers = self.database.payers(order);
        let verdict = match payers.len() {
            1 => "PAID ONCE".to_owned(),
            2 => "PAID TWICE".to_owned(),
            count => format!("PAID {count} TIMES"),
        };
        println!(
            "   => The ledger in {} says: {order} was {verdict}, by {}.",
            self.database.name(),
            payers.join(" and ")
        );
        payers.len()
    }

    fn say(&self, who: &str, what: &str) {
        println!("  {:5.2} s  {who}  {what}", self.began.elapsed().as_secs_f64());
    }
}

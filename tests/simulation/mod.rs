//! A deterministic simulation of the real engine and the real scripts, on tokio's paused time.
//!
//! One seed decides a whole run: a storm of faults, during which the promises are checked, and
//! then a calm, in which everything must get through.

/// Adds a line to the history, if one is kept.
macro_rules! note {
    ($world:expr, $($line:tt)*) => {
        if $world.options.history {
            let line = format!($($line)*);
            $world.write_history(&line);
        }
    };
}

mod assumptions;
mod calm;
mod clock;
pub(crate) mod command;
mod cron;
mod election;
mod faults;
mod fleet;
mod leftovers;
mod lists;
mod network;
mod nodes;
mod operators;
mod plan;
mod process;
mod progress;
mod promises;
mod rules;
#[cfg(test)]
mod same_as_redis;
mod storage;
mod stored;
mod succession;
mod tally;
#[cfg(test)]
mod tests;
mod workload;
mod world;

use std::fmt;

use crate::testing::server::resp::Reply;
use tally::Tally;
use world::Sim;

#[derive(Clone, Copy, Default)]
struct Options {
    history: bool,
    /// Keeps every script call, and adds it to the history.
    wire: bool,
    /// Leaves out the checks of `rules`.
    promises_only: bool,
}

#[derive(Debug)]
struct Violation {
    check: &'static str,
    detail: String,
}

/// A script call as a node received it, and the time on that node's clock.
#[derive(Clone)]
struct Call {
    node: usize,
    now: i64,
    words: Vec<Vec<u8>>,
}

struct Report {
    violation: Option<Violation>,
    history: String,
    tally: Tally,
    #[cfg(test)]
    calls: Vec<Call>,
}

fn run(seed: u64, options: Options) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let sim = runtime.block_on(async {
        let sim = Sim::new(seed, options);
        note!(sim.world(), "seed {seed}: {:?}", sim.plan);
        sim.spawn(network::carry(sim.clone()));
        if let Err((check, detail)) = play(&sim).await {
            sim.world().fail(check, detail);
        }
        sim
    });
    let mut world = sim.world();
    let report = Report {
        violation: world.violation.take(),
        history: std::mem::take(&mut world.history),
        tally: std::mem::take(&mut world.tally),
        #[cfg(test)]
        calls: std::mem::take(&mut world.calls),
    };
    // These lead back to the world, which would never be freed.
    let cycles =
        (world.sim.take(), std::mem::take(&mut world.processes), std::mem::take(&mut world.holds));
    drop(world);
    drop(cycles);
    report
}

async fn play(sim: &Sim) -> progress::Outcome {
    operators::begin(sim).await?;
    if sim.plan.is_fleet() {
        return fleet::check(sim).await;
    }
    workload::start_clients(sim);
    faults::storm(sim).await;
    progress::check(sim).await
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "> n{} at {}:", self.node, self.now)?;
        self.words.iter().skip(3).try_for_each(|word| write!(f, " {}", word.escape_ascii()))
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Int(number) => number.fmt(f),
            Self::Status(text) | Self::Error(text) => text.fmt(f),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) | Self::Map(items) | Self::Push(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

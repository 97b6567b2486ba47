//! redfence beside rslock, interleaved on the same five nodes. `./dev bench --help` lists the options.

mod delay;
mod etcd;
mod measure;
mod memory;
mod plot;
mod raises;
mod report;
mod speed;
mod steal;
mod subject;

use harness::Nodes;
use report::Row;
use std::time::Duration;

/// How long and how large the workloads are.
#[derive(Clone, Copy)]
struct Scale {
    /// Each figure is the median of this many turns, in which the rivals alternate.
    turns: usize,
    turn: Duration,
    locks: usize,
    soak: Duration,
}

const FULL: Scale = Scale {
    turns: 9,
    turn: Duration::from_millis(700),
    locks: 100_000,
    soak: Duration::from_secs(120),
};
const QUICK: Scale = Scale {
    turns: 1,
    turn: Duration::from_millis(100),
    locks: 1_000,
    soak: Duration::from_secs(1),
};

const WORKLOADS: [&str; 9] =
    ["lone", "many", "distant", "faulty", "contended", "held", "stopped", "growth", "etcd"];

const USAGE: &str = "usage: ./dev bench [--quick] [--locks N] [--plot FILE.svg] [WORKLOAD...]

  WORKLOAD     lone, many, distant, faulty, contended, held, stopped, growth or etcd; all by default
  --quick      A short pass that judges no timing
  --locks N    How many locks `held` and `growth` take (100000)
  --plot FILE  Draw the ratios to rslock";

struct Options {
    quick: bool,
    locks: Option<usize>,
    plot: Option<String>,
    workloads: Vec<String>,
}

fn options(mut args: impl Iterator<Item = String>) -> Option<Options> {
    let mut options = Options { quick: false, locks: None, plot: None, workloads: Vec::new() };
    while let Some(arg) = args.next() {
        match arg.as_str() {
            // Cargo adds this one.
            "--bench" => {}
            "--quick" => options.quick = true,
            "--locks" => options.locks = Some(args.next()?.parse().ok().filter(|n| *n >= 10)?),
            "--plot" => options.plot = Some(args.next()?),
            name if WORKLOADS.contains(&name) => options.workloads.push(arg),
            _ => return None,
        }
    }
    Some(options)
}

async fn run(workload: &str, scale: Scale) -> Vec<Row> {
    let nodes = Nodes::start();
    match workload {
        "lone" => speed::lone(&nodes, scale).await,
        "many" => speed::many(&nodes, scale).await,
        "distant" => speed::distant(&nodes, scale).await,
        "faulty" => speed::faulty(&nodes, scale).await,
        "contended" => speed::contended(&nodes, scale).await,
        "held" => memory::held(&nodes, scale),
        "stopped" => memory::stopped(&nodes, scale),
        "growth" => memory::growth(&nodes, scale),
        _ => speed::beside_etcd(&nodes, scale).await,
    }
}

#[tokio::main]
async fn main() {
    if let Ok(job) = std::env::var(memory::JOB) {
        return memory::child(&job).await;
    }
    let Some(options) = options(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        std::process::exit(2);
    };
    let mut scale = if options.quick { QUICK } else { FULL };
    scale.locks = options.locks.unwrap_or(scale.locks);
    raises::start_counting();
    report::print_heading();
    let mut rows = Vec::new();
    for workload in WORKLOADS {
        if options.workloads.is_empty() || options.workloads.iter().any(|it| it == workload) {
            let ticks = steal::Ticks::now();
            for row in run(workload, scale).await {
                row.print(!options.quick);
                rows.push(row);
            }
            if let Some(share) = ticks.stolen_since().filter(|_| !options.quick) {
                let percent = share * 100.0;
                eprintln!("warning: the host withheld {percent:.0}% of the CPU time in {workload}");
            }
        }
    }
    if let Some(path) = options.plot {
        std::fs::write(&path, plot::draw(&rows))
            .unwrap_or_else(|e| panic!("cannot write {path}: {e}"));
    }
    let missed = rows.iter().filter(|row| !options.quick && row.misses()).count();
    if missed > 0 {
        eprintln!("{missed} of {} rows missed what they must reach", rows.len());
        std::process::exit(1);
    }
}

//! redfence beside other locks, and under heavy load. `./dev bench --help` lists the options.

mod crowd;
mod delay;
mod election;
mod etcd;
mod fleet;
mod large;
mod measure;
mod memory;
mod million;
mod permits;
mod plot;
mod publish;
mod puppets;
mod queue;
mod raises;
mod readers;
mod report;
mod speed;
mod steal;
mod subject;

use harness::Nodes;
use report::Row;
use std::path::PathBuf;
use std::time::Duration;

/// How long and how large the workloads are.
#[derive(Clone, Copy)]
struct Scale {
    /// Each figure is the median of this many turns, in which the rivals alternate.
    turns: usize,
    turn: Duration,
    locks: usize,
    soak: Duration,
    /// The numbers of clients that contend for one name.
    crowds: [usize; 4],
    /// The numbers of clients in a short queue and in a long one.
    queues: [usize; 2],
    /// How many large locks one client asks for at once.
    burst: usize,
}

impl Scale {
    /// The number of turns where each lasts for seconds.
    fn long_turns(self) -> usize {
        self.turns.div_ceil(3)
    }
}

const FULL: Scale = Scale {
    turns: 9,
    turn: Duration::from_millis(700),
    locks: 100_000,
    soak: Duration::from_secs(120),
    crowds: [16, 64, 200, 1000],
    queues: [100, 10_000],
    burst: 5_000,
};
const QUICK: Scale = Scale {
    turns: 1,
    turn: Duration::from_millis(100),
    locks: 1_000,
    soak: Duration::from_secs(1),
    crowds: [2, 4, 8, 16],
    queues: [5, 50],
    burst: 20,
};

const WORKLOADS: [&str; 20] = [
    "lone",
    "many",
    "distant",
    "faulty",
    "contended",
    "crowd",
    "queue",
    "burst",
    "overlapping",
    "readers",
    "permit",
    "pool",
    "resign",
    "observers",
    "held",
    "stopped",
    "growth",
    "distributed-lock",
    "etcd",
    "million",
];

const USAGE: &str = "usage: ./dev bench [--quick] [--locks N] [--publish DIR] [WORKLOAD...]

  WORKLOAD       lone, many, distant, faulty, contended, crowd, queue, burst, overlapping, readers,
                 permit, pool, resign, observers, held, stopped, growth, distributed-lock, etcd or
                 million; all but million by default
  --quick        A short pass that judges no timing; it includes million
  --locks N      How many locks `held` and `growth` take (100000); `million` takes ten times as many
  --publish DIR  Put this run's table into DIR/performance.md, and draw the plots beside it";

struct Options {
    quick: bool,
    locks: Option<usize>,
    publish: Option<PathBuf>,
    workloads: Vec<String>,
}

fn options(mut args: impl Iterator<Item = String>) -> Option<Options> {
    let mut options = Options { quick: false, locks: None, publish: None, workloads: Vec::new() };
    while let Some(arg) = args.next() {
        match arg.as_str() {
            // Cargo adds this one.
            "--bench" => {}
            "--quick" => options.quick = true,
            "--locks" => options.locks = Some(args.next()?.parse().ok().filter(|n| *n >= 10)?),
            "--publish" => options.publish = Some(args.next()?.into()),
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
        "crowd" => crowd::crowd(&nodes, scale).await,
        "queue" => queue::queue(scale).await,
        "burst" => large::burst(&nodes, scale).await,
        "overlapping" => large::overlapping(&nodes, scale).await,
        "readers" => readers::readers(&nodes, scale).await,
        "permit" => permits::free_permit(&nodes, scale).await,
        "pool" => permits::pool(&nodes, scale).await,
        "resign" => election::resign(&nodes, scale).await,
        "observers" => election::observers(&nodes, scale).await,
        "million" => million::million(&nodes, scale).await,
        "distributed-lock" => speed::beside_distributed_lock(&nodes, scale).await,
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
    // A client has a connection to each node.
    let needed = (scale.queues[1].max(5 * scale.crowds[3]) + 500) as u64;
    let files = rlimit::increase_nofile_limit(needed * 2).unwrap();
    if files < needed {
        eprintln!("warning: crowd and queue need up to {needed} open files, and may have {files}");
    }
    raises::start_counting();
    report::print_heading();
    let mut rows = Vec::new();
    for workload in WORKLOADS {
        let by_default = options.workloads.is_empty() && (options.quick || workload != "million");
        if by_default || options.workloads.iter().any(|it| it == workload) {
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
    let missed = rows.iter().filter(|row| !options.quick && row.misses()).count();
    let all = rows.len();
    if let Some(directory) = options.publish {
        publish::publish(rows, &directory)
            .unwrap_or_else(|e| panic!("cannot publish in {}: {e}", directory.display()));
    }
    if missed > 0 {
        eprintln!("{missed} of {all} rows missed what they must reach");
        std::process::exit(1);
    }
}

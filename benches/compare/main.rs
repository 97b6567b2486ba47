//! redfence beside other locks, and under heavy load. `./dev bench --help` lists the options.

mod cold;
mod crowd;
mod delay;
mod election;
mod etcd;
mod fence;
mod fleet;
mod large;
mod measure;
mod memory;
mod million;
mod permits;
mod plot;
mod publish;
mod queue;
mod raises;
mod readers;
mod report;
mod speed;
mod steal;
mod subject;
mod waits;

use harness::Nodes;
use report::Row;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long and how large the workloads are.
#[derive(Clone, Copy)]
struct Scale {
    /// Each figure is the median of this many turns, in which the rivals alternate.
    turns: usize,
    turn: Duration,
    locks: usize,
    soak: Duration,
    /// The numbers of clients that contend for one name.
    crowds: [usize; 3],
    /// The number of clients in a long queue.
    queue: usize,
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
    soak: Duration::from_secs(45),
    crowds: [16, 200, 1000],
    queue: 10_000,
    burst: 5_000,
};
const QUICK: Scale = Scale {
    turns: 1,
    turn: Duration::from_millis(100),
    locks: 1_000,
    soak: Duration::from_secs(1),
    crowds: [4, 8, 16],
    queue: 50,
    burst: 20,
};

struct Workload {
    name: &'static str,
    about: &'static str,
    /// It takes minutes or fills the machine, so it runs only when it is named.
    is_extra: bool,
}

const fn usual(name: &'static str, about: &'static str) -> Workload {
    Workload { name, about, is_extra: false }
}

const fn extra(name: &'static str, about: &'static str) -> Workload {
    Workload { name, about, is_extra: true }
}

const WORKLOADS: &[Workload] = &[
    usual("lone", "One task on free names"),
    usual("many", "64 and 512 tasks on free names"),
    usual("distant", "Nodes at unequal distances"),
    usual("faulty", "One node stopped, or dead"),
    usual("contended", "16 tasks on one name"),
    usual("far", "16 clients on one name, 2 ms from the nodes"),
    usual("crowd", "Up to 1000 clients on one name"),
    usual("burst", "Thousands of large locks at once"),
    usual("overlapping", "Large locks that share names"),
    usual("transfers", "Pairs of accounts, while one account is held for long"),
    usual("min-hold", "Minimum holds, one after another"),
    usual("single-flight", "200 callers that miss one cache entry"),
    usual("readers", "Readers of one name, and a writer"),
    usual("permit", "Finding a free permit"),
    usual("pool", "Keeping a semaphore's permits in use"),
    usual("roomy", "A semaphore that is never full"),
    usual("resign", "The time without a leader"),
    usual("observers", "Starting many observers"),
    usual("fence", "Pruning the Redis fence, and the bytes of its calls"),
    usual("first", "The round trips of a new client and of `redfence run`"),
    usual("frozen", "The command line with one node frozen"),
    usual("held", "Memory of held locks"),
    usual("stopped", "Memory while a node is stopped"),
    usual("growth", "CPU time at ten times the locks and waiters"),
    usual("distributed-lock", "Beside distributed-lock-redis"),
    usual("etcd", "Beside etcd"),
    extra("idle", "What idle clients and observers cost a node"),
    extra("queue", "10,000 waiting clients on one node"),
    extra("million", "A million held locks"),
];

const OPTIONS: &str = "usage: ./dev bench [--quick] [--locks N] [--publish DIR] [WORKLOAD...]

  --quick           A short pass of every workload, which judges no timing
  --locks N         How many locks `held` and `growth` take (100000); `million`, `fence` and
                    `observers` are sized in proportion
  --publish DIR     Replace the figures in DIR/performance.md by this run's, and draw the plots

Workloads:";

fn usage() -> String {
    let line = |Workload { name, about, is_extra }: &Workload| {
        format!("\n  {name:18}{about}{}", if *is_extra { " (only if named)" } else { "" })
    };
    OPTIONS.to_owned() + &WORKLOADS.iter().map(line).collect::<String>()
}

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
            "--locks" => options.locks = Some(args.next()?.parse().ok().filter(|n| *n >= 100)?),
            "--publish" => options.publish = Some(args.next()?.into()),
            name if WORKLOADS.iter().any(|it| it.name == name) => options.workloads.push(arg),
            _ => return None,
        }
    }
    Some(options)
}

async fn run(workload: &str, scale: Scale) -> Vec<Row> {
    let nodes = Nodes::start();
    fleet::init(&nodes.urls()).await;
    match workload {
        "lone" => speed::lone(&nodes, scale).await,
        "many" => speed::many(&nodes, scale).await,
        "distant" => speed::distant(&nodes, scale).await,
        "faulty" => speed::faulty(&nodes, scale).await,
        "contended" => speed::contended(&nodes, scale).await,
        "far" => speed::contended_far(&nodes, scale).await,
        "crowd" => crowd::crowd(&nodes, scale).await,
        "queue" => queue::queue(scale).await,
        "burst" => large::burst(&nodes, scale).await,
        "overlapping" => large::overlapping(&nodes, scale).await,
        "readers" => readers::readers(&nodes, scale).await,
        "permit" => permits::free_permit(&nodes, scale).await,
        "pool" => permits::pool(&nodes, scale).await,
        "roomy" => permits::roomy(&nodes, scale).await,
        "min-hold" => waits::minimum_holds(&nodes, scale).await,
        "transfers" => waits::transfers(&nodes, scale).await,
        "single-flight" => waits::single_flight(&nodes, scale).await,
        "fence" => fence::fence(&nodes[0], scale).await,
        "first" => cold::round_trips(&nodes, scale).await,
        "frozen" => cold::frozen(&nodes, scale).await,
        "idle" => election::idle(&nodes, scale).await,
        "resign" => election::resign(&nodes, scale).await,
        "observers" => election::observers(&nodes, scale).await,
        "million" => million::million(&nodes, scale).await,
        "distributed-lock" => speed::beside_distributed_lock(&nodes, scale).await,
        "held" => memory::held(&nodes, scale),
        "stopped" => memory::stopped(&nodes, scale),
        "growth" => memory::growth(&nodes, scale).await,
        "etcd" => speed::beside_etcd(&nodes, scale).await,
        _ => unreachable!("{workload} is listed, and has no code"),
    }
}

#[tokio::main]
async fn main() {
    if let Ok(job) = std::env::var(memory::JOB) {
        return memory::child(&job).await;
    }
    let Some(options) = options(std::env::args().skip(1)) else {
        eprintln!("{}", usage());
        std::process::exit(2);
    };
    let mut scale = if options.quick { QUICK } else { FULL };
    scale.locks = options.locks.unwrap_or(scale.locks);
    // A client has a connection to each node.
    let needed = (scale.queue.max(5 * scale.crowds[2]) + 500) as u64;
    let files = rlimit::increase_nofile_limit(needed * 2).unwrap();
    if files < needed {
        eprintln!("warning: crowd and queue need up to {needed} open files, and may have {files}");
    }
    raises::start_counting();
    report::print_heading();
    let (mut rows, began) = (Vec::new(), Instant::now());
    for Workload { name: workload, is_extra, .. } in WORKLOADS {
        let by_default = options.workloads.is_empty() && (options.quick || !is_extra);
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
    eprintln!("took {:.0?}", began.elapsed());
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

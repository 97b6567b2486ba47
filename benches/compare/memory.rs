//! The workloads that measure the client's memory and CPU time, each in a fresh process. Linux only.

use crate::Scale;
use crate::measure::medians;
use crate::report::Bound::AtMost;
use crate::report::Row;
use futures::future::join_all;
use harness::{Child, Nodes};
use redfence::{Client, Guard};
use rustix::time::{ClockId, clock_gettime};
use std::process::Command;
use std::time::{Duration, Instant};

/// In a child's environment: its job, a count, seconds and the nodes.
pub const JOB: &str = "REDFENCE_BENCH_JOB";
const TASKS: usize = 64;

/// Runs a job, and returns the figures that it prints. `ready` runs once it has connected.
fn in_child<const N: usize>(
    nodes: &Nodes,
    job: &str,
    count: usize,
    length: Duration,
    ready: impl FnOnce(),
) -> [f64; N] {
    let job = format!("{job} {count} {} {}", length.as_secs(), nodes.urls().join(","));
    let mut child = Child::spawn(Command::new(std::env::current_exe().unwrap()).env(JOB, job));
    child.expect("connected");
    ready();
    assert!(child.wait_for(length + Duration::from_secs(300)).success());
    std::array::from_fn(|_| child.expect("figure ").parse().unwrap())
}

pub fn held(nodes: &Nodes, Scale { locks, soak, .. }: Scale) -> Vec<Row> {
    let [bytes, lost] = in_child(nodes, "hold", locks, soak, || {});
    assert_eq!(lost, 0.0, "locks were lost");
    vec![
        Row::alone(&format!("{locks} locks held for {soak:?}: lost"), "", lost).must(AtMost(0.0)),
        Row::alone("The same: client memory for each", "B", bytes).must(AtMost(1023.0)),
    ]
}

pub fn stopped(nodes: &Nodes, Scale { soak, .. }: Scale) -> Vec<Row> {
    let [early, late] = in_child(nodes, "churn", TASKS, soak, || nodes[0].pause());
    let what = format!("{TASKS} tasks, one node stopped for {soak:?}: client memory");
    vec![
        Row::ratio(&what, "KiB", late / 1024.0, "after a tenth of it", early / 1024.0)
            .must(AtMost(1.1)),
    ]
}

pub async fn growth(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (locks, mut rows) = (scale.locks, Vec::new());
    // The smaller run of locks lasts a fraction of a second, so one sample of it is mostly noise.
    for (job, each, turns) in [("locks", "lock", scale.turns.div_ceil(2)), ("waiters", "waiter", 1)]
    {
        let cpu_time = |count| in_child::<1>(nodes, job, count, Duration::ZERO, || {})[0];
        let [few, many] = medians(turns, async || [locks / 10, locks].map(cpu_time)).await;
        let (what, peer) =
            (format!("{locks} {job}: client CPU time per {each}"), format!("{} {job}", locks / 10));
        rows.push(Row::ratio(&what, "us", many, &peer, few).must(AtMost(1.25)));
    }
    rows
}

pub async fn child(job: &str) {
    let [job, count, seconds, urls] = job.split(' ').collect::<Vec<_>>()[..] else {
        panic!("bad job")
    };
    let (count, length): (usize, _) =
        (count.parse().unwrap(), Duration::from_secs(seconds.parse().unwrap()));
    let client = Client::builder([urls]).build().unwrap();
    let gate = client.mutex("gate").lock().await.unwrap();
    println!("connected");
    let (memory, cpu) = (resident(), cpu_micros());
    let each = |total: f64| total / count as f64;
    let figures = match job {
        "hold" => {
            let guards = take(&client, count).await;
            tokio::time::sleep(length).await;
            let lost = guards.iter().flatten().filter(|it| !it.is_held()).count();
            vec![each(resident() - memory), lost as f64]
        }
        "locks" => {
            drop((take(&client, count).await, gate));
            client.drain(Duration::MAX).await.unwrap();
            vec![each(cpu_micros() - cpu)]
        }
        "waiters" => {
            serve_waiters(&client, gate, count).await;
            vec![each(cpu_micros() - cpu)]
        }
        _ => churn(&client, count, length).await.into(),
    };
    figures.iter().for_each(|figure| println!("figure {figure}"));
    client.shutdown().await;
}

async fn take(client: &Client, count: usize) -> Vec<Vec<Guard>> {
    let task = |first| {
        let client = client.clone();
        tokio::spawn(async move {
            let mut guards = Vec::new();
            for number in (first..count).step_by(TASKS) {
                guards.push(client.mutex(format!("order:{number}")).lock().await.unwrap());
            }
            guards
        })
    };
    join_all((0..TASKS).map(task)).await.into_iter().map(Result::unwrap).collect()
}

/// Queues tasks behind the gate, and serves them all.
async fn serve_waiters(client: &Client, gate: Guard, count: usize) {
    let (arrive, mut arrivals) = tokio::sync::mpsc::channel::<()>(1);
    let waiter = |_| {
        let (mutex, arrive) = (client.mutex("gate"), arrive.clone());
        tokio::spawn(async move {
            drop(arrive);
            drop(mutex.lock().await.unwrap());
        })
    };
    let tasks: Vec<_> = (0..count).map(waiter).collect();
    drop(arrive);
    arrivals.recv().await;
    drop(gate);
    for task in tasks {
        task.await.unwrap();
    }
}

/// Locks and unlocks. Returns the memory in use after a tenth of the time, and at the end.
async fn churn(client: &Client, tasks: usize, length: Duration) -> [f64; 2] {
    let began = Instant::now();
    let task = |task| {
        let client = client.clone();
        tokio::spawn(async move {
            for cycle in (0_u64..).take_while(|_| began.elapsed() < length) {
                let guard = client.mutex(format!("order:{task}:{cycle}")).lock().await.unwrap();
                guard.release().await.unwrap();
            }
        })
    };
    let tasks: Vec<_> = (0..tasks).map(task).collect();
    tokio::time::sleep(length / 10).await;
    let early = resident();
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    [early, resident()]
}

/// The process's resident set, in bytes.
fn resident() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

pub fn cpu_micros() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap().as_secs_f64() * 1e6
}

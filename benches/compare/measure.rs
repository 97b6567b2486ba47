//! One turn of work on one subject, and the figures from it.

use crate::subject::Subject;
use rand::SeedableRng;
use rand::rngs::StdRng;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub enum Names {
    /// Every cycle takes a name that was never used before.
    Distinct,
    /// Every task takes the same name, and holds it this long.
    One(Duration),
    /// Every task is a reader of the same name.
    Shared,
}

impl Names {
    pub const HOT: &str = "order:hot";
}

/// Times are in microseconds.
#[derive(Default)]
pub struct Turn {
    pub acquires: Vec<f64>,
    pub cycles: Vec<f64>,
    pub cycles_per_second: f64,
    /// How often a second the one name passed to another task.
    pub handovers_per_second: f64,
}

/// What one name guards.
#[derive(Default)]
pub struct Floor {
    occupied: AtomicBool,
    last_owner: AtomicU64,
    handovers: AtomicU64,
}

impl Floor {
    /// The work of the holder `task`, whose number is not 0.
    pub async fn occupy(&self, task: u64, hold: Duration) {
        assert!(!self.occupied.swap(true, SeqCst), "two holders");
        self.handovers.fetch_add((self.last_owner.swap(task, SeqCst) != task).into(), SeqCst);
        // tokio's own timers would round the hold up to about 2 ms.
        tokio::task::spawn_blocking(move || std::thread::sleep(hold)).await.unwrap();
        self.occupied.store(false, SeqCst);
    }

    pub fn handovers(&self) -> u64 {
        self.handovers.load(SeqCst)
    }
}

/// Runs `tasks` tasks, spread over `clients`, that lock and unlock until `length` is over.
pub async fn turn(clients: &[Subject], tasks: usize, names: Names, length: Duration) -> Turn {
    static TASKS: AtomicU64 = AtomicU64::new(1);
    let mut sessions = Vec::new();
    for client in clients.iter().cycle().take(tasks) {
        sessions.push(client.session().await);
    }
    let (floor, began) = (Arc::<Floor>::default(), Instant::now());
    let spawn = |mut session: crate::subject::Session| {
        let (floor, task) = (floor.clone(), TASKS.fetch_add(1, SeqCst));
        tokio::spawn(async move {
            let mut times = Vec::new();
            while times.is_empty() || began.elapsed() < length {
                let name = match names {
                    Names::Distinct => format!("order:{task}:{}", times.len()),
                    Names::One(_) | Names::Shared => Names::HOT.to_owned(),
                };
                let asked = Instant::now();
                session.lock(&name).await;
                let acquire = asked.elapsed();
                if let Names::One(hold) = names {
                    floor.occupy(task, hold).await;
                }
                session.unlock().await;
                times.push((acquire.as_secs_f64() * 1e6, asked.elapsed().as_secs_f64() * 1e6));
            }
            times
        })
    };
    let mut turn = Turn::default();
    for task in sessions.into_iter().map(spawn).collect::<Vec<_>>() {
        for (acquire, cycle) in task.await.unwrap() {
            turn.acquires.push(acquire);
            turn.cycles.push(cycle);
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    turn.cycles_per_second = turn.cycles.len() as f64 / seconds;
    turn.handovers_per_second = floor.handovers() as f64 / seconds;
    turn
}

/// Other numbers at each call, and the same ones in each run.
pub fn random() -> StdRng {
    static SEEDS: AtomicU64 = AtomicU64::new(0);
    StdRng::seed_from_u64(SEEDS.fetch_add(1, SeqCst))
}

pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(values: &[f64]) -> f64 {
    percentile(values, 0.5)
}

pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// The median of each of two figures, which `pair` measures one after the other.
pub async fn medians(turns: usize, mut pair: impl AsyncFnMut() -> [f64; 2]) -> [f64; 2] {
    let mut pairs = Vec::new();
    for _ in 0..turns {
        pairs.push(pair().await);
    }
    [0, 1].map(|side| median(&pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>()))
}

/// The median, over the turns, of one figure.
pub fn typical(turns: &[Turn], figure: impl Fn(&Turn) -> f64) -> f64 {
    median(&turns.iter().map(figure).collect::<Vec<_>>())
}

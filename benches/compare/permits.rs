//! Semaphores: finding a free permit, and keeping the permits in use.

use crate::measure::{Names, median, medians, turn, typical};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::Row;
use crate::subject::Subject;
use crate::{Scale, delay, fleet};
use futures::future::join_all;
use harness::Nodes;
use harness::PATIENCE;
use redfence::Client;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

const MANY: u32 = 1024;
const HELD: usize = 1000;

pub async fn free_permit(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let clients = fleet::connect(&nodes.urls(), 2).await;
    let [holder, ours] = [0, 1].map(|i| clients[i].semaphore("provider", MANY));
    let mut held = Vec::new();
    for _ in 0..HELD {
        held.push(holder.acquire_timeout(PATIENCE).await.unwrap());
    }
    let (permit, mutex) = ([Subject::Permit(ours)], [Subject::Redfence(clients[1].clone())]);
    let (mut permits, mut mutexes) = (Vec::new(), Vec::new());
    for _ in 0..scale.turns * 5 {
        permits.push(turn(&permit, 1, Names::Distinct, scale.turn / 5).await);
        mutexes.push(turn(&mutex, 1, Names::Distinct, scale.turn / 5).await);
    }
    assert!(held.iter().all(redfence::Guard::is_held), "a permit was lost");
    let [permit, mutex] = [permits, mutexes].map(|it| typical(&it, |turn| median(&turn.acquires)));
    let what = format!("{HELD} of {MANY} permits held: acquire p50");
    vec![Row::ratio(&what, "us", permit, "a mutex", mutex).must(AtMost(2.0))]
}

/// The tasks that want a semaphore, and what they do with it.
#[derive(Clone, Copy)]
struct Demand {
    permits: u32,
    tasks: usize,
    hold: Duration,
}

pub async fn pool(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let row = async |urls: &[String],
                     place: &str,
                     count: usize,
                     demand @ Demand { permits, tasks, hold }| {
        let (clients, mut rates) = (fleet::connect(urls, count).await, Vec::new());
        for _ in 0..scale.long_turns() {
            rates.push(holds_per_second(&clients, demand, Lock::Permit, scale.turn * 4).await);
        }
        fleet::shut_down(clients).await;
        // A hold counts as `hold` even if its sleep took longer, so a busy machine does not help.
        let share = median(&rates) * hold.as_secs_f64() / f64::from(permits);
        let plural = if count == 1 { "" } else { "s" };
        let what = format!(
            "{permits} permits held {hold:?}, {tasks} tasks, {count} client{plural}{place}: time in use"
        );
        Row::alone(&what, "%", share * 100.0)
    };
    let few = Demand { permits: 8, tasks: 64, hold: Duration::from_millis(5) };
    let mut rows = vec![row(&nodes.urls(), "", 64, few).await.must(AtLeast(70.0)).aim(90.0)];
    let far = delay::urls(nodes, Duration::from_millis(5));
    let many = Demand { permits: 100, tasks: 200, hold: Duration::from_millis(100) };
    for clients in [1, 4, 16] {
        rows.push(row(&far, ", 5 ms away", clients, many).await.must(AtLeast(80.0)).aim(93.0));
    }
    rows
}

pub async fn roomy(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let clients = fleet::connect(&nodes.urls(), 8).await;
    let demand = Demand { permits: 256, tasks: 200, hold: Duration::from_millis(50) };
    let rate = async |lock| holds_per_second(&clients, demand, lock, scale.turn * 2).await;
    let both = async || [rate(Lock::Permit).await, rate(Lock::OwnMutex).await];
    let [permits, mutexes] = medians(scale.long_turns(), both).await;
    let what = "256 permits held 50ms, 200 tasks, 8 clients: holds";
    vec![Row::ratio(what, "/s", permits, "a mutex each", mutexes).must(AtLeast(0.85)).aim(1.0)]
}

#[derive(Clone, Copy)]
enum Lock {
    Permit,
    OwnMutex,
}

/// Counts the part of each hold that falls within `window`, which opens once the tasks have gathered.
async fn holds_per_second(clients: &[Client], demand: Demand, lock: Lock, window: Duration) -> f64 {
    let Demand { permits, tasks, hold } = demand;
    let opens = Instant::now() + window / 5;
    let (closes, holders) = (opens + window, Arc::new(AtomicU32::new(0)));
    let compete = |(task, client): (usize, &Client)| {
        let pool = client.semaphore(format!("pool:{permits}"), permits);
        let (own, holders) = (client.mutex(format!("task:{task}")), holders.clone());
        tokio::spawn(async move {
            let mut held = Duration::ZERO;
            while Instant::now() < closes {
                let guard = match lock {
                    Lock::Permit => pool.acquire_timeout(PATIENCE).await.unwrap(),
                    Lock::OwnMutex => own.lock_timeout(PATIENCE).await.unwrap(),
                };
                let began = Instant::now();
                held += closes.min(began + hold).saturating_duration_since(opens.max(began));
                assert!(holders.fetch_add(1, SeqCst) < permits, "more holders than permits");
                // tokio's own timers would add a millisecond.
                tokio::task::spawn_blocking(move || std::thread::sleep(hold)).await.unwrap();
                holders.fetch_sub(1, SeqCst);
                guard.release().await.unwrap();
            }
            held
        })
    };
    let tasks = join_all((0..tasks).zip(clients.iter().cycle()).map(compete));
    let held: Duration = tasks.await.into_iter().map(Result::unwrap).sum();
    held.div_duration_f64(hold) / window.as_secs_f64()
}

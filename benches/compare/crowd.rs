//! One name, held for 1 ms, that ever more clients want.

use crate::Scale;
use crate::fleet::{self, Bystanders, Losses};
use crate::measure::{Floor, median, percentile};
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::Row;
use crate::subject::{Session, Subject};
use futures::{StreamExt, stream};
use harness::Nodes;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout_at};

const HOLD: Duration = Duration::from_millis(1);
/// The retry delays that rslock tries, in microseconds for each client of the crowd.
const DELAYS: [u64; 3] = [250, 500, 1000];
const BYSTANDERS: usize = 100;

struct Figures {
    /// New owners a second.
    rate: f64,
    /// In microseconds.
    p99_wait: f64,
}

/// How long one turn goes on.
#[derive(Clone, Copy)]
struct Timing {
    /// The rate is counted over this time, which follows a fifth of it for the crowd to gather.
    window: Duration,
    /// Those who still wait then have this long to be served. The rest count as served at its end.
    grace: Duration,
}

/// Each client has one task that takes the name again and again.
async fn turn(clients: &[Subject], Timing { window, grace }: Timing) -> Figures {
    // A new name, since a turn that was cut short leaves keys behind.
    static TURNS: AtomicU64 = AtomicU64::new(0);
    let name = format!("order:hot:{}", TURNS.fetch_add(1, Relaxed));
    let floor = Arc::<Floor>::default();
    let opens = Instant::now() + window / 5;
    let (closes, limit) = (opens + window, opens + window + grace);
    let compete = |mut session: Session, task, name: String, floor: Arc<Floor>| async move {
        let mut waits = Vec::new();
        while waits.is_empty() || Instant::now() < closes {
            let asked = Instant::now();
            let served = timeout_at(limit, session.lock(&name)).await.is_ok();
            waits.push(asked.elapsed().as_secs_f64() * 1e6);
            if served {
                floor.occupy(task, HOLD).await;
                timeout_at(limit, session.try_unlock()).await.ok();
            }
        }
        waits
    };
    let mut tasks = Vec::new();
    for (task, client) in (1..).zip(clients) {
        let session = client.session().await;
        tasks.push(tokio::spawn(compete(session, task, name.clone(), floor.clone())));
    }
    sleep_until(opens).await;
    let (began, before) = (Instant::now(), floor.handovers());
    sleep_until(began + window).await;
    let rate = (floor.handovers() - before) as f64 / began.elapsed().as_secs_f64();
    let mut waits = Vec::new();
    for task in tasks {
        waits.extend(task.await.unwrap());
    }
    Figures { rate, p99_wait: percentile(&waits, 0.99) }
}

/// Clients last for one turn, so that none idles beside another's.
async fn ours(urls: &[String], size: usize, timing: Timing, losses: &mut Losses) -> Figures {
    let clients = fleet::register(urls, size).await;
    let bystanders = Bystanders::take(urls, &clients[0], BYSTANDERS).await;
    let subjects: Vec<_> = clients.iter().cloned().map(Subject::Redfence).collect();
    let figures = turn(&subjects, timing).await;
    bystanders.count_into(losses).await;
    fleet::shut_down(clients).await;
    figures
}

async fn rslock(urls: &[String], size: usize, delay: Duration, timing: Timing) -> Figures {
    let connecting = stream::iter(0..size).map(|_| Subject::rslock(urls, delay));
    turn(&connecting.buffer_unordered(fleet::CONNECTING).collect::<Vec<_>>().await, timing).await
}

fn typical(turns: &[Figures]) -> Figures {
    let of = |figure: fn(&Figures) -> f64| median(&turns.iter().map(figure).collect::<Vec<_>>());
    Figures { rate: of(|it| it.rate), p99_wait: of(|it| it.p99_wait) }
}

pub async fn crowd(nodes: &Nodes, scale: Scale) -> Vec<Row> {
    let (urls, sizes @ [few, many, _]) = (nodes.urls(), scale.crowds);
    // Large crowds get time for a 3 s lease to run out. Only one size has its waits judged.
    let timing = |size: usize| Timing {
        window: scale.turn * if size < many { 1 } else { 4 },
        grace: if size == many { scale.turn * 5 } else { Duration::ZERO },
    };
    let delay = |size: usize, each: u64| Duration::from_millis((size as u64 * each).div_ceil(1000));
    let (mut our_turns, mut trials) =
        ([const { Vec::new() }; 3], [const { Vec::new() }; DELAYS.len()]);
    let mut losses = [Losses::default(); 3];
    for _ in 0..scale.long_turns() {
        for (i, size) in sizes.into_iter().enumerate() {
            our_turns[i].push(ours(&urls, size, timing(size), &mut losses[i]).await);
        }
        for (turns, each) in trials.iter_mut().zip(DELAYS) {
            turns.push(rslock(&urls, many, delay(many, each), timing(many)).await);
        }
    }
    let trials = DELAYS.into_iter().zip(trials.iter().map(|turns| typical(turns)));
    let (each, tuned) = trials.max_by(|a, b| a.1.rate.total_cmp(&b.1.rate)).unwrap();

    let (mut rows, base) = (Vec::new(), typical(&our_turns[0]).rate);
    for (i, size) in sizes.into_iter().enumerate() {
        let (ours, crowd) = (typical(&our_turns[i]), format!("One name, {size} clients"));
        let rate = |peer: &str, theirs| {
            Row::ratio(&format!("{crowd}: new owners"), "/s", ours.rate, peer, theirs)
        };
        let peer = format!("rslock at {:?}", delay(size, each));
        if size == many {
            rows.push(rate(&peer, tuned.rate).must(AtLeast(1.4)).aim(2.2).with_clients(size));
            let what = format!("{crowd}: p99 wait");
            let wait = Row::ratio(&what, "us", ours.p99_wait, &peer, tuned.p99_wait);
            rows.push(wait.must(AtMost(0.33)));
        } else {
            let once = Timing { window: scale.turn * 3, grace: Duration::ZERO };
            let theirs = rslock(&urls, size, delay(size, each), once).await;
            rows.push(rate(&peer, theirs.rate).with_clients(size));
        }
        if size >= many {
            let (must, aim) = if size == many { (0.7, 0.9) } else { (0.5, 0.8) };
            rows.push(rate(&format!("{few} clients"), base).must(AtLeast(must)).aim(aim));
            rows.push(losses[i].row(&crowd));
        }
    }
    rows
}

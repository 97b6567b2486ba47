//! A bank under faults. The test hands out transfers as a message queue would: again, to another
//! worker, when the first one is stopped or killed. No constraint in the database helps.

use std::collections::{BTreeSet, VecDeque};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Child, Nodes, PATIENCE, Postgres};
use redfence::fence::postgres::{Error, SQL, claim_all};
use redfence::{Client, Guard};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use crate::{connect, cue};

const TRANSFERS: i64 = 2000;
const LEASE: Duration = Duration::from_millis(600);

/// From, to and amount.
fn transfer(id: i64) -> (i64, i64, i64) {
    let from = id * 7 % 20;
    (from, (from + 1 + id % 19) % 20, 1 + id % 97)
}

struct Worker {
    process: Child,
    task: Option<i64>,
    /// When a stopped worker resumes: not before this time, nor before this transfer is booked.
    stopped: Option<(Instant, Option<i64>)>,
}

#[test]
fn transfers_add_up_while_holders_are_stopped_and_killed_and_nodes_fail() {
    if let Some(argument) = harness::child_argument() {
        return work(&argument);
    }
    let (nodes, db) = (Nodes::start(), Postgres::start());
    let operator = redfence::blocking::Client::builder(nodes.urls()).max_ttl(LEASE);
    operator.node_timeout(PATIENCE).build().unwrap().init().unwrap();
    db.psql(SQL);
    db.psql(
        "CREATE TABLE accounts AS SELECT id::bigint, 100000::bigint AS balance FROM generate_series(0, 19) id;
         CREATE TABLE booked (id bigint); CREATE INDEX ON booked (id);
         SELECT redfence_protect('accounts'), redfence_protect('booked')",
    );
    let (test, argument) =
        (harness::this_test!(), format!("{} {}", nodes.urls().join(","), db.url()));
    let spawn = || Worker { process: Child::test(test, &argument), task: None, stopped: None };
    let mut workers: Vec<_> = (0..8).map(|_| spawn()).collect();

    let mut queue: VecDeque<i64> = (0..TRANSFERS).collect();
    let mut to_interrupt: BTreeSet<i64> = (100..TRANSFERS).step_by(160).collect();
    let mut to_stop: BTreeSet<i64> = (199..TRANSFERS).step_by(400).collect();
    let (mut done, mut progress) = (BTreeSet::new(), Instant::now());
    let (mut stops, mut refused) = (0, 0);
    while !queue.is_empty()
        || workers.iter().any(|worker| worker.task.is_some() || worker.stopped.is_some())
    {
        assert!(progress.elapsed() < PATIENCE, "stuck after {} transfers", done.len());
        for worker in &mut workers {
            if let Some((until, id)) = worker.stopped {
                if Instant::now() < until || id.is_some_and(|id| !done.contains(&id)) {
                    continue;
                }
                worker.process.resume();
                // Not sooner: a process runs on for a moment after it is sent SIGSTOP.
                if id.is_some() {
                    worker.process.send("go");
                }
                worker.stopped = None;
            }
            match (worker.process.try_line().as_deref(), worker.task) {
                (Some("about to write"), Some(id)) => {
                    queue.push_front(id);
                    if id % 3 == 0 {
                        *worker = spawn();
                    } else {
                        worker.process.stop();
                        worker.stopped = Some((Instant::now(), Some(id)));
                        stops += 1;
                    }
                }
                (Some(outcome @ ("booked" | "overtaken" | "write refused")), Some(id)) => {
                    (worker.task, progress) = (None, Instant::now());
                    refused += usize::from(outcome == "write refused");
                    if outcome != "booked" {
                        queue.push_back(id);
                    } else if done.insert(id) {
                        break_nodes(&nodes, done.len());
                    }
                }
                (_, None) if !queue.is_empty() => {
                    let id = queue.pop_front().unwrap();
                    worker.task = Some(id);
                    worker.process.send(&format!("{id} {}", to_interrupt.remove(&id)));
                }
                // Stopped at whatever it happens to be doing.
                (_, Some(id)) if to_stop.remove(&id) => {
                    worker.process.stop();
                    worker.stopped = Some((Instant::now() + LEASE * 2, None));
                    queue.push_back(id);
                }
                _ => {}
            }
        }
        thread::sleep(Duration::from_millis(2));
    }

    let mut expected = [100_000; 20];
    for (from, to, amount) in (0..TRANSFERS).map(transfer) {
        expected[from as usize] -= amount;
        expected[to as usize] += amount;
    }
    println!(
        "{stops} holders were stopped before their write; {refused} stale writes were refused"
    );
    assert_eq!(db.psql("SELECT sum(balance) FROM accounts"), "2000000");
    assert_eq!(db.psql("SELECT count(*), count(DISTINCT id) FROM booked"), "2000|2000");
    assert_eq!(
        db.psql("SELECT balance FROM accounts ORDER BY id"),
        expected.map(|b| b.to_string()).join("\n")
    );
    assert!(stops > 0 && refused >= stops, "{stops} stopped, {refused} refused");
}

fn break_nodes(nodes: &Nodes, done: usize) {
    let (first, second) = (&nodes[done / 400 % 5], &nodes[(done / 400 + 1) % 5]);
    match done % 400 {
        50 => first.kill(),
        100 => second.pause(),
        200 => first.restart_empty(),
        300 => second.resume(),
        _ => {}
    }
}

#[tokio::main(flavor = "current_thread")]
async fn work(argument: &str) {
    let (urls, database) = argument.split_once(' ').unwrap();
    let locks = Client::builder([urls]).max_ttl(LEASE).build().unwrap();
    let mut db = connect(database).await;
    loop {
        let line = cue().await;
        let (id, interrupted) = line.split_once(' ').unwrap();
        let id = id.parse().unwrap();
        let (from, to, _) = transfer(id);
        let names = [from, to].map(|account| format!("account:{account}"));
        let guard = locks.mutex_all(&names).lock().await.unwrap();
        println!("{}", book(&mut db, &guard, id, interrupted == "true").await);
    }
}

/// Reads in one transaction and writes in another, so that only the fence connects the two.
async fn book(
    db: &mut tokio_postgres::Client,
    guard: &Guard,
    id: i64,
    interrupted: bool,
) -> &'static str {
    let (from, to, amount) = transfer(id);
    let Some(tx) = claimed(db, guard).await else { return "overtaken" };
    let read = "SELECT (SELECT balance FROM accounts WHERE id = $1), (SELECT balance FROM accounts WHERE id = $2),
                EXISTS (SELECT FROM booked WHERE id = $3)";
    let row = tx
        .query_typed(read, &[(&from, Type::INT8), (&to, Type::INT8), (&id, Type::INT8)])
        .await
        .unwrap()
        .remove(0);
    tx.commit().await.unwrap();
    if row.get(2) {
        return "booked";
    }
    if interrupted {
        println!("about to write");
        cue().await;
    }

    let Some(tx) = claimed(db, guard).await else { return "write refused" };
    let (debited, credited) = (row.get::<_, i64>(0) - amount, row.get::<_, i64>(1) + amount);
    let write = format!(
        "UPDATE accounts SET balance = {debited} WHERE id = {from};
         UPDATE accounts SET balance = {credited} WHERE id = {to}; INSERT INTO booked VALUES ({id})"
    );
    tx.batch_execute(&write).await.unwrap();
    tx.commit().await.unwrap();
    "booked"
}

async fn claimed<'a>(db: &'a mut tokio_postgres::Client, guard: &Guard) -> Option<Transaction<'a>> {
    let tx = db.transaction().await.unwrap();
    match claim_all(&tx, guard).await {
        Err(Error::Stale(_)) => return None,
        other => other.unwrap(),
    }
    Some(tx)
}

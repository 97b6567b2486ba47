//! A fleet with no fault but its own load: a crowd of waiters on one name, some of them dead and some
//! with garbled wake-ups, and a burst of large locks, on nodes whose time for a script grows
//! with its keys and whose answers wait for all that came before.

use std::sync::{Arc, Mutex};

use super::clock::{MS, SECOND, duration, sleep};
use super::process::{NEVER, Process, Role};
use super::world::Sim;
use crate::{Client, Guard, Lease};

/// What a node takes for each key of a script call, of which a name has two. It is slow, so that
/// few names overload it.
pub(super) const TIME_PER_KEY: i64 = 100;
const HOLD: i64 = 5 * MS;

type Outcome = Result<(), (&'static str, String)>;

pub(super) async fn check(sim: &Sim) -> Outcome {
    let garbling = std::mem::take(&mut sim.world().network.garbling);
    let (_, first) = start(sim).await;
    let bystanders =
        [hold(&first, "kept".into()).await, hold(&start(sim).await.1, "kept too".into()).await];
    readers_together(sim, &first).await?;
    crowd(sim, &first, garbling).await?;
    burst(sim, &first).await?;
    if !bystanders.iter().all(Guard::is_held) {
        return Err(("the load rule", "a hold was lost to load alone".into()));
    }
    drop(bystanders);
    sim.world().tally.count("seeds: Fleet");
    // Long enough for the entries of the dead to lapse.
    sleep(4 * SECOND).await;
    super::leftovers::nothing_is_left(sim)
}

async fn start(sim: &Sim) -> (Arc<Process>, Client) {
    let (process, client) = Process::start(sim, sim.plan.members, sim.plan.max_ttl, Role::Resident);
    client.status().await;
    (process, client)
}

async fn hold(client: &Client, name: String) -> Guard {
    let mutex = client.mutex(name).with_lease(Lease::renewing(duration(SECOND)));
    mutex.lock().await.expect("a free lock")
}

/// Readers who share an attempt keep a writer out until the last of them has gone.
async fn readers_together(sim: &Sim, first: &Client) -> Outcome {
    let (lock, writer) = (first.rwlock("read"), start(sim).await.1.mutex("read"));
    let mut readers = futures::future::join_all((0..3).map(|_| lock.read())).await;
    while !readers.is_empty() {
        if writer.try_lock().await.is_ok_and(|guard| guard.is_some()) {
            return Err(("P1", format!("a writer got in beside {readers:?}")));
        }
        let one = sim.world().dice.below(readers.len());
        drop(readers.swap_remove(one));
        sleep(10 * MS).await;
    }
    Ok(())
}

/// The living are served in the order of their arrival, and the dead delay them by 3 s in all.
async fn crowd(sim: &Sim, first: &Client, garbling: u32) -> Outcome {
    let gate = hold(first, "hot".into()).await;
    let (size, deaths, readers) = {
        let dice = &mut sim.world().dice;
        let size = dice.between(20, 60) as usize;
        match dice.percent(20) {
            true => (size, 0, 100),
            false => (size, dice.pick(&[0, 0, 10, 90]), dice.pick(&[0, 0, 30, 90, 100])),
        }
    };
    let (served, mut waiters) = (Arc::new(Mutex::new(Vec::new())), Vec::new());
    for number in 0..size {
        let ((process, client), served) = (start(sim).await, served.clone());
        let reads = sim.world().dice.percent(readers);
        process.run(async move {
            let lock = client.rwlock("hot");
            let guard = if reads { lock.read().await } else { lock.write().await };
            served.lock().unwrap().push((number, reads));
            // A crowd of readers must all get in with no release to wake them.
            sleep(if readers == 100 { 3 * SECOND } else { HOLD }).await;
            drop(guard);
        });
        waiters.push(process);
        // Order is promised for arrivals that are a round trip apart.
        sleep(10 * MS).await;
    }
    // Sometimes for longer than an entry lasts.
    let wait = sim.world().dice.pick(&[0, 0, 4 * SECOND]);
    sleep(wait).await;
    waiters.retain(|process| {
        let dies = sim.world().dice.percent(deaths);
        if dies {
            process.state().stop(NEVER);
        }
        !dies
    });
    sleep(10 * MS).await;
    sim.world().network.garbling = garbling;
    drop(gate);

    let delay = if waiters.len() < size { 4 * SECOND } else { 0 };
    // Readers alone do not wait for each other, and so must not wait for their own next look.
    let each = if readers == 100 { 5 * MS } else { HOLD + 20 * MS };
    // One that hears nothing comes at its next poll, and one that froze with a grant costs a lease.
    let each = each + if garbling > 0 { 2 * SECOND } else { 0 };
    let deadline = sim.time.now() + delay + size as i64 * each;
    while served.lock().unwrap().len() < waiters.len() {
        if sim.time.now() > deadline {
            return Err(("progress", format!("of {size}, only {served:?} were served in time")));
        }
        sleep(10 * MS).await;
    }
    sim.world().network.garbling = 0;
    let served = served.lock().unwrap();
    for (at, (number, reads)) in served.iter().enumerate() {
        let passes = |(other, too): &&(usize, bool)| other < number && !(*reads && *too);
        if let Some((passed, _)) = served[at..].iter().find(passes) {
            return Err(("the order rule", format!("waiter {number} passed waiter {passed}")));
        }
    }
    Ok(())
}

/// Several seconds' work for the nodes, asked for at once by one client or by a few.
async fn burst(sim: &Sim, first: &Client) -> Outcome {
    if !sim.world().dice.percent(25) {
        return Ok(());
    }
    sim.world().tally.count("path: burst");
    let mut clients = vec![first.clone()];
    for _ in 0..sim.plan.clients {
        clients.push(start(sim).await.1);
    }
    let take = async |number: usize| {
        let names = (0..64).map(|name| format!("{number}:{name}"));
        clients[number % clients.len()]
            .mutex_all(names)
            .lock_timeout(duration(60 * SECOND))
            .await
            .map(drop)
    };
    let outcomes = futures::future::try_join_all((0..200).map(take)).await;
    outcomes.map(drop).map_err(|error| ("progress", error.to_string()))
}

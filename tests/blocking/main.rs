//! The blocking API, and the dedicated thread under it.

#[path = "../support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use harness::{Nodes, PATIENCE, Port, eventually_blocking};
use redfence::blocking::{Client, ClientBuilder};
use redfence::{ErrorKind, Lease, LossReason};
use support::{LONG, SECOND, holders};

fn ready(builder: ClientBuilder) -> Client {
    let client = builder.node_timeout(LONG / 2).build().unwrap();
    client.init().unwrap();
    client
}

fn client(nodes: &Nodes) -> Client {
    ready(Client::builder(nodes.urls()))
}

/// Keeps the thread busy without ever yielding.
fn compute(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

#[test]
fn a_one_second_lease_survives_five_seconds_of_computation() {
    let nodes = Nodes::start();
    let guard = client(&nodes).mutex("job").with_lease(Lease::renewing(SECOND)).lock().unwrap();
    assert!(guard.run_to_end(|| compute(5 * SECOND)).held());
    assert!(client(&nodes).mutex("job").try_lock().unwrap().is_none());
    guard.release().unwrap();
}

#[tokio::test]
async fn a_blocked_runtime_keeps_its_lock_only_with_the_dedicated_thread() {
    let nodes = Nodes::start();
    redfence::Client::builder(nodes.urls()).build().unwrap().init().await.unwrap();
    let lock = async |name: &str, dedicated| {
        let builder = redfence::Client::builder(nodes.urls()).lease(Lease::renewing(SECOND));
        builder.dedicated_thread(dedicated).build().unwrap().mutex(name).lock().await.unwrap()
    };
    let (kept, lost) = (lock("kept", true).await, lock("lost", false).await);
    std::thread::sleep(5 * SECOND);
    assert_eq!((kept.is_held(), lost.is_held()), (true, false));
    assert_eq!((holders(&nodes, "kept"), holders(&nodes, "lost")), (5, 0));
    kept.release().await.unwrap();
}

/// More cycles than tokio's budget for one poll of a task, then a time-out and a shutdown.
fn whole_life(nodes: &Nodes) {
    let client = client(nodes);
    let mutex = client.mutex("job");
    let tokens: Vec<_> = (0..300).map(|_| mutex.lock().unwrap().token()).collect();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later));
    let guard = mutex.lock().unwrap();
    assert_eq!(mutex.lock_timeout(SECOND).unwrap_err().kind(), ErrorKind::Timeout);
    client.shutdown();
    assert_eq!(guard.lost(), LossReason::Shutdown);
}

#[tokio::test]
async fn it_works_inside_a_single_threaded_runtime() {
    whole_life(&Nodes::of(3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn it_works_inside_a_task() {
    tokio::spawn(async { whole_life(&Nodes::of(3)) }).await.unwrap();
}

#[test]
fn it_works_inside_a_runtime_with_no_timers_or_sockets() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async { whole_life(&Nodes::of(3)) });
}

#[test]
fn threads_take_turns() {
    let nodes = Nodes::of(3);
    let add_one = |_| {
        let count: Option<u32> = nodes[0].cmd(&["GET", "count"]);
        nodes[0].run(&["SET", "count", &(count.unwrap_or(0) + 1).to_string()]);
    };
    let clients = [client(&nodes), client(&nodes)];
    std::thread::scope(|scope| {
        for client in clients.iter().cycle().take(6) {
            scope.spawn(|| {
                for _ in 0..20 {
                    assert!(client.mutex("job").with_lock(PATIENCE, add_one).unwrap().held());
                }
            });
        }
    });
    assert_eq!(nodes[0].get("count").as_deref(), Some("120"));
}

#[test]
fn every_kind_of_lock_is_there() {
    let nodes = Nodes::of(3);
    let client = ready(Client::builder(nodes.urls()).key_prefix("shop:"));
    let rwlock = client.rwlock("a");
    let readers = [rwlock.read().unwrap(), rwlock.try_read().unwrap().unwrap()];
    assert!(rwlock.try_write().unwrap().is_none());
    drop(readers);
    let both = client.mutex_all(["a", "b"]).lock().unwrap();
    assert!(holders(&nodes, "shop:b") >= 2);
    assert_eq!(rwlock.read_timeout(SECOND).unwrap_err().kind(), ErrorKind::Timeout);
    both.release().unwrap();

    let owner = client.owner();
    let nested = owner.mutex("a").with_lock(PATIENCE, |token| {
        token == owner.mutex("a").try_lock().unwrap().unwrap().token()
    });
    assert!(nested.unwrap().into_output());
}

#[test]
fn so_are_the_semaphore_the_election_and_the_ways_to_pass_a_lock_on() {
    let nodes = Nodes::of(3);
    let client = client(&nodes);
    let provider = client.semaphore("provider", 2);
    let permits = [provider.acquire().unwrap(), provider.acquire_timeout(PATIENCE).unwrap()];
    assert_ne!(permits[0].permit(), permits[1].permit());
    assert!(provider.try_acquire().unwrap().is_none());

    let election = client.election("scheduler");
    let mut observer = election.observe();
    assert_eq!(observer.next().unwrap(), None);
    let leader = election.campaign("here").unwrap();
    assert_eq!(observer.next().unwrap().unwrap().token(), leader.token());
    assert_eq!(election.leader().unwrap().unwrap().value(), "here");

    let prices = client.rwlock("prices");
    let handoff = prices.write().unwrap().detach().unwrap();
    let _reader = client.resume(&handoff).unwrap().downgrade().unwrap();
    assert_eq!(client.resume(&handoff).unwrap_err().kind(), ErrorKind::Lost);
    let writable = prices.with_read(PATIENCE, |_| prices.try_write().unwrap().is_some());
    assert!(!writable.unwrap().into_output());
}

#[test]
fn a_holder_learns_of_its_loss() {
    let nodes = Nodes::of(3);
    let client = client(&nodes);
    let guard = client.mutex("job").with_lease(Lease::renewing(3 * SECOND)).lock().unwrap();
    assert_eq!(guard.lost_timeout(SECOND / 20), None);
    assert!(client.inspect("job").unwrap().is_held());
    assert!(client.force_unlock("job").unwrap());
    assert_eq!(guard.lost_timeout(Duration::MAX), Some(LossReason::Taken));
    assert_eq!(guard.release().unwrap_err().kind(), ErrorKind::Lost);
}

#[test]
fn work_that_outlasts_a_fixed_lease_is_reported_unless_it_extends() {
    let nodes = Nodes::of(3);
    let client = ready(Client::builder(nodes.urls()).lease(Lease::fixed(SECOND)));
    let extended = client.mutex("extended").lock().unwrap();
    extended.extend(PATIENCE).unwrap();
    let outcome = client.mutex("job").with_lock(PATIENCE, |_| std::thread::sleep(SECOND)).unwrap();
    assert_eq!(outcome.loss(), Some(LossReason::Expired));
    assert!(extended.is_held());
}

#[test]
fn a_panic_releases_even_if_it_drops_the_client_too() {
    let nodes = Nodes::of(3);
    let client = ready(Client::builder(nodes.urls()).lease(Lease::fixed(3 * PATIENCE)));
    let worker = std::thread::spawn(move || {
        let _guard = client.mutex("job").lock().unwrap();
        std::panic::resume_unwind(Box::new("the work failed"));
    });
    assert!(worker.join().unwrap_err().is::<&str>());
    eventually_blocking("the lock is free", || holders(&nodes, "job") == 0);
}

#[test]
fn drain_waits_for_guards_on_other_threads() {
    let nodes = Nodes::of(3);
    let client = client(&nodes);
    let guard = client.mutex("job").lock().unwrap();
    assert_eq!(client.drain(SECOND / 20).unwrap_err().kind(), ErrorKind::Timeout);
    std::thread::spawn(|| drop(guard));
    client.drain(PATIENCE).unwrap();
    assert_eq!(client.mutex("job").lock().unwrap_err().kind(), ErrorKind::Shutdown);
}

#[test]
fn dead_nodes_are_unavailable() {
    let dead = Port::reserve();
    let client = Client::builder([dead.url()]).build().unwrap();
    assert_eq!(client.mutex("job").try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(!client.status().has_quorum());
}

#[test]
fn a_cloned_builder_keeps_its_settings_and_goes_its_own_way() {
    let nodes = Nodes::of(1);
    let shop = Client::builder(nodes.urls()).key_prefix("shop:").share_process(false);
    let error = shop.clone().label("x".repeat(257)).build().unwrap_err();
    assert!(error.to_string().contains("label"), "{error}");
    let _guard = ready(shop.clone().require_agreement(true)).mutex("job").lock().unwrap();
    assert!(nodes[0].get("shop:job").is_some());
    assert!(shop.build().unwrap().mutex("job").try_lock().unwrap().is_none());
}

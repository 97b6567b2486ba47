//! A holder hears of its loss although the program's log writer or metrics recorder blocks.
//!
//! Both are global, so each test runs in a process of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};

use futures::future::join_all;
use harness::{Child, PATIENCE, Route, eventually_blocking, this_test};
use redfence::{Client, ClientBuilder, Guard, Lease, LossReason};
use tokio::runtime::Runtime;
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::support::*;
use crate::{initialised, multi_threaded, single_threaded};

const HOLDS: usize = 20;

static STUCK: AtomicBool = AtomicBool::new(false);
static CAUGHT: AtomicBool = AtomicBool::new(false);

/// Never returns once [`STUCK`] is set.
fn output() {
    while STUCK.load(SeqCst) {
        CAUGHT.store(true, SeqCst);
        std::thread::park();
    }
}

fn log_at(level: Level) {
    let writer = || {
        output();
        io::sink()
    };
    let log = tracing_subscriber::fmt().with_max_level(level).with_span_events(FmtSpan::FULL);
    log.with_writer(writer).init();
}

fn until_caught() {
    eventually_blocking("the library is stuck in its output", || CAUGHT.load(SeqCst));
}

/// `body` ends in [`pass`], since dropping what it has made would wait for the stuck threads.
fn in_own_process(test: &str, body: impl FnOnce(&Route)) {
    if let Some(ports) = harness::child_argument() {
        std::panic::set_hook(Box::new(|panic| {
            println!("{panic}");
            std::process::exit(1)
        }));
        return body(&Route::to(ports.split(',').map(|port| port.parse().unwrap())));
    }
    let nodes = initialised(3);
    let ports: Vec<_> = nodes.iter().map(|node| node.port().to_string()).collect();
    Child::test(test, &ports.join(",")).expect("passed");
}

fn pass() -> ! {
    println!("passed");
    std::process::exit(0)
}

fn name(number: usize) -> String {
    format!("order:{number}")
}

fn hold_many(runtime: &Runtime, builder: ClientBuilder, lease: Lease) -> (Client, Vec<Guard>) {
    runtime.block_on(async {
        let client = ready(builder.lease(lease)).await;
        let mutexes: Vec<_> = (0..HOLDS).map(|number| client.mutex(name(number))).collect();
        (client, join_all(mutexes.iter().map(take)).await)
    })
}

/// Has one task wait for each loss. They all wait by the time that this returns.
fn watch(runtime: &Runtime, guards: &[Guard]) -> Receiver<LossReason> {
    let ((tell, losses), (begin, begun)) = (channel(), channel());
    for guard in guards {
        let (mut lost, tell, begin) = (Box::pin(guard.lost()), tell.clone(), begin.clone());
        runtime.spawn(async move {
            assert!(futures::poll!(&mut lost).is_pending());
            begin.send(()).unwrap();
            tell.send(lost.await).unwrap();
        });
        begun.recv().unwrap();
    }
    losses
}

fn all_hear(losses: &Receiver<LossReason>, reason: LossReason) -> ! {
    for heard in 0..HOLDS {
        assert_eq!(losses.recv_timeout(PATIENCE / 2), Ok(reason), "after {heard} had heard");
    }
    until_caught();
    pass()
}

/// The client reports the closed connections at once, long before any lease ends.
fn cut_off(route: &Route) {
    STUCK.store(true, SeqCst);
    for link in route.iter() {
        link.cut();
        link.disconnect();
    }
    until_caught();
}

fn lapse(route: &Route, dedicated: bool) {
    let (runtime, builder) = (multi_threaded(2), builder(route.urls()).dedicated_thread(dedicated));
    let (_client, guards) = hold_many(&runtime, builder, Lease::renewing(SECOND * 3));
    let losses = watch(&runtime, &guards);
    cut_off(route);
    all_hear(&losses, LossReason::NotRenewed)
}

#[test]
fn leases_that_lapse_are_signalled_with_a_dedicated_thread() {
    in_own_process(this_test!(), |route| {
        log_at(Level::WARN);
        lapse(route, true);
    });
}

#[test]
fn leases_that_lapse_are_signalled_while_a_worker_is_stuck() {
    in_own_process(this_test!(), |route| {
        log_at(Level::WARN);
        lapse(route, false);
    });
}

#[test]
fn a_blocking_guard_hears_of_its_loss() {
    in_own_process(this_test!(), |route| {
        log_at(Level::WARN);
        let client = redfence::blocking::Client::builder(route.urls()).build().unwrap();
        let guard = client.mutex(NAME).with_lease(Lease::renewing(SECOND * 2)).lock().unwrap();
        cut_off(route);
        assert_eq!(guard.lost_timeout(PATIENCE / 2), Some(LossReason::NotRenewed));
        pass()
    });
}

#[test]
fn the_report_of_one_lock_that_is_taken_does_not_hold_back_the_news_of_the_next() {
    in_own_process(this_test!(), |route| {
        log_at(Level::WARN);
        let (runtime, builder) = (multi_threaded(2), builder(route.urls()).dedicated_thread(true));
        let (_client, guards) =
            hold_many(&runtime, builder, Lease::renewing(LONG).renew_every(ms(100)));
        let losses = watch(&runtime, &guards);
        runtime.block_on(async {
            let operator = connect(route.urls()).await;
            STUCK.store(true, SeqCst);
            // A repair may be on its way, so one deletion need not be enough.
            harness::eventually_async("every holder knows", async || {
                join_all((0..HOLDS).map(|number| operator.force_unlock(name(number)))).await;
                !guards.iter().any(Guard::is_held)
            })
            .await;
        });
        all_hear(&losses, LossReason::Taken)
    });
}

#[test]
fn a_shutdown_that_is_stuck_in_its_report_has_told_every_holder() {
    in_own_process(this_test!(), |route| {
        log_at(Level::WARN);
        let runtime = multi_threaded(2);
        let (client, guards) = hold_many(&runtime, builder(route.urls()), Lease::renewing(LONG));
        let losses = watch(&runtime, &guards);
        STUCK.store(true, SeqCst);
        runtime.spawn(async move { client.shutdown().await });
        all_hear(&losses, LossReason::Shutdown)
    });
}

#[test]
fn run_drops_its_work_and_returns_though_its_span_is_logged() {
    in_own_process(this_test!(), |route| {
        log_at(Level::DEBUG);
        let runtime = single_threaded();
        let builder = builder(route.urls()).dedicated_thread(true).lease(Lease::fixed(SECOND * 2));
        let guard = runtime.block_on(async { lock(&ready(builder).await).await });
        let owned = Arc::new(());
        let mut run = Box::pin(guard.run({
            let owned = owned.clone();
            async move {
                std::future::pending::<()>().await;
                drop(owned)
            }
        }));
        runtime.block_on(async { assert!(futures::poll!(&mut run).is_pending()) });
        STUCK.store(true, SeqCst);
        eventually_blocking("the lease ends", || !guard.is_held());
        assert_eq!(runtime.block_on(run).unwrap_err().loss_reason(), Some(LossReason::Expired));
        assert_eq!(Arc::strong_count(&owned), 1);
        until_caught();
        pass()
    });
}

#[cfg(feature = "metrics")]
#[test]
fn leases_that_lapse_are_signalled_while_the_metrics_recorder_is_stuck() {
    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    struct Recorder;

    impl metrics::Recorder for Recorder {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
            output();
            Counter::noop()
        }

        fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::noop()
        }

        fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::noop()
        }
    }

    in_own_process(this_test!(), |route| {
        assert!(metrics::set_global_recorder(Recorder).is_ok());
        lapse(route, true);
    });
}

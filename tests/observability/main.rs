//! The events and metrics of known runs. Every test captures a log, since tracing caches across
//! threads whether anybody listens.

mod outages;
mod recording;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::time::Instant;

use harness::{Child, Nodes, Spec, eventually, eventually_async};
use recording::{Log, Metrics};
use redfence::fence::local::Fence;
use redfence::{Client, Lease};
use support::{SECOND, until_settled};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Level};

async fn settled(urls: Vec<String>) -> Client {
    let client = support::ready(Client::builder(urls).max_ttl(3 * SECOND)).await;
    until_settled(&client).await;
    client
}

#[tokio::test]
async fn acquires_are_counted_and_timed_by_outcome() {
    let (nodes, metrics, _log) = (Nodes::of(3), Metrics::default(), Log::capture(Level::INFO));
    let _recording = metrics::set_default_local_recorder(&metrics);
    let client = settled(nodes.urls()).await;
    let (mutex, start) = (client.mutex("secret-name"), Instant::now());

    let guard = mutex.lock().await.unwrap();
    for _ in 0..2 {
        assert!(mutex.try_lock().await.unwrap().is_none());
    }
    mutex.lock_timeout(SECOND).await.unwrap_err();
    timeout(SECOND / 4, mutex.lock()).await.unwrap_err();
    guard.release().await.unwrap();
    let elapsed = start.elapsed().as_secs_f64();
    nodes.iter().for_each(|node| node.kill());
    mutex.try_lock().await.unwrap_err();
    client.shutdown().await;
    mutex.lock().await.unwrap_err();

    for (outcome, count, least) in [
        ("acquired", 1, 0.0),
        ("busy", 2, 0.0),
        ("timeout", 1, 1.0),
        ("cancelled", 1, 0.2),
        ("unavailable", 1, 0.0),
        ("shutdown", 1, 0.0),
    ] {
        let total = metrics.sum(&format!("redfence_acquires_total{{outcome={outcome}}}"));
        let waits = metrics.samples(&format!("redfence_wait_seconds{{outcome={outcome}}}"));
        assert_eq!((total as usize, waits.len()), (count, count), "{outcome}");
        assert!((least..start.elapsed().as_secs_f64()).contains(&waits[0]), "{outcome} {waits:?}");
    }
    let holds = metrics.samples("redfence_hold_seconds");
    assert!(holds.len() == 1 && (1.25..elapsed).contains(&holds[0]), "{holds:?}");
    for series in metrics.names() {
        assert!(!series.contains("secret-name") && !series.contains("losses"), "{series}");
        assert!(metrics.described.lock().unwrap().contains(series.split('{').next().unwrap()));
    }
}

#[tokio::test]
async fn every_kind_is_counted_and_a_lock_that_is_passed_on_is_no_loss() {
    let (nodes, metrics, _log) = (Nodes::of(3), Metrics::default(), Log::capture(Level::INFO));
    let _recording = metrics::set_default_local_recorder(&metrics);
    let client = settled(nodes.urls()).await;
    drop(client.semaphore("provider", 2).acquire().await.unwrap());
    drop(client.election("scheduler").campaign("").await.unwrap());
    let handoff = client.mutex("job").lock().await.unwrap().detach().await.unwrap();
    let reader = client.resume(&handoff).await.unwrap().downgrade().await.unwrap();
    client.resume(&handoff).await.unwrap_err();
    reader.release().await.unwrap();

    assert_eq!(metrics.sum("redfence_acquires_total{outcome=acquired}"), 3.0);
    for (call, outcome) in
        [("detach", "done"), ("resume", "done"), ("resume", "lost"), ("downgrade", "done")]
    {
        let series = format!("redfence_successions_total{{call={call}}}{{outcome={outcome}}}");
        assert_eq!(metrics.sum(&series), 1.0, "{series} in {:?}", metrics.names());
    }
    assert!(!metrics.names().iter().any(|series| series.contains("losses")));
}

#[tokio::test]
async fn renewals_are_counted_with_the_validity_that_was_left() {
    let (nodes, metrics, _log) = (Nodes::of(3), Metrics::default(), Log::capture(Level::INFO));
    let _recording = metrics::set_default_local_recorder(&metrics);
    let client = settled(nodes.urls()).await;
    let guard = client.mutex("job").with_lease(Lease::fixed(3 * SECOND)).lock().await.unwrap();
    let mut bounds = Vec::new();
    for _ in 0..3 {
        sleep(SECOND / 4).await;
        let (before, start) = (guard.remaining(), Instant::now());
        guard.extend(3 * SECOND).await.unwrap();
        let after = before.saturating_sub(start.elapsed() + SECOND / 10);
        bounds.push(after.as_secs_f64()..before.as_secs_f64());
    }
    let left = metrics.samples("redfence_validity_left_seconds");
    assert!(
        left.len() >= 3
            && metrics.sum("redfence_renewals_total{outcome=renewed}") as usize == left.len()
    );
    assert!(
        bounds.iter().all(|range| left.iter().any(|it| range.contains(it))),
        "{left:?} {bounds:?}"
    );
    assert_eq!(metrics.sum("redfence_renewals_total{outcome=failed}"), 0.0);
}

#[tokio::test]
async fn each_loss_is_one_warning_and_one_count_under_its_reason() {
    let (nodes, metrics) = (Nodes::of(3), Metrics::default());
    let (log, _capturing) = Log::capture(Level::WARN);
    let _recording = metrics::set_default_local_recorder(&metrics);
    let (client, other) = (settled(nodes.urls()).await, settled(nodes.urls()).await);
    let renewing = Lease::renewing(3 * SECOND);
    let lock = async |client: &Client, name, lease| {
        client.mutex(name).with_lease(lease).lock().await.unwrap()
    };
    let guards = [
        ("expired", lock(&client, "expired", Lease::fixed(SECOND)).await),
        ("max_hold", lock(&client, "max_hold", renewing.max_hold(SECOND)).await),
        ("taken", lock(&client, "taken", renewing).await),
        ("shutdown", lock(&other, "shutdown", renewing).await),
        ("not_renewed", lock(&client, "not_renewed", renewing).await),
    ];
    client.force_unlock("taken").await.unwrap();
    other.shutdown().await;
    guards[2].1.lost().await;
    nodes.iter().for_each(|node| node.kill());

    for (reason, guard) in guards {
        guard.lost().await;
        let fields = format!("lock={reason:?} token={} reason={reason:?}", guard.token());
        drop(guard);
        eventually(&fields, || !log.lines(&fields).is_empty()).await;
        assert_eq!(metrics.sum(&format!("redfence_losses_total{{reason={reason}}}")), 1.0);
    }
    assert_eq!(log.lines("lock lost").len(), 5);
    assert_eq!(metrics.samples("redfence_hold_seconds").len(), 5);
    assert!(metrics.sum("redfence_renewals_total{outcome=failed}") >= 1.0);
}

#[tokio::test]
async fn a_loss_is_logged_in_the_span_of_the_caller_that_took_the_lock() {
    let nodes = Nodes::of(1);
    let (log, _capturing) = Log::capture(Level::INFO);
    let client = settled(nodes.urls()).await;
    let lock = async |order: u32| {
        let mutex = client.mutex(format!("order:{order}")).with_lease(Lease::fixed(SECOND));
        support::take(&mutex).instrument(tracing::info_span!("request", order)).await
    };
    let _guards = [lock(1).await, lock(2).await];
    eventually("both are lost", || log.lines("lock lost").len() == 2).await;
    for order in [1, 2] {
        let line = log.lines(&format!("lock=\"order:{order}\"")).concat();
        assert!(line.starts_with(&format!("WARN request{{order={order}}}: ")), "{line}");
    }
}

/// In a process of its own, since the gauge would also show the holds of other tests.
#[tokio::test]
async fn a_gauge_follows_the_age_of_the_oldest_hold_among_all_clients() {
    let Some(url) = harness::child_argument() else {
        let nodes = Nodes::of(1);
        Child::test(harness::this_test!(), &nodes.urls()[0]).expect("all checked");
        return;
    };
    let (metrics, _log) = (Metrics::default(), Log::capture(Level::INFO));
    let _recording = metrics::set_default_local_recorder(&metrics);
    let (client, other) = (settled(vec![url.clone()]).await, settled(vec![url]).await);
    let age = || metrics.sum("redfence_oldest_hold_seconds");
    let lock = async |client: &Client, name| {
        let lease = Lease::renewing(3 * SECOND).renew_every(SECOND / 10);
        (Instant::now(), support::take(&client.mutex(name).with_lease(lease)).await)
    };
    let (first_asked, first) = lock(&client, "first").await;
    eventually("the first is a second old", || age() >= 1.0).await;
    let (second_asked, second) = lock(&client, "second").await;
    eventually("it still counts", || age() >= second_asked.elapsed().as_secs_f64() + 0.5).await;
    assert!(age() <= first_asked.elapsed().as_secs_f64());

    let (_, brief) = lock(&other, "brief").await;
    sleep(SECOND / 2).await;
    brief.release().await.unwrap();
    assert!(age() >= 1.0, "another client's work hides the old hold: {}", age());

    first.release().await.unwrap();
    eventually("the second counts", || age() <= second_asked.elapsed().as_secs_f64()).await;
    assert!(age() > 0.0);
    second.release().await.unwrap();
    eventually("nothing is held", || age() == 0.0).await;
    println!("all checked");
}

#[test]
fn a_floor_that_a_fence_could_not_write_is_a_warning() {
    let (log, _capture) = Log::capture(Level::WARN);
    let directory = tempfile::tempdir().unwrap();
    let fence: Fence = Fence::open(directory.path().join("printer.fence"), 10).unwrap();
    fence.raise_floor("33".parse().unwrap());
    assert_eq!(log.lines("floor"), [""; 0]);

    directory.close().unwrap();
    fence.raise_floor("34".parse().unwrap());
    let said = log.lines("floor").concat();
    assert!(said.contains("printer.fence") && said.contains("No such file"), "{said}");
}

#[tokio::test]
async fn latency_and_errors_are_put_down_to_the_right_node() {
    let (nodes, metrics, _log) = (Nodes::of(3), Metrics::default(), Log::capture(Level::INFO));
    let route = nodes.route();
    let client = settled(route.urls()).await;
    let _recording = metrics::set_default_local_recorder(&metrics);
    let of = |name: &str, node: usize| {
        metrics.samples(&format!("redfence_node_{name}{{node={}}}", route[node].address()))
    };
    route[1].delay(SECOND / 5);
    nodes[2].kill();
    for _ in 0..5 {
        client.mutex("job").lock().await.unwrap().release().await.unwrap();
    }
    assert!(of("latency_seconds", 0).iter().any(|&latency| latency < 0.2));
    assert!(of("latency_seconds", 1).iter().filter(|&&latency| latency >= 0.2).count() >= 5);
    assert_eq!([0, 1, 2].map(|node| of("errors_total", node).is_empty()), [true, true, false]);
}

#[tokio::test]
async fn overload_is_one_warning_a_gauge_of_waiting_attempts_and_the_nodes_lag() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let (metrics, (log, _capturing)) = (Metrics::default(), Log::capture(Level::WARN));
    let _recording = metrics::set_default_local_recorder(&metrics);
    let client = settled(route.urls()).await;
    client.mutex("usual").lock().await.unwrap().release().await.unwrap();
    route[0].delay(SECOND / 3);

    let large = |number| client.mutex_all((0..256).map(|name| format!("{number}:{name}")));
    let locks = (0..4).map(async |number| drop(large(number).lock().await.unwrap()));
    let waiting = || metrics.sum("redfence_attempts_waiting");
    tokio::join!(futures::future::join_all(locks), eventually("three wait", || waiting() == 3.0));
    assert_eq!(waiting(), 0.0);
    assert!(metrics.samples("redfence_node_lag_seconds").iter().any(|lag| *lag > 0.1));
    assert_eq!(log.lines("the nodes are overloaded").len(), 1, "{:?}", log.lines(""));
}

#[tokio::test]
async fn a_healthy_client_is_quiet() {
    let nodes = Nodes::of(3);
    let (log, _capturing) = Log::capture(Level::INFO);
    settled(nodes.urls()).await;
    assert_eq!(log.lines("WARN"), [""; 0]);
    log.clear();
    let client = settled(nodes.urls()).await;
    let guard = client.mutex("job").lock().await.unwrap();
    client.mutex("job").lock_timeout(3 * SECOND / 2).await.unwrap_err();
    guard.release().await.unwrap();
    client.shutdown().await;
    assert_eq!(log.lines(""), [""; 0]);
}

#[tokio::test]
async fn a_change_of_a_nodes_state_is_one_line_without_its_password() {
    let spec = Spec::new().args(["--requirepass", "hunter2"]).login("default", "hunter2");
    let nodes = Nodes::with(vec![spec; 3]);
    let (log, _capturing) = Log::capture(Level::INFO);
    let client =
        settled(nodes.iter().map(|n| format!("redis://:hunter2@{}", n.address())).collect()).await;
    log.clear();
    nodes[0].kill();
    for _ in 0..100 {
        client.mutex("job").lock().await.unwrap().release().await.unwrap();
        sleep(SECOND / 100).await;
    }
    nodes[0].restart_empty();
    eventually_async("it serves again", async || client.status().await.is_settled()).await;

    let mut lines = log.lines("");
    // Two slow rounds in a row give this warning, which is about no one node.
    lines.retain(|line| !line.contains("the nodes are overloaded"));
    assert_eq!(lines, log.lines(&nodes[0].address()));
    assert_eq!(log.lines("hunter2"), [""; 0]);
    let [down, quarantine, serves] = &lines[..] else { panic!("{lines:#?}") };
    assert!(down.starts_with("WARN") && down.contains("connection"), "{lines:#?}");
    assert!(quarantine.starts_with("WARN") && quarantine.contains("quarantine"), "{lines:#?}");
    assert!(serves.starts_with("INFO") && serves.contains("node serves"), "{lines:#?}");
}

#[tokio::test]
async fn spans_tie_an_acquire_and_the_work_to_their_lock() {
    let nodes = Nodes::of(1);
    let (log, _capturing) = Log::capture(Level::DEBUG);
    let mutex = settled(nodes.urls()).await.mutex("line\nbreak");
    let work = |token| async move {
        tracing::info!("working");
        token
    };
    let token = mutex.with_lock(harness::PATIENCE, work).await.unwrap().into_output();
    let lock = r#"lock="line\nbreak""#;
    assert_eq!(
        log.lines(&format!("acquire{{{lock}}}: redfence::observe: acquired token={token}")).len(),
        1
    );
    assert_eq!(
        log.lines(&format!("locked{{{lock} token={token}}}: observability: working")).len(),
        1
    );
    assert_eq!(log.lines(&format!("released {lock} token={token}")).len(), 1);
}

#[test]
fn the_manual_lists_exactly_the_metrics_that_exist() {
    let metrics = Metrics::default();
    metrics::with_local_recorder(&metrics, || {
        Client::builder([harness::Port::reserve().url()]).build().unwrap()
    });
    let rows = include_str!("../../docs/monitoring.md")
        .lines()
        .filter(|row| row.starts_with("| `redfence_"));
    let listed: BTreeSet<String> =
        rows.map(|row| row.split('`').nth(1).unwrap().to_owned()).collect();
    assert_eq!(listed, *metrics.described.lock().unwrap());
}

#[test]
fn the_alerts_name_only_metrics_and_labels_that_exist() {
    let metrics = Metrics::default();
    metrics::with_local_recorder(&metrics, || {
        Client::builder([harness::Port::reserve().url()]).build().unwrap()
    });
    let (rules, manual) =
        (include_str!("../../docs/alerts.yml"), include_str!("../../docs/monitoring.md"));
    let described = metrics.described.lock().unwrap();
    let uses: Vec<_> = rules.match_indices("redfence_").map(|(at, _)| &rules[at..]).collect();
    assert!(uses.len() >= rules.matches("- alert:").count() && !uses.is_empty());
    for text in uses {
        let (name, rest) =
            text.split_at(text.find(|c: char| c != '_' && !c.is_alphanumeric()).unwrap());
        let name = name.trim_end_matches("_bucket");
        assert!(described.contains(name), "there is no metric {name}");
        let Some((selector, _)) = rest.strip_prefix('{').and_then(|it| it.split_once('}')) else {
            continue;
        };
        let row = manual.lines().find(|row| row.starts_with(&format!("| `{name}`"))).unwrap();
        let (label, values) = selector.split_once('=').unwrap();
        assert!(row.contains(&format!("`{label}`")), "{name} has no label {label}");
        for value in values.trim_matches(['~', '"']).split('|') {
            assert!(manual.contains(&format!("`{value}`")), "{label} is never {value}");
        }
    }
}

#[tokio::test]
async fn a_slew_and_a_leap_are_each_one_line_and_one_count() {
    let specs = [Spec::new().clock_rate(1.08), Spec::new().movable_clock(), Spec::new()];
    let (nodes, metrics) = (Nodes::with(specs), Metrics::default());
    let (log, _capture) = Log::capture(Level::WARN);
    let _recording = metrics::set_default_local_recorder(&metrics);
    let client = support::ready(Client::builder(nodes.urls())).await;
    eventually_async("the slew shows", async || {
        !client.check_clocks().await.nodes()[0].warnings().is_empty()
    })
    .await;
    nodes[1].set_clock_offset_ms(-3_600_000);
    client.check_clocks().await;

    let series =
        |name, node: usize| format!("redfence_node_{name}{{node={}}}", nodes[node].address());
    for (node, kind, text) in [(0, "rate", "% fast"), (1, "leap", "leapt"), (1, "offset", "behind")]
    {
        assert_eq!(
            metrics.sum(&format!("{}{{kind={kind}}}", series("clock_faults_total", node))),
            1.0
        );
        assert_eq!(log.lines(text).len(), 1, "{text}");
    }
    assert!((1.01..1.09).contains(&metrics.sum(&series("clock_rate", 0))));
    assert_eq!((metrics.sum(&series("clock_offset_seconds", 1)) / 60.0).round(), -60.0);
}

//! Who holds a lock, and taking it from one owner.

use crate::every_kind::Kind;
use crate::support::*;
use harness::{Child, Node, Nodes, PATIENCE, Spec, eventually_async};
use redfence::{Client, ErrorKind, Guard, Inspection, Lease, LockKind, LossReason};
use std::time::SystemTime;

/// An owner id as any client might have it.
pub fn owner(number: u64) -> String {
    format!("rf:{number:020x}{number:012x}")
}

/// Writes the key and the record of an exclusive holder, as docs/format.md has them.
pub fn plant(node: &Node, prefix: &str, name: &str, owner: &str) {
    let (key, now) = (format!("{prefix}{name}"), time(node) / 1000);
    let record = format!("{owner} 1 60000 {} 0 0 held x {now} 0 7 0   ", now + 60_000);
    node.run(&["SET", &key, owner, "PX", "60000"]);
    node.run(&["HSET", &format!("{prefix}{MARKER}"), &format!("@{key}"), &record]);
}

fn records(node: &Node) -> Vec<String> {
    node.cmd(&["KEYS", "redfence:client:*"])
}

async fn labelled(nodes: &Nodes, label: &str) -> Client {
    ready(builder(nodes.urls()).label(label).lease(Lease::fixed(LONG))).await
}

async fn inspect(nodes: &Nodes) -> Inspection {
    client(nodes.urls()).inspect(NAME).await.unwrap()
}

fn labels(seen: &Inspection) -> Vec<&str> {
    let mut labels: Vec<_> = seen.holders().iter().map(|it| it.label().unwrap()).collect();
    labels.sort();
    labels
}

fn owner_labelled(seen: &Inspection, label: &str) -> String {
    seen.holders().iter().find(|it| it.label() == Some(label)).unwrap().owner_id().to_owned()
}

async fn assert_taken(guard: &Guard) {
    assert_eq!(guard.extend(LONG).await.unwrap_err().loss_reason(), Some(LossReason::Taken));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_is_shown_with_its_host_process_label_lease_and_waiters() {
    let nodes = Nodes::of(3);
    let (before, label) = (SystemTime::now() - SECOND, "billing\n\u{1b}[2J é");
    let holder = labelled(&nodes, label).await;
    let guard = hold(&holder, Lease::fixed(LONG), &nodes).await;
    let _waiter = waiter(&client(nodes.urls()), NAME);
    until_queued(&holder, NAME, 1).await;

    let seen = inspect(&nodes).await;
    let [found] = seen.holders() else { panic!("{seen:#?}") };
    let host = std::process::Command::new("uname").arg("-n").output().unwrap().stdout;
    assert_eq!(found.owner_id(), nodes[0].get(NAME).unwrap());
    assert_eq!(found.host(), Some(str::from_utf8(&host).unwrap().trim_end()));
    assert_eq!((found.pid(), found.label()), (Some(std::process::id()), Some(label)));
    assert_eq!(found.version(), Some(env!("CARGO_PKG_VERSION")));
    assert!((before..SystemTime::now() + SECOND).contains(&found.client_started().unwrap()));
    assert!((LONG / 3..=LONG).contains(&found.time_left().unwrap()));
    assert_eq!((found.token(), found.permit()), (Some(guard.token()), None));
    assert_eq!((seen.kind(), seen.waiters()), (Some(LockKind::Exclusive), 1));
    assert!(!format!("{found} {seen:?}").contains(char::is_control));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_can_keep_its_host_and_process_to_itself() {
    let nodes = Nodes::of(1);
    let _guard = lock(&ready(builder(nodes.urls()).share_process(false).label("x")).await).await;
    let seen = inspect(&nodes).await;
    let found = &seen.holders()[0];
    assert_eq!((found.host(), found.pid(), found.label()), (None, None, Some("x")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_foreign_key_has_no_holder_and_a_minority_holds_nothing() {
    let nodes = set_of(3).await;
    nodes[0].run(&["SET", NAME, &owner(1)]);
    let seen = inspect(&nodes).await;
    assert_eq!((seen.kind(), seen.holders().len(), seen.time_left()), (None, 0, None));

    nodes[1..].iter().for_each(|node| node.run(&["SET", NAME, "theirs"]));
    let seen = inspect(&nodes).await;
    assert_eq!((seen.kind(), seen.holders().len()), (Some(LockKind::Foreign), 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_is_missing_huge_or_no_record_costs_only_its_own_details() {
    let nodes = set_of(1).await;
    let (node, record) = (&nodes[0], format!("redfence:client:{:020x}", 1));
    plant(node, "", NAME, &owner(1));
    let details = async || {
        let seen = inspect(&nodes).await;
        assert_eq!(seen.holders()[0].owner_id(), owner(1));
        (seen.holders()[0].pid(), seen.holders()[0].label().map(str::len))
    };
    assert_eq!(details().await, (None, None));
    node.run(&["RPUSH", &record, "1"]);
    assert_eq!(details().await, (None, None));
    node.run(&["DEL", &record]);
    node.run(&["HSET", &record, "pid", "7", "label", &"x".repeat(1 << 20)]);
    assert_eq!(details().await, (Some(7), Some(256)));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_crowd_of_readers_some_are_shown_all_are_counted_and_any_can_be_unlocked() {
    let nodes = set_of(1).await;
    let (holder, mut readers) = (labelled(&nodes, "crowd").await, Vec::new());
    // One after the other, since readers that ask together share an owner id.
    for _ in 0..1100 {
        readers.push(holder.rwlock(NAME).read().await.unwrap());
    }
    let seen = inspect(&nodes).await;
    assert_eq!((seen.holders().len(), seen.holder_count()), (1024, 1100));
    let operator = client(nodes.urls());
    let page = operator.list("").await.unwrap();
    assert_eq!((page.locks()[0].holders().len(), page.locks()[0].holder_count()), (16, 1100));
    assert!(!operator.force_unlock_if(NAME, owner(1)).await.unwrap());
    assert!(operator.force_unlock_if(NAME, readers[1099].owner_id()).await.unwrap());
    assert_eq!(inspect(&nodes).await.holder_count(), 1099);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minimum_hold_of_any_kind_is_shown_and_can_be_unlocked_by_its_owner_id() {
    let nodes = set_of(3).await;
    let (holder, operator) = (labelled(&nodes, "job").await, client(nodes.urls()));
    for kind in [Kind::Permit, Kind::Mutex, Kind::Reader, Kind::Leader] {
        let guard =
            kind.ask(&holder, Lease::default().min_hold(10 * LONG), PATIENCE).await.unwrap();
        let (id, permit) = (guard.owner_id().to_owned(), guard.permit());
        guard.release().await.unwrap();
        catch_up(&holder, &nodes).await;
        let seen = operator.inspect(kind.name()).await.unwrap();
        let [found] = seen.holders() else { panic!("{seen:#?}") };
        assert_eq!((found.owner_id(), found.permit(), found.is_min_hold()), (&*id, permit, true));
        assert!(found.time_left().unwrap() > 9 * LONG && found.label() == Some("job"));
        assert!(is_busy(&operator, &kind.name()).await);
        assert!(operator.force_unlock_if(kind.name(), id).await.unwrap());
        assert!(!is_busy(&operator, &kind.name()).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn force_unlock_if_spares_the_next_holder() {
    let nodes = Nodes::of(3);
    let (holder, operator) = (labelled(&nodes, "job").await, client(nodes.urls()));
    let first = hold(&holder, Lease::fixed(LONG), &nodes).await;
    let stuck = owner_labelled(&inspect(&nodes).await, "job");
    first.release().await.unwrap();
    until_free(&nodes, NAME).await;
    assert!(!operator.force_unlock_if(NAME, &stuck).await.unwrap());

    let second = hold(&holder, Lease::fixed(LONG), &nodes).await;
    assert!(!operator.force_unlock_if(NAME, &stuck).await.unwrap());
    assert_eq!(holders(&nodes, NAME), 3);

    let next = waiter(&client(nodes.urls()), NAME);
    let current = owner_labelled(&inspect(&nodes).await, "job");
    assert!(operator.force_unlock_if(NAME, current).await.unwrap());
    assert!(served(next).await.token() > second.token());
    assert_taken(&second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn force_unlock_if_changes_nothing_where_another_has_the_quorum() {
    let nodes = set_of(3).await;
    let operator = client(nodes.urls());
    let values = || nodes.iter().map(|node| node.get(NAME)).collect::<Vec<_>>();
    nodes[0].run(&["SET", NAME, &owner(1)]);
    for other in [owner(2), "theirs".to_owned()] {
        nodes[1..].iter().for_each(|node| node.run(&["SET", NAME, &other]));
        assert!(!operator.force_unlock_if(NAME, owner(1)).await.unwrap());
        assert_eq!(values(), [owner(1), other.clone(), other].map(Some));
    }
    // The other way round, it is the other's leftover that stays.
    nodes[1].run(&["SET", NAME, &owner(1)]);
    nodes[2].run(&["SET", NAME, &owner(2)]);
    assert!(operator.force_unlock_if(NAME, owner(1)).await.unwrap());
    assert_eq!(values(), [None, None, Some(owner(2))]);
}

#[tokio::test(flavor = "multi_thread")]
async fn force_unlock_if_needs_an_owner_id_and_a_quorum() {
    let nodes = set_of(3).await;
    let operator = client(nodes.urls());
    for id in ["", "rf:shared", "theirs", &owner(1)[3..], &(owner(1) + "0")] {
        let error = operator.force_unlock_if(NAME, id).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(error, "32 hex digits");
    }
    nodes[0].run(&["SET", NAME, &owner(1)]);
    nodes[1..].iter().for_each(|node| node.kill());
    let error = operator.force_unlock_if(NAME, owner(1)).await.unwrap_err();
    assert_eq!((error.kind(), nodes[0].get(NAME)), (ErrorKind::Unavailable, Some(owner(1))));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_reader_is_shown_and_is_unlocked_alone() {
    let nodes = Nodes::of(1);
    let (a, b) = (labelled(&nodes, "a").await, labelled(&nodes, "b").await);
    let (first, second) = (served(reader(&a, NAME)).await, served(reader(&b, NAME)).await);
    let seen = inspect(&nodes).await;
    assert_eq!((seen.kind(), labels(&seen)), (Some(LockKind::Shared), vec!["a", "b"]));

    assert!(a.force_unlock_if(NAME, owner_labelled(&seen, "a")).await.unwrap());
    assert_taken(&first).await;
    second.extend(LONG).await.unwrap();
    assert_eq!(labels(&inspect(&nodes).await), ["b"]);

    assert!(a.force_unlock_if(NAME, owner_labelled(&seen, "b")).await.unwrap());
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operators_calls_register_nothing() {
    let nodes = Nodes::of(1);
    let operator = connect(nodes.urls()).await;
    nodes[0].run(&["SET", NAME, &owner(1)]);
    operator.inspect(NAME).await.unwrap();
    operator.list("").await.unwrap();
    assert!(operator.force_unlock_if(NAME, owner(1)).await.unwrap());
    operator.force_unlock(NAME).await.unwrap();
    assert_eq!(nodes[0].keys(), [MARKER]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_clients_record_lapses_ten_seconds_after_max_ttl() {
    if let Some(url) = harness::child_argument() {
        let _guard = lock(&ready(builder([url]).max_ttl(SHORT)).await).await;
        println!("held");
        return std::future::pending().await;
    }
    let nodes = Nodes::with([Spec::new().movable_clock()]);
    let mut child = Child::test(harness::this_test!(), &nodes[0].url());
    child.expect("held");
    let [record] = &records(&nodes[0])[..] else { panic!("{:?}", nodes[0].keys()) };
    assert_eq!(nodes[0].cmd::<u32>(&["HGET", record, "pid"]), child.id());
    child.kill();
    for key in [record, "redfence:clients"] {
        assert!(ms(nodes[0].cmd(&["PTTL", key])) > SHORT, "{key} outlasts the longest lease");
    }
    nodes[0].set_clock_offset_ms((SHORT + 10 * SECOND).as_millis() as i64 + 1);
    assert_eq!(nodes[0].keys(), [MARKER]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_is_named_after_the_client_in_its_owner_ids_and_its_label() {
    let nodes = Nodes::of(1);
    let url = url_with_rules(&nodes[0], "-client");
    let _guard = lock(&ready(builder([url]).label("web 1\n")).await).await;
    let name = format!(" name=redfence:{}:web%201%0A ", &nodes[0].get(NAME).unwrap()[3..23]);
    eventually_async(&name, async || nodes[0].cmd::<String>(&["CLIENT", "LIST"]).contains(&name))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_come_and_go_leave_a_bounded_list_and_nothing_else() {
    let nodes = set_of(1).await;
    for _ in 0..30 {
        let client = client(nodes.urls());
        lock(&client).await.release().await.unwrap();
        client.shutdown().await;
    }
    harness::eventually("they are gone", || nodes[0].keys() == ["redfence:clients", MARKER]).await;
    assert_eq!(nodes[0].cmd::<usize>(&["ZCARD", "redfence:clients"]), 8);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_locks_renews_its_record_while_an_onlooker_is_silent() {
    let nodes = initialised(Nodes::of(1), SHORT).await;
    let (worker, route) = (builder(nodes.urls()).max_ttl(SHORT).build().unwrap(), nodes.route());
    let onlooker = builder(route.urls()).max_ttl(SHORT).build().unwrap();
    onlooker.inspect(NAME).await.unwrap();
    let (sent, guard) = (route[0].commands(), lock(&worker).await);
    let record = format!("redfence:client:{}", &guard.owner_id()[3..23]);
    for _ in 0..3 {
        nodes[0].run(&["DEL", &record]);
        harness::eventually("it is written again", || records(&nodes[0]) == [&*record]).await;
    }
    assert_eq!(route[0].commands(), sent);
}

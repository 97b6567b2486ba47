//! `status`, `inspect` and `force_unlock`.

use crate::every_kind::{KINDS, cut_off};
use crate::support::*;
use harness::{Nodes, Spec, eventually_async};
use redfence::{Client, ErrorKind, Holder, Lease, LossReason, NodeState};
use std::time::Duration;

#[tokio::test(flavor = "multi_thread")]
async fn status_gives_each_nodes_latency_version_and_clock_offset() {
    let nodes = Nodes::with([Spec::new(), Spec::new(), Spec::new().movable_clock()]);
    nodes[2].set_clock_offset_ms(-3_600_000);
    let nodes = initialised(nodes, LONG).await;
    let (route, delay) = (nodes.route(), Duration::from_millis(50));
    route[1].delay(delay);
    let status = client(route.urls()).status().await;
    assert!(status.is_settled() && status.has_quorum());
    assert_eq!((status.serving(), status.quorum()), (3, 2));
    assert!(status.nodes()[1].latency().unwrap() >= delay);
    for (index, (node, minutes)) in status.nodes().iter().zip([0.0, 0.0, -60.0]).enumerate() {
        assert_eq!(node.address(), route[index].address());
        assert_eq!(node.version(), nodes[index].info("redis_version").as_deref());
        assert_eq!((node.clock_offset_micros().unwrap() as f64 / 60e6).round(), minutes);
        assert_eq!(
            (node.problem(), node.quarantine_left(), node.warnings().len()),
            (None, None, usize::from(index == 2))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn status_tells_dead_hung_quarantined_and_misconfigured_nodes_apart() {
    let nodes = Nodes::start();
    ready_at_once(builder(nodes.urls())).await;
    nodes[1].kill();
    nodes[2].pause();
    nodes[3].flush();
    nodes[4].run(&["CONFIG", "SET", "requirepass", "pw"]);
    let status = Client::builder(nodes.urls()).node_timeout(SHORT).build().unwrap().status().await;
    let expected = [
        (NodeState::Serving, ""),
        (NodeState::Failing, "refused the connection"),
        (NodeState::Failing, "did not answer within 2s"),
        (NodeState::Quarantined, "is in quarantine"),
        (NodeState::Misconfigured, "needs a password"),
    ];
    for (node, (state, problem)) in status.nodes().iter().zip(expected) {
        assert_eq!(node.state(), state);
        assert_says(node.problem().unwrap_or_default(), problem);
    }
    assert!(!status.has_quorum() && !status.is_settled());
}

#[tokio::test(flavor = "multi_thread")]
async fn inspect_shows_the_holder_its_time_and_the_waiters_on_each_node() {
    let nodes = Nodes::of(3);
    let operator = ready_at_once(builder(nodes.urls())).await;
    assert!(!operator.inspect(NAME).await.unwrap().is_held());
    let _guard = lock(&ready_at_once(builder(nodes.urls())).await).await;
    until_held(&nodes, NAME).await;
    let waiter = client(nodes.urls());
    tokio::spawn(async move { lock(&waiter).await });
    nodes[2].kill();
    eventually_async("the waiter shows", async || {
        operator.inspect(NAME).await.unwrap().nodes()[..2].iter().all(|node| node.waiters() == 1)
    })
    .await;
    let seen = operator.inspect(NAME).await.unwrap();
    assert!(seen.is_held());
    for node in &seen.nodes()[..2] {
        assert_eq!(node.holder(), Some(&Holder::Exclusive(nodes[0].get(NAME).unwrap())));
        assert!((10..=30).contains(&node.time_left().unwrap().as_secs()));
    }
    assert_says(seen.nodes()[2].problem().unwrap(), "the connection");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_on_a_minority_is_shown_but_is_not_a_held_lock() {
    let nodes = set_of(3).await;
    nodes[0].run(&["SET", NAME, "theirs"]);
    let seen = client(nodes.urls()).inspect(NAME).await.unwrap();
    assert!(!seen.is_held());
    assert_eq!(seen.nodes()[0].holder(), Some(&Holder::Foreign("theirs".into())));
    assert_eq!(seen.nodes()[0].time_left(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn force_unlock_frees_a_writer_or_readers_and_the_next_token_is_larger() {
    let nodes = Nodes::of(3);
    let ttl = Duration::from_secs(60);
    let holder = ready_at_once(builder(nodes.urls()).lease(Lease::fixed(ttl))).await.rwlock(NAME);
    let operator = client(nodes.urls());
    assert!(!operator.force_unlock(NAME).await.unwrap());
    for shared in [false, true] {
        let stuck = if shared { holder.read().await } else { holder.write().await }.unwrap();
        stuck.extend(ttl).await.unwrap();
        assert!(operator.force_unlock(NAME).await.unwrap());
        let next = operator.mutex(NAME).try_lock().await.unwrap().unwrap();
        assert!(next.token() > stuck.token());
        assert_eq!(stuck.extend(ttl).await.unwrap_err().loss_reason(), Some(LossReason::Taken));
        next.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn force_unlock_leaves_what_redfence_did_not_write() {
    let nodes = set_of(3).await;
    let operator = client(nodes.urls());
    for node in nodes.iter() {
        node.run(&["SET", "text", "theirs"]);
        node.run(&["RPUSH", "list", "theirs"]);
    }
    for name in ["text", "list", MARKER] {
        assert_eq!(operator.force_unlock(name).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert!(nodes.iter().all(|node| node.keys() == ["list", MARKER, "text"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_quorum_inspect_and_force_unlock_say_so() {
    let nodes = Nodes::of(3);
    let operator = ready_at_once(builder(nodes.urls())).await;
    nodes[1..].iter().for_each(|node| node.kill());
    assert_eq!(operator.inspect(NAME).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(operator.force_unlock(NAME).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn force_unlock_works_on_nodes_in_quarantine() {
    let nodes = set_of(3).await;
    let (_holds, _route) = cut_off(&nodes, LONG).await;
    nodes.iter().for_each(|node| node.restart_with_data());
    let operator = client(nodes.urls());
    assert_eq!(states(&operator).await, [NodeState::Quarantined; 3]);
    for name in KINDS.map(|kind| kind.name()) {
        assert!(operator.inspect(&name).await.unwrap().is_held(), "{name}");
        assert!(operator.force_unlock(&name).await.unwrap());
        until_free(&nodes, &name).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn probes_name_their_script_by_its_digest_and_survive_its_loss() {
    let nodes = Nodes::of(1);
    let client = ready_at_once(builder(nodes.urls())).await;
    let texts = nodes[0].calls("eval");
    client.status().await;
    assert_eq!(nodes[0].calls("eval"), texts);
    nodes[0].run(&["SCRIPT", "FLUSH"]);
    assert!(client.status().await.is_settled());
    assert_eq!(nodes[0].calls("eval"), texts + 1);
}

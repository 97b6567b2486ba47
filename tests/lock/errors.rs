//! Errors as data.

use std::error::Error as _;

use harness::{Nodes, Port, Silent, eventually_async};
use redfence::{Client, Error, ErrorKind, Lease, LossReason, NodeCause, NodeCauseKind};

use crate::support::*;

fn causes(error: &Error) -> Vec<(String, NodeCauseKind)> {
    error.node_causes().iter().map(|it| (it.address().to_owned(), it.kind())).collect()
}

fn source(error: &Error) -> &NodeCause {
    error.source().and_then(|it| it.downcast_ref()).expect("a node's cause")
}

#[tokio::test]
async fn an_outage_gives_each_nodes_cause_and_may_be_retried() {
    let (silent, closed) = (Silent::start(), Port::reserve());
    let client = Client::builder([silent.url(), closed.url()]).build().unwrap();
    let status = client.status().await;
    let address = |node: usize| status.nodes()[node].address().to_owned();
    let error = outage(&client).await;
    assert_eq!(
        causes(&error),
        [(address(0), NodeCauseKind::NoAnswer), (address(1), NodeCauseKind::Unreachable)]
    );
    error.node_causes().iter().for_each(|cause| assert_says(&error, &cause.to_string()));
    assert_eq!(source(&error).address(), address(1));
    assert!(error.is_retryable());
}

#[tokio::test]
async fn a_wrong_password_is_the_source_and_is_not_worth_a_retry() {
    let nodes = Nodes::of(1);
    nodes[0].run(&["ACL", "SETUSER", "shop", "on", ">right", "~*", "&*", "+@all"]);
    let client = client([format!("redis://shop:hunter2@{}", nodes[0].address())]);
    let error = refusal(&client).await;
    assert_eq!(causes(&error), [(nodes[0].address(), NodeCauseKind::Misconfigured)]);
    assert_says(source(&error), "password");
    assert!(!format!("{error:?} {:?}", error.node_causes()).contains("hunter2"));
    assert!(!error.is_retryable());
}

#[tokio::test]
async fn a_quarantine_comes_with_its_time_left_and_nodes_that_serve_are_no_cause() {
    let nodes = Nodes::of(2);
    let client = connect(nodes.urls()).await;
    nodes[1].restart_empty();
    eventually_async("the node sits out", async || {
        states(&client).await[1] == redfence::NodeState::Quarantined
    })
    .await;
    let error = outage(&client).await;
    assert_eq!(causes(&error), [(nodes[1].address(), NodeCauseKind::Quarantined)]);
    let left = source(&error).quarantine_left().unwrap();
    assert!(left > 10 * SECOND && left < 62 * SECOND, "{left:?}");
}

#[tokio::test]
async fn a_busy_lock_may_be_retried_and_a_lost_guard_may_not() {
    let nodes = Nodes::of(1);
    let client = connect(nodes.urls()).await;
    let guard = hold(&client, Lease::renewing(LONG), &nodes).await;
    let busy = client.mutex(NAME).lock_timeout(ms(0)).await.unwrap_err();
    assert!(busy.is_retryable() && busy.node_causes().is_empty() && busy.source().is_none());

    erase(&nodes[0], NAME);
    let lost = guard.extend(LONG).await.unwrap_err();
    assert!(!lost.is_retryable());
    assert_says(&lost, "forced unlock");
    let made = Error::lost(format!("{NAME:?}"), LossReason::Taken);
    assert_eq!(format!("{made:?}"), format!("{lost:?}"));
}

#[test]
fn the_source_is_the_cause_that_waiting_cannot_cure() {
    use NodeCauseKind::*;
    let causes = [NoAnswer, Unreachable, Misconfigured].map(|kind| NodeCause::new("a:1", kind, ""));
    let error = Error::new(ErrorKind::Unavailable, "no quorum").with_node_causes(causes.clone());
    assert_eq!((error.node_causes(), source(&error).kind()), (&causes[..], Misconfigured));
}

#[test]
fn a_stray_word_among_the_nodes_is_placed_but_not_quoted() {
    let error = Client::builder(["a:1, b:2", "hunter2"]).build().unwrap_err();
    assert_says(&error, "entry 3 of the node list");
    assert!(!format!("{error:?}").contains("hunter2"), "{error}");
}

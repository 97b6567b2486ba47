//! Finding out who holds a lock, and taking it from them safely.

use crate::support::*;
use harness::Nodes;
use redfence::{ErrorKind, Lease};

#[tokio::test]
async fn a_time_out_names_the_holder_and_its_note_as_text() {
    let nodes = Nodes::of(3);
    let holder = ready(builder(nodes.urls()).label("billing")).await;
    let note = "refund 7: 100% = \"é\"";
    let _guard = take(&holder.mutex(NAME).with_note(note)).await;
    catch_up(&holder, &nodes).await;

    let other = connect(nodes.urls()).await;
    assert_eq!(other.inspect(NAME).await.unwrap().holders()[0].note(), Some(note));
    let error = other.mutex(NAME).lock_timeout(SECOND).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_says(error.holder().unwrap(), "billing");
    assert_says(error.holder().unwrap(), "refund 7");
}

#[tokio::test]
async fn a_note_that_is_too_long_is_refused_before_anything_is_taken() {
    let (nodes, client) = start().await;
    let error = client.mutex(NAME).with_note("x".repeat(257)).lock().await.unwrap_err();
    assert_eq!((error.kind(), holders(&nodes, NAME)), (ErrorKind::InvalidInput, 0));
}

#[tokio::test]
async fn a_revoked_holder_has_stopped_before_the_next_one_starts() {
    for lease in [Lease::renewing(SHORT), Lease::fixed(SHORT)] {
        let (nodes, client) = start().await;
        let operator = connect(nodes.urls()).await;
        let revoked = hold(&client, lease, &nodes).await;
        assert!(operator.revoke(NAME).await.unwrap());
        assert!(operator.inspect(NAME).await.unwrap().holders()[0].is_revoked());

        let next = served(waiter(&operator, NAME)).await;
        assert!(!revoked.is_held());
        assert!(next.token() > revoked.token());
    }
}

#[tokio::test]
async fn revoking_a_hold_that_has_ended_spares_the_next() {
    let (nodes, client) = start().await;
    let first = hold(&client, Lease::renewing(SECOND), &nodes).await;
    let id = client.inspect(NAME).await.unwrap().holders()[0].owner_id().to_owned();
    first.release().await.unwrap();
    let second = hold(&client, Lease::renewing(SECOND), &nodes).await;
    assert!(!client.revoke_if(NAME, id).await.unwrap());
    stays_held(&second, SHORT).await;
}

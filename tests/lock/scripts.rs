//! A node that has dropped its scripts runs the returned ops in the order in which they were sent.

use std::pin::pin;

use harness::{Nodes, eventually};

use crate::fixture::*;

#[tokio::test]
async fn a_take_does_not_overtake_the_release_before_it() {
    let nodes = Nodes::of(1);
    let route = nodes.route();
    let client = connect(route.urls()).await;
    // Within a batch, the release of a single name would go first anyway.
    let mutex = client.mutex_all([NAME, "stock"]);
    let guard = take(&mutex).await;
    let returned = |count| {
        let stat = Some(format!("count={count}"));
        let node = &nodes[0];
        eventually("the node lacks the script", move || node.info("errorstat_NOSCRIPT") == stat)
    };

    nodes[0].run(&["SCRIPT", "FLUSH"]);
    route[0].cut_replies();
    drop(guard);
    returned(1).await;
    let mut again = pin!(mutex.try_lock());
    tokio::select! {
        result = &mut again => panic!("{result:?} with no replies"),
        () = returned(2) => {}
    }
    route[0].heal();
    // Blocks the runtime, so that the client finds both errors at once.
    std::thread::sleep(ms(100));
    assert!(promptly(again).await.unwrap().is_some(), "its own released lock was in the way");
}

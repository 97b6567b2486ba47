//! What every kind of lock promises. Each test runs all kinds side by side, on names of their own.

use crate::support::*;
use futures::future::join_all;
use harness::{Node, Nodes, eventually};
use redfence::{Client, ErrorKind, Guard, Lease, LossReason, Mutex, Result};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::time::sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Mutex,
    Read,
    Write,
    Names,
    ReadNames,
    Reentered,
    Permit,
    Leader,
    Resumed,
    Downgraded,
}

const KINDS: [Kind; 10] = [
    Kind::Mutex,
    Kind::Read,
    Kind::Write,
    Kind::Names,
    Kind::ReadNames,
    Kind::Reentered,
    Kind::Permit,
    Kind::Leader,
    Kind::Resumed,
    Kind::Downgraded,
];
const LONG_LEASE: Lease = Lease::renewing(LONG);
const SHORT_LEASE: Lease = Lease::renewing(SHORT);

impl Kind {
    /// The last of its names, where a lock that looked only at its first would go wrong.
    fn name(self) -> String {
        format!("{self:?}:z")
    }

    /// A plain mutex that the kind must exclude.
    fn rival(self, client: &Client) -> Mutex {
        client.mutex(self.name())
    }

    async fn take_within(self, client: &Client, lease: Lease, limit: Duration) -> Result<Guard> {
        let (name, names) = (self.name(), [format!("{self:?}:a"), self.name()]);
        match self {
            Self::Mutex => client.mutex(name).with_lease(lease).lock_timeout(limit).await,
            Self::Read => client.rwlock(name).with_lease(lease).read_timeout(limit).await,
            Self::Write => client.rwlock(name).with_lease(lease).write_timeout(limit).await,
            Self::Names => client.mutex_all(names).with_lease(lease).lock_timeout(limit).await,
            Self::ReadNames => client.rwlock_all(names).with_lease(lease).read_timeout(limit).await,
            Self::Reentered => {
                let mutex = client.owner().mutex(name).with_lease(lease);
                let _outer = mutex.lock_timeout(limit).await?;
                mutex.lock_timeout(limit).await
            }
            Self::Permit => {
                client.semaphore(name, 3).with_lease(lease).acquire_timeout(limit).await
            }
            Self::Leader => {
                client.election(name).with_lease(lease).campaign_timeout("here", limit).await
            }
            Self::Resumed => {
                let guard = client.mutex_all(names).with_lease(lease).lock_timeout(limit).await?;
                let guard = client.resume(&guard.detach().await?).await?;
                // Heals a node that was too slow for the detach.
                guard.extend(lease.ttl()).await.map(|()| guard)
            }
            Self::Downgraded => {
                let lock = client.rwlock_all(names).with_lease(lease);
                lock.write_timeout(limit).await?.downgrade().await
            }
        }
    }

    async fn take(self, client: &Client, lease: Lease) -> Guard {
        let taken = self.take_within(client, lease, harness::PATIENCE).await;
        taken.unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }

    async fn assert_excludes(self, other: &Client) {
        let rival = self.rival(other).try_lock().await.unwrap();
        assert!(rival.is_none(), "{self:?} let a rival in");
    }

    async fn is_on(self, nodes: &[Node]) {
        let has_key = |node: &Node| node.get(&self.name()).is_some();
        eventually(&format!("{self:?} is on the nodes"), || nodes.iter().all(has_key)).await;
    }
}

async fn each<T>(check: impl AsyncFn(Kind) -> T) -> Vec<T> {
    join_all(KINDS.map(|kind| check(kind))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_keeps_a_rival_out_and_the_reverse() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    each(async |kind| {
        let guard = kind.take(&client, LONG_LEASE).await;
        kind.assert_excludes(&other).await;
        kind.assert_excludes(&client).await;
        guard.release().await.unwrap();

        let _rival = promptly(kind.rival(&other).lock()).await.unwrap();
        for limit in [Duration::ZERO, ms(1000)] {
            let error = kind.take_within(&client, LONG_LEASE, limit).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Timeout, "{kind:?}: {error}");
        }
    })
    .await;
    until_clean(&nodes).await;
}

/// The first client takes `kind` again and again, and the others its rival. Each calls `on_hold`.
async fn contend(kind: Kind, clients: &[Client], on_hold: impl Fn()) {
    let (inside, tokens) = (AtomicUsize::new(0), std::sync::Mutex::new(Vec::new()));
    join_all(clients.iter().enumerate().map(async |(i, client)| {
        for _ in 0..15 {
            let guard = match i {
                0 => kind.take(client, LONG_LEASE).await,
                _ => promptly(kind.rival(client).lock()).await.unwrap(),
            };
            assert_eq!(inside.fetch_add(1, SeqCst), 0, "{kind:?} overlapped");
            tokens.lock().unwrap().push((guard.permit(), guard.token()));
            sleep(ms(2)).await;
            inside.fetch_sub(1, SeqCst);
            on_hold();
        }
    }))
    .await;
    // Each permit has an order of its own, apart from that of the mutex.
    let mut tokens = tokens.into_inner().unwrap();
    tokens.sort_by_key(|(permit, _)| *permit);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{kind:?}: {tokens:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn contenders_never_overlap_and_their_tokens_grow_while_nodes_fail() {
    let nodes = Nodes::start();
    // A node that hangs between its grant and the raise of the token costs one node time-out.
    let contender = || ready(builder(nodes.urls()).node_timeout(5 * SECOND));
    let clients = [contender().await, contender().await, contender().await];
    let served = AtomicUsize::new(0);
    let fail_in_turn = || match served.fetch_add(1, SeqCst) {
        60 => nodes[0].kill(),
        120 => nodes[3].pause(),
        _ => {}
    };
    // A node that dies between a grant and the step after it may rightly fail that step.
    // So the kinds that have such a step begin once both nodes are out.
    let (two_steps, one_step): (Vec<_>, Vec<_>) = KINDS
        .into_iter()
        .partition(|it| matches!(it, Kind::Leader | Kind::Resumed | Kind::Downgraded));
    for kinds in [one_step, two_steps] {
        join_all(kinds.into_iter().map(|kind| contend(kind, &clients, fail_in_turn))).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_watchdog_keeps_a_hold_past_its_lease_with_two_nodes_out() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    let guards = each(async |kind| kind.take(&client, SHORT_LEASE).await).await;
    each(async |kind| kind.is_on(&nodes).await).await;
    nodes[1].kill();
    nodes[4].pause();
    sleep(SHORT * 2).await;
    each(async |kind| kind.assert_excludes(&other).await).await;
    for guard in guards {
        guard.release().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fixed_lease_ends_and_its_late_release_leaves_the_next_holder_alone() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    each(async |kind| {
        let guard = kind.take(&client, Lease::fixed(ms(1000))).await;
        let next = promptly(kind.rival(&other).lock()).await.unwrap();
        assert!(!guard.is_held(), "{kind:?} overlapped its successor");
        assert!(next.token() > guard.token(), "{kind:?}");
        let error = guard.release().await.unwrap_err();
        assert_eq!(error.loss_reason(), Some(LossReason::Expired), "{kind:?}");
        kind.assert_excludes(&client).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_extension_outlasts_the_first_lease() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    each(async |kind| {
        let guard = kind.take(&client, Lease::fixed(SHORT)).await;
        kind.is_on(&nodes).await;
        guard.extend(LONG).await.unwrap();
        sleep(SHORT).await;
        kind.assert_excludes(&other).await;
        guard.release().await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_erased_on_a_majority_is_a_signalled_loss() {
    let (nodes, client) = start().await;
    // The first renewal comes long after the last deletion, so nothing is healed in between.
    let lease = LONG_LEASE.renew_every(ms(2000));
    each(async |kind| {
        let guard = kind.take(&client, lease).await;
        kind.is_on(&nodes).await;
        nodes[..3].iter().for_each(|node| erase(node, &kind.name()));
        assert_eq!(promptly(guard.lost()).await, LossReason::Taken, "{kind:?}");
        until_clean(&nodes).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_deleted_on_a_minority_is_healed() {
    let (nodes, client) = start().await;
    each(async |kind| {
        let guard = kind.take(&client, LONG_LEASE.renew_every(ms(200))).await;
        kind.is_on(&nodes).await;
        nodes[..2].iter().for_each(|node| erase(node, &kind.name()));
        kind.is_on(&nodes).await;
        guard.release().await.unwrap();
    })
    .await;
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_is_cut_off_is_told_before_a_rival_gets_in() {
    let (nodes, other) = start().await;
    let route = nodes.route();
    let client = connect(route.urls()).await;
    let guards = each(async |kind| kind.take(&client, SHORT_LEASE).await).await;
    route[..3].iter().for_each(|link| link.cut());
    join_all(KINDS.iter().zip(&guards).map(async |(kind, guard)| {
        let next = promptly(kind.rival(&other).lock()).await.unwrap();
        assert!(!guard.is_held(), "{kind:?} overlapped its successor");
        assert_eq!(promptly(guard.lost()).await, LossReason::NotRenewed, "{kind:?}");
        assert!(next.token() > guard.token(), "{kind:?}");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_majority_that_restarts_empty_admits_no_second_holder() {
    let (nodes, client) = start().await;
    let _guards = each(async |kind| kind.take(&client, Lease::fixed(LONG)).await).await;
    nodes[..3].iter().for_each(Node::restart_empty);
    let newcomer = Client::builder(nodes.urls()).build().unwrap();
    each(async |kind| {
        let error = kind.take_within(&newcomer, LONG_LEASE, ms(500)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{kind:?}: {error}");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_outlasts_the_loss_of_a_majority() {
    let (nodes, _) = start().await;
    let route = nodes.route();
    let client = ready(builder(route.urls()).node_timeout(SECOND)).await;
    route[2..].iter().for_each(|link| link.cut());
    let outage = async {
        each(async |kind| {
            let error = kind.take_within(&client, LONG_LEASE, ms(1500)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{kind:?}: {error}");
        })
        .await;
        route.iter().for_each(|link| link.heal());
    };
    // What the cut held back arrives late, and may keep a key for one lease.
    let waits = each(async |kind| kind.take(&client, SHORT_LEASE).await.release().await.unwrap());
    tokio::join!(biased; waits, outage);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_acquire_cancelled_after_the_nodes_granted_leaves_no_key() {
    let (nodes, _) = start().await;
    let route = nodes.route();
    let client = warmed_up(route.urls()).await;
    for kind in KINDS {
        route[2..].iter().for_each(|link| link.cut_replies());
        tokio::select! {
            guard = kind.take(&client, LONG_LEASE) => panic!("{guard:?} without a quorum"),
            () = kind.is_on(&nodes) => {}
        }
        route.iter().for_each(|link| link.heal());
        until_clean(&nodes).await;
        // Brings in the held replies. Left behind the next cut, they would keep its take unsent.
        client.status().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_wait_leaves_the_queue_and_takes_nothing_later() {
    let (nodes, client) = start().await;
    let other = connect(nodes.urls()).await;
    each(async |kind| {
        let rival = kind.rival(&other).lock().await.unwrap();
        let name = kind.name();
        tokio::select! {
            guard = kind.take(&client, LONG_LEASE) => panic!("{guard:?} beside {rival:?}"),
            () = until_queued(&other, &name, 1) => {}
        }
        // The inspection follows the cancellation on each connection, so no place has had time to lapse.
        let seen = client.inspect(&name).await.unwrap();
        assert!(seen.nodes().iter().all(|node| node.waiters() == 0), "{kind:?}: {seen:?}");
    })
    .await;
    until_clean(&nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_dropped_by_an_abort_or_a_panic_is_released_on_every_node() {
    let (nodes, client) = start().await;
    for kind in KINDS {
        let guard = kind.take(&client, LONG_LEASE).await;
        let lost = guard.lost();
        let task = tokio::spawn(async move { guard.run(std::future::pending::<()>()).await });
        task.abort();
        assert_eq!(promptly(lost).await, LossReason::Released, "{kind:?}");
        until_clean(&nodes).await;

        let guard = kind.take(&client, LONG_LEASE).await;
        let task = tokio::spawn(async move { panic!("on purpose, holding {guard:?}") });
        assert!(task.await.unwrap_err().is_panic());
        until_clean(&nodes).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shutdown_ends_holds_and_waits() {
    let (nodes, client) = start().await;
    let guards = each(async |kind| kind.take(&client, LONG_LEASE).await).await;
    let waits = each(async |kind| {
        let error = promptly(kind.rival(&client).lock()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Shutdown, "{kind:?}");
    });
    tokio::join!(waits, async {
        each(async |kind| until_queued(&client, &kind.name(), 1).await).await;
        client.shutdown().await;
    });
    for guard in guards {
        assert_eq!(promptly(guard.lost()).await, LossReason::Shutdown, "{guard:?}");
    }
    until_clean(&nodes).await;
}

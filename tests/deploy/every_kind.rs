//! One hold of every kind at once, for the promises that cover them all.

use crate::support::*;
use futures::future::join_all;
use harness::{Node, Nodes, PATIENCE, Route, eventually};
use redfence::{Client, ErrorKind, Guard, Lease, Result};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Mutex,
    Reader,
    Several,
    Permit,
    Leader,
    Resumed,
    Downgraded,
}
use Kind::*;

pub const KINDS: [Kind; 7] = [Mutex, Reader, Several, Permit, Leader, Resumed, Downgraded];
const PERMITS: u32 = 2;

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Asks for a lock of this kind. A `wait` of zero is a try.
    pub async fn ask(self, client: &Client, lease: Lease, wait: Duration) -> Result<Guard> {
        let name = self.name();
        match self {
            Reader => client.rwlock(name).with_lease(lease).read_timeout(wait).await,
            Several => client.mutex_all([&name, "also"]).with_lease(lease).lock_timeout(wait).await,
            Permit => client.semaphore(name, PERMITS).with_lease(lease).acquire_timeout(wait).await,
            Leader => client.election(name).with_lease(lease).campaign_timeout("me", wait).await,
            _ => client.mutex(name).with_lease(lease).lock_timeout(wait).await,
        }
    }

    /// Asks for a lock that a hold of this kind excludes.
    pub async fn contest(self, client: &Client, wait: Duration) -> Result<Guard> {
        match self {
            Permit => client.semaphore(self.name(), PERMITS).acquire_timeout(wait).await,
            Leader => client.election(self.name()).campaign_timeout("rival", wait).await,
            _ => client.mutex(self.name()).lock_timeout(wait).await,
        }
    }
}

/// A guard of each kind, and all the permits.
pub struct Holds(pub Vec<(Kind, Guard)>);

impl Holds {
    pub async fn take(client: &Client, lease: Lease) -> Self {
        let take = async |kind: Kind| {
            let guard = kind.ask(client, lease, PATIENCE).await.unwrap();
            let guard = match kind {
                Resumed => client.resume(&guard.detach().await.unwrap()).await.unwrap(),
                Downgraded => guard.downgrade().await.unwrap(),
                _ => guard,
            };
            (kind, guard)
        };
        let mut holds = join_all(KINDS.map(take)).await;
        holds.push(take(Permit).await);
        Self(holds)
    }

    /// Waits until all of `nodes` have each hold, not just a quorum. The lease must be renewing.
    pub async fn until_on(&self, nodes: &[Node]) {
        let has_all = |node: &Node| {
            let records: Vec<String> = node.cmd(&["HVALS", MARKER]);
            self.0
                .iter()
                .all(|(_, guard)| records.iter().any(|it| it.starts_with(guard.owner_id())))
        };
        eventually("every node has every hold", || nodes.iter().all(has_all)).await;
    }

    pub async fn extend(&self, ttl: Duration) {
        for (kind, guard) in &self.0 {
            guard.extend(ttl).await.unwrap_or_else(|error| panic!("{kind:?}: {error}"));
        }
    }

    pub async fn release(self) {
        for (kind, guard) in self.0 {
            guard.release().await.unwrap_or_else(|error| panic!("{kind:?}: {error}"));
        }
    }

    /// Fails unless `next`, which has just won against this kind, is alone and has a larger token.
    pub fn assert_followed(&self, kind: Kind, next: &Guard) {
        let is_same = |(of, guard): &&(Kind, Guard)| *of == kind && guard.permit() == next.permit();
        let (_, earlier) = self.0.iter().find(is_same).unwrap();
        assert!(!earlier.is_held(), "two holders of {kind:?}");
        assert!(next.token() > earlier.token(), "the token of {kind:?} fell");
    }

    /// Waits until `rival` has had each lock.
    pub async fn are_followed_by(&self, rival: &Client) {
        join_all(KINDS.map(async |kind| {
            let next = kind.contest(rival, PATIENCE).await;
            self.assert_followed(kind, &next.unwrap_or_else(|error| panic!("{kind:?}: {error}")));
        }))
        .await;
    }
}

/// Holds with a fixed `lease`, whose client reaches no node any more. To the nodes it has crashed.
pub async fn cut_off(nodes: &Nodes, lease: Duration) -> (Holds, Route) {
    let route = nodes.route();
    let holder = ready(builder(route.urls()).max_ttl(lease)).await;
    let holds = Holds::take(&holder, Lease::fixed(lease)).await;
    // Each node answers this after all that it was sent, so no lease begins later on a slow one.
    holder.inspect(NAME).await.unwrap();
    route.iter().for_each(|link| link.cut());
    (holds, route)
}

/// Fails if `rival` gets any of the locks in a short wait.
pub async fn kept_out(rival: &Client) {
    rival.status().await;
    join_all(KINDS.map(async |kind| match kind.contest(rival, ms(500)).await {
        Ok(_) => panic!("two holders of {kind:?}"),
        Err(error) => assert_ne!(error.kind(), ErrorKind::InvalidInput, "{error}"),
    }))
    .await;
}

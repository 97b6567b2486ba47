//! Distributed locks over independent Redis nodes (Redlock), with fencing tokens.
//!
//! A lock needs a majority of the nodes, called a quorum, so a minority may be slow, dead or
//! freshly restarted. The client renews the lock in the background while the [`Guard`] lives, and
//! the guard says when it is lost.
//!
//! ```
//! use redfence::{Client, ErrorKind};
//! use std::time::Duration;
//!
//! # #[tokio::main]
//! # async fn main() -> redfence::Result<()> {
//! # let nodes = harness::Nodes::start();
//! # let urls = nodes.urls();
//! let client = Client::builder(urls).key_prefix("shop:").build()?;
//! client.init().await?; // Once, for new nodes.
//! let order = client.mutex("order:42");
//!
//! let guard = order.lock_timeout(Duration::from_secs(5)).await?;
//! assert!(order.try_lock().await?.is_none());
//! let late = order.lock_timeout(Duration::from_millis(500)).await.unwrap_err();
//! assert_eq!(late.kind(), ErrorKind::Timeout);
//!
//! // The work is dropped if the lock is lost.
//! let total = guard.run(async { 19 + 23 }).await?;
//! let token = guard.token();
//! drop(guard);
//!
//! // A later holder has a larger token.
//! assert!(order.lock().await?.token() > token);
//! client.shutdown().await;
//! # assert_eq!(total, 42);
//! # Ok(())
//! # }
//! ```
//!
//! # A lock alone is not enough
//!
//! A process can be paused past its lease just before it writes. So send the guard's
//! [`FencingToken`] with every write, and have the store refuse an old one: [`fence`] does that for
//! PostgreSQL, Redis and your own services.
//!
//! # Other kinds of lock
//!
//! [`RwLock`] admits many readers or one writer, [`Client::mutex_all`] takes several names at once,
//! and an [`Owner`] re-enters what it holds. A [`Semaphore`] admits a given number, and an
//! [`Election`] shows who leads. [`Lease::min_hold`] runs a job once in a period, and a [`Handoff`]
//! passes a lock to another process. [`blocking`] has them all without async.
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | `rediss://` nodes, by rustls |
//! | `postgres` | the fence's typed calls for tokio-postgres |
//! | `sqlx` | the same for sqlx, in which a [`FencingToken`] is a `bigint` |
//! | `metrics` | counters and histograms, through the `metrics` crate |
//! | `toml` | `Settings::from_file`, with `serde` |
//! | `serde` | `Settings`; serde for [`FencingToken`] and [`Handoff`]; `Serialize` for [`Status`] and [`Inspection`] |
//! | `testing` | clients on in-memory nodes, for your unit tests |
//! | `cli` | the `redfence` binary |

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]

pub mod blocking;
pub mod fence;

#[cfg(feature = "testing")]
pub mod testing;

// From the top layer down: each imports only those below it. See docs/internals.md.
pub(crate) mod client;

pub(crate) mod lock;

pub(crate) mod engine;

pub(crate) mod nodes;

pub(crate) mod script;

pub(crate) mod resp;

pub(crate) mod host;

pub(crate) mod proto;

pub(crate) mod config;
pub(crate) mod error;
pub(crate) mod lease;
pub(crate) mod observe;
pub(crate) mod sync;
pub(crate) mod token;

pub use client::{
    Client, ClientBuilder, Holder, HolderInfo, Inspection, Listing, LockKind, NodeInspection,
    NodeState, NodeStatus, Status, View, ViewClient, WaiterInfo,
};
#[cfg(feature = "tls")]
pub use config::Certificates;
#[cfg(feature = "serde")]
pub use config::Settings;
pub use config::{Credentials, RestartPolicy};
pub use error::{Error, ErrorKind, LossReason, NodeCause, NodeCauseKind, Result};
pub use lease::Lease;
pub use lock::{
    Election, Guard, Handoff, Leader, Mutex, Observer, Outcome, Owner, RwLock, Semaphore,
};
pub use token::{FencingToken, InvalidToken};

/// Has the examples in these pages compiled with the doctests.
#[cfg(all(doctest, feature = "postgres", feature = "sqlx", feature = "toml"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/locks.md")]
#[doc = include_str!("../docs/fencing.md")]
struct Manual;

#[cfg(all(doctest, feature = "toml"))]
#[doc = include_str!("../docs/settings.md")]
struct SettingsManual;

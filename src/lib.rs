//! Distributed locks over independent Redis nodes (Redlock), with fencing tokens.
//!
//! A lock needs a majority of the nodes, so a minority may be slow, dead or freshly restarted.
//! A watchdog renews it while the [`Guard`] lives, and the guard says when it is lost.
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
//! guard.release().await?;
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
//! ```
//! # #[tokio::main]
//! # async fn main() -> redfence::Result<()> {
//! # let nodes = harness::Nodes::start();
//! # let client = redfence::Client::builder(nodes.urls()).build()?;
//! // Many readers, or one writer.
//! let prices = client.rwlock("prices");
//! let readers = (prices.read().await?, prices.read().await?);
//! assert!(prices.try_write().await?.is_none());
//!
//! // Several names, all or nothing, in any order.
//! let owner = client.owner();
//! let transfer = owner.mutex_all(["account:7", "account:3"]).lock().await?;
//!
//! // An owner re-enters what it holds.
//! let again = owner.mutex("account:3").lock().await?;
//! assert_eq!(again.token(), transfer.token());
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | `rediss://` nodes, by rustls |
//! | `postgres` | the fence's typed calls for tokio-postgres |
//! | `metrics` | counters and histograms, through the `metrics` crate |
//! | `serde` | `Serialize` and `Deserialize` for [`FencingToken`] |
//! | `testing` | clients on in-memory nodes, for your unit tests |
//! | `cli` | the `redfence` binary |

#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]

pub mod blocking;
pub mod fence;

mod builder;
mod client;
mod config;
mod engine;
mod error;
mod guard;
mod host;
mod inspection;
mod lease;
mod mutex;
mod node;
mod observe;
mod owner;
mod proto;
mod rwlock;
mod status;
mod sync;
#[cfg(feature = "testing")]
pub mod testing;
mod token;

pub use builder::ClientBuilder;
pub use client::Client;
pub use config::RestartPolicy;
pub use error::{Error, ErrorKind, LossReason, Result};
pub use guard::{Guard, Outcome};
pub use inspection::{Holder, Inspection, NodeInspection};
pub use lease::Lease;
pub use mutex::Mutex;
pub use owner::Owner;
pub use rwlock::RwLock;
pub use status::{NodeState, NodeStatus, Status};
pub use token::{FencingToken, InvalidToken};

#[cfg(all(feature = "testing", any(test, simulation)))]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
#[cfg(simulation)]
use simulation::command::main;

/// Has the examples in these pages compiled with the doctests.
#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/locks.md")]
struct Manual;

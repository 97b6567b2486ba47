//! The same locks without async.
//!
//! Blocking clients share one background thread, so leases are renewed while the caller computes or
//! sleeps. It needs no runtime. Inside one it works too, and blocks the calling thread.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! # fn rebuild_index(_: redfence::FencingToken) {}
//! let client = redfence::blocking::Client::builder(["a:6379", "b:6379", "c:6379"]).build()?;
//! let guard = client.mutex("index").lock_timeout(Duration::from_secs(5))?;
//! rebuild_index(guard.token());
//! if let Err(lost) = guard.release() {
//!     eprintln!("the index was rebuilt, but {lost}");
//! }
//! # Ok::<(), redfence::Error>(())
//! ```
//!
//! Dropping a guard releases the lock in the background. Dropping the last of a client's clones,
//! locks and guards waits up to 100 ms for such releases, so `main` may simply return. But a client
//! in a `static` is never dropped, and `std::process::exit` drops nothing. In those cases call
//! [`Guard::release`] or [`Client::shutdown`], or the lock stays taken for the rest of its lease.

mod builder;
mod client;
mod election;
mod guard;
mod locks;
mod semaphore;
mod wait;

pub use builder::ClientBuilder;
pub use client::{Client, Owner};
pub use election::{Election, Observer};
pub use guard::Guard;
pub use locks::{Mutex, RwLock};
pub use semaphore::Semaphore;

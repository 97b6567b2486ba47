//! Real networks: dropped flows, slow names, changing passwords, and servers that refuse.

#[path = "../support/mod.rs"]
mod support;

mod credentials;
mod dropped;
mod fleet;
#[cfg(target_os = "linux")]
mod names;
mod proxy;
mod refusals;
mod restarts;
#[cfg(feature = "tls")]
mod tls;

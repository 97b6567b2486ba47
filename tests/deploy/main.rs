//! redfence on nodes as people run them: restarted, misconfigured, locked down and mixed.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod addresses;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod bits32;
mod clocks;
mod crashes;
mod every_kind;
mod floors;
mod forgetting;
mod holders;
mod init;
mod listing;
mod lists;
mod membership;
mod memory;
mod neighbours;
mod onlookers;
mod operators;
mod other_clients;
mod other_servers;
mod restarts;
mod returns;
mod rolling;
mod sick_nodes;
#[cfg(feature = "tls")]
mod tls;
mod topology;
mod upgrade;
mod workout;

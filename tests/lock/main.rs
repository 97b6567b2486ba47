//! The plain lock, its watchdog and its tokens, on real nodes.

#[path = "../support/mod.rs"]
mod support;

mod acquire;
mod bad_input;
mod cancel;
mod corners;
mod denied;
mod errors;
mod holders;
mod load;
mod loss;
mod outage;
mod parsers;
mod prefixes;
mod release;
mod renewal;
mod scripts;
#[cfg(feature = "serde")]
mod send;
mod settings;
mod stopping;
mod tokens;
mod traits;
mod work;

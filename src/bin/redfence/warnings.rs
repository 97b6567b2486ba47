//! The library's warnings that need a person, passed on to stderr: a wait that is more than a busy lock, a
//! release that failed, settings that differ from the stored ones, and a file of logins or certificates that can no longer be read.
//!
//! Its other events stay unprinted: a node that is down costs no safety, and cron mails every line.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::output::say;

pub fn print_from_now_on() {
    // It fails only if there is a subscriber already.
    let _ = tracing::subscriber::set_global_default(Warnings);
}

struct Warnings;

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        ["out_of_reach", "release_failed", "settings_differ", "file_is_stale"]
            .contains(&metadata.name())
    }

    /// The library reports these off the task that renews, so a full stderr delays no renewal.
    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, message: &dyn Debug| say(&format!("warning: {message:?}")));
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

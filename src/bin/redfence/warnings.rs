//! The library's warnings that need a person.
//!
//! Its other events stay unprinted: a node that is down costs no safety, and cron mails every line.

use std::fmt::Debug;
use std::sync::LazyLock;

use tokio::sync::watch;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::stderr::say;

static OBSTACLE: LazyLock<watch::Sender<Option<String>>> = LazyLock::new(Default::default);

/// A command that `locks` is also warned of settings that differ from the stored ones. The others
/// are about those settings, or are not harmed by them.
pub fn print_from_now_on(locks: bool) {
    // It fails only if there is a subscriber already.
    let _ = tracing::subscriber::set_global_default(Warnings { locks });
}

/// The latest reason why a wait is more than a busy lock. It is left to the waiter to print, since
/// one that gives up at once has it in its error.
pub fn obstacle() -> watch::Receiver<Option<String>> {
    OBSTACLE.subscribe()
}

struct Warnings {
    locks: bool,
}

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        match metadata.name() {
            "out_of_reach" | "release_failed" | "file_is_stale" => true,
            "settings_differ" => self.locks,
            _ => false,
        }
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, text: &dyn Debug| match (
            field.name(),
            event.metadata().name(),
        ) {
            ("message", "out_of_reach") => _ = OBSTACLE.send_replace(Some(format!("{text:?}"))),
            ("message", _) => say(&format!("warning: {text:?}")),
            _ => {}
        });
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

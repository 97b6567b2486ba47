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

/// Starts printing the warnings. `locks` is true for `run` and `hold`, which are also warned if
/// their settings differ from those on the nodes. Other commands show or change those settings
/// themselves, or are not harmed by a difference.
pub fn print_from_now_on(locks: bool) {
    // It fails only if there is a subscriber already.
    let _ = tracing::subscriber::set_global_default(Warnings { locks });
}

/// The latest cause, other than a live holder, that keeps this process from its lock. It is not
/// printed here: a command that waits prints it, and one that gives up at once has it in its error.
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

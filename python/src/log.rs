//! The library's events, kept in a queue until a Python thread passes them to `logging`.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use tokio::sync::Notify;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::call::Call;
use crate::process::{PerProcess, lock};

/// How many events may wait for Python. Later ones are only counted.
const MOST_EVENTS: usize = 10_000;

// The levels of Python's `logging`.
const DEBUG: u8 = 10;
const INFO: u8 = 20;
const WARNING: u8 = 30;
const ERROR: u8 = 40;

static LOG: PerProcess<Log> = PerProcess::new();
static WANTS_DEBUG: AtomicBool = AtomicBool::new(false);
static NEXT_SPAN: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
struct Log {
    queue: Mutex<Queue>,
    changed: Notify,
    /// The fields of each open span, and how many handles it has.
    spans: Mutex<HashMap<u64, (String, usize)>>,
}

#[derive(Default)]
struct Queue {
    events: Vec<(u8, String)>,
    dropped: usize,
    closed: bool,
}

pub fn subscribe() {
    // This module has its own copy of `tracing`, so nobody else can have subscribed.
    let _ = tracing::subscriber::set_global_default(ToQueue);
}

/// Makes this process's queue. Call it under the GIL, before a Rust thread can log: if that thread
/// made the queue, a fork could find it half made.
pub fn prepare() {
    LOG.get();
}

#[pyfunction]
pub fn log_debug_events(wanted: bool) {
    WANTS_DEBUG.store(wanted, Relaxed);
}

/// Gives the next events, each with its level. It gives none once the log is closed and empty.
#[pyfunction]
pub fn next_events() -> PyResult<Call> {
    let log = LOG.get();
    Call::start(async {
        loop {
            {
                let Queue { events, dropped, closed } = &mut *lock(&log.queue);
                if *dropped > 0 {
                    let count = std::mem::take(dropped);
                    events.push((WARNING, format!("{count} events were dropped: the log is slow")));
                }
                if *closed || !events.is_empty() {
                    return Ok(std::mem::take(events));
                }
            }
            log.changed.notified().await;
        }
    })
}

#[pyfunction]
pub fn close_log() {
    let log = LOG.get();
    lock(&log.queue).closed = true;
    log.changed.notify_one();
}

/// Writes the message, and then each other field as ` name=value`.
fn writer(text: &mut String) -> impl FnMut(&Field, &dyn Debug) {
    move |field, value| match field.name() {
        "message" => text.insert_str(0, &format!("{value:?}")),
        name => _ = write!(text, " {name}={value:?}"),
    }
}

struct ToQueue;

impl Subscriber for ToQueue {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= if WANTS_DEBUG.load(Relaxed) { Level::DEBUG } else { Level::INFO }
    }

    fn event(&self, event: &Event<'_>) {
        let (log, mut text) = (LOG.get(), String::new());
        if let Some(span) = event.parent()
            && let Some((fields, _)) = lock(&log.spans).get(&span.into_u64())
        {
            text.push_str(fields);
        }
        event.record(&mut writer(&mut text));
        let level = match *event.metadata().level() {
            Level::ERROR => ERROR,
            Level::WARN => WARNING,
            Level::INFO => INFO,
            _ => DEBUG,
        };
        let mut queue = lock(&log.queue);
        match queue.events.len() < MOST_EVENTS {
            true => queue.events.push((level, text)),
            false => queue.dropped += 1,
        }
        drop(queue);
        log.changed.notify_one();
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let (id, mut fields) = (NEXT_SPAN.fetch_add(1, Relaxed), String::new());
        span.record(&mut writer(&mut fields));
        lock(&LOG.get().spans).insert(id, (fields, 1));
        Id::from_u64(id)
    }

    fn clone_span(&self, id: &Id) -> Id {
        lock(&LOG.get().spans).entry(id.into_u64()).and_modify(|(_, handles)| *handles += 1);
        id.clone()
    }

    fn try_close(&self, id: Id) -> bool {
        let mut spans = lock(&LOG.get().spans);
        let Some((_, handles)) = spans.get_mut(&id.into_u64()) else { return false };
        *handles -= 1;
        *handles == 0 && spans.remove(&id.into_u64()).is_some()
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

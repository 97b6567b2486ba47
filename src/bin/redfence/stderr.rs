//! Messages for a person. One thread writes them, so that a full stderr delays nothing else.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use crossterm::style::Print;
use crossterm::terminal::{Clear, ClearType, DisableLineWrap, EnableLineWrap};

use crate::output::escape;
use crate::run::terminal::from_background;

/// How many messages may queue up while stderr is full. Later ones are dropped.
const MOST_QUEUED: usize = 1024;

/// A text may come with a sender, which is dropped once the text is written. `flush` waits for
/// that.
type Queue = SyncSender<(String, Option<mpsc::Sender<()>>)>;

/// Empty until the first message, and `None` if the system refused a thread.
static QUEUE: OnceLock<Option<Queue>> = OnceLock::new();

pub fn say(message: &str) {
    post(format!("redfence: {}\n", escape(message)));
}

/// On a terminal, replaces the last line with `text`. An empty one clears it.
pub fn progress(text: &str) {
    if std::io::stderr().is_terminal() {
        let (mut line, clear) = (vec![b'\r'], Clear(ClearType::CurrentLine));
        let _ =
            crossterm::queue!(line, clear, DisableLineWrap, Print(escape(text)), EnableLineWrap);
        post(String::from_utf8_lossy(&line).into_owned());
    }
}

/// Waits for at most `limit`, until all that was said has been written.
pub fn flush(limit: Duration) {
    if let Some(Some(queue)) = QUEUE.get() {
        let (sender, written) = mpsc::channel();
        let _ = queue.try_send((String::new(), Some(sender)));
        let _ = written.recv_timeout(limit);
    }
}

fn post(text: String) {
    match QUEUE.get_or_init(start_writer) {
        Some(queue) => drop(queue.try_send((text, None))),
        None => write(&text),
    }
}

fn start_writer() -> Option<Queue> {
    let (queue, texts): (Queue, _) = mpsc::sync_channel(MOST_QUEUED);
    let writer = move || texts.into_iter().for_each(|(text, _sender)| write(&text));
    std::thread::Builder::new().spawn(writer).ok().map(|_| queue)
}

/// A closed stderr must not get in the way of a release.
fn write(text: &str) {
    let _ = from_background(|| std::io::stderr().write_all(text.as_bytes()));
}

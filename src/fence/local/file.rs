//! A fence that keeps its state in a file.
//!
//! The file is text. Its first line is `redfence fence 1 FLOOR FORGOTTEN`, and each later one is
//! `WRITER READER FORGOTTEN NAME`, with the name percent-encoded and 0 for no token. A line is
//! appended for each new token, and replaces any earlier one for its name. Once the file has twice
//! the lines that it needs, a new one is written beside it and renamed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::state::{State, Tokens};
use crate::fence::StaleToken;
use crate::sync::Lock;
use crate::{FencingToken, observe};

const HEADER: &str = "redfence fence 1 ";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// Extra lines that the file may have, so that a small fence is not rewritten at every other claim.
const SPARE_LINES: usize = 1000;

pub(super) struct FileFence {
    pub(super) state: Lock<State<String>>,
    /// Locked while `state` is held, so that lines are queued in the order of their changes.
    unsaved: Lock<Batch>,
    /// How many lines the file has, or `None` if it must be rewritten. This mutex is held while
    /// writing to the file, and is locked before `state` and `unsaved`.
    lines: Lock<Option<usize>>,
    path: PathBuf,
    /// `PATH.lock`, which is locked to keep other fences out. A lock on the fence's own file would
    /// be lost at each rewrite, which replaces that file.
    lock_file: File,
    /// The process that took that lock.
    opener: u32,
}

impl Drop for FileFence {
    /// Unlocks explicitly. If another thread is just starting a child process, the child shares the
    /// file lock until its `exec`, so closing would not free it. A forked child shares the lock
    /// too, and must not unlock it under its parent.
    fn drop(&mut self) {
        if self.opener == std::process::id() {
            drop(self.lock_file.unlock());
        }
    }
}

/// The lines that the file lacks. They are written together, with one sync.
#[derive(Default)]
struct Batch {
    number: u64,
    lines: Vec<String>,
}

impl FileFence {
    pub(super) fn open(path: &Path, capacity: usize) -> io::Result<Self> {
        // Follow a symbolic link now. Otherwise a rewrite would replace the link, and leave its
        // target with old tokens.
        let path = if path.is_symlink() { path.canonicalize() } else { std::path::absolute(path) }?;
        let lock_file = File::create(path.with_added_extension("lock"))?;
        lock_file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::ResourceBusy, "another fence has it open")
            }
            TryLockError::Error(error) => error,
        })?;
        let state = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => State::new(capacity),
            bytes => parse(&String::from_utf8_lossy(&bytes?), capacity)?,
        };
        let (state, unsaved, lines) = (Lock::new(state), Lock::default(), Lock::new(None));
        let fence = Self { state, unsaved, lines, path, lock_file, opener: std::process::id() };
        fence.save(0)?;
        Ok(fence)
    }

    /// Checks and records a token, and waits until the disk has it.
    pub(super) async fn advance(
        self: &Arc<Self>,
        name: &String,
        token: FencingToken,
        shared: bool,
    ) -> Result<(), StaleToken> {
        let batch = {
            let mut state = self.state.lock();
            let changed = state.advance(name, token, shared)?;
            let mut unsaved = self.unsaved.lock();
            unsaved.lines.extend(changed.map(|tokens| line(name, tokens)));
            unsaved.number
        };
        // Save even if nothing changed: the claim that first brought this token may have failed to.
        let fence = Arc::clone(self);
        let saved = match tokio::runtime::Handle::try_current() {
            Ok(runtime) => {
                let saving = runtime.spawn_blocking(move || fence.save(batch));
                saving.await.map_err(io::Error::from).flatten()
            }
            Err(_) => fence.save(batch),
        };
        saved.map_err(|error| StaleToken::unsaved(token, error.kind()))
    }

    pub(super) fn raise_floor(&self, token: FencingToken) {
        self.state.lock().raise_floor(token);
        *self.lines.lock() = None;
        // After a failure the next claim tries again, and is refused unless that works.
        if let Err(error) = self.save(0) {
            observe::floor_is_unsaved(&self.path, &error);
        }
    }

    /// Sees to it that the file has every batch up to this one.
    fn save(&self, batch: u64) -> io::Result<()> {
        let mut lines = self.lines.lock();
        if lines.is_some() && batch < self.unsaved.lock().number {
            return Ok(());
        }
        let most = 2 * self.state.lock().resources.len() + SPARE_LINES;
        let new = self.take_batch();
        *lines = match lines.take().map(|count| count + new.len()) {
            Some(count) if new.is_empty() || count <= most && self.append(&new).is_ok() => {
                Some(count)
            }
            // Also after a failed append, which may have left half a line.
            _ => Some(self.rewrite()?),
        };
        Ok(())
    }

    fn take_batch(&self) -> Vec<String> {
        let mut unsaved = self.unsaved.lock();
        unsaved.number += 1;
        std::mem::take(&mut unsaved.lines)
    }

    fn append(&self, lines: &[String]) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(lines.concat().as_bytes())?;
        file.sync_data()
    }

    /// Returns how many resources it wrote.
    fn rewrite(&self) -> io::Result<usize> {
        let (text, count) = {
            let state = self.state.lock();
            self.take_batch();
            let mut resources: Vec<_> = state.resources.iter().collect();
            resources.sort_unstable_by_key(|(_, resource)| resource.last_claim);
            let mut text = format!("{HEADER}{} {}\n", number(state.floor), number(state.forgotten));
            text.extend(resources.iter().map(|(name, resource)| line(name, resource.tokens)));
            (text, resources.len())
        };
        let new = self.path.with_added_extension("new");
        let mut file = File::create(&new)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(new, &self.path)?;
        #[cfg(unix)]
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
        Ok(count)
    }
}

fn number(token: Option<FencingToken>) -> u64 {
    token.map_or(0, u64::from)
}

fn line(name: &str, tokens: Tokens) -> String {
    let [writer, reader, forgotten] = [tokens.writer, tokens.reader, tokens.forgotten].map(number);
    format!("{writer} {reader} {forgotten} {}\n", utf8_percent_encode(name, ESCAPED))
}

fn parse(text: &str, capacity: usize) -> io::Result<State<String>> {
    let damaged = |line: usize| {
        let why = format!(
            "line {line} is missing or damaged; restore the file, or delete it to forget every token"
        );
        io::Error::new(io::ErrorKind::InvalidData, why)
    };
    // A crash can cut the last line short. Dropping it is safe, since a claim passes only once its
    // whole line is on the disk.
    let mut lines = text.trim_end_matches(|last| last != '\n').lines();
    let mut state = State::new(capacity);
    (state.floor, state.forgotten) =
        lines.next().and_then(parse_header).ok_or_else(|| damaged(1))?;
    for (number, line) in (2..).zip(lines) {
        let (name, tokens) = parse_line(line).ok_or_else(|| damaged(number))?;
        state.record(name, tokens);
    }
    while state.resources.len() > capacity {
        state.forget_some();
    }
    Ok(state)
}

fn parse_header(line: &str) -> Option<(Option<FencingToken>, Option<FencingToken>)> {
    let (floor, forgotten) = line.strip_prefix(HEADER)?.split_once(' ')?;
    Some((Some(floor.parse().ok()?), Some(forgotten.parse().ok()?)))
}

fn parse_line(line: &str) -> Option<(String, Tokens)> {
    let mut words = line.splitn(4, ' ');
    let mut token = || words.next()?.parse().ok().map(Some);
    let tokens = Tokens { writer: token()?, reader: token()?, forgotten: token()? };
    let name = words.next().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()))?;
    Some((percent_decode_str(name).decode_utf8().ok()?.into_owned(), tokens))
}

//! The settings file of `redfence up`. Its first line has a checksum of the rest, so that a file
//! which anybody else wrote or edited is never replaced or removed.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use redfence::Settings;
use serde_json::json;

use crate::exit::Failure;

/// Far more than a file of ours has.
const MOST_BYTES: u64 = 1 << 16;

/// Dropping it removes the file, whose ports may go to other programs next.
pub struct SettingsFile {
    path: PathBuf,
    text: String,
}

impl SettingsFile {
    /// Fails unless `path` is free, or has what an earlier `up` left.
    pub fn check(path: &Path) -> Result<(), Failure> {
        let is_free = path.symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
        let is_ours = |text: String| text.split_once('\n').is_some_and(|it| signed(it.1) == text);
        if is_free || read(path).is_some_and(is_ours) {
            return Ok(());
        }
        Err(Failure::usage(format!(
            "{path:?} is not as `redfence up` wrote it, so it is left alone; name another file \
             with --config"
        )))
    }

    pub fn write(path: &Path, settings: &Settings) -> Result<Self, Failure> {
        Self::check(path)?;
        let max_ttl = settings.max_ttl.map(|it| humantime::format_duration(it).to_string());
        // For these types, JSON is TOML too.
        let keys = [
            ("nodes", json!(settings.nodes)),
            ("prefix", json!(settings.prefix)),
            ("verbatim", json!(settings.verbatim)),
            ("max_ttl", json!(max_ttl)),
        ];
        let set = keys.iter().filter(|(_, value)| !value.is_null());
        let text =
            signed(&set.map(|(key, value)| format!("{key} = {value}\n")).collect::<String>());

        // Renamed into place, so that whoever waits for the file finds it whole.
        let draft = path.with_extension(format!("{}.tmp", std::process::id()));
        let written = File::create_new(&draft).and_then(|mut file| {
            let placed = file.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, path));
            placed.inspect_err(|_| drop(fs::remove_file(&draft)))
        });
        written.map_err(|error| Failure::usage(format!("cannot write {path:?}: {error}")))?;
        Ok(Self { path: path.to_owned(), text })
    }
}

impl Drop for SettingsFile {
    fn drop(&mut self) {
        if read(&self.path).is_some_and(|text| text == self.text) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn signed(keys: &str) -> String {
    let mut checksum = DefaultHasher::new();
    checksum.write(keys.as_bytes());
    format!("# Written by `redfence up` (checksum {:016x})\n{keys}", checksum.finish())
}

/// `None` for a link, a pipe and the like.
fn read(path: &Path) -> Option<String> {
    let mut text = String::new();
    path.symlink_metadata().ok().filter(|it| it.is_file())?;
    File::open(path).ok()?.take(MOST_BYTES).read_to_string(&mut text).ok()?;
    Some(text)
}

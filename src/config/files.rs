//! Reading the files that settings name. Throughout, `key` is the name of the setting, such as
//! `password_file`, for error messages.

use super::plain;
use crate::error::{Error, Result};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 1 << 20;

/// What a file has, less a byte-order mark.
pub(super) fn read_bytes(key: &str, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(key, path, &error.to_string()).with_source(error))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(unreadable(key, path, "it is larger than 1 MiB"));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

#[cfg(feature = "serde")]
pub(super) fn read(key: &str, path: &Path) -> Result<String> {
    // UTF-16 with no byte-order mark can be valid UTF-8, but has zeros.
    let text = String::from_utf8(read_bytes(key, path)?).ok().filter(|it| !it.contains('\0'));
    text.ok_or_else(|| unreadable(key, path, "it is not UTF-8; save it as UTF-8"))
}

fn unreadable(key: &str, path: &Path, cause: &str) -> Error {
    Error::invalid(format!("cannot read {key} {}: {cause}", shown(key, path)))
}

/// Whether `path` is something other than a regular file, such as a pipe. That gives its text only
/// once, so it must not be read again at each connect.
pub(crate) fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| !it.is_file())
}

/// Fixes the path of a file that is read again later, when the working directory may have changed.
pub(super) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// A path for a message. A secret's path is hidden if there is no such file, because people put the
/// secret itself where its path belongs.
pub(super) fn shown(key: &str, path: &Path) -> String {
    match key {
        "password_file" | "tls_key" if !path.exists() => {
            "(not shown, as it may be the secret instead of a path)".to_owned()
        }
        _ => plain::shown(&path.to_string_lossy()),
    }
}

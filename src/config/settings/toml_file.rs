//! Settings from a TOML file, with errors that do not quote it.

use super::Settings;
use super::keys::{KEYS, Unchecked};
use crate::config::files;
use crate::error::{Error, Result};
use std::path::Path;

const WHAT: &str = "the config file";

impl Settings {
    /// Reads a TOML file in UTF-8, of at most 1 MiB. Relative paths in it start at its folder.
    /// Needs the `toml` feature.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("redfence.toml");
    /// std::fs::write(&path, "nodes = ['a:6379', 'b:6379', 'c:6379']\nmax_ttl = '20s'")?;
    /// let settings = redfence::Settings::from_file(&path)?;
    /// let client = redfence::ClientBuilder::from_settings(&settings).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), with the file and the key or line. It
    /// quotes no line and no value, so it shows no password.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = files::read(WHAT, path)?;
        let value = toml::from_str::<Unchecked>(&text).map_err(|error| syntax_fault(&text, &error));
        let mut settings = value.and_then(Self::try_from).map_err(|fault| {
            Error::invalid(format!("in {WHAT} {}: {fault}", files::shown(WHAT, path)))
        })?;
        let Self { nodes_file, password_file, tls_ca, tls_cert, tls_key, .. } = &mut settings;
        let folder = path.parent().unwrap_or(Path::new(""));
        for path in [nodes_file, password_file, tls_ca, tls_cert, tls_key].into_iter().flatten() {
            *path = folder.join(&path);
        }
        Ok(settings)
    }
}

/// Describes a syntax error by `message()` alone. The error's `Display` and `Debug` quote the file,
/// which may hold a password.
fn syntax_fault(text: &str, error: &toml::de::Error) -> String {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return format!("it is not TOML: {}", error.message());
    };
    let index = before.matches('\n').count();
    let line = text.lines().nth(index).unwrap_or_default();
    let key = line.split(['=', ':']).next().map(str::trim).filter(|key| KEYS.contains(key));
    let key = key.map(|key| format!(" ({key})")).unwrap_or_default();
    format!(
        "line {}{key} is not valid TOML: {}; write key = \"value\", with text and durations in \
         straight quotes (single quotes if there is a backslash), and no invisible characters",
        index + 1,
        error.message()
    )
}

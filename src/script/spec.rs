//! What a lock is taken on: its mode, and its names with their keys and token counters.

use super::namespace::NOT_IN_A_WORD;
use super::record::LONGEST_TEXT;
use crate::error::{Error, Result};
use crate::proto::token::slot;
use percent_encoding::utf8_percent_encode;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

const LONGEST_NAME: usize = 1024;
const MOST_NAMES: usize = 256;
const RESERVED: &str = "redfence:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    /// One of so many permits of a semaphore.
    Permits(u16),
    /// Exclusive, with a value for others to read.
    Leader,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    /// The prefix and the name.
    pub(crate) key: Box<str>,
    /// The key of its queue.
    pub(super) queue: Box<str>,
    /// The number of its token counter.
    pub(super) slot: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LockSpec {
    /// Sorted, each once, and never empty.
    pub(crate) names: Box<[Name]>,
    pub(crate) mode: Mode,
    /// What `inspect` shows with the hold, percent-encoded.
    pub(super) note: Option<Arc<str>>,
    prefix_len: usize,
}

impl Name {
    fn new(prefix: &str, name: &str) -> Self {
        let queue = [prefix, RESERVED, "queue:", name].concat().into();
        Self { key: [prefix, name].concat().into(), queue, slot: slot(name) }
    }
}

impl LockSpec {
    pub(crate) fn new(
        prefix: &str,
        given: impl IntoIterator<Item: AsRef<str>>,
        mode: Mode,
    ) -> Result<Self> {
        let mut names = Vec::with_capacity(1);
        for name in given {
            let name = Name::new(prefix, check(name.as_ref())?);
            if let Err(at) = names.binary_search(&name) {
                names.insert(at, name);
            }
            if names.len() > MOST_NAMES {
                return Err(Error::invalid(format!("one lock takes at most {MOST_NAMES} names")));
            }
        }
        if names.is_empty() {
            return Err(Error::invalid("a lock needs at least one name"));
        }
        Ok(Self { names: names.into(), mode, note: None, prefix_len: prefix.len() })
    }

    /// The exclusive lock on a name that is not checked: one that redfence keeps for itself, or has
    /// read from a node.
    pub(crate) fn reserved(prefix: &str, name: &str) -> Self {
        let names = [Name::new(prefix, name)].into();
        Self { names, mode: Mode::Exclusive, note: None, prefix_len: prefix.len() }
    }

    pub(crate) fn is_reserved(&self) -> bool {
        self.bare_names().any(|name| name.starts_with(RESERVED))
    }

    pub(crate) fn with_note(&self, note: &str) -> Result<Self> {
        if note.len() > LONGEST_TEXT {
            let bytes = note.len();
            return Err(Error::invalid(format!(
                "a note has {bytes} bytes; the limit is {LONGEST_TEXT}"
            )));
        }
        let note = Some(utf8_percent_encode(note, NOT_IN_A_WORD).to_string().into());
        Ok(Self { note, ..self.clone() })
    }

    pub(crate) fn prefix(&self) -> &str {
        self.names.first().and_then(|name| name.key.get(..self.prefix_len)).unwrap_or_default()
    }

    /// The names without the prefix.
    pub(crate) fn bare_names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter_map(|name| name.key.get(self.prefix_len..))
    }

    /// The id of a client's local queue for this lock. The random `salt` keeps somebody who chooses
    /// the names from making two locks' ids collide.
    pub(crate) fn queue_id(&self, salt: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (salt, self.mode).hash(&mut hasher);
        self.names.iter().for_each(|name| name.key.hash(&mut hasher));
        hasher.finish()
    }
}

fn check(name: &str) -> Result<&str> {
    let problem = if name.is_empty() {
        "a lock name must not be empty".to_owned()
    } else if name.len() > LONGEST_NAME {
        format!("a lock name has {} bytes; the limit is {LONGEST_NAME}", name.len())
    } else if name.contains(RESERVED) {
        format!(
            "the lock name {name:?} contains {RESERVED:?}, which is reserved for redfence's own keys"
        )
    } else {
        return Ok(name);
    };
    Err(Error::invalid(problem))
}

/// The first few names, quoted and escaped.
impl fmt::Display for LockSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        for (i, name) in self.names.iter().take(SHOWN).enumerate() {
            let name = name.key.get(self.prefix_len..).unwrap_or_default();
            write!(f, "{}{name:?}", if i == 0 { "" } else { " + " })?;
        }
        match self.names.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " + {more} more"),
        }
    }
}

//! The restart policy, and its names.

use crate::error::Error;
use std::fmt;
use std::str::FromStr;

/// How far a client trusts nodes that may have forgotten a lock.
///
/// ```
/// let strict: redfence::RestartPolicy = "strict".parse()?;
/// assert_eq!(strict.to_string(), "strict");
/// let client = redfence::Client::builder(["a:6379", "b:6379", "c:6379"]).restart_policy(strict).build()?;
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RestartPolicy {
    /// Nodes that are all blank serve after [`init`](crate::Client::init), or by themselves once
    /// `max_ttl` has passed. A node that denies the `INFO` command votes, with a warning, although
    /// a failover on it can go unnoticed.
    #[default]
    Default,
    /// Only [`init`](crate::Client::init) starts blank nodes. A node that denies `INFO` does not vote.
    Strict,
}

impl fmt::Display for RestartPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Default => "default",
            Self::Strict => "strict",
        })
    }
}

/// Reads `default` or `strict`, in any letter case and with any white space around it.
impl FromStr for RestartPolicy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut all = [Self::Default, Self::Strict].into_iter();
        all.find(|policy| text.trim().eq_ignore_ascii_case(&policy.to_string()))
            .ok_or_else(|| Error::invalid("the restart policy must be default or strict"))
    }
}

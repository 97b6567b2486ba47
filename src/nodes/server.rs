//! What `INFO` says about a server, and whether such a server may vote.

use crate::config::{Endpoint, RestartPolicy};
use crate::resp::{self, NodeError, TOO_MANY_CLIENTS, printable};
use redis::Value;

/// How servers and services say that they have no such command, in lower case.
const NO_COMMAND: [&str; 5] =
    ["unknown command", "unsupported", "not support", "not allowed", "disabled"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Server {
    pub(super) run_id: Option<String>,
    /// Its `master_replid2`, which is new after each promotion from replica, or `0` for none.
    pub(super) promotion: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) warnings: Vec<String>,
}

impl Server {
    /// Every field is optional, since managed services hide some or deny the command. Where the
    /// address `had_run_id` before, only a plain refusal is taken for that.
    pub(super) fn assess(
        info: &Value,
        endpoint: &Endpoint,
        policy: RestartPolicy,
        had_run_id: bool,
    ) -> Result<Self, NodeError> {
        if let Some(error) = resp::error(info) {
            if error.starts_with("NOAUTH") {
                return Err(NodeError::misconfigured("needs a password, and its URL has none"));
            }
            let is_plain = resp::is_denial(&error)
                || NO_COMMAND.iter().any(|phrase| error.to_lowercase().contains(phrase));
            let may_be_one = error.starts_with("ERR") && !error.contains(TOO_MANY_CLIENTS);
            // Any other error passes, and to go on without the run_id could hide a restart.
            if !(error.starts_with("NOPERM") || may_be_one && (is_plain || !had_run_id)) {
                return Err(NodeError::answered(endpoint, &error));
            }
        } else if had_run_id && !resp::text(info).is_some_and(|text| text.contains(':')) {
            return Err(NodeError::passing("gave an empty answer to INFO"));
        }
        let info = resp::text(info).unwrap_or_default();
        let field = |name: &str| {
            info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
        };
        let mode = field("redis_mode").or(field("server_mode"));
        if field("cluster_enabled") == Some("1") || mode == Some("cluster") {
            return Err(NodeError::cluster());
        }
        if mode == Some("sentinel") {
            return Err(NodeError::misconfigured(
                "is a Sentinel, which stores no keys; use independent servers",
            ));
        }
        if field("role").is_some_and(|role| role != "master") {
            return Err(NodeError::misconfigured(
                "is a replica, which only copies another server; use independent servers",
            ));
        }
        let run_id = field("run_id").filter(|id| !id.is_empty());
        let mut warnings = Vec::new();
        if run_id.is_none() {
            warnings.push("denies INFO or hides its run_id, so a restart from an old snapshot would go unseen".to_owned());
        }
        if let Some(evicts) = field("maxmemory_policy").filter(|policy| *policy != "noeviction") {
            let evicts = printable(evicts);
            warnings.push(format!(
                "may evict locks: its maxmemory-policy is {evicts}, and should be noeviction"
            ));
        }
        if let (RestartPolicy::Strict, Some(warning)) = (policy, warnings.first()) {
            return Err(NodeError::misconfigured(format!(
                "{warning}; the strict restart policy refuses that"
            )));
        }
        // It may well be `noeviction`, so even the strict policy lets such a node vote.
        if field("maxmemory_policy").is_none() {
            warnings.push(
                "hides its maxmemory-policy, and may evict locks unless that is noeviction"
                    .to_owned(),
            );
        }
        let promotion = field("master_replid2").filter(|id| !id.is_empty());
        let valkey =
            field("valkey_version").map(|version| format!("valkey {}", printable(version)));
        Ok(Self {
            run_id: run_id.map(word),
            promotion: promotion
                .map(|id| word(if id.bytes().all(|it| it == b'0') { "0" } else { id })),
            version: valkey.or(field("redis_version").map(printable)),
            warnings,
        })
    }
}

/// An id as one word of the marker's header.
fn word(id: &str) -> String {
    id.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

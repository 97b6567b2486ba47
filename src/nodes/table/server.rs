//! What `INFO` says about a server, and whether such a server may vote.

use crate::config::{Endpoint, RestartPolicy};
use crate::resp::{self, NodeError, TOO_MANY_CLIENTS, printable};
use crate::script::commands::is_withheld;
use crate::script::probe::Run;
use redis::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Server {
    pub(in crate::nodes) run: Run,
    pub(crate) version: Option<String>,
}

impl Server {
    /// Reads the reply to `INFO`, and refuses a server that must not vote. Every field is optional,
    /// since managed services hide some or deny the command. But if the address `had_run_id`
    /// before, an error counts as such a denial only if it plainly says so.
    pub(in crate::nodes) fn assess(
        info: &Value,
        endpoint: &Endpoint,
        policy: RestartPolicy,
        had_run_id: bool,
    ) -> Result<Self, NodeError> {
        if let Some(error) = resp::error(info) {
            if error.starts_with("NOAUTH") {
                return Err(NodeError::misconfigured("needs a password, and its URL has none"));
            }
            let is_plain = is_withheld(&error);
            let may_be_one = error.starts_with("ERR") && !error.contains(TOO_MANY_CLIENTS);
            // Any other error may be temporary, and going on without the `run_id` could hide a
            // restart.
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
        if policy == RestartPolicy::Strict && run_id.is_none() {
            return Err(NodeError::misconfigured(
                "denies INFO or hides its run_id, which the strict restart policy refuses; allow +info",
            ));
        }
        let promotion = field("master_replid2").filter(|id| !id.is_empty());
        let valkey =
            field("valkey_version").map(|version| format!("valkey {}", printable(version)));
        let promotion =
            promotion.map(|id| printable(if id.bytes().all(|it| it == b'0') { "0" } else { id }));
        let run = Run { id: run_id.map(printable), promotion };
        Ok(Self { run, version: valkey.or(field("redis_version").map(printable)) })
    }

    /// A server drops its `master_replid2` for harmless reasons, and gets a new one only by a promotion.
    pub(in crate::nodes) fn was_promoted_since(&self, earlier: &Run) -> bool {
        self.run.promotion.as_ref().is_some_and(|it| it != "0")
            && self.run.promotion != earlier.promotion
    }
}

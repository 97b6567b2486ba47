//! One client's names on the nodes: its id, its keys and its channels.

use super::spec::LockSpec;
use crate::config::Config;
use crate::host::Process;
use crate::resp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// How many of an owner id's 128 bits count its client's attempts. The rest are the client's id.
const COUNTER_BITS: u32 = 48;
/// The characters to percent-encode, so that a text is one word of a record and a valid connection
/// name.
pub(super) const NOT_IN_A_WORD: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub(crate) struct Namespace {
    pub(super) prefix: String,
    pub(super) node_key: String,

    pub(super) wake_channel: String,
    /// The client's id, as 20 hex digits.
    pub(super) client: String,
    /// The client's first owner id: the client's id in the high bits, and a counter of zero.
    first_owner: u128,
    /// What the client's record on the nodes tells operators. Each is empty if it is unset or not
    /// shared.
    pub(super) host: String,
    pub(super) pid: String,
    pub(super) label: String,
}

impl Namespace {
    pub(crate) fn new(config: &Config, process: Option<Process>, random: u128) -> Self {
        let (prefix, client) = (config.prefix.clone(), format!("{:020x}", random >> COUNTER_BITS));
        let process = process.filter(|_| config.share_process);
        let (host, pid) = process.map(|it| (it.host, it.id.to_string())).unwrap_or_default();
        Self {
            node_key: format!("{prefix}redfence:node"),

            wake_channel: format!("{prefix}redfence:wake:{client}"),
            first_owner: random >> COUNTER_BITS << COUNTER_BITS,
            label: config.label.clone().unwrap_or_default(),
            prefix,
            client,
            host,
            pid,
        }
    }

    /// One of redfence's own keys.
    pub(super) fn key(&self, name: &str) -> String {
        format!("{}redfence:{name}", self.prefix)
    }

    pub(super) fn client_key(&self) -> String {
        self.key(&format!("client:{}", self.client))
    }

    /// The owner id of the client's attempt with this number.
    pub(crate) fn owner(&self, attempt: u64) -> u128 {
        self.first_owner.wrapping_add(attempt.into())
    }

    /// What `CLIENT LIST` shows.
    pub(crate) fn connection_name(&self) -> String {
        let label = utf8_percent_encode(&self.label, NOT_IN_A_WORD);
        format!("redfence:{}{}{label}", self.client, if self.label.is_empty() { "" } else { ":" })
    }

    /// The channel of the election `name`. A server's databases share their channels.
    pub(crate) fn leader_channel(&self, database: u32, name: &str) -> String {
        self.key(&format!("wake:leader:{database}:{name}"))
    }

    /// The exclusive lock on the name that has this key, or `None` if the key lacks this client's
    /// prefix.
    pub(super) fn spec_of(&self, key: &str) -> Option<LockSpec> {
        Some(LockSpec::reserved(&self.prefix, key.strip_prefix(&self.prefix)?))
    }

    /// Writes the command that subscribes to this client's wake-ups and grants.
    pub(crate) fn subscribe(&self, out: &mut Vec<u8>) {
        resp::command(out, &["SUBSCRIBE", &self.wake_channel]);
    }

    /// Writes the command that deletes this client's record.
    pub(crate) fn leave(&self, out: &mut Vec<u8>) {
        resp::command(out, &["DEL", &self.client_key()]);
    }
}

//! What the nodes publish: wake-ups and grants for waiters, and news of leaders.

use super::namespace::Namespace;
use super::op::Answer;
use super::reply;
use super::source::from_hex;
use super::spec::Mode;
use crate::resp;
use redis::Value;
use std::time::Duration;

pub(crate) enum Message {
    /// A wake-up or a grant for the waiting request with this owner id. Without a grant, the waiter
    /// should poll.
    Late(u128, Option<LateGrant>),
    /// For the election with this name.
    Heartbeat(String, Heartbeat),
}

/// The grant of a standing take, which the node made when the previous holder released.
pub(crate) struct LateGrant {
    pub(crate) incarnation: u64,
    pub(crate) revision: u64,
    offer: String,
    permit: Option<u64>,
}

/// A node's message that the leader with this token has this much of its lease left. Any token but
/// the known leader's, such as the default of 0, means that the leader may have changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Heartbeat {
    pub(crate) token: u64,
    pub(crate) left: Duration,
}

impl LateGrant {
    /// The grant as the answer to a request in this mode, or `None` if it does not fit the mode.
    pub(crate) fn answer(&self, mode: Mode) -> Option<Answer> {
        let permits = if let Mode::Permits(count) = mode { Some(count) } else { None };
        reply::grant(&self.offer, self.permit, permits)
    }
}

/// Reads a published message: its channel and its text.
pub(crate) fn read(namespace: &Namespace, database: u32, message: &[Value]) -> Option<Message> {
    let [channel, text] = message else { return None };
    let text = resp::text(text)?;
    let mut words = text.split(' ');
    if resp::bytes(channel)? == namespace.wake_channel.as_bytes() {
        let owner = u128::from_str_radix(words.next()?.strip_prefix("rf:")?, 16).ok()?;
        let mut grant = || {
            let (incarnation, revision) = (from_hex(words.next()?)?, words.next()?.parse().ok()?);
            let (offer, permit) =
                (words.next()?.to_owned(), words.next().and_then(|it| it.parse().ok()));
            Some(LateGrant { incarnation, revision, offer, permit })
        };
        return Some(Message::Late(owner, grant()));
    }
    let name =
        resp::text(channel)?.strip_prefix(&namespace.leader_channel(database, ""))?.to_owned();
    let mut number = || words.next().and_then(|word| word.parse().ok()).unwrap_or(0);
    let heartbeat = Heartbeat { token: number(), left: Duration::from_millis(number()) };
    Some(Message::Heartbeat(name, heartbeat))
}

//! One Redis server in memory, with as much of Redis as the library uses.
//!
//! It does no I/O and reads no clock: the caller brings the bytes and the time, and carries the
//! replies away.

mod lua;
pub(crate) mod resp;
mod scan;
pub(crate) mod store;

use std::collections::BTreeMap;

use resp::Reply;
use store::Store;

/// Names a connection. The caller picks it, and never uses one twice.
pub(crate) type ConnectionId = usize;

/// Bytes for connections, in the order to send them.
pub(crate) type Output = Vec<(ConnectionId, Vec<u8>)>;

#[derive(Debug, Default)]
struct Session {
    /// The start of a command whose end has not arrived.
    partial: Vec<u8>,
    resp3: bool,
    channels: Vec<Vec<u8>>,
}

/// One run of a server. A restart is a new `Server`, with an empty or an older [`Store`].
#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) store: Store,
    /// Sources by SHA-1. Clearing it is SCRIPT FLUSH.
    pub(crate) scripts: BTreeMap<String, Vec<u8>>,
    pub(crate) run_id: u64,
    /// Its `master_replid2`.
    pub(crate) promotion: u64,
    pub(crate) denies_info: bool,
    sessions: BTreeMap<ConnectionId, Session>,
}

impl Server {
    pub(crate) fn new(run_id: u64, mut store: Store) -> Self {
        store.subscribers.clear();
        Self {
            store,
            scripts: BTreeMap::new(),
            run_id,
            promotion: 0,
            denies_info: false,
            sessions: BTreeMap::new(),
        }
    }

    /// Runs the commands that `bytes` completes, at `now` microseconds since the epoch.
    pub(crate) fn receive(&mut self, from: ConnectionId, bytes: &[u8], now: i64) -> Output {
        self.receive_watched(from, bytes, now, |_, _, _| {})
    }

    /// Like [`receive`](Self::receive), and shows `watch` each command, its reply and the keys after it.
    pub(crate) fn receive_watched(
        &mut self,
        from: ConnectionId,
        bytes: &[u8],
        now: i64,
        mut watch: impl FnMut(&[&[u8]], &Reply, &Store),
    ) -> Output {
        self.store.set_time(now);
        let mut session = self.sessions.remove(&from).unwrap_or_default();
        let mut input = std::mem::take(&mut session.partial);
        input.extend_from_slice(bytes);
        let (mut rest, mut replies) = (input.as_slice(), Vec::new());
        while let Some((words, after)) = resp::command(rest) {
            let reply = self.run(&mut session, &words);
            watch(&words, &reply, &self.store);
            reply.encode(session.resp3, &mut replies);
            rest = after;
        }
        session.partial = rest.to_vec();
        self.sessions.insert(from, session);

        let mut output = if replies.is_empty() { Vec::new() } else { vec![(from, replies)] };
        for (channel, message) in std::mem::take(&mut self.store.published) {
            for (&to, session) in
                self.sessions.iter().filter(|(_, session)| session.channels.contains(&channel))
            {
                let mut bytes = Vec::new();
                Reply::Push(vec![
                    Reply::bulk("message"),
                    Reply::bulk(&channel),
                    Reply::bulk(&message),
                ])
                .encode(session.resp3, &mut bytes);
                output.push((to, bytes));
            }
        }
        output
    }

    pub(crate) fn disconnect(&mut self, connection: ConnectionId) {
        for channel in self.sessions.remove(&connection).into_iter().flat_map(|it| it.channels) {
            self.store
                .subscribers
                .entry(channel)
                .and_modify(|count| *count = count.saturating_sub(1));
        }
    }

    fn run(&mut self, session: &mut Session, words: &[&[u8]]) -> Reply {
        let Some((name, args)) = words.split_first() else {
            return Reply::error("ERR empty command");
        };
        match (name.to_ascii_uppercase().as_slice(), args) {
            (b"AUTH" | b"SELECT", [_, ..]) => Reply::ok(),
            (b"PING", []) => Reply::Status("PONG".into()),
            (b"HELLO", [b"3", ..]) => {
                session.resp3 = true;
                Reply::Map(vec![Reply::bulk("proto"), Reply::Int(3)])
            }
            (b"INFO", _) if self.denies_info => {
                Reply::error("NOPERM this user has no permissions to run the 'info' command")
            }
            (b"INFO", _) => Reply::bulk(format!(
                "redis_version:7.0.0\r\nredis_mode:standalone\r\nrun_id:{:040x}\r\nrole:master\r\n\
                 master_replid2:{:040x}\r\ncluster_enabled:0\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n",
                self.run_id, self.promotion
            )),
            (b"SUBSCRIBE", [channel]) => {
                if !session.channels.iter().any(|it| it == channel) {
                    session.channels.push(channel.to_vec());
                    *self.store.subscribers.entry(channel.to_vec()).or_default() += 1;
                }
                Reply::Push(vec![
                    Reply::bulk("subscribe"),
                    Reply::bulk(channel),
                    Reply::count(session.channels.len()),
                ])
            }
            (b"UNSUBSCRIBE", [channel]) => {
                for channel in session.channels.extract_if(.., |it| it == channel) {
                    self.store
                        .subscribers
                        .entry(channel)
                        .and_modify(|count| *count = count.saturating_sub(1));
                }
                let left = Reply::count(session.channels.len());
                Reply::Push(vec![Reply::bulk("unsubscribe"), Reply::bulk(channel), left])
            }
            (b"EVAL", [source, call @ ..]) => match lua::load(source) {
                Ok(digest) => {
                    self.scripts.entry(digest.clone()).or_insert_with(|| source.to_vec());
                    self.eval(&digest, call)
                }
                Err(error) => error,
            },
            (b"EVALSHA", [digest, call @ ..]) => self.eval(&String::from_utf8_lossy(digest), call),
            _ => self.store.run(words),
        }
    }

    fn eval(&mut self, digest: &str, call: &[&[u8]]) -> Reply {
        let Some(source) = self.scripts.get(digest) else {
            return Reply::error("NOSCRIPT No matching script. Please use EVAL.");
        };
        let split = |(count, words): (&&[u8], _)| {
            <[_]>::split_at_checked(words, str::from_utf8(count).ok()?.parse().ok()?)
        };
        match call.split_first().and_then(split) {
            Some((keys, args)) => lua::run(digest, source, keys, args, &mut self.store),
            None => Reply::error("ERR Number of keys can't be greater than number of args"),
        }
    }
}

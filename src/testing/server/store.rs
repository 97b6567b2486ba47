//! The keys of one node, and the commands that the scripts run on them.

use std::collections::BTreeMap;

use super::resp::Reply;

type Outcome<T = Reply> = Result<T, &'static str>;
type Scores = BTreeMap<Vec<u8>, f64>;
pub(crate) type Fields = BTreeMap<Vec<u8>, Vec<u8>>;

const SYNTAX: &str = "ERR syntax error";
const NOT_INTEGER: &str = "ERR value is not an integer or out of range";
const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";
const UNKNOWN: &str = "ERR the in-memory node does not know this command, or these arguments";

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Text(Vec<u8>),
    Sorted(Scores),
    Hash(Fields),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) value: Value,
    /// The last millisecond in which the key lives.
    pub(crate) expires: Option<i64>,
}

/// A clone is a snapshot.
#[derive(Clone, Debug, Default)]
pub(crate) struct Store {
    pub(crate) keys: BTreeMap<Vec<u8>, Entry>,
    /// Channels and messages that have yet to go to subscribers.
    pub(super) published: Vec<(Vec<u8>, Vec<u8>)>,
    /// How many connections listen to each channel.
    pub(super) subscribers: BTreeMap<Vec<u8>, usize>,
    /// Microseconds since the epoch. It stands still during a command, as it does for expiry in Redis.
    now: i64,
    /// No key expires before this millisecond is over.
    next_expiry: i64,
}

impl Store {
    /// Sets the node's clock, and drops the keys that have expired by it.
    pub(crate) fn set_time(&mut self, micros: i64) {
        self.now = micros;
        let now = self.millis();
        if now > self.next_expiry {
            self.keys.retain(|_, entry| entry.expires.is_none_or(|last| now <= last));
            self.next_expiry =
                self.keys.values().filter_map(|entry| entry.expires).min().unwrap_or(i64::MAX);
        }
    }

    pub(crate) fn run(&mut self, words: &[&[u8]]) -> Reply {
        let Some((name, args)) = words.split_first() else { return Reply::error(UNKNOWN) };
        self.dispatch(&name.to_ascii_uppercase(), args).unwrap_or_else(Reply::error)
    }

    fn dispatch(&mut self, name: &[u8], args: &[&[u8]]) -> Outcome {
        Ok(match (name, args) {
            (b"TIME", []) => {
                let parts = [self.now / 1_000_000, self.now % 1_000_000];
                Reply::Array(parts.map(|part| Reply::Bulk(part.to_string().into())).into())
            }
            (b"GET", [key]) => self.text(key)?.map_or(Reply::Nil, Reply::bulk),
            (b"MGET", [_, ..]) => Reply::Array(
                args.iter()
                    .map(|key| self.text(key).ok().flatten().map_or(Reply::Nil, Reply::bulk))
                    .collect(),
            ),
            (b"SET", [key, value, options @ ..]) => self.set(key, value, options)?,
            (b"DEL" | b"UNLINK", [_, ..]) => {
                Reply::count(args.iter().filter_map(|key| self.keys.remove(*key)).count())
            }
            (b"EXISTS", [_, ..]) => {
                Reply::count(args.iter().filter(|key| self.keys.contains_key(**key)).count())
            }
            (b"PTTL", [key]) => Reply::Int(
                self.keys
                    .get(*key)
                    .map_or(-2, |entry| entry.expires.map_or(-1, |last| last - self.millis())),
            ),
            (b"PEXPIRE", [key, millis]) => self.expire(key, integer(millis)?),
            (b"GETRANGE", [key, from, to]) => {
                let text = self.text(key)?.unwrap_or_default();
                Reply::bulk(text.get(span(from, to, text.len())?).unwrap_or_default())
            }
            (b"PUBLISH", [channel, message]) => {
                self.published.push((channel.to_vec(), message.to_vec()));
                Reply::count(self.subscribers.get(*channel).copied().unwrap_or(0))
            }
            (b"ZADD", [key, score, member]) => {
                let score = float(score)?;
                self.edit_scores(key, |scores| {
                    usize::from(scores.insert(member.to_vec(), score).is_none())
                })?
            }
            (b"ZREM", [key, members @ ..]) => self.edit_scores(key, |scores| {
                members.iter().filter_map(|member| scores.remove(*member)).count()
            })?,
            (b"ZADD", [_, b"XX", _, _]) => Reply::Int(0),
            (b"ZCARD", [key]) => Reply::count(self.scores(key)?.map_or(0, Scores::len)),
            (b"ZRANGE", [key, from, to]) => {
                let members = self.ranked(key)?;
                let members = members.get(span(from, to, members.len())?).unwrap_or_default();
                Reply::Array(members.iter().map(Reply::bulk).collect())
            }
            (b"ZRANK", [key, member]) => self
                .ranked(key)?
                .iter()
                .position(|it| it == member)
                .map_or(Reply::Nil, Reply::count),
            (b"HGET", [key, field]) => self.field(key, field)?,
            (b"HMGET", [key, fields @ ..]) => Reply::Array(
                fields.iter().map(|field| self.field(key, field)).collect::<Outcome<_>>()?,
            ),
            (b"HSET", [key, words @ ..]) => {
                let (pairs @ [_, ..], []) = words.as_chunks() else { return Err(SYNTAX) };
                let add = |all: &mut Fields| {
                    pairs
                        .iter()
                        .filter(|[field, value]| {
                            all.insert(field.to_vec(), value.to_vec()).is_none()
                        })
                        .count()
                };
                Reply::count(self.edit_fields(key, add)?)
            }
            (b"HDEL", [key, fields @ ..]) => {
                Reply::count(self.edit_fields(key, |all| {
                    fields.iter().filter_map(|it| all.remove(*it)).count()
                })?)
            }
            (b"HINCRBY", [key, field, step]) => {
                let old = self
                    .fields(key)?
                    .and_then(|all| all.get(*field))
                    .map_or(Ok(0), |it| integer(it))?;
                let new = old.saturating_add(integer(step)?);
                self.edit_fields(key, |all| all.insert(field.to_vec(), new.to_string().into()))?;
                Reply::Int(new)
            }
            (b"HSCAN", [key, cursor, options @ ..]) => {
                let (pattern, count) = match options {
                    [b"MATCH", pattern, b"COUNT", count] => (*pattern, integer(count)?),
                    _ => (&b"*"[..], 10),
                };
                let (none, count) = (Fields::new(), usize::try_from(count).map_err(|_| SYNTAX)?);
                super::scan::step(self.fields(key)?.unwrap_or(&none), cursor, pattern, count)
                    .ok_or(UNKNOWN)?
            }
            _ => return Err(UNKNOWN),
        })
    }

    fn millis(&self) -> i64 {
        self.now / 1000
    }

    pub(crate) fn text(&self, key: &[u8]) -> Outcome<Option<&[u8]>> {
        match self.keys.get(key).map(|entry| &entry.value) {
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    pub(crate) fn scores(&self, key: &[u8]) -> Outcome<Option<&Scores>> {
        match self.keys.get(key).map(|entry| &entry.value) {
            Some(Value::Sorted(scores)) => Ok(Some(scores)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn set(&mut self, key: &[u8], value: &[u8], mut options: &[&[u8]]) -> Outcome {
        let (mut only_old, mut life) = (false, None);
        loop {
            match options {
                [] => break,
                [word, rest @ ..] if is(word, "XX") => (only_old, options) = (true, rest),
                [word, millis, rest @ ..] if is(word, "PX") => {
                    (life, options) = (Some(integer(millis)?), rest)
                }
                _ => return Err(SYNTAX),
            }
        }
        if life.is_some_and(|millis| millis <= 0) {
            return Err("ERR invalid expire time in 'set' command");
        }
        if only_old && !self.keys.contains_key(key) {
            return Ok(Reply::Nil);
        }
        self.keys.insert(key.to_vec(), Entry { value: Value::Text(value.to_vec()), expires: None });
        if let Some(millis) = life {
            self.expire(key, millis);
        }
        Ok(Reply::ok())
    }

    fn expire(&mut self, key: &[u8], millis: i64) -> Reply {
        let last = self.millis().saturating_add(millis);
        let Some(entry) = self.keys.get_mut(key) else { return Reply::Int(0) };
        entry.expires = Some(last);
        self.next_expiry = self.next_expiry.min(last);
        if millis <= 0 {
            self.keys.remove(key);
        }
        Reply::Int(1)
    }

    pub(crate) fn fields(&self, key: &[u8]) -> Outcome<Option<&Fields>> {
        match self.keys.get(key).map(|entry| &entry.value) {
            Some(Value::Hash(fields)) => Ok(Some(fields)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn field(&self, key: &[u8], field: &[u8]) -> Outcome {
        Ok(self.fields(key)?.and_then(|all| all.get(field)).map_or(Reply::Nil, Reply::bulk))
    }

    /// Changes a hash, which exists only while it has fields.
    pub(crate) fn edit_fields<T>(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Fields) -> T,
    ) -> Outcome<T> {
        let new = || Entry { value: Value::Hash(Fields::new()), expires: None };
        let entry = self.keys.entry(key.to_vec()).or_insert_with(new);
        let Value::Hash(fields) = &mut entry.value else { return Err(WRONG_TYPE) };
        let outcome = edit(fields);
        if fields.is_empty() {
            self.keys.remove(key);
        }
        Ok(outcome)
    }

    /// The members of a sorted set, from the lowest score on.
    fn ranked(&self, key: &[u8]) -> Outcome<Vec<&[u8]>> {
        let mut members: Vec<_> = self.scores(key)?.into_iter().flatten().collect();
        members.sort_by(|a, b| a.1.total_cmp(b.1));
        Ok(members.into_iter().map(|(member, _)| member.as_slice()).collect())
    }

    /// Changes a sorted set, which exists only while it has members.
    fn edit_scores(&mut self, key: &[u8], edit: impl FnOnce(&mut Scores) -> usize) -> Outcome {
        let entry = self
            .keys
            .entry(key.to_vec())
            .or_insert(Entry { value: Value::Sorted(Scores::new()), expires: None });
        let Value::Sorted(scores) = &mut entry.value else { return Err(WRONG_TYPE) };
        let changed = edit(scores);
        if scores.is_empty() {
            self.keys.remove(key);
        }
        Ok(Reply::count(changed))
    }
}

fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

fn integer(word: &[u8]) -> Outcome<i64> {
    str::from_utf8(word).ok().and_then(|text| text.parse().ok()).ok_or(NOT_INTEGER)
}

fn float(word: &[u8]) -> Outcome<f64> {
    let number = str::from_utf8(word).ok().and_then(|text| text.parse::<f64>().ok());
    number.filter(|number| !number.is_nan()).ok_or("ERR value is not a valid float")
}

/// An inclusive range of positions, where negative ones count from the end.
fn span(from: &[u8], to: &[u8], len: usize) -> Outcome<std::ops::Range<usize>> {
    let len = i64::try_from(len).unwrap_or(i64::MAX);
    let from_start = |position: i64| if position < 0 { position + len } else { position };
    let clamp = |position: i64| usize::try_from(position.min(len)).unwrap_or(0);
    Ok(clamp(from_start(integer(from)?))..clamp(from_start(integer(to)?).saturating_add(1)))
}

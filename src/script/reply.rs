//! Reading the lock script's reply. A reply that does not account for every op is an error, and
//! gives no vote.

use super::membership;
use super::namespace::Namespace;
use super::op::{Answer, Op};
use super::query::Query;
use super::record::{StoredClient, StoredHold};
use super::spec::{LockSpec, Mode};
use crate::config::Endpoint;
use crate::proto::membership::Membership;
use crate::proto::retry::Refusal;
use crate::resp::{self, NodeError};
use crate::token::FencingToken;
use redis::Value;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Reply {
    /// The node's tick, or 0 if the batch only read; and its time in microseconds.
    pub(crate) tick: u64,
    pub(crate) time: u64,
    /// The node has another incarnation than the client knew, so no op had its vote.
    pub(crate) has_changed: bool,
    /// Its revision and membership, if they are not those that the client knew.
    pub(crate) membership: Option<(u64, Membership)>,
    /// A renewal found its lease record but not the lock's key, as after an eviction, and wrote the
    /// key again.
    pub(crate) has_lost_a_key: bool,
    /// One for each job.
    pub(crate) answers: Vec<Answer>,
    /// The holds that were in the way of the job with this index, or that its sweep has found.
    pub(crate) records: Vec<(usize, Arc<LockSpec>, Arc<StoredHold>)>,
}

/// `None` means that the reply does not fit the `jobs`.
pub(crate) fn read(
    reply: &Value,
    jobs: &[impl AsRef<Op>],
    namespace: &Namespace,
    endpoint: &Endpoint,
) -> Option<Reply> {
    let Value::Array(items) = reply else { return None };
    let ([ran, tick, time], reports) = items.split_first_chunk()?;
    let ops = || jobs.iter().map(AsRef::as_ref);
    let sent = || ops().enumerate().filter(|(_, op)| !matches!(op, Op::Barrier));
    if resp::natural(ran)? != sent().count() as u64 {
        return None;
    }
    let (tick, time) = (resp::natural(tick)?, resp::natural(time)?);
    let mut read =
        Reply { tick, time, answers: ops().map(unreported).collect(), ..Reply::default() };
    let by_position: Vec<_> =
        sent().take(if reports.is_empty() { 0 } else { usize::MAX }).collect();
    for report in reports {
        let Value::Array(fields) = report else { return None };
        let ([position, what], details) = fields.split_first_chunk()?;
        let Some(position) = usize::try_from(resp::natural(position)?).ok()?.checked_sub(1) else {
            match details {
                [revision, text] => {
                    let revision = resp::text(revision)?.parse().ok()?;
                    read.membership =
                        resp::text(text).and_then(|it| Some((revision, membership::decode(&it)?)));
                    read.has_changed |= read.membership.is_none();
                }
                _ => read.has_changed = true,
            }
            continue;
        };
        let (index, op) = *by_position.get(position)?;
        match (resp::bytes(what)?, details) {
            (b"record", [key, record]) => {
                let spec = resp::text(key).and_then(|key| namespace.spec_of(&key));
                let found = spec.zip(StoredHold::read(record, time));
                read.records.extend(found.map(|(spec, hold)| (index, spec.into(), hold.into())));
            }
            (b"rewritten", []) if matches!(op, Op::Renew { .. }) => read.has_lost_a_key = true,
            (what, details) => {
                let own = read.records.iter_mut().rev().take_while(|(of, ..)| *of == index);
                let holds = own.map(|(.., hold)| hold);
                *read.answers.get_mut(index)? = answer(op, what, details, holds, time, endpoint)?;
            }
        }
    }
    Some(read)
}

/// How many permits the op's semaphore has.
fn permits(op: &Op) -> Option<u16> {
    match op.spec()?.mode {
        Mode::Permits(count) => Some(count),
        _ => None,
    }
}

/// The answer of an op that ran and made no report.
fn unreported(op: &Op) -> Answer {
    match *op {
        Op::Take { .. } if permits(op).is_some() => Answer::Failed(NodeError::garbled()),
        Op::Take { proposal, .. } | Op::Transfer { proposal: Some(proposal), .. } => {
            Answer::Granted(proposal)
        }
        Op::Query(ref query) if !matches!(**query, Query::Unlock(..)) => {
            Answer::Failed(NodeError::garbled())
        }
        _ => Answer::Done,
    }
}

/// A grant with this offer, and for a semaphore of `permits` with this `permit`.
pub(super) fn grant(offer: &str, permit: Option<u64>, permits: Option<u16>) -> Option<Answer> {
    let Ok(offer) = offer.parse::<FencingToken>().map(u64::from) else {
        return Some(Answer::Failed(NodeError::passing("offered a token that is out of range")));
    };
    match (permit, permits) {
        (None, None) => Some(Answer::Granted(offer)),
        (Some(number), Some(count)) => {
            Some(Answer::Permit { number: number.try_into().ok().filter(|it| *it < count)?, offer })
        }
        _ => None,
    }
}

/// `holds` are those that the node has reported for this op.
fn answer<'a>(
    op: &Op,
    what: &[u8],
    details: &[Value],
    mut holds: impl Iterator<Item = &'a mut Arc<StoredHold>>,
    time: u64,
    endpoint: &Endpoint,
) -> Option<Answer> {
    let failed = |text| Answer::Failed(NodeError::passing(text));
    Some(match (op, what, details) {
        (_, b"error", [text]) => Answer::Failed(NodeError::answered(endpoint, &resp::text(text)?)),
        // Undoing an adoption is refused where the adoption never ran, and there is nothing to
        // undo.
        (Op::Release { undoes: true, .. }, b"held" | b"no vote", _) => Answer::Done,
        (_, b"no vote", []) => failed("cannot vote yet, as it restarted or lost its data"),
        (_, b"limit", []) => {
            failed("refused a lease above its stored max_ttl, which this client is raising")
        }
        (Op::Renew { .. }, b"revoked", []) => {
            failed("does not renew this hold, as an operator has revoked it")
        }
        (Op::Take { .. } | Op::Transfer { proposal: Some(_), .. }, b"offer", [offer]) => {
            grant(&resp::text(offer)?, None, permits(op))?
        }
        (Op::Take { .. }, b"permit", [number, offer]) => {
            grant(&resp::text(offer)?, Some(resp::natural(number)?), permits(op))?
        }
        (Op::Transfer { proposal: None, .. }, b"held", _) => Answer::Other,
        (
            Op::Take { .. } | Op::Transfer { .. },
            b"held" | b"queued",
            [holder, left, ahead, stands, Value::Array(client)],
        ) => {
            let (holder, mut hasher) = (resp::bytes(holder)?, DefaultHasher::new());
            hasher.write(holder);
            let is_group = holder.starts_with(b"rf:shared:") || holder.starts_with(b"rf:permits:");
            let hold =
                holds.find(|it| is_group || it.owner.as_str().as_bytes() == holder).map(|hold| {
                    Arc::make_mut(hold).client = StoredClient::read(client);
                    hold.clone()
                });
            let left = if let Value::Int(millis) = left { Some(*millis) } else { None };
            let refusal = Refusal {
                holder: hasher.finish(),
                // Only a lease record outlives its end. For anything else, no time left means that
                // its end is unknown.
                lapses_in: left
                    .filter(|it| *it > 0 || hold.is_some())
                    .map(|it| Duration::from_millis(it.max(0).cast_unsigned())),
                wakes: what == b"queued" || hold.is_some() || holder.is_empty(),
                ahead: resp::natural(ahead)?,
                stands: resp::natural(stands)? == 1,
                ..Refusal::default()
            };
            Answer::Refused(Box::new((refusal, hold)))
        }
        (Op::Renew { .. } | Op::Credit(_) | Op::Query(_), b"free", []) => Answer::Free,
        (Op::Renew { .. } | Op::Query(_), b"other", []) => Answer::Other,
        (Op::Query(query), ..) => Answer::Seen(query.read(what, details, time)?.into()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, parse_lists};
    use crate::script::samples::{renew, take};

    fn answers(ran: i64, reports: &[&[&str]], jobs: &[Op]) -> Option<Vec<Answer>> {
        let word = |word: &&str| match word.strip_prefix(':') {
            Some(number) => Value::Int(number.parse().unwrap()),
            None => Value::BulkString(word.as_bytes().into()),
        };
        let reports = reports.iter().map(|words| Value::Array(words.iter().map(word).collect()));
        let reply = Value::Array([ran, 1, 1].map(Value::Int).into_iter().chain(reports).collect());
        let namespace = Namespace::new(&Config::default(), None, 0);
        read(&reply, jobs, &namespace, &parse_lists(["a:1"]).unwrap()[0]).map(|it| it.answers)
    }

    #[test]
    fn a_reply_that_does_not_account_for_every_op_gives_no_vote() {
        let jobs = [take("a", 7), Op::Barrier, renew("b")];
        let read = |ran, reports| answers(ran, reports, &jobs);
        assert!(matches!(
            read(2, &[]).unwrap()[..],
            [Answer::Granted(7), Answer::Done, Answer::Done]
        ));
        assert!(matches!(read(2, &[&[":2", "free"]]).unwrap()[2], Answer::Free));
        assert!(read(1, &[]).is_none() && read(3, &[]).is_none());
        assert!(read(2, &[&[":3", "free"]]).is_none());
        assert!(read(2, &[&[":1", "free"]]).is_none());
        assert!(read(2, &[&[":1", "permit", ":0", "9"]]).is_none());
    }

    #[test]
    fn an_offer_that_no_token_can_be_is_no_grant() {
        let read = |offer| answers(1, &[&[":1", "offer", offer]], &[take("a", 7)]).unwrap();
        assert!(matches!(read("9007199254740991")[..], [Answer::Granted(_)]));
        assert!(matches!(read("9007199254740992")[..], [Answer::Failed(_)]));
    }
}

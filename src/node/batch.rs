//! Packing ops into one call of `batch.lua`, and unpacking their answers.

use super::identity::Identity;
use super::lane::Job;
use super::resp::{self, Args};
use super::{Answer, Nodes, Op, Place, Refusal, Sighting, Target, Trouble};
use crate::config::Endpoint;
use crate::token::FencingToken;
use redis::Value;
use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

pub(crate) const SCRIPT: &str = concat!(
    include_str!("lua/handover.lua"),
    "local function general(serving, reply)\n",
    include_str!("lua/queue.lua"),
    include_str!("lua/ops.lua"),
    "end\n",
    include_str!("lua/batch.lua"),
);

static DIGEST: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// The marks follow the marker's header, which is as long as this many of them.
const FIRST_SLOT: u32 = 256;

/// A node that serves, as its last probe showed it.
pub(super) struct Service {
    pub(super) identity: Identity,
    /// How its marker begins for as long as it has forgotten nothing.
    pub(super) opening: String,
    pub(super) floor: u64,
    /// The latest reading of its clock. A cap counted from an earlier reading is only lower.
    pub(super) time: u64,
}

/// The part of a batch in which an op travels; the parts run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    PlainRelease,
    /// With its bid. The script tests the marks against the first, which must be the least.
    PlainTake(u64),
    PlainRenewal,
    General,
    Barrier,
}

/// Buffers that are kept between batches.
#[derive(Default)]
pub(super) struct Packer {
    call: Args,
    keys: Args,
    head: Args,
    args: Args,
}

impl Packer {
    /// Writes the call, and returns the jobs in the order of their positions in it.
    pub(super) fn write(
        &mut self,
        out: &mut Vec<u8>,
        jobs: Vec<Job>,
        nodes: &Nodes,
        service: Option<&Service>,
        loaded: bool,
    ) -> Vec<Job> {
        let reach = u64::try_from(nodes.config.max_ttl.as_micros() / 4).unwrap_or(0);
        let (floor, cap) = service.map_or((0, 0), |service| (service.floor, service.time + reach));
        let bids = floor..=cap;
        let parts = sort_into_parts(jobs, &bids);
        let before = |part| parts.partition_point(|(other, _)| *other < part) as u64;
        let [takes_at, renewals_at, general_at] =
            [Part::PlainTake(0), Part::PlainRenewal, Part::General].map(before);
        let reads_marks = |op: &Op| !matches!(op, Op::Release { token: 0, .. } | Op::Barrier);
        let votes = parts.iter().any(|(_, job)| reads_marks(&job.op));
        self.keys.push(&nodes.marker_key);
        self.head.push(service.filter(|_| votes).map_or("", |service| &service.opening));
        self.head.number(takes_at).number(renewals_at - takes_at).number(general_at - renewals_at);
        let mut general = false;
        for (part, Job { op, .. }) in &parts {
            let Some(target) = op.target() else { continue };
            for name in &target.names {
                self.keys.push(name.key.as_bytes());
            }
            match (part, op) {
                (Part::PlainRelease, Op::Release { claim, .. }) => {
                    self.args.push(claim.owner);
                }
                (Part::PlainTake(_), Op::Take { claim, ttl, proposal, .. }) => {
                    self.args.push(claim.owner).number(millis(*ttl));
                    self.slots(target).number(*proposal);
                }
                (Part::PlainRenewal, Op::Renew { claim, ttl }) => {
                    self.args.push(claim.owner).number(millis(*ttl));
                }
                _ => {
                    if !std::mem::replace(&mut general, true) {
                        self.args.number(floor).number(reach);
                    }
                    self.general(op, target, &bids, nodes.client_id);
                }
            }
        }
        match loaded {
            true => self.call.push("EVALSHA").push(&*DIGEST),
            false => self.call.push("EVAL").push(SCRIPT),
        };
        self.call.number(self.keys.count() as u64);
        resp::write(out, &mut [&mut self.call, &mut self.keys, &mut self.head, &mut self.args]);
        parts.into_iter().map(|(_, job)| job).collect()
    }

    fn general(&mut self, op: &Op, target: &Target, bids: &RangeInclusive<u64>, client_id: u64) {
        let (none, simple) = (Duration::ZERO, target.kind() == "x");
        let (verb, ttl, number, place) = match *op {
            Op::Take {
                ttl,
                proposal,
                place: place @ Some(Place { ticket: Some(_), .. }),
                stands: true,
                ..
            } if simple && bids.contains(&proposal) => ("step", ttl, proposal, place),
            Op::Take { ttl, proposal, place, stands, .. } => {
                (if stands { "wait" } else { "take" }, ttl, proposal, place)
            }
            Op::Raise { token, .. } => ("raise", none, token, None),
            Op::Renew { ttl, .. } => ("renew", ttl, 0, None),
            Op::Heal { ttl, token, .. } => ("heal", ttl, token, None),
            Op::Release { token: 0, place, partial: false, .. } if simple => {
                ("pass", none, 0, place)
            }
            Op::Release { token, place, partial, .. } => {
                (if partial { "back" } else { "release" }, none, token, place)
            }
            Op::Move { place, .. } => ("move", none, 0, Some(place)),
            Op::Unlock(_) => ("unlock", none, 0, None),
            Op::Inspect(_) | Op::Barrier => ("inspect", none, 0, None),
        };
        let ticket = place.and_then(|place| place.ticket).map(|ticket| format!("{ticket:016}"));
        let waiter = place.map(|Place { line, .. }| format!("{client_id:016}{line:016}"));
        self.args.push(verb).number(target.names.len() as u64).push(target.kind());
        self.args.push(op.claim().map_or(&[][..], |claim| &claim.owner));
        self.args.number(millis(ttl)).number(number);
        self.args.push(ticket.unwrap_or_default()).push(waiter.unwrap_or_default());
        self.slots(target);
    }

    /// Each slot as the bit offset of its mark.
    fn slots(&mut self, target: &Target) -> &mut Args {
        for name in &target.names {
            self.args.number(u64::from(FIRST_SLOT + name.slot) * 64);
        }
        &mut self.args
    }
}

/// A release can move ahead, since its take went in an earlier batch. A take or a renewal stays
/// behind a general op on its name, which may free or set the key: ahead of it, the take would be
/// refused for nothing, and the renewal would count towards a loss.
fn sort_into_parts(jobs: Vec<Job>, bids: &RangeInclusive<u64>) -> Vec<(Part, Job)> {
    // Slots stand in for the names, being cheaper to compare.
    let mut general_slots = Vec::new();
    let mut part_of = |op: &Op| {
        let Some(target) = op.target() else { return Part::Barrier };
        let simple = target.kind() == "x";
        let clear = simple && !target.names.iter().any(|it| general_slots.contains(&it.slot));
        match op {
            Op::Release { token: 0, place: None, partial: false, .. } if simple => {
                Part::PlainRelease
            }
            Op::Take { proposal, place: None, .. } if clear && bids.contains(proposal) => {
                Part::PlainTake(*proposal)
            }
            Op::Renew { .. } if clear => Part::PlainRenewal,
            _ => {
                general_slots.extend(target.names.iter().map(|name| name.slot));
                Part::General
            }
        }
    };
    let mut parts: Vec<_> = jobs.into_iter().map(|job| (part_of(&job.op), job)).collect();
    parts.sort_by_key(|(part, _)| *part);
    parts
}

/// Rounded up, so that a key outlives the validity that is counted from the same lease.
fn millis(ttl: Duration) -> u64 {
    u64::try_from(ttl.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

pub(super) struct Reply {
    pub(super) marker_matched: bool,
    pub(super) time: Option<u64>,
    /// One for each job.
    pub(super) answers: Vec<Answer>,
}

pub(super) fn read(reply: &Value, jobs: &[Job], endpoint: &Endpoint) -> Option<Reply> {
    let (matched, time, exceptions) = match reply {
        Value::Array(items) => match items.as_slice() {
            [matched, time, exceptions @ ..] => (matched, resp::natural(time)?, exceptions),
            _ => return None,
        },
        matched => (matched, 0, &[][..]),
    };
    let usual = |job: &Job| match job.op {
        Op::Take { proposal, .. } => Answer::Granted(proposal),
        _ => Answer::Done,
    };
    let mut answers: Vec<_> = jobs.iter().map(usual).collect();
    for exception in exceptions {
        let Value::Array(fields) = exception else { return None };
        let [position, what, details @ ..] = fields.as_slice() else { return None };
        let index = usize::try_from(resp::natural(position)?.checked_sub(1)?).ok()?;
        *answers.get_mut(index)? = answer(resp::bytes(what)?, details, endpoint)?;
    }
    let marker_matched = resp::natural(matched)? == 1;
    Some(Reply { marker_matched, time: Some(time).filter(|time| *time > 0), answers })
}

fn answer(what: &[u8], details: &[Value], endpoint: &Endpoint) -> Option<Answer> {
    let time_left = |millis| resp::natural(millis).map(Duration::from_millis);
    let count = |value| usize::try_from(resp::natural(value)?).ok();
    Some(match (what, details) {
        (b"offer", [offer]) => match resp::natural(offer).map(FencingToken::try_from) {
            Some(Ok(offer)) => Answer::Granted(offer.into()),
            _ => Answer::Failed(Trouble::passing("offered a token that is out of range")),
        },
        (b"held" | b"queued", [left, holder]) => {
            let (holder, mut hasher) = (resp::bytes(holder)?, DefaultHasher::new());
            hasher.write(holder);
            let wakes = what == b"queued" || holder.starts_with(b"rf:");
            Answer::Refused(Refusal { holder: hasher.finish(), lapses_in: time_left(left), wakes })
        }
        (b"free", []) => Answer::Free,
        (b"other", []) => Answer::Other,
        (b"seen", [left, value, readers, waiters]) => Answer::Seen(Box::new(Sighting {
            value: (*left != Value::Int(-2)).then_some(resp::text(value)?),
            time_left: time_left(left),
            readers: count(readers)?,
            waiters: count(waiters)?,
        })),
        (b"error", [text]) => Answer::Failed(Trouble::answered(endpoint, &resp::text(text)?)),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::{Claim, Mode};
    use crate::proto::Moment;
    use std::sync::Arc;

    const TTL: Duration = Duration::from_secs(1);

    fn claim(name: &str) -> Arc<Claim> {
        Arc::new(Claim::new(Arc::new(Target::new("", [name], Mode::Exclusive).unwrap()), 1))
    }

    fn take(name: &str, proposal: u64) -> Op {
        Op::Take { claim: claim(name), ttl: TTL, proposal, place: None, stands: false }
    }

    fn parts<const N: usize>(ops: [Op; N]) -> Vec<Part> {
        let jobs = ops.map(|op| Job { op, round: None }).into();
        sort_into_parts(jobs, &(10..=20)).into_iter().map(|(part, _)| part).collect()
    }

    #[test]
    fn plain_takes_go_in_the_order_of_their_bids_and_other_proposals_go_to_the_cap() {
        let ops = [take("a", 21), take("b", 20), take("c", 9), take("d", 10)];
        let sorted = [Part::PlainTake(10), Part::PlainTake(20), Part::General, Part::General];
        assert_eq!(parts(ops), sorted);
    }

    #[test]
    fn a_general_op_holds_back_only_the_takes_and_renewals_of_its_name() {
        let renew = |name| Op::Renew { claim: claim(name), ttl: TTL };
        let target = Arc::new(Target::new("", ["w", "x"], Mode::Exclusive).unwrap());
        let pointless = Moment::NEVER;
        for general in [
            take("x", 99),
            Op::Heal { claim: claim("x"), ttl: TTL, token: 1 },
            Op::Release { claim: claim("x"), token: 1, place: None, partial: false, pointless },
            Op::Move { target, place: Place { line: 1, ticket: None } },
        ] {
            let sorted = parts([general, take("x", 11), renew("x"), take("y", 12), renew("y")]);
            assert_eq!(sorted[..3], [Part::PlainTake(12), Part::PlainRenewal, Part::General]);
        }
    }
}

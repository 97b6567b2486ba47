//! Packing ops into one call of the batch script. `lua/state.lua` has the format.

use super::{LockSpec, Mode, Namespace, Op, QueueEntry, succession};
use crate::proto::Moment;
use crate::proto::retry::Enqueue;
use crate::resp::{self, Args};
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

/// A node builds a script's functions anew at each call, so each `load_` runs only when an op needs it.
pub(crate) const SCRIPT: &str = concat!(
    include_str!("lua/state.lua"),
    include_str!("lua/lone.lua"),
    include_str!("lua/bulk.lua"),
    "local function load_tail()\n",
    include_str!("lua/tail.lua"),
    "end\n",
    "local function load_permits()\n",
    include_str!("lua/permits.lua"),
    include_str!("lua/fast_permits.lua"),
    "end\n",
    "local function load_readers()\n",
    include_str!("lua/modes.lua"),
    include_str!("lua/marks.lua"),
    include_str!("lua/fast_readers.lua"),
    "end\n",
    include_str!("lua/handover.lua"),
    include_str!("lua/single.lua"),
    "local function load_ops()\n",
    include_str!("lua/queue.lua"),
    include_str!("lua/modes.lua"),
    include_str!("lua/marks.lua"),
    include_str!("lua/ops.lua"),
    "local function load_kinds()\n",
    include_str!("lua/semaphore.lua"),
    include_str!("lua/election.lua"),
    include_str!("lua/transfer.lua"),
    include_str!("lua/succession.lua"),
    include_str!("lua/queries.lua"),
    "end\n",
    include_str!("lua/dispatch.lua"),
    "end\n",
    include_str!("lua/batch.lua"),
);

static DIGEST: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// The marks follow the marker's header, which is as long as this many of them.
const FIRST_SLOT: u32 = 256;

/// Writes a call with no ops, which succeeds if the node has the script.
pub(crate) fn write_empty(out: &mut Vec<u8>, namespace: &Namespace) {
    resp::command(out, &["EVALSHA", &DIGEST, "1", &namespace.marker_key, ""]);
}

/// Writes a call with no ops that gives the node the script. The ACL need not allow `SCRIPT LOAD`.
pub(crate) fn write_load(out: &mut Vec<u8>, namespace: &Namespace) {
    resp::command(out, &["EVAL", SCRIPT, "1", &namespace.marker_key, ""]);
}

/// What a node that serves must be told before it votes.
pub(crate) struct Terms {
    /// How its marker begins for as long as it has forgotten nothing.
    pub(crate) opening: String,
    pub(crate) floor: u64,
    /// How far past the node's time it may follow a proposal, in microseconds.
    pub(crate) reach: u64,
    /// The latest reading of its clock. A cap counted from an earlier reading is only lower.
    pub(crate) time: u64,
}

impl Terms {
    /// Whether the node would neither raise nor lower `proposal`, and so need not read its clock.
    fn allow(&self, proposal: u64) -> bool {
        (self.floor..=self.time + self.reach).contains(&proposal)
    }
}

/// The part of a batch in which an op travels; the parts run in this order. The first three have
/// the ops on one exclusive name with nothing unusual about them, which the script runs in bulk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Releases,
    /// With its proposal. In that order, takes that share a slot can each offer theirs.
    Takes(u64),
    Renewals,
    Rest,
    Barriers,
}

impl Part {
    /// The signature that all its ops have, if there is one.
    fn signature(self) -> Option<&'static str> {
        match self {
            Self::Releases => Some("release: owner"),
            Self::Takes(_) => Some("take: owner lease proposal slots"),
            Self::Renewals => Some("renew: owner lease"),
            Self::Rest | Self::Barriers => None,
        }
    }
}

/// Buffers that are kept between batches.
#[derive(Default)]
pub(crate) struct Packer {
    call: Args,
    keys: Args,
    groups: Args,
    group: Group,
    op: Fields,
}

impl Packer {
    /// Writes the call, and returns the jobs in the order of their positions in it. Without
    /// `terms` the node gives no vote. `loaded` says that it has the script.
    pub(crate) fn write<J: AsRef<Op>>(
        &mut self,
        out: &mut Vec<u8>,
        jobs: Vec<J>,
        namespace: &Namespace,
        terms: Option<&Terms>,
        loaded: bool,
        now: Moment,
    ) -> Vec<J> {
        let (parts, jobs) = sort_into_parts(jobs, terms);
        let needs_marker = |op: &Op| !matches!(op, Op::Release { token: None, .. } | Op::Barrier);
        let terms = terms.filter(|_| jobs.iter().any(|job| needs_marker(job.as_ref())));
        self.keys.push(&namespace.marker_key);
        self.groups.push(terms.map_or("", |terms| &terms.opening));
        for (part, op) in parts.into_iter().zip(jobs.iter().map(J::as_ref)) {
            let Some(spec) = op.spec() else { continue };
            for name in &spec.names {
                self.keys.push(name.key.as_bytes());
            }
            if let Some(signature) = part.signature() {
                push_plain(op, self.group.add(signature, &mut self.groups));
            } else {
                self.op.describe(op, spec, terms, namespace.client_id, now);
                self.group.add(&self.op.signature, &mut self.groups).append(&mut self.op.values);
            }
        }
        self.group.end(&mut self.groups);
        match loaded {
            true => self.call.push("EVALSHA").push(&*DIGEST),
            false => self.call.push("EVAL").push(SCRIPT),
        };
        self.call.number(self.keys.count() as u64);
        resp::write(out, &mut [&mut self.call, &mut self.keys, &mut self.groups]);
        jobs
    }
}

/// The latest ops that have one signature.
#[derive(Default)]
struct Group {
    fields: Fields,
    count: u64,
}

impl Group {
    /// Counts an op, whose values the caller must push. Another signature begins another group.
    fn add(&mut self, signature: &str, ended: &mut Args) -> &mut Args {
        if signature != self.fields.signature {
            self.end(ended);
            signature.clone_into(&mut self.fields.signature);
        }
        self.count += 1;
        &mut self.fields.values
    }

    fn end(&mut self, ended: &mut Args) {
        if self.count > 0 {
            ended.push(&self.fields.signature).number(std::mem::take(&mut self.count));
            ended.append(&mut self.fields.values);
        }
    }
}

/// The values for [`Part::signature`]. Describing each such op would cost the client a tenth more.
fn push_plain(op: &Op, values: &mut Args) {
    let Some(ownership) = op.ownership() else { return };
    values.push(ownership.id);
    if let Op::Take { ttl, .. } | Op::Renew { ttl, .. } = op {
        values.number(millis(*ttl));
    }
    if let (Op::Take { proposal, .. }, [name]) = (op, &*ownership.spec.names) {
        values.number(*proposal).number(mark_offset(name.slot));
    }
}

/// A signature, and the values of the fields that it names.
#[derive(Default)]
pub(super) struct Fields {
    signature: String,
    values: Args,
}

impl Fields {
    fn describe(
        &mut self,
        op: &Op,
        spec: &LockSpec,
        terms: Option<&Terms>,
        client_id: u64,
        now: Moment,
    ) {
        // Counted from now, as a release may have waited for its node.
        let minimum = match op {
            Op::Release { ownership, .. } => ownership.retained_until().map(|end| end - now),
            _ => None,
        };
        let minimum = minimum.filter(|left| !left.is_zero());
        let succeeds = succession::verb(op);
        self.signature.clear();
        self.signature.push_str(match op {
            Op::Take { look, .. } => match look.enqueue {
                Enqueue::No => "take",
                Enqueue::Refresh => "take enqueue",
                Enqueue::Keep => "take enqueue fresh",
                Enqueue::Reserve => "take enqueue reserve",
            },
            Op::Succeed { .. } => succeeds.unwrap_or_default(),
            Op::Raise { .. } => "raise",
            Op::Renew { .. } => "renew",
            Op::Heal { .. } => "heal",
            Op::Release { .. } if minimum.is_some() => "retain",
            Op::Release { partial: false, .. } => "release",
            Op::Release { partial: true, .. } => succeeds.unwrap_or("release partial"),
            Op::Requeue { .. } => "requeue",
            Op::Query(query) => query.verb(),
            Op::Observe(_) => "observe",
            Op::Barrier => "",
        });
        self.signature.push_str(match spec.mode {
            Mode::Shared => " shared:",
            Mode::Leader => " leader:",
            Mode::Exclusive | Mode::Permits(_) => ":",
        });
        if let Mode::Permits(count) = spec.mode {
            self.field("permits").number(count.into());
        }
        if spec.names.len() > 1 {
            self.field("names").number(spec.names.len() as u64);
        }
        if let Some(ownership) = op.ownership() {
            self.field("owner").push(ownership.id);
            if let Some(number) = ownership.permit.get() {
                self.field("permit").number((*number).into());
            }
            if let (Op::Renew { .. } | Op::Heal { .. }, Some(leader)) = (op, ownership.leader.get())
            {
                self.field("shown").push(format!("{} {}", leader.token, leader.value));
            }
            if let Some(left) = minimum {
                self.field("heir").push(ownership.heir());
                self.field("lease").number(millis(left));
            }
        }
        if let Op::Take { ttl, .. } | Op::Renew { ttl, .. } | Op::Heal { ttl, .. } = op {
            self.field("lease").number(millis(*ttl));
        }
        match *op {
            Op::Take { proposal, look, .. } => {
                if look.start > 0 {
                    self.field("start").number(look.start.into());
                }
                if let Some(number) = look.first_permit {
                    self.field("start").number(number.into());
                }
                self.field("proposal").number(proposal);
                self.slots(spec);
                if let Some(terms) = terms.filter(|it| !(spec.is_simple() && it.allow(proposal))) {
                    self.field("floor").number(terms.floor);
                    self.field("reach").number(terms.reach);
                }
            }
            Op::Raise { token, .. }
            | Op::Heal { token, .. }
            | Op::Release { token: Some(token), .. } => {
                self.field("token").number(token);
                self.slots(spec);
            }
            Op::Query(ref query) => query.describe(self),
            _ if succeeds.is_some() => succession::describe(op, spec, terms, self),
            _ => {}
        }
        if let Some(QueueEntry { queue, ticket }) = op.entry() {
            self.field("waiter").push(format!("{client_id:016}{queue:016}"));
            if let Some(ticket) = ticket {
                self.field("ticket").push(format!("{ticket:016}"));
            }
        }
    }

    /// Names a field, whose value the caller must push.
    pub(super) fn field(&mut self, name: &str) -> &mut Args {
        self.signature.push(' ');
        self.signature.push_str(name);
        &mut self.values
    }

    pub(super) fn slots(&mut self, spec: &LockSpec) {
        if let [name] = &*spec.names {
            self.field("slots").number(mark_offset(name.slot));
        } else {
            let offsets = spec.names.iter().map(|it| mark_offset(it.slot).to_string());
            self.field("slots").push(offsets.collect::<Vec<_>>().join(" "));
        }
    }
}

/// In bits, from the start of the marker.
fn mark_offset(slot: u32) -> u64 {
    u64::from(FIRST_SLOT + slot) * 64
}

fn sort_into_parts<J: AsRef<Op>>(jobs: Vec<J>, terms: Option<&Terms>) -> (Vec<Part>, Vec<J>) {
    let parts = parts_of(&jobs, terms);
    // The send queue has most batches in this order already.
    if parts.is_sorted() {
        return (parts, jobs);
    }
    let mut sorted: Vec<_> = parts.into_iter().zip(jobs).collect();
    sorted.sort_by_key(|(part, _)| *part);
    sorted.into_iter().unzip()
}

/// A release can move ahead, since its take went in an earlier batch. A take or a renewal stays
/// behind any other op on its name, which may free or set the key: ahead of it, the take would be
/// refused for nothing, and the renewal would count towards a loss.
fn parts_of(jobs: &[impl AsRef<Op>], terms: Option<&Terms>) -> Vec<Part> {
    // Slots stand in for the names, being cheaper to compare.
    let mut touched = BTreeSet::new();
    let mut part_of = |op: &Op| {
        let Some(spec) = op.spec() else { return Part::Barriers };
        let may_move = spec.is_simple() && !spec.names.iter().any(|it| touched.contains(&it.slot));
        match *op {
            Op::Release { ref ownership, token: None, entry: None, partial: false, .. }
                if spec.is_simple() && ownership.retained_until().is_none() =>
            {
                Part::Releases
            }
            Op::Take { proposal, entry: None, .. }
                if may_move && terms.is_some_and(|terms| terms.allow(proposal)) =>
            {
                Part::Takes(proposal)
            }
            Op::Renew { .. } if may_move => Part::Renewals,
            _ => {
                touched.extend(spec.names.iter().map(|name| name.slot));
                Part::Rest
            }
        }
    };
    jobs.iter().map(|job| part_of(job.as_ref())).collect()
}

/// Rounded up, so that a key outlives the validity that is counted from the same lease.
pub(super) fn millis(ttl: Duration) -> u64 {
    let rest = ttl.subsec_nanos().div_ceil(1_000_000);
    ttl.as_secs().saturating_mul(1000).saturating_add(rest.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::script::Ownership;
    use crate::script::op::samples::{TTL, ownership, renew, take};
    use std::sync::Arc;

    const TERMS: Terms = Terms { opening: String::new(), floor: 10, reach: 5, time: 15 };

    fn parts<const N: usize>(ops: [Op; N]) -> Vec<Part> {
        sort_into_parts(ops.into(), Some(&TERMS)).0
    }

    fn release(ownership: Arc<Ownership>) -> Op {
        Op::Release { ownership, token: None, entry: None, partial: false, expires: Moment::NEVER }
    }

    #[test]
    fn a_plain_op_is_packed_as_it_would_be_described() {
        let written = |mut values: Args| {
            let mut bytes = Vec::new();
            resp::write(&mut bytes, &mut [&mut values]);
            bytes
        };
        for op in [release(ownership("x")), take("x", 11), renew("x")] {
            let (mut fields, mut plain) = (Fields::default(), Args::default());
            fields.describe(&op, op.spec().unwrap(), Some(&TERMS), 0, Moment::default());
            push_plain(&op, &mut plain);
            assert_eq!(parts([op])[0].signature(), Some(&*fields.signature));
            assert_eq!(written(plain), written(fields.values));
        }
    }

    #[test]
    fn takes_go_in_the_order_of_their_proposals_unless_the_node_must_bound_those() {
        let ops = [take("a", 21), take("b", 20), take("c", 9), take("d", 10)];
        assert_eq!(parts(ops), [Part::Takes(10), Part::Takes(20), Part::Rest, Part::Rest]);
    }

    #[test]
    fn an_unusual_op_holds_back_only_the_takes_and_renewals_of_its_name() {
        let spec = Arc::new(LockSpec::new("", ["w", "x"], Mode::Exclusive).unwrap());
        let (token, expires) = (Some(1), Moment::NEVER);
        let retained = ownership("x");
        retained.retain_until(Moment::NEVER);
        for unusual in [
            release(retained),
            take("x", 99),
            Op::Heal { ownership: ownership("x"), ttl: TTL, token: 1, entry: None },
            Op::Release { ownership: ownership("x"), token, entry: None, partial: false, expires },
            Op::Requeue { spec, entry: QueueEntry { queue: 1, ticket: None } },
        ] {
            let sorted = parts([unusual, take("x", 11), renew("x"), take("y", 12), renew("y")]);
            assert_eq!(sorted[..3], [Part::Takes(12), Part::Renewals, Part::Rest]);
        }
    }
}

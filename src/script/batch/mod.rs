//! Packing ops into one call of the lock script. `lua/locks/main.lua` has the format.

#[cfg(test)]
mod tests;

use super::namespace::Namespace;
use super::op::{Op, Renewing};
use super::source::{Source, hex, millis, whole_millis};
use super::spec::Mode;
use crate::proto::Moment;
use crate::proto::waiting::QueueEntry;
use crate::resp::{self, Args};
use std::sync::Arc;

/// Makes each file a function of the table `load`, and runs main.lua with that table.
macro_rules! join_modules {
    ($($name:literal),*) => {
        concat!(
            "return (function(...)\n", include_str!("../lua/locks/main.lua"), "end)({\n",
            $($name, " = function(...)\n", include_str!(concat!("../lua/locks/", $name, ".lua")), "end,\n",)*
            "})\n"
        )
    };
}

static SCRIPT: Source = Source::new(join_modules!(
    "batch", "record", "holds", "group", "queue", "refusals", "takes", "renewals", "operator"
));

/// Writes a call with no ops. With `loaded` it is an `EVALSHA`, which tests whether the node has
/// the script. Without, it is an `EVAL`, which gives the node the script.
pub(crate) fn write_empty(out: &mut Vec<u8>, namespace: &Namespace, loaded: bool) {
    Packer::default().write(out, &[] as &[Op], namespace, (0, 0), loaded, Moment::default());
}

/// What a group of consecutive ops has in common, which is sent once for all of them. `width` is
/// the number of arguments of each op, and `keep` the milliseconds left of a minimum hold.
#[derive(Clone, PartialEq)]
struct Terms {
    verb: &'static str,
    width: usize,
    mode: Mode,
    names: usize,
    lease: u64,
    keep: u64,
    note: Option<Arc<str>>,
}

/// Buffers that are kept between batches.
#[derive(Default)]
pub(crate) struct Packer {
    call: Args,
    keys: Args,
    queues: Args,
    head: Args,
    slots: Args,
    groups: Args,
    /// The arguments of the group that is being built, and of the op that is being added to it.
    group: Args,
    op: Args,
}

impl Packer {
    /// Writes the call, for a node that the client knows by this incarnation and revision.
    pub(crate) fn write(
        &mut self,
        out: &mut Vec<u8>,
        jobs: &[impl AsRef<Op>],
        namespace: &Namespace,
        (incarnation, revision): (u64, u64),
        loaded: bool,
        now: Moment,
    ) {
        let (mut group, mut writes) = (None::<(Terms, u64)>, false);
        self.keys.push(&namespace.node_key);
        for op in jobs.iter().map(AsRef::as_ref) {
            let Some(verb) = arguments(op, namespace, &mut self.op) else { continue };
            let (spec, names) = (op.spec(), op.spec().map_or(&[][..], |spec| &spec.names));
            let makes_token = matches!(verb, "take" | "wait" | "confirm" | "repair" | "transfer");
            for name in names {
                self.keys.push(name.key.as_bytes());
                self.queues.push(name.queue.as_bytes());
                optional(&mut self.slots, Some(name.slot).filter(|_| makes_token));
            }
            // What is left of the minimum hold is counted now, as the op may have waited to be
            // sent.
            let kept = op.ownership().map(|it| it.kept_until() - now).unwrap_or_default();
            let terms = Terms {
                verb,
                width: self.op.count(),
                mode: spec.map_or(Mode::Exclusive, |spec| spec.mode),
                names: names.len(),
                lease: op.ttl().map_or(0, millis),
                keep: millis(kept),
                note: spec.and_then(|spec| spec.note.clone()),
            };
            match &mut group {
                Some((same, count)) if *same == terms => *count += 1,
                _ => self.end_group(group.replace((terms, 1))),
            }
            self.group.append(&mut self.op);
            writes |= !matches!(op, Op::Query(query) if !query.writes());
        }
        self.end_group(group);
        self.head.push(hex(incarnation)).number(revision).number(writes.into());
        SCRIPT
            .call(&mut self.call, loaded)
            .number((self.keys.count() + self.queues.count()) as u64);
        let Self { call, keys, queues, head, slots, groups, .. } = self;
        resp::write(out, &mut [call, keys, queues, head, slots, groups]);
    }

    fn end_group(&mut self, group: Option<(Terms, u64)>) {
        let Some((terms, count)) = group else { return };
        let (kind, permits) = match terms.mode {
            Mode::Exclusive => ("x", 0),
            Mode::Leader => ("l", 0),
            Mode::Shared => ("s", 0),
            Mode::Permits(count) => ("p", count),
        };
        self.groups.push(terms.verb).number(count).number(terms.width as u64);
        self.groups.push(kind).number(permits.into()).number(terms.names as u64);
        self.groups
            .number(terms.lease)
            .number(terms.keep)
            .push(terms.note.as_deref().unwrap_or(""));
        self.groups.append(&mut self.group);
    }
}

fn optional(args: &mut Args, number: Option<impl Into<u64>>) -> &mut Args {
    match number {
        Some(number) => args.number(number.into()),
        None => args.push(""),
    }
}

fn entry<'a>(args: &'a mut Args, namespace: &Namespace, entry: &QueueEntry) -> &'a mut Args {
    args.push(format!("{}{:012x}", namespace.client, entry.waiter));
    optional(args, entry.ticket).number(entry.callers as u64)
}

/// Pushes the op's own arguments, and returns its verb. A barrier has neither.
fn arguments(op: &Op, namespace: &Namespace, args: &mut Args) -> Option<&'static str> {
    let (verb, _) = match op {
        Op::Take { ownership, proposal, start, waits, .. } => {
            args.push(ownership.id).number(*proposal).number((*start).into());
            match waits {
                None => ("take", args),
                Some((place, stand)) => {
                    ("wait", entry(args, namespace, place).number(millis(*stand)))
                }
            }
        }
        Op::Transfer { ownership, proposal, .. } => {
            let former = ownership.former.get()?;
            let copies = former.spec.mode == Mode::Shared && proposal.is_none();
            optional(args.push(ownership.id).push(former.id), *proposal);
            ("transfer", args.push(if copies { "copies" } else { "" }))
        }
        Op::Renew { ownership, how, .. } => {
            optional(args.push(ownership.id), ownership.permit.get().copied());
            let leader = ownership.leader.get();
            let (verb, token) = match (*how, leader) {
                (Renewing::Plain, None) => return Some("renew"),
                // A leader's renewals carry its value, since a node that granted late lacks it.
                (Renewing::Plain, Some(leader)) => ("confirm", leader.token.into()),
                (Renewing::Confirm(token), _) => ("confirm", token),
                (Renewing::Repair(token), _) => ("repair", token),
            };
            let value = leader.map(|leader| format!("={}", leader.value));
            (verb, args.number(token).push(value.unwrap_or_default()))
        }
        Op::Release { ownership, entry: place, undoes, .. } => {
            match (ownership.adopted().filter(|_| *undoes), place) {
                (Some(handoff), _) => {
                    ("transfer", args.push(handoff.id).push(ownership.id).push("").push(""))
                }
                (None, Some(place)) => {
                    ("requeue", entry(args.push(ownership.id), namespace, place))
                }
                (None, None) => ("release", args.push(ownership.id)),
            }
        }
        Op::Requeue { entry: place, .. } => ("requeue", entry(args.push(""), namespace, place)),
        Op::Credit(credit) => {
            args.push(&credit.owner).push(hex(credit.incarnation)).number(credit.began);
            ("credit", args.number(whole_millis(credit.watched)))
        }
        Op::Query(query) => (query.arguments(args), args),
        Op::Barrier => return None,
    };
    Some(verb)
}

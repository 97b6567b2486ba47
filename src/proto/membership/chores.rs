//! What a client should do next for its nodes: start a set, seat a member that has returned, give
//! it a floor, or bring a member up to date. Any client may do any of it, and several at once.

use super::reading::{Reading, Stage};
use super::stored::{Epoch, Member, Membership};
use super::survey::{Standing, Survey};
use crate::proto::clock;
use std::time::Duration;

/// A write to one node. The node skips it if its own state has changed since the reading from which
/// the write was planned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Converts the node from stored format 1; with `force`, even while clients of that format use
    /// it.
    Convert {
        force: bool,
    },
    /// Gives the node a new incarnation in place of this one, or with `None` its first.
    Replace(Option<u64>),
    Store(Box<Store>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Store {
    /// If set, the node first replaces this incarnation with `incarnation`.
    pub(crate) replaces: Option<u64>,
    pub(crate) incarnation: u64,
    pub(crate) revision: u64,
    pub(crate) membership: Membership,
    /// The stage that the node moves to, its seat, and the `Epoch::count` under which it has that
    /// seat.
    pub(crate) advance: Option<(Stage, u64, u64)>,
    pub(crate) floor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    /// All nodes are blank, and no lease that they may have forgotten can be running.
    Init,
    /// Merge this into the membership that the client knows. Later chores write it to the members.
    Learn(Box<Membership>),
    /// Make these changes. Each comes with the index of its node in the client's list.
    Write(Vec<(usize, Change)>),
    /// These incarnations have sat out their quarantines. Read all nodes, and call [`floors`].
    Floor(Vec<u64>),
}

/// The client's settings and needs, as far as the chores depend on them.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) max_ttl: Duration,
    /// The longest lease that a caller is waiting to take or renew.
    pub(crate) wanted_lease: Duration,
    /// How long blank nodes wait before they start a set without `init`, or `None` for ever.
    pub(crate) blank_wait: Option<Duration>,
}

impl Policy {
    /// The length of a node's quarantine, or `None` if only `init` can end it. It counts from when
    /// the node got its seat or, while no set is `known`, its incarnation.
    pub(crate) fn quarantine(
        &self,
        reading: &Reading,
        known: Option<&Membership>,
    ) -> Option<Duration> {
        let length = match known {
            Some(known) => known.longest_lease(),
            // A node with tokens and no membership was converted from stored format 1, so leases
            // that it granted may still be running.
            None if reading.next_token > 0 => self.max_ttl,
            None => self.blank_wait?,
        };
        Some(if length.is_zero() { length } else { length.max(reading.announced) })
    }

    fn has_sat_out(&self, reading: &Reading, known: Option<&Membership>) -> bool {
        self.quarantine(reading, known).is_some_and(|length| reading.watched >= length)
    }
}

pub(crate) fn store(reading: &Reading, membership: &Membership) -> Store {
    Store {
        replaces: None,
        incarnation: reading.incarnation,
        revision: reading.revision,
        membership: membership.clone(),
        advance: None,
        floor: membership.floor,
    }
}

pub(crate) fn next(survey: &Survey, policy: &Policy) -> Option<Chore> {
    let Some(known) = &survey.known else { return for_blank_nodes(survey, policy) };
    let mut learnt = known.clone();
    if policy.wanted_lease > known.limit() {
        learnt.raise_limit(known.roster.version, policy.max_ttl);
    }
    let (mut writes, mut due) = (Vec::new(), Vec::new());
    for (index, reading, standing) in survey.answers() {
        let member = known.roster.members.iter().find(|it| Some(it.seat) == standing.seat());
        let mut change = store(reading, known);
        match (standing, reading.stage, member.map(|it| known.epoch(it))) {
            (_, Stage::Untouched, _) => continue,
            (Standing::Returning(_), Stage::Outdated { .. }, _) => {
                writes.push((index, Change::Convert { force: true }));
                continue;
            }
            (Standing::Returning(_), Stage::Seated | Stage::Serving, _) => {
                // Another server has had this node's seat meanwhile, so this node has missed grants
                // and must return as a new incarnation.
                writes.push((index, Change::Replace(Some(reading.incarnation))));
                continue;
            }
            (Standing::Returning(seat), _, Some(Epoch { count, incarnation })) => {
                if incarnation != reading.incarnation {
                    let epoch = Epoch { count: count + 1, incarnation: reading.incarnation };
                    learnt.raise_epoch(seat, epoch);
                }
                change.advance = may_sit(survey, known, seat, count).map(|it| (it, seat, count));
            }
            (Standing::Quarantined(seat), ..) => {
                if policy.has_sat_out(reading, Some(known)) && has_witnesses(survey, seat, u64::MAX)
                {
                    due.push(reading.incarnation);
                }
            }
            // A node that was removed gets the new membership, and so learns of its removal. Nodes
            // that were never of this set are left alone.
            _ if reading.set() == Some(known.set) => {}
            _ => continue,
        }
        if change.advance.is_some() || reading.membership.as_deref() != Some(known) {
            writes.push((index, Change::Store(change.into())));
        }
    }
    if learnt != *known {
        Some(Chore::Learn(learnt.into()))
    } else if !writes.is_empty() {
        Some(Chore::Write(writes))
    } else {
        (!due.is_empty()).then_some(Chore::Floor(due))
    }
}

fn for_blank_nodes(survey: &Survey, policy: &Policy) -> Option<Chore> {
    if survey.nodes.is_empty()
        || survey.standings.iter().any(|standing| *standing != Standing::Blank)
    {
        return None;
    }
    let (mut outdated, mut are_due) = (Vec::new(), true);
    for (index, reading, _) in survey.answers() {
        match reading.stage {
            Stage::Outdated { in_use: true } | Stage::Untouched => return None,
            Stage::Outdated { .. } => outdated.push((index, Change::Convert { force: false })),
            _ => are_due &= policy.has_sat_out(reading, None),
        }
    }
    if outdated.is_empty() { are_due.then_some(Chore::Init) } else { Some(Chore::Write(outdated)) }
}

/// Whether all nodes answer, and none is of a set.
pub(crate) fn are_blank(survey: &Survey) -> bool {
    let blank = survey
        .answers()
        .filter(|(_, it, at)| *at == Standing::Blank && it.stage == Stage::Unseated);
    blank.count() == survey.nodes.len()
}

/// The membership of a new set made of these nodes. Its floor is above all tokens that they know
/// of. It is also no lower than their median clock (capped at `latest_time`): tokens follow the
/// clocks, so a clock that is right is above the tokens that the nodes have forgotten.
pub(crate) fn new_set(survey: &Survey, max_ttl: Duration, latest_time: u64) -> Membership {
    let readings =
        || survey.nodes.iter().filter_map(|it| Some((it.reading.as_ref()?, &it.address)));
    let nodes = readings().map(|(reading, address)| (reading.incarnation, address.clone()));
    let floor = least_token(readings().map(|(reading, _)| reading), latest_time);
    Membership::new(nodes.collect(), max_ttl, floor)
}

fn least_token<'a>(readings: impl Iterator<Item = &'a Reading> + Clone, latest_time: u64) -> u64 {
    let time = clock::median(readings.clone().map(|it| it.time).collect()).unwrap_or(0);
    readings.map(|it| it.next_token).fold(time.min(latest_time), u64::max)
}

/// The stage to which the incarnation that is meant for `seat` may move now, or `None` if it must
/// wait. `count` is how many incarnations have had the seat before.
fn may_sit(survey: &Survey, known: &Membership, seat: u64, count: u64) -> Option<Stage> {
    let members = &known.roster.members;
    let shows = |reading: &Reading| reading.membership.as_deref() == Some(known);
    if count == 0 {
        // A new seat has forgotten nothing, so it needs no quarantine. But no node of a new set may
        // serve until all have stored the set. Otherwise two racing `init`s, with a restart in
        // between, could make two sets.
        let mut ours = survey.answers().filter(|(_, reading, _)| reading.set() == Some(known.set));
        let is_first = |it: &Reading| members.iter().any(|member| member.first == it.incarnation);
        let stored = ours.clone().filter(|(_, reading, _)| is_first(reading)).count();
        let has_begun = ours.any(|(_, reading, _)| reading.voter().is_some());
        return (has_begun || stored == members.len()).then_some(Stage::Serving);
    }
    // A quorum of the other members must have stored that the seat has changed hands. Any quorum
    // that includes the seat's former server then includes one of them, whose reply makes the
    // client drop that server's vote.
    let others = survey.acknowledged(members, known).into_iter().filter(|other| *other != seat);
    let is_known = others.count() >= known.roster.quorum().needed()
        || all_seats(survey, |_, reading| shows(reading));
    is_known.then_some(Stage::Seated)
}

/// Whether every seat has an address that passes `test`. This is how a set recovers when a majority
/// has lost its data, and it is the only rule that trusts an address to name one server. All the
/// other listed addresses must answer too, since one may know a later list of members.
fn all_seats(survey: &Survey, test: impl Fn(usize, &Reading) -> bool) -> bool {
    let passes = |member: &Member| {
        survey.answers().any(|(index, it, at)| at.seat() == Some(member.seat) && test(index, it))
    };
    survey.known.as_ref().is_some_and(|known| known.roster.members.iter().all(passes))
        && unheard_leaver(survey, &test).is_none()
        && !survey.standings.contains(&Standing::Silent)
}

/// The member that `reconfigure` has not finished removing, unless its address passes `test`. It may
/// be the only one to know some token. It gets no seat back after a restart, so it is recognised by
/// the seat that it had. If it has lost that with its data, it is recognised by its address.
pub(crate) fn unheard_leaver(
    survey: &Survey,
    test: impl Fn(usize, &Reading) -> bool,
) -> Option<&Member> {
    let known = survey.known.as_ref().filter(|it| it.settled < it.roster.version)?;
    let leaver = known.roster.former.iter().find(|it| !known.roster.members.contains(it))?;
    let has_told = survey.answers().any(|(index, it, at)| {
        let is_in_its_place =
            survey.nodes.get(index).is_some_and(|it| it.address == leaver.address);
        if it.set() != Some(known.set) {
            return is_in_its_place;
        }
        (it.had(leaver) || is_in_its_place && at == Standing::Outsider) && test(index, it)
    });
    (!has_told).then_some(leaver)
}

/// Whether the nodes in the bit mask `read` know, between them, of every token that `seat` has
/// voted for. That takes a quorum of other serving members, or else all members.
pub(crate) fn has_witnesses(survey: &Survey, seat: u64, read: u64) -> bool {
    let was_read = |index: usize| read & 1 << index != 0;
    let serves = |standing| matches!(standing, Standing::Serving(other) if other != seat);
    let witnesses = survey.answers().filter(|(index, _, at)| was_read(*index) && serves(*at));
    survey.known.as_ref().is_some_and(|known| witnesses.count() >= known.roster.quorum().needed())
        || all_seats(survey, |index, _| was_read(index))
}

/// The writes that give each incarnation in `due` its floor, and let it serve. The nodes in the bit
/// mask `read` must have been read after those quarantines ended, or a token could be missed.
pub(crate) fn floors(
    survey: &Survey,
    due: &[u64],
    read: u64,
    latest_time: u64,
) -> Vec<(usize, Change)> {
    let set = survey.known.as_ref().map(|known| known.set);
    let members = survey.answers().filter(|(_, reading, _)| reading.set() == set);
    let least = least_token(members.clone().map(|(_, reading, _)| reading), latest_time);
    let floor = |(index, reading, standing): (usize, &Reading, Standing)| {
        let (Standing::Quarantined(seat), (_, count)) = (standing, reading.seat?) else {
            return None;
        };
        let mut change = store(reading, survey.known.as_ref()?);
        (change.advance, change.floor) =
            (Some((Stage::Serving, seat, count)), change.floor.max(least));
        (due.contains(&reading.incarnation) && has_witnesses(survey, seat, read))
            .then(|| (index, Change::Store(change.into())))
    };
    members.filter_map(floor).collect()
}

//! What a client should do next for its nodes: start a set, seat a member that has returned, give
//! it a floor, or bring a member up to date. Any client may do any of it, and several at once.

use super::reading::{Reading, Stage};
use super::stored::{Epoch, Member, Membership};
use super::survey::{Standing, Survey};
use crate::proto::clock;
use std::time::Duration;

/// A write to one node. The node skips it if it has changed since the reading that it rests on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Converts it from the earlier stored format; with `force`, even if clients of that use it.
    Convert {
        force: bool,
    },
    /// Gives it a new incarnation in place of this one.
    Replace(Option<u64>),
    Store(Box<Store>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Store {
    /// The incarnation to replace first, by `incarnation`.
    pub(crate) replaces: Option<u64>,
    pub(crate) incarnation: u64,
    pub(crate) revision: u64,
    pub(crate) membership: Membership,
    /// The next stage, with its seat and the count of its epoch.
    pub(crate) advance: Option<(Stage, u64, u64)>,
    pub(crate) floor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    /// All nodes are blank, and no lease that they may have forgotten can be running.
    Init,
    /// Add this to what the client knows, from where it spreads to the members.
    Learn(Box<Membership>),
    /// By the index of the address.
    Write(Vec<(usize, Change)>),
    /// These incarnations have sat out their quarantines. Read all nodes, and call [`floors`].
    Floor(Vec<u64>),
}

/// The client's part in the decisions.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) max_ttl: Duration,
    /// The longest lease that a caller is waiting to take or renew.
    pub(crate) wanted_lease: Duration,
    /// How long blank nodes wait without `init`, or `None` for ever.
    pub(crate) blank_wait: Option<Duration>,
}

impl Policy {
    /// How long a node sits out, from when it got its seat or, if it is blank, its incarnation.
    pub(crate) fn quarantine(
        &self,
        reading: &Reading,
        known: Option<&Membership>,
    ) -> Option<Duration> {
        let length = match known {
            Some(known) => known.longest_lease(),
            // Nodes with tokens and no membership were converted, and so were in service.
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
                // Another server has had its seat meanwhile, so it has missed grants.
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
            // A node that was removed is told so. Any other is left alone.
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

/// The set that these nodes would make. Its floor is above all tokens that they know of, and no
/// lower than their median clock, which is above those that they have forgotten if it is right.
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

/// The stage at which the holder of a seat's present epoch may take it, if it may yet.
fn may_sit(survey: &Survey, known: &Membership, seat: u64, count: u64) -> Option<Stage> {
    let members = &known.roster.members;
    let shows = |reading: &Reading| reading.membership.as_deref() == Some(known);
    if count == 0 {
        // A new seat has forgotten nothing. But until all of a new set have stored it, a racing
        // `init` with a restart in between could make a second set of the others.
        let mut ours = survey.answers().filter(|(_, reading, _)| reading.set() == Some(known.set));
        let is_first = |it: &Reading| members.iter().any(|member| member.first == it.incarnation);
        let stored = ours.clone().filter(|(_, reading, _)| is_first(reading)).count();
        let has_begun = ours.any(|(_, reading, _)| reading.voter().is_some());
        return (has_begun || stored == members.len()).then_some(Stage::Serving);
    }
    // Every quorum that has the seat's former server has one of these too, which then disowns it.
    let others = survey.acknowledged(members, known).into_iter().filter(|other| *other != seat);
    let is_known = others.count() >= known.roster.quorum().needed()
        || all_seats(survey, |_, reading| shows(reading));
    is_known.then_some(Stage::Seated)
}

/// Whether every seat has an address that passes `test`. That is the way back for a set whose
/// majority has lost its data, and the only rule that trusts an address to name one server. It
/// waits for all other addresses too, since one of them may know a later roster.
fn all_seats(survey: &Survey, test: impl Fn(usize, &Reading) -> bool) -> bool {
    let Some(known @ Membership { roster, .. }) = &survey.known else { return false };
    let passes = |member: &Member| {
        survey.answers().any(|(index, it, at)| at.seat() == Some(member.seat) && test(index, it))
    };
    // Until a removal is settled, the member that it has removed may be the only one to know a token.
    // That one gets no seat back after a restart, and if it is blank it has nothing to tell.
    let has_told = |member: &Member| {
        survey.answers().any(|(index, it, _)| match it.set() {
            Some(set) => {
                let had_the_seat = it.seat.is_some_and(|(seat, _)| seat == member.seat);
                set == known.set && had_the_seat && test(index, it)
            }
            None => survey.nodes.get(index).is_some_and(|node| node.address == member.address),
        })
    };
    let mut removed = roster.former.iter().filter(|it| !roster.members.contains(it));
    roster.members.iter().all(passes)
        && (known.settled >= roster.version || removed.all(has_told))
        && !survey.standings.contains(&Standing::Silent)
}

/// Whether the nodes in the bit mask `read` know of every token that this seat has helped to make.
pub(crate) fn has_witnesses(survey: &Survey, seat: u64, read: u64) -> bool {
    let was_read = |index: usize| read & 1 << index != 0;
    let serves = |standing| matches!(standing, Standing::Serving(other) if other != seat);
    let witnesses = survey.answers().filter(|(index, _, at)| was_read(*index) && serves(*at));
    survey.known.as_ref().is_some_and(|known| witnesses.count() >= known.roster.quorum().needed())
        || all_seats(survey, |index, _| was_read(index))
}

/// The floors for the incarnations that were `due` before the nodes in the mask `read` were read.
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

//! Which set a client's addresses lead to, and what each address is to that set.

use super::reading::{Reading, Stage};
use super::stored::{Member, Membership};
use std::collections::BTreeMap;

/// One of the client's addresses.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listed {
    pub(crate) address: String,
    /// The node's latest state, or `None` if it has not answered yet or has failed since.
    pub(crate) reading: Option<Reading>,
    /// Its first connection has neither answered nor failed yet.
    pub(crate) is_untried: bool,
    /// The index of another address that leads to the same server, and has that server's vote.
    pub(crate) twin_of: Option<usize>,
    /// The set and the seat that this client has last seen there.
    pub(crate) seen: Option<(u64, u64)>,
}

/// What an address is to the set that the client uses. A `u64` in a variant is a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Silent,
    /// It leads to the same server as the address with this index.
    Twin(usize),
    /// The client knows no set, and this node belongs to none.
    Blank,
    /// It belongs to a set other than the one that the client uses.
    Stranger,
    /// It is blank or was removed, and no seat is meant for it.
    Outsider,
    /// This seat is meant for the node, which has yet to be given it.
    Returning(u64),
    Quarantined(u64),
    Serving(u64),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Survey {
    /// The set that the client uses, merged from all copies of its membership that the client has
    /// seen.
    pub(crate) known: Option<Membership>,
    pub(crate) nodes: Vec<Listed>,
    pub(crate) standings: Vec<Standing>,
    /// The addresses lead to two sets, and nothing says which is meant.
    pub(crate) is_ambiguous: bool,
}

impl Listed {
    /// The address's reading, or `None` for a twin, so that each server counts once.
    fn own(&self) -> Option<&Reading> {
        self.reading.as_ref().filter(|_| self.twin_of.is_none())
    }

    /// The member that was made at this address, or that this client has seen here.
    fn expected<'a>(&self, known: &'a Membership) -> Option<&'a Member> {
        let mut members = known.roster.members.iter();
        let named = members.clone().find(|member| member.address == self.address);
        named.or_else(|| members.find(|member| self.seen == Some((known.set, member.seat))))
    }
}

impl Standing {
    pub(crate) fn seat(self) -> Option<u64> {
        match self {
            Self::Returning(seat) | Self::Quarantined(seat) | Self::Serving(seat) => Some(seat),
            _ => None,
        }
    }
}

impl Survey {
    pub(crate) fn of(known: Option<Membership>, nodes: Vec<Listed>) -> Self {
        let mut sets: BTreeMap<u64, Membership> =
            known.iter().map(|it| (it.set, it.clone())).collect();
        for shown in nodes.iter().filter_map(|node| node.reading.as_ref()?.membership.as_deref()) {
            sets.entry(shown.set).or_insert_with(|| shown.clone()).merge(shown);
        }
        let (adopted, is_ambiguous) = adopt(known.map(|it| it.set), &sets, &nodes);
        let known = adopted.and_then(|set| sets.remove(&set));
        Self { standings: standings(known.as_ref(), &nodes), known, nodes, is_ambiguous }
    }

    /// Each address that has answered: its index, its reading and its standing.
    pub(crate) fn answers(&self) -> impl Iterator<Item = (usize, &Reading, Standing)> + Clone {
        let pairs = self.nodes.iter().zip(&self.standings).enumerate();
        pairs.filter_map(|(index, (node, standing))| Some((index, node.own()?, *standing)))
    }

    /// The seat that an address has, or is expected to have when all is well.
    pub(crate) fn seat_at(&self, index: usize) -> Option<u64> {
        let expected = || Some(self.nodes.get(index)?.expected(self.known.as_ref()?)?.seat);
        self.standings.get(index)?.seat().or_else(expected)
    }

    /// The members that no listed address is known to lead to, and the number of silent addresses
    /// that may yet turn out to lead to them.
    pub(crate) fn unlisted(&self) -> (Vec<&Member>, usize) {
        let seats: Vec<_> = (0..self.nodes.len()).map(|index| self.seat_at(index)).collect();
        let members = self.known.iter().flat_map(|known| &known.roster.members);
        let is_open = |(seat, standing): &(&Option<u64>, &Standing)| {
            seat.is_none() && **standing == Standing::Silent
        };
        let open = seats.iter().zip(&self.standings).filter(is_open).count();
        (members.filter(|member| !seats.contains(&Some(member.seat))).collect(), open)
    }

    /// The seats of `members` whose present holders have stored all of `goal`.
    pub(crate) fn acknowledged(&self, members: &[Member], goal: &Membership) -> Vec<u64> {
        let shows = |it: &Reading| it.membership.as_ref().is_some_and(|it| it.contains(goal));
        let readings = self.answers().map(|(_, reading, _)| reading).filter(|it| shows(it));
        readings.filter_map(|reading| self.held_seat(members, reading)).collect()
    }

    /// The seat among `members` that this node has, unless another has superseded it.
    pub(crate) fn held_seat(&self, members: &[Member], reading: &Reading) -> Option<u64> {
        let (known, voter) = (self.known.as_ref()?, reading.voter()?);
        let member = members.iter().find(|member| member.seat == voter.seat)?;
        (voter.set == known.set && voter.epoch == known.epoch(member)).then_some(voter.seat)
    }
}

/// The id of the set to use, and whether another set has as good a claim. `present` is the set used
/// so far. The first reply is not enough to choose, since a mistyped address may lead to a server
/// that is a set of one.
fn adopt(
    present: Option<u64>,
    sets: &BTreeMap<u64, Membership>,
    nodes: &[Listed],
) -> (Option<u64>, bool) {
    let of =
        |set: u64| nodes.iter().filter_map(Listed::own).filter(move |it| it.set() == Some(set));
    let serving = |set: u64| of(set).filter(|it| it.stage == Stage::Serving).count();
    let has_quorum = |it: &&Membership| serving(it.set) >= it.roster.quorum().needed();
    let two_work = sets.values().filter(has_quorum).count() > 1;
    let silent = || nodes.iter().filter(|node| node.reading.is_none());

    let majority = sets.keys().copied().find(|set| 2 * of(*set).count() > nodes.len());
    if let Some(set) = present
        && (serving(set) > 0 || majority.is_none() && of(set).count() + silent().count() > 0)
    {
        return (present, two_work);
    }
    if majority.is_some() || nodes.iter().any(|node| node.is_untried) {
        return (majority, two_work);
    }
    // All have answered or failed, and no set has a majority of the addresses. Rank the sets by how
    // many addresses each explains: those that show it, and silent or blank ones where it has a
    // member.
    let accounts_for = |it: &Membership| {
        let is_mute = |node: &&Listed| node.reading.as_ref().is_none_or(|it| it.set().is_none());
        let expected = nodes.iter().filter(is_mute).filter(|node| node.expected(it).is_some());
        of(it.set).count() + expected.count()
    };
    // A silent address that no set explains may belong to the set that the user means, whose other
    // members are silent too or have just restarted. A set must then explain half the addresses.
    let all_are_explained =
        silent().all(|node| sets.values().any(|it| node.expected(it).is_some()));
    let mut ranked: Vec<_> = (sets.values().filter(|it| of(it.set).count() > 0))
        .map(|it| (accounts_for(it), it.set))
        .filter(|(count, _)| all_are_explained || 2 * count >= nodes.len())
        .collect();
    ranked.sort_unstable();
    match *ranked {
        [.., (second, _), (first, _)] if second == first => (None, true),
        _ => (ranked.last().map(|(_, set)| *set), two_work),
    }
}

fn standings(known: Option<&Membership>, nodes: &[Listed]) -> Vec<Standing> {
    let is_of = |reading: &Reading, known: &Membership, member: &Member| {
        known.epoch(member).incarnation == reading.incarnation
            && !matches!(reading.stage, Stage::Untouched | Stage::Outdated { .. })
    };
    let present = |reading: &Reading, known: &Membership| {
        known.roster.members.iter().find(|member| is_of(reading, known, member)).cloned()
    };
    // A seat whose holder answers is offered to no other node. Any other seat is offered to one
    // address at most.
    let readings = nodes.iter().filter_map(Listed::own);
    let mut taken: Vec<_> = readings.filter_map(|it| Some(present(it, known?)?.seat)).collect();
    let standing = |node: &Listed| {
        let Some(reading) = &node.reading else { return Standing::Silent };
        let known = match (node.twin_of, known, reading.set()) {
            (Some(other), ..) => return Standing::Twin(other),
            (_, None, None) => return Standing::Blank,
            (_, Some(known), set) if set.is_none_or(|set| set == known.set) => known,
            _ => return Standing::Stranger,
        };
        if let Some(member) = present(reading, known) {
            let is_seated = reading.voter().is_some_and(|it| it.epoch == known.epoch(&member));
            return match reading.stage {
                Stage::Serving if is_seated => Standing::Serving(member.seat),
                Stage::Seated if is_seated => Standing::Quarantined(member.seat),
                _ => Standing::Returning(member.seat),
            };
        }
        // A node is offered only the seat that it had, or the one expected at its address. Offering
        // it whichever seat is left over would let a mistyped list evict a live member.
        // A copy of a member's data names that member's seat too, so the node at its address goes first.
        let is_at_home = |member: &Member| {
            let mut there = nodes.iter().filter(|it| it.expected(known) == Some(member));
            there.any(|it| it.own().is_some_and(|it| it.set() == Some(known.set) && it.had(member)))
        };
        let had = known.roster.members.iter().find(|it| reading.had(it) && !is_at_home(it));
        match had.into_iter().chain(node.expected(known)).find(|it| !taken.contains(&it.seat)) {
            Some(member) => {
                taken.push(member.seat);
                Standing::Returning(member.seat)
            }
            None => Standing::Outsider,
        }
    };
    nodes.iter().map(standing).collect()
}

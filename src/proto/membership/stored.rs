//! The membership, as every member stores it.
//!
//! Each part of it only grows, so any two copies of one set merge into a third that contains both.
//! A client merges all that it sees, and writes the result to the members that lag. Every step of
//! the protocol is then "add this, and wait until enough members show it".

use crate::proto::quorum::Quorum;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    /// No seat's number is ever given out again.
    pub(crate) seat: u64,
    /// The incarnation that the seat was made for.
    pub(crate) first: u64,
    /// The address as the client that made the seat spelt it. It is shown to operators and compared
    /// with a client's own addresses, but never connected to.
    pub(crate) address: String,
}

/// One version of the list of members. It differs from the one before in one seat at most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Roster {
    pub(crate) version: u64,
    pub(crate) members: Vec<Member>,
    /// The members of the version before.
    pub(crate) former: Vec<Member>,
    pub(crate) max_ttl: Duration,
}

/// Which incarnation has a seat. Of two epochs of one seat, the higher has superseded the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch {
    /// How many incarnations have had the seat before.
    pub(crate) count: u64,
    pub(crate) incarnation: u64,
}

/// The next roster, as the `reconfigure` with this Paxos ballot proposes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub(crate) ballot: u64,
    pub(crate) roster: Roster,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    pub(crate) set: u64,
    pub(crate) roster: Roster,
    /// By seat, for the seats that have changed hands. Any other still belongs to `Member::first`.
    pub(crate) epochs: BTreeMap<u64, Epoch>,
    /// By roster version: the longest lease allowed under it. A version stays here while leases
    /// granted under it may still be running.
    pub(crate) limits: BTreeMap<u64, Duration>,
    /// The latest roster version whose change is complete: leases granted under earlier versions
    /// have ended or been renewed, and `floor` covers their tokens.
    pub(crate) settled: u64,
    /// The highest ballot that a `reconfigure` has announced.
    pub(crate) promised: u64,
    pub(crate) proposal: Option<Proposal>,
    /// The least token that a member may offer.
    pub(crate) floor: u64,
}

/// The seats of the first roster are numbered below this. A seat that is added later gets this
/// number plus the version of the roster that adds it.
const FIRST_SEATS: u64 = 64;

impl Roster {
    pub(crate) fn quorum(&self) -> Quorum {
        Quorum::of(self.members.len())
    }

    /// How many `former` members must be asked, so that each of their quorums has one of those.
    /// That is a quorum, except when two become one: a removed member may never answer again, and
    /// every quorum of two has both.
    pub(crate) fn former_witnesses(&self) -> usize {
        Quorum::of(self.former.len()).needed().min(self.members.len())
    }

    /// The next version, with the same members.
    pub(crate) fn next(&self, max_ttl: Duration) -> Self {
        let (members, former) = (self.members.clone(), self.members.clone());
        Self { version: self.version + 1, members, former, max_ttl }
    }

    pub(crate) fn with(mut self, address: &str, first: u64) -> Self {
        let seat = FIRST_SEATS + self.version;
        self.members.push(Member { seat, first, address: address.to_owned() });
        self
    }

    pub(crate) fn without(mut self, seat: u64) -> Self {
        self.members.retain(|member| member.seat != seat);
        self
    }
}

impl Membership {
    /// A new set. Its id and its seats follow from the incarnations alone, so clients that start
    /// the same nodes at the same time make the same set.
    pub(crate) fn new(mut nodes: Vec<(u64, String)>, max_ttl: Duration, floor: u64) -> Self {
        nodes.sort();
        let mix = |set: u64, (first, _): &(u64, String)| {
            (set ^ first).wrapping_mul(0x0100_0000_01b3).rotate_left(29)
        };
        let set = nodes.iter().fold(0, mix);
        let member = |(seat, (first, address))| Member { seat, first, address };
        let members = (0..).zip(nodes).map(member).collect();
        Self {
            set,
            roster: Roster { version: 1, members, former: Vec::new(), max_ttl },
            epochs: BTreeMap::new(),
            limits: [(1, max_ttl)].into(),
            settled: 1,
            promised: 0,
            proposal: None,
            floor,
        }
    }

    /// Adds what `other` knows. It must be of the same set.
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.roster > self.roster {
            self.roster = other.roster.clone();
        }
        other.epochs.iter().for_each(|(seat, epoch)| self.raise_epoch(*seat, *epoch));
        other.limits.iter().for_each(|(version, limit)| self.raise_limit(*version, *limit));
        let rank = |it: &Option<Proposal>| it.as_ref().map(|it| (it.roster.version, it.ballot));
        if rank(&other.proposal) > rank(&self.proposal) {
            self.proposal = other.proposal.clone();
        }
        self.settled = self.settled.max(other.settled);
        self.promised = self.promised.max(other.promised);
        self.floor = self.floor.max(other.floor);

        let Roster { version, members, former, max_ttl } = self.roster.clone();
        self.raise_limit(version, max_ttl);
        self.limits.retain(|version, _| *version >= self.settled);
        self.epochs.retain(|seat, _| members.iter().chain(&former).any(|it| it.seat == *seat));
        self.proposal.take_if(|proposal| proposal.roster.version <= version);
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        let mut merged = self.clone();
        merged.merge(other);
        self.set == other.set && merged == *self
    }

    pub(crate) fn raise_epoch(&mut self, seat: u64, epoch: Epoch) {
        let known = self.epochs.entry(seat).or_insert(epoch);
        *known = epoch.max(*known);
    }

    pub(crate) fn raise_limit(&mut self, version: u64, limit: Duration) {
        let known = self.limits.entry(version).or_default();
        *known = limit.max(*known);
    }

    pub(crate) fn epoch(&self, member: &Member) -> Epoch {
        let first = Epoch { count: 0, incarnation: member.first };
        self.epochs.get(&member.seat).copied().unwrap_or(first)
    }

    /// The longest lease that a member grants or renews: the stored `max_ttl`.
    pub(crate) fn limit(&self) -> Duration {
        self.limits.get(&self.roster.version).copied().unwrap_or_default()
    }

    /// The longest lease that may be running, and so the length of a quarantine.
    pub(crate) fn longest_lease(&self) -> Duration {
        self.limits.values().copied().max().unwrap_or_default()
    }
}

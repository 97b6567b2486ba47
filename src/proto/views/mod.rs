//! Views: what a client that takes locks tells the nodes of its list, and how another client
//! finds its own nodes on that list.

mod known;
mod seal;

pub(crate) use known::{KnownView, KnownViews, life};
pub(crate) use seal::{Seal, has_met_all};

use super::Moment;
use super::winning::{Overlap, size};
use std::time::Duration;

/// A registration lasts this much longer than its client's `max_ttl`.
pub(crate) const SPARE: Duration = Duration::from_secs(10);
/// For how long after it was sent a registration covers votes. The rest of `SPARE` is for drift.
pub(crate) const COVER: Duration = Duration::from_secs(8);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct View {
    pub(crate) members: Vec<Member>,
    pub(crate) max_ttl: Duration,
}

/// One node on a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    pub(crate) address: String,
    /// The marker id last seen there.
    pub(crate) id: Option<u64>,
    /// Whether it answered its latest probe, so that the id is a present one.
    pub(crate) reached: bool,
}

/// What a client knows of one of its own nodes.
#[derive(Clone, Debug)]
pub(crate) struct OwnNode {
    pub(crate) member: Member,
    pub(crate) former_id: Option<u64>,
    /// When it got its id, and when the latest probe that showed that id was sent.
    pub(crate) born: Moment,
    pub(crate) read: Moment,
    /// Whether it served then.
    pub(crate) serves: bool,
}

impl OwnNode {
    pub(crate) fn new(address: String) -> Self {
        let (member, long_ago) = (Member { address, id: None, reached: false }, Moment::default());
        Self { member, former_id: None, born: long_ago, read: long_ago, serves: false }
    }
}

/// The first and the latest registration of a view that a client has seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) first: Moment,
    pub(crate) latest: Moment,
}

/// Another view beside a client's own nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Comparison {
    pub(crate) overlap: Overlap,
    /// The addresses on that list that are none of the client's nodes.
    pub(crate) extra: Vec<String>,
    pub(crate) same_nodes: bool,
}

/// Pairs the members of `view` with the client's nodes. A member without a partner counts as a
/// node that the client lacks, which only makes winning harder.
///
/// Ids tell one server under two addresses. Addresses tell a node that somebody has not reached,
/// or not since it restarted.
pub(crate) fn compare(view: &View, span: Span, own: &[OwnNode]) -> Comparison {
    let has_id = |member: &Member, id| member.id.is_some() && member.id == id;
    // Each side went on seeing its own id for longer than it takes to notice a restart.
    let is_another_server = |member: &Member, node: &OwnNode| {
        member.reached
            && node.member.reached
            && span.first < node.read
            && span.latest > node.born + SPARE
    };
    let by_id = |member: &Member, node: &OwnNode| has_id(member, node.member.id);
    let by_history = |member: &Member, node: &OwnNode| {
        (member.address == node.member.address || has_id(member, node.former_id))
            && !is_another_server(member, node)
    };
    let (mut shared, mut rest) = (0_u64, view.members.iter().collect::<Vec<_>>());
    for is_pair in [&by_id as &dyn Fn(&Member, &OwnNode) -> bool, &by_history] {
        rest.retain(|member| {
            let mut free = own.iter().zip(0..u64::BITS).filter(|(_, at)| shared & 1 << at == 0);
            let partner = free.find(|(node, _)| is_pair(member, node));
            partner.inspect(|(_, at)| shared |= 1 << at).is_none()
        });
    }
    Comparison {
        overlap: Overlap { shared, nodes: view.members.len() },
        same_nodes: rest.is_empty() && size(shared) == own.len(),
        extra: rest.into_iter().map(|member| member.address.clone()).collect(),
    }
}

#[cfg(test)]
mod tests;

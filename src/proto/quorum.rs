//! The tally: from the votes so far to an outcome, as soon as it is certain.

/// The majority of a set's members. It never depends on how many of them answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quorum {
    members: usize,
}

impl Quorum {
    pub(crate) const fn of(members: usize) -> Self {
        Self { members }
    }

    pub(crate) fn members(self) -> usize {
        self.members
    }

    pub(crate) fn needed(self) -> usize {
        self.members / 2 + 1
    }

    pub(crate) fn is_met_by(self, nodes: u64) -> bool {
        size(nodes) >= self.needed()
    }

    /// Whether the members in this bit mask are so many that the rest cannot form a quorum.
    pub(crate) fn is_blocked_by(self, nodes: u64) -> bool {
        size(nodes) + self.needed() > self.members
    }
}

/// The nodes whose flag is set, as a bit mask.
pub(crate) fn set_of(flags: impl Iterator<Item = bool>) -> u64 {
    flags.zip(0..u64::BITS).fold(0, |set, (flag, node)| set | u64::from(flag) << node)
}

pub(crate) fn size(nodes: u64) -> usize {
    nodes.count_ones() as usize
}

/// One node's part in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vote {
    /// The node may still answer.
    Pending,
    /// A time-out, an error, or a node that does not serve.
    Silent,
    /// The node granted the lock, or still has it for this owner.
    Yes,
    /// The node does not have the lock for this owner. The number stands for whoever has it.
    No(u64),
}

/// Where an attempt to acquire stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Acquire {
    Pending,
    Won,
    /// One other holder has a quorum.
    Held,
    /// A quorum has answered and nobody has won, but the nodes yet to answer could change that.
    Contested,
    /// A quorum has answered, and nobody can be seen to win.
    Split,
    NoQuorum,
}

/// Where a renewal stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Renewal {
    Pending,
    Kept,
    /// Exactly half of an even number of members have the lock, as when a member is added or
    /// removed while a bare majority has it. The other half is no quorum, so nobody else can have
    /// won the lock, and the holder may write it to those nodes.
    Half,
    Lost,
    /// Too many nodes were silent to tell.
    Failed,
}

/// The nodes that gave each kind of vote, as bit masks.
#[derive(Default)]
struct Tally {
    pending: u64,
    yes: u64,
    no: u64,
}

impl Tally {
    fn of(votes: impl Iterator<Item = Vote>) -> Self {
        let mut tally = Self::default();
        for (vote, node) in votes.zip(0..u64::BITS) {
            match vote {
                Vote::Pending => tally.pending |= 1 << node,
                Vote::Silent => {}
                Vote::Yes => tally.yes |= 1 << node,
                Vote::No(_) => tally.no |= 1 << node,
            }
        }
        tally
    }
}

/// The other holder that most nodes name, and how many name it.
pub(crate) fn leading_holder(votes: impl Iterator<Item = Vote> + Clone) -> Option<(u64, usize)> {
    let holders = votes.filter_map(|vote| match vote {
        Vote::No(holder) => Some(holder),
        _ => None,
    });
    let seen = |holder| holders.clone().filter(|other| *other == holder).count();
    holders.clone().map(|holder| (holder, seen(holder))).max_by_key(|&(id, count)| (count, id))
}

/// The nodes that name the leading holder.
pub(crate) fn rival_set(votes: impl Iterator<Item = Vote> + Clone) -> u64 {
    let rival = leading_holder(votes.clone()).map(|(holder, _)| Vote::No(holder));
    set_of(votes.map(|vote| Some(vote) == rival))
}

/// Tallies an acquire. The lock counts as busy (`Held`, `Contested` or `Split`) only once a quorum
/// has answered. With fewer answers nothing is known about it.
pub(crate) fn acquire(quorum: Quorum, votes: impl Iterator<Item = Vote> + Clone) -> Acquire {
    let Tally { pending, yes, no } = Tally::of(votes.clone());
    if quorum.is_met_by(yes) {
        return Acquire::Won;
    }
    if !quorum.is_met_by(yes | no | pending) {
        return Acquire::NoQuorum;
    }
    if !quorum.is_met_by(yes | no) {
        return Acquire::Pending;
    }
    let rival = rival_set(votes);
    if quorum.is_met_by(rival) {
        Acquire::Held
    } else if quorum.is_met_by(yes | pending) || quorum.is_met_by(rival | pending) {
        Acquire::Contested
    } else {
        Acquire::Split
    }
}

/// Tallies a renewal. Silence is neither a vote nor a sign of loss.
pub(crate) fn renewal(quorum: Quorum, votes: impl Iterator<Item = Vote>) -> Renewal {
    let Tally { pending, yes, no } = Tally::of(votes);
    if quorum.is_met_by(yes) {
        Renewal::Kept
    } else if quorum.is_met_by(no) {
        Renewal::Lost
    } else if quorum.is_met_by(yes | pending)
        || quorum.is_met_by(no | pending)
        || quorum.is_blocked_by(yes | pending) && !quorum.is_blocked_by(yes)
    {
        Renewal::Pending
    } else if quorum.is_blocked_by(yes) {
        Renewal::Half
    } else {
        Renewal::Failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const ANSWERS: [Vote; 4] = [Vote::Silent, Vote::Yes, Vote::No(1), Vote::No(2)];

    fn random_rounds() -> impl Iterator<Item = Vec<Vote>> {
        let mut rng = StdRng::seed_from_u64(1);
        (0..4000).map(move |_| {
            (0..rng.random_range(1..=8))
                .map(|_| ANSWERS.get(rng.random_range(0..5)).copied().unwrap_or(Vote::Pending))
                .collect()
        })
    }

    /// Every way in which the pending nodes could answer.
    fn endings(votes: &[Vote]) -> Vec<Vec<Vote>> {
        let Some(open) = votes.iter().position(|vote| *vote == Vote::Pending) else {
            return vec![votes.to_vec()];
        };
        let with = |answer| [&votes[..open], &[answer], &votes[open + 1..]].concat();
        ANSWERS.into_iter().flat_map(|answer| endings(&with(answer))).collect()
    }

    fn most(votes: &[Vote], test: impl Fn(Vote) -> bool) -> bool {
        2 * votes.iter().filter(|vote| test(**vote)).count() > votes.len()
    }

    #[test]
    fn an_acquire_is_decided_exactly_when_no_later_answer_can_change_it() {
        let won = |votes: &[Vote]| most(votes, |vote| vote == Vote::Yes);
        let held = |votes: &[Vote]| [1, 2].iter().any(|id| most(votes, |v| v == Vote::No(*id)));
        let heard = |votes: &[Vote]| most(votes, |vote| matches!(vote, Vote::Yes | Vote::No(_)));
        for votes in random_rounds() {
            let endings = endings(&votes);
            let naive = if won(&votes) {
                Acquire::Won
            } else if held(&votes) {
                Acquire::Held
            } else if !endings.iter().any(|ending| heard(ending)) {
                Acquire::NoQuorum
            } else if !heard(&votes) {
                Acquire::Pending
            } else if endings.iter().any(|ending| won(ending) || held(ending)) {
                Acquire::Contested
            } else {
                Acquire::Split
            };
            assert_eq!(acquire(Quorum::of(votes.len()), votes.iter().copied()), naive, "{votes:?}");
        }
    }

    #[test]
    fn a_renewal_is_decided_exactly_when_no_later_answer_can_change_it() {
        let ended = |votes: &Vec<Vote>| {
            if most(votes, |vote| vote == Vote::Yes) {
                Renewal::Kept
            } else if most(votes, |vote| matches!(vote, Vote::No(_))) {
                Renewal::Lost
            } else if most(votes, |vote| vote != Vote::Yes) {
                Renewal::Failed
            } else {
                Renewal::Half
            }
        };
        for votes in random_rounds() {
            let mut outcomes: Vec<_> = endings(&votes).iter().map(ended).collect();
            outcomes.dedup();
            let naive = if let [only] = outcomes[..] { only } else { Renewal::Pending };
            assert_eq!(renewal(Quorum::of(votes.len()), votes.iter().copied()), naive, "{votes:?}");
        }
    }
}

//! The token rule: which number a quorum's offers make a valid fencing token.

use super::quorum::{Quorum, Vote, set_of};

/// How many token counters a node keeps. Part of the stored format.
const SLOTS: u32 = 16_384;

/// Every token is below this.
pub(crate) const LIMIT: u64 = 1 << 53;

/// The number of the token counter that a name uses: its 32-bit FNV-1a hash, folded. Names may
/// share a counter. Part of the stored format.
pub(crate) fn slot(name: &str) -> u32 {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.bytes().fold(0x811c_9dc5, step);
    (hash ^ (hash >> 16)) % SLOTS
}

/// Chooses the token, which is the highest of the `offers` (`None` for a node that is not known to
/// have granted). Also returns whether a quorum has offered exactly that. If not, the caller must
/// first *raise* the nodes' counters to the token, in a second round.
pub(crate) fn choose(
    quorum: Quorum,
    offers: impl Iterator<Item = Option<u64>> + Clone,
) -> (u64, bool) {
    // An offer of `LIMIT` or more is ignored. A raise would copy it to all nodes, and then none
    // could offer a valid token again.
    let token = offers.clone().flatten().filter(|offer| *offer < LIMIT).max().unwrap_or(0);
    (token, quorum.is_met_by(set_of(offers.map(|offer| offer == Some(token)))))
}

/// A node's vote for `token`, given its offer and its answer to the raise. A yes needs both a known
/// offer of at most the token, and a counter of at least the token while the node had the lock for
/// this owner. ANALYSIS.md, P2, says why.
pub(crate) fn vote(token: u64, offer: Option<u64>, raise: Vote) -> Vote {
    match (offer, raise) {
        (Some(offer), _) if offer == token => Vote::Yes,
        (Some(offer), Vote::Yes) if offer < token => Vote::Yes,
        (_, Vote::Pending) => Vote::Pending,
        _ => Vote::Silent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::quorum::{Renewal, renewal};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn slots_never_change() {
        assert_eq!([slot(""), slot("a"), slot("foobar")], [0x1cd9, 0x0d20, 0x06f4]);
    }

    #[test]
    fn an_offer_that_no_token_can_be_is_passed_over() {
        assert_eq!(choose(Quorum::of(3), [Some(LIMIT), Some(7), Some(7)].into_iter()), (7, true));
    }

    #[test]
    fn a_node_is_awaited_only_while_its_raise_is_out() {
        assert_eq!(vote(5, Some(4), Vote::Pending), Vote::Pending);
        assert_eq!(vote(5, None, Vote::Pending), Vote::Pending);
        assert_eq!(vote(5, Some(4), Vote::No(0)), Vote::Silent);
    }

    /// Random majorities grant, some offers become known late or never, and some raises are lost.
    #[test]
    fn tokens_follow_the_naive_rule_and_increase() {
        let mut rng = StdRng::seed_from_u64(3);
        let mut raised = 0;
        for nodes in (1..=8).cycle().take(400) {
            let (mut counters, mut last) = (vec![0_u64; nodes], 0);
            for _ in 0..50 {
                let (mut early, mut late) = (vec![None; nodes], vec![None; nodes]);
                let granted: Vec<_> = (0..nodes).filter(|_| rng.random_bool(0.8)).collect();
                for &node in &granted {
                    counters[node] = (counters[node] + 1).max(rng.random_range(0..last + 5));
                    late[node] = rng.random_bool(0.9).then_some(counters[node]);
                    early[node] = late[node].filter(|_| rng.random_bool(0.8));
                }
                if early.iter().flatten().count() * 2 <= nodes {
                    continue;
                }
                let (token, agreed) = choose(Quorum::of(nodes), early.iter().copied());
                let offered = early.iter().filter(|offer| **offer == Some(token)).count();
                assert_eq!(agreed, offered * 2 > nodes);
                let mut raises = vec![Vote::Silent; nodes];
                for &node in granted.iter().filter(|_| !agreed && rng.random_bool(0.8)) {
                    counters[node] = counters[node].max(token);
                    raises[node] = Vote::Yes;
                }
                let votes = (0..nodes).map(|node| vote(token, late[node], raises[node]));
                let sound = |node: &usize| {
                    late[*node].is_some_and(|offer| offer <= token) && counters[*node] >= token
                };
                let valid = renewal(Quorum::of(nodes), votes) == Renewal::Kept;
                assert_eq!(valid, (0..nodes).filter(sound).count() * 2 > nodes);
                if valid {
                    assert!(token > last, "{token} after {last}");
                    last = token;
                    raised += usize::from(!agreed);
                }
            }
        }
        assert!(raised > 1000, "only {raised} tokens needed a raise");
    }
}

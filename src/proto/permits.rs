//! Which of a semaphore's permits an attempt is for. Each node grants one that it has free, and a
//! grant is a vote for that permit alone.

use super::quorum::{Quorum, set_of};

/// The most permits that a semaphore can have. Part of the stored format.
pub(crate) const MOST: u16 = 1024;

/// The permit that most nodes have granted. One that has a majority stays the leading one.
pub(crate) fn leading(granted: impl Iterator<Item = u16> + Clone) -> Option<u16> {
    let votes = |permit| granted.clone().filter(|other| *other == permit).count();
    granted.clone().max_by_key(|permit| (votes(*permit), std::cmp::Reverse(*permit)))
}

/// The permit at which the next attempt should start looking, after the nodes granted different
/// ones. `None` if fewer than a quorum granted any.
///
/// Each node in `granted` has named its first free permit from `start` on, wrapping round. The
/// result is the first permit that a quorum of those searches has reached. No permit before it can
/// be free on a quorum, so repeating this finds one that is, if there is one.
pub(crate) fn next_start(
    quorum: Quorum,
    granted: &[Option<u16>],
    start: u16,
    permits: u16,
) -> Option<u16> {
    let named = granted.iter().map(|permit| permit.filter(|it| *it < permits));
    let place = |permit: u16| (permit < start, permit);
    let up_to =
        |last| set_of(named.clone().map(|it| it.is_some_and(|it| place(it) <= place(last))));
    named.clone().flatten().filter(|it| quorum.is_met_by(up_to(*it))).min_by_key(|it| place(*it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_permit_with_the_most_grants_leads() {
        assert_eq!(leading([4, 2, 4, 1, 4].into_iter()), Some(4));
        assert_eq!(leading([].into_iter()), None);
    }

    #[test]
    fn retries_find_a_permit_that_a_quorum_has_free_whatever_each_node_has() {
        const PERMITS: u16 = 4;
        let is_free =
            |state: u32, node: u16, permit: u16| state >> (node * PERMITS + permit) & 1 == 1;
        for state in 0..1 << (3 * PERMITS) {
            let has_quorum = |permit| (0..3).filter(|it| is_free(state, *it, permit)).count() >= 2;
            for mut start in (0..PERMITS).filter(|_| (0..PERMITS).any(has_quorum)) {
                let wins = (0..=PERMITS).any(|_| {
                    let order = (start..PERMITS).chain(0..start);
                    let granted =
                        [0, 1, 2].map(|n| order.clone().find(|it| is_free(state, n, *it)));
                    let lead = leading(granted.into_iter().flatten());
                    start = next_start(Quorum::of(3), &granted, start, PERMITS).unwrap();
                    granted.iter().filter(|it| **it == lead).count() >= 2
                });
                assert!(wins, "{state:012b}");
            }
        }
    }
}

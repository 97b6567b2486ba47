//! When a waiter for a permit heeds its wake-ups, and which permit it then asks for.
//!
//! Nodes see releases in different orders, so each may name another permit to the same waiter. Two
//! waiters that each went by their first wake-up would often ask for the same one, and leave the
//! nodes at odds over who has which. Two nodes that agree seldom mislead, and a whole majority would
//! cost more in waiting than it saves.

use crate::proto::{Moment, permits};
use std::collections::BTreeMap;
use std::time::Duration;

/// How long the first wake-up waits for a second that agrees. The other nodes may have nothing to say.
const GRACE: Duration = Duration::from_millis(3);

/// The wake-ups since the latest attempt began.
#[derive(Default)]
pub(super) struct Summons {
    /// For each node that has sent one, the first permit that it has named.
    named: BTreeMap<usize, Option<u16>>,
    due: Option<Moment>,
}

impl Summons {
    /// Takes in a wake-up from `node`, which is one of `nodes`. Returns whether that has moved `due`.
    pub(super) fn note(
        &mut self,
        node: usize,
        nodes: usize,
        permit: Option<u16>,
        now: Moment,
    ) -> bool {
        let named = *self.named.entry(node).and_modify(|it| *it = it.or(permit)).or_insert(permit);
        let alike = self.named.values().filter(|other| **other == named).count();
        let is_settled = alike >= 2 || self.named.len() == nodes;
        let due = if is_settled { now } else { now + GRACE };
        let is_sooner = due < self.due();
        self.due = Some(due.min(self.due()));
        is_sooner
    }

    /// When the waiter should look.
    pub(super) fn due(&self) -> Moment {
        self.due.unwrap_or(Moment::NEVER)
    }

    /// The waiter looks now. Its attempt may not get as far as to ask for the permit.
    pub(super) fn heed(&mut self) {
        self.due = None;
    }

    pub(super) fn permit(&self) -> Option<u16> {
        permits::leading(self.named.values().flatten().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Moment = Moment::from_micros(1000);

    /// When the waiter looks and what it asks for, after these wake-ups from some of five nodes.
    fn after(wake_ups: &[(usize, Option<u16>)]) -> (Moment, Option<u16>) {
        let mut summons = Summons::default();
        wake_ups.iter().for_each(|&(node, permit)| _ = summons.note(node, 5, permit, NOW));
        (summons.due(), summons.permit())
    }

    #[test]
    fn a_waiter_goes_by_the_permit_that_two_nodes_name() {
        let wake_ups = [(0, Some(1)), (1, Some(2)), (2, Some(2))];
        assert_eq!(after(&wake_ups[..2]).0, NOW + GRACE);
        assert_eq!(after(&wake_ups), (NOW, Some(2)));
        assert_eq!(after(&[(0, None), (1, None)]), (NOW, None));
    }

    #[test]
    fn a_node_counts_once_and_for_the_first_permit_that_it_names() {
        let wake_ups = [None, Some(4), Some(2), Some(2), Some(2)].map(|permit| (0, permit));
        assert_eq!(after(&wake_ups), (NOW + GRACE, Some(4)));
    }

    #[test]
    fn nodes_that_have_all_spoken_need_not_agree() {
        let wake_ups = [(0, Some(4)), (1, Some(2)), (2, Some(3)), (3, Some(1)), (4, None)];
        assert_eq!(after(&wake_ups), (NOW, Some(1)));
    }
}

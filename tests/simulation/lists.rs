//! Sets of addresses: a client's list, or the members.

use std::fmt;

use super::plan::Dice;

/// A bit mask.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct List(u8);

impl List {
    pub(super) fn of(nodes: impl IntoIterator<Item = usize>) -> Self {
        Self(nodes.into_iter().fold(0, |set, node| set | 1 << node))
    }

    pub(super) fn has(self, node: usize) -> bool {
        self.0 >> node & 1 == 1
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn nodes(self) -> impl Iterator<Item = usize> + Clone {
        (0..8).filter(move |&node| self.has(node))
    }

    pub(super) fn filter(self, keep: impl Fn(usize) -> bool) -> Self {
        Self::of(self.nodes().filter(|&node| keep(node)))
    }

    pub(super) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// How many of them can fail and leave a quorum.
    pub(super) fn spare(self) -> usize {
        self.len().saturating_sub(1) / 2
    }

    pub(super) fn has_quorum_of(self, members: Self) -> bool {
        2 * self.within(members).len() > members.len()
    }

    /// `size` of them, at random.
    pub(super) fn some(self, dice: &mut Dice, size: usize) -> Self {
        let nodes: Vec<_> = self.nodes().collect();
        Self::of(dice.some(size, nodes.len()).into_iter().map(|at| nodes[at]))
    }

    pub(super) fn urls(self) -> Vec<String> {
        self.nodes().map(|node| format!("redis://n{node}")).collect()
    }
}

/// The number in an address such as `n3:6379`.
pub(super) fn number_in(address: &str) -> usize {
    usize::from(address.as_bytes()[1] - b'0')
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.nodes()).finish()
    }
}

//! Seals, by which a client that requires agreement can start while a node is out.
//!
//! Two lists may have disjoint majorities, so such a client must hear from all its nodes before
//! it locks, or know that an earlier client with its list has. A node's seal says that one had,
//! and knew no other list, and that no other list has been registered on this node since.

use crate::proto::quorum::quorum;
use crate::proto::winning::size;

/// What a node says of its seal for the client's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seal {
    Set,
    /// It sets the seal for a client that sends this challenge back. Another list's registration
    /// changes the challenge, so that a late answer sets nothing.
    Open(u64),
}

/// Whether a client may begin to lock, given the sets of its `nodes` that it has `heard` from
/// lately, and that were `sealed` then.
pub(crate) fn has_met_all(nodes: usize, heard: u64, sealed: u64) -> bool {
    size(heard) == nodes || size(heard & sealed) >= quorum(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_node_is_excused_only_by_a_sealed_majority_of_those_that_answer() {
        assert!(has_met_all(5, 0b11111, 0));
        assert!(has_met_all(5, 0b00111, 0b00111));
        assert!(!has_met_all(5, 0b01111, 0b00011));
        assert!(!has_met_all(5, 0b01111, 0b10011));
    }
}

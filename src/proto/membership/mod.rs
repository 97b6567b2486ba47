//! Stored membership: who the members are, which addresses lead to them, and how a member returns.

pub(crate) mod chores;
mod reading;
mod stored;
pub(crate) mod survey;
#[cfg(test)]
mod tests;

pub(crate) use reading::{Electorate, Reading, Stage, Voter};
pub(crate) use stored::{Epoch, Member, Membership, Proposal, Roster};

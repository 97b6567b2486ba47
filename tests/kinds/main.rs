//! Waiting, and the kinds of lock: mutex, read-write, several names, re-entry, semaphore and election.

#[path = "../support/mod.rs"]
mod support;

mod contract;
mod crowds;
mod downgrade;
mod election;
mod handoff;
mod leftovers;
mod min_hold;
mod names;
mod order;
mod readers;
mod reentry;
mod scoped;
mod semaphore;
mod single_flight;
mod stragglers;
mod traffic;
mod wake_ups;
mod worker;

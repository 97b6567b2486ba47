//! The pauses, for refusals by three nodes.

use super::*;
use crate::proto::quorum::{Quorum, Vote};

const MS: Duration = Duration::from_millis(1);

fn busy_with(holders: [u64; 3], at: u32, refusal: Refusal) -> Busy {
    let answers = holders.map(|holder| (Vote::No(holder), Some(Refusal { holder, ..refusal })));
    let ended = Moment::default() + MS * at;
    Busy::of(Quorum::of(3), &answers, false, ended.earlier_by(MS), ended)
}

fn lapsing_in(millis: u32) -> Refusal {
    Refusal { lapses_in: Some(MS * millis), wakes: true, ..Refusal::default() }
}

fn tries(refusal: impl Fn(u32) -> Busy) -> usize {
    let mut retries = Retries::default();
    let again = |number: &u32| {
        retries.refused(&refusal(*number));
        retries.next_try(&refusal(*number), || 0).is_some()
    };
    1 + (0..100).take_while(again).count()
}

fn pause(retries: &mut Retries, busy: &Busy, subscribed: bool) -> Duration {
    retries.refused(busy);
    retries.next_poll(busy, subscribed, || 768)
}

#[test]
fn a_try_is_repeated_only_while_the_lock_may_be_free() {
    let fresh = |n: u32| [1, 2, 3].map(|it| u64::from(10 * n + it));
    assert_eq!(tries(|n| busy_with([1, 1, 2], n, lapsing_in(9000))), 1);
    assert_eq!(tries(|n| busy_with(fresh(n), 30 * n, lapsing_in(9000))), 13);
    assert_eq!(tries(|n| busy_with([1, 2, 3], 30 * n, lapsing_in(9000))), 3);
}

#[test]
fn a_try_stays_for_a_lease_that_nobody_has_watched_end() {
    let unwatched = |n| Refusal { is_unwatched: n < 40, ..lapsing_in(9000) };
    assert_eq!(tries(|n| busy_with([1; 3], 600 * n, unwatched(n))), 41);
}

#[test]
fn a_waiter_polls_when_the_lease_lapses_but_not_for_each_renewal() {
    let mut retries = Retries::default();
    assert_eq!(pause(&mut retries, &busy_with([1; 3], 0, lapsing_in(9000)), true), SLOW_POLL);
    assert_eq!(pause(&mut retries, &busy_with([2; 3], 1, lapsing_in(9000)), false), POLL);
    assert_eq!(pause(&mut retries, &busy_with([3; 3], 2, lapsing_in(50)), true), MS * 51);
    assert_eq!(pause(&mut retries, &busy_with([3; 3], 53, lapsing_in(50)), true), POLL);
    let dead = Refusal { is_lapsing: true, ..lapsing_in(50) };
    assert_eq!(pause(&mut retries, &busy_with([3; 3], 700, dead), true), MS * 51);
}

#[test]
fn a_waiter_behind_others_leaves_a_split_to_them() {
    let behind = |ahead| busy_with([1, 2, 3], 1, Refusal { ahead, ..lapsing_in(9000) });
    let pauses = [0, 1, 16].map(|ahead| pause(&mut Retries::default(), &behind(ahead), true));
    assert_eq!(pauses, [MS * 2, SLOW_POLL, FAR_POLL]);
}

#[test]
fn the_grace_grows_with_splits_until_a_round_needs_none() {
    let mut retries = Retries::default();
    let grace = |holders| {
        retries.refused(&busy_with(holders, 1, lapsing_in(9000)));
        retries.grace(MS, MS * 1000)
    };
    assert_eq!([[1, 2, 3], [4, 5, 6], [7, 7, 7]].map(grace), [MS * 4, MS * 8, MS * 2]);
}

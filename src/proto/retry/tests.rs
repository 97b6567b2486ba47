use super::*;
use crate::proto::quorum::Vote;
use crate::proto::winning::WinningSets;

const MS: Duration = Duration::from_millis(1);

/// Three nodes' answers at `at` ms: 0 is a grant, and any other number a holder.
fn busy(holders: [u64; 3], lapses_in: u32, at: u32) -> Busy {
    let answer = |holder| match holder {
        0 => (Vote::Yes, None),
        _ => {
            let lapses_in = Some(MS * lapses_in);
            (
                Vote::No(holder),
                Some(Refusal {
                    holder,
                    lapses_in,
                    wakes: true,
                    name: 1,
                    position: Position::First,
                }),
            )
        }
    };
    let ended = Moment::default() + MS * at;
    Busy::of(WinningSets::plain(holders.len()), &holders.map(answer), false, ended, ended)
}

fn tries(refusal: impl Fn(u32) -> Busy) -> usize {
    let mut retries = Retries::default();
    let gives_up = |number| {
        retries.failed(&AttemptError::Busy(refusal(number)), 1);
        retries.next_try(&refusal(number), || 0).is_none()
    };
    (0..100).position(gives_up).unwrap() + 1
}

#[test]
fn a_try_is_repeated_only_while_the_lock_may_be_free() {
    assert_eq!(tries(|_| busy([1, 1, 0], 500, 0)), 1);
    assert_eq!(tries(|n| busy([1, 2, 0], 500, 20 * n)), 4, "one rival stays for 50 ms");
    assert_eq!(tries(|n| busy([1, u64::from(n) + 2, 0], 500, 20 * n)), 13, "rivals change");
}

#[test]
fn a_waiter_looks_when_the_key_lapses_or_else_polls() {
    let look = |busy, previous: Option<Busy>, subscribed| {
        let previous = previous.map(AttemptError::Busy);
        Retries::default().next_look(&AttemptError::Busy(busy), previous.as_ref(), subscribed, || 0)
    };
    assert_eq!(look(busy([1; 3], 100, 0), None, true), MS * 101);
    assert_eq!(look(busy([1; 3], 9000, 0), None, true), SLOW_POLL);
    assert_eq!(look(busy([1; 3], 9000, 0), None, false), POLL);
    assert_eq!(look(busy([1; 3], 100, 101), Some(busy([1; 3], 100, 0)), true), POLL, "it renews");
    assert!(look(busy([1, 2, 0], 9000, 0), None, true) <= MS, "a split");
}

#[test]
fn time_outs_in_a_row_earn_the_nodes_a_growing_respite() {
    let (mut retries, longest) = (Retries::default(), || 768);
    let respites = [(); 5].map(|()| retries.timed_out(longest).as_secs());
    assert_eq!(respites, [0, 2, 4, 8, 8]);
    retries.failed(&AttemptError::Busy(busy([1; 3], 100, 0)), 1);
    assert_eq!(retries.timed_out(longest), Duration::ZERO);
}

#[test]
fn a_waiter_behind_others_leaves_a_split_to_them() {
    let look = |position| {
        let error = AttemptError::Busy(Busy { position, ..busy([1, 2, 3], 9000, 0) });
        Retries::default().next_look(&error, None, true, || 0)
    };
    assert_eq!([Position::Behind, Position::Far].map(look), [SLOW_POLL, FAR_POLL]);
}

#[test]
fn a_look_is_from_far_back_only_while_the_latest_refusal_says_so() {
    let mut retries = Retries::default();
    assert!(!retries.look(Moment::default()).is_far);
    let look_after = |position| {
        retries.failed(&AttemptError::Busy(Busy { position, ..busy([1; 3], 9000, 0) }), 1);
        retries.look(Moment::default()).is_far
    };
    assert_eq!([Position::Far, Position::Behind].map(look_after), [true, false]);
}

/// A name is reserved for 0.9 s from its release, which may not wake a waiter that is second elsewhere.
#[test]
fn a_waiter_for_several_names_meets_a_new_holder_in_time_to_go_on_reserving() {
    let mut retries = Retries::default();
    let mut pause_after = |holder, at| {
        let error = AttemptError::Busy(busy([holder; 3], 9000, at));
        retries.look(Moment::default() + MS * at);
        retries.failed(&error, 2);
        retries.next_look(&error, None, true, || 0)
    };
    let until_reserved = pause_after(1, 0) + pause_after(2, 5000);
    assert!(until_reserved <= MS * 800, "{until_reserved:?}");
}

#[test]
fn a_waiter_for_several_names_reserves_for_as_long_again_as_it_had_waited() {
    let mut retries = Retries::default();
    let mut look_after = |holder, at: u32| {
        retries.failed(&AttemptError::Busy(busy([holder; 3], 9000, at)), 2);
        retries.look(Moment::default() + MS * (at + 400))
    };
    let looks = [(1, 0), (1, 100), (1, 3000), (2, 4000), (2, 7000), (2, 8000), (2, 99_000)];
    let looks = looks.map(|(holder, at)| look_after(holder, at));
    use Enqueue::{Keep, Refresh, Reserve};
    assert_eq!(
        looks.map(|it| it.enqueue),
        [Refresh, Keep, Refresh, Reserve, Reserve, Keep, Refresh]
    );
    assert!(looks.iter().all(|look| look.start == 1));
}

#[test]
fn the_grace_grows_with_splits_until_a_round_needs_none() {
    let mut retries = Retries::default();
    let mut after = |holders, needed_grace| {
        retries.failed(&AttemptError::Busy(Busy { needed_grace, ..busy(holders, 0, 0) }), 1);
        retries.grace(MS * 5, MS * 30)
    };
    let graces =
        [after([1, 2, 0], true), after([1, 2, 0], true), after([1; 3], true), after([1; 3], false)];
    assert_eq!(graces, [20, 30, 30, 10].map(|millis| MS * millis));
}

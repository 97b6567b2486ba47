use super::*;
use crate::error::Error;

const LATER: Moment = Moment::from_micros(1_000_000);
const BUSY: fn() -> AttemptError = || AttemptError::Busy(Busy::default());

/// Waiters who arrived at 10, 20, 30… µs, and whose head has been refused and has an entry.
fn refused(count: u64) -> LocalQueue {
    let mut queue = LocalQueue::new(None, false);
    for number in 0..count {
        assert_eq!(queue.join(Moment::from_micros(10 * number + 10)), number);
    }
    for (expected, look_at) in [(Turn::First, Moment::default()), (Turn::Head, LATER)] {
        assert_eq!(turn(&mut queue, 0), Ok(expected));
        assert_eq!(queue.failed(expected, BUSY(), look_at), None);
    }
    queue
}

fn turn(queue: &mut LocalQueue, number: u64) -> Result<Turn, Moment> {
    queue.turn(number, Moment::default(), Waker::noop())
}

fn win(queue: &mut LocalQueue, number: u64, turn: Turn, shared: bool) -> Option<Requeue> {
    queue.won(number, turn, shared, Moment::default(), LATER - Moment::default());
    queue.leave(number, 0)
}

#[test]
fn only_the_head_looks_and_only_at_its_time_or_when_woken() {
    let mut queue = refused(2);
    assert_eq!(turn(&mut queue, 0), Err(LATER));
    assert_eq!(queue.turn(1, LATER, Waker::noop()), Err(Moment::NEVER));
    queue.woken();
    assert_eq!(turn(&mut queue, 0), Ok(Turn::Head));
    queue.woken();
    queue.failed(Turn::Head, BUSY(), LATER);
    assert_eq!(turn(&mut queue, 0), Ok(Turn::Head), "a wake-up during the attempt is kept");
}

#[test]
fn a_lone_wake_up_gives_a_waiter_for_a_permit_one_look_after_a_grace() {
    let mut queue = refused(1);
    queue.summoned(0, 3, Some(4), Moment::default());
    let due = turn(&mut queue, 0).unwrap_err();
    assert!(due < LATER);
    assert_eq!(queue.turn(0, due, Waker::noop()), Ok(Turn::Head));
    queue.failed(Turn::Head, BUSY(), LATER);
    assert_eq!(queue.turn(0, due, Waker::noop()), Err(LATER));
    assert_eq!([queue.take_freed_permit(), queue.take_freed_permit()], [Some(4), None]);
}

#[test]
fn the_entry_follows_the_head_and_goes_with_the_last_waiter() {
    let mut queue = refused(3);
    let moves = [1, 0, 2].map(|number| queue.leave(number, 0));
    assert_eq!(moves, [None, Some(Requeue::At(30)), Some(Requeue::Remove)]);
}

#[test]
fn a_lock_that_was_contended_is_asked_for_with_a_ticket_at_once_and_is_not_called_busy() {
    let mut queue = LocalQueue::new(None, true);
    queue.join(Moment::default());
    assert_eq!(turn(&mut queue, 0), Ok(Turn::Head));
    assert!(queue.last_error().is_none());
    assert_eq!(queue.leave(0, 0), Some(Requeue::Remove));
}

#[test]
fn a_release_keeps_the_entry_of_a_first_attempt_that_is_still_unanswered() {
    let mut queue = LocalQueue::new(None, true);
    queue.join(Moment::from_micros(10));
    assert_eq!(turn(&mut queue, 0), Ok(Turn::Head));
    assert_eq!(queue.released(0), Some(10));
}

#[test]
fn a_ticket_never_moves_later() {
    let mut queue = refused(1);
    assert_eq!([5, 9, 2].map(|offset| queue.ticket(0, offset)), [15, 15, 12].map(Some));
}

#[test]
fn the_next_writer_waits_for_the_release_and_is_queued_by_it() {
    let mut queue = refused(2);
    assert_eq!(win(&mut queue, 0, Turn::Head, false), None);
    queue.woken();
    assert_eq!(turn(&mut queue, 1), Err(LATER), "the wake-up was the winner's");
    assert_eq!(queue.released(0), Some(20));
    queue.release_sent();
    assert_eq!(turn(&mut queue, 1), Err(LATER), "another client may be next");
    queue.woken();
    assert_eq!(turn(&mut queue, 1), Ok(Turn::Head));
}

#[test]
fn without_wake_ups_the_next_writer_looks_at_the_release() {
    let mut queue = refused(2);
    win(&mut queue, 0, Turn::Head, false);
    queue.released(0);
    queue.release_sent();
    assert_eq!(turn(&mut queue, 1), Ok(Turn::Head));
}

#[test]
fn each_reader_that_gets_in_lets_two_more_try() {
    let mut queue = refused(6);
    win(&mut queue, 0, Turn::Head, true);
    let turns = [1, 2, 3].map(|number| turn(&mut queue, number));
    assert_eq!(turns, [Ok(Turn::Head), Ok(Turn::Follower), Err(Moment::NEVER)]);
    win(&mut queue, 2, Turn::Follower, true);
    let turns = [3, 4, 5].map(|number| turn(&mut queue, number));
    assert_eq!(turns, [Ok(Turn::Follower), Ok(Turn::Follower), Err(Moment::NEVER)]);
}

#[test]
fn a_head_without_a_quorum_gives_up_its_entry_until_a_node_returns() {
    let mut queue = refused(1);
    queue.node_returned();
    assert_eq!(turn(&mut queue, 0), Err(LATER));
    let outage = Error::invalid("no quorum").into();
    assert_eq!(queue.failed(Turn::Head, outage, LATER), Some(Requeue::Remove));
    assert_eq!(queue.released(0), None);
    queue.node_returned();
    assert_eq!(turn(&mut queue, 0), Ok(Turn::Head));
}

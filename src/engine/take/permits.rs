//! The answers to a semaphore's take, as votes. `proto/permits.rs` has the decisions.

use crate::nodes::{Round, Votes};
use crate::proto::permits;
use crate::proto::retry::Refusal;
use crate::script::{Answer, Ownership};
use std::borrow::Cow;

/// The answers as votes for the leading permit, the one that most nodes have granted. A grant of
/// another permit counts as a refusal. Answers for other kinds of lock are returned unchanged.
pub(super) fn as_votes(answers: &[Answer]) -> Cow<'_, [Answer]> {
    let Some(leading) = leading(answers) else { return answers.into() };
    let vote = |answer: &Answer| match *answer {
        Answer::Permit { number, offer } if number == leading => Answer::Granted(offer),
        Answer::Permit { number, .. } => {
            let refusal = Refusal { holder: number.into(), wakes: true, ..Refusal::default() };
            Answer::Refused((refusal, None).into())
        }
        _ => answer.clone(),
    };
    answers.iter().map(vote).collect()
}

/// For an attempt that has won: records the leading permit as the owner's, and makes the round
/// count only grants of that permit.
pub(super) fn settle(ownership: &Ownership, round: &Round) {
    if let Some(number) = round.read(|votes| leading(votes.answers)) {
        ownership.permit.get_or_init(|| number);
        round.settle_on(number);
    }
}

/// Where the next take should begin to look, after one that began at `start` has failed.
pub(super) fn next_start(votes: Votes<'_>, start: u16, count: u16) -> Option<u16> {
    let granted: Vec<_> = votes.answers.iter().map(Answer::permit).collect();
    permits::next_start(votes.quorum, &granted, start, count)
}

fn leading(answers: &[Answer]) -> Option<u16> {
    permits::leading(answers.iter().filter_map(Answer::permit))
}

//! The nodes' time, as the client estimates it for proposals and tickets.

use super::Moment;

/// A node whose clock has reached this many microseconds, in the year 2246, gives no vote. Tokens
/// follow the clocks and must stay below 2^53, so this leaves 2^48 for counters to count on.
pub(crate) const HORIZON: u64 = (1 << 53) - (1 << 48);

/// The microseconds to add to the client's clock to get a node's, given that the node read `time`
/// between `sent` and `received`. An `earlier` estimate moves only as far as this reading demands,
/// so that a slow reply does not spoil it.
pub(crate) fn offset(earlier: Option<i64>, time: u64, sent: Moment, received: Moment) -> i64 {
    let from = |moment: Moment| time.wrapping_sub(moment.as_micros()).cast_signed();
    let (least, most) = (from(received), from(sent));
    earlier.map_or(least.midpoint(most), |earlier| earlier.max(least).min(most))
}

/// The median; of an even number, the lower of the middle two.
pub(crate) fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}

/// The nodes' time at `moment`, in microseconds since the Unix epoch, and at most `HORIZON`.
pub(crate) fn proposal(moment: Moment, offset: i64) -> u64 {
    moment.as_micros().saturating_add_signed(offset).min(HORIZON)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_moves_only_as_far_as_a_reading_demands() {
        let read =
            |earlier| offset(earlier, 1000, Moment::from_micros(10), Moment::from_micros(30));
        assert_eq!([None, Some(975), Some(0), Some(5000)].map(read), [980, 975, 970, 990]);
    }

    #[test]
    fn a_minority_of_wrong_clocks_does_not_move_the_median() {
        assert_eq!(median(vec![9000, 3, -9000, 1, 2]), Some(2));
        assert_eq!(median(vec![4, 3, 2, 1]), Some(2));
        assert_eq!(median::<i64>(vec![]), None);
    }

    #[test]
    fn proposals_stay_in_the_range_of_tokens() {
        let at = |offset| proposal(Moment::from_micros(10), offset);
        assert_eq!([5, -50, i64::MAX].map(at), [15, 0, HORIZON]);
    }
}

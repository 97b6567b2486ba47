//! Pauses between retries.

use std::time::Duration;

/// `base`, doubled for each of `failures`, up to `cap`.
pub(crate) fn doubled(base: Duration, failures: u32, cap: Duration) -> Duration {
    base.saturating_mul(2_u32.saturating_pow(failures)).min(cap)
}

/// A pause between a quarter of `longest` and all of it, chosen by `random`, so that clients that
/// have collided do not retry at the same moment.
pub(crate) fn jittered(longest: Duration, random: u64) -> Duration {
    let share = 256 + (random % 769) as u32;
    longest.saturating_mul(share) / 1024
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap() {
        let ms = Duration::from_millis;
        let after = |failures| doubled(ms(10), failures, ms(100));
        assert_eq!([0, 1, 3, 4, u32::MAX].map(after), [10, 20, 80, 100, 100].map(ms));
    }

    #[test]
    fn jitter_spans_a_quarter_to_the_whole() {
        let ms = Duration::from_millis;
        let pauses = || (0..2000).map(|random| jittered(ms(100), random));
        assert_eq!((pauses().min(), pauses().max()), (Some(ms(25)), Some(ms(100))));
    }
}

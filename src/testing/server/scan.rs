//! HSCAN, with a pattern that is plain text and `*`.

use std::hash::{DefaultHasher, Hasher};

use super::resp::Reply;
use super::store::Fields;

/// Fields are walked in the order of their hashes, and the cursor is the hash to go on from. So, as
/// in Redis, fields that come and go between the steps hide none of the others.
pub(super) fn step(fields: &Fields, cursor: &[u8], pattern: &[u8], count: usize) -> Option<Reply> {
    let cursor: u64 = str::from_utf8(cursor).ok()?.parse().ok()?;
    let ahead = fields.iter().map(|(field, value)| (hash(field), field, value));
    let mut ahead: Vec<_> = ahead.filter(|(hash, ..)| *hash >= cursor).collect();
    let count = count.max(1);
    let next = match count < ahead.len() {
        true => ahead.select_nth_unstable_by_key(count, |(hash, ..)| *hash).1.0,
        false => 0,
    };
    let found = ahead.into_iter().take(count).filter(|(_, field, _)| matches(pattern, field));
    let found = found.flat_map(|(_, field, value)| [Reply::bulk(field), Reply::bulk(value)]);
    Some(Reply::Array(vec![Reply::bulk(next.to_string()), Reply::Array(found.collect())]))
}

fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    loop {
        (pattern, text) = match (pattern, text) {
            ([b'*', rest @ ..], _) => {
                return (0..=text.len())
                    .filter_map(|at| text.get(at..))
                    .any(|it| matches(rest, it));
            }
            ([b'\\', wanted, rest @ ..], [byte, after @ ..]) if wanted == byte => (rest, after),
            ([wanted, rest @ ..], [byte, after @ ..]) if wanted == byte && *wanted != b'\\' => {
                (rest, after)
            }
            _ => return pattern.is_empty() && text.is_empty(),
        };
    }
}

fn hash(field: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(field);
    hasher.finish()
}

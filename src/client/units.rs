//! Spans and times as the reports serialize them: whole numbers, or null.

use serde::{Serialize, Serializer};
use std::time::{Duration, SystemTime};

fn whole<S: Serializer>(count: Option<u128>, to: S) -> Result<S::Ok, S::Error> {
    count.map(|it| u64::try_from(it).unwrap_or(u64::MAX)).serialize(to)
}

pub(super) fn millis<S: Serializer>(
    span: &(impl Into<Option<Duration>> + Copy),
    to: S,
) -> Result<S::Ok, S::Error> {
    whole((*span).into().map(|it| it.as_millis()), to)
}

pub(super) fn micros<S: Serializer>(span: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    whole(span.map(|it| it.as_micros()), to)
}

pub(super) fn epoch_millis<S: Serializer>(
    time: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    millis(&time.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok()), to)
}

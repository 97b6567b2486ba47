//! `redfence list`.

use redfence::{Client, HolderInfo, Inspection, Listing, LockKind};
use serde_json::{Value, json};

use crate::exit::{self, Failure};
use crate::output::{cell, counted, print_json, print_table, time, to_json};
use crate::stderr::say;
use crate::summary::{age, callers, held_by, longest_wait, oldest, process};

const HEADER: [&str; 10] =
    ["NAME", "KIND", "AGE", "LEFT", "TOKEN", "WAITERS", "WAITED", "HELD BY", "NOTE", "NEXT"];

pub async fn list(
    client: &Client,
    name_prefix: &str,
    limit: u32,
    as_json: bool,
) -> Result<u8, Failure> {
    let limit = limit as usize;
    let (count, has_more) = if as_json {
        let (locks, has_more) = collect(client, name_prefix, limit, json_rows).await?;
        print_json(&json!({ "locks": locks, "has_more": has_more }))?;
        (locks.len(), has_more)
    } else {
        let rows = |page: &Listing| Ok(page.locks().iter().map(row).collect());
        let (rows, has_more) = collect(client, name_prefix, limit, rows).await?;
        let count = rows.len();
        print_table(HEADER, rows.into_iter(), &counted(count, "lock"))?;
        (count, has_more)
    };
    if has_more {
        say(&format!(
            "only the first {count} are shown; give a longer NAME_PREFIX, or raise --limit"
        ));
    }
    Ok(exit::OK)
}

/// The first `limit` rows, and whether there are more. Nothing is printed until all are there, so
/// that a list which an error cut short cannot pass for a whole one.
async fn collect<T>(
    client: &Client,
    name_prefix: &str,
    limit: usize,
    rows_of: impl Fn(&Listing) -> Result<Vec<T>, Failure>,
) -> Result<(Vec<T>, bool), Failure> {
    let (mut rows, mut next) = (Vec::new(), Some(client.list(name_prefix).await?));
    while let Some(page) = next {
        rows.extend(rows_of(&page)?);
        if rows.len() > limit {
            rows.truncate(limit);
            return Ok((rows, true));
        }
        next = client.list_next(&page).await?;
    }
    Ok((rows, false))
}

fn json_rows(page: &Listing) -> Result<Vec<Value>, Failure> {
    Ok(to_json(page)?["locks"].as_array_mut().map(std::mem::take).unwrap_or_default())
}

fn row(lock: &Inspection) -> [String; 10] {
    [
        lock.name().to_owned(),
        cell(lock.kind().map(LockKind::as_str)),
        cell(age(lock).map(time)),
        cell(lock.time_left().map(time)),
        cell(oldest(lock).and_then(HolderInfo::token).map(|token| token.to_string())),
        callers(lock).to_string(),
        cell(longest_wait(lock).map(time)),
        held_by(lock),
        cell(oldest(lock).and_then(HolderInfo::note)),
        cell(lock.queue().first().and_then(|it| process(it.host(), it.pid(), it.label()))),
    ]
}

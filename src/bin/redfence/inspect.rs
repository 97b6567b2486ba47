//! `redfence inspect`.

use redfence::{Client, Holder, HolderInfo, Inspection, NodeInspection, WaiterInfo};

use crate::exit::{self, Failure};
use crate::output::{cell, counted, print, print_json, print_table, time};

pub async fn inspect(client: &Client, name: &str, as_json: bool) -> Result<u8, Failure> {
    let lock = client.inspect(name).await?;
    if as_json {
        print_json(&lock)?;
    } else {
        print_tables(&lock)?;
    }
    Ok(if lock.is_held() { exit::OK } else { exit::NO })
}

fn print_tables(lock: &Inspection) -> Result<(), Failure> {
    let header = ["NODE", "HOLDER", "LEFT", "WAITERS", "NOTES"];
    print_table(header, lock.nodes().iter().map(node_row), &summary(lock))?;
    if !lock.holders().is_empty() {
        print("\n")?;
        print_table(
            ["OWNER", "HOST", "PID", "LABEL", "VERSION", "AGE", "LEFT", "TOKEN", "NOTES"],
            lock.holders().iter().map(holder_row),
            &shown(lock.holders().len(), lock.holder_count(), "holder"),
        )?;
    }
    if !lock.queue().is_empty() {
        print("\n")?;
        print_table(
            ["WAITED", "HOST", "PID", "LABEL", "CALLERS"],
            lock.queue().iter().map(waiter_row),
            &shown(lock.queue().len(), lock.waiters(), "waiting client"),
        )?;
    }
    Ok(())
}

fn shown(rows: usize, all: usize, thing: &str) -> String {
    let count = counted(all, thing);
    if rows < all { format!("{rows} of {count} shown") } else { count }
}

fn describe(holder: &Holder) -> String {
    match holder {
        Holder::Exclusive(owner) => owner.clone(),
        Holder::Shared(readers) => counted(*readers, "reader"),
        Holder::Permits(permits) => counted(*permits, "permit"),
        Holder::Foreign(value) => format!("another client's {value:?}"),
        _ => "an unknown holder".to_owned(),
    }
}

fn summary(lock: &Inspection) -> String {
    let name = lock.name();
    match lock.kind() {
        Some(kind) => {
            format!(
                "{name:?} is held ({}), with {}",
                kind.as_str(),
                counted(lock.waiters(), "waiter")
            )
        }
        None => format!("{name:?} is free"),
    }
}

fn node_row(node: &NodeInspection) -> [String; 5] {
    [
        node.address().to_owned(),
        cell(node.holder().map(describe)),
        cell(node.time_left().map(time)),
        node.waiters().to_string(),
        node.problem().unwrap_or_default().to_owned(),
    ]
}

fn holder_row(holder: &HolderInfo) -> [String; 9] {
    let notes = [
        holder.note().map(|note| format!("{note:?}")),
        holder.permit().map(|permit| format!("permit {permit}")),
        holder.value().map(|value| format!("value {value:?}")),
        holder.is_revoked().then(|| "revoked".to_owned()),
        holder.is_min_hold().then(|| "kept for its minimum hold".to_owned()),
    ];
    [
        holder.owner_id().to_owned(),
        cell(holder.host()),
        cell(holder.pid().map(|pid| pid.to_string())),
        cell(holder.label()),
        cell(holder.version()),
        time(holder.held_for()),
        cell(holder.time_left().map(time)),
        cell(holder.token().map(|token| token.to_string())),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

fn waiter_row(waiter: &WaiterInfo) -> [String; 5] {
    [
        time(waiter.waiting_for()),
        cell(waiter.host()),
        cell(waiter.pid().map(|pid| pid.to_string())),
        cell(waiter.label()),
        waiter.callers().to_string(),
    ]
}

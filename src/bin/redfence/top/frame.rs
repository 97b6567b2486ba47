//! What `top` shows at one moment.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use crossterm::style::{ContentStyle, Stylize};
use redfence::{Client, HolderInfo, Inspection, Listing, LockKind, NodeState, Status};

use crate::output::{cell, escape, table, time};
use crate::status;
use crate::summary::{age, callers, held_by, longest_wait, oldest};

/// A lock for which somebody has waited this long is shown in yellow.
const LONG_WAIT: Duration = Duration::from_secs(10);
/// A longer name is cut, so that it does not push the other columns off the screen.
const WIDEST_NAME: usize = 40;
/// The title, the headers, the verdict and the blank lines.
const OTHER_LINES: usize = 8;

type Line = (String, ContentStyle);

pub struct Frame {
    pub status: Status,
    pub locks: redfence::Result<Listing>,
    /// How long reading the locks took.
    pub cost: Duration,
}

impl Frame {
    /// `rows` gives the length of each table of locks from the number of nodes.
    pub async fn read(client: &Client, rows: impl Fn(usize) -> usize) -> Self {
        // First, so that the locks are read from a node that is known to answer.
        let status = client.status_read_only().await;
        let began = Instant::now();
        let locks = client.list_top(rows(status.nodes().len())).await;
        Self { status, locks, cost: began.elapsed() }
    }

    /// How long each of the two tables of locks may be on a screen.
    pub fn rows_within(height: usize, nodes: usize) -> usize {
        (height.saturating_sub(nodes + OTHER_LINES) / 2).max(1)
    }

    pub fn lines(&self, rows: usize, colour: bool) -> Vec<String> {
        let (nodes, plain) = (self.status.nodes(), ContentStyle::new());
        let styles = nodes.iter().map(|node| match node.state() {
            NodeState::Serving => plain.green(),
            NodeState::Quarantined => plain.yellow(),
            _ => plain.red(),
        });
        let mut lines = styled(table(status::HEADER, nodes.iter().map(status::row)), styles);
        lines.push((escape(&status::verdict(&self.status)), plain));
        match &self.locks {
            Ok(listing) => lines.extend(lock_tables(listing, rows)),
            Err(error) => lines.push((escape(&error.to_string()), plain.red())),
        }
        let paint = |(text, style): Line| if colour { style.apply(text).to_string() } else { text };
        lines.into_iter().map(paint).collect()
    }
}

fn lock_tables(listing: &Listing, rows: usize) -> Vec<Line> {
    let mut by_age: Vec<_> = listing.locks().iter().collect();
    by_age.sort_by_key(|lock| Reverse(age(lock)));
    let mut wanted: Vec<_> = by_age.iter().copied().filter(|lock| callers(lock) > 0).collect();
    wanted.sort_by_key(|lock| Reverse(callers(lock)));

    let (mut lines, plain) = (Vec::new(), ContentStyle::new());
    for (title, mut locks) in [("HELD LONGEST", by_age), ("WANTED MOST", wanted)] {
        locks.truncate(rows);
        let header = [title, "KIND", "AGE", "WAITERS", "WAITED", "HELD BY", "NOTE"];
        let is_slow = |lock| longest_wait(lock) >= Some(LONG_WAIT);
        let styles = locks.iter().map(|lock| if is_slow(lock) { plain.yellow() } else { plain });
        lines.push((String::new(), plain));
        lines.extend(styled(table(header, locks.iter().copied().map(row)), styles));
    }
    lines
}

/// A table with a bold header, and a style for each row.
fn styled(table: Vec<String>, rows: impl Iterator<Item = ContentStyle>) -> Vec<Line> {
    table.into_iter().zip([ContentStyle::new().bold()].into_iter().chain(rows)).collect()
}

fn row(lock: &Inspection) -> [String; 7] {
    let name = lock.name();
    let cut = name.char_indices().nth(WIDEST_NAME).map(|(end, _)| format!("{}...", &name[..end]));
    [
        cut.unwrap_or(name.to_owned()),
        cell(lock.kind().map(LockKind::as_str)),
        cell(age(lock).map(time)),
        callers(lock).to_string(),
        cell(longest_wait(lock).map(time)),
        held_by(lock),
        cell(oldest(lock).and_then(HolderInfo::note)),
    ]
}

//! Putting a run's figures and pictures into the manual.

use crate::plot;
use crate::report::{FIGURES_HEADING, Row};
use std::path::Path;
use std::{fs, io};

const SECTION: &str = "\n## Figures\n";

/// Replaces the section of figures in the `performance.md` of `directory`, and the pictures beside it.
pub fn publish(mut rows: Vec<Row>, directory: &Path) -> io::Result<()> {
    // Each peer's row for the same figure comes beside the first.
    let order: Vec<_> = rows.iter().map(|row| row.what.clone()).collect();
    rows.sort_by_key(|row| order.iter().position(|what| *what == row.what));

    let page = directory.join("performance.md");
    let text = fs::read_to_string(&page)?;
    let (before, rest) =
        text.split_once(SECTION).ok_or(io::Error::other("the page has no section for figures"))?;
    let after = &rest[rest.find("\n## ").unwrap_or(rest.len())..];
    let table: String = rows.iter().map(|row| row.figures() + "\n").collect();
    let mut section = format!("\n{FIGURES_HEADING}\n{table}");
    for (file, title, svg) in [
        ("performance.svg", "Ratios to other Redlock crates", Some(plot::ratios(&rows))),
        (
            "crowd.svg",
            "New owners a second of one name, by the number of clients",
            plot::crowd(&rows),
        ),
    ] {
        if let Some(svg) = svg {
            fs::write(directory.join(file), svg)?;
            section += &format!("\n![{title}]({file})\n");
        }
    }
    fs::write(page, format!("{before}{SECTION}{section}{after}"))
}

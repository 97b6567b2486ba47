//! Everything that is printed goes through here, so that no name or value can steer a terminal.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use crate::exit::Failure;

/// Writes to stdout. A reader that has left, such as `head`, is no failure.
pub fn print(text: &str) -> Result<(), Failure> {
    deliver(text).map(drop)
}

/// Writes to stdout, and says whether it still has a reader.
pub fn deliver(text: &str) -> Result<bool, Failure> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::system("cannot write to stdout", error)),
    }
}

pub fn print_json(report: &impl serde::Serialize) -> Result<(), Failure> {
    print(&json_line(&to_json(report)?))
}

pub fn to_json(report: &impl serde::Serialize) -> Result<serde_json::Value, Failure> {
    serde_json::to_value(report).map_err(|error| Failure::system("cannot write JSON", error))
}

/// `value` on one line. It also escapes DEL, C1 and bidirectional controls, which JSON allows as
/// they are, but which could steer a terminal.
pub fn json_line(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        if is_printable(c) {
            line.push(c);
        } else {
            line.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    line + "\n"
}

/// Prints aligned columns, and `summary` below them.
pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    summary: &str,
) -> Result<(), Failure> {
    print(&format!("{}\n{}\n", table(header, rows).join("\n"), escape(summary)))
}

/// The lines of aligned columns, of which the first is the header.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let mut table = vec![header.map(String::from)];
    table.extend(rows.map(|row| row.map(|cell| escape(&cell))));
    let widths: [usize; N] = std::array::from_fn(|column| {
        table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    table.iter().map(line).collect()
}

/// A table cell for what may be unknown.
pub fn cell(value: Option<impl Into<String>>) -> String {
    value.map_or_else(|| "-".to_owned(), Into::into)
}

/// As in `4.2s`, `12m05s` or `26h30m`.
pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        ..100 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn is_printable(c: char) -> bool {
    matches!(c, '"' | '\'' | '\\') || c.escape_debug().len() == 1
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if is_printable(c) {
            escaped.push(c);
        } else {
            escaped.extend(c.escape_debug());
        }
    }
    escaped
}

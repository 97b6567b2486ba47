//! Durations and the drift factor, as people write them. The command line compiles this file too.

use std::time::Duration;

/// Reads `30s` or `1m30s`. It refuses likely typing errors, such as `5M`, which means five months.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const FORMS: &str = "write a number and a unit, like 500ms, 1.5s, 30s, 10m or 1m30s";
    let duration = humantime::parse_duration(text).map_err(|_| FORMS)?;
    let mut units = Vec::new();
    for (number, unit) in terms(text) {
        if unit == "M" {
            return Err(format!("M means months; write {number}m for minutes, or {number}months"));
        }
        // humantime reads `1 5s` as 15 s, and adds up `1m30m`.
        if number.split_whitespace().skip(1).any(|group| group.len() != 3) || units.contains(&unit)
        {
            return Err(FORMS.to_owned());
        }
        units.push(unit);
    }
    Ok(duration)
}

/// Reads a time-out for one exchange with a node. It refuses a bare `10m` or more, since `500m` is
/// most likely meant as `500ms`.
pub(crate) fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = duration(text)?;
    match terms(text)[..] {
        [(number, "m")] if timeout >= Duration::from_secs(600) => {
            Err(format!("m means minutes; write {number}ms, or {number}min if you mean that"))
        }
        _ => Ok(timeout),
    }
}

pub(crate) fn drift(text: &str) -> Result<f64, String> {
    let factor = text.parse().ok().filter(|factor| (0.0..1.0).contains(factor));
    factor.ok_or_else(|| "write a number that is at least 0 and below 1, like 0.1 for 10%".into())
}

/// The numbers of a duration, each with its unit.
fn terms(text: &str) -> Vec<(&str, &str)> {
    let numbers = text.split(char::is_alphabetic).map(str::trim).filter(|it| !it.is_empty());
    numbers.zip(text.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty())).collect()
}

//! Cutting a node list into words, without the comments, quotes and brackets around them.
//!
//! A password may have quotes and semicolons in it, not percent-encoded. So a quote is removed only
//! at the start of a word, or where it closes such a quote. A semicolon separates words only where
//! it cannot be a part of a password.

use super::endpoint::Scheme;
use super::plain::is_blank;

const UNPAIRED: &str = "a quote or bracket has no partner, so a part of the list may have been \
    cut off; close it or remove it";
const QUOTES: [char; 2] = ['"', '\''];
const OPENERS: [char; 3] = ['"', '\'', '['];

pub(super) struct Word<'a> {
    pub text: &'a str,
    pub line: usize,
    /// The comment at the end of the word's line, from its `#`.
    pub comment: &'a str,
    /// A comma stands before it on its line, and it opens no quote.
    pub after_comma: bool,
}

/// Fails with a line's number and what is wrong there. The caller must first replace `\r\n` by
/// `\n`, or lines are counted twice.
pub(super) fn split(text: &str) -> Result<Vec<Word<'_>>, (usize, &'static str)> {
    let (mut words, mut open) = (Vec::new(), Vec::new());
    for (whole, line) in text.split(['\n', '\r']).zip(1..) {
        let (body, comment) = cut_comment(whole.trim_start_matches(is_blank));
        // In INI files a leading semicolon opens a comment. A node that was commented out that way
        // must not be read as a listed one.
        if body.starts_with(';') && body.contains(char::is_alphanumeric) {
            return Err((line, "it begins with a semicolon; a comment begins with #"));
        }
        let body = body.strip_prefix("- ").unwrap_or(body);
        let body = if words.is_empty() { without_variable(body) } else { body };
        let mut after_comma = false;
        for piece in body.split_inclusive(is_separator) {
            for part in cut_at_semicolons(piece.trim_end_matches(is_separator)) {
                let text = unwrap(part.trim_matches(is_blank), line, &mut open);
                if !text.is_empty() {
                    let after_comma = std::mem::take(&mut after_comma) && !part.starts_with(QUOTES);
                    words.push(Word { text, line, comment, after_comma });
                }
            }
            after_comma |= piece.ends_with(',');
        }
    }
    open.first().map_or(Ok(words), |&(_, line)| Err((line, UNPAIRED)))
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || c == ','
}

fn cut_comment(line: &str) -> (&str, &str) {
    let mut cuts = line.match_indices('#').map(|(at, _)| line.split_at(at));
    cuts.find(|(before, _)| before.is_empty() || before.ends_with(is_separator))
        .unwrap_or((line, ""))
}

/// Strips `REDFENCE_NODES=` or `REDIS_URL=` from a line that was pasted from an env file. Other
/// variables are left to be refused, as they may name servers that are not lock nodes.
fn without_variable(line: &str) -> &str {
    let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
    match assignment.map(|(name, value)| (name.trim(), value)) {
        Some(("REDFENCE_NODES" | "REDIS_URL", value)) => value,
        _ => line,
    }
}

fn cut_at_semicolons(word: &str) -> Vec<&str> {
    let scheme = |text: &str| Scheme::of(text.trim_start_matches(OPENERS));
    let mut parts = Vec::new();
    for url in split_where(word, |rest| scheme(rest).is_some()) {
        // A login ends at the last @, so it is safe to split after that. Nothing marks the end of
        // an option's value or a socket's path, so a word that has one is not split.
        let host = url.rfind('@').unwrap_or(0);
        let may_split = match scheme(url) {
            Some(Scheme::Unix) => false,
            Some(_) => !url[host..].contains('='),
            None => !url.contains('='),
        };
        parts.extend(split_where(url, |rest| may_split && url.len() - rest.len() > host));
    }
    parts
}

/// Splits at those semicolons for which `test` likes the text that follows.
fn split_where(text: &str, test: impl Fn(&str) -> bool) -> Vec<&str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in text.match_indices(';').filter(|(at, _)| test(&text[at + 1..])) {
        parts.push(&text[start..at]);
        start = at + 1;
    }
    parts.push(&text[start..]);
    parts
}

/// Takes quotes and brackets off `word`. `open` is the stack of those that are still open: for
/// each, the character that closes it and the line on which it was opened.
fn unwrap<'a>(mut word: &'a str, line: usize, open: &mut Vec<(char, usize)>) -> &'a str {
    while let Some(rest) = word.strip_prefix(OPENERS) {
        let closer = word.chars().next().filter(|c| QUOTES.contains(c)).unwrap_or(']');
        let address = || rest.chars().take(64).take_while(|&c| c != ']').collect::<String>();
        match closer {
            ']' if address().parse::<std::net::Ipv6Addr>().is_ok() => break,
            ']' => {}
            _ if open.iter().any(|it| it.0 == closer) => break,
            _ => {}
        }
        open.push((closer, line));
        word = rest;
    }
    // The innermost closes first. One word can close up to three, as at the end of
    // `'["a:1","b:2"]'`.
    for count in (1..=open.len().min(3)).rev() {
        let closers: String = open.iter().rev().take(count).map(|it| it.0).collect();
        if let Some(rest) = word.strip_suffix(&closers) {
            open.truncate(open.len() - count);
            return rest;
        }
    }
    word
}

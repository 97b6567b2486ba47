//! Checks that a prefix or a lock's name is the text that the person who wrote it meant.
//!
//! An env file or a paste can add quotes or invisible characters. The result is another key, which
//! excludes nobody who uses the intended one. Such text is refused and never cleaned, since other
//! clients may be using it exactly as it is. The command line compiles this file too, so it imports
//! nothing from the crate.

/// Refuses a lock's name, or other text that clients compare, that is not plain.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_stray = |c: char| is_blank(c) || is_quote(c) || is_dash(c);
    let is_unseen = |c: char| is_invisible(c) || matches!(c, '\r' | '\u{a0}' | '\u{202f}');
    // A ` #` counts as a comment only before a space or a letter, so `order #7` is a valid name.
    let is_comment = |rest: &str| rest.starts_with(|c: char| c == ' ' || c.is_alphabetic());
    let is_variable = |word: &str| {
        let name = word.strip_prefix('$').or_else(|| word.strip_prefix('%')?.strip_suffix('%'));
        name.is_some_and(|it| it.starts_with(char::is_uppercase) && it == it.to_uppercase())
    };
    let is_plain = !name.starts_with(is_stray)
        && !name.ends_with(|c| is_blank(c) || is_quote(c))
        && !name.replace("\r\n", "").contains(is_unseen)
        && !name.split(" #").skip(1).any(is_comment)
        && !["\t#", "${", "$(", "{{"].iter().any(|sign| name.contains(sign))
        && !name.split([':', '/', '-', '.']).any(is_variable);
    if is_plain { Ok(()) } else { Err(refusal(what, name)) }
}

/// Stricter than `check_name`: a prefix is a fixed setting, while a name may hold any user's data.
pub(crate) fn check_prefix(prefix: &str) -> Result<(), String> {
    check_name("the prefix", prefix)?;
    let is_plain = !prefix.contains(|c: char| c.is_control() || is_quote(c))
        && !prefix.starts_with('=')
        && !prefix.contains(" #")
        && !prefix.contains("REDFENCE_");
    if is_plain { Ok(()) } else { Err(refusal("the prefix", prefix)) }
}

fn refusal(what: &str, text: &str) -> String {
    format!(
        "{what} {} is not plain text, so it would not match what other clients use. Remove any \
         quotes, white space or dash around it, carriage return, invisible character, comment or \
         ${{VARIABLE}}. If it is meant exactly so, set verbatim = true (--verbatim)",
        shown(text)
    )
}

/// Whether `c` shows as nothing at the start or end of a value.
pub(crate) fn is_blank(c: char) -> bool {
    // The two joiners belong inside words of some scripts.
    c.is_whitespace() || c.is_control() || is_invisible(c) || matches!(c, '\u{200c}' | '\u{200d}')
}

/// A byte-order mark, or what web pages put in copied text to break or direct it.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202d}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

pub(crate) fn is_quote(c: char) -> bool {
    matches!(c, '"' | '\'' | '`' | '\u{ab}' | '\u{bb}' | '\u{2018}'..='\u{201f}')
}

/// The dashes into which a word processor turns the `--` of an option.
fn is_dash(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2014}' | '\u{2212}')
}

/// `text` in quotes and with escapes, for a message.
pub(crate) fn shown(text: &str) -> String {
    if may_hold_password(text) {
        return "(not shown, as it may be a secret)".to_owned();
    }
    format!("{text:?}")
}

pub(crate) fn may_hold_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let signs = ["://", "@", "pass=", "password=", "-cli ", "private key"];
    signs.iter().any(|sign| text.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_env_file_or_a_paste_adds_is_refused() {
        let texts = "prod\r-job|\tjob|my\u{a0}job|\u{202a}job|\u{1b}[32mjob|\"job|job-'prod'|\
            job #nightly|${APP}:|job:$APP_ENV:|%APP%:|{{ app }}:|\u{2013}shared";
        for text in texts.split('|') {
            assert!(check_name("", text).is_err() && check_prefix(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_name_may_hold_more_than_a_prefix() {
        for text in ["a:\"b\":", "a\tb", "order #7", "=shop:", "REDFENCE_PREFIX=shop:"] {
            assert!(check_name("", text).is_ok() && check_prefix(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn plain_text_in_any_script_passes() {
        for text in "|shop:|{shop}:|a b|$5|%41%42|می\u{200c}روم|東\u{3000}京".split('|') {
            assert_eq!(check_prefix(text), Ok(()));
        }
    }
}

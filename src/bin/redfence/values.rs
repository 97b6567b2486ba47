//! The values of options, as people type them and as env files deliver them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command};

use crate::durations;
use crate::exit::Failure;
use crate::plain::{self, is_blank, is_quote};

const INSIST: &str = "If it is meant exactly so, add --verbatim or set REDFENCE_VERBATIM=1";

/// `text` without the blanks, the comment and the quotes around a value.
pub fn tidy(text: &str) -> &str {
    let comment = [" #", "\t#"].iter().filter_map(|sign| text.find(sign)).min();
    let text = text[..comment.unwrap_or(text.len())].trim_matches(is_blank);
    let inside = text.strip_prefix(is_quote).and_then(|rest| rest.strip_suffix(is_quote));
    inside.unwrap_or(text).trim_matches(is_blank)
}

/// Gives a parser the [`tidy`] value.
#[derive(Clone)]
pub struct Tidy<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Tidy<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        self.0.parse_ref(command, arg, value.to_str().map_or(value, |text| tidy(text).as_ref()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// The path as given if it exists, since a file's name may really have quotes or blanks. Otherwise
/// the tidied path.
pub fn path(given: &Path) -> PathBuf {
    given.to_str().filter(|_| !given.exists()).map_or(given, |text| tidy(text).as_ref()).into()
}

pub fn drift(text: &str) -> Result<f64, String> {
    durations::drift(tidy(text))
}

pub fn permits(text: &str) -> Result<u32, &'static str> {
    tidy(text).parse().map_err(|_| "write how many may run at once, from 1 to 1024")
}

/// An empty list is most likely a variable that was not set, and must not pass for no option.
pub fn node_list(text: &str) -> Result<String, &'static str> {
    if tidy(text).is_empty() { Err("the list is empty") } else { Ok(text.to_owned()) }
}

pub fn exit_status(text: &str) -> Result<u8, &'static str> {
    tidy(text).parse().map_err(|_| "write a whole number from 0 to 255")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    durations::duration(tidy(text))
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    durations::timeout(tidy(text))
}

/// Refuses a prefix or a name with stray quotes, invisible characters and the like, which would
/// silently make it a different lock.
pub fn check_keys(prefix: &str, names: &[String]) -> Result<(), Failure> {
    plain::check_prefix(prefix)
        .and_then(|()| names.iter().try_for_each(|name| plain::check_name("the lock name", name)))
        .map_err(Failure::usage)
}

/// Refuses a variable whose name is one of `known` plus stray characters, such as a byte-order
/// mark. It would otherwise be ignored without a word.
pub fn check_variable_names(known: &[OsString]) -> Result<(), Failure> {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let clean = tidy(&name);
        let clean = clean.strip_prefix("export ").unwrap_or(clean).trim_start();
        if clean != name && known.iter().any(|known| known == clean) {
            return Err(Failure::usage(format!(
                "the variable {name:?} is not read, as its name is not exactly {clean}; look for a \
                 byte-order mark or a space in the env file. {INSIST}"
            )));
        }
    }
    Ok(())
}

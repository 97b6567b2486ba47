//! The keys of the settings, and what each takes.
//!
//! serde's own error for a wrong type quotes the value, and a parser adds the line of the file.
//! Either may hold a password. So deserializing accepts any value, as `Unchecked`, and the values
//! are checked afterwards, with errors that do not quote them.

use super::Settings;
use crate::config::{RestartPolicy, durations, parse_lists, plain};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// The most characters of an unknown key that an error quotes.
const LONGEST_KEY: usize = 40;

/// On failure, what to write instead.
type Read<T> = Result<T, String>;

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Unchecked {
    Table(Box<Keys>),
    Other(IgnoredAny),
}

/// It has no `Debug`, as it may hold a password.
#[derive(Deserialize)]
#[serde(untagged)]
enum Value {
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<String>),
    Other(IgnoredAny),
}

/// Each key, with its spelling as an option, and the function that reads its value.
macro_rules! keys {
    ($($key:ident $(or $option:literal)?: $read:ident,)*) => {
        pub(super) const KEYS: &[&str] = &[$(stringify!($key)),*];

        #[derive(Deserialize)]
        pub(super) struct Keys {
            $($(#[serde(alias = $option)])? $key: Option<Value>,)*
            #[serde(flatten)]
            unknown: BTreeMap<String, Value>,
        }

        impl Keys {
            fn read(self) -> Read<Settings> {
                let mut settings = Settings::default();
                $(if let Some(value) = self.$key {
                    let refuse = |fault| format!("bad value for {}: {fault}", stringify!($key));
                    settings.$key = $read(value).map_err(refuse)?.into();
                })*
                Ok(settings)
            }
        }
    };
}

keys! {
    nodes: nodes,
    nodes_file or "nodes-file": path,
    password_file or "password-file": path,
    prefix: text,
    verbatim: switch,
    max_ttl or "max-ttl": duration,
    restart_policy or "restart-policy": policy,
    require_agreement or "require-agreement": switch,
    label: text,
    share_process or "share-process": switch,
    node_timeout or "node-timeout": timeout,
    connect_timeout or "connect-timeout": timeout,
    drift: factor,
    drift_margin or "drift-margin": duration,
    dedicated_thread or "dedicated-thread": switch,
    tls_ca or "tls-ca": path,
    tls_cert or "tls-cert": path,
    tls_key or "tls-key": path,
    ttl: duration,
    fixed: switch,
    max_hold or "max-hold": duration,
    min_hold or "min-hold": duration,
    renew_every or "renew-every": duration,
}

impl TryFrom<Unchecked> for Settings {
    type Error = String;

    fn try_from(unchecked: Unchecked) -> Read<Self> {
        let Unchecked::Table(keys) = unchecked else {
            return Err("redfence's settings must be a table in which no key is set twice".into());
        };
        let Some((unknown, value)) = keys.unknown.first_key_value() else { return keys.read() };
        let shown = match unknown.chars().count() <= LONGEST_KEY {
            true => plain::shown(unknown),
            false => format!("of {} bytes", unknown.len()),
        };
        let place = if matches!(value, Value::Other(_)) { "under no [heading], " } else { "" };
        Err(format!("unknown key {shown}; {place}the keys are {}", KEYS.join(", ")))
    }
}

fn nodes(value: Value) -> Read<Vec<String>> {
    let lists = match value {
        Value::List(lists) => lists,
        Value::Text(list) => vec![list],
        _ => return Err("write a list of addresses, like [\"a:6379\", \"b:6379\"]".into()),
    };
    parse_lists(&lists).map_err(|error| error.to_string())?;
    Ok(lists)
}

fn text(value: Value) -> Read<String> {
    let Value::Text(text) = value else { return Err("write text in quotes".into()) };
    Ok(text)
}

fn path(value: Value) -> Read<PathBuf> {
    match text(value)? {
        path if path.is_empty() => Err("it is empty; name a file, or leave the key out".into()),
        // In double quotes, the `\n` of `C:\nodes.txt` is a line end.
        path if path.contains(char::is_control) => {
            Err("it has a control character; write the path with / in place of \\".into())
        }
        path => Ok(path.into()),
    }
}

/// Switches and numbers may be text, as environment variables have no other type.
fn word(value: Value) -> String {
    match value {
        Value::Bool(switch) => switch.to_string(),
        Value::Number(number) => number.to_string(),
        other => text(other).unwrap_or_default().trim().to_owned(),
    }
}

fn switch(value: Value) -> Read<bool> {
    match word(value).to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

fn factor(value: Value) -> Read<f64> {
    durations::drift(&word(value))
}

fn duration(value: Value) -> Read<Duration> {
    durations::duration(text(value).unwrap_or_default().trim())
}

fn timeout(value: Value) -> Read<Duration> {
    durations::timeout(text(value).unwrap_or_default().trim())
}

fn policy(value: Value) -> Read<RestartPolicy> {
    text(value)?.parse().map_err(|error: crate::error::Error| error.to_string())
}

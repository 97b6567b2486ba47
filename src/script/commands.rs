//! Calling `lua/commands.lua` at first contact, which finds the commands that a node withholds.

use super::namespace::Namespace;
use super::source::Source;
use crate::config::Endpoint;
use crate::resp::{self, Args, NodeError};
use redis::Value;

static SCRIPT: Source = Source::new(include_str!("lua/commands.lua"));

/// How servers and services say that they have no such command, in lower case.
const NO_COMMAND: [&str; 6] = [
    "unknown command",
    "unknown redis command",
    "unsupported",
    "not support",
    "not allowed",
    "disabled",
];
/// The error codes of a server that takes no writes for now. Such an error can contain a phrase
/// from `NO_COMMAND`, although the command exists.
const NO_WRITES: [&str; 3] = ["OOM", "MISCONF", "READONLY"];
/// How servers and proxies that fail a whole script for an undeclared key word it, in lower case.
const UNDECLARED: [&str; 3] = ["declared", "keys array", "non local key"];

pub(crate) fn write(out: &mut Vec<u8>, namespace: &Namespace) {
    let mut args = Args::default();
    resp::write(out, &mut [SCRIPT.call(&mut args, false).number(1).push(namespace.key("check"))]);
}

/// Whether an error reply says that the command is denied, renamed or not there.
pub(crate) fn is_withheld(error: &str) -> bool {
    let lacks = NO_COMMAND.iter().any(|phrase| error.to_lowercase().contains(phrase));
    resp::is_denial(error) || lacks && !NO_WRITES.iter().any(|code| error.contains(code))
}

/// Reads the replies to `lua/commands.lua` and to an `EVALSHA`. `Err` means that the node cannot
/// run redfence's scripts at all. `Ok(Some(_))` names missing commands, which matter only to a
/// client that writes.
pub(crate) fn read(
    eval: &Value,
    evalsha: &Value,
    endpoint: &Endpoint,
) -> Result<Option<NodeError>, NodeError> {
    let undeclared = || {
        NodeError::misconfigured(
            "refuses undeclared keys in scripts, which the wait queues need; allow them, or \
             connect to the server without its proxy",
        )
    };
    // An ACL that denies a key is not a missing command, and is reported in the server's own words.
    let lacks = |error: &str| {
        is_withheld(error) && !error.contains("to access") && !error.contains("key access")
    };
    let names_it = |name: &str, error: &str| {
        lacks(error) && error.to_lowercase().contains(&format!("'{name}'"))
    };
    let mut missing = Vec::new();
    for (name, reply) in [("eval", eval), ("evalsha", evalsha)] {
        missing.extend(
            resp::error(reply)
                .filter(|it| names_it(name, it) || names_it(name, &it.replace('`', "'")))
                .map(|_| name.to_owned()),
        );
    }
    let runs_scripts = missing.is_empty();
    match (resp::error(eval), eval) {
        (Some(_), _) if !runs_scripts => {}
        (Some(error), _) if UNDECLARED.iter().any(|it| error.to_lowercase().contains(it)) => {
            return Err(undeclared());
        }
        (Some(error), _) => return Err(NodeError::answered(endpoint, &error)),
        (None, Value::Array(items)) => {
            for [name, error] in items.as_chunks().0 {
                match (resp::text(name).unwrap_or_default(), resp::text(error).unwrap_or_default())
                {
                    (name, error) if name == "undeclared" && !resp::is_denial(&error) => {
                        return Err(undeclared());
                    }
                    (name, error) if name != "undeclared" && lacks(&error) => {
                        missing.push(resp::printable(&name))
                    }
                    _ => {}
                }
            }
        }
        (None, _) => return Err(NodeError::garbled()),
    }
    let error = NodeError::misconfigured(format!(
        "denies or lacks commands that redfence needs: {}; allow them, as `redfence print acl` shows",
        missing.iter().map(|name| format!("+{name}")).collect::<Vec<_>>().join(" ")
    ));
    if runs_scripts { Ok((!missing.is_empty()).then_some(error)) } else { Err(error) }
}

//! Finding out whether a server lets a script use keys that the call does not declare. The batch
//! script must: it learns the names of some keys only from the values of others.

use super::Namespace;
use crate::config::Endpoint;
use crate::resp::{self, NodeError};
use redis::Value;

/// Reads a declared key and an undeclared one. Returns the error if only the second fails.
const SCRIPT: &str = "\
local declared = redis.pcall('GETRANGE', KEYS[1], '0', '0')
local other = redis.pcall('GETRANGE', KEYS[1] .. ':other', '0', '0')
return type(declared) == 'string' and type(other) == 'table' and other.err";

/// How servers and proxies that fail the whole script word it, in lower case.
const REFUSALS: [&str; 3] = ["declared", "keys array", "non local key"];

pub(crate) fn write(out: &mut Vec<u8>, namespace: &Namespace) {
    resp::command(out, &["EVAL", SCRIPT, "1", &namespace.marker_key]);
}

pub(crate) fn read(reply: &Value, endpoint: &Endpoint) -> Result<(), NodeError> {
    let is_refusal = |error: &str| REFUSALS.iter().any(|it| error.to_lowercase().contains(it));
    let refused = match resp::error(reply) {
        Some(error) if is_refusal(&error) => true,
        // A denial of `EVAL` too: probes go by `EVALSHA`, and pass wherever the node has the script.
        Some(error) => return Err(NodeError::answered(endpoint, &error)),
        None => resp::text(reply).is_some_and(|error| !resp::is_denial(&error)),
    };
    match refused {
        true => Err(NodeError::misconfigured(
            "refuses undeclared keys in scripts, which the wait queues need; allow them, or \
             connect to the server without its proxy",
        )),
        false => Ok(()),
    }
}

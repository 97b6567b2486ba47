//! Calling `lua/convert.lua`, which turns a node of stored format 1 into a blank one with a floor.

use super::namespace::Namespace;
use super::probe::Fresh;
use super::source::{Source, hex, millis};
use crate::config::{Endpoint, LONGEST_MAX_TTL};
use crate::proto::membership::Stage;
use crate::resp::{self, Args, NodeError};
use redis::Value;

static SCRIPT: Source = Source::new(include_str!("lua/convert.lua"));

/// Writes the call. If `force` is `None` the script only reports the node's state. `Some(false)`
/// converts the node unless clients of format 1 use it, and `Some(true)` converts it regardless.
pub(crate) fn write(
    out: &mut Vec<u8>,
    namespace: &Namespace,
    force: Option<bool>,
    fresh: &Fresh<'_>,
) {
    let mut args = Args::default();
    SCRIPT.call(&mut args, false).number(2).push(&namespace.node_key).push(namespace.key("views"));
    args.push(force.map_or("look", |force| if force { "force" } else { "convert" }));
    args.push(hex(fresh.incarnation)).push(fresh.run.id.as_deref().unwrap_or(""));
    args.push(fresh.run.promotion.as_deref().unwrap_or("")).number(fresh.database.into());
    resp::write(out, &mut [args.number(millis(LONGEST_MAX_TTL))]);
}

/// The node's stage, or `None` if it has the present format by now.
pub(crate) fn read(reply: &Value, endpoint: &Endpoint) -> Result<Option<Stage>, NodeError> {
    match resp::bytes(reply) {
        Some(b"converted") => Ok(None),
        Some(b"in use") => Ok(Some(Stage::Outdated { in_use: true })),
        Some(b"unused") => Ok(Some(Stage::Outdated { in_use: false })),
        Some(b"foreign") => Err(NodeError::misconfigured(
            "has somebody else's value in the key redfence:node under this client's prefix; choose another key prefix or database",
        )),
        _ => Err(resp::error(reply)
            .map_or_else(NodeError::garbled, |it| NodeError::answered(endpoint, &it))),
    }
}

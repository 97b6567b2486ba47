//! Calling `marker.lua`, and reading its reply.

use super::Namespace;
use super::views::{self, Listed};
use crate::config::{Config, Endpoint, RestartPolicy};
use crate::proto::floor::{self, Floor, Standing};
use crate::proto::founding::{Founding, Marker, Origin};
use crate::proto::views::{Seal, View, life};
use crate::resp::{self, Args, NodeError, printable};
use redis::Value;
use std::sync::LazyLock;
use std::time::Duration;

const SCRIPT: &str = concat!(include_str!("lua/views.lua"), include_str!("lua/marker.lua"));

static DIGEST: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// The most that a client has been asked to do, and so what its probes may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Nothing.
    Look,
    /// It stamps, founds and gives floors. It has no leases, so it lengthens no quarantine.
    Stamp,
    Lock,
}

/// What a probe does, beyond reading the marker.
#[derive(Clone, Debug)]
pub(crate) enum Errand {
    Nothing,
    Found(Founding),
    /// Asks to be the client that finds the node's floor.
    Claim,
    ReadMarks,
    StoreFloor(Floor),
}

pub(crate) struct Request<'a> {
    /// The id that the node gets if it is stamped.
    pub(crate) fresh: u64,
    /// The id under which the client last saw this node.
    pub(crate) known: Option<u64>,
    pub(crate) run_id: Option<&'a str>,
    pub(crate) promotion: Option<&'a str>,
    /// Whether `promotion` was read just now. An older one may not stamp the node.
    pub(crate) promotion_is_fresh: bool,
    pub(crate) test_write: bool,
    pub(crate) role: Role,
    pub(crate) errand: &'a Errand,
    /// The view to register, and the client's id.
    pub(crate) view: Option<&'a View>,
    pub(crate) client: &'a str,
    /// The node's challenge, which seals it for the view's list.
    pub(crate) challenge: Option<u64>,
    /// Of the live views that the client knows.
    pub(crate) longest_max_ttl: Duration,
    /// Whether to list who has each view.
    pub(crate) with_clients: bool,
    /// Whether to name the script by its digest.
    pub(crate) loaded: bool,
}

/// Times are by the node's clock.
pub(crate) struct Reading {
    pub(crate) marker: Marker,
    /// When its quarantine ends, or ended.
    pub(crate) ends: u64,
    pub(crate) floor: u64,
    pub(crate) write_error: Option<String>,
    /// When it was stamped.
    pub(crate) born: u64,
    /// For the list of the view that the probe has registered.
    pub(crate) seal: Option<Seal>,
    pub(crate) views: Listed,
}

fn hex(id: u64) -> String {
    format!("{id:016x}")
}

/// How the stored marker with this id begins.
pub(crate) fn opening(id: u64) -> String {
    format!("redfence 1 {}", hex(id))
}

pub(crate) fn write(
    out: &mut Vec<u8>,
    namespace: &Namespace,
    config: &Config,
    request: &Request<'_>,
) {
    let quarantine = config.drift.quarantine(config.max_ttl).as_micros();
    let longer = Some(request.longest_max_ttl).filter(|it| *it > config.max_ttl);
    let longer = longer.map_or(Duration::ZERO, |max_ttl| config.drift.quarantine(max_ttl));
    let (errand, ids, floor) = match request.errand {
        Errand::Nothing => ("", &[][..], 0),
        Errand::Found(Founding { roster, floor }) => ("found", &roster[..], *floor),
        Errand::Claim => ("claim", &[][..], 0),
        Errand::ReadMarks => ("marks", &[][..], 0),
        Errand::StoreFloor(Floor { ids, least }) => ("floor", &ids[..], *least),
    };
    let mut args = Args::default();
    match request.loaded {
        true => args.push("EVALSHA").push(&*DIGEST),
        false => args.push("EVAL").push(SCRIPT),
    };
    args.number(1).push(&namespace.marker_key);
    args.push(hex(request.fresh))
        .push(request.known.map(hex).unwrap_or_default())
        .push(request.run_id.unwrap_or("-"))
        .push(quarantine.to_string())
        .number((config.policy == RestartPolicy::Strict).into())
        .number(request.test_write.into())
        .push(match request.role {
            Role::Look => "look",
            Role::Stamp => "stamp",
            Role::Lock => "lock",
        })
        .push(request.promotion.unwrap_or("-"))
        .push(errand)
        .push(ids.iter().copied().map(hex).collect::<Vec<_>>().join(","))
        .number(floor)
        .number(request.promotion_is_fresh.into())
        .push(longer.as_micros().to_string())
        .push(request.view.map(views::encode).unwrap_or_default())
        .push(request.client)
        .push(life(config.max_ttl).as_millis().to_string())
        .number(request.with_clients.into())
        .push(request.view.map(views::list_digest).unwrap_or_default())
        .push(request.challenge.map(hex).unwrap_or_default());
    resp::write(out, &mut [&mut args]);
}

pub(crate) fn read(reply: &Value, endpoint: &Endpoint) -> Result<Reading, NodeError> {
    if let Some(error) = resp::error(reply) {
        return Err(NodeError::answered(endpoint, &error));
    }
    let Value::Array(fields) = reply else { return Err(NodeError::garbled()) };
    match fields.as_slice() {
        [word] if resp::bytes(word) == Some(b"clock") => Err(NodeError::passing(
            "has a clock past the year 2245, where tokens end; set it right",
        )),
        [_] => Err(NodeError::misconfigured(
            "has somebody else's value in the key redfence:node; choose another key prefix or database",
        )),
        [_, version] => Err(NodeError::misconfigured(format!(
            "holds data of the newer format {}, and this client knows only format 1; upgrade redfence",
            printable(&resp::text(version).unwrap_or_default())
        ))),
        fields => reading(fields, endpoint).ok_or_else(NodeError::garbled),
    }
}

fn reading(fields: &[Value], endpoint: &Endpoint) -> Option<Reading> {
    let [state, id, time, ends, floor, roster, write_error, seal, standing, mark, born, listed] =
        fields
    else {
        return None;
    };
    let parse = |id: &str| u64::from_str_radix(id, 16).ok();
    let (time, ends) = (resp::natural(time)?, resp::natural(ends)?);
    let stored = resp::natural(floor)?;
    let origin = match resp::bytes(state)? {
        b"new" => Origin::New,
        b"founded" => {
            let roster = resp::text(roster)?.split(',').map(parse).collect::<Option<_>>()?;
            Origin::Founded(Founding { roster, floor: stored })
        }
        _ => Origin::Recovering,
    };
    let overdue = Duration::from_micros(time.saturating_sub(ends));
    let standing = match resp::bytes(standing)? {
        b"unstamped" => Standing::Unstamped,
        b"sits" => Standing::SitsOut,
        b"due" => Standing::Due { overdue, claimed: false },
        b"claimed" => Standing::Due { overdue, claimed: true },
        b"serves" => Standing::Serves,
        _ => return None,
    };
    let next_token = floor::next_token(stored, resp::natural(mark)?);
    let floor = resp::natural(floor)?;
    Some(Reading {
        marker: Marker { id: parse(&resp::text(id)?)?, time, origin, standing, next_token },
        ends,
        floor,
        write_error: resp::text(write_error).filter(|error| !error.is_empty()),
        born: resp::natural(born)?,
        seal: match resp::text(seal)?.as_str() {
            "" => None,
            "sealed" => Some(Seal::Set),
            challenge => Some(Seal::Open(parse(challenge)?)),
        },
        views: views::read(listed, endpoint)?,
    })
}

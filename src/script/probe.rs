//! Calling `lua/node.lua`, and reading its reply.

use super::membership;
use super::namespace::Namespace;
use super::record::StoredClient;
use super::source::{Source, digest, from_hex, hex, millis, whole_millis};
use crate::config::Endpoint;
use crate::proto::membership::chores::Store;
use crate::proto::membership::{Reading, Stage};
use crate::proto::watch::Progress;
use crate::proto::{clock, token};
use crate::resp::{self, Args, NodeError, printable};
use redis::Value;
use std::collections::BTreeMap;
use std::time::Duration;

static SCRIPT: Source = Source::new(include_str!("lua/node.lua"));

/// What a server's `INFO` has shown. Either may be hidden.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) id: Option<String>,
    /// Its `master_replid2`, which is new after each promotion from replica, or `0` for none.
    pub(crate) promotion: Option<String>,
}

/// A new incarnation.
pub(crate) struct Fresh<'a> {
    pub(crate) incarnation: u64,
    pub(crate) run: &'a Run,
    pub(crate) database: u32,
}

#[derive(Default)]
pub(crate) struct Request<'a> {
    pub(crate) writes: bool,
    /// Replaces the node's incarnation with a fresh one. The inner `None` expects a blank node.
    pub(crate) replace: Option<(Option<u64>, Fresh<'a>)>,
    /// `watched`, `announce` and `store` take effect only if the node has this incarnation.
    pub(crate) incarnation: u64,
    /// The tick at which its quarantine began, and how much of that has been watched.
    pub(crate) watched: Option<(u64, Duration)>,
    /// Makes the quarantine last at least this long.
    pub(crate) announce: Option<Duration>,
    pub(crate) store: Option<&'a Store>,
    /// Stores the client's record: how long ago the client started, and how long the record lasts.
    pub(crate) record: Option<(Duration, Duration)>,
    /// Offers to sweep the node for dead holders' records, if no client has for this long.
    pub(crate) sweep: Option<Duration>,
    pub(crate) with_clients: bool,
}

pub(crate) enum Found {
    /// The node's key holds something else, perhaps an earlier format.
    NotAHash,
    State(Box<State>),
}

pub(crate) struct State {
    /// A blank node has the stage `Untouched`.
    pub(crate) reading: Reading,
    /// What the server's `INFO` showed when the incarnation was made.
    pub(crate) run: Run,
    /// Whether the server forgets its scripts when it restarts.
    pub(crate) forgets_scripts: bool,
    pub(crate) tick: u64,
    pub(crate) quarantine: Progress,
    /// By the node's clock: how long it has been in quarantine, and how long it has served.
    pub(crate) sat_out: Duration,
    pub(crate) served: Duration,
    pub(crate) write_error: Option<String>,
    /// It is this client's turn to sweep.
    pub(crate) sweeps: bool,
    pub(crate) clients: Vec<(String, StoredClient)>,
}

pub(crate) fn write(out: &mut Vec<u8>, namespace: &Namespace, request: &Request<'_>, loaded: bool) {
    let mut args = Args::default();
    SCRIPT.call(&mut args, loaded).number(3).push(&namespace.node_key);
    args.push(namespace.client_key()).push(namespace.key("clients"));
    let mut add =
        |name: &str, value: &dyn std::fmt::Display| _ = args.push(name).push(value.to_string());
    for (name, is_set) in [("writes", request.writes), ("clients", request.with_clients)] {
        is_set.then(|| add(name, &1));
    }
    add("incarnation", &hex(request.incarnation));
    if let Some((former, fresh)) = &request.replace {
        add("replace", &former.map(hex).unwrap_or_default());
        add("fresh", &hex(fresh.incarnation));
        add("run", &fresh.run.id.as_deref().unwrap_or(""));
        add("promotion", &fresh.run.promotion.as_deref().unwrap_or(""));
        add("database", &fresh.database);
    }
    if let Some((began, watched)) = request.watched {
        add("began", &began);
        add("watched", &whole_millis(watched));
    }
    request.announce.inspect(|length| add("announce", &millis(*length)));
    request.sweep.inspect(|period| add("sweep", &millis(*period)));
    if let Some(store) = request.store {
        add("revision", &store.revision);
        add("membership", &membership::encode(&store.membership));
        add("limit", &millis(store.membership.limit()));
        add("floor", &store.floor);
        if let Some((stage, seat, count)) = store.advance {
            add("state", &if stage == Stage::Serving { "serving" } else { "seated" });
            add("seat", &format!("{seat} {count}"));
        }
    }
    if let Some((age, life)) = request.record {
        add("client", &namespace.client);
        add("host", &namespace.host);
        add("pid", &namespace.pid);
        add("version", &env!("CARGO_PKG_VERSION"));
        add("started", &age.as_micros());
        add("label", &namespace.label);
        add("life", &millis(life));
    }
    resp::write(out, &mut [&mut args]);
}

/// Writes a call of the *sign*: a tiny script whose text names an incarnation. A server that has
/// restarted, or has been replaced by its replica, no longer has it cached, which shows a restart
/// where `INFO` does not. If the call `creates` the sign it loads the script. Otherwise it fails
/// with `NOSCRIPT` unless the server has it.
pub(crate) fn write_sign(out: &mut Vec<u8>, incarnation: u64, creates: bool) {
    let text = format!("return 'redfence {}'", hex(incarnation));
    match creates {
        true => resp::command(out, &["EVAL", &text, "0"]),
        false => resp::command(out, &["EVALSHA", &digest(&text), "0"]),
    }
}

pub(crate) fn read(reply: &Value, endpoint: &Endpoint) -> Result<Found, NodeError> {
    if let Some(error) = resp::error(reply) {
        return Err(NodeError::answered(endpoint, &error));
    }
    let Value::Array(items) = reply else { return Err(NodeError::garbled()) };
    let (pairs, []) = items.as_chunks() else { return Ok(Found::NotAHash) };
    let fields: BTreeMap<_, _> =
        pairs.iter().filter_map(|[name, value]| Some((resp::bytes(name)?, value))).collect();
    if let Some(format) =
        fields.get(&b"format"[..]).and_then(|it| resp::text(it)).filter(|it| it != "2")
    {
        return Err(NodeError::misconfigured(format!(
            "holds data of the newer format {}, and this client knows only format 2; upgrade redfence",
            printable(&format)
        )));
    }
    let state = State::read(&fields).ok_or_else(|| match fields.contains_key(&b"time"[..]) {
        true => NodeError::misconfigured(
            "has a damaged state in the key redfence:node under this client's prefix; delete that key, and it returns as after a restart",
        ),
        false => NodeError::garbled(),
    })?;
    if state.reading.time >= clock::HORIZON {
        return Err(NodeError::passing(
            "has a clock past the year 2245, where tokens end; set it right",
        ));
    }
    Ok(Found::State(state.into()))
}

impl State {
    fn read(fields: &BTreeMap<&[u8], &Value>) -> Option<Self> {
        let text = |name: &str| {
            fields.get(name.as_bytes()).and_then(|it| resp::text(it)).filter(|it| !it.is_empty())
        };
        let number = |name: &str| text(name).map_or(Some(0), |it| it.parse::<u64>().ok());
        let span = |name: &str| number(name).map(Duration::from_millis);
        let time = text("time")?.parse().ok()?;
        let since = |name: &str| Some(Duration::from_micros(time).abs_diff(span(name)?));
        let seat = |text: String| {
            let (seat, count) = text.split_once(' ')?;
            Some((seat.parse().ok()?, count.parse().ok()?))
        };
        // A number too large for a token is ignored, or floors would spread it from node to node.
        let above_top = number("top").map(|top| top.saturating_add((top > 0).into()));
        let next_token = [above_top, number("floor")]
            .into_iter()
            .flatten()
            .filter(|it| *it < token::LIMIT)
            .max();
        let reading = Reading {
            stage: match text("state").as_deref() {
                None => Stage::Untouched,
                Some("unseated") => Stage::Unseated,
                Some("seated") => Stage::Seated,
                Some("serving") => Stage::Serving,
                Some(_) => return None,
            },
            incarnation: text("incarnation").map_or(Some(0), |it| from_hex(&it))?,
            revision: number("revision")?,
            membership: text("membership")
                .map_or(Some(None), |it| Some(Some(membership::decode(&it)?.into())))?,
            seat: text("seat").and_then(seat),
            time,
            next_token: next_token.unwrap_or(0),
            watched: span("watched")?,
            announced: span("announced")?,
        };
        Some(Self {
            run: Run { id: text("run"), promotion: text("promotion") },
            forgets_scripts: text("scripts")? == "volatile",
            tick: number("tick")?,
            quarantine: Progress {
                began: number("began")?,
                stored: reading.watched,
                stored_at: number("watched_tick")?,
            },
            sat_out: Duration::from_micros(time).saturating_sub(span("began_at")?),
            served: since("serving_at")?,
            write_error: text("write_error"),
            sweeps: text("sweep").is_some(),
            clients: fields
                .get(&b"clients"[..])
                .and_then(|it| StoredClient::read_all(it))
                .unwrap_or_default(),
            reading,
        })
    }
}

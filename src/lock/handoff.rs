//! A lock on its way to another process, and the text that carries it.

use crate::engine::Detached;
use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::script::{LockSpec, Mode, is_handoff_id};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

const OPENING: &str = "rfh";
const VERSION: u32 = 1;
/// The longest text that is parsed, in bytes. The largest real one, with 256 names of 1,024 bytes
/// that are all percent-encoded, takes three quarters of this.
const LONGEST: usize = 1 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// What is left of `max_hold` is rounded up to this, as `resume` would refuse a shorter one.
const SHORTEST_MAX_HOLD: Duration = Duration::from_millis(1);

/// A lock that [`Guard::detach`](crate::Guard::detach) has left for
/// [`Client::resume`](crate::Client::resume), in this process or another.
///
/// Send it as text, by `to_string` and `parse`; with the feature `serde` it serializes as that
/// string. The text is one line of ASCII with no spaces or quotes, of about 70 bytes plus the
/// names. Whoever has it and can reach the nodes can take the lock. Parsing gives
/// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the text was cut short or changed, or is in
/// a newer format.
///
/// ```
/// # #[cfg(feature = "testing")]
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = redfence::testing::Nodes::new();
/// # let (web, worker) = (nodes.client()?, nodes.client()?);
/// let message = web.mutex("export:42").lock().await?.detach().await?.to_string();
///
/// let handoff: redfence::Handoff = message.parse()?;
/// let guard = worker.resume(&handoff).await?;
/// assert_eq!(guard.names(), handoff.names());
/// // The queue delivers it again.
/// assert_eq!(worker.resume(&handoff).await.unwrap_err().kind(), redfence::ErrorKind::Lost);
/// # Ok(()) }
/// # #[cfg(not(feature = "testing"))] fn main() {}
/// ```
#[derive(Clone)]
#[must_use = "the lock stays taken until this is resumed, or its lease ends"]
pub struct Handoff {
    text: String,
    detached: Detached,
}

impl Handoff {
    pub(super) fn new(mut detached: Detached) -> Self {
        let Detached { spec, id, lease } = &mut detached;
        lease.max_hold = lease.max_hold.map(|left| left.max(SHORTEST_MAX_HOLD));
        let escape = |text| utf8_percent_encode(text, ESCAPED).to_string();
        let number = |span: Duration| u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
        let micros = |span: Option<Duration>| span.map(|it| number(it).to_string());
        let mut fields = vec![
            format!("{OPENING}{VERSION}"),
            format!("{id:032x}"),
            if spec.mode == Mode::Shared { "s" } else { "x" }.to_owned(),
            if lease.fixed { "f" } else { "r" }.to_owned(),
        ];
        let min_hold = Some(lease.min_hold).filter(|it| !it.is_zero());
        let spans = [Some(lease.ttl), lease.period, lease.max_hold, min_hold];
        fields.extend(spans.map(|span| micros(span).unwrap_or_default()));
        fields.push(escape(spec.prefix()));
        fields.extend(spec.bare_names().map(escape));
        let body = fields.join(":");
        Self { text: format!("{body}:{}", checksum(&body)), detached }
    }

    /// The lock's names, sorted, and without the key prefix.
    pub fn names(&self) -> Vec<&str> {
        self.detached.spec.bare_names().collect()
    }

    /// The detached lock. Fails unless `prefix`, the resuming client's key prefix, is the lock's.
    pub(crate) fn open(&self, prefix: &str) -> Result<&Detached> {
        let spec = &self.detached.spec;
        if spec.prefix() == prefix {
            return Ok(&self.detached);
        }
        Err(Error::invalid(format!(
            "the hand-off of {spec} was made under the key prefix {:?}, and this client has \
             {prefix:?}; resume it on a client with the same prefix",
            spec.prefix()
        )))
    }
}

/// The 32-bit FNV-1a hash. Without it, a text that was cut short before its last name would still
/// parse, and `resume` would take only some of the names.
fn checksum(body: &str) -> String {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{:08x}", body.bytes().fold(0x811c_9dc5, step))
}

fn read(text: &str) -> Option<Detached> {
    let (body, _) = text.rsplit_once(':').filter(|(body, sum)| checksum(body) == *sum)?;
    let mut fields = body.split(':').skip(1);
    let id = fields.next().filter(|id| id.len() == 32 && is_handoff_id(&format!("rf:{id}")))?;
    let mut is_second = |letters: [&str; 2]| {
        let letter = fields.next()?;
        letters.iter().position(|it| *it == letter).map(|at| at == 1)
    };
    let (shared, fixed) = (is_second(["x", "s"])?, is_second(["r", "f"])?);
    let mut span = || match fields.next()? {
        "" => Some(None),
        micros => micros.parse().ok().map(Duration::from_micros).map(Some),
    };
    let (ttl, period, max_hold, min_hold) = (span()??, span()?, span()?, span()?);
    let lease = Lease { ttl, fixed, period, max_hold, min_hold: min_hold.unwrap_or_default() };
    let unescape = |field| percent_decode_str(field).decode_utf8().ok();
    let prefix = unescape(fields.next()?)?;
    let names: Vec<_> = fields.map(unescape).collect::<Option<_>>()?;
    let mode = if shared { Mode::Shared } else { Mode::Exclusive };
    let spec = Arc::new(LockSpec::new(&prefix, names, mode).ok()?);
    Some(Detached { spec, id: u128::from_str_radix(id, 16).ok()?, lease })
}

/// Ignores white space around the text, such as the newline of a file.
impl FromStr for Handoff {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let version = text.strip_prefix(OPENING).and_then(|rest| rest.split(':').next());
        let problem = match version.and_then(|it| it.parse::<u32>().ok()) {
            Some(VERSION) => match Some(text).filter(|it| it.len() <= LONGEST).and_then(read) {
                Some(detached) => return Ok(Self::new(detached)),
                None => "the hand-off was cut short or changed on its way; pass on the whole text \
                         of what detach returned"
                    .to_owned(),
            },
            Some(later) if later > VERSION => format!(
                "the hand-off has format {later}, and this version of redfence reads format \
                 {VERSION}; upgrade the process that resumes it"
            ),
            _ => format!(
                "this is not a hand-off, which begins with \"{OPENING}{VERSION}:\"; pass the text \
                 of what detach returned"
            ),
        };
        Err(Error::invalid(problem))
    }
}

impl fmt::Display for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.detached.spec;
        f.debug_struct("Handoff").field("name", &format_args!("{name}")).finish_non_exhaustive()
    }
}

impl PartialEq for Handoff {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Handoff {}

impl Hash for Handoff {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

/// Needs the `serde` feature.
#[cfg(feature = "serde")]
impl serde::Serialize for Handoff {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

/// Needs the `serde` feature.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Handoff {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

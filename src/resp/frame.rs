//! Finding where a reply ends, and refusing one that is past the bounds before it is kept or parsed.

use super::{NodeError, printable};

/// The most bytes of one reply from a node. The largest real one is a batch of leaders' values.
pub(super) const LONGEST_REPLY: usize = 8 << 20;
/// A value can be 3 bytes on the wire, and takes far more memory once parsed. So the number of
/// values in a reply is limited too, to its byte limit divided by this.
const BYTES_PER_VALUE: usize = 32;
/// The most lists within each other.
const DEEPEST: usize = 16;
/// The most bytes of a status, an error or a number.
const LONGEST_LINE: usize = 64 << 10;

/// The progress through one reply, so that no part of it is walked twice.
#[derive(Default)]
pub(super) struct Frame {
    /// Where the next value begins.
    at: usize,
    /// How many values each open list still lacks, the innermost last.
    open: Vec<usize>,
    announced: usize,
}

impl Frame {
    /// The length of the reply at the start of `bytes`, once all of it is there. Until then each
    /// call must be given the same bytes, and any that have come since.
    pub(super) fn end(&mut self, bytes: &[u8], limit: usize) -> Result<Option<usize>, NodeError> {
        while let Some(rest @ [kind, ..]) = bytes.get(self.at..) {
            if !b"+-:_,#($=!*~>%".contains(kind) {
                return Err(foreign(rest));
            }
            let Some(line) = line(rest)? else { break };
            let count = || count(line).ok_or_else(|| foreign(rest));
            let (body, items) = match kind {
                b'$' | b'*' if line.ends_with(b"-1") && line.len() == 3 => (0, 0),
                b'$' | b'=' | b'!' => (count()?.saturating_add(2), 0),
                b'*' | b'~' | b'>' => (0, count()?),
                b'%' => (0, count()?.saturating_mul(2)),
                _ => (0, 0),
            };
            let next = (self.at + line.len() + 2).saturating_add(body);
            self.announced = self.announced.saturating_add(items);
            if next > limit {
                return Err(too_large(&format!("{} MiB", limit >> 20)));
            } else if self.announced > limit / BYTES_PER_VALUE {
                return Err(too_large(&format!("{} values", limit / BYTES_PER_VALUE)));
            } else if items > 0 && self.open.len() == DEEPEST {
                return Err(too_large(&format!("{DEEPEST} levels of lists")));
            } else if next > bytes.len() {
                break;
            }
            self.at = next;
            if self.is_last(items) {
                self.announced = 0;
                return Ok(Some(std::mem::take(&mut self.at)));
            }
        }
        Ok(None)
    }

    /// Counts a value that has `items` values in it, and says whether that completes the reply.
    fn is_last(&mut self, items: usize) -> bool {
        if items > 0 {
            self.open.push(items);
            return false;
        }
        while let Some(lacking) = self.open.pop() {
            if lacking > 1 {
                self.open.push(lacking - 1);
                return false;
            }
        }
        true
    }
}

/// The first line of `bytes` without its end, if that has come.
fn line(bytes: &[u8]) -> Result<Option<&[u8]>, NodeError> {
    match bytes.windows(2).take(LONGEST_LINE).position(|pair| pair == b"\r\n") {
        Some(end) => Ok(bytes.get(..end)),
        None if bytes.len() > LONGEST_LINE => {
            Err(too_large(&format!("{} KiB on one line", LONGEST_LINE >> 10)))
        }
        None => Ok(None),
    }
}

fn count(line: &[u8]) -> Option<usize> {
    str::from_utf8(line.get(1..)?).ok()?.parse().ok()
}

fn too_large(bound: &str) -> NodeError {
    NodeError::passing(format!("sent a reply of more than {bound}, which is the limit"))
}

/// The error for bytes that are not RESP. Only the start of a known protocol's greeting is quoted:
/// a server that echoes its input would otherwise put the password into the message.
fn foreign(bytes: &[u8]) -> NodeError {
    match bytes {
        // The first byte of a TLS alert.
        [0x15, ..] => NodeError::wants_tls(),
        [b'H', b'T', b'T', b'P', ..] | [b'S', b'S', b'H', b'-', ..] => {
            let start = printable(&String::from_utf8_lossy(bytes.get(..8).unwrap_or(bytes)));
            NodeError::passing(format!("is not Redis, as it answered {start:?}; check its port"))
        }
        _ => NodeError::garbled(),
    }
}

#[cfg(test)]
mod tests;

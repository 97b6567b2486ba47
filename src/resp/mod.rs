//! Speaking RESP: a pipelined connection, writing commands into its buffer, and reading replies.

mod connection;
mod error;
mod frame;
mod hang_up;
mod open;
mod shared;

pub(crate) use connection::Connection;
pub(crate) use error::{NodeError, TOO_MANY_CLIENTS, conceal, is_denial, printable};
pub(crate) use open::{open, with_login};
pub(crate) use shared::Shared;

use redis::Value;

/// Arguments of a command, already encoded. Each is a bulk string, so text stays text.
#[derive(Default)]
pub(crate) struct Args {
    bytes: Vec<u8>,
    count: usize,
}

impl Args {
    pub(crate) fn push(&mut self, arg: impl AsRef<[u8]>) -> &mut Self {
        let arg = arg.as_ref();
        header(&mut self.bytes, b'$', arg.len());
        self.bytes.extend_from_slice(arg);
        self.bytes.extend_from_slice(b"\r\n");
        self.count += 1;
        self
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.push(itoa::Buffer::new().format(number))
    }

    /// Moves all of `other` to the end.
    pub(crate) fn append(&mut self, other: &mut Self) {
        self.bytes.append(&mut other.bytes);
        self.count += std::mem::take(&mut other.count);
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }
}

/// Writes a RESP header, such as `$5\r\n`. Nearly every argument is under 100 bytes, so those
/// lengths skip the general formatting of numbers.
fn header(out: &mut Vec<u8>, sign: u8, length: usize) {
    let digit = |value: usize| b'0' + value as u8;
    match length {
        0..10 => out.extend([sign, digit(length), b'\r', b'\n']),
        10..100 => out.extend([sign, digit(length / 10), digit(length % 10), b'\r', b'\n']),
        _ => {
            out.push(sign);
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Writes the parts as one command, and leaves them empty.
pub(crate) fn write(out: &mut Vec<u8>, parts: &mut [&mut Args]) {
    header(out, b'*', parts.iter().map(|part| part.count).sum());
    for part in parts {
        out.append(&mut part.bytes);
        part.count = 0;
    }
}

pub(crate) fn command(out: &mut Vec<u8>, words: &[&str]) {
    let mut args = Args::default();
    for word in words {
        args.push(word);
    }
    write(out, &mut [&mut args]);
}

pub(crate) fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => Some(text.as_bytes()),
        _ => None,
    }
}

pub(crate) fn text(value: &Value) -> Option<String> {
    bytes(value).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

pub(crate) fn natural(value: &Value) -> Option<u64> {
    match value {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

/// The text of an error reply.
pub(crate) fn error(value: &Value) -> Option<String> {
    let Value::ServerError(error) = value else { return None };
    Some(format!("{} {}", error.code(), error.details().unwrap_or_default()))
}

/// Whether the server has ended the connection's login, as when its token expires, and ran nothing.
pub(crate) fn is_logged_out(value: &Value) -> bool {
    matches!(value, Value::ServerError(error) if ["NOAUTH", "WRONGPASS"].contains(&error.code()))
}

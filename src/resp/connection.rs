//! One connection, on which replies come in the order of their commands.

use super::NodeError;
use super::frame::{Frame, LONGEST_REPLY};
use crate::config::Endpoint;
use crate::host::{Stream, Wire};
use redis::{Parser, Value};
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncReadExt, AsyncWrite};

/// One task reads all nodes. After this many bytes from one, it yields so that the others are read.
const TURN: usize = 256 << 10;
/// How many bytes of a `TURN` each pushed (pub/sub) message counts for. They come unasked and may
/// never stop, so a turn takes at most 64 of them.
const PUSH: usize = TURN / 64;
/// The least free space in the buffer before a read. `LONGEST_READ` is the most that one read
/// takes.
const ROOM: usize = 4 << 10;
const LONGEST_READ: usize = 64 << 10;

pub(crate) struct Connection {
    /// Commands that are yet to be written.
    pub(crate) out: Vec<u8>,
    pub(crate) peer: Option<SocketAddr>,
    /// With the login that this connection uses.
    pub(crate) endpoint: Endpoint,
    /// A reply of more bytes fails the connection.
    pub(crate) longest_reply: usize,
    stream: Box<dyn Stream>,
    written: usize,
    /// What has been read. The next reply begins at `taken`.
    input: Vec<u8>,
    taken: usize,
    used_of_turn: usize,
    frame: Frame,
    parser: Parser,
}

impl Connection {
    pub(super) fn new(wire: Wire, endpoint: Endpoint) -> Self {
        Self {
            out: Vec::new(),
            peer: wire.peer,
            endpoint,
            longest_reply: LONGEST_REPLY,
            stream: wire.stream,
            written: 0,
            input: Vec::new(),
            taken: 0,
            used_of_turn: 0,
            frame: Frame::default(),
            parser: Parser::new(),
        }
    }

    /// Writes what is pending, and waits for the next reply.
    pub(crate) async fn reply(&mut self) -> Result<Value, NodeError> {
        poll_fn(|cx| {
            // A server that hangs up says why first, so the read has the better error.
            let _ = self.poll_flush(cx);
            self.poll_reply(cx)
        })
        .await
    }

    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), NodeError>> {
        let mut writer = Pin::new(&mut self.stream);
        while let Some(rest) = self.out.get(self.written..).filter(|rest| !rest.is_empty()) {
            match ready!(writer.as_mut().poll_write(cx, rest)).map_err(|e| NodeError::io(&e))? {
                0 => return Poll::Ready(Err(NodeError::io(&io::ErrorKind::BrokenPipe.into()))),
                count => self.written += count,
            }
        }
        self.out.clear();
        self.written = 0;
        writer.poll_flush(cx).map_err(|error| NodeError::io(&error))
    }

    pub(crate) fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Result<Value, NodeError>> {
        loop {
            if self.used_of_turn >= TURN {
                self.used_of_turn = 0;
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let unread = self.input.get(self.taken..).unwrap_or_default();
            if let Some(reply) =
                self.frame.end(unread, self.longest_reply)?.and_then(|end| unread.get(..end))
            {
                self.taken += reply.len();
                self.used_of_turn += if reply.starts_with(b">") { PUSH } else { 0 };
                let value = self.parser.parse_value(reply).map_err(|_| NodeError::garbled());
                if reply.len() > LONGEST_READ {
                    // The parser's buffer has grown to the size of this reply, so free it.
                    self.parser = Parser::new();
                }
                return Poll::Ready(value);
            }
            let read = self.poll_read(cx);
            if read.is_pending() {
                self.used_of_turn = 0;
            }
            ready!(read)?;
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), NodeError>> {
        self.input.drain(..std::mem::take(&mut self.taken));
        if self.input.is_empty() {
            self.input.shrink_to(LONGEST_READ);
        }
        self.input.reserve(ROOM);
        let mut stream = (&mut self.stream).take(LONGEST_READ as u64);
        let read = ready!(pin!(stream.read_buf(&mut self.input)).poll(cx));
        let count = read.map_err(|error| NodeError::io(&error))?;
        self.used_of_turn += count;
        Poll::Ready(if count == 0 { Err(NodeError::closed()) } else { Ok(()) })
    }
}

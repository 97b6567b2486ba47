//! How an event loop learns that calls have ended: a socket that is readable while any have.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use crate::process::{Local, lock};

/// How many calls one turn of the loop is told of, so that a crowd does not hold it up.
const MOST_AT_ONCE: usize = 64;

/// The socket holds one byte exactly while `ended` is not empty.
pub struct Ringer {
    ended: Mutex<VecDeque<u64>>,
    writer: UnixStream,
    reader: UnixStream,
}

impl Ringer {
    pub fn ring(&self, key: u64) {
        let mut ended = lock(&self.ended);
        ended.push_back(key);
        let is_first = ended.len() == 1;
        drop(ended);
        if is_first {
            // It cannot fail: the socket has room, and both of its ends are ours.
            let _ = (&self.writer).write_all(&[0]);
        }
    }
}

#[pyclass(frozen, module = "redfence._native")]
pub struct Bell(pub Local<Arc<Ringer>>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (writer, reader) = UnixStream::pair()?;
        Ok(Self(Local::new(Arc::new(Ringer { ended: Mutex::default(), writer, reader }))))
    }

    /// The socket to watch, or `None` in a forked child.
    fn fileno(&self) -> Option<RawFd> {
        self.0.get().map(|it| it.reader.as_raw_fd())
    }

    /// The keys of calls that have ended. Call it when the socket is readable.
    fn take(&self) -> PyResult<Vec<u64>> {
        let Some(ringer) = self.0.get() else { return Ok(Vec::new()) };
        let mut ended = lock(&ringer.ended);
        let count = ended.len().min(MOST_AT_ONCE);
        if count > 0 && count == ended.len() {
            (&ringer.reader).read_exact(&mut [0])?;
        }
        Ok(ended.drain(..count).collect())
    }
}

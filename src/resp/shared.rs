//! A connection that many callers share. A task carries their commands, and hands out the replies.

use super::{Connection, NodeError};
use crate::config::Endpoint;
use crate::resp;
use redis::{Cmd, Value};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

/// The most commands that wait to be written, and also the most that await their replies.
const MOST_WAITING: usize = 256;

type Caller = oneshot::Sender<Result<Value, NodeError>>;

/// The connection closes when this is dropped.
pub(crate) struct Shared {
    pub(crate) endpoint: Endpoint,
    requests: mpsc::Sender<(Vec<u8>, Caller)>,
    task: AbortHandle,
}

impl Shared {
    /// Needs a tokio runtime, as opening the connection did.
    pub(crate) fn new(connection: Connection) -> Self {
        let (requests, incoming) = mpsc::channel(MOST_WAITING);
        let endpoint = connection.endpoint.clone();
        let task = tokio::spawn(carry(connection, incoming)).abort_handle();
        Self { endpoint, requests, task }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    /// A command that is cancelled before it is written is never sent.
    pub(crate) async fn call(&self, command: &Cmd) -> Result<Value, NodeError> {
        let (caller, reply) = oneshot::channel();
        let place = self.requests.reserve().await.map_err(|_| NodeError::closed())?;
        place.send((command.get_packed_command(), caller));
        reply.await.map_err(|_| NodeError::closed())?
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn carry(mut connection: Connection, mut requests: mpsc::Receiver<(Vec<u8>, Caller)>) {
    let mut callers = VecDeque::<Caller>::new();
    let error = poll_fn(|cx| {
        loop {
            while let Poll::Ready(reply) = connection.poll_reply(cx) {
                let reply = match reply {
                    Ok(reply) => reply,
                    Err(error) => return Poll::Ready(error),
                };
                let Some(caller) = callers.pop_front() else {
                    return Poll::Ready(NodeError::garbled());
                };
                if resp::is_logged_out(&reply) {
                    requests.close();
                }
                drop(caller.send(Ok(reply)));
            }
            let flushed = match connection.poll_flush(cx) {
                Poll::Ready(Err(error)) => return Poll::Ready(error),
                flushed => flushed.is_ready(),
            };
            let mut taken = false;
            while flushed && callers.len() < MOST_WAITING {
                let Poll::Ready(Some((mut command, caller))) = requests.poll_recv(cx) else {
                    break;
                };
                if !caller.is_closed() {
                    connection.out.append(&mut command);
                    callers.push_back(caller);
                    taken = true;
                }
            }
            if !taken {
                return Poll::Pending;
            }
        }
    })
    .await;
    requests.close();
    callers.into_iter().for_each(|caller| drop(caller.send(Err(error.clone()))));
}

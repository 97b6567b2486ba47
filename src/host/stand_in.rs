//! The host of a client that a forked child has inherited. It reaches no node, and says why.

use super::{Dial, Host, System, Task};
use crate::config::Endpoint;
use crate::error::Error;
use crate::proto::Moment;
use futures::future::BoxFuture;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Takes its time and tasks from a `System` that was made in the child.
pub(super) struct StandIn(pub(super) System);

impl Host for StandIn {
    fn now(&self) -> Moment {
        self.0.now()
    }

    fn sleep(&self, span: Duration) -> Task {
        self.0.sleep(span)
    }

    fn seed(&self) -> [u8; 32] {
        self.0.seed()
    }

    fn spawn(&self, task: Task) {
        self.0.spawn(task);
    }

    fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    fn stand_in(&self) -> Option<Arc<dyn Host>> {
        self.0.stand_in()
    }

    fn dial(&self, _: &Endpoint) -> BoxFuture<'static, io::Result<Vec<Dial>>> {
        Box::pin(std::future::ready(Err(io::Error::other(Error::forked()))))
    }
}

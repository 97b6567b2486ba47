//! Who waits for a lock.

use crate::script::query::KeyState;
use std::time::Duration;

/// A client that waits for a lock, from [`Inspection::queue`](crate::Inspection::queue). The texts are
/// whatever was written to the nodes, cut to 256 bytes, so escape them before printing.
///
/// ```
/// # #[cfg(feature = "testing")]
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> redfence::Result<()> {
/// # let client = redfence::testing::Nodes::new().client()?;
/// for waiter in client.inspect("order:42").await?.queue() {
///     println!("{:?} has waited for {:?}", waiter.label(), waiter.waiting_for());
/// }
/// # Ok(()) }
/// # #[cfg(not(feature = "testing"))] fn main() {}
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct WaiterInfo {
    host: Option<String>,
    pid: Option<u32>,
    label: Option<String>,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "waiting_for_ms", serialize_with = "super::units::millis")
    )]
    waiting_for: Duration,
    callers: usize,
}

impl WaiterInfo {
    /// Merges the entries of a node's queue into one for each client and lock, in the order in
    /// which each first appears.
    pub(super) fn of(state: &KeyState) -> Vec<Self> {
        let mut clients: Vec<(&str, Self)> = Vec::new();
        for waiter in &state.waiters {
            if let Some((_, same)) = clients.iter_mut().find(|(id, _)| *id == waiter.place) {
                same.callers = same.callers.saturating_add(waiter.callers);
                continue;
            }
            let (client, waiting_for, callers) =
                (waiter.client.clone(), waiter.waiting_for, waiter.callers);
            let info = Self {
                host: client.host,
                pid: client.pid,
                label: client.label,
                waiting_for,
                callers,
            };
            clients.push((&waiter.place, info));
        }
        clients.into_iter().map(|(_, info)| info).collect()
    }

    /// The name of the client's machine.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The client's process id on that machine.
    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// The client's [`label`](crate::ClientBuilder::label).
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// How long its first caller has waited, by the nodes' clocks.
    pub fn waiting_for(&self) -> Duration {
        self.waiting_for
    }

    /// How many of its tasks or threads waited for this lock at its latest poll.
    pub fn callers(&self) -> usize {
        self.callers
    }
}

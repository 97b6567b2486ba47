use std::time::Duration;

use super::Guard;
use super::wait::block_on;
use crate::{Leader, Lease, Result};

/// A blocking [`Election`](crate::Election), whose docs say how each call can fail.
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let election = client.election("scheduler");
/// let guard = election.campaign("10.0.0.7:8080")?;
/// assert_eq!(election.leader()?.map(|leader| leader.token()), Some(guard.token()));
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Election(pub(super) crate::Election);

/// A blocking [`Observer`](crate::Observer).
///
/// ```
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::blocking::Client::builder(nodes.urls()).build()?;
/// # client.init()?;
/// let mut observer = client.election("scheduler").observe();
/// assert_eq!(observer.next()?, None);
/// let guard = client.election("scheduler").campaign("10.0.0.7:8080")?;
/// assert!(observer.next()?.is_some());
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Debug)]
pub struct Observer(crate::Observer);

impl Election {
    /// The same election, led with `lease` in place of the client's.
    #[must_use]
    pub fn with_lease(self, lease: Lease) -> Self {
        Self(self.0.with_lease(lease))
    }

    /// As [`Mutex::with_note`](crate::Mutex::with_note).
    #[must_use]
    pub fn with_note(self, note: impl AsRef<str>) -> Self {
        Self(self.0.with_note(note))
    }

    /// Waits to lead, through contention and outages, and shows `value` from then on.
    pub fn campaign(&self, value: impl AsRef<str>) -> Result<Guard> {
        block_on(self.0.campaign(value)).map(Guard)
    }

    /// Waits to lead for at most `timeout`.
    pub fn campaign_timeout(&self, value: impl AsRef<str>, timeout: Duration) -> Result<Guard> {
        block_on(self.0.campaign_timeout(value, timeout)).map(Guard)
    }

    /// Leads if nobody does, and gives `None` if the name is busy.
    pub fn try_campaign(&self, value: impl AsRef<str>) -> Result<Option<Guard>> {
        Ok(block_on(self.0.try_campaign(value))?.map(Guard))
    }

    /// The leader that a quorum shows, if any.
    pub fn leader(&self) -> Result<Option<Leader>> {
        block_on(self.0.leader())
    }

    /// A new observer.
    pub fn observe(&self) -> Observer {
        Observer(self.0.observe())
    }
}

impl Observer {
    /// The present leader at the first call. Each later one waits for a change.
    #[allow(clippy::should_implement_trait, reason = "`None` is a state, and not the end")]
    pub fn next(&mut self) -> Result<Option<Leader>> {
        block_on(self.0.next())
    }
}

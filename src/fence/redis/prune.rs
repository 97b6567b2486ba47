//! Forgetting the resources of a store that are no longer claimed.

use std::time::Duration;

use super::scripts::PRUNE;
use super::server::Repeat;
use super::{Error, Store};

impl Store {
    /// Forgets the resources that were last claimed, read or written over `older_than` ago, and
    /// returns how many tokens they had. The data keys are not touched.
    ///
    /// From then on, a resource that the fence does not remember refuses any token below the
    /// highest forgotten one. So choose an age well above the longest hold. An old resource is kept
    /// while lower tokens than its own are still arriving for other resources.
    ///
    /// This reads the whole fence twice, about 500 resources at a time. The
    /// [timeout](Self::timeout) applies to each of those steps.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), redfence::fence::redis::Error> {
    /// # let server = harness::Node::start(harness::Spec::new());
    /// # let store = redfence::fence::redis::Store::new(server.url())?;
    /// let week = Duration::from_secs(7 * 24 * 3600);
    /// let forgotten = store.prune(week).await?;
    /// # Ok(()) }
    /// ```
    pub async fn prune(&self, older_than: Duration) -> Result<u64, Error> {
        if older_than.is_zero() {
            return Err(Error::InvalidInput("older_than must be above zero".into()));
        }
        let age = older_than.as_micros().min(1 << 53) as u64;

        // Tokens of different lock names have no order, so forgetting a high one could shut out
        // valid holders of new resources. The first scan only finds the lowest recent token, and
        // the second raises the fence's floor no higher than that.
        let (highest_allowed, _) = self.scan(age, "").await?;
        Ok(self.scan(age, &highest_allowed.to_string()).await?.1)
    }

    /// Runs `prune.lua` on every page of the fence. An empty `highest_allowed` forgets nothing.
    /// Returns the lowest token that arrived within `age`, and how many tokens were forgotten.
    async fn scan(&self, age: u64, highest_allowed: &str) -> Result<(u64, u64), Error> {
        let (mut cursor, mut lowest, mut forgotten) = (0, u64::MAX, 0_u64);
        loop {
            let arguments = (cursor, age, highest_allowed);
            let reply = self.run(&PRUNE, &[], &arguments, Repeat::Harmless).await?;
            let (next, lowest_here, forgotten_here): (u64, u64, u64) = self.decode(reply)?;
            (cursor, lowest) = (next, lowest.min(lowest_here));
            forgotten = forgotten.saturating_add(forgotten_here);
            if cursor == 0 {
                return Ok((lowest, forgotten));
            }
        }
    }
}

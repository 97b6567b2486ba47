//! Computing a missing value, such as a cache entry, once for all the processes that need it.

use super::Client;
use crate::error::Error;
use crate::lock::Guard;

impl Client {
    /// Returns what `lookup` finds. If that is nothing, one caller among all processes runs
    /// `compute` under the lock `name`. The others wait for it, and then call `lookup` again.
    ///
    /// Before it returns, `compute` must store its result where `lookup` finds it. If it fails, is
    /// cancelled or its process dies, another caller takes over. A loss of the lock does not stop
    /// `compute`, so two callers can run it at once. If that matters, fence its writes with the
    /// guard that it is given. The wait has no limit, and cancelling it does no harm.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let cache = std::sync::OnceLock::new();
    /// let lookup = async || Ok::<_, redfence::Error>(cache.get().copied());
    /// let rate = client.single_flight("rate:eur", lookup, async |_guard| Ok(*cache.get_or_init(|| 1.08)));
    /// assert_eq!(rate.await?, 1.08);
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `lookup` and `compute`, and those of [`Mutex::lock`](crate::Mutex::lock).
    pub async fn single_flight<T, E: From<Error>>(
        &self,
        name: impl AsRef<str>,
        mut lookup: impl AsyncFnMut() -> Result<Option<T>, E>,
        compute: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<T, E> {
        let lock = self.rwlock(name);
        if let Some(found) = lookup().await? {
            return Ok(found);
        }
        let guard = match lock.try_write().await {
            Ok(Some(guard)) => guard,
            Err(error) if !error.is_retryable() => return Err(error.into()),
            _ => {
                // Wait as a reader, so that all waiters go on at once when the caller that computes
                // releases, and not one after another.
                drop(lock.read().await?);
                if let Some(found) = lookup().await? {
                    return Ok(found);
                }
                lock.write().await?
            }
        };
        let work = async |guard: &Guard| match lookup().await? {
            Some(found) => Ok(found),
            None => compute(guard).await,
        };
        guard.lend(work).await.into_output()
    }
}

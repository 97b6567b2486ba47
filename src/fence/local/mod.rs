//! A fence in this process, for a service that is sent tokens over HTTP or gRPC.

mod file;
mod state;

use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

use super::StaleToken;
use crate::FencingToken;
use crate::sync::Lock;
use file::FileFence;
use state::State;

/// The highest token seen for each resource. Clones share it.
///
/// Keep the [`Claim`] for as long as the request touches the resource: the check and the work
/// are then one step, and no other holder comes between them.
///
/// ```
/// use redfence::fence::local::Fence;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("printer.fence");
/// let fence = Fence::open(path, 100_000)?;
///
/// let claim = fence.claim("printer", "34".parse()?).await?;
/// // ... use the printer ...
/// drop(claim);
///
/// let stale = fence.claim("printer", "33".parse()?).await.unwrap_err();
/// assert_eq!(u64::from(stale.current()), 34);
/// # Ok(()) }
/// ```
///
/// A fence protects only what this one process controls.
pub struct Fence<K = String> {
    kept: Kept<K>,
}

enum Kept<K> {
    InMemory(Arc<Lock<State<K>>>),
    /// The function turns a resource into the text that stands for it in the file.
    InFile(Arc<FileFence>, fn(&K) -> String),
}

/// A holder's turn at a resource. Claims that conflict with it wait until it is dropped.
///
/// ```
/// use futures::FutureExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let fence = redfence::fence::local::Fence::new(100);
/// let claim = fence.claim("printer", "33".parse()?).await?;
/// assert!(fence.claim("printer", "34".parse()?).now_or_never().is_none(), "it has to wait");
///
/// drop(claim);
/// assert!(fence.claim("printer", "34".parse()?).await.is_ok());
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the resource is open to a later holder as soon as the claim is dropped"]
pub struct Claim {
    _exclusive: Option<OwnedRwLockWriteGuard<()>>,
    _shared: Option<OwnedRwLockReadGuard<()>>,
}

impl<K: Clone + Eq + Hash> Fence<K> {
    /// A fence that remembers across a restart, in the file at `path`. It creates that file if
    /// there is none, and keeps `path.lock` beside it. `capacity` is as for [`new`](Self::new).
    ///
    /// A claim passes only once its token is on the disk, and claims made together share one sync.
    /// The file knows a resource by its [`Display`](fmt::Display) text, so keep that the same.
    ///
    /// This blocks. It fails if the file is empty or damaged, or if another fence has it open.
    pub fn open(path: impl AsRef<Path>, capacity: usize) -> io::Result<Self>
    where
        K: fmt::Display,
    {
        let path = path.as_ref();
        let fence = FileFence::open(path, capacity).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot open the fence {}: {error}", path.display()),
            )
        })?;
        Ok(Self { kept: Kept::InFile(Arc::new(fence), K::to_string) })
    }

    /// A fence in memory, for resources that end with this process. For others use
    /// [`open`](Self::open), since after a restart this one accepts any token.
    ///
    /// It remembers up to `capacity` resources, and more only while more are claimed at one moment.
    /// When it is full, it forgets some of the half that were claimed longest ago, and keeps only
    /// the highest of their tokens. From then on, a resource that it does not remember refuses any
    /// token below that one. This never lets a stale token in, but can refuse a holder that is
    /// still valid. So choose a capacity of over twice the number of resources that are used during
    /// the longest hold.
    pub fn new(capacity: usize) -> Self {
        Self { kept: Kept::InMemory(Arc::new(Lock::new(State::new(capacity)))) }
    }

    /// Refuses every token below `token` from now on, for all resources.
    ///
    /// A fence with a file blocks here until it has rewritten that file. If the write fails, it logs
    /// a warning, and later claims are refused until one of them can write the file.
    pub fn raise_floor(&self, token: FencingToken) {
        match &self.kept {
            Kept::InMemory(state) => state.lock().raise_floor(token),
            Kept::InFile(file, _) => file.raise_floor(token),
        }
    }

    /// Claims `resource` for an exclusive holder, once the claims before this one are dropped.
    ///
    /// Cancelling gives up the place in line. It records no token, unless the claim was already
    /// waiting for the disk.
    pub async fn claim(&self, resource: K, token: FencingToken) -> Result<Claim, StaleToken> {
        let turn = self.turn(&resource).write_owned().await;
        self.advance(resource, token, false).await?;
        Ok(Claim { _exclusive: Some(turn), _shared: None })
    }

    /// Like [`claim`](Self::claim), for the holder of a read lock. Shared claims run together,
    /// and only a later writer makes their tokens stale.
    pub async fn claim_shared(
        &self,
        resource: K,
        token: FencingToken,
    ) -> Result<Claim, StaleToken> {
        let turn = self.turn(&resource).read_owned().await;
        self.advance(resource, token, true).await?;
        Ok(Claim { _exclusive: None, _shared: Some(turn) })
    }

    fn turn(&self, resource: &K) -> Arc<RwLock<()>> {
        match &self.kept {
            Kept::InMemory(state) => state.lock().turn(resource),
            Kept::InFile(file, text) => {
                let name = text(resource);
                file.state.lock().turn(&name)
            }
        }
    }

    async fn advance(
        &self,
        resource: K,
        token: FencingToken,
        shared: bool,
    ) -> Result<(), StaleToken> {
        match &self.kept {
            Kept::InMemory(state) => state.lock().advance(&resource, token, shared).map(drop),
            Kept::InFile(file, text) => {
                let name = text(&resource);
                file.advance(&name, token, shared).await
            }
        }
    }
}

impl<K> Clone for Fence<K> {
    fn clone(&self) -> Self {
        let kept = match &self.kept {
            Kept::InMemory(state) => Kept::InMemory(Arc::clone(state)),
            Kept::InFile(file, text) => Kept::InFile(Arc::clone(file), *text),
        };
        Self { kept }
    }
}

impl<K> fmt::Debug for Fence<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fence").finish_non_exhaustive()
    }
}

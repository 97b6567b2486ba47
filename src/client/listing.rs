//! The locks that are held, a page at a time.

use super::Client;
use super::inspection::{Inspection, key_state};
use crate::engine::FirstNames;
use crate::error::Result;
use crate::nodes::Votes;
use crate::script::query::{NameFilter, Query};
use crate::script::{Answer, LockSpec, Mode, Op};
use crate::sync::Lock;
use std::fmt;
use std::sync::Arc;

const PAGE: usize = 1000;
/// The most holders and waiters that a listed lock shows.
const MOST_SHOWN: u64 = 16;
/// How many names are kept from one scan of the nodes, so that not every page needs a new scan.
const NAMES_PER_SCAN: usize = 65_536;
/// The names that are looked at in one round trip, which bounds the work of one script call.
const NAMES_AT_ONCE: usize = 50;

/// One page of held locks, from [`Client::list`].
///
/// With the `serde` feature it serializes as `redfence list --json` prints it.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> redfence::Result<()> {
/// # let nodes = harness::Nodes::of(1);
/// # let client = redfence::Client::builder(nodes.urls()).build()?;
/// # client.init().await?;
/// let guard = client.mutex("order:42").lock().await?;
///
/// let mut names = Vec::new();
/// let mut next = Some(client.list("order:").await?);
/// while let Some(page) = next {
///     names.extend(page.locks().iter().map(|lock| lock.name().to_owned()));
///     next = client.list_next(&page).await?;
/// }
/// assert_eq!(names, ["order:42"]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Listing {
    #[cfg_attr(feature = "serde", serde(serialize_with = "without_nodes"))]
    locks: Vec<Inspection>,
    has_more: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    position: Position,
}

/// Leaves out what each node has of each lock, which would be most of the output.
#[cfg(feature = "serde")]
fn without_nodes<S: serde::Serializer>(locks: &[Inspection], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(locks.iter().cloned().map(|mut lock| {
        lock.nodes.clear();
        lock
    }))
}

#[derive(Clone, Default)]
struct Position {
    name_prefix: String,
    /// The names that the latest scan found, in order. The first `done` have been looked up.
    names: Arc<[String]>,
    done: usize,
    /// Whether more names follow `names`, for another scan to find.
    needs_scan: bool,
}

impl Listing {
    /// Up to 1,000 locks, ordered by name. Each shows up to 16 of its holders.
    pub fn locks(&self) -> &[Inspection] {
        &self.locks
    }

    /// Whether [`Client::list_next`] has another page, which may turn out to be empty.
    pub fn has_more(&self) -> bool {
        self.has_more
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut listing = f.debug_struct("Listing");
        listing.field("locks", &self.locks).field("has_more", &self.has_more()).finish()
    }
}

impl Client {
    /// The first page of the locks whose names begin with `name_prefix`, which is plain text and
    /// may be empty. It has redfence's own locks that a quorum shows as held, and no foreign keys.
    ///
    /// It scans the nodes' lease records a few hundred at a time, so it delays no other client, but
    /// takes longer the more locks are held. The pages are not a snapshot: a lock that is held
    /// throughout is on exactly one page, and one that is taken or released meanwhile may be
    /// missing. It writes nothing, and cancelling it does no harm. [`Listing`] has an example.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect). It is also `Unavailable` while a majority is in quarantine,
    /// since those nodes may have forgotten locks that are still held.
    pub async fn list(&self, name_prefix: impl AsRef<str>) -> Result<Listing> {
        let name_prefix = name_prefix.as_ref().to_owned();
        self.page(Position { name_prefix, names: [].into(), done: 0, needs_scan: true }).await
    }

    /// The page after `page`, or `None` if that was the last. After an error or a cancellation,
    /// it can be called again with the same page.
    ///
    /// # Errors
    ///
    /// As [`list`](Self::list).
    pub async fn list_next(&self, page: &Listing) -> Result<Option<Listing>> {
        match page.has_more() {
            true => self.page(page.position.clone()).await.map(Some),
            false => Ok(None),
        }
    }

    /// The `count` locks that have been held longest and the `count` that most clients wait for, on
    /// one page. `count` is clamped to between 1 and 500. Only one node is scanned, and it sends
    /// back just those names.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let _guard = client.mutex("order:42").lock().await?;
    /// assert_eq!(client.list_top(10).await?.locks()[0].name(), "order:42");
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    ///
    /// # Errors
    ///
    /// As [`list`](Self::list).
    pub async fn list_top(&self, count: usize) -> Result<Listing> {
        self.handle.check_process()?;
        let filter = Arc::new(NameFilter::new(&self.handle.config().prefix, "")?);
        let names = self.handle.enter().rank(&filter, count.clamp(1, PAGE / 2)).await?;
        self.look_up(Position { names: names.into_iter().collect(), ..Position::default() }).await
    }

    async fn page(&self, mut position: Position) -> Result<Listing> {
        self.handle.check_process()?;
        let (prefix, engine) = (&self.handle.config().prefix, self.handle.enter());
        if position.done == position.names.len() {
            let filter = Arc::new(NameFilter::new(prefix, &position.name_prefix)?);
            let after = position.names.last().map_or("", String::as_str);
            let found = Lock::new(FirstNames::new(after, NAMES_PER_SCAN));
            engine.scan(&filter, &found).await?;
            let mut found = found.lock();
            position.names = std::mem::take(&mut found.names).into_iter().collect();
            (position.done, position.needs_scan) = (0, found.has_more);
        } else {
            engine.find_nodes().await?;
        }
        self.look_up(position).await
    }

    async fn look_up(&self, mut position: Position) -> Result<Listing> {
        let (prefix, engine) = (&self.handle.config().prefix, self.handle.enter());
        // A node that has yet to connect is waited for only where its answer would decide.
        let connected = engine.nodes.table.connected();
        let enough = move |votes: Votes<'_>| {
            let (pending, quorum) = (votes.having(Answer::is_pending), votes.quorum);
            let held =
                votes.having(|it| key_state(it).is_some_and(|state| !state.holds.is_empty()));
            pending & connected == 0 && quorum.is_met_by(held) == quorum.is_met_by(held | pending)
        };
        let mut locks = Vec::new();
        while locks.len() < PAGE && position.done < position.names.len() {
            let mut looks = Vec::new();
            let count = NAMES_AT_ONCE.min(PAGE - locks.len());
            for name in position.names.iter().skip(position.done).take(count) {
                let spec = Arc::new(LockSpec::new(prefix, [name], Mode::Exclusive)?);
                looks.push(async move {
                    let op = Op::Query(Query::Inspect(spec.clone(), MOST_SHOWN).into());
                    let answers = engine.ask_known_nodes(op, &spec, enough).await;
                    answers.map(|answers| Inspection::of(name, &engine.nodes, &answers))
                });
            }
            position.done += looks.len();
            let seen = futures::future::try_join_all(looks).await?;
            locks.extend(seen.into_iter().filter(|lock| lock.is_listed));
        }
        let has_more = position.done < position.names.len() || position.needs_scan;
        Ok(Listing { locks, has_more, position })
    }
}

//! What an operator asks of a client: who holds a lock, and to break it.

use super::Client;
use super::inspection::Inspection;
use crate::error::{Error, Result};
use crate::proto::quorum::Quorum;
use crate::script::query::{Finding, Query, Unlocking};
use crate::script::record::OwnerId;
use crate::script::{Answer, LockSpec, Mode, Op};
use std::sync::Arc;

/// The most holders and waiters that a node reports for one name.
const MOST_INSPECTED: u64 = 1024;

impl Client {
    /// Shows who holds `name` and who waits for it, on each node. Like
    /// [`status_read_only`](Self::status_read_only) it writes nothing. Cancelling it does no harm.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad name, or a key that is held under another key prefix;
    /// `Unavailable` or `Misconfigured` if no quorum answers.
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<Inspection> {
        let name = name.as_ref().to_owned();
        let (spec, engine) = (self.spec(&name)?, self.handle.enter());
        let op = Op::Query(Query::Inspect(spec.clone(), MOST_INSPECTED).into());
        let answers = engine.ask_everybody(op, &spec).await?;
        check_prefix(&spec, &answers)?;
        Ok(Inspection::of(&name, &engine.nodes, &answers))
    }

    /// The safe way to free a stuck lock: its holder's renewals fail from now on, so the holder is
    /// told of its loss when its validity ends, and only then does the next come in. It returns
    /// whether anybody held the lock. If cancelled, it may have revoked the hold or not.
    ///
    /// ```
    /// # #[cfg(feature = "testing")]
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> redfence::Result<()> {
    /// # let client = redfence::testing::Nodes::new().client()?;
    /// let stuck = client.mutex("report").lock().await?;
    /// assert!(client.revoke("report").await?);
    /// let _next = client.mutex("report").lock().await?;
    /// assert!(!stuck.is_held());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "testing"))] fn main() {}
    /// ```
    ///
    /// # Errors
    ///
    /// As [`force_unlock`](Self::force_unlock).
    pub async fn revoke(&self, name: impl AsRef<str>) -> Result<bool> {
        self.unlock_all(self.spec(name)?, Unlocking::Revoke).await
    }

    /// As [`revoke`](Self::revoke), for the one hold that has this
    /// [`owner_id`](crate::HolderInfo::owner_id). It returns `false` if that has ended.
    ///
    /// # Errors
    ///
    /// As [`force_unlock_if`](Self::force_unlock_if).
    pub async fn revoke_if(
        &self,
        name: impl AsRef<str>,
        owner_id: impl AsRef<str>,
    ) -> Result<bool> {
        self.unlock_owner(self.spec(name)?, owner(owner_id.as_ref())?, Unlocking::Revoke).await
    }

    /// Deletes the lock on every node that answers, and returns whether any had it. All its holders
    /// lose it: every reader, every permit, or the leader. Prefer
    /// [`force_unlock_if`](Self::force_unlock_if), as the lock may have a new holder by now.
    ///
    /// **This breaks mutual exclusion**: the holder does not notice until its next renewal, and
    /// only a fence stops its writes. [`revoke`](Self::revoke) is the safe alternative. If
    /// cancelled, it may have deleted the lock or not.
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect), and `InvalidInput` if the key holds a value that redfence
    /// did not write, which is never changed.
    pub async fn force_unlock(&self, name: impl AsRef<str>) -> Result<bool> {
        self.unlock_all(self.spec(name)?, Unlocking::End).await
    }

    /// Ends the hold that has this [`owner_id`](crate::HolderInfo::owner_id), and returns whether it
    /// did. Other readers and permits stay. If the lock is free or has gone to another owner, it
    /// changes nothing and returns `false`.
    ///
    /// **This breaks mutual exclusion**, as [`force_unlock`](Self::force_unlock) does. If
    /// cancelled, it may have ended the hold or not.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> redfence::Result<()> {
    /// # let nodes = harness::Nodes::of(1);
    /// # let client = redfence::Client::builder(nodes.urls()).build()?;
    /// # client.init().await?;
    /// let stuck = client.mutex("report").lock().await?;
    /// let seen = client.inspect("report").await?;
    /// let owner_id = seen.holders()[0].owner_id();
    /// assert!(client.force_unlock_if("report", owner_id).await?);
    ///
    /// let next = client.mutex("report").lock().await?;
    /// assert!(!client.force_unlock_if("report", owner_id).await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`inspect`](Self::inspect), and `InvalidInput` unless `owner_id` is `rf:` and 32 hex
    /// digits.
    pub async fn force_unlock_if(
        &self,
        name: impl AsRef<str>,
        owner_id: impl AsRef<str>,
    ) -> Result<bool> {
        self.unlock_owner(self.spec(name)?, owner(owner_id.as_ref())?, Unlocking::End).await
    }

    async fn unlock_all(&self, spec: Arc<LockSpec>, action: Unlocking) -> Result<bool> {
        let engine = self.handle.enter();
        let answers = engine
            .ask_everybody(Op::Query(Query::Unlock(spec.clone(), action, None).into()), &spec)
            .await?;
        check_prefix(&spec, &answers)?;
        if count(&answers, |it| matches!(it, Answer::Done | Answer::Free))
            < engine.nodes.table.quorum().needed()
        {
            return Err(Error::invalid(format!(
                "the key of {spec} holds a value that redfence did not write, and that value was left alone"
            )));
        }
        Ok(count(&answers, |it| matches!(it, Answer::Done)) > 0)
    }

    /// Each node compares the owner id in the same step as it acts, so another owner's hold is
    /// never touched. The first round only looks. Without it, a leftover of this owner on a
    /// minority would be taken for the lock.
    async fn unlock_owner(
        &self,
        spec: Arc<LockSpec>,
        owner: OwnerId,
        action: Unlocking,
    ) -> Result<bool> {
        let engine = self.handle.enter();
        let op =
            |action| Op::Query(Query::Unlock(spec.clone(), action, Some(owner.clone())).into());
        let answers = engine.ask_everybody(op(Unlocking::Look), &spec).await?;
        check_prefix(&spec, &answers)?;
        let quorum = engine.nodes.table.quorum();
        Ok(is_owners(&answers, quorum)
            && is_owners(&engine.ask_known_nodes(op(action), &spec, |_| false).await?, quorum))
    }

    fn spec(&self, name: impl AsRef<str>) -> Result<Arc<LockSpec>> {
        self.handle.check_process()?;
        LockSpec::new(&self.handle.config().prefix, [name], Mode::Exclusive).map(Arc::new)
    }
}

fn owner(id: &str) -> Result<OwnerId> {
    let owner = OwnerId::parse(&id.to_ascii_lowercase());
    owner.ok_or_else(|| {
        Error::invalid("an owner id is `rf:` and 32 hex digits, as `inspect` shows it")
    })
}

fn count(answers: &[Answer], test: impl Fn(&Answer) -> bool) -> usize {
    answers.iter().filter(|it| test(it)).count()
}

/// Fails if the key is held under another key prefix. An operator who types the prefix as a part of
/// the name reaches the lock's key, but not its lease record, which is stored under the prefix.
fn check_prefix(spec: &LockSpec, answers: &[Answer]) -> Result<()> {
    let other = |answer: &Answer| {
        let Answer::Seen(finding) = answer else { return None };
        match &**finding {
            Finding::Prefix(prefix) => Some(prefix.clone()),
            Finding::Key(state) => state.other_prefix.clone(),
            _ => None,
        }
    };
    answers.iter().find_map(other).map_or(Ok(()), |prefix| {
        Err(Error::invalid(format!(
            "the key of {spec} is held by clients with the key prefix {prefix:?}, and this client has \
             {:?}; give it that prefix, and the name without it",
            spec.prefix()
        )))
    })
}

/// Whether the lock counts as the owner's: some node has its hold, and either that hold may be on a
/// quorum or the holds of others cannot be. A node that did not answer could have either.
fn is_owners(answers: &[Answer], quorum: Quorum) -> bool {
    let (own, other) = (
        count(answers, |it| matches!(it, Answer::Done)),
        count(answers, |it| matches!(it, Answer::Other)),
    );
    let silent =
        quorum.members().saturating_sub(count(answers, |it| !matches!(it, Answer::Failed(_))));
    let missing = quorum.needed().saturating_sub(silent);
    own > 0 && (own >= missing || other < missing)
}

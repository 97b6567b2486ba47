//! Re-entry: the locks that one `Owner` holds. Only the client counts re-entries, and the nodes see
//! a single hold.

use super::acquire::{WaitPolicy, acquire};
use super::attempts::Call;
use crate::engine::driver::Handle;
use crate::engine::hold::HoldGuard;
use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::script::{LockSpec, Mode};
use crate::sync::Lock;
use futures::future::{Either, select};
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use tokio::sync::Notify;

/// How often a lock has been entered is the reference count of its `Arc<HoldGuard>`, so no retry or
/// cancellation can make the count wrong.
#[derive(Default)]
pub(crate) struct ReentryTable {
    table: Lock<Table>,
    grown: Notify,
}

#[derive(Default)]
struct Table {
    by_key: BTreeMap<Box<str>, Weak<HoldGuard>>,
    /// Released entries are dropped whenever the table has doubled.
    prune_at: usize,
}

impl Table {
    fn reenter(&self, spec: &LockSpec) -> Result<Option<Arc<HoldGuard>>> {
        let held = |name: &_| self.by_key.get(name).and_then(Weak::upgrade);
        let holds: Vec<_> = spec.names.iter().map(|name| held(&name.key)).collect();
        let Some(first) = holds.iter().flatten().next() else { return Ok(None) };
        first.check()?;
        if !holds.iter().all(|hold| hold.as_ref().is_some_and(|hold| Arc::ptr_eq(hold, first))) {
            return Err(Error::invalid(format!(
                "this owner holds {}, and that hold covers only a part of {spec}; take all the names at once",
                first.spec()
            )));
        }
        if (first.spec().mode, spec.mode) == (Mode::Shared, Mode::Exclusive) {
            return Err(Error::invalid(format!(
                "this owner holds {spec} for reading, and would wait for itself to write; release it first"
            )));
        }
        Ok(Some(first.clone()))
    }

    fn insert(&mut self, held: &Arc<HoldGuard>) {
        if self.by_key.len() >= self.prune_at {
            self.by_key.retain(|_, held| held.strong_count() > 0);
            self.prune_at = 2 * self.by_key.len() + 8;
        }
        let entries = held.spec().names.iter().map(|name| (name.key.clone(), Arc::downgrade(held)));
        self.by_key.extend(entries);
    }
}

impl ReentryTable {
    /// Adds the read lock that a downgrade has made of one of the owner's holds, so that the owner
    /// can re-enter it.
    pub(in crate::engine) fn add(self: &Arc<Self>, held: &Arc<HoldGuard>) {
        held.reentry.get_or_init(|| Arc::downgrade(self));
        self.table.lock().insert(held);
        self.grown.notify_waiters();
    }

    /// Re-enters, or acquires. If a clone of the owner wins meanwhile, this re-enters its hold.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        handle: &Arc<Handle>,
        spec: &Arc<LockSpec>,
        lease: Lease,
        wait: WaitPolicy,
    ) -> Result<Arc<HoldGuard>> {
        handle.config().check_lease(lease)?;
        let is_nested = self.table.lock().by_key.values().any(|held| held.strong_count() > 0);
        let mut acquire = pin!(acquire(handle, Call { is_nested, ..Call::new(spec, lease) }, wait));
        let outcome = loop {
            let grown = pin!(self.grown.notified());
            if let Some(held) = self.table.lock().reenter(spec)? {
                return Ok(held);
            }
            if let Either::Left((outcome, _)) = select(acquire.as_mut(), grown).await {
                break outcome;
            }
        };
        let mut table = self.table.lock();
        if let Some(held) = table.reenter(spec)? {
            return Ok(held);
        }
        let held = outcome?;
        held.reentry.get_or_init(|| Arc::downgrade(self));
        table.insert(&held);
        drop(table);
        self.grown.notify_waiters();
        Ok(held)
    }
}

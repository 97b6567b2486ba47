//! The elections that this client observes, and who listens to each.

use crate::host::Host;
use crate::script::messages::Heartbeat;
use crate::sync::Lock;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

type Callback = Box<dyn Fn(Heartbeat) + Send>;

pub(super) struct Channels {
    state: Lock<State>,
    /// The nodes whose connection has subscriptions to add or drop, as a bit mask.
    behind: AtomicU64,
    host: Arc<dyn Host>,
}

struct State {
    /// By the election's name, and then by the subscription's number. Each goes with its
    /// `Subscription`.
    observers: BTreeMap<String, BTreeMap<u64, Callback>>,
    issued: u64,
    /// For each node, the names that it has yet to subscribe to or unsubscribe from.
    changed: Vec<BTreeSet<String>>,
}

impl Channels {
    pub(super) fn new(nodes: usize, host: Arc<dyn Host>) -> Self {
        let state =
            State { observers: BTreeMap::new(), issued: 0, changed: vec![BTreeSet::new(); nodes] };
        Self { state: Lock::new(state), behind: 0.into(), host }
    }

    /// The names that a node's connection must now subscribe to (`true`) or unsubscribe from. A new
    /// connection passes `afresh`, and gets every name that is observed.
    pub(super) fn changes(&self, node: usize, afresh: bool) -> Vec<(String, bool)> {
        if !afresh && self.behind.load(SeqCst) & 1 << node == 0 {
            return Vec::new();
        }
        let State { observers, changed, .. } = &mut *self.state.lock();
        self.behind.fetch_and(!(1 << node), SeqCst);
        let changed = changed.get_mut(node).map(std::mem::take).unwrap_or_default();
        match afresh {
            true => observers.keys().map(|name| (name.clone(), true)).collect(),
            false => changed
                .into_iter()
                .map(|name| (name.clone(), observers.contains_key(&name)))
                .collect(),
        }
    }

    pub(super) fn tell(&self, name: &str, heartbeat: Heartbeat) {
        let state = self.state.lock();
        state
            .observers
            .get(name)
            .into_iter()
            .flatten()
            .for_each(|(_, callback)| callback(heartbeat));
    }

    /// Notes that `name` has got its first observer or lost its last. Two such changes cancel out
    /// for a node that has not acted on the first, so the sets stay small while a node is down.
    fn toggle(&self, state: &mut State, name: &str) {
        for changed in &mut state.changed {
            if !changed.remove(name) {
                changed.insert(name.to_owned());
            }
        }
        self.behind.store(u64::MAX, SeqCst);
    }
}

/// Dropping it stops the listening.
pub(crate) struct Subscription {
    channels: Arc<Channels>,
    name: String,
    number: u64,
}

impl Subscription {
    /// Each node's connection subscribes the next time that it sends something.
    pub(super) fn new(channels: &Arc<Channels>, name: String, callback: Callback) -> Self {
        let state = &mut *channels.state.lock();
        if !state.observers.contains_key(&name) {
            channels.toggle(state, &name);
        }
        state.issued += 1;
        state.observers.entry(name.clone()).or_default().insert(state.issued, callback);
        Self { channels: channels.clone(), name, number: state.issued }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.channels.host.is_inherited() {
            return;
        }
        let state = &mut *self.channels.state.lock();
        let Some(others) = state.observers.get_mut(&self.name) else { return };
        others.remove(&self.number);
        if others.is_empty() {
            state.observers.remove(&self.name);
            self.channels.toggle(state, &self.name);
        }
    }
}

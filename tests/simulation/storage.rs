//! P3: a counter for each name, behind the library's own fence, that holders read and then write.

use futures::FutureExt;

use super::workload::{Kind, MOST_PERMITS, NAMES};
use super::world::World;
use crate::fence::local::Fence;

/// For each name: one for each permit, and one for all other kinds of lock.
const COUNTERS: usize = NAMES.len() * (MOST_PERMITS as usize + 1);

pub(super) struct Storage {
    fence: Fence<usize>,
    counters: [u64; COUNTERS],
    /// For each counter, the holds whose claims were accepted.
    claims: [Vec<usize>; COUNTERS],
}

impl Default for Storage {
    fn default() -> Self {
        let fence = Fence::new(COUNTERS);
        Self { fence, counters: Default::default(), claims: Default::default() }
    }
}

impl World {
    fn claim(&self, id: usize, name: usize) -> bool {
        let (fence, hold) = (&self.storage.fence, &self.holds[id]);
        // Tokio makes a task yield now and then even when nothing is in its way.
        let claim = tokio::task::unconstrained(async {
            match hold.request.kind {
                Kind::Read => fence.claim_shared(name, hold.token).await,
                _ => fence.claim(name, hold.token).await,
            }
        });
        claim.now_or_never().expect("no claim is kept").is_ok()
    }

    /// Returns the counters that the fence let it read, with their values.
    pub(super) fn claim_and_read(&mut self, id: usize) -> Vec<(usize, u64)> {
        let hold = &self.holds[id];
        let first =
            NAMES.len() * hold.permit.map_or(0, |permit| 1 + permit % MOST_PERMITS) as usize;
        let names = hold.request.names.iter().map(|name| first + name);
        let names: Vec<_> = names.filter(|&name| self.claim(id, name)).collect();
        names.iter().for_each(|&name| self.storage.claims[name].push(id));
        names.into_iter().map(|name| (name, self.storage.counters[name])).collect()
    }

    /// A writer adds one to what it read, and a reader reads again.
    pub(super) fn write(&mut self, id: usize, read: &[(usize, u64)]) {
        for &(name, value) in read {
            if !self.claim(id, name) {
                note!(self, "the store refuses h{id} on {}", NAMES[name % NAMES.len()]);
                self.tally.count(super::tally::REFUSED);
                continue;
            }
            let mut since =
                self.storage.claims[name].iter().skip_while(|&&other| other != id).skip(1);
            let overtaken = since.any(|&other| self.holds[other].excludes(&self.holds[id]));
            if overtaken || self.storage.counters[name] != value {
                self.fail(
                    "P3",
                    format!(
                        "the store accepted h{id} on {}, after another holder",
                        NAMES[name % NAMES.len()]
                    ),
                );
            }
            if self.holds[id].request.kind != Kind::Read {
                self.storage.counters[name] = value + 1;
                self.tally.count("fenced writes");
            }
        }
    }
}

//! Talking to the nodes: one ordered, bounded, batching lane each.

mod batch;
mod connect;
mod identity;
mod lane;
pub(crate) mod link;
mod marker;
mod op;
mod resp;
mod roll;
mod round;
mod server;
mod session;
mod target;
mod trouble;

#[cfg(all(test, feature = "testing"))]
pub(crate) use batch::SCRIPT;
pub(crate) use op::{Answer, Claim, Op, Place, Refusal, Sighting};
pub(crate) use roll::{Health, View};
pub(crate) use round::Round;
pub(crate) use target::{Mode, Target};
pub(crate) use trouble::Trouble;

use crate::config::Config;
use crate::host::Host;
use crate::proto::founding::Founding;
use crate::sync::Lock;
use lane::Lane;
use rand::{Rng, SeedableRng, rngs::StdRng};
use roll::Roll;
use std::sync::Arc;

/// Ids that travel in queue places have 16 decimal digits.
const WAITER_IDS: u64 = 10_u64.pow(16);

/// What the lanes tell the engine.
pub(crate) trait Listener: Sync {
    /// A node says that it may be this line's turn.
    fn woken(&self, line: u64);
}

/// One client's nodes.
pub(crate) struct Nodes {
    pub(crate) config: Config,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) roll: Roll,
    lanes: Vec<Lane>,
    client_id: u64,
    marker_key: String,
    rng: Lock<StdRng>,
}

impl Nodes {
    pub(crate) fn new(config: Config, host: Arc<dyn Host>) -> Self {
        let mut rng = StdRng::from_seed(host.seed());
        Self {
            roll: Roll::new(&config.endpoints),
            lanes: (0..config.endpoints.len()).map(Lane::new).collect(),
            client_id: rng.next_u64() % WAITER_IDS,
            marker_key: format!("{}redfence:node", config.prefix),
            rng: Lock::new(rng),
            config,
            host,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.lanes.len()
    }

    pub(crate) fn random(&self) -> u64 {
        self.rng.lock().next_u64()
    }

    /// A claim under a fresh owner id, so that no late release can free a later grant.
    pub(crate) fn claim(&self, target: Arc<Target>) -> Arc<Claim> {
        let mut rng = self.rng.lock();
        let owner = u128::from(rng.next_u64()) << 64 | u128::from(rng.next_u64());
        drop(rng);
        Arc::new(Claim::new(target, owner))
    }

    /// Queues `op` for one node. Its answer, if wanted, goes to `round`.
    pub(crate) fn send(&self, node: usize, op: Op, round: Option<&Arc<Round>>) {
        if let Some(lane) = self.lanes.get(node) {
            lane.submit(op, round.cloned());
        }
    }

    /// Has every node connect if need be, and read its marker or found it.
    pub(crate) fn probe(&self, founding: Option<&Founding>, round: &Arc<Round>) {
        self.lanes.iter().for_each(|lane| lane.probe(founding.cloned(), round.clone()));
    }

    /// One future per node, which keeps it connected and carries its ops, for ever.
    pub(crate) fn lanes<'a>(
        &'a self,
        listener: &'a dyn Listener,
    ) -> impl Iterator<Item = impl Future<Output = ()> + 'a> {
        let pairs = self.lanes.iter().zip(&self.config.endpoints);
        pairs.map(move |(lane, endpoint)| connect::run(self, lane, endpoint, listener))
    }

    /// Forgets the connections, after the lanes' futures were dropped.
    pub(crate) fn reset(&self) {
        self.roll.reset();
        self.lanes.iter().for_each(Lane::open);
    }

    pub(crate) fn has_work(&self) -> bool {
        self.lanes.iter().any(Lane::has_work)
    }

    /// Records that a node cannot be used, and fails what waits for it.
    fn condemn(&self, lane: &Lane, trouble: &Trouble) {
        self.roll.update(lane.index, |view| view.health = Health::Out(trouble.clone()));
        lane.shut(trouble);
    }
}

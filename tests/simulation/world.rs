//! Everything in one run, behind one lock. No task holds that lock across an await.

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use super::assumptions::Facts;
use super::clock::{MS, TrueTime, sleep};
use super::network::Network;
use super::nodes::Node;
use super::plan::{Dice, Plan};
use super::process::Process;
use super::promises::Hold;
use super::rules::Ledger;
use super::storage::Storage;
use super::tally::Tally;
use super::{Call, Options, Violation};
use crate::Client;

#[derive(Clone)]
pub(super) struct Sim {
    pub(super) plan: Arc<Plan>,
    pub(super) time: TrueTime,
    world: Arc<Mutex<World>>,
    runtime: tokio::runtime::Handle,
}

pub(super) struct World {
    pub(super) plan: Arc<Plan>,
    pub(super) options: Options,
    pub(super) dice: Dice,
    pub(super) nodes: Vec<Node>,
    pub(super) network: Network,
    pub(super) processes: Vec<(Arc<Process>, Client)>,
    /// The process of each task that has not finished its workload.
    pub(super) working: Vec<usize>,
    pub(super) facts: Facts,
    /// Whether the nodes have been set up, so that faults may strike.
    pub(super) has_begun: bool,
    pub(super) holds: Vec<Hold>,
    pub(super) ledger: Ledger,
    pub(super) storage: Storage,
    pub(super) tally: Tally,
    pub(super) history: String,
    pub(super) calls: Vec<Call>,
    pub(super) violation: Option<Violation>,
    time: TrueTime,
    steps: u64,
    /// Taken at the end of the run, to break the cycle.
    pub(super) sim: Option<Sim>,
}

impl Sim {
    pub(super) fn new(seed: u64, options: Options) -> Self {
        let mut dice = Dice::new(seed);
        let plan = Arc::new(Plan::draw(&mut dice));
        let time = TrueTime::start();
        let world = World {
            nodes: (0..plan.nodes)
                .map(|id| Node::new(id, plan.node_clock(&mut dice), plan.denies_info.has(id)))
                .collect(),
            plan: plan.clone(),
            options,
            dice,
            network: Network::new(plan.garbling),
            processes: Vec::new(),
            working: Vec::new(),
            facts: Facts { undisturbed: plan.undisturbed, ..Facts::default() },
            has_begun: false,
            holds: Vec::new(),
            ledger: Ledger::default(),
            storage: Storage::default(),
            tally: Tally::default(),
            history: String::new(),
            calls: Vec::new(),
            violation: None,
            time,
            steps: 0,
            sim: None,
        };
        let sim = Self {
            plan,
            time,
            world: Arc::new(Mutex::new(world)),
            runtime: tokio::runtime::Handle::current(),
        };
        sim.world().sim = Some(sim.clone());
        sim
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// A task that panics fails the run.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let sim = self.clone();
        self.runtime.spawn(async move {
            if futures::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)).await.is_err() {
                sim.world().fail("panic", "a task panicked".into());
            }
        });
    }
}

impl World {
    pub(super) fn now(&self) -> i64 {
        self.time.now()
    }

    /// Orders events, also within one millisecond.
    pub(super) fn step(&mut self) -> u64 {
        self.steps += 1;
        self.steps
    }

    pub(super) fn living(&self) -> Vec<usize> {
        self.processes
            .iter()
            .filter(|(process, _)| process.is_alive())
            .map(|(process, _)| process.id)
            .collect()
    }

    /// Runs `action` after `delay`, without the world's lock.
    pub(super) fn later(&self, delay: i64, action: impl FnOnce(Sim) + Send + 'static) {
        let Some(sim) = self.sim.clone() else { return };
        sim.clone().spawn(async move {
            sleep(delay).await;
            action(sim);
        });
    }

    pub(super) fn write_history(&mut self, line: &str) {
        let now = self.now() / MS;
        writeln!(self.history, "{:3}.{:03} {line}", now / 1000, now % 1000).unwrap();
    }

    /// The run goes on, and reports its first violation.
    pub(super) fn fail(&mut self, check: &'static str, detail: String) {
        note!(self, "VIOLATION of {check}: {detail}");
        self.violation.get_or_insert(Violation { check, detail });
    }
}

//! What a seed decides before its run begins.
//!
//! Each run has only some kinds of fault and of lock, since a mix of everything is too busy to
//! reach the states that need a few things to line up.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::clock::{Clock, DAY, DRIFT, MS, SECOND};
use super::faults::Fault;
use super::lists::List;
use super::workload::{Kind, MOST_PERMITS};

/// The run's only source of randomness.
pub(super) struct Dice(StdRng);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub(super) fn between(&mut self, low: i64, high: i64) -> i64 {
        self.0.random_range(low..=high)
    }

    /// Up to `high`, and as likely to be a tenth of it as a half.
    pub(super) fn span(&mut self, high: i64) -> i64 {
        let high = high >> self.below(4);
        self.between(0, high)
    }

    pub(super) fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    pub(super) fn percent(&mut self, chance: u32) -> bool {
        self.0.random_ratio(chance, 100)
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// `size` different numbers below `count`.
    pub(super) fn some(&mut self, size: usize, count: usize) -> Vec<usize> {
        let mut all: Vec<_> = (0..count).collect();
        (0..size).map(|_| all.swap_remove(self.below(all.len()))).collect()
    }

    pub(super) fn bytes(&mut self) -> [u8; 32] {
        self.0.random()
    }
}

/// What a run is about, beyond its faults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scene {
    /// Every client lists the members.
    Plain,
    /// The faults come while `init`s race each other.
    Start,
    /// Some clients list only a part of the members, or blank nodes too, or those of another set.
    Lists,
    /// Addresses pass to other servers, while the old ones still run.
    Failover,
    /// Operators change the members and `max_ttl`.
    Reconfigure,
    /// The run is that of `fleet`, instead of a storm.
    Fleet,
}

/// How far the nodes' clocks may go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clocks {
    /// They are stepped only within a quarter of `max_ttl` of true time.
    Sound,
    /// They are wrong by up to this much, and are stepped and slewed at will.
    Wrong(i64),
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) scene: Scene,
    /// How many addresses there are.
    pub(super) nodes: usize,
    /// Those that are members at first, and those that are another set.
    pub(super) members: List,
    pub(super) foreign: List,
    pub(super) denies_info: List,
    /// Whether an operator starts the members before the storm.
    pub(super) has_init: bool,
    /// The lists that clients have. The first has all that are ever members.
    pub(super) lists: Vec<List>,
    /// How many clients run all the time, and how many live for one call.
    pub(super) clients: usize,
    pub(super) visitors: usize,
    pub(super) clocks: Clocks,
    pub(super) strict: bool,
    pub(super) max_ttl: i64,
    /// Whether some clients have half of that.
    pub(super) mixed_max_ttl: bool,
    pub(super) node_timeout: i64,
    /// The longest delay of a slow link.
    pub(super) latency: i64,
    /// The longest that most holds last, and that a task rests between them.
    pub(super) pace: i64,
    /// When the faults end.
    pub(super) calm: i64,
    /// When tasks stop asking for locks. If that is before the calm, only floors carry the last
    /// tokens through the restarts that follow.
    pub(super) closing: i64,
    pub(super) kinds: Vec<Kind>,
    /// How many permits a semaphore has. Some callers take it to have one fewer.
    pub(super) permits: u32,
    /// Whether some holds end in a hand-off or a downgrade.
    pub(super) successions: bool,
    /// Whether some leases have a minimum hold.
    pub(super) minimums: bool,
    pub(super) faults: Vec<Fault>,
    /// There is no fault, and the nodes answer before a client stops waiting.
    pub(super) undisturbed: bool,
    /// The chance, in percent, that a fault strikes just after a grant or a change of a node's state.
    pub(super) ambush: u32,
    /// The chance that a published answer is lost, late or repeated, or that its waiter freezes.
    pub(super) garbling: u32,
}

impl Plan {
    pub(super) fn draw(dice: &mut Dice) -> Self {
        use Scene::{Failover, Fleet, Lists, Plain, Reconfigure, Start};
        let scenes =
            [Plain, Plain, Plain, Plain, Start, Lists, Lists, Failover, Failover, Reconfigure];
        let scene = if dice.percent(2) { Fleet } else { dice.pick(&scenes) };
        let max_ttl = if scene == Fleet { SECOND } else { dice.pick(&[400, 1000, 3000]) * MS };
        let node_timeout = max_ttl / if scene == Fleet { 1 } else { dice.pick(&[1, 2, 5]) };
        let clocks = match matches!(scene, Start | Fleet) || dice.percent(45) {
            true => Clocks::Sound,
            false => Clocks::Wrong(dice.pick(&[3 * max_ttl, 3 * DAY])),
        };
        let members = match scene {
            Plain | Start => dice.pick(&[1, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 7]),
            _ => dice.pick(&[3, 3, 3, 4, 5, 5]),
        };
        let nodes = members + if matches!(scene, Lists | Reconfigure) { 2 } else { 0 };
        let mut kinds: Vec<_> = Kind::ALL.into_iter().filter(|_| dice.percent(30)).collect();
        if kinds.is_empty() {
            kinds.push(dice.pick(&[Kind::Mutex, Kind::Mutex, Kind::Permit]));
        }
        let calm = max_ttl
            * match scene {
                Start => 2,
                Reconfigure => dice.between(3, 7),
                _ => dice.between(2, 5),
            };
        let (strict, denials) =
            dice.pick(&[(true, 0), (false, 50), (false, 0), (false, 0), (false, 0)]);
        let mut plan = Self {
            scene,
            nodes,
            members: List::of(0..members),
            foreign: List::default(),
            denies_info: List::of((0..nodes).filter(|_| dice.percent(denials))),
            has_init: scene != Start && (scene != Plain || strict || dice.percent(90)),
            lists: vec![List::of(0..if scene == Reconfigure { nodes } else { members })],
            clients: dice.pick(&[2, 2, 2, 3, 3]),
            visitors: dice.pick(&[0, 0, 0, 2, 6]),
            clocks,
            strict,
            max_ttl,
            mixed_max_ttl: !matches!(scene, Start | Fleet) && dice.percent(20),
            node_timeout,
            latency: node_timeout / dice.pick(&[2, 4, 20, 100]),
            pace: max_ttl / dice.pick(&[1, 2, 4]),
            calm,
            closing: if dice.percent(8) { max_ttl } else { calm },
            kinds,
            permits: dice.pick(&[1, 2, 2, 2, MOST_PERMITS]),
            successions: dice.percent(30),
            minimums: dice.percent(20),
            faults: Fault::ALL
                .into_iter()
                .filter(|it| it.fits(scene) && dice.percent(30))
                .collect(),
            undisturbed: false,
            ambush: dice.pick(&[0, 0, 5, 20]),
            garbling: dice.pick(&[0, 0, 10, 50]),
        };
        plan.faults.extend(match (scene, clocks) {
            (Start, _) => [Fault::RestartEmpty, Fault::Flush, Fault::Partition],
            (Failover, _) => [Fault::FailOver, Fault::FailOver, Fault::Split],
            (Lists, _) => [Fault::Split, Fault::Isolate, Fault::Newcomer],
            (Reconfigure, _) => [Fault::Split, Fault::Isolate, Fault::RestartEmpty],
            (_, Clocks::Wrong(_)) => [Fault::StepNodeClock, Fault::Isolate, Fault::RestartEmpty],
            (_, Clocks::Sound) => [Fault::Isolate, Fault::Partition, Fault::Split],
        });
        if plan.visitors > 3 && dice.percent(40) {
            plan.clients = 0;
        }
        match scene {
            Fleet => Self { calm: 0, ambush: 0, clients: 2, ..plan },
            Lists => plan.with_lists(dice),
            // A list that nobody has brought up to date.
            Reconfigure if dice.percent(50) => {
                Self { lists: vec![plan.lists[0], plan.members], ..plan }
            }
            Plain if dice.percent(5) => plan.without_faults(),
            _ => plan,
        }
    }

    fn with_lists(mut self, dice: &mut Dice) -> Self {
        let count = self.members.len();
        self.foreign = List::of(count..count + dice.below(3));
        let others = List::of(count..self.nodes);
        for _ in 0..2 {
            let (own, more) = (dice.pick(&[1, 2, count / 2 + 1, count, count]), dice.below(3));
            let list = self.members.some(dice, own).with(others.some(dice, more));
            // A list with no more of our nodes than of another set's is one of that set.
            if list.within(self.foreign).len() < own {
                self.lists.push(list);
            }
        }
        self.clients = self.clients.max(self.lists.len());
        self
    }

    fn without_faults(self) -> Self {
        let (clocks, latency) = (Clocks::Sound, 4 * MS);
        Self { undisturbed: true, has_init: true, garbling: 0, clocks, latency, ..self }
    }

    pub(super) fn is_fleet(&self) -> bool {
        self.scene == Scene::Fleet
    }

    pub(super) fn everything(&self) -> List {
        List::of(0..self.nodes)
    }

    /// Members for a `reconfigure` to aim at.
    pub(super) fn target(&self, dice: &mut Dice) -> List {
        let size = dice.pick(&[3, 3, 4, 5]).min(self.nodes);
        self.everything().some(dice, size)
    }

    pub(super) fn shortest_max_ttl(&self) -> i64 {
        self.max_ttl >> u8::from(self.mixed_max_ttl)
    }

    pub(super) fn client_max_ttl(&self, dice: &mut Dice) -> i64 {
        dice.pick(&[self.max_ttl, self.shortest_max_ttl()])
    }

    /// A client's record is gone from the slowest node this long after the client's end.
    pub(super) fn lapse(&self) -> i64 {
        self.with_drift(self.max_ttl + 10 * SECOND) + 100 * MS
    }

    pub(super) fn with_drift(&self, span: i64) -> i64 {
        span + span * DRIFT / 1_000_000
    }

    /// Any two of these differ by no more than the drift allowance, and often by all of it.
    pub(super) fn rate(&self, dice: &mut Dice) -> i64 {
        // Tickets are only as exact as the clocks.
        if self.is_fleet() { 0 } else { DRIFT / 2 * dice.between(-1, 1) }
    }

    pub(super) fn node_clock(&self, dice: &mut Dice) -> Clock {
        let skew = match self.clocks {
            Clocks::Sound => self.max_ttl / 5,
            Clocks::Wrong(skew) => skew,
        };
        Clock { ppm: self.rate(dice), offset: dice.between(-skew, skew) }
    }
}

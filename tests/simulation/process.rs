//! A client's process: its clocks, its tasks, which can be stopped, and its way to the nodes.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;

use super::clock::{Clock, START, TrueTime, duration, micros, sleep};
use super::lists::{List, number_in};
use super::network;
use super::world::Sim;
use crate::config::Endpoint;
use crate::host::{Dial, Host, Wire};
use crate::proto::Moment;
use crate::{Client, Credentials, RestartPolicy};

pub(super) const NEVER: i64 = i64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It runs all the time, and is started again if it is killed.
    Resident,
    /// It lives for one call.
    Visitor,
    Operator,
}

pub(super) struct Process {
    pub(super) id: usize,
    pub(super) role: Role,
    pub(super) nodes: List,
    pub(super) max_ttl: i64,
    sim: Sim,
    time: TrueTime,
    seed: [u8; 32],
    state: Arc<Mutex<State>>,
}

pub(super) struct State {
    /// The hardware's clock, on which it watches. It stands still during a suspend.
    pub(super) raw: Clock,
    /// The system's clock, which a time daemon slews. Timers run on it.
    system: Clock,
    /// The clock on which it holds: at each moment the faster of those two.
    pub(super) clock: Clock,
    pub(super) was_slewed: bool,
    /// Until when the caller's tasks do not run.
    pub(super) caller_stopped: i64,
    /// Until when the library's own task does not run.
    pub(super) driver_stopped: i64,
}

impl State {
    /// From `now` on, the system's clock gains `ppm` on the hardware's.
    pub(super) fn slew(&mut self, now: i64, ppm: i64) {
        self.system.set_rate(now, self.raw.ppm + ppm);
        self.clock.set_rate(now, self.raw.ppm + ppm.max(0));
        self.was_slewed |= ppm != 0;
    }

    pub(super) fn stop(&mut self, until: i64) {
        self.caller_stopped = until.max(self.caller_stopped);
        self.driver_stopped = until.max(self.driver_stopped);
    }
}

impl Process {
    pub(super) fn start(sim: &Sim, nodes: List, max_ttl: i64, role: Role) -> (Arc<Self>, Client) {
        let mut guard = sim.world();
        let world = &mut *guard;
        let raw = Clock { ppm: sim.plan.rate(&mut world.dice), offset: 0 };
        let state = State {
            raw,
            system: raw,
            clock: raw,
            was_slewed: false,
            caller_stopped: -1,
            driver_stopped: -1,
        };
        let id = world.processes.len();
        let process = Arc::new(Self {
            id,
            role,
            nodes,
            max_ttl,
            sim: sim.clone(),
            time: sim.time,
            seed: world.dice.bytes(),
            state: Arc::new(Mutex::new(state)),
        });
        world.network.add_client(&sim.plan, &mut world.dice);
        note!(
            world,
            "c{id} starts as {role:?} on {nodes:?}, with max_ttl {} ms, and gains {} ppm",
            max_ttl / 1000,
            raw.ppm
        );

        let (plan, vault, mut urls) = (&sim.plan, sim.clone(), nodes.urls());
        // The order of a list must not matter.
        urls.rotate_left(id % nodes.len());
        let client = Client::builder(urls)
            .credentials(move |_| {
                let password = vault.world().network.ask_vault().map(Credentials::password);
                std::future::ready(password.ok_or_else(|| "the vault is busy".into()))
            })
            .max_ttl(duration(max_ttl))
            .node_timeout(duration(plan.node_timeout))
            .restart_policy(if plan.strict {
                RestartPolicy::Strict
            } else {
                RestartPolicy::Default
            });
        drop(guard);
        let client =
            client.build_on(|_| Ok(process.clone())).expect("the plan's settings are valid");
        sim.world().processes.push((process.clone(), client.clone()));
        (process, client)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn is_alive(&self) -> bool {
        self.state().caller_stopped != NEVER
    }

    /// Runs a task of the library's caller.
    pub(super) fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_gated(task, |state| state.caller_stopped);
    }

    /// A killed process's tasks are never polled again, and not dropped, so nothing is released.
    fn spawn_gated(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
        stopped: fn(&State) -> i64,
    ) {
        let (state, time) = (self.state.clone(), self.time);
        self.sim.spawn(async move {
            let (mut task, mut alarm) = (pin!(task), pin!(tokio::time::sleep(Duration::ZERO)));
            poll_fn(|cx| {
                let until = stopped(&state.lock().unwrap());
                if until == NEVER {
                    return Poll::Pending;
                }
                if until >= 0 && time.now() < until {
                    alarm.as_mut().reset(time.instant(until));
                    std::task::ready!(alarm.as_mut().poll(cx));
                }
                task.as_mut().poll(cx)
            })
            .await;
        });
    }
}

/// Far from the epoch, so that mistaking it for a wall clock shows.
fn moment(reading: i64, start: i64) -> Moment {
    Moment::from_micros((reading - START + start).cast_unsigned())
}

impl Host for Process {
    fn now(&self) -> Moment {
        moment(self.state().clock.read(self.time.now()), 1 << 40)
    }

    fn watch_clock(&self) -> Moment {
        moment(self.state().raw.read(self.time.now()), 1 << 39)
    }

    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        let span = duration(self.state().system.true_span(micros(span)));
        Box::pin(tokio::time::sleep(span))
    }

    fn seed(&self) -> [u8; 32] {
        self.seed
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.spawn_gated(task, |state| state.driver_stopped);
    }

    fn dial(&self, endpoint: &Endpoint) -> BoxFuture<'static, io::Result<Vec<Dial>>> {
        let node = number_in(&endpoint.label());
        let (sim, client) = (self.sim.clone(), self.id);
        let dial: Dial = Box::pin(async move {
            let delay = sim.world().connect_delay(client, node);
            sleep(delay).await;
            Ok(Wire { stream: Box::new(network::connect(&sim, client, node)?), peer: None })
        });
        Box::pin(std::future::ready(Ok(vec![dial])))
    }
}

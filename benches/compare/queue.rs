//! What a long queue costs a node, and whether it keeps its order.

use crate::Scale;
use crate::fleet::{self, Bystanders, Losses};
use crate::puppets::{self, Puppet};
use crate::report::Bound::AtMost;
use crate::report::Row;
use harness::{Node, Spec};
use redfence::Client;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Value};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

const NAME: &str = "order:hot";
const BETWEEN_ARRIVALS: Duration = Duration::from_micros(400);
/// Tickets come from each client's estimate of the node's clock, so near arrivals may swap.
const SAME_ARRIVAL: Duration = Duration::from_millis(100);
const LOGGED_COMMANDS: &str = "200000";
const LONGEST_REPLY: Duration = Duration::from_secs(10);

/// A connection that is made before the load, since a swamped node may accept no other.
struct Admin(MultiplexedConnection);

impl Admin {
    async fn connect(node: &Node) -> Self {
        let client = redis::Client::open(node.url()).unwrap();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        Self(client.get_multiplexed_async_connection_with_config(&config).await.unwrap())
    }

    async fn log_commands(&self, on: bool, limit: Instant) {
        let mut command = redis::cmd("CONFIG");
        command.arg("SET").arg("slowlog-log-slower-than").arg(if on { 0 } else { -1 });
        if let Ok(reply) = timeout_at(limit, command.exec_async(&mut self.0.clone())).await {
            reply.unwrap();
        }
    }

    /// Empties the log, and returns the microseconds and the words of its scripts that name the lock.
    /// There are none if the node does not answer, which makes a figure of NaN.
    async fn scripts(&mut self) -> Vec<(u64, Vec<Vec<u8>>)> {
        let mut commands = redis::pipe();
        commands
            .cmd("SLOWLOG")
            .arg("GET")
            .arg(LOGGED_COMMANDS)
            .cmd("SLOWLOG")
            .arg("RESET")
            .ignore();
        let reply = timeout(LONGEST_REPLY, commands.query_async(&mut self.0)).await;
        let (log,): (Vec<Vec<Value>>,) = reply.map(Result::unwrap).unwrap_or_default();
        let script = |entry: Vec<Value>| {
            let words = Vec::<Vec<u8>>::from_redis_value_ref(&entry[3]).unwrap();
            let is_script = words[0].to_ascii_uppercase().starts_with(b"EVAL");
            (is_script && words.iter().any(|word| word.ends_with(NAME.as_bytes())))
                .then(|| (u64::from_redis_value_ref(&entry[2]).unwrap(), words))
        };
        log.into_iter().filter_map(script).collect()
    }
}

#[derive(Clone, Copy)]
enum Crowd {
    Puppets,
    Clients,
}

enum Waiter {
    Puppet(Puppet),
    Client(Client),
}

impl Waiter {
    async fn hold(&self, work: impl FnOnce()) {
        match self {
            Self::Puppet(puppet) => {
                puppet.lock().await;
                work();
                puppet.release().await;
            }
            Self::Client(client) => {
                let guard = client.mutex(NAME).lock().await.unwrap();
                work();
                guard.release().await.ok();
            }
        }
    }
}

struct Queue {
    /// When each waiter arrived, in the order in which they were first served.
    served: Mutex<Vec<Instant>>,
    grants: watch::Sender<usize>,
    /// The node's work is sampled for this many grants. Until then those served join again.
    sample: usize,
    limit: Instant,
}

impl Queue {
    async fn wait(self: Arc<Self>, waiter: Waiter) {
        let mut arrived = Some(Instant::now());
        while arrived.is_some() || *self.grants.borrow() < self.sample {
            let work = || {
                self.served.lock().unwrap().extend(arrived.take());
                self.grants.send_modify(|grants| *grants += 1);
            };
            if timeout_at(self.limit, waiter.hold(work)).await.is_err() {
                return;
            }
        }
    }

    /// How many were served before anybody who came clearly later.
    fn served_in_order(&self) -> usize {
        let mut latest = None;
        let in_order = |arrived: &&Instant| {
            latest = latest.max(Some(**arrived));
            latest <= Some(**arrived + SAME_ARRIVAL)
        };
        self.served.lock().unwrap().iter().filter(in_order).count()
    }
}

/// The mean time of the logged scripts; the clients' probes would dilute `INFO commandstats`.
/// The slowest hundredth is left out, as it was likely preempted.
fn time_per_script(scripts: Vec<(u64, Vec<Vec<u8>>)>) -> f64 {
    let mut times: Vec<_> = scripts.into_iter().map(|(time, _)| time).collect();
    times.sort_unstable();
    times.truncate(times.len() - times.len() / 100);
    times.iter().sum::<u64>() as f64 / times.len() as f64
}

/// Lines up `size` waiters on a node of their own, and serves them. Returns the node's time for
/// one script, and how many were not served in order.
async fn serve(crowd: Crowd, size: usize, scale: Scale, losses: &mut Losses) -> (f64, usize) {
    let most_clients = (size + 1000).to_string();
    let settings = ["--maxclients", &most_clients, "--slowlog-max-len", LOGGED_COMMANDS];
    let node = Node::start(Spec::new().args(settings).args(["--slowlog-log-slower-than", "-1"]));
    let (mut admin, urls) = (Admin::connect(&node).await, [node.url()]);
    let gatekeeper = fleet::register(&urls, 1).await.remove(0);
    admin.log_commands(true, Instant::now() + LONGEST_REPLY).await;
    let gate = gatekeeper.mutex(NAME).lock().await.unwrap();
    admin.log_commands(false, Instant::now() + LONGEST_REPLY).await;
    let (_, take) = admin.scripts().await.pop().unwrap();
    let (clients, crowd): (_, Vec<_>) = match crowd {
        Crowd::Puppets => {
            let puppets = puppets::connect(&urls[0], take, size).await;
            (vec![gatekeeper], puppets.into_iter().map(Waiter::Puppet).collect())
        }
        Crowd::Clients => {
            let clients = fleet::register(&urls, size).await;
            (clients.clone(), clients.into_iter().map(Waiter::Client).collect())
        }
    };
    let bystanders = Bystanders::take(&urls, &clients[0], 100).await;

    let queue = Arc::new(Queue {
        served: Mutex::default(),
        grants: watch::Sender::new(0),
        sample: 5 * scale.queues[0],
        limit: Instant::now() + Duration::from_secs(30),
    });
    let (began, mut waiters) = (Instant::now(), Vec::new());
    for (place, waiter) in (0..).zip(crowd) {
        sleep_until(began + BETWEEN_ARRIVALS * place).await;
        waiters.push(tokio::spawn(queue.clone().wait(waiter)));
    }
    sleep(scale.turn * 2).await;
    admin.log_commands(true, queue.limit).await;
    drop(gate);
    let mut grants = queue.grants.subscribe();
    timeout_at(queue.limit, grants.wait_for(|grants| *grants >= queue.sample)).await.ok();
    admin.log_commands(false, queue.limit + LONGEST_REPLY).await;
    for waiter in waiters {
        waiter.await.unwrap();
    }
    bystanders.count_into(losses).await;
    fleet::shut_down(clients).await;
    (time_per_script(admin.scripts().await), size - queue.served_in_order())
}

pub async fn queue(scale: Scale) -> Vec<Row> {
    let ([few, many], mut rows) = (scale.queues, Vec::new());
    for crowd in [Crowd::Puppets, Crowd::Clients] {
        let mut losses = Losses::default();
        let (short, _) = serve(crowd, few, scale, &mut Losses::default()).await;
        let (long, wronged) = serve(crowd, many, scale, &mut losses).await;
        let who = match crowd {
            Crowd::Puppets => "waiters that call the script",
            Crowd::Clients => "waiting clients",
        };
        let (what, peer) = (format!("{many} {who}"), format!("{few} of them"));
        let time =
            Row::ratio(&format!("{what}: a node's time per script"), "us", long, &peer, short);
        let wronged = Row::alone(&format!("{what}: overtaken or not served"), "", wronged as f64);
        rows.extend(match crowd {
            Crowd::Puppets => {
                [time.must(AtMost(2.0)), wronged.must(AtMost(0.0)), losses.row(&what)]
            }
            // Their probes and their own work fill two cores, so the outcome depends on the machine.
            Crowd::Clients => [time.aim(2.0), wronged.aim(0.0), losses.figure(&what).aim(0.0)],
        });
    }
    rows
}

//! Connections as TCP gives them: each keeps its own order, and two have none.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::clock::MS;
use super::plan::{Dice, Plan, Scene};
use super::world::{Sim, World};
use crate::testing::socket::{Peer, Socket};

const LATE: &str = "published answer that is late";
const REPEATED: &str = "published answer that is repeated";
const FROZEN: &str = "published answer whose waiter freezes";
pub(super) const FATES: [&str; 4] = ["published answer that is lost", LATE, REPEATED, FROZEN];

#[derive(Clone, Copy, Debug)]
pub(super) enum Way {
    ToNode,
    ToClient,
}

/// The path between one client and one address.
pub(super) struct Link {
    pub(super) latency: i64,
    /// Until when nothing gets through, each [`Way`].
    pub(super) cut: [i64; 2],
    /// The old server to which the address still leads for this client.
    detour: Option<usize>,
}

pub(super) struct Connection {
    pub(super) client: usize,
    pub(super) address: usize,
    /// The server at its other end.
    pub(super) node: usize,
    /// `None` once the client's end is closed. What it had sent may still arrive.
    pub(super) inbox: Option<UnboundedSender<Vec<u8>>>,
    /// Each [`Way`], whether everything is dropped without a word.
    pub(super) lost: [bool; 2],
    /// Set to hold back the next command this long, and to close the connection behind it.
    pub(super) strand: Option<i64>,
    /// The server has ended its login, and refuses all that it sends.
    logged_out: bool,
    first_refused: Option<i64>,
    last_arrival: [i64; 2],
}

struct Packet {
    connection: usize,
    way: Way,
    /// None of them stand for the end of the connection.
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Network {
    /// By client, then address.
    pub(super) links: Vec<Vec<Link>>,
    pub(super) connections: Vec<Connection>,
    /// By time of arrival, then order of sending.
    in_flight: BTreeMap<(i64, u64), Packet>,
    sent: u64,
    /// How often the password of the nodes has changed.
    rotations: u32,
    /// Whether the next client that asks for the password gets an error.
    vault_fails: bool,
    earlier_packet: Arc<Notify>,
    /// As in the plan, until the faults end.
    pub(super) garbling: u32,
}

impl Network {
    pub(super) fn new(garbling: u32) -> Self {
        Self { garbling, ..Self::default() }
    }

    pub(super) fn add_client(&mut self, plan: &Plan, dice: &mut Dice) {
        let link = |_| Link {
            latency: if dice.percent(40) { dice.span(plan.latency) } else { MS },
            // An `init` that is late at some nodes sees them at a different time than the rest.
            cut: [if plan.scene == Scene::Start && dice.percent(25) {
                dice.between(0, plan.node_timeout)
            } else {
                0
            }; 2],
            detour: None,
        };
        self.links.push((0..plan.nodes).map(link).collect());
    }

    pub(super) fn make_sound(&mut self, client: usize) {
        self.links[client].fill_with(|| Link { latency: MS, cut: [0; 2], detour: None });
    }

    /// The server of `address` is known as `old` from now on. Some clients stay with it, and
    /// of those some come back to it even when they dial anew.
    pub(super) fn detour(&mut self, address: usize, old: usize, dice: &mut Dice) {
        for (client, links) in self.links.iter_mut().enumerate() {
            let stays = dice.percent(60);
            links[address].detour = (stays && dice.percent(70)).then_some(old);
            for it in &mut self.connections {
                if (it.client, it.node) == (client, address) {
                    it.node = old;
                    it.inbox.take_if(|_| !stays);
                }
            }
        }
    }

    /// Closes a server's connections, with what was on its way to it.
    pub(super) fn cut_off(&mut self, node: usize) {
        for connection in self.connections.iter_mut().filter(|it| it.node == node) {
            (connection.lost[Way::ToNode as usize], connection.inbox) = (true, None);
        }
        for link in self.links.iter_mut().flatten() {
            link.detour.take_if(|it| *it == node);
        }
    }

    fn password(&self) -> String {
        format!("password-{}", self.rotations)
    }

    pub(super) fn ask_vault(&mut self) -> Option<String> {
        (!std::mem::take(&mut self.vault_fails)).then(|| self.password())
    }

    /// Changes the password, and ends every session: by closing it, or by refusing its commands.
    pub(super) fn rotate_password(&mut self, dice: &mut Dice) {
        (self.rotations, self.vault_fails) = (self.rotations + 1, dice.percent(50));
        for connection in self.open() {
            match dice.percent(50) {
                true => connection.inbox = None,
                false => connection.logged_out = true,
            }
        }
    }

    /// The error with which the node refuses these bytes for want of the right password.
    fn refusal(&self, connection: usize, bytes: &[u8]) -> Option<&'static str> {
        let login = bytes.strip_prefix(b"*2\r\n$4\r\nAUTH\r\n");
        if login.is_some_and(|it| !it.ends_with(format!("{}\r\n", self.password()).as_bytes())) {
            return Some("-WRONGPASS invalid username-password pair\r\n");
        }
        self.connections[connection].logged_out.then_some("-NOAUTH Authentication required.\r\n")
    }

    /// The connections that their clients believe open.
    pub(super) fn open(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.connections.iter_mut().filter(|connection| connection.inbox.is_some())
    }
}

pub(super) struct ClientEnd(Sim, usize);

impl Peer for ClientEnd {
    fn write(&mut self, bytes: &[u8]) {
        self.0.world().send(self.1, Way::ToNode, bytes.to_vec());
    }
}

impl Drop for ClientEnd {
    fn drop(&mut self) {
        self.0.world().close(self.1);
    }
}

pub(super) fn connect(sim: &Sim, client: usize, address: usize) -> io::Result<Socket<ClientEnd>> {
    let mut world = sim.world();
    let node = world.network.links[client][address].detour.unwrap_or(address);
    if world.now() < world.nodes[node].down_until {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let (inbox, incoming) = unbounded_channel();
    let connections = &mut world.network.connections;
    connections.push(Connection {
        client,
        address,
        node,
        inbox: Some(inbox),
        lost: [false; 2],
        strand: None,
        logged_out: false,
        first_refused: None,
        last_arrival: [0; 2],
    });
    Ok(Socket::new(ClientEnd(sim.clone(), connections.len() - 1), incoming))
}

/// Delivers packets for as long as the run lasts.
pub(super) async fn carry(sim: Sim) {
    let earlier_packet = sim.world().network.earlier_packet.clone();
    loop {
        let next = sim.world().deliver_due();
        match next {
            Some(at) => {
                drop(tokio::time::timeout_at(sim.time.instant(at), earlier_packet.notified()).await)
            }
            None => earlier_packet.notified().await,
        }
    }
}

impl World {
    /// A client that is refused must log in anew. Passwords change only once the faults have ended.
    fn refuse(&mut self, connection: usize, error: &str) {
        let now = self.now();
        let Connection { client, first_refused, .. } = &mut self.network.connections[connection];
        if now > *first_refused.get_or_insert(now) + super::progress::AT_ONCE {
            let detail = format!("c{client} still uses a connection whose login has ended");
            self.fail("the login rule", detail);
        }
        self.send(connection, Way::ToClient, error.into());
    }

    pub(super) fn connect_delay(&mut self, client: usize, node: usize) -> i64 {
        let [there, back] = self.network.links[client][node].cut;
        (there.max(back) - self.now()).max(0) + self.delay(client, node)
    }

    fn delay(&mut self, client: usize, node: usize) -> i64 {
        let stormy = self.plan.calm - self.now();
        // Never zero, so that a client which asks in a loop cannot keep time from passing.
        self.dice.between(0, self.network.links[client][node].latency).min(stormy).max(MS)
    }

    /// Closes the client's end, which the server learns after all that was sent before.
    pub(super) fn close(&mut self, id: usize) {
        self.network.connections[id].inbox = None;
        self.send(id, Way::ToNode, Vec::new());
    }

    /// Sends a wake-up or a grant. Redis would neither repeat one nor send it out of turn, but no
    /// promise may rest on that.
    pub(super) fn publish(&mut self, id: usize, message: Vec<u8>) {
        // A grant has spaces in it, and so does a leader's heartbeat.
        let is_grant = message.contains(&b' ') && message.windows(3).any(|it| it == b"rf:");
        self.tally.count(if is_grant { "path: published grant" } else { "path: wake-up" });
        if !self.dice.percent(self.network.garbling) {
            return self.send(id, Way::ToClient, message);
        }
        let (client, fate) = (self.network.connections[id].client, self.dice.pick(&FATES));
        // In a fleet it is short enough for a waiter to keep its turn.
        let longest = self.plan.max_ttl / if self.plan.is_fleet() { 4 } else { 1 } * 3 / 2;
        let delay = self.dice.span(longest);
        note!(self, "fault: a {fate} for c{client} ({} ms)", delay / MS);
        self.tally.count(&format!("path: {fate}"));
        if fate == FROZEN {
            let end = if self.plan.is_fleet() { i64::MAX } else { self.plan.calm };
            self.processes[client].0.state().stop((self.now() + delay).min(end));
        }
        if [FROZEN, REPEATED].contains(&fate) {
            self.send(id, Way::ToClient, message.clone());
        }
        if [LATE, REPEATED].contains(&fate) {
            self.later(delay, move |sim| sim.world().send(id, Way::ToClient, message));
        }
    }

    pub(super) fn send(&mut self, id: usize, way: Way, bytes: Vec<u8>) {
        let Connection { client, address, .. } = self.network.connections[id];
        let mut arrival = self.now() + self.delay(client, address);
        let connection = &mut self.network.connections[id];
        if let (Way::ToNode, Some(extra)) = (way, connection.strand) {
            arrival = arrival.max((arrival + extra).min(self.plan.calm));
            connection.inbox = None;
        }
        let last = &mut connection.last_arrival[way as usize];
        *last = arrival.max(*last);
        let (arrival, network) = (*last, &mut self.network);
        if network.in_flight.first_key_value().is_none_or(|(first, _)| arrival < first.0) {
            network.earlier_packet.notify_one();
        }
        network.sent += 1;
        network.in_flight.insert((arrival, network.sent), Packet { connection: id, way, bytes });
    }

    /// Returns when the next packet is due.
    fn deliver_due(&mut self) -> Option<i64> {
        let now = self.now();
        loop {
            let first = self.network.in_flight.first_entry()?;
            let (due, order) = *first.key();
            if due > now {
                return Some(due);
            }
            let packet = first.remove();
            let connection = &mut self.network.connections[packet.connection];
            let way = packet.way as usize;
            let mut held = self.network.links[connection.client][connection.address].cut[way];
            if let Way::ToNode = packet.way {
                held = held.max(self.nodes[connection.node].hung_until);
            }
            // Against `due`, not `now`, so that what was sent later cannot slip past.
            if held > due {
                self.network.in_flight.insert((held, order), packet);
            } else if !connection.lost[way] {
                match (packet.way, &connection.inbox) {
                    (Way::ToNode, _) if packet.bytes.is_empty() => {
                        self.nodes[connection.node].server.disconnect(packet.connection);
                    }
                    (Way::ToNode, _) => {
                        match self.network.refusal(packet.connection, &packet.bytes) {
                            Some(error) => self.refuse(packet.connection, error),
                            None => self.execute(packet.connection, &packet.bytes),
                        }
                    }
                    (Way::ToClient, Some(inbox)) if inbox.send(packet.bytes).is_ok() => {}
                    (Way::ToClient, _) => connection.inbox = None,
                }
            }
        }
    }
}

//! The nodes: they run commands, restart, forget and fail over.

use std::sync::Arc;

use super::Call;
use super::clock::{Clock, MS};
use super::network::{Connection, Way};
use super::stored::{self, HASH, Record, Standing};
use super::world::World;
use crate::testing::server::Server;
use crate::testing::server::resp::Reply;
use crate::testing::server::store::Store;

/// One server. The first of the world's are at the addresses of their numbers, and any others are
/// those that a failover has left behind.
pub(super) struct Node {
    pub(super) address: usize,
    pub(super) server: Server,
    pub(super) clock: Clock,
    /// The most that its clock has been ahead of true time.
    pub(super) highest_error: i64,
    pub(super) down_until: i64,
    pub(super) hung_until: i64,
    /// What it stored after its last command, with when each record was written.
    pub(super) standing: Arc<Standing>,
    pub(super) records: Vec<(Record, i64)>,
    pub(super) seated_at: i64,
    /// The incarnation that a loss of data has left it with, until another one serves.
    pub(super) forgotten: Option<String>,
}

/// A script call, and what it has left on its node.
struct Effect {
    /// The call and its reply, if they are kept.
    wire: Option<(Vec<Vec<u8>>, String)>,
    error: Option<String>,
    standing: Option<Standing>,
    records: Vec<Record>,
    stray_place: Option<String>,
    /// The owner ids in it, apart from those that it credits with watched time.
    named: Vec<String>,
}

impl Node {
    pub(super) fn new(address: usize, clock: Clock, hides_info: bool) -> Self {
        let mut server = Server::new(address as u64 + 1, Store::default());
        server.denies_info = hides_info;
        Self {
            address,
            server,
            clock,
            highest_error: clock.offset,
            down_until: 0,
            hung_until: 0,
            standing: Arc::default(),
            records: Vec::new(),
            seated_at: 0,
            forgotten: None,
        }
    }
}

/// A credit has the incarnation after the owner, and no other op does.
fn named_owners(words: &[&[u8]], incarnation: &str) -> Vec<String> {
    let is_named = |(at, word): &(usize, &&[u8])| {
        word.starts_with(b"rf:") && words.get(at + 1) != Some(&incarnation.as_bytes())
    };
    let named = words.iter().enumerate().filter(is_named);
    named.map(|(_, word)| String::from_utf8_lossy(word).into()).collect()
}

impl World {
    pub(super) fn execute(&mut self, connection: usize, bytes: &[u8]) {
        let Connection { client, node, .. } = self.network.connections[connection];
        let now = self.nodes[node].clock.read(self.now());
        let (keep, standing) = (self.options.wire, self.nodes[node].standing.clone());
        // A fleet has too many names to read them all after each call.
        let (is_fleet, mut effects, mut keys) = (self.plan.is_fleet(), Vec::new(), 0);
        let watch = |words: &[&[u8]], reply: &Reply, store: &Store| {
            if !words[0].starts_with(b"EVAL") {
                return;
            }
            keys += str::from_utf8(words[2]).unwrap().parse::<i64>().unwrap();
            let latest = effects.iter().rev().find_map(|it: &Effect| it.standing.as_ref());
            let latest = latest.unwrap_or(&standing);
            let copy = || words.iter().map(|word| word.to_vec()).collect();
            effects.push(Effect {
                wire: keep.then(|| (copy(), reply.to_string())),
                error: if let Reply::Error(text) = reply { Some(text.clone()) } else { None },
                named: if is_fleet { Vec::new() } else { named_owners(words, &latest.incarnation) },
                standing: latest.changed(store),
                records: if is_fleet { Vec::new() } else { stored::records(store) },
                stray_place: if is_fleet { None } else { stored::stray_place(store) },
            });
        };
        let output = self.nodes[node].server.receive_watched(connection, bytes, now, watch);
        if is_fleet {
            // Time moves in whole milliseconds, and the node may use up the one that has just ended.
            let free = self.nodes[node].hung_until.max(self.now() - MS);
            self.nodes[node].hung_until = free + keys * super::fleet::TIME_PER_KEY;
        }
        let mut is_delicate = false;
        for Effect { wire, error, standing, records, stray_place, named } in effects {
            self.tally.count("script calls");
            if let Some((words, reply)) = wire {
                let call = Call { node, now, words };
                note!(self, "    c{client} {call} => {reply}");
                self.calls.push(call);
            }
            if let Some(text) = error.filter(|text| !text.starts_with("NOSCRIPT")) {
                self.fail("script", format!("n{node} answered {text}"));
            }
            if let Some(place) = stray_place {
                self.break_rule("the place rule", format!("no record on n{node} has {place}"));
            }
            if let Some(standing) = standing {
                self.note_standing(client, node, standing);
                is_delicate = true;
            }
            is_delicate |= self.note_records(node, records, &named);
        }
        for (to, bytes) in output {
            match bytes.starts_with(b">3\r\n$7\r\nmessage") {
                true => self.publish(to, bytes),
                false => self.send(to, Way::ToClient, bytes),
            }
        }
        if is_delicate && self.dice.percent(self.plan.ambush) {
            self.ambush(client, self.nodes[node].address);
        }
    }

    /// Restarts with `store`, or else with all its data, after `down`.
    pub(super) fn restart(&mut self, id: usize, store: Option<Store>, down: i64) {
        let data =
            store.as_ref().map_or("its", |store| if store.keys.is_empty() { "no" } else { "old" });
        note!(self, "fault: n{id} restarts in {} ms with {data} data", down / MS);
        let (now, run_id, loses) = (self.now(), 100 + self.step(), store.is_some());
        let node = &mut self.nodes[id];
        let store = store.unwrap_or_else(|| std::mem::take(&mut node.server.store));
        let denies_info = node.server.denies_info;
        node.server = Server::new(run_id, store);
        node.server.denies_info = denies_info;
        (node.down_until, node.hung_until) = ((now + down).min(self.plan.calm), 0);
        self.network.cut_off(id);
        self.facts.restarts += 1;
        if loses {
            self.has_forgotten(id);
        }
    }

    /// It gets `store` back from a former replica and is promoted, under the same `run_id`. Its
    /// connections close, since a client that stays connected is not promised to notice at once.
    pub(super) fn fail_back(&mut self, id: usize, store: Store, down: i64) {
        let run_id = self.nodes[id].server.run_id;
        self.restart(id, Some(store), down);
        note!(self, "n{id} was in fact a replica, and keeps its run_id");
        let server = &mut self.nodes[id].server;
        server.promotion = std::mem::replace(&mut server.run_id, run_id);
    }

    /// A replica with `store` takes the address over. For `span` the old server runs on, and some
    /// clients go on reaching that one.
    pub(super) fn fail_over(&mut self, id: usize, store: Store, span: i64) {
        let (old, clock) = (self.nodes.len(), self.plan.node_clock(&mut self.dice));
        note!(
            self,
            "fault: n{id} fails over, and its old server runs as n{old} for {} ms",
            span / MS
        );
        let mut heir = Node::new(id, clock, self.nodes[id].server.denies_info);
        // The replica's keys expire by the old server's clock.
        let Node { clock, highest_error, .. } = self.nodes[id];
        heir.highest_error = heir.highest_error.max(highest_error).max(clock.error(self.now()));
        let denies_info = heir.server.denies_info;
        heir.server = Server::new(100 + self.step(), store);
        heir.server.denies_info = denies_info;
        let former = std::mem::replace(&mut self.nodes[id], heir);
        let incarnation = former.standing.incarnation.clone();
        self.nodes.push(former);
        self.network.detour(id, old, &mut self.dice);
        self.facts.restarts += 1;
        self.facts.old_servers.push(id);
        self.has_forgotten(id);
        self.later(span, move |sim| {
            let world = &mut *sim.world();
            note!(world, "n{old} stops for good");
            world.network.cut_off(old);
            world.facts.old_servers.retain(|it| *it != id);
            // It may have won the seat back, and then takes the latest data with it.
            if world.nodes[old].standing.incarnation != incarnation {
                world.nodes[id].forgotten = Some(world.nodes[id].standing.incarnation.clone());
            }
        });
    }

    /// Loses all keys, or only the hash, under open connections.
    pub(super) fn flush(&mut self, id: usize, only_the_hash: bool) {
        note!(self, "fault: n{id} loses {}", if only_the_hash { "its hash" } else { "all keys" });
        self.nodes[id].server.store.keys.retain(|key, _| only_the_hash && key != HASH);
        self.facts.restarts += 1;
        self.has_forgotten(id);
    }

    /// As `volatile-lru` does: any key with an expiry may go.
    pub(super) fn evict_keys(&mut self, id: usize) {
        let chance = self.dice.pick(&[50, 100]);
        note!(self, "fault: n{id} evicts {chance}% of the keys that expire");
        let keys = &mut self.nodes[id].server.store.keys;
        keys.retain(|_, entry| entry.expires.is_none() || !self.dice.percent(chance));
    }

    fn has_forgotten(&mut self, id: usize) {
        let (now, node) = (self.now(), &mut self.nodes[id]);
        let store = &node.server.store;
        node.standing = Standing::default().changed(store).unwrap_or_default().into();
        node.records = stored::records(store).into_iter().map(|it| (it, i64::MIN)).collect();
        node.forgotten = Some(node.standing.incarnation.clone());
        self.facts.losses += 1;
        if self.options.wire && store.keys.is_empty() {
            let words = [&b"DEL"[..], HASH, b"x", b"y"].map(Vec::from).into();
            self.calls.push(Call { node: id, now: node.clock.read(now), words });
        }
        if self.plan.members.nodes().all(|id| self.nodes[id].standing.set.is_none()) {
            self.tally.count("path: all nodes wiped");
        }
    }

    /// Steps a node's clock to this `error`, and has it gain `ppm` from now on.
    pub(super) fn set_node_clock(&mut self, id: usize, error: i64, ppm: i64) {
        let now = self.now();
        let Node { clock, highest_error, .. } = &mut self.nodes[id];
        let step = error - clock.error(now);
        *highest_error = error.max(clock.error(now)).max(*highest_error);
        clock.offset += step;
        clock.set_rate(now, ppm);
        note!(self, "n{id}'s clock steps by {} ms, and gains {ppm} ppm", step / MS);
    }
}

//! The nodes: they run commands, restart, forget and keep bad time.

use super::Call;
use super::clock::{Clock, MS, START};
use super::lists::ByList;
use super::network::{Connection, Way};
use super::promises::Wipe;
use super::stored::{Marker, Shown, View};
use super::world::World;
use crate::testing::server::Server;
use crate::testing::server::resp::Reply;
use crate::testing::server::store::Store;

pub(super) struct Node {
    pub(super) server: Server,
    pub(super) clock: Clock,
    pub(super) highest_offset: i64,
    pub(super) down_until: i64,
    pub(super) hung_until: i64,
    /// When it last started or was flushed.
    pub(super) born: i64,
    /// Whether, since then, all nodes of a list with it were blank or new at one moment.
    pub(super) saw_all_new: bool,
    pub(super) founded: bool,
    /// The step of that loss, or 0 on its first start.
    pub(super) reborn: u64,
    /// When it was founded or got its floor, since then.
    pub(super) serves_since: Option<i64>,
    /// What it stored after its last command.
    pub(super) view: View,
    /// Until when, in true time, it has each list among the views.
    pub(super) registered: ByList<i64>,
    /// The step at which it got its present challenge, or 0 if that came with old data.
    pub(super) challenged: u64,
}

impl Node {
    pub(super) fn new(id: usize, clock: Clock) -> Self {
        Self {
            server: Server::new(id as u64 + 1, Store::default()),
            clock,
            highest_offset: clock.offset,
            down_until: 0,
            hung_until: 0,
            born: 0,
            saw_all_new: true,
            founded: false,
            reborn: 0,
            serves_since: None,
            view: View::default(),
            registered: ByList::default(),
            challenged: 0,
        }
    }
}

impl World {
    pub(super) fn execute(&mut self, connection: usize, bytes: &[u8]) {
        let Connection { client, node, ref inbox, .. } = self.network.connections[connection];
        let orphaned = inbox.is_none();
        let now = self.nodes[node].clock.read(self.now());
        let (keep, mut scripts, mut keys) = (self.options.wire, Vec::new(), 0);
        let (lists, mut shown) = (&self.plan.lists, Vec::new());
        let output = self.nodes[node].server.receive_watched(
            connection,
            bytes,
            now,
            |words, reply, store| {
                if words[0].starts_with(b"EVAL") {
                    keys += str::from_utf8(words[2]).unwrap().parse::<i64>().unwrap();
                    // The handshake's call, which only asks for the script, has no ops.
                    let has_ops = words.len() > 5;
                    let words = if keep {
                        words.iter().map(|word| word.to_vec()).collect()
                    } else {
                        Vec::new()
                    };
                    let error =
                        if let Reply::Error(text) = reply { Some(text.clone()) } else { None };
                    let error = error.filter(|text| has_ops || !text.starts_with("NOSCRIPT"));
                    let (text, probe) = (keep.then(|| reply.to_string()), Shown::of(reply, lists));
                    scripts.push((words, text, error, probe, View::of(store)));
                }
            },
        );
        if self.plan.fleet {
            // Time moves in whole milliseconds, and the node may use up the one that has just ended.
            let free = self.nodes[node].hung_until.max(self.now() - MS);
            self.nodes[node].hung_until = free + keys * super::fleet::TIME_PER_KEY;
        }
        let mut granted = false;
        for (words, reply, error, probe, view) in scripts {
            if let Some(probe) = probe {
                if probe.registers {
                    self.check_seal_rule(client, node, &view.seal);
                }
                let (now, node) = (self.now(), &mut self.nodes[node]);
                let end = |left| now + node.clock.true_span(left);
                node.registered = probe.left.map(|left| left.map_or(0, end));
                shown.push(probe);
            }
            self.tally.count("script calls");
            if let Some(reply) = reply {
                let call = Call { node, now, words };
                note!(self, "    c{client} {call} => {reply}");
                self.calls.push(call);
            }
            match error {
                Some(text) if text.starts_with("NOSCRIPT") => {
                    self.tally.count("path: script unknown to a node")
                }
                Some(text) if text.starts_with("ERR") => {
                    self.fail("script", format!("n{node} answered {text}"))
                }
                _ => {}
            }
            let grants = self.observe(client, node, view);
            if grants && orphaned {
                self.tally.count("path: grant after its connection died");
            }
            granted |= grants;
        }
        for (to, bytes) in output {
            if bytes.starts_with(b">3\r\n$7\r\nmessage") {
                self.tally.count("path: wake-up");
            }
            if self.network.connections[to].inbox.is_some() {
                let shown = if to == connection { std::mem::take(&mut shown) } else { Vec::new() };
                self.send(to, Way::ToClient, bytes, shown);
            }
        }
        if granted && self.dice.percent(self.plan.ambush) {
            self.ambush(client, node);
        }
    }

    /// Restarts with `store`, or else with all its data, after `down`.
    pub(super) fn restart(&mut self, id: usize, store: Option<Store>, down: i64) {
        let (now, run_id) = (self.now(), 100 + self.step());
        let data =
            store.as_ref().map_or("its", |store| if store.keys.is_empty() { "no" } else { "old" });
        note!(self, "fault: n{id} restarts in {} ms with {data} data", down / MS);
        self.facts.data_lost |= store.is_some();
        let node = &mut self.nodes[id];
        node.server =
            Server::new(run_id, store.unwrap_or_else(|| std::mem::take(&mut node.server.store)));
        (node.down_until, node.hung_until) = ((now + down).min(self.plan.calm), 0);
        for connection in
            self.network.connections.iter_mut().filter(|connection| connection.node == id)
        {
            connection.lost[Way::ToNode as usize] = true;
            connection.inbox = None;
        }
        self.reborn(id);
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

    pub(super) fn flush(&mut self, id: usize) {
        note!(self, "fault: n{id} is flushed");
        self.facts.data_lost = true;
        self.nodes[id].server.store.keys.clear();
        self.reborn(id);
    }

    fn reborn(&mut self, id: usize) {
        let (now, step) = (self.now(), self.step());
        let node = &mut self.nodes[id];
        (node.born, node.saw_all_new, node.founded) = (now, false, false);
        (node.reborn, node.serves_since, node.challenged) = (step, None, 0);
        node.view = View::of(&node.server.store);
        if self.options.wire && node.server.store.keys.is_empty() {
            let words = ["DEL", "redfence:node", "redfence:views", "x", "y"].map(Vec::from).into();
            self.calls.push(Call { node: id, now: node.clock.read(now), words });
        }
        for list in self.plan.clone().lists.iter().filter(|list| list.has(id)) {
            let is_new =
                |id: usize| matches!(self.nodes[id].view.marker, Marker::Blank | Marker::New);
            if !list.nodes().all(is_new) {
                continue;
            }
            list.nodes().for_each(|id| self.nodes[id].saw_all_new = true);
            let lowest_clock =
                self.nodes.iter().map(|node| node.clock.read(now)).min().unwrap_or(START);
            self.facts.wipes.push(Wipe { step, at: now, lowest_clock, refounded: false });
        }
    }

    pub(super) fn set_node_clock(&mut self, id: usize, offset: i64) {
        self.set_clock(id, offset);
        self.facts.clock_jumped = true;
    }

    /// For a node that is about to restart with other data, so that no key or quarantine sees a jump.
    pub(super) fn set_boot_clock(&mut self, id: usize, offset: i64) {
        self.set_clock(id, offset);
        self.nodes[id].highest_offset = offset;
    }

    fn set_clock(&mut self, id: usize, offset: i64) {
        self.look_at_clocks();
        note!(
            self,
            "fault: n{id}'s clock jumps by {} ms",
            (offset - self.nodes[id].clock.offset) / MS
        );
        let now = self.now();
        let node = &mut self.nodes[id];
        (node.clock.offset, node.highest_offset) = (offset, offset.max(node.highest_offset));
        // P2 asks whether the clocks have passed the last token by the founding, not by the wipe.
        let reading = node.clock.read(now);
        for wipe in self.facts.wipes.iter_mut().filter(|wipe| !wipe.refounded) {
            wipe.lowest_clock = wipe.lowest_clock.min(reading);
        }
        self.look_at_clocks();
    }

    /// Between jumps a clock's error is linear, so it is enough to look at both ends.
    pub(super) fn look_at_clocks(&mut self) {
        let now = self.now();
        self.facts.clock_strayed |=
            self.nodes.iter().any(|node| node.clock.error(now).abs() > self.plan.max_ttl / 4);
    }
}

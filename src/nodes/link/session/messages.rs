//! A session's subscriptions, and the messages that come of them.

use super::state::{Kind, Session};
use crate::proto::Moment;
use crate::resp;
use crate::script::messages::{self, LateGrant, Message};
use redis::Value;

impl Session<'_, '_> {
    /// Subscribes to the elections that have gained an observer, and unsubscribes from those that
    /// have none left. If the ACL denies `UNSUBSCRIBE`, the subscription lasts as long as the
    /// connection.
    pub(super) fn send_subscriptions(&mut self, afresh: bool, now: Moment) {
        if !self.subscribed {
            return;
        }
        for (name, is_wanted) in self.nodes.channels.changes(self.queue.index, afresh) {
            let channel = self.nodes.namespace.leader_channel(self.endpoint.db, &name);
            let (command, kind) = match is_wanted {
                true => ("SUBSCRIBE", Kind::Listen(name)),
                false => ("UNSUBSCRIBE", Kind::Unheeded),
            };
            resp::command(&mut self.connection.out, &[command, &channel]);
            self.await_reply(kind, now);
        }
    }

    pub(super) fn receive_message(&mut self, message: &[Value]) {
        match messages::read(&self.nodes.namespace, self.endpoint.db, message) {
            Some(Message::Heartbeat(name, heartbeat)) => self.nodes.channels.tell(&name, heartbeat),
            Some(Message::Late(owner, grant)) => self.receive_late_answer(owner, grant),
            None => {}
        }
    }

    /// A published grant is a vote like any other, so it counts only if it names the incarnation
    /// and revision that the client knows. Otherwise it merely wakes the waiter, whose failed
    /// attempt then releases it.
    fn receive_late_answer(&mut self, owner: u128, grant: Option<LateGrant>) {
        let (node, Some((ownership, round))) = (self.queue.index, self.nodes.late.find(owner))
        else {
            return;
        };
        let vote = grant.zip(self.reading.as_ref()).and_then(|(grant, reading)| {
            let is_known =
                (grant.incarnation, grant.revision) == (reading.incarnation, reading.revision);
            grant.answer(ownership.spec.mode).zip(reading.voter()).filter(|_| is_known)
        });
        if let Some((answer, voter)) = vote.filter(|_| !ownership.is_closed()) {
            ownership.set_granted(node);
            let repair = round.answer(node, answer, Some((voter, &self.nodes.table.electorate())));
            repair.into_iter().for_each(|repair| self.queue.submit(repair, None));
        }
        round.wake(1 << node);
    }
}

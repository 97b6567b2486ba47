//! The errors of an attempt that had no quorum, which name each node's cause.

use crate::error::{Error, ErrorKind, NodeCause, NodeCauseKind};
use crate::nodes::{NodeInfo, Nodes, ViewReport};
use crate::proto::quorum::blocks_quorum;
use crate::proto::winning::{set_of, size};
use crate::script::{Answer, LockSpec};
use std::time::Duration;

pub(super) fn closed(spec: &LockSpec) -> Error {
    Error::new(ErrorKind::Shutdown, format!("the client is stopping, so it did not take {spec}"))
}

pub(super) fn too_late(spec: &LockSpec, took: Duration) -> Error {
    let message = format!(
        "no quorum for {spec} in time: the nodes took {took:?}, which used up the lease; \
         use a longer lease, or look for slow nodes"
    );
    Error::new(ErrorKind::Unavailable, message)
}

pub(super) fn overloaded(spec: &LockSpec) -> Error {
    let message = format!(
        "the nodes were not asked for {spec} in time, as they are behind with this client's other \
         attempts; ask for fewer locks at once, or wait longer"
    );
    Error::new(ErrorKind::Unavailable, message)
}

/// For nodes that were not asked, since the client already knows that too few of them serve.
pub(super) fn not_ready(nodes: &Nodes, spec: &LockSpec) -> Error {
    let expected: Vec<_> =
        nodes.table.read(|infos| infos.iter().map(NodeInfo::expected_answer).collect());
    no_quorum(nodes, spec, &expected)
}

pub(super) fn no_quorum(nodes: &Nodes, spec: &LockSpec, answers: &[Answer]) -> Error {
    let now = nodes.now();
    let cause = |(info, answer): (&NodeInfo, &Answer)| match answer {
        Answer::Failed(error) => Some(error.cause(&info.label, now)),
        Answer::Pending => {
            Some(NodeCause::new(&info.label, NodeCauseKind::NoAnswer, "has not answered yet"))
        }
        Answer::Free | Answer::Other => {
            Some(NodeCause::new(&info.label, NodeCauseKind::NotHeld, "does not have the lock"))
        }
        _ => None,
    };
    let data: Vec<_> =
        nodes.table.read(|infos| infos.iter().zip(answers).filter_map(cause).collect());
    let incurable = |it: &&Answer| matches!(it, Answer::Failed(error) if error.is_misconfigured());
    let (count, needed) = (answers.len(), nodes.quorum());
    let causes: Vec<_> = data.iter().map(NodeCause::to_string).collect();
    let (heard, causes) = (count - causes.len(), causes.join("; "));
    if nodes.table.has_twins() || blocks_quorum(answers.iter().filter(incurable).count(), count) {
        let message = format!("the nodes are misconfigured: {causes}");
        return Error::new(ErrorKind::Misconfigured, message).with_node_causes(data);
    }
    let can_vote = |it: &Answer| !matches!(it, Answer::Failed(_) | Answer::Free | Answer::Other);
    let usable = set_of(answers.iter().map(can_vote));
    if let Some(view) = nodes.unmet_view(usable).filter(|_| size(usable) >= needed)
        && let Some(error) = disagreement(nodes, spec, &view, &causes)
    {
        return error.with_node_causes(data);
    }
    let awaits_all = nodes.config.require_agreement && !nodes.agreement.is_introduced();
    let message = match causes.is_empty() {
        true => format!("no quorum for {spec} in time, though all nodes serve"),
        false if awaits_all && heard >= needed => format!(
            "agreement is required for {spec}, and a client with another list could be locking on \
             the nodes that this one has not heard from ({causes}); bring those back, or turn off \
             require_agreement if all clients have the same nodes"
        ),
        false => format!(
            "no quorum for {spec}: {heard} of {count} nodes can vote, {needed} needed ({causes})"
        ),
    };
    Error::new(ErrorKind::Unavailable, message).with_node_causes(data)
}

/// For a majority that is no winning set, if `view` is the reason.
fn disagreement(nodes: &Nodes, spec: &LockSpec, view: &ViewReport, causes: &str) -> Option<Error> {
    let difference = view.difference.as_ref()?;
    let other = format!("another client has the nodes {}: it {difference}", view.nodes.join(", "));
    if view.can_be_met && !causes.is_empty() {
        let message = format!(
            "no quorum for {spec}, as {other}, and could lock without the nodes that can vote here \
             ({causes}); bring those back, or give all clients the same nodes"
        );
        return Some(Error::new(ErrorKind::Unavailable, message));
    }
    let message = format!(
        "agreement is required for {spec}, and {other}, so it can lock without any of this \
         client's nodes; correct one of the lists, and see `redfence status` for who has that one"
    );
    let is_incurable = nodes.config.require_agreement && !view.can_be_met;
    // Two ids at one address may yet turn out to be a restart that one side has missed.
    let may_pass = view.extra.iter().any(|address| view.missing.contains(address));
    let kind = if may_pass { ErrorKind::Unavailable } else { ErrorKind::Misconfigured };
    is_incurable.then(|| Error::new(kind, message))
}

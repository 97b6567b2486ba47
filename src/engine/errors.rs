//! The errors of an attempt that had no quorum, which name each node's cause.

use crate::error::{Error, ErrorKind, NodeCause, NodeCauseKind};
use crate::nodes::{NodeInfo, Nodes};
use crate::resp::NodeError;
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

fn expected(nodes: &Nodes) -> Vec<Answer> {
    nodes.table.read(|infos| infos.iter().map(NodeInfo::expected_answer).collect())
}

/// For nodes that were not asked, since the client already knows that it would be in vain.
pub(super) fn not_ready(nodes: &Nodes, spec: &LockSpec) -> Error {
    refusal(nodes, !spec.is_reserved()).unwrap_or_else(|| no_quorum(nodes, spec, &expected(nodes)))
}

/// The error to give if the client's list of nodes is unusable. With `locks` it also covers a list
/// that is good enough for queries, but not for taking locks.
pub(super) fn refusal(nodes: &Nodes, locks: bool) -> Option<Error> {
    let problem = nodes.table.refusal(locks)?;
    let causes = causes(nodes, &expected(nodes));
    let details = if causes.is_empty() { String::new() } else { format!(" ({})", list(&causes)) };
    let message = format!("the nodes are misconfigured: {problem}{details}");
    Some(Error::new(ErrorKind::Misconfigured, message).with_node_causes(causes))
}

/// Whether a `reconfigure` has added the node since it failed with `error`. Counted against the new
/// quorum, that failure would make a sound list look misconfigured.
fn has_joined_since(info: &NodeInfo, error: &NodeError) -> bool {
    *error == NodeError::no_member()
        && !matches!(info.expected_answer(), Answer::Failed(now) if now == *error)
}

pub(super) fn causes(nodes: &Nodes, answers: &[Answer]) -> Vec<NodeCause> {
    let cause = |(info, answer): (&NodeInfo, &Answer)| match answer {
        Answer::Failed(error) if has_joined_since(info, error) => {
            Some(NodeCause::new(&info.label, NodeCauseKind::Failing, "was not a member yet"))
        }
        Answer::Failed(error) => Some(error.cause(&info.label, nodes.now())),
        Answer::Pending => {
            Some(NodeCause::new(&info.label, NodeCauseKind::NoAnswer, "has not answered yet"))
        }
        Answer::Free | Answer::Other => {
            Some(NodeCause::new(&info.label, NodeCauseKind::NotHeld, "does not have the lock"))
        }
        _ => None,
    };
    nodes.table.read(|infos| infos.iter().zip(answers).filter_map(cause).collect())
}

/// The causes on one line. A long cause that is the same as the previous node's becomes "likewise".
pub(super) fn list(causes: &[NodeCause]) -> String {
    const LONG: usize = 80;
    let texts: Vec<_> = causes.iter().map(NodeCause::to_string).collect();
    let gist = |at: usize| {
        let text = texts.get(at)?.strip_prefix(causes.get(at)?.address())?;
        text.split(", for another ").next().filter(|text| text.len() > LONG)
    };
    let shown = texts.iter().zip(causes).enumerate().map(|(at, (text, cause))| {
        match at > 0 && gist(at).is_some() && gist(at) == gist(at - 1) {
            true => format!("{} likewise", cause.address()),
            false => text.clone(),
        }
    });
    shown.collect::<Vec<_>>().join("; ")
}

pub(super) fn no_quorum(nodes: &Nodes, spec: &LockSpec, answers: &[Answer]) -> Error {
    if let Some(error) = refusal(nodes, false) {
        return error;
    }
    let data = causes(nodes, answers);
    let incurable = data.iter().filter(|it| it.kind() == NodeCauseKind::Misconfigured).count();
    let (quorum, heard, causes) = (nodes.table.quorum(), answers.len() - data.len(), list(&data));
    let (count, needed) = (quorum.members(), quorum.needed());
    let (kind, message) = match incurable {
        1.. if answers.len() - incurable < needed => {
            (ErrorKind::Misconfigured, format!("the nodes are misconfigured: {causes}"))
        }
        _ if causes.is_empty() => (
            ErrorKind::Unavailable,
            format!("no quorum for {spec} in time, though all nodes serve"),
        ),
        _ => (
            ErrorKind::Unavailable,
            format!(
                "no quorum for {spec}: {heard} of {count} nodes can vote, {needed} needed ({causes})"
            ),
        ),
    };
    Error::new(kind, message).with_node_causes(data)
}

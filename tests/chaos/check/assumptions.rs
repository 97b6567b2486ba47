//! When the recorded faults went beyond what a promise assumes. Nothing excuses two holders.

use std::collections::BTreeSet;

use crate::history::{Attempt, Fault, History, Kind, Time};

/// How long a client may take to connect again after a fault has ended.
const RECONNECT: Time = 1.0;
/// From the end of a node's quarantine until it has its floor.
const FLOOR_GRACE: Time = 0.5;

/// Tokens rise whatever the clocks do, unless a majority is without its data at one moment between
/// the two grants. Then they rest on the clocks, which must be within a quarter of `max_ttl` of true time.
pub fn of_tokens(history: &History, from: Time, to: Time) -> Option<&'static str> {
    let forgets = |fault: &Fault| {
        matches!(fault.kind, Kind::WipeNode | Kind::DemoteNode | Kind::EvictAny)
            && (fault.from <= to && fault.until >= from)
    };
    let leaves_a_minority = |fault: &Fault| {
        nodes_hit(history, fault.from, fault.from, forgets).len() > history.nodes / 2
    };
    // A clock that was ahead took the tokens with it, until true time catches up.
    let strays = |fault: &Fault| {
        (fault.kind.moves_a_clock() && farthest(fault) > history.max_ttl / 4.0)
            && (fault.from <= to && fault.until + farthest(fault) + history.max_ttl >= from)
    };
    (history.faults.iter().any(|fault| forgets(fault) && leaves_a_minority(fault))
        && history.faults.iter().any(strays))
    .then_some("a majority lost its data at once, and a clock had strayed by over max_ttl / 4")
}

/// How far the fault takes a clock from true time.
fn farthest(fault: &Fault) -> Time {
    match fault.kind {
        Kind::SlewClock => fault.size.abs() * (fault.until - fault.from) / 2.0,
        _ => fault.size.abs(),
    }
}

/// A hold survives dropped flows and a new password, if its worker runs and new connections work.
/// A fault that silences a node could have cost it all the same. One that is `contested` may be on a
/// bare quorum, and so fall to any. Any other is on all nodes, and outlives the loss of one with a
/// node to spare.
pub fn of_survival(
    history: &History,
    worker: &str,
    contested: bool,
    from: Time,
    to: Time,
) -> Option<&'static str> {
    let cuts = of_kind(history, Kind::CutWorker).filter(|fault| fault.target == worker);
    let mut absences = not_running(history, worker);
    absences.extend(cuts.map(|fault| (fault.from, fault.until + RECONNECT)));
    if absences.iter().any(|absence| absence.0 <= to && absence.1 >= from) {
        return Some("the worker was stopped or cut off");
    }
    let hit = nodes_hit(history, from, to, is_silencing);
    (hit.len() > usize::from(!contested)).then_some("other faults had silenced nodes")
}

/// A candidate that has won stores its value, and may be `seen` from then on. It learns that it
/// led only if it goes on running, and hears the nodes' answers within its lease.
pub fn of_sighting(history: &History, campaign: &Attempt, seen: Time) -> Option<&'static str> {
    let (from, worker) = (campaign.called, &campaign.worker);
    let to = campaign.returned.unwrap_or(Time::INFINITY).min(seen + history.lease);
    let is_struck = |fault: &Fault| fault.target == *worker || fault.kind == Kind::RotatePassword;
    let is_stalled = not_running(history, worker).iter().any(|it| it.0 <= to && it.1 >= from);
    let hit = nodes_hit(history, from, to, |fault| is_struck(fault) || is_silencing(fault));
    (is_stalled || !hit.is_empty()).then_some("a fault may have kept the winner from hearing of it")
}

/// The nodes on which one of the `chosen` faults tells at some time in `from..to`.
fn nodes_hit(
    history: &History,
    from: Time,
    to: Time,
    chosen: impl Fn(&Fault) -> bool,
) -> BTreeSet<&String> {
    let tells = |fault: &&Fault| fault.from <= to && outage_end(history, fault) >= from;
    history.faults.iter().filter(|fault| chosen(fault)).filter(tells).map(|it| &it.target).collect()
}

fn is_silencing(fault: &Fault) -> bool {
    use Kind::*;
    matches!(fault.kind, PauseNode | CutNode | RestartNode | WipeNode | DemoteNode | EvictAny)
}

/// When a node is sure to be over `fault`.
fn outage_end(history: &History, fault: &Fault) -> Time {
    fault.until
        + match fault.kind {
            Kind::RestartNode | Kind::WipeNode | Kind::DemoteNode | Kind::EvictAny => {
                RECONNECT + history.max_ttl + FLOOR_GRACE
            }
            Kind::JumpClock | Kind::SlewClock | Kind::WrongClock | Kind::EvictVolatile => 0.0,
            _ => RECONNECT,
        }
}

pub fn not_running(history: &History, worker: &str) -> Vec<(Time, Time)> {
    let stops = history
        .faults
        .iter()
        .filter(|fault| fault.kind == Kind::StopWorker && fault.target == worker);
    let stalls = history.stalls.iter().filter(|stall| stall.0 == worker);
    stops
        .map(|fault| (fault.from, fault.until))
        .chain(stalls.map(|stall| (stall.1, stall.2)))
        .collect()
}

/// When fewer than a quorum of nodes were serving `worker`.
pub fn no_quorum(history: &History, worker: &str) -> Vec<(Time, Time)> {
    let mut spans = Vec::new();
    let mut outages = Vec::new();
    for fault in &history.faults {
        let end = outage_end(history, fault);
        match fault.kind {
            Kind::CutWorker | Kind::DropFlows if fault.target == worker => {
                spans.push((fault.from, end))
            }
            Kind::RotatePassword => spans.push((fault.from, end)),
            _ if is_silencing(fault) => {
                outages.push((fault.from, end, &fault.target));
            }
            _ => {}
        }
    }
    let mut edges: Vec<Time> = outages.iter().flat_map(|outage| [outage.0, outage.1]).collect();
    edges.sort_by(Time::total_cmp);
    for pair in edges.windows(2) {
        let out: BTreeSet<_> =
            outages.iter().filter(|o| o.0 <= pair[0] && o.1 >= pair[1]).map(|o| o.2).collect();
        if history.nodes - out.len() <= history.nodes / 2 {
            spans.push((pair[0], pair[1]));
        }
    }
    spans
}

/// The moments at which a worker was struck while asking for `lock`. It may have had the nodes'
/// votes already, so the lease that is allowed after a crash starts again.
pub fn contender_crashes(history: &History, lock: &str) -> Vec<(Time, Time)> {
    let asking = |fault: &Fault| {
        history.attempts.iter().any(|attempt| {
            (attempt.worker == fault.target && attempt.lock == lock)
                && (attempt.called <= fault.from
                    && attempt.returned.is_none_or(|returned| returned >= fault.from))
        })
    };
    let struck = history.faults.iter().filter(|fault| fault.kind.hits_a_worker() && asking(fault));
    struck.map(|fault| (fault.from, fault.from)).collect()
}

fn of_kind(history: &History, kind: Kind) -> impl Iterator<Item = &Fault> {
    history.faults.iter().filter(move |fault| fault.kind == kind)
}

//! The survey of the nodes, in words: why a node has no vote, and what is wrong with the client's list.

use super::info::{Health, ProbeResult};
use crate::config::Drift;
use crate::proto::membership::chores::{self, Policy};
use crate::proto::membership::survey::{Standing, Survey};
use crate::proto::membership::{Member, Stage};
use crate::resp::{NodeError, printable};
use std::time::Duration;

const FORCE: &str = "`redfence init --force` starts the nodes anew, if nobody holds a lock";

const BLANK: &str = "it is blank and may have lost locks (new nodes serve once all answer and \
                     max_ttl has passed, or at once after `redfence init`)";

/// How the client's settings differ from the stored set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Difference {
    /// The members that the client does not list, and its addresses that lead to no member.
    pub(crate) unlisted: Vec<String>,
    pub(crate) strangers: Vec<String>,
    /// Completes a sentence that begins with "the stored set".
    pub(crate) text: Option<String>,
}

/// How much of its quarantine a node has left, if waiting is all that it needs.
pub(super) fn left(
    survey: &Survey,
    policy: &Policy,
    drift: Drift,
    probe: &ProbeResult,
) -> Duration {
    let length = policy.quarantine(&probe.reading, survey.known.as_ref()).unwrap_or_default();
    drift.time_to_watch(length.saturating_sub(probe.reading.watched))
}

/// The health of a node that answers.
pub(super) fn health(
    survey: &Survey,
    policy: &Policy,
    drift: Drift,
    index: usize,
    probe: &ProbeResult,
) -> Health {
    let Some(standing) = survey.standings.get(index).copied() else { return Health::Unknown };
    let left = left(survey, policy, drift, probe);
    let waits = |why: &str, left| NodeError::quarantine(why, probe.read_at + left);
    // If the member expected at this address is found nowhere else, the address may lead to it
    // again, as when a pod is rescheduled. The error is then temporary, and not a misconfiguration.
    let misleads = |text: String| match survey.seat_at(index) {
        Some(seat) if !survey.standings.iter().any(|it| it.seat() == Some(seat)) => {
            NodeError::passing(text)
        }
        _ => NodeError::misconfigured(text),
    };
    let label = |other: usize| survey.nodes.get(other).map_or("", |it| it.address.as_str());
    let is_undecided = survey.known.is_none() && survey.nodes.iter().any(|it| it.is_untried);
    let mut members = survey.known.iter().flat_map(|known| &known.roster.members);
    let is_founder = members.any(|member| member.first == probe.reading.incarnation);
    let serving = survey.standings.iter().filter(|it| matches!(it, Standing::Serving(_))).count();
    let has_quorum = survey.known.as_ref().is_some_and(|it| serving >= it.roster.quorum().needed());
    let leaver = chores::unheard_leaver(survey, |_, _| true).filter(|_| !has_quorum);
    Health::Out(match (standing, probe.reading.stage) {
        (Standing::Serving(_), _) => return Health::Serving,
        (Standing::Silent, _) => return Health::Unknown,
        (Standing::Twin(other), _) => {
            misleads(format!("is the same server as {}; list each server once", label(other)))
        }
        _ if is_undecided => return Health::Unknown,
        (Standing::Stranger, _) if survey.known.is_none() => NodeError::passing(format!(
            "belongs to a set of which too few listed nodes answer; bring the others back, or {FORCE}"
        )),
        (Standing::Stranger, _) => {
            misleads("is a member of another set of nodes; check its address".to_owned())
        }
        (Standing::Outsider, _) => NodeError::no_member(),
        (_, Stage::Outdated { in_use: true }) => NodeError::passing(format!(
            "is in use by clients of redfence 0.1; stop them all, and it is converted max_ttl and 10 s \
             later, or {FORCE}"
        )),
        (_, Stage::Outdated { .. }) => NodeError::passing(
            "has the data of redfence 0.1, which a lock or `redfence init` converts once all nodes answer",
        ),
        (Standing::Blank, _) if policy.quarantine(&probe.reading, None).is_none() => waits(
            "it is blank, and under the strict restart policy only `redfence init` starts blank nodes",
            left,
        ),
        (Standing::Blank, _) => waits(BLANK, left),
        (Standing::Returning(_), Stage::Unseated) if is_founder => waits(BLANK, left),
        (Standing::Returning(_), Stage::Untouched) => waits(
            "it restarted or lost its data, and no client that takes locks has seen it since",
            policy.quarantine(&probe.reading, survey.known.as_ref()).unwrap_or_default(),
        ),
        (Standing::Quarantined(seat), _)
            if !left.is_zero() || chores::has_witnesses(survey, seat, u64::MAX) =>
        {
            match has_quorum {
                true => waits("it restarted or lost its data", left),
                false => waits(&format!("it restarted or lost its data ({FORCE})"), left),
            }
        }
        (Standing::Returning(_) | Standing::Quarantined(_), _) if leaver.is_some() => waits(
            &format!(
                "it restarted or lost its data while {} was being removed, so that address must be \
                 listed and answer, if only with a blank server",
                addresses(leaver.as_slice()).concat()
            ),
            Duration::ZERO,
        ),
        (Standing::Returning(_), _)
            if !survey.standings.contains(&Standing::Silent) && survey.unlisted().0.is_empty() =>
        {
            waits("it restarted or lost its data", left)
        }
        (Standing::Returning(_) | Standing::Quarantined(_), _) => waits(
            &format!(
                "it restarted or lost its data, and needs a majority of other members, or else all \
                 of them, to answer (if some are gone for good, {FORCE})"
            ),
            Duration::ZERO,
        ),
    })
}

fn addresses(members: &[&Member]) -> Vec<String> {
    members.iter().map(|member| printable(&member.address)).collect()
}

/// What is wrong with the client's list, if no answer of the nodes can be relied on.
pub(super) fn refusal(survey: &Survey) -> Option<String> {
    if survey.is_ambiguous {
        return Some(format!(
            "the listed nodes belong to two different sets; list the members of one, or {FORCE}"
        ));
    }
    let Some(known) = &survey.known else {
        let has_twins = survey.standings.iter().any(|it| matches!(it, Standing::Twin(_)));
        return has_twins.then(|| "a server is listed twice".to_owned());
    };
    let ((unlisted, open), quorum) = (survey.unlisted(), known.roster.quorum());
    let listed = quorum.members() - unlisted.len().saturating_sub(open);
    (listed < quorum.needed()).then(|| {
        format!(
            "the list has {listed} of the {} members, and a lock needs {}; it lacks {} (if those are \
             gone for good, {FORCE})",
            quorum.members(),
            quorum.needed(),
            addresses(&unlisted).join(", ")
        )
    })
}

pub(super) fn difference(survey: &Survey, max_ttl: Duration) -> Difference {
    let Some(known) = &survey.known else { return Difference::default() };
    // An address that has not answered may be another spelling of a member's.
    let (unlisted, open) = survey.unlisted();
    let open_are_members = open <= unlisted.len();
    let unlisted = if open >= unlisted.len() { Vec::new() } else { addresses(&unlisted) };
    let is_stranger = |index: &usize| match survey.standings.get(*index) {
        Some(Standing::Silent) => survey.seat_at(*index).is_none() && !open_are_members,
        Some(Standing::Twin(other)) => {
            survey.seat_at(*index).is_none_or(|it| Some(it) == survey.seat_at(*other))
        }
        _ => survey.seat_at(*index).is_none(),
    };
    let strangers =
        (0..survey.nodes.len()).filter(is_stranger).filter_map(|it| survey.nodes.get(it));
    let strangers: Vec<_> = strangers.map(|node| node.address.clone()).collect();
    let listed = known.roster.members.len() - unlisted.len();
    let spare = match listed.saturating_sub(known.roster.quorum().needed()) {
        0 => "no failure".to_owned(),
        count => format!("only {count} failure{}", if count == 1 { "" } else { "s" }),
    };
    let parts = [
        (!unlisted.is_empty()).then(|| {
            format!(
                "also has {}, without which this client has {spare} to spare",
                unlisted.join(", ")
            )
        }),
        (!strangers.is_empty()).then(|| format!("does not have {}", strangers.join(", "))),
        (known.limit().abs_diff(max_ttl) >= Duration::from_millis(1))
            .then(|| format!("has a max_ttl of {:?} instead of {max_ttl:?}", known.limit())),
    ];
    let text = parts.into_iter().flatten().reduce(|text, part| format!("{text}, and {part}"));
    Difference { unlisted, strangers, text }
}

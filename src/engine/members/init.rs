//! `init` and `init --force`: starting a set without a quarantine, because an operator says that no
//! lock is held.

use super::upkeep;
use crate::engine::errors;
use crate::engine::parts::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::nodes::{NodeInfo, Nodes, Role};
use crate::proto::membership::Stage;
use crate::proto::membership::chores::{self, Change, Store};
use crate::proto::membership::survey::{Standing, Survey};

/// How often to try, since another client that writes to the nodes at the same time can spoil a
/// try.
const MOST_TRIES: usize = 4;

/// Fails if `is_unfit` picks any node that is out, by its index. The error begins with `what`, and
/// gives each such node's cause.
pub(super) fn refuse(nodes: &Nodes, what: &str, is_unfit: impl Fn(usize) -> bool) -> Result<()> {
    let unfit = |(index, info): (usize, &NodeInfo)| {
        Some((info.label.clone(), info.error().filter(|_| is_unfit(index))?.clone()))
    };
    let unfit: Vec<_> =
        nodes.table.read(|infos| infos.iter().enumerate().filter_map(unfit).collect());
    if unfit.is_empty() {
        return Ok(());
    }
    let is_incurable = unfit.iter().any(|(_, error)| error.is_misconfigured());
    let kind = if is_incurable { ErrorKind::Misconfigured } else { ErrorKind::Unavailable };
    let causes: Vec<_> =
        unfit.iter().map(|(label, error)| error.cause(label, nodes.now())).collect();
    Err(Error::new(kind, format!("{what}: {}", errors::list(&causes))).with_node_causes(causes))
}

fn standing(survey: &Survey, index: usize) -> Standing {
    survey.standings.get(index).copied().unwrap_or(Standing::Silent)
}

pub(crate) async fn init(engine: &Engine) -> Result<()> {
    const WHAT: &str = "the nodes were not initialised";
    let nodes = &*engine.nodes;
    nodes.assume(Role::Tend);
    for _ in 0..MOST_TRIES {
        engine.discovery.refresh().await;
        let survey = nodes.table.survey();
        let has_begun = survey.answers().any(|(_, reading, _)| reading.seat.is_some());
        if survey.known.is_some() && has_begun {
            let is_foreign = |it| {
                matches!(
                    standing(&survey, it),
                    Standing::Stranger | Standing::Outsider | Standing::Twin(_)
                )
            };
            refuse(
                nodes,
                "some of the nodes are a set already, and these do not belong to it",
                is_foreign,
            )?;
            return errors::refusal(nodes, false).map_or(Ok(()), Err);
        }
        let is_unseated =
            |index| survey.answers().any(|(at, it, _)| at == index && it.stage == Stage::Unseated);
        refuse(nodes, WHAT, |index| {
            !is_unseated(index) || standing(&survey, index) == Standing::Stranger
        })?;
        upkeep::store_new_set(nodes).await;
        upkeep::catch_up(nodes).await;
        if nodes.table.survey().standings.iter().all(|it| matches!(it, Standing::Serving(_))) {
            return Ok(());
        }
    }
    refuse(nodes, WHAT, |_| true)
}

pub(crate) async fn force_init(engine: &Engine) -> Result<()> {
    const WHAT: &str = "the nodes were not initialised anew";
    let nodes = &*engine.nodes;
    nodes.assume(Role::Tend);
    for _ in 0..MOST_TRIES {
        nodes.read(u64::MAX).await;
        let survey = nodes.table.survey();
        refuse(nodes, WHAT, |index| {
            matches!(standing(&survey, index), Standing::Silent | Standing::Twin(_))
        })?;
        let outdated =
            survey.answers().filter(|(_, it, _)| matches!(it.stage, Stage::Outdated { .. }));
        let conversions: Vec<_> =
            outdated.map(|(index, ..)| (index, Change::Convert { force: true })).collect();
        if !conversions.is_empty() {
            nodes.write(&conversions).await;
            continue;
        }
        // New incarnations, so that no vote or record from before counts in the new set.
        let mut anew = Survey::clone(&survey);
        anew.nodes
            .iter_mut()
            .filter_map(|it| it.reading.as_mut())
            .for_each(|it| it.incarnation = nodes.random());
        let mut set = chores::new_set(&anew, nodes.config.max_ttl, nodes.host.latest_token());
        set.floor = set.floor.max(survey.known.as_ref().map_or(0, |known| known.floor));
        let change = |((index, old, _), (_, new, _)): (
            (usize, &crate::proto::membership::Reading, _),
            (_, _, _),
        )| {
            let store =
                Store { replaces: Some(old.incarnation), revision: 0, ..chores::store(new, &set) };
            let seat =
                set.roster.members.iter().find(|member| member.first == store.incarnation)?.seat;
            Some((
                index,
                Change::Store(Store { advance: Some((Stage::Serving, seat, 0)), ..store }.into()),
            ))
        };
        nodes
            .write(&survey.answers().zip(anew.answers()).filter_map(change).collect::<Vec<_>>())
            .await;
        let now = nodes.table.survey();
        let all_serve = now.standings.iter().all(|it| matches!(it, Standing::Serving(_)));
        if all_serve && now.known.as_ref().is_some_and(|known| known.set == set.set) {
            return Ok(());
        }
    }
    refuse(nodes, WHAT, |_| true)?;
    Err(Error::new(
        ErrorKind::Unavailable,
        format!("{WHAT}, as another client kept changing them; try again"),
    ))
}

//! Changing the members and `max_ttl` while locks are held, one step at a time.
//!
//! Each step makes a new version of the *roster*, the list of members, which differs from the last
//! in one member at most. So any quorum of the old version overlaps any of the new. Before the next
//! step, the leases of the old version are waited out and its tokens are covered by a floor.
//!
//! The members agree on each step as in Paxos. The ballot is the token of a lock that `reconfigure`
//! takes for itself, so a later run has a higher one.

use super::{init, upkeep};
use crate::engine::driver::Handle;
use crate::engine::errors;
use crate::engine::take::{Call, WaitPolicy, acquire};
use crate::error::{Error, ErrorKind, Result};
use crate::host::sleep_until;
use crate::lease::Lease;
use crate::nodes::{Nodes, Role};
use crate::proto::membership::chores::Change;
use crate::proto::membership::survey::{Standing, Survey};
use crate::proto::membership::{Member, Membership, Proposal, Roster, Stage};
use crate::proto::quorum::Quorum;
use crate::proto::retry::ENTRY_LIFE;
use crate::resp::printable;
use crate::script::LockSpec;
use std::sync::Arc;
use std::time::Duration;

const LOCK: &str = "redfence:reconfigure";
const LONGEST_LEASE: Duration = Duration::from_secs(5);
/// How long members may take to show a change, beyond any quarantine that they are in.
const PATIENCE: Duration = Duration::from_secs(10);
const BETWEEN_READINGS: Duration = Duration::from_millis(50);
/// Enough to remove and add every seat of the largest set, finish a step that an earlier run began,
/// and change `max_ttl`.
const MOST_STEPS: usize = 2 * crate::config::MOST_NODES + 2;
const WHAT: &str = "the members were not changed as asked";

struct Reconfiguration<'a> {
    nodes: &'a Nodes,
    /// The addresses that are to be the members, as a bit mask.
    target: u64,
    progress: &'a (dyn Fn(&str) + Sync),
}

/// Makes the members those at the addresses in the bit mask `target`.
pub(crate) async fn reconfigure(
    handle: &Arc<Handle>,
    target: u64,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<()> {
    let engine = handle.enter();
    let nodes = &*engine.nodes;
    nodes.assume(Role::Tend);
    engine.discovery.refresh().await;
    let this = Reconfiguration { nodes, target, progress };
    let before = this.known()?;
    this.check_targets()?;

    let ttl = LONGEST_LEASE.min(nodes.config.max_ttl).min(before.limit());
    let spec = Arc::new(LockSpec::reserved(&nodes.config.prefix, LOCK));
    // Long enough to outlast a `reconfigure` that was killed while it held this lock, or waited for it.
    let wait = WaitPolicy::For(ttl + ttl.max(ENTRY_LIFE) + nodes.config.node_timeout);
    let lock = acquire(handle, Call::new(&spec, Lease::renewing(ttl)), wait).await;
    let lock =
        lock.map_err(|error| if error.kind() == ErrorKind::Timeout { overtaken() } else { error })?;
    engine.discovery.refresh().await;
    if this.known()?.roster.version != before.roster.version
        && this.next_roster(true).await?.is_some()
    {
        return Err(overtaken());
    }
    let outcome = this.run(lock.token().into()).await;
    if let Some(lock) = Arc::into_inner(lock).filter(|lock| lock.check().is_ok()) {
        let _ = lock.release().await;
    }
    outcome
}

fn overtaken() -> Error {
    let message = "another reconfigure is running, or has changed the members meanwhile; look at \
                   `redfence status`, and run this one again if it is still wanted";
    Error::new(ErrorKind::Unavailable, message)
}

impl Reconfiguration<'_> {
    async fn run(&self, ballot: u64) -> Result<()> {
        // A client with longer leases may raise the limit again, so it is lowered only once.
        let mut lowers = true;
        for _ in 0..MOST_STEPS {
            self.settle().await?;
            let Membership { roster: present, .. } = self.known()?;
            self.spread(&present.members, |it| it.promised = ballot).await?;
            // A quorum may have accepted an earlier run's proposal, so that must be finished first.
            let begun = self.lead(ballot, &present)?.proposal.map(|it| it.roster);
            let own = if begun.is_none() {
                self.next_roster(std::mem::take(&mut lowers)).await?
            } else {
                None
            };
            let Some(roster) = begun.or(own) else {
                let (version, max_ttl) = (present.version, self.nodes.config.max_ttl);
                return self.spread(&present.members, |it| it.raise_limit(version, max_ttl)).await;
            };
            (self.progress)(&describe(&roster));
            let proposal = Some(Proposal { ballot, roster: roster.clone() });
            self.spread(&present.members, |it| it.proposal = proposal).await?;
            self.lead(ballot, &present)?;
            self.nodes.table.learn(&Membership { roster, ..self.known()? });
        }
        Err(overtaken())
    }

    /// Completes the latest step. It waits until every lease granted under the previous roster has
    /// ended or been renewed, and then stores a floor above that roster's tokens.
    async fn settle(&self) -> Result<()> {
        let goal = self.known()?;
        let Roster { version, members, former, .. } = &goal.roster;
        if goal.settled >= *version {
            return Ok(());
        }
        // Every member that stays must store the new roster. One that missed it could revive the
        // old roster after others restart.
        self.wait_for(Duration::ZERO, |survey| {
            let shown = survey.acknowledged(members, &goal);
            survey.acknowledged(former, &goal).len() >= goal.roster.former_witnesses()
                && shown.len() >= goal.roster.quorum().needed()
                && self.staying(survey).all(|seat| shown.contains(&seat))
        })
        .await?;

        let (host, longest) = (&*self.nodes.host, self.known()?.longest_lease());
        (self.progress)(&format!(
            "waiting {longest:?}, until every lock has been renewed under the change"
        ));
        let end = host.watch_clock() + self.nodes.config.drift.time_to_watch(longest);
        while host.watch_clock() < end {
            sleep_until(host, host.now() + (end - host.watch_clock())).await;
        }

        // Read anew, since the latest probes may be from before the wait and miss later tokens.
        self.nodes.read(u64::MAX).await;
        let highest = |survey: &Survey| {
            let witnesses = survey.answers().filter(|(_, it, _)| {
                it.stage == Stage::Serving && survey.held_seat(former, it).is_some()
            });
            let tokens: Vec<_> = witnesses.map(|(_, reading, _)| reading.next_token).collect();
            (tokens.len() >= goal.roster.former_witnesses()).then(|| tokens.into_iter().max())?
        };
        let floor = highest(&*self.wait_for(longest, |survey| highest(survey).is_some()).await?)
            .unwrap_or(0);
        self.spread(members, |it| (it.floor, it.settled) = (floor, *version)).await
    }

    /// The roster of the next step towards the target, if one is left. Dead members are removed
    /// before any is added, since adding one can raise the quorum. `lowers` allows a step that only
    /// lowers `max_ttl`.
    async fn next_roster(&self, lowers: bool) -> Result<Option<Roster>> {
        let longest = self.known()?.longest_lease();
        let serves = |survey: &Survey, seat| survey.standings.contains(&Standing::Serving(seat));
        let survey =
            self.wait_for(longest, |it| self.staying(it).all(|seat| serves(it, seat))).await?;
        self.check_targets()?;
        let known = survey.known.as_ref().ok_or_else(overtaken)?;
        let next = known.roster.next(self.nodes.config.max_ttl);
        let leaving = known
            .roster
            .members
            .iter()
            .map(|it| it.seat)
            .filter(|it| !self.staying(&survey).any(|seat| seat == *it));
        let leaving = leaving.min_by_key(|seat| serves(&survey, *seat));
        let joining =
            survey.answers().find(|(index, _, at)| self.wants(*index) && *at == Standing::Outsider);
        Ok(match (leaving, joining) {
            (Some(seat), _) if joining.is_none() || !serves(&survey, seat) => {
                Some(next.without(seat))
            }
            (_, Some((index, ..))) => {
                let address = survey.nodes.get(index).map_or("", |it| &it.address);
                Some(next.with(address, self.prepare(index).await?))
            }
            _ => {
                (lowers && known.limit() >= next.max_ttl + Duration::from_millis(1)).then_some(next)
            }
        })
    }

    /// The incarnation with which a node joins. One that has ever had a seat gets a new one first.
    async fn prepare(&self, index: usize) -> Result<u64> {
        let reading = || self.nodes.table.survey().nodes.get(index)?.reading.clone();
        let change = reading().and_then(|it| match it.stage {
            Stage::Outdated { .. } => Some(Change::Convert { force: false }),
            Stage::Seated | Stage::Serving => Some(Change::Replace(Some(it.incarnation))),
            Stage::Untouched | Stage::Unseated => None,
        });
        self.nodes.write(change.map(|change| (index, change)).as_slice()).await;
        match reading().filter(|it| it.stage == Stage::Unseated) {
            Some(reading) => Ok(reading.incarnation),
            None => init::refuse(self.nodes, WHAT, |it| it == index).and(Err(overtaken())),
        }
    }

    fn wants(&self, index: usize) -> bool {
        self.target & 1 << index != 0
    }

    /// The seats that are to stay.
    fn staying(&self, survey: &Survey) -> impl Iterator<Item = u64> {
        (0..survey.nodes.len()).filter(|it| self.wants(*it)).filter_map(|it| survey.seat_at(it))
    }

    fn check_targets(&self) -> Result<()> {
        let survey = self.nodes.table.survey();
        let is_unfit =
            |it: &Standing| matches!(it, Standing::Silent | Standing::Twin(_) | Standing::Stranger);
        init::refuse(self.nodes, WHAT, |it| {
            self.wants(it) && survey.standings.get(it).is_some_and(is_unfit)
        })
    }

    fn known(&self) -> Result<Membership> {
        errors::refusal(self.nodes, false).map_or(Ok(()), Err)?;
        let known = self.nodes.table.survey().known.clone();
        known
            .ok_or_else(|| init::refuse(self.nodes, WHAT, |_| true).err().unwrap_or_else(overtaken))
    }

    /// The known membership. It fails if another run has announced a higher ballot, or the roster
    /// is no longer `present`.
    fn lead(&self, ballot: u64, present: &Roster) -> Result<Membership> {
        let leads = |it: &Membership| it.promised == ballot && it.roster.version == present.version;
        Some(self.known()?).filter(leads).ok_or_else(overtaken)
    }

    /// Adds something to the membership, and waits until a quorum of `members` has stored it.
    async fn spread(&self, members: &[Member], add: impl FnOnce(&mut Membership)) -> Result<()> {
        let mut goal = self.known()?;
        add(&mut goal);
        self.nodes.table.learn(&goal);
        let needed = Quorum::of(members.len()).needed();
        self.wait_for(Duration::ZERO, |it| it.acknowledged(members, &goal).len() >= needed)
            .await
            .map(drop)
    }

    /// Does the set's upkeep, such as writing the membership to members that lag, until the nodes
    /// pass `test`. The deadline allows for nodes that must first sit out a `quarantine` this long.
    async fn wait_for(
        &self,
        quarantine: Duration,
        test: impl Fn(&Survey) -> bool,
    ) -> Result<Arc<Survey>> {
        let nodes = self.nodes;
        let deadline =
            nodes.now() + (PATIENCE + nodes.config.node_timeout).saturating_add(quarantine * 2);
        loop {
            upkeep::catch_up(nodes).await;
            let survey = nodes.table.survey();
            if test(&survey) {
                return Ok(survey);
            }
            if nodes.now() >= deadline {
                let is_member = |it: usize| survey.seat_at(it).is_some();
                let what = "too few members have answered, so run reconfigure again once they do";
                return init::refuse(nodes, what, is_member)
                    .and(Err(Error::new(ErrorKind::Unavailable, what)));
            }
            sleep_until(&*nodes.host, nodes.now() + BETWEEN_READINGS).await;
        }
    }
}

fn describe(roster: &Roster) -> String {
    let only_in = |these: &[Member], those: &[Member]| {
        these.iter().find(|member| !those.contains(member)).map(|member| printable(&member.address))
    };
    match (only_in(&roster.members, &roster.former), only_in(&roster.former, &roster.members)) {
        (Some(address), _) => format!("adding {address}"),
        (_, Some(address)) => format!("removing {address}"),
        _ => format!("lowering max_ttl to {:?}", roster.max_ttl),
    }
}

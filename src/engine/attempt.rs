//! One attempt: take the key on all nodes, tally, settle the token, and check validity.

use super::Engine;
use super::hold::{Grant, Hold};
use super::miss::{self, Busy, Miss};
use crate::error::{Error, ErrorKind};
use crate::host::before;
use crate::lease::Lease;
use crate::node::{Answer, Claim, Op, Place, Round, Target};
use crate::observe;
use crate::proto::quorum::{self, Acquire, Renewal};
use crate::proto::validity::Validity;
use crate::proto::{backoff, token};
use crate::token::FencingToken;
use std::sync::Arc;
use std::time::Duration;

const SHORTEST_GRACE: Duration = Duration::from_millis(2);

/// How an attempt uses the nodes' queues.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) line: u64,
    /// The caller's number in that line.
    pub(super) waiter: u64,
    /// Whether the nodes give it a place when they refuse.
    pub(super) stands: bool,
}

/// One caller's attempts on one target.
pub(super) struct Seeker<'a> {
    pub(super) engine: &'a Engine,
    pub(super) target: &'a Arc<Target>,
    pub(super) lease: Lease,
    /// The latest round, for the error if the caller's time runs out in it.
    pub(super) round: Option<Arc<Round>>,
    /// How many attempts have ended in a split vote, since the last that was decided outright.
    pub(super) splits: u32,
    surveys: u8,
}

/// Releases on every node that was asked, silent ones too, unless the attempt wins.
struct Stake<'a> {
    engine: &'a Engine,
    claim: Option<Arc<Claim>>,
    place: Option<Place>,
    ttl: Duration,
}

impl Drop for Stake<'_> {
    fn drop(&mut self) {
        let Some(claim) = self.claim.take() else { return };
        claim.close();
        let (place, partial) = match self.place {
            // A client that has closed leaves the queues, as a holder with nobody behind it does.
            Some(place) if self.engine.is_closed() => {
                (Some(Place { ticket: None, ..place }), false)
            }
            place => (place, true),
        };
        let pointless = self.engine.now() + self.ttl;
        let release = Op::Release { claim, token: 0, place, partial, pointless };
        self.engine.broadcast(&release, None);
    }
}

impl<'a> Seeker<'a> {
    pub(super) fn new(engine: &'a Engine, target: &'a Arc<Target>, lease: Lease) -> Self {
        Self { engine, target, lease, round: None, splits: 0, surveys: 0 }
    }

    /// Makes an attempt. At first, where there is no quorum, it has the nodes surveyed and
    /// tries again, at most twice, since the client may be new, or behind on their return.
    pub(super) async fn attempt(&mut self, ticket: Option<Ticket>) -> Result<Arc<Hold>, Miss> {
        let engine = self.engine;
        loop {
            if engine.is_closed() {
                return Err(Miss::Failed(miss::closed(self.target)));
            }
            if engine.is_ready() {
                let outcome = self.contend(ticket).await;
                let Err(Miss::Failed(_)) = outcome else { return outcome };
                let waited = |round: &Arc<Round>| {
                    engine.now() - round.started >= engine.config().node_timeout
                };
                // After one survey the roll may still count a connection whose closing is on its way.
                if self.surveys >= 2 || self.round.as_ref().is_some_and(waited) {
                    return outcome;
                }
            } else if self.surveys > 0 {
                return Err(Miss::Failed(engine.no_quorum(self.target, &engine.standings())));
            }
            self.surveys += 1;
            engine.seek_quorum().await;
        }
    }

    async fn contend(&mut self, ticket: Option<Ticket>) -> Result<Arc<Hold>, Miss> {
        let (engine, ttl) = (self.engine, self.lease.ttl);
        let _permit = engine.attempts.acquire().await;
        // A shutdown waits only for the attempts that have a permit.
        if engine.is_closed() {
            return Err(Miss::Failed(miss::closed(self.target)));
        }
        let (claim, roll) = (engine.nodes.claim(self.target.clone()), &engine.nodes.roll);
        let sent = engine.now();
        let proposal = roll.proposal(sent);
        let place = ticket
            .map(|it| Place { line: it.line, ticket: engine.take_ticket(it.line, it.waiter) });
        let stands = ticket.is_some_and(|ticket| ticket.stands);
        let mut stake =
            Stake { engine, claim: Some(claim.clone()), place: place.filter(|_| stands), ttl };
        let round =
            engine.ask(&Op::Take { claim: claim.clone(), ttl, proposal, place, stands }, sent);
        self.round = Some(round.clone());
        self.tally(&round).await?;
        let token = self.settle_token(&claim, &round).await?;

        let validity = Validity::new(sent, engine.config().drift.usable(ttl), self.lease.max_hold);
        let now = engine.now();
        if !validity.covers(now) {
            let (target, took) = (self.target, now - sent);
            let message = format!(
                "no quorum for {target} in time: the nodes took {took:?}, which used up the lease"
            );
            return Err(Miss::Failed(Error::new(ErrorKind::Unavailable, message)));
        }
        let spread = u64::from(token) != proposal;
        let grant = Grant { claim, token, spread, queued: stands, lease: self.lease, sent };
        let hold = engine
            .register(grant, validity)
            .ok_or_else(|| Miss::Failed(miss::closed(self.target)))?;
        stake.claim = None;
        Ok(hold)
    }

    async fn tally(&mut self, round: &Round) -> Result<(), Miss> {
        let engine = self.engine;
        let outcome = |answers: &[Answer]| quorum::acquire(answers.iter().map(Answer::vote));
        let past =
            |open| round.until(move |answers| Some(outcome(answers)).filter(|it| *it != open));
        let mut result = past(Acquire::Pending).await;
        let contested = result == Acquire::Contested;
        if contested {
            // The deciding node may hang, and a hung minority must cost nothing. So wait only a
            // little for it, and longer each time, in case it is merely far away.
            let now = engine.now();
            let base = SHORTEST_GRACE.max((now - round.started) * 2);
            let grace = backoff::doubled(base, self.splits, engine.config().node_timeout);
            before(engine.host(), now + grace, past(Acquire::Contested)).await;
            result = round.read(outcome);
        }
        if result == Acquire::Won {
            return Ok(());
        }
        let answers = round.read(<[Answer]>::to_vec);
        if result == Acquire::NoQuorum {
            return Err(Miss::Failed(engine.no_quorum(self.target, &answers)));
        }
        let busy = Busy::of(&answers, round.started, engine.now());
        if busy.split {
            self.splits = self.splits.saturating_add(1);
        } else if !contested {
            // A grace that was needed is kept, or each look would begin with the same false splits.
            self.splits = 0;
        }
        Err(Miss::Busy(busy))
    }

    /// Takes one round trip more if no quorum made the same offer.
    async fn settle_token(&self, claim: &Arc<Claim>, takes: &Round) -> Result<FencingToken, Miss> {
        let (engine, count) = (self.engine, self.engine.nodes.count());
        let (token, agreed) =
            takes.read(|answers| token::choose(answers.iter().map(Answer::offer)));
        if !agreed {
            observe::token_raised();
            // Nodes that offered the token are asked too: they cost little, and keep this simple.
            let raises = Round::new(count, 1, engine.now());
            engine.broadcast(&Op::Raise { claim: claim.clone(), token }, Some(&raises));
            // A lane answers in order, so a node's offer is in by the time that its raise is.
            let tally = |raised: &[Answer]| {
                let vote = |(take, raise): (&Answer, &Answer)| {
                    token::vote(token, take.offer(), raise.vote())
                };
                takes.read(|taken| quorum::renewal(taken.iter().zip(raised).map(vote)))
            };
            let settled =
                raises.until(|raised| Some(tally(raised)).filter(|it| *it != Renewal::Pending));
            if settled.await != Renewal::Kept {
                return Err(Miss::Failed(
                    engine.no_quorum(self.target, &raises.read(<[Answer]>::to_vec)),
                ));
            }
        }
        FencingToken::try_from(token)
            .map_err(|it| Miss::Failed(Error::new(ErrorKind::Unavailable, it.to_string())))
    }
}

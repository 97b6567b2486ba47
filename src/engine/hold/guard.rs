//! A hold as its holder sees it: its loss, extending it, and releasing it.

use super::state::{Grant, Hold};
use crate::engine::driver::Handle;
use crate::engine::errors;
use crate::engine::members::discovery::Searches;
use crate::engine::take::ReentryTable;
use crate::error::{Error, ErrorKind, LossReason, NodeCauseKind, Result};
use crate::host::{Host, before};
use crate::nodes::Round;
use crate::observe;
use crate::proto::quorum::Renewal;
use crate::proto::validity::Validity;
use crate::script::{Answer, Leadership, LockSpec, Renewing};
use crate::token::FencingToken;
use futures::future::{Either, select};
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::Duration;

/// A hold as its guards share it. Dropping it releases.
pub(crate) struct HoldGuard {
    pub(in crate::engine) handle: Arc<Handle>,
    pub(in crate::engine) hold: Arc<Hold>,
    /// The table of the owner that can re-enter it, if any.
    pub(in crate::engine) reentry: OnceLock<Weak<ReentryTable>>,
}

impl HoldGuard {
    pub(in crate::engine) fn new(handle: Arc<Handle>, hold: Arc<Hold>) -> Self {
        Self { handle, hold, reentry: OnceLock::new() }
    }

    /// The guard of a hold that has just been won. A minimum hold is stored first, so that it
    /// outlasts a crash. If no quorum answers that, the next renewal carries it. It fails if
    /// the hold is lost meanwhile.
    pub(in crate::engine) async fn begin(
        handle: &Arc<Handle>,
        hold: Arc<Hold>,
        span: tracing::Span,
    ) -> Result<Arc<Self>> {
        /// A caller that is cancelled meanwhile has never had the lock.
        struct Unconfirmed<'a>(&'a Hold);
        impl Drop for Unconfirmed<'_> {
            fn drop(&mut self) {
                self.0.grant.ownership.keep_no_longer();
            }
        }
        hold.span.get_or_init(|| span);
        let guard = Arc::new(Self::new(handle.clone(), hold));
        if !guard.hold.grant.lease.min_hold.is_zero() {
            let unconfirmed = Unconfirmed(&guard.hold);
            let _ = Box::pin(guard.confirm()).await;
            guard.check()?;
            std::mem::forget(unconfirmed);
        }
        Ok(guard)
    }

    pub(in crate::engine) fn host(&self) -> &dyn Host {
        &**self.handle.host()
    }

    pub(crate) fn spec(&self) -> &LockSpec {
        &self.hold.grant.ownership.spec
    }

    pub(crate) fn token(&self) -> FencingToken {
        self.hold.grant.token
    }

    pub(crate) fn owner_id(&self) -> &str {
        self.hold.grant.ownership.id()
    }

    pub(crate) fn permit(&self) -> Option<u16> {
        self.hold.grant.ownership.permit.get().copied()
    }

    fn validity(&self) -> Result<Validity, LossReason> {
        self.hold.validity_here(self.host())
    }

    pub(crate) fn remaining(&self) -> Result<Duration, LossReason> {
        Ok(self.validity()?.end() - self.host().now())
    }

    pub(crate) fn lost_error(&self, reason: LossReason) -> Error {
        Error::lost(self.spec(), reason)
    }

    pub(crate) fn check(&self) -> Result<Validity> {
        self.validity().map_err(|reason| self.lost_error(reason))
    }

    /// Sees to it that the hold is renewed while this thread works or waits under it.
    pub(crate) fn attend(&self) {
        if !self.host().is_inherited() {
            self.host().evict_idle_driver_soon();
        }
    }

    /// Runs `report`, which calls the program's log, where that holds up no signal.
    pub(crate) fn report(&self, report: impl FnOnce() + Send + 'static) {
        self.host().report(Box::new(report));
    }

    /// Has its own timer, so it needs no help from the watchdog, and it never calls the log.
    pub(crate) fn lost(&self) -> impl Future<Output = LossReason> + Send + use<> {
        let (hold, host) = (self.hold.clone(), self.handle.host().clone());
        async move {
            loop {
                let mut ended = pin!(hold.ended.notified());
                let end = match hold.validity_here(&*host) {
                    Ok(validity) => validity.end(),
                    Err(reason) => return reason,
                };
                // Every poll reads the clock, which a timer trails after a suspend or a stall.
                let over = std::future::poll_fn(|cx| {
                    if host.now() >= end || host.is_inherited() {
                        return Poll::Ready(());
                    }
                    host.evict_idle_driver_soon();
                    ended.as_mut().poll(cx)
                });
                match host.signal(end) {
                    Some(signal) => signal.wait(over).await,
                    None => drop(before(&*host, end, over).await),
                }
            }
        }
    }

    pub(crate) async fn extend(&self, ttl: Duration) -> Result<()> {
        let config = self.handle.config();
        config.check_max_ttl("an extension", ttl)?;
        let (validity, now) = (self.check()?, self.host().now());
        if validity.renewed(now, config.drift.usable(ttl), now) == validity {
            return self.check().map(drop);
        }
        self.renew(ttl, Renewing::Plain).await.map(drop)
    }

    /// Has a quorum show `value` as the leader's, and every later renewal and repair carry it.
    pub(in crate::engine) async fn show(&self, value: Arc<str>) -> Result<()> {
        let Grant { ownership, token, .. } = &self.hold.grant;
        ownership.leader.get_or_init(|| Box::new(Leadership { token: *token, value }));
        self.confirm().await
    }

    /// Has a quorum store all that the hold has become since its take, with its validity unchanged.
    async fn confirm(&self) -> Result<()> {
        let left = self.check()?.end() - self.host().now();
        self.renew(left, Renewing::Confirm(self.token().into())).await.map(drop)
    }

    pub(in crate::engine) async fn renew(
        &self,
        ttl: Duration,
        how: Renewing,
    ) -> Result<Option<Arc<Round>>> {
        let engine = self.handle.enter_own();
        let renewal = pin!(async {
            let table = &engine.nodes.table;
            if table.has_quorum() && !table.allows(ttl) {
                engine.discovery.seek(|| table.allows(ttl)).await;
            }
            let searches = Searches::default();
            loop {
                let ttl = match how {
                    // It gains no time by being repeated.
                    Renewing::Confirm(_) => self.hold.last_validity().end() - self.host().now(),
                    _ => ttl,
                };
                let (outcome, round) = engine.watchdog.renew(&self.hold, ttl, how).await;
                let search =
                    engine.discovery.search(&searches, round.started, || table.has_quorum());
                if outcome != Renewal::Failed || !search.await {
                    return (outcome, round);
                }
            }
        });
        let ended = match select(renewal, pin!(self.lost())).await {
            Either::Left((ended, _)) => Some(ended),
            Either::Right(_) => None,
        };
        self.check()?;
        match ended {
            None => Ok(None),
            Some((Renewal::Kept, round)) => Ok(Some(round)),
            Some((_, round)) => {
                Err(errors::no_quorum(&engine.nodes, self.spec(), &round.answers()))
            }
        }
    }

    /// Releases at once. The future only waits for a quorum to have done so.
    /// The caller has [checked](Self::check) the hold, and so the process.
    pub(crate) async fn release(self) -> Result<()> {
        let engine = self.handle.enter_own();
        match self.hold.end(LossReason::Released, self.host()) {
            Some(LossReason::Released) => {
                let Some(round) = engine.holds.release(&self.hold, LossReason::Released) else {
                    return Ok(());
                };
                if round.acknowledged().await {
                    return Ok(());
                }
                // A node that is out of reach gets the release when it is back. One that refuses may never.
                // What an address says that is no member's does not matter.
                let (survey, mut answers) = (engine.nodes.table.survey(), round.answers());
                for (index, answer) in answers.iter_mut().enumerate() {
                    if survey.seat_at(index).is_none() {
                        *answer = Answer::Done;
                    }
                }
                let causes = errors::causes(&engine.nodes, &answers);
                let text = format!(
                    "the work under {} is unaffected, but no quorum has confirmed its release, so it may \
                     stay taken until its lease ends ({})",
                    self.spec(),
                    errors::list(&causes)
                );
                observe::release_failed(&text);
                let refuses =
                    |kind| matches!(kind, NodeCauseKind::Failing | NodeCauseKind::Misconfigured);
                return match causes.iter().any(|cause| refuses(cause.kind())) {
                    true => Err(Error::new(ErrorKind::Unavailable, text).with_node_causes(causes)),
                    false => Ok(()),
                };
            }
            Some(reason) => _ = engine.holds.release(&self.hold, reason),
            None => {}
        }
        self.check().map(drop)
    }
}

impl Drop for HoldGuard {
    fn drop(&mut self) {
        if !self.hold.grant.ownership.is_closed()
            && !self.host().is_inherited()
            && let Some(reason) = self.hold.end(LossReason::Released, self.host())
        {
            self.handle.post(|engine| _ = engine.holds.release(&self.hold, reason));
        }
    }
}

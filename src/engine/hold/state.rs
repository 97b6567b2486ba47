//! A lock that is held: its validity, and its end, which happens only once.

use crate::error::LossReason;
use crate::host::Host;
use crate::lease::Lease;
use crate::nodes::Listener;
use crate::proto::Moment;
use crate::proto::validity::Validity;
use crate::script::Ownership;
use crate::sync::Lock;
use crate::token::FencingToken;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::Notify;

/// What a quorum granted.
pub(in crate::engine) struct Grant {
    pub(in crate::engine) ownership: Arc<Ownership>,
    pub(in crate::engine) token: FencingToken,
    /// The waiter that has won it. Nodes that refused may still have that waiter in their queues,
    /// so the release removes it.
    pub(in crate::engine) waiter: Option<u64>,
    pub(in crate::engine) lease: Lease,
    pub(in crate::engine) sent: Moment,
    /// Kept so that grants which slower nodes publish later are still recorded for this hold.
    pub(in crate::engine) _listener: Option<Arc<Listener>>,
}

pub(in crate::engine) struct Hold {
    pub(in crate::engine) id: u64,
    pub(in crate::engine) grant: Grant,
    /// The span in which the caller asked, so that a loss is logged with its request.
    pub(in crate::engine) span: OnceLock<tracing::Span>,
    /// The clock is always read under this lock, so a hold that was seen lost is never renewed.
    state: Lock<State>,
    pub(in crate::engine) ended: Notify,
}

struct State {
    validity: Validity,
    end: Option<LossReason>,
}

impl Hold {
    pub(in crate::engine) fn new(
        id: u64,
        grant: Grant,
        validity: Validity,
        host: &dyn Host,
    ) -> Self {
        if !grant.lease.min_hold.is_zero() {
            grant.ownership.keep_until(host.now() + grant.lease.min_hold);
        }
        let state = Lock::new(State { validity, end: None });
        Self { id, grant, span: OnceLock::new(), state, ended: Notify::new() }
    }

    /// Why a hold with this validity is lost at `now`, if it is.
    pub(in crate::engine) fn loss_of(&self, validity: Validity, now: Moment) -> Option<LossReason> {
        match validity.covers(now) {
            true => None,
            false if validity.is_final() => Some(LossReason::MaxHold),
            false if self.grant.lease.fixed => Some(LossReason::Expired),
            false => Some(LossReason::NotRenewed),
        }
    }

    fn loss_at(&self, state: &State, now: Moment) -> Option<LossReason> {
        state.end.or_else(|| self.loss_of(state.validity, now))
    }

    pub(in crate::engine) fn validity(&self, host: &dyn Host) -> Result<Validity, LossReason> {
        let state = self.state.lock();
        self.loss_at(&state, host.now()).map_or(Ok(state.validity), Err)
    }

    /// Like `validity`, for a caller that may be in a forked child, where the hold counts as lost.
    pub(in crate::engine) fn validity_here(&self, host: &dyn Host) -> Result<Validity, LossReason> {
        if host.is_inherited() { Err(LossReason::Forked) } else { self.validity(host) }
    }

    /// The validity as of the last renewal, also after the end.
    pub(in crate::engine) fn last_validity(&self) -> Validity {
        self.state.lock().validity
    }

    /// Extends the validity after a quorum has confirmed a renewal that left no earlier than
    /// `sent`. Returns how much validity was left before that.
    pub(in crate::engine) fn prolong(
        &self,
        sent: Moment,
        usable: Duration,
        host: &dyn Host,
    ) -> Result<Duration, LossReason> {
        let mut state = self.state.lock();
        let now = host.now();
        self.loss_at(&state, now).map_or(Ok(()), Err)?;
        let left = state.validity.end() - now;
        state.validity = state.validity.renewed(sent, usable, now);
        Ok(left)
    }

    /// Ends the hold for `reason`, or for the loss that came first, and tells the holder.
    /// Returns the reason only to the first caller, who must then release it on the nodes.
    pub(in crate::engine) fn end(&self, reason: LossReason, host: &dyn Host) -> Option<LossReason> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return None;
        }
        let reason = self.loss_at(&state, host.now()).unwrap_or(reason);
        state.end = Some(reason);
        drop(state);
        self.ended.notify_waiters();
        Some(reason)
    }
}

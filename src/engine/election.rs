//! Elections: storing the winner's value once the lock is won, reading who leads, and observing
//! changes of leader.

use super::driver::Handle;
use super::errors;
use super::hold::HoldGuard;
use super::parts::Engine;
use super::take::{Call, WaitPolicy, acquire};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{before, sleep_until};
use crate::lease::Lease;
use crate::nodes::{Subscription, Votes};
use crate::proto::Moment;
use crate::proto::election::{self, Shown, Verdict, Watch};
use crate::script::messages::Heartbeat;
use crate::script::query::{Finding, Query};
use crate::script::{Answer, Leadership, LockSpec, Op};
use crate::sync::{Lock, until};
use futures::future::select;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// How long a candidate waits before it tries again, after it won but could not store its value.
const BETWEEN_CAMPAIGNS: Duration = Duration::from_millis(600);

/// Takes the lock, and then stores `value` on a quorum. The caller must have ruled out a fork, with
/// `Handle::check_process`.
pub(crate) async fn campaign(
    handle: &Arc<Handle>,
    spec: &Arc<LockSpec>,
    lease: Lease,
    mut policy: WaitPolicy,
    value: Arc<str>,
) -> Result<Arc<HoldGuard>> {
    let host = &**handle.host();
    let deadline = match policy {
        WaitPolicy::Try => host.now(),
        WaitPolicy::For(timeout) => host.now() + timeout,
    };
    loop {
        let guard = acquire(handle, Call::new(spec, lease), policy).await?;
        let error = match guard.show(value.clone()).await {
            Ok(()) => return Ok(guard),
            Err(error) if error.kind() == ErrorKind::Lost => {
                Error::new(ErrorKind::Unavailable, format!("{error}, before its value was stored"))
            }
            Err(error) => error,
        };
        drop(guard);
        let again = host.now() + BETWEEN_CAMPAIGNS;
        if error.kind() != ErrorKind::Unavailable || again >= deadline {
            return Err(error);
        }
        sleep_until(host, again).await;
        policy = WaitPolicy::For(deadline - again);
    }
}

/// Who leads, and when its lease ends unless it is renewed. See [`election::verdict`] for `known`.
pub(crate) async fn leader(
    engine: &Engine,
    spec: &Arc<LockSpec>,
    known: Option<u64>,
) -> Result<Option<(Leadership, Moment)>> {
    let nodes = &engine.nodes;
    let shown = |answer: &Answer| match answer {
        Answer::Pending => Shown::Pending,
        Answer::Seen(_) => {
            led(answer).map_or(Shown::Silent, |(it, _)| Shown::Token(it.token.into()))
        }
        Answer::Free => Shown::Nobody,
        _ => Shown::Silent,
    };
    let decide = |Votes { answers, quorum, .. }: Votes<'_>| {
        let verdict =
            election::verdict(quorum, &answers.iter().map(shown).collect::<Vec<_>>(), known);
        (verdict != Verdict::Pending).then(|| (verdict, answers.to_vec()))
    };
    let op = Op::Query(Query::Observe(spec.clone()).into());
    let ask = async || nodes.ask(&op, nodes.now()).until(decide).await;
    // Until a new client knows the members, it could count the answer of a node that is not one.
    if nodes.table.untried() != 0 && !nodes.table.has_quorum() {
        engine.discovery.seek(|| nodes.table.has_quorum()).await;
    }
    let (mut verdict, mut answers) = ask().await;
    if verdict == Verdict::NoQuorum {
        // The client may not know yet that the nodes are back.
        engine.discovery.refresh().await;
        (verdict, answers) = ask().await;
    }
    errors::refusal(nodes, false).map_or(Ok(()), Err)?;
    match verdict {
        Verdict::Nobody => Ok(None),
        Verdict::Leader(token) => {
            let showing =
                answers.iter().filter_map(led).filter(|(it, _)| u64::from(it.token) == token);
            let first_to_lapse = showing.min_by_key(|(_, left)| *left);
            Ok(first_to_lapse.map(|(leadership, left)| (leadership.clone(), nodes.now() + left)))
        }
        Verdict::NoQuorum | Verdict::Pending => {
            // A node that shows no leader has answered properly, so the error must not blame it.
            let heard = |it| if matches!(it, Answer::Free) { Answer::Done } else { it };
            Err(errors::no_quorum(nodes, spec, &answers.into_iter().map(heard).collect::<Vec<_>>()))
        }
    }
}

fn led(answer: &Answer) -> Option<(&Leadership, Duration)> {
    let Answer::Seen(finding) = answer else { return None };
    let Finding::Leader(leadership, left) = &**finding else { return None };
    Some((leadership, *left))
}

/// One caller's watch on an election. It does its work only while that caller waits.
pub(crate) struct Observation {
    spec: Arc<LockSpec>,
    shared: Arc<(Lock<Watch>, Notify)>,
    _subscription: Subscription,
}

impl Observation {
    pub(crate) fn new(engine: &Engine, spec: Arc<LockSpec>) -> Self {
        let shared = Arc::new((Lock::new(Watch::new(engine.nodes.random())), Notify::new()));
        let (state, host) = (shared.clone(), engine.nodes.host.clone());
        let listener = move |Heartbeat { token, left }| {
            if state.0.lock().heard(token, host.now() + left) {
                state.1.notify_waiters();
            }
        };
        let subscription = engine.nodes.observe(&spec, listener);
        Self { spec, shared, _subscription: subscription }
    }

    pub(crate) async fn next(&self, engine: &Engine) -> Result<Option<Leadership>> {
        let (nodes, watch) = (&engine.nodes, &self.shared.0);
        loop {
            self.until_due(engine).await?;
            let (known, news, began) = {
                let watch = watch.lock();
                (watch.leader(), watch.news(), nodes.now())
            };
            let found = leader(engine, &self.spec, known).await;
            let mut watch = watch.lock();
            let (leadership, lapses) = found.inspect_err(|_| watch.failed(nodes.now()))?.unzip();
            let token = leadership.as_ref().map(|it| it.token.into());
            if watch.saw(token, lapses.unwrap_or(Moment::NEVER), began, news) {
                return Ok(leadership.filter(|_| watch.leader().is_some()));
            }
        }
    }

    async fn until_due(&self, engine: &Engine) -> Result<()> {
        let (Engine { nodes, admission, .. }, (watch, changed)) = (engine, &*self.shared);
        let is_subscribed = || nodes.table.is_subscribed();
        loop {
            if admission.is_closed() {
                let message =
                    format!("the client is stopping, so it no longer observes {}", self.spec);
                return Err(Error::new(ErrorKind::Shutdown, message));
            }
            let subscribed = is_subscribed();
            let poll_at = || watch.lock().poll_at(subscribed);
            let due = poll_at();
            if due <= nodes.now() {
                return Ok(());
            }
            let news = pin!(until(changed, || poll_at() < due));
            let other =
                nodes.table.until(|| is_subscribed() != subscribed || admission.is_closed());
            before(&*nodes.host, due, select(news, pin!(other))).await;
        }
    }
}

//! Every log event and metric that the library gives out. A lock's name is never a metric's label,
//! since the number of names has no bound.

use crate::error::{Error, ErrorKind, LossReason};
use crate::token::FencingToken;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use tracing::Span;

/// Runs its body only with the `metrics` feature. The values before `=>` count as used either way,
/// so that a build without the feature has no warnings.
macro_rules! measure {
    ($($value:ident),* => $($body:tt)*) => {{
        #[cfg(feature = "metrics")]
        { $($body)* }
        $(let _ = &$value;)*
    }};
}

/// Gives a recorder the units and help texts.
pub(crate) fn describe_metrics() {
    measure!(=>
        use metrics::{Unit::Seconds, describe_counter as counter, describe_histogram as histogram};
        counter!("redfence_acquires_total", "Calls that asked the nodes for a lock, by outcome");
        counter!("redfence_token_raises_total", "Acquires that took a second round for the token");
        counter!("redfence_successions_total", "Calls of detach, resume and downgrade, by call and outcome");
        counter!("redfence_renewals_total", "Rounds of renewal, by outcome");
        counter!("redfence_losses_total", "Locks that ended before their release, by reason");
        metrics::describe_gauge!("redfence_oldest_hold_seconds", Seconds, "The age of the oldest lock held, as of the latest renewal");
        metrics::describe_gauge!("redfence_nodes_in_quarantine", "Nodes in quarantine, summed over the process's clients");
        metrics::describe_gauge!("redfence_other_views", "Clients whose nodes or max_ttl differ from the stored ones");
        counter!("redfence_node_errors_total", "Failed connections and commands, by node");
        counter!("redfence_node_clock_faults_total", "Node clocks that jumped, drifted or are far off, by node and kind");
        metrics::describe_gauge!("redfence_node_clock_offset_seconds", Seconds, "A node's clock less the median of all, by node");
        metrics::describe_gauge!("redfence_node_clock_rate", "A node's seconds in one of the client's");
        metrics::describe_gauge!("redfence_attempts_waiting", "Attempts that wait in the client, as the nodes are overloaded");
        histogram!("redfence_node_lag_seconds", Seconds, "How much longer than usual a quorum took to answer an attempt");
        histogram!("redfence_wait_seconds", Seconds, "From asking for a lock to the outcome");
        histogram!("redfence_hold_seconds", Seconds, "From taking a lock to its release or loss");
        histogram!("redfence_validity_left_seconds", Seconds, "What was left when a lock was renewed");
        histogram!("redfence_node_latency_seconds", Seconds, "Round trips of batches, by node");
    );
}

/// One call for a lock. If it is dropped before its end, it counts as cancelled.
pub(crate) struct Acquire<F: Fn() -> Duration> {
    waited: F,
    span: Span,
    outcome: &'static str,
}

impl<F: Fn() -> Duration> Acquire<F> {
    pub(crate) fn begin(lock: &impl Display, waited: F) -> Self {
        Self { waited, span: tracing::debug_span!("acquire", %lock), outcome: "cancelled" }
    }

    pub(crate) fn span(&self) -> Span {
        self.span.clone()
    }

    /// `tried` says that the caller made one try without waiting, so a failure counts as `busy` and
    /// not as `timeout`.
    pub(crate) fn end(mut self, outcome: Result<FencingToken, &Error>, tried: bool) {
        self.outcome = match outcome.map_err(Error::kind) {
            Ok(_) => "acquired",
            Err(ErrorKind::Timeout) if tried => "busy",
            Err(ErrorKind::Timeout) => "timeout",
            Err(ErrorKind::Misconfigured) => "misconfigured",
            Err(ErrorKind::Shutdown) => "shutdown",
            Err(_) => "unavailable",
        };
        match outcome {
            Ok(token) => tracing::debug!(parent: &self.span, %token, "acquired"),
            Err(error) => {
                tracing::debug!(parent: &self.span, outcome = self.outcome, %error, "not acquired");
            }
        }
    }
}

impl<F: Fn() -> Duration> Drop for Acquire<F> {
    fn drop(&mut self) {
        let (waited, outcome) = (&self.waited, self.outcome);
        measure!(waited, outcome =>
            metrics::counter!("redfence_acquires_total", "outcome" => outcome).increment(1);
            metrics::histogram!("redfence_wait_seconds", "outcome" => outcome).record(waited());
        );
    }
}

/// One call of `detach`, `resume` or `downgrade`. If it is dropped before its end, it counts as cancelled.
pub(crate) struct Transfer {
    call: &'static str,
    outcome: &'static str,
}

impl Transfer {
    pub(crate) fn begin(call: &'static str) -> Self {
        Self { call, outcome: "cancelled" }
    }

    pub(crate) fn end<T>(mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        self.outcome = match outcome.as_ref().map_err(Error::kind) {
            Ok(_) => "done",
            Err(ErrorKind::Lost) => "lost",
            Err(ErrorKind::InvalidInput) => "invalid",
            Err(ErrorKind::Misconfigured) => "misconfigured",
            Err(ErrorKind::Shutdown) => "shutdown",
            Err(_) => "unavailable",
        };
        let error = outcome.as_ref().err().map(tracing::field::display);
        tracing::debug!(call = self.call, outcome = self.outcome, error, "transfer ended");
        outcome
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let Self { call, outcome } = *self;
        measure!(call, outcome =>
            metrics::counter!("redfence_successions_total", "call" => call, "outcome" => outcome).increment(1);
        );
    }
}

/// Around the work that a guard runs, so that the work's own events name its lock and token.
pub(crate) fn work_span(lock: &impl Display, token: FencingToken) -> Span {
    tracing::debug_span!("locked", %lock, %token)
}

/// An acquire needed a second round to settle its token.
pub(crate) fn token_raised() {
    tracing::trace!(name: "token_raised", "raising the token");
    measure!(=> metrics::counter!("redfence_token_raises_total").increment(1););
}

/// Adds `change`, which may be negative, to the attempts that the client holds back because the
/// nodes are overloaded.
pub(crate) fn attempts_waiting(change: f64) {
    measure!(change => metrics::gauge!("redfence_attempts_waiting").increment(change););
}

pub(crate) fn nodes_lag(lag: Duration) {
    measure!(lag => metrics::histogram!("redfence_node_lag_seconds").record(lag););
}

pub(crate) fn overloaded(delay: Duration, waiting: usize) {
    tracing::warn!(
        ?delay,
        waiting,
        "the nodes are overloaded, so new locks wait in the client while held ones are renewed; ask \
         for fewer locks at once, give the nodes more CPU, or raise node_timeout if they are far away"
    );
}

pub(crate) fn hold_ended(
    lock: &impl Display,
    token: FencingToken,
    reason: LossReason,
    held: Duration,
    span: Option<&Span>,
) {
    if reason == LossReason::Released {
        tracing::debug!(%lock, %token, ?held, "released");
    } else {
        let _in_callers_span = span.map(Span::enter);
        tracing::warn!(%lock, %token, reason = reason.as_str(), ?held, "lock lost: {reason}");
        measure!(=> metrics::counter!("redfence_losses_total", "reason" => reason.as_str()).increment(1););
    }
    measure!(=> metrics::histogram!("redfence_hold_seconds").record(held););
}

pub(crate) fn renewed(left: Duration) {
    measure!(left =>
        metrics::counter!("redfence_renewals_total", "outcome" => "renewed").increment(1);
        metrics::histogram!("redfence_validity_left_seconds").record(left);
    );
}

pub(crate) fn renewal_failed(lock: &impl Display) {
    tracing::debug!(%lock, "no quorum answered a renewal");
    measure!(=> metrics::counter!("redfence_renewals_total", "outcome" => "failed").increment(1););
}

#[cfg(any(feature = "serde", feature = "tls"))]
pub(crate) fn file_is_stale(what: &str, cause: &dyn std::fmt::Display) {
    tracing::warn!(name: "file_is_stale", "keeping the last {what} that could be read: {cause}");
}

/// Something other than a live holder keeps a caller from its lock, such as a lack of quorum.
pub(crate) fn lock_is_out_of_reach(lock: &impl Display, cause: &str) {
    tracing::warn!(name: "out_of_reach", %lock, "cannot get the lock {lock} for now: {cause}");
}

pub(crate) fn release_failed(text: &str) {
    tracing::warn!(name: "release_failed", "{text}");
}

pub(crate) fn floor_is_unsaved(path: &std::path::Path, cause: &std::io::Error) {
    tracing::warn!(
        ?path,
        "a fence cannot write its new floor, and would lose it in a restart: {cause}"
    );
}

/// One client's part in the gauge of the oldest hold, which shows the largest age among all clients
/// of the process. Its address tells it from the others, so it is kept in an `Arc`.
#[derive(Default)]
pub(crate) struct OldestHold {
    is_counted: AtomicBool,
}

impl OldestHold {
    pub(crate) fn is_counted(&self) -> bool {
        self.is_counted.load(SeqCst)
    }

    /// `None` says that the client holds nothing.
    pub(crate) fn set(&self, age: Option<Duration>) {
        if self.is_counted.swap(age.is_some(), SeqCst) || age.is_some() {
            measure!(=>
                use {crate::sync::Lock, std::collections::BTreeMap};
                static AGES: Lock<BTreeMap<usize, Duration>> = Lock::new(BTreeMap::new());
                let (mut ages, client) = (AGES.lock(), std::ptr::from_ref(self).addr());
                match age {
                    Some(age) => ages.insert(client, age),
                    None => ages.remove(&client),
                };
                let oldest = ages.values().max().copied().unwrap_or_default();
                metrics::gauge!("redfence_oldest_hold_seconds").set(oldest);
            );
        }
    }
}

impl Drop for OldestHold {
    fn drop(&mut self) {
        self.set(None);
    }
}

pub(crate) fn key_was_rewritten(node: &str) {
    tracing::warn!(
        node,
        "node lost a held lock's key, as by eviction or a step of its clock; the lock was kept, and \
         the key is written again"
    );
}

/// How the client's settings differed from the stored set before, and how they do now.
pub(crate) fn settings_differ(before: Option<&str>, now: Option<&str>) {
    match now {
        _ if before == now => return,
        Some(now) => tracing::warn!(
            name: "settings_differ",
            "the stored set of nodes {now}; unless a change is being rolled out, correct this client's settings"
        ),
        None => tracing::info!("this client's nodes and max_ttl are the stored ones again"),
    }
    let change = f64::from(now.is_some()) - f64::from(before.is_some());
    measure!(change => metrics::gauge!("redfence_other_views").increment(change););
}

pub(crate) fn nodes_in_quarantine(before: usize, now: usize) {
    let change = now as f64 - before as f64;
    if before != now {
        measure!(change => metrics::gauge!("redfence_nodes_in_quarantine").increment(change););
    }
}

/// Takes a client that has ended out of the gauges.
pub(crate) fn forget_client(differed: bool, in_quarantine: usize) {
    nodes_in_quarantine(in_quarantine, 0);
    if differed {
        measure!(=> metrics::gauge!("redfence_other_views").decrement(1););
    }
}

/// `first` says that the client has only just met the node, so this is no recovery worth an `info`.
pub(crate) fn node_serves(node: &str, first: bool) {
    if first {
        tracing::debug!(node, "node serves");
    } else {
        tracing::info!(node, "node serves");
    }
}

pub(crate) fn node_in_quarantine(node: &str, cause: &impl Display, blank: bool) {
    if blank {
        tracing::info!(node, "node {cause}");
    } else {
        tracing::warn!(node, "node {cause}");
    }
}

pub(crate) fn node_is_out(node: &str, cause: &impl Display) {
    tracing::warn!(node, "node {cause}");
}

pub(crate) fn node_warning(node: &str, warning: &str) {
    tracing::warn!(node, "node {warning}");
}

pub(crate) fn node_clock(node: &str, offset_micros: i64, rate: Option<f64>) {
    measure!(node, offset_micros, rate =>
        let gauge = |name: &'static str| metrics::gauge!(name, "node" => node.to_owned());
        gauge("redfence_node_clock_offset_seconds").set(offset_micros as f64 / 1e6);
        if let Some(rate) = rate {
            gauge("redfence_node_clock_rate").set(rate);
        }
    );
}

pub(crate) fn clock_fault(node: &str, kind: &'static str, text: &str) {
    tracing::warn!(node, kind, "node {text}");
    measure!(=> metrics::counter!("redfence_node_clock_faults_total", "node" => node.to_owned(), "kind" => kind).increment(1););
}

pub(crate) fn node_replied(node: &str, latency: Duration) {
    measure!(node, latency =>
        metrics::histogram!("redfence_node_latency_seconds", "node" => node.to_owned()).record(latency);
    );
}

pub(crate) fn node_failed(node: &str) {
    measure!(node => metrics::counter!("redfence_node_errors_total", "node" => node.to_owned()).increment(1););
}

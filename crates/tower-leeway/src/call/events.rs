//! Every event that the layers emit. Each has a `reason`.
//!
//! `WARN` is for what an operator may have to act on, `INFO` for trouble that the layers are
//! dealing with, and `DEBUG` for their ordinary work.

use std::time::Duration;

use tracing::{Level, debug, event, info, warn};

use super::observed::Ending;
use crate::call::Priority;
use crate::call::advice::Reason;
use crate::call::frame::{Classification, Outgoing};
use crate::call::report::Attempt;
use crate::inspect::reading::Verdict;
use crate::inspect::reading::transport::TransportCause;

pub(super) const TARGET: &str = "tower_leeway";

fn millis(duration: Duration) -> i64 {
    super::spans::integer(duration.as_millis())
}

pub(crate) fn waiting(reason: &'static str) {
    debug!(target: TARGET, reason, "waiting");
}

pub(crate) fn waited(reason: &'static str, waited: Duration, gave_up: bool) {
    debug!(target: TARGET, reason, waited_ms = millis(waited), gave_up, "waited");
}

pub(crate) fn retrying(class: &Classification, sends: u32, wait: Duration) {
    let (reason, provider) = (class.verdict().as_str(), class.provider.as_deref());
    info!(target: TARGET, reason, provider, sends, wait_ms = millis(wait), "retrying");
}

pub(crate) fn stream_broke(reason: Reason) {
    warn!(target: TARGET, reason = reason.as_str(), "stream broke off");
}

/// A retry or a failover may hide the failure from the caller, and so from the call's own event.
#[cold]
pub(crate) fn connection_failed(attempt: &Attempt) {
    let (reason, provider) = (attempt.verdict().as_str(), attempt.provider());
    let cause = attempt.transport_cause().map(TransportCause::as_str);
    info!(target: TARGET, reason, cause, provider, "connection failed");
}

pub(crate) fn failing_over(provider: &str, verdict: Verdict) {
    let reason = verdict.as_str();
    // A failover hides a bad key or an empty account from every caller, and neither mends itself.
    if matches!(verdict, Verdict::Auth | Verdict::QuotaExhausted) {
        warn!(target: TARGET, reason, provider, "failing over");
    } else {
        info!(target: TARGET, reason, provider, "failing over");
    }
}

pub(crate) fn skipped(provider: &str, reason: Reason) {
    debug!(target: TARGET, reason = reason.as_str(), provider, "provider skipped");
}

pub(crate) fn hedging(provider: &str, delay: Duration) {
    info!(target: TARGET, reason = "slow", provider, waited_ms = millis(delay), "hedging");
}

pub(crate) fn overdue(provider: &str) {
    info!(target: TARGET, reason = "overdue", provider, "hedging");
}

pub(crate) fn breaker_opened(provider: &str, reason: &'static str, cool_down: Duration) {
    warn!(target: TARGET, reason, provider, wait_ms = millis(cool_down), "breaker opened");
}

pub(crate) fn breaker_half_open(provider: &str) {
    info!(target: TARGET, reason = "the cool-down ended", provider, "breaker half-open");
}

pub(crate) fn breaker_closed(provider: &str, reason: &'static str) {
    info!(target: TARGET, reason, provider, "breaker closed");
}

/// A caller over its quota is the serving layer's ordinary work. A full table of callers is not.
#[cfg(feature = "serving")]
pub(crate) fn caller_refused(refusal: &crate::call::frame::Refusal) {
    let (reason, detail, wait_ms) = (
        refusal.reason.as_str(),
        refusal.cause,
        refusal.wait.map(millis),
    );
    if refusal.reason == Reason::Overloaded {
        warn!(target: TARGET, reason, detail, "caller refused");
    } else {
        debug!(target: TARGET, reason, detail, wait_ms, "caller refused");
    }
}

pub(super) fn cancelled() {
    debug!(target: TARGET, reason = "dropped", "call cancelled");
}

#[cold]
pub(super) fn not_served(request: &Outgoing, ending: &Ending<'_>, reason: Reason) {
    let class = ending.class;
    let refused = class.turned_away().is_some();
    let cause = (request.call.record().sent().last()).and_then(Attempt::transport_cause);
    macro_rules! emit {
        ($level:expr) => {
            event!(
                target: TARGET,
                $level,
                reason = reason.as_str(),
                detail = class.refusal.as_ref().and_then(|refusal| refusal.cause),
                setting = class.refusal.as_ref().and_then(|refusal| refusal.setting),
                cause = cause.map(TransportCause::as_str),
                provider = class.provider.as_deref(),
                status = ending.status.map(|status| status.as_u16()),
                wait_ms = class.wait().map(millis),
                "call {}",
                if refused { "refused" } else { "failed" }
            )
        };
    }
    // A 404 is an answer like any other, and speculative calls are meant to be refused.
    let expected = if refused {
        request.call.priority() == Priority::SPECULATIVE
    } else {
        reason == Reason::BadRequest
    };
    if expected {
        emit!(Level::DEBUG);
    } else {
        emit!(Level::WARN);
    }
}

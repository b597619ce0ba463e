//! Sends a call again when that can succeed and is safe.
//!
//! | Outcome | What happens |
//! |---|---|
//! | Rate limited | Any request is sent again, never before the stated wait. If the call cannot wait so long, it ends at once. |
//! | No connection made | Any request is sent again, after a backoff. |
//! | 408, 5xx, timeout, cut | Sent again after a backoff, if the [`Profile`](crate::Profile) says that is safe. |
//! | Bad request, bad credential, spent credit | Never sent again. |
//!
//! While some calls succeed, every failure is retried. In an outage retries would only multiply the
//! load, so a breaker beneath holds them back or, without one, all calls share an allowance of them.
//! Waiting out a rate limit never draws on it. When the layer gives up, the
//! caller gets the provider's last response whole, with a [`Report`](crate::Report) attached.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_leeway::{ClassifiedRetryLayer, Profile};
//!
//! # let client = ();
//! let retry = ClassifiedRetryLayer::new()
//!     .profile(Profile::Llm)
//!     .max_attempts(3)
//!     .deadline(Duration::from_secs(90));
//! let service = ServiceBuilder::new().layer(retry).service(client);
//! ```

mod trend;

#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use self::trend::Trend;
use crate::call::frame::Resend;
use crate::call::frame::{Next, Outcome, Outgoing, Repeat, Step, service};
use crate::call::{Allowance, Settings, events};
use crate::inspect::reading::Verdict;
use crate::util::clock::{after, doubled};

/// Applies [`ClassifiedRetry`]. Clones, and every service made from them, share the allowance.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClassifiedRetryLayer {
    pub(crate) settings: Settings,
    first_backoff: Duration,
    max_backoff: Duration,
    allowance: Arc<Allowance>,
    /// The user chose the allowance, so it holds outside outages too.
    is_strict: bool,
    trend: Arc<Trend>,
}

service! {
    /// Sends a call again when that can succeed and is safe. See the [module](self).
    ClassifiedRetry for ClassifiedRetryLayer, replays
}

impl ClassifiedRetryLayer {
    /// At most 5 sends of a call to each provider, with a backoff from 0.5 s to 8 s.
    pub fn new() -> Self {
        Self {
            settings: Settings::resending(),
            first_backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(8),
            allowance: Allowance::usual(),
            is_strict: false,
            trend: Arc::default(),
        }
    }

    /// The backoff starts at `first` and doubles up to `max`. Each wait is drawn from the upper
    /// half of that, so that callers who failed together do not return together.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        (self.first_backoff, self.max_backoff) = (first, max);
        self
    }

    /// Allows `percent` retries for every hundred calls of the last ten seconds, and `per_second`
    /// more so that light traffic can retry too. One that you set holds at all times, and the
    /// default, 10 and 5, only in an outage. Neither covers the resends that failover makes for
    /// [`prefer_for`](crate::ProviderFailoverLayer::prefer_for).
    pub fn allowance(mut self, percent: u16, per_second: u16) -> Self {
        self.allowance = Allowance::new(percent, per_second);
        self.is_strict = true;
        self
    }

    /// Whether the default allowance stops a retry that no breaker would.
    fn is_denied(&self) -> bool {
        self.trend.is_outage() && !self.allowance.withdraw()
    }

    /// When to make send number `sends + 1`, if at all.
    fn next_send<E>(
        &self,
        request: &Outgoing,
        outcome: &Outcome<E>,
        sends: u32,
    ) -> Option<Instant> {
        let class = &outcome.class;
        // A failover layer above needs a send for each of its other providers.
        let call = &request.call;
        let most = if call.attempt.provider.is_some() {
            call.max_attempts_at_one()
        } else {
            call.max_attempts()
        };
        let spare_sends = call.sends_left() > call.attempt.fallbacks && sends < most;
        if !spare_sends || class.turned_away().is_some() || class.reading.forbids_retry {
            return None;
        }
        let is_safe = || !class.delivery.may_have_acted() || request.repeat() != Repeat::Never;
        let is_failure = match class.verdict() {
            Verdict::RateLimited
                if request.call.attempt.has_other_choices() || request.call.fails_fast() =>
            {
                return None;
            }
            Verdict::RateLimited => false,
            Verdict::Transient if is_safe() => true,
            _ => return None,
        };
        let now = Instant::now();
        let stated = class.wait().filter(|_| class.resend != Resend::Elsewhere);
        // The queue beneath spaces the calls out. It may not know this call again, as when each
        // attempt is signed anew, so a stated wait and any later backoff are still kept here.
        let is_queued = class.resend == Resend::Queued
            && !is_failure
            && (sends == 1 || outcome.overflow().is_some());
        // The pacer spaces most of the sends that it has refunded, so they add little to the backoff.
        let refunded = if is_failure {
            0
        } else {
            call.shared.free_sends()
        };
        let doublings = (sends - 1).saturating_sub(refunded - refunded / 4);
        let backoff = match is_queued {
            true => Duration::ZERO,
            false => doubled(self.first_backoff, doublings, self.max_backoff) / 2,
        };
        let earliest = after(now, stated.unwrap_or(backoff));
        let limit = request.call.wait_limit(now).end(None);
        let is_charged = self.is_strict && is_failure && class.resend != Resend::Elsewhere;
        if earliest >= limit
            || now >= request.call.deadline()
            || (is_charged && !self.allowance.withdraw())
        {
            return None;
        }
        let spread = if is_queued {
            backoff
        } else {
            backoff.max(stated.unwrap_or_default() / 10)
        };
        Some(earliest + spread.min((limit - earliest) / 2).mul_f64(fastrand::f64()))
    }
}

impl Default for ClassifiedRetryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl Step for ClassifiedRetryLayer {
    async fn run<N: Next>(&self, request: &mut Outgoing, next: &N) -> Outcome<N::Error> {
        self.allowance.deposit();
        let replayable = request.body.is_some();
        if replayable {
            request.keep();
            request.call.attempt.retries = Some(self.allowance.clone());
        }
        let (mut earlier, mut sends) = (None, 0);
        loop {
            let outcome = {
                let _unanswered = self.trend.begin();
                next.send(request).await
            };
            sends += 1;
            let class = &outcome.class;
            if class.verdict() == Verdict::Success {
                self.trend.succeeded();
                return outcome;
            }
            let is_unguarded = class.verdict() == Verdict::Transient
                && class.was_sent()
                && !matches!(class.resend, Resend::Guarded | Resend::Elsewhere);
            if is_unguarded {
                self.trend.failed();
            }
            let Some(at) = replayable
                .then(|| self.next_send(request, &outcome, sends))
                .flatten()
            else {
                return outcome.or_earlier(earlier);
            };
            events::retrying(class, sends, at.duration_since(Instant::now()));
            let may_be_denied = is_unguarded && !self.is_strict;
            // A failure that holds a connection open is not kept through a wait, so it is judged now.
            if may_be_denied && outcome.is_open() && self.is_denied() {
                return outcome;
            }
            earlier = outcome.kept();
            if at > Instant::now() {
                Box::pin(async {
                    request
                        .call
                        .wait("backoff", pin!(sleep_until(at)), || None)
                        .await
                        .ok()
                })
                .await;
            }
            // After the backoff, when the calls that were sent with this one have been answered.
            if let Some(failure) = earlier.take_if(|_| may_be_denied && self.is_denied()) {
                return failure;
            }
        }
    }
}

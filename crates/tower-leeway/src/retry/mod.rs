//! Sends a call again when that can succeed and is safe.
//!
//! | Outcome | What happens |
//! |---|---|
//! | Rate limited | Any request is sent again, never before the stated wait. If the call cannot wait so long, it ends at once. |
//! | No connection made | Any request is sent again, after a backoff. |
//! | 408, 5xx, timeout, cut | Sent again after a backoff, if the [`Profile`](crate::Profile) says that is safe. |
//! | Bad request, bad credential, spent credit | Never sent again. |
//!
//! Retries multiply the load on a provider just when it is failing, so all calls share an
//! allowance of them. Waiting out a rate limit does not draw on it. When the layer gives up, the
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

#[cfg(test)]
mod tests;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::Verdict;
use crate::call::{Allowance, Settings};
use crate::clock::{self, after, doubled};
use crate::monitor::events;
use crate::step::{Finding, Next, Outcome, Outgoing, Repeat, Step, service};

/// Applies [`ClassifiedRetry`]. Clones, and every service made from them, share the allowance.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClassifiedRetryLayer {
    pub(crate) settings: Settings,
    first_backoff: Duration,
    max_backoff: Duration,
    allowance: Arc<Allowance>,
}

service! {
    /// Sends a call again when that can succeed and is safe. See the [module](self).
    ClassifiedRetry for ClassifiedRetryLayer, replays
}

impl ClassifiedRetryLayer {
    /// At most 5 sends a call, with a backoff from 0.5 s to 8 s.
    pub fn new() -> Self {
        Self {
            settings: Settings::default(),
            first_backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(8),
            allowance: Allowance::usual(),
        }
    }

    /// The backoff starts at `first` and doubles up to `max`. Each wait is drawn from the upper
    /// half of that, so that callers who failed together do not return together.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        (self.first_backoff, self.max_backoff) = (first, max);
        self
    }

    /// Allows `percent` retries for every hundred calls of the last ten seconds, and `per_second`
    /// more so that light traffic can retry too. The default is 10 and 5.
    pub fn allowance(mut self, percent: u16, per_second: u16) -> Self {
        self.allowance = Allowance::new(percent, per_second);
        self
    }

    /// When to make send number `sends + 1`, if at all.
    fn next_send(&self, request: &Outgoing, finding: &Finding, sends: u32) -> Option<Instant> {
        // A failover layer above needs a send for each of its other providers.
        let spare_sends =
            request.sends_left() > request.leg.fallbacks && sends < request.max_attempts();
        if !spare_sends || finding.turned_away().is_some() || finding.reading.forbids_retry {
            return None;
        }
        let is_safe = || !finding.fate.may_have_acted() || request.repeat() != Repeat::Never;
        let is_failure = match finding.verdict() {
            Verdict::RateLimited if request.leg.impatient || request.fails_fast() => return None,
            Verdict::RateLimited => false,
            Verdict::Transient if is_safe() => true,
            _ => return None,
        };
        let now = clock::now();
        if finding.paced && !is_failure {
            return Some(now);
        }
        let backoff = doubled(self.first_backoff, sends - 1, self.max_backoff) / 2;
        let stated = finding.wait().filter(|_| !finding.reroutable);
        let earliest = after(now, stated.unwrap_or(backoff));
        let limit = request.wait_limit(now);
        let is_free = !is_failure || finding.reroutable;
        if earliest >= limit || !(is_free || self.allowance.withdraw()) {
            return None;
        }
        let spread = backoff.max(stated.unwrap_or_default() / 10);
        let spread = spread.min((limit - earliest) / 2);
        Some(earliest + spread.mul_f64(fastrand::f64()))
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
            request.leg.retries = Some(self.allowance.clone());
        }
        let (mut earlier, mut sends) = (None, 0);
        loop {
            let at = {
                let outcome = next.send(request).await;
                sends += 1;
                let finding = &outcome.finding;
                if !replayable || finding.verdict() == Verdict::Success {
                    return outcome.or_earlier(earlier);
                }
                let Some(at) = self.next_send(request, finding, sends) else {
                    return outcome.or_earlier(earlier);
                };
                events::retrying(finding, sends, at.duration_since(clock::now()));
                earlier = outcome.kept();
                at
            };
            if at > clock::now() {
                Box::pin(async { request.wait("backoff", pin!(sleep_until(at))).await }).await;
            }
        }
    }
}

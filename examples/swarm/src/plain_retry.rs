//! The baseline: retries with the backoff that OpenAI's and Anthropic's SDKs use.

use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use tokio::time::{Sleep, sleep};
use tower::retry::Policy;

use crate::agents::Prompt;

/// As many as tower-leeway allows itself. The SDKs stop at three.
pub(crate) const MAX_SENDS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);

/// Backs off exponentially with jitter, and never for less than the provider asks.
#[derive(Clone, Default)]
pub(crate) struct PlainRetry {
    retries: u32,
}

impl<B, E> Policy<Prompt, Response<B>, E> for PlainRetry {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Prompt, outcome: &mut Result<Response<B>, E>) -> Option<Sleep> {
        let asked = match outcome {
            Ok(response) if !may_pass(response.status()) => return None,
            Ok(response) => retry_after(response.headers()).unwrap_or_default(),
            Err(_) => Duration::ZERO,
        };
        let backoff = (FIRST_BACKOFF * 2u32.pow(self.retries)).mul_f64(1.0 - fastrand::f64() / 4.0);
        self.retries += 1;
        (self.retries < MAX_SENDS).then(|| sleep(backoff.max(asked)))
    }

    fn clone_request(&mut self, request: &Prompt) -> Option<Prompt> {
        Some(request.clone())
    }
}

fn may_pass(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name| headers.get(name)?.to_str().ok()?.parse().ok();
    (number("retry-after-ms").map(Duration::from_millis))
        .or(number("retry-after").map(Duration::from_secs))
}

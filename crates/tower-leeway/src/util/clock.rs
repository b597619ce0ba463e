//! Arithmetic on times, and limits that cost nothing until somebody has to wait.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Longer than any program runs, and short enough not to overflow an instant.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// `start + span`, for a span that a user or a peer chose.
pub(crate) fn after(start: Instant, span: Duration) -> Instant {
    start + span.min(FOREVER)
}

/// A duration with units, such as `500ms` or `1h 30m`.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // The parser panics on a sum just past the greatest duration, which takes a long text of many digits.
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    (text.len() <= 24 || digits <= 11).then(|| humantime::parse_duration(text).ok())?
}

/// The future's output, or `None` if `limit` comes first. A ready future never makes a timer.
pub(crate) fn before<F: Future>(
    limit: Instant,
    mut future: Pin<&mut F>,
) -> impl Future<Output = Option<F::Output>> {
    let mut timer = None;
    poll_fn(move |cx| {
        if let Poll::Ready(output) = future.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(limit)));
        timer.as_mut().poll(cx).map(|()| None)
    })
}

/// `first`, doubled `times` times, and at most `cap`.
pub(crate) fn doubled(first: Duration, times: u32, cap: Duration) -> Duration {
    first.saturating_mul(1 << times.min(30)).min(cap)
}

/// The tighter of two limits, either of which may be absent.
pub(crate) fn least<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

/// governor's clock: the time since an instant, on a clock that tests can pause.
#[cfg(any(feature = "ceilings", feature = "serving"))]
pub(crate) struct TokioClock(pub(crate) Instant);

#[cfg(any(feature = "ceilings", feature = "serving"))]
impl governor::clock::Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

//! How each provider words its quotas and its refusals.

mod errors;
mod headers;

use std::time::Duration;

pub(crate) use headers::Moment;

/// The rate-limit headers and error replies of a real provider.
///
/// The dialect does not choose the quotas, nor the shape of a successful reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// `x-ratelimit-{limit,remaining,reset}-{requests,tokens}`, with reset as a Go duration.
    OpenAi,
    /// OpenAI's names, with reset cut down to whole seconds, and the renewal period.
    Azure,
    /// `anthropic-ratelimit-*`, with reset as an instant and tokens to the nearest thousand.
    Anthropic,
    /// OpenAI's names, with reset to the nanosecond. An oversized request gets 413.
    Groq,
    /// No headers. A rejection's body has the wait, cut down to whole seconds.
    Gemini,
    /// Limit and remaining, with the period in the header's name, and no reset.
    Mistral,
    /// `x-ratelimit-*` for one quota, with reset in epoch seconds. Rejects with 403.
    GitHub,
    /// `x-ratelimit-*` as parallel lists, with reset in seconds from now.
    Brave,
    /// Limit and remaining alone.
    Serply,
    /// No headers, and errors under `detail.error`.
    Tavily,
    /// `RateLimit` and `RateLimit-Policy`, as in draft 10.
    Ietf,
    /// A bare 429 and nothing else.
    #[default]
    Silent,
}

fn seconds_up(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

fn millis_up(time: Duration) -> Duration {
    Duration::from_nanos_u128(time.as_nanos().next_multiple_of(1_000_000))
}

/// Writes a duration as Go does: `12ms`, `8.64s`, `20m52.666s`.
fn go_duration(time: Duration) -> String {
    let (hours, minutes) = (time.as_secs() / 3600, time.as_secs() / 60 % 60);
    let seconds = Duration::new(time.as_secs() % 60, time.subsec_nanos()).as_nanos() as f64 / 1e9;
    match time.as_secs() {
        0 if !time.is_zero() => format!("{}ms", time.as_nanos() as f64 / 1e6),
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

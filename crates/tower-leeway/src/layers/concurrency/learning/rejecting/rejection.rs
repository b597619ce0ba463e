//! What one rejection says about the number of slots.

use std::time::Duration;

use tokio::time::Instant;

use crate::layers::concurrency::learning::open_calls::{CallId, MAX_OVERTAKING, OpenCalls};

const LONGEST_SHED: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_micros(1);

/// How strongly a response points to a limit on calls at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// The provider says so.
    Stated,
    /// A 503 or 529, which is how servers shed load, and also how they fail.
    Shed,
    /// A 429 that gives no reason, which usually means a rate.
    Bare,
}

/// What the call and its response tell, apart from any count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Response {
    pub(crate) signal: Signal,
    pub(crate) stated_wait: Option<Duration>,
    /// The call has been sent before.
    pub(crate) is_resend: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rejection {
    pub(super) id: CallId,
    pub(super) signal: Signal,
    pub(super) sent: Instant,
    pub(super) arrived: Instant,
    pub(super) stated_wait: Option<Duration>,
    is_resend: bool,
    /// The earlier calls that are still open. Up to jitter, this is the provider's limit: replies
    /// that left before the rejection have arrived before it.
    pub(super) open: usize,
    /// The fewest and the most of our calls that the provider can have held.
    pub(super) at_least: usize,
    pub(super) at_most: usize,
}

impl Rejection {
    /// Takes the call out of `calls`. `None` if it is not among them.
    pub(crate) fn of(
        id: CallId,
        response: Response,
        now: Instant,
        calls: &mut OpenCalls,
    ) -> Option<Self> {
        let open = calls.position(id)?;
        let call = calls.remove_rejected(open)?;
        let overtaking = ((now - call.sent) / 4).min(MAX_OVERTAKING);
        Some(Self {
            id,
            signal: response.signal,
            sent: call.sent,
            arrived: now,
            stated_wait: response.stated_wait,
            is_resend: response.is_resend,
            open,
            at_least: (call.sent.checked_sub(overtaking + TICK))
                .map_or(0, |time| calls.sent_by(time)),
            at_most: call.ahead.max(calls.sent_by(call.sent + overtaking)),
        })
    }

    /// Whether it may only be a request that always fails, failing again.
    pub(super) fn may_be_the_requests_fault(&self) -> bool {
        self.is_resend && self.signal == Signal::Shed
    }

    /// Whether it took so long that the provider must have worked on the call. Shedding is quick.
    pub(crate) fn is_slow_failure(&self, usual: Duration) -> bool {
        let longest = if usual.is_zero() {
            LONGEST_SHED
        } else {
            LONGEST_SHED.min(usual * 3 / 4)
        };
        self.signal == Signal::Shed && self.arrived - self.sent > longest
    }

    /// Whether it came with `edge` calls open, give or take those that may have overtaken it.
    pub(super) fn is_at(&self, edge: usize) -> bool {
        let blur = self.open.saturating_sub(self.at_least) + with_jitter(edge) - edge;
        self.open.abs_diff(edge) <= blur + 1
    }

    pub(crate) fn calls_in_the_way(&self) -> usize {
        self.at_most
    }
}

/// A count with room for the jitter that blurs large ones.
pub(super) fn with_jitter(count: usize) -> usize {
    count + count / 32
}

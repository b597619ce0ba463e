//! Measuring a bucket's refill by the calls that it admits between two moments when it is empty.

use std::ops::Range;

use crate::layers::rate::quota::Seconds;
use crate::layers::rate::quota::history::History;
use crate::layers::rate::quota::streak::Streak;

/// How much the time that a call takes to reach the provider may vary.
pub(super) const JITTER: Seconds = 0.01;
/// A bucket is taken to regain at most this many times what was counted.
const MAX_SPILL: f64 = 8.0;

/// A moment when the provider's bucket had run empty.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Exhaustion {
    pub(super) at: Seconds,
    /// How many calls had been admitted.
    pub(super) admitted: f64,
    /// The least that it held. It held less than one call, or just one after an exact wait.
    pub(super) least: f64,
    /// How many of the admitted calls may have come after it.
    pub(super) admitted_late: f64,
}

impl Exhaustion {
    pub(super) fn at(at: Seconds, admitted: f64) -> Self {
        Self {
            at,
            admitted,
            least: 0.0,
            admitted_late: 0.0,
        }
    }

    /// The start of `streak`, in a bucket that is thought to regain `rate`.
    pub(super) fn entering(streak: &Streak, rate: f64) -> Self {
        let regained = rate * (streak.first_rejected - streak.last_admitted);
        match streak.stated_end {
            Some((end, true)) if streak.is_wait_reliable => Self {
                least: 1.0,
                ..Self::at(end, streak.admitted)
            },
            _ => Self {
                least: if regained < 1.0 { regained } else { 0.0 },
                admitted_late: streak.admitted_late,
                ..Self::at(streak.first_rejected, streak.admitted)
            },
        }
    }

    /// Its end. Rejections may count against the bucket, so after several it may hold nothing.
    pub(super) fn leaving(streak: &Streak, rate: f64) -> Self {
        let start = Self::entering(streak, rate);
        match start.least == 1.0 || streak.last_rejected == streak.first_rejected {
            true => start,
            false => Self {
                admitted_late: streak.admitted_late,
                ..Self::at(streak.last_rejected, streak.admitted)
            },
        }
    }

    /// What the bucket regained from this moment until a `later` one, if it was never full.
    pub(super) fn until(self, later: Self) -> Refill {
        let levels = (later.least - self.least) / 2.0;
        let calls = (later.admitted - self.admitted + levels).max(0.5);
        let time = (later.at - self.at).max(JITTER);
        Refill {
            calls,
            time,
            error: 1.0 - (self.least + later.least) / 2.0
                + later.admitted_late
                + JITTER * calls / time,
        }
    }
}

/// The highest rate, from `least` up, at which a bucket could have held as little as `left_over` at the
/// end of `span`.
///
/// A count leaves out what a full bucket has spilled. But a bucket holds at least as much as was ever
/// drawn from it, and is empty only when that much has been drawn again, which a faster refill would
/// have prevented. This is the true rate if the bucket has been drawn from full to empty before.
pub(super) fn highest_rate(
    history: &History,
    span: &Range<Seconds>,
    least: f64,
    left_over: f64,
) -> f64 {
    let (mut low, mut high) = (least, MAX_SPILL * least);
    while high > 1.005 * low {
        let rate = (low * high).sqrt();
        let drawdown = history.drawdown(span, rate);
        match drawdown.at_end + left_over >= drawdown.deepest {
            true => low = rate,
            false => high = rate,
        }
    }
    low
}

/// So many `calls`, give or take `error`, in so much `time`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refill {
    pub(super) calls: f64,
    pub(super) time: Seconds,
    pub(super) error: f64,
}

impl Refill {
    pub(super) fn rate(self) -> f64 {
        self.calls / self.time
    }

    pub(super) fn relative_error(self) -> f64 {
        self.error / self.calls
    }

    pub(super) fn agrees_with(self, other: Self) -> bool {
        (self.rate() / other.rate() - 1.0).abs() <= self.relative_error() + other.relative_error()
    }

    /// This and the `next` as one measurement.
    pub(super) fn then(self, next: Self) -> Self {
        Self {
            calls: self.calls + next.calls,
            time: self.time + next.time,
            error: self.error.max(next.error),
        }
    }

    pub(super) fn most_rate(self) -> f64 {
        self.rate() * (1.0 + self.relative_error())
    }

    /// The least rate that it allows, unless it is so rough that this would be next to nothing.
    pub(super) fn least_rate(self) -> f64 {
        self.rate() * (1.0 - self.relative_error().min(0.25))
    }
}

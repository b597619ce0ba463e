//! Measuring a limit that no header reports.
//!
//! A rejection shows that the limit is exhausted, so the calls admitted between two streaks of
//! rejections measure it. It is taken for a [bucket](bucket), unless it stays exhausted for longer
//! than a steady refill explains, which makes it a [window](window).
//!
//! Calls then keep just under the limit. Now and again a test goes above it, ever faster, until a
//! call is rejected. That measures the limit again, and finds one that has risen or is gone. A
//! rejection outside a test is a surprise, and several close together mean that slowing down does
//! not help.

mod bucket;
mod refill;
mod window;

use self::bucket::Bucket;
use self::refill::Exhaustion;
use self::window::Window;
use super::Seconds;
use super::history::History;
use super::noise::Pace;
use super::streak::Streak;

/// The wait after the first streak. Real limits are seldom stated for a shorter period.
pub(super) const FIRST_WAIT: Seconds = 1.0;
/// A small bucket spills its refill during that wait, which spoils the measurement. So where calls
/// come quickly, one probe goes after the time of this many of them, and no sooner than a share of the wait.
const CALLS_IN_FIRST_WAIT: f64 = 5.0;
const MIN_FIRST_WAIT: f64 = 0.2;
/// A first streak is forgotten if no second follows in this time, plus four times its length.
const MEASURING_TIME: Seconds = 10.0;
/// A steady refill would have admitted this many calls while a window stays exhausted.
const MISSED_IN_A_WINDOW: f64 = 1.0;
/// Tests cost one rejection in this many calls at first, and in the second number at least.
const CALLS_PER_REJECTION: (f64, f64) = (80.0, 500.0);
/// Under this rate, each call waits for seconds.
const SLOW: f64 = 0.4;
/// Tests are at least this far apart.
const MIN_TEST_INTERVAL: Seconds = 8.0;
/// Surprises count together while they are fewer than this many calls apart.
const SURPRISE_SPACING: f64 = 60.0;
/// A streak that comes within this many calls of the last is a surprise too.
const SHORT_RUN: f64 = 5.0;
/// This many surprises together refute a window, and any limit.
const SURPRISES_AGAINST_WINDOW: f64 = 3.0;
const SURPRISES_AGAINST_LIMIT: f64 = 4.0;

/// A limit as other processes are told of it: so many calls in so many seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Measured<Time> {
    pub(crate) calls: f64,
    pub(crate) seconds: f64,
    /// For a window, a time at which one began.
    pub(crate) edge: Option<Time>,
}

impl<Time> Measured<Time> {
    /// The same limit, with its edge on another clock.
    pub(crate) fn map_edge<T>(self, convert: impl FnOnce(Time) -> T) -> Measured<T> {
        Measured {
            calls: self.calls,
            seconds: self.seconds,
            edge: self.edge.map(convert),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Shape {
    #[default]
    Unknown,
    /// There has been one streak, and calls go unpaced until the next.
    Measuring(Window),
    Bucket(Bucket),
    Window(Window),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unreported {
    shape: Shape,
    /// The latest streak, and when the probe that ended it was sent.
    last: Exhaustion,
    resumed_at: Seconds,
    streaks: u32,
    /// For how long the limit certainly stayed exhausted then.
    blocked_for: Seconds,
    longest_gap: Seconds,
    /// The concurrency layer has taken the rejections over, and may be wrong.
    is_set_aside: bool,
    surprises: Surprises,
}

/// Rejections that came although the calls kept under the limit.
#[derive(Clone, Copy, Debug, Default)]
struct Surprises {
    streaks: f64,
    rejections: f64,
    /// The count of admitted calls at the streak before the first of them, and at the last.
    from: f64,
    to: f64,
}

/// What follows from a streak, if it is real.
#[derive(Clone, Copy, Debug)]
pub(super) struct Revision {
    pub(super) limit: Unreported,
    /// When the limit should have room again.
    pub(super) room_at: Seconds,
    pub(super) confidence: Confidence,
    /// The rejections and the calls that refuted the limit, if they did.
    pub(super) noise: Option<(f64, f64)>,
}

/// What the time at which a limit should have room rests on.
#[derive(Clone, Copy, Debug)]
pub(super) enum Confidence {
    /// It is the end of a window that keeps changing, which may be no window at all.
    None,
    /// It is the earliest time, and nothing tells how much later it may be.
    Least,
    /// It is the end of a window that has been seen once.
    Guessed,
    /// It is the end of a window that has been seen to repeat.
    Measured,
}

impl Unreported {
    /// How calls are now being paced.
    pub(super) fn pace(&self, history: &History) -> Pace {
        match &self.shape {
            Shape::Unknown => Pace::Free,
            Shape::Bucket(bucket) if !bucket.is_testing() => Pace::Under,
            Shape::Window(window) if !window.is_full(history.total().calls) => Pace::Under,
            _ => Pace::Over,
        }
    }

    /// The calls a second that it allows in the long run, once that is measured.
    pub(super) fn rate(&self) -> Option<f64> {
        self.measured().map(|limit| limit.calls / limit.seconds)
    }

    pub(super) fn measured(&self) -> Option<Measured<Seconds>> {
        match &self.shape {
            Shape::Bucket(bucket) => Some(bucket.measured()),
            Shape::Window(window) => Some(window.measured()),
            Shape::Unknown | Shape::Measuring(_) => None,
        }
    }

    /// A limit that another process has measured.
    pub(super) fn assumed(limit: Measured<Seconds>, now: Seconds, history: &History) -> Self {
        let last = Exhaustion::at(now, history.total().calls);
        Self {
            shape: match limit.edge {
                Some(edge) => Shape::Window(Window::assumed(limit, edge, now, history)),
                None => Shape::Bucket(Bucket::assumed(limit, 0.01, last)),
            },
            last,
            resumed_at: now,
            ..Self::default()
        }
    }

    /// Notes that the rejections have been put down to a limit on calls at once, which is on trial.
    /// Calls must go faster to try it. Should it prove wrong, what has been measured still holds.
    pub(super) fn set_aside(&mut self) {
        self.test_now();
        self.is_set_aside = self.is_suspected();
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.is_set_aside
    }

    /// The calls a second at which to resume after a streak, where a window is to be filled.
    pub(super) fn burst_rate(&self) -> Option<f64> {
        match &self.shape {
            Shape::Window(window) => Some(3.0 * window.measured().calls),
            _ => None,
        }
    }

    /// Whether the next call would rely on the edge of a window that is not yet proven.
    pub(super) fn needs_probe(&mut self) -> bool {
        match &mut self.shape {
            Shape::Window(window) => window.needs_probe(),
            _ => false,
        }
    }

    /// Whether calls are paced at a guess, above the rate that has been measured.
    pub(super) fn is_guessing(&self) -> bool {
        matches!(&self.shape, Shape::Bucket(bucket) if bucket.is_exploring() && !bucket.is_testing())
    }

    /// Whether there has been one streak, and no measurement yet.
    pub(super) fn is_measuring(&self) -> bool {
        matches!(self.shape, Shape::Measuring(_))
    }

    /// Whether calls go as they come, although a limit is suspected.
    pub(super) fn holds_nothing_back(&self, now: Seconds) -> bool {
        match &self.shape {
            Shape::Bucket(bucket) => bucket.is_wide_open(now),
            _ => self.is_measuring(),
        }
    }

    /// Brings the next test forward.
    pub(super) fn test_now(&mut self) {
        match &mut self.shape {
            Shape::Bucket(bucket) => bucket.test_now(),
            Shape::Window(window) => window.test_now(),
            Shape::Unknown | Shape::Measuring(_) => {}
        }
    }

    /// How many surprises there have lately been.
    pub(super) fn surprises(&self) -> f64 {
        self.surprises.streaks
    }

    /// Whether a test is under way of a bucket that has had no surprise.
    pub(super) fn is_undisputed(&self) -> bool {
        let is_testing = matches!(&self.shape, Shape::Bucket(bucket) if bucket.is_testing());
        is_testing && self.streaks >= 2 && self.surprises.streaks == 0.0
    }

    /// Whether there are signs of a limit.
    pub(super) fn is_suspected(&self) -> bool {
        !matches!(self.shape, Shape::Unknown)
    }

    /// When the next call may go, or `None` if the limit has just been found to be gone. A rejection takes `rejection_delay` to come back.
    pub(super) fn ready_at(
        &mut self,
        now: Seconds,
        rejection_delay: Seconds,
        history: &History,
    ) -> Option<Seconds> {
        let expires_at = self.resumed_at + MEASURING_TIME + 4.0 * self.blocked_for;
        let ready = match &mut self.shape {
            Shape::Measuring(_) if now >= expires_at => {
                *self = Self::default();
                Some(now)
            }
            Shape::Unknown => Some(now),
            Shape::Measuring(window) => Some(
                window
                    .ready_at(now, rejection_delay, history)
                    .unwrap_or(now),
            ),
            Shape::Bucket(bucket) => bucket.ready_at(now, history),
            Shape::Window(window) => window.ready_at(now, rejection_delay, history),
        };
        if ready.is_none() {
            *self = Self::default();
        }
        ready
    }

    /// Notes a call, before the history does.
    pub(super) fn spend(&mut self, now: Seconds, rejection_delay: Seconds, history: &History) {
        match &mut self.shape {
            Shape::Bucket(bucket) => bucket.spend(now, rejection_delay),
            Shape::Measuring(window) | Shape::Window(window) => {
                window.spend(now, rejection_delay, history);
            }
            Shape::Unknown => {}
        }
    }

    /// Takes back a call that the provider did not count.
    pub(super) fn refund(&mut self, now: Seconds) {
        if let Shape::Bucket(bucket) = &mut self.shape {
            bucket.take(-1.0, now);
        }
    }

    /// Notes that the probe sent at `sent` ended the streak of which this is the revision.
    pub(super) fn resume(&mut self, sent: Seconds, history: &History) {
        self.resumed_at = sent;
        match &mut self.shape {
            Shape::Bucket(bucket) => bucket.take(history.total().calls - self.last.admitted, sent),
            Shape::Measuring(window) | Shape::Window(window) => {
                window.begin(sent, self.last.admitted);
            }
            Shape::Unknown => {}
        }
    }

    /// What to believe after `streak`, as far as it has come.
    pub(super) fn revised(&self, streak: &Streak, history: &History) -> Revision {
        let mut next = Self {
            last: Exhaustion::leaving(streak, self.rate().unwrap_or(0.0)),
            blocked_for: streak.blocked_for(),
            longest_gap: streak.longest_gap,
            streaks: self.streaks.saturating_add(1),
            surprises: self.surprises_with(streak),
            is_set_aside: false,
            ..*self
        };
        let longest_block = self.blocked_for.max(next.blocked_for);
        let may_be_window = next.surprises.streaks < SURPRISES_AGAINST_WINDOW;
        // If the limit is a window, the next may hold as many calls as this one did.
        let unknown = Window::new(streak.admitted - self.last.admitted);
        let recent = history.since(streak.began - FIRST_WAIT).calls;
        let is_first_probe = self.streaks == 0 && streak.failed_probes == 0;
        let share = match is_first_probe {
            true => (CALLS_IN_FIRST_WAIT / recent.max(1.0)).clamp(MIN_FIRST_WAIT, 1.0),
            false => 1.0,
        };
        let remeasured = (Shape::Measuring(unknown), streak.began + share * FIRST_WAIT);
        let room_at;
        (next.shape, room_at) = match self.shape {
            Shape::Unknown => remeasured,
            Shape::Measuring(window) => self.measure(window, streak, may_be_window, history),
            Shape::Window(window) if may_be_window && !window.is_better_paced() => {
                let window = window.revised(streak, longest_block, history);
                (Shape::Window(window), window.room_at(streak))
            }
            Shape::Window(window) => {
                let bucket = Bucket::assumed(window.measured(), 0.2, next.last);
                (Shape::Bucket(bucket), bucket.refilled_at())
            }
            Shape::Bucket(bucket) => {
                let bucket = bucket.revised(streak, history);
                let missed = streak.longest_gap * self.rate().unwrap_or(0.0);
                match missed > 2.5 * MISSED_IN_A_WINDOW {
                    true => remeasured,
                    false => (Shape::Bucket(bucket), bucket.refilled_at()),
                }
            }
        };
        let Surprises {
            streaks,
            rejections,
            from,
            to,
        } = next.surprises;
        let is_refuted = streaks >= SURPRISES_AGAINST_LIMIT;
        Revision {
            limit: if is_refuted { Self::default() } else { next },
            room_at,
            confidence: match next.shape {
                Shape::Window(window) if is_refuted || window.is_doubtful() => Confidence::None,
                Shape::Window(window) if window.is_confirmed() => Confidence::Measured,
                Shape::Window(_) => Confidence::Guessed,
                _ => Confidence::Least,
            },
            noise: is_refuted.then_some((rejections, rejections + to - from)),
        }
    }

    /// The limit that the unpaced calls since the first streak show, and when it has room.
    fn measure(
        &self,
        window: Window,
        streak: &Streak,
        may_be_window: bool,
        history: &History,
    ) -> (Shape, Seconds) {
        let calls = streak.admitted - self.last.admitted;
        let refill = self
            .last
            .until(Exhaustion::at(streak.first_rejected, streak.admitted));
        let gap = self.longest_gap.max(streak.longest_gap);
        let missed = gap * (refill.calls - refill.error.min(0.5)) / refill.time;
        let window = window.revised(streak, self.blocked_for.max(streak.blocked_for()), history);
        if may_be_window && calls >= 2.0 && missed >= MISSED_IN_A_WINDOW + self.last.least {
            return (Shape::Window(window), window.ends_at());
        }
        let bucket = Bucket::measured_from(self.last, streak, gap, history);
        (Shape::Bucket(bucket), bucket.refilled_at())
    }

    fn surprises_with(&self, streak: &Streak) -> Surprises {
        let is_surprise = match &self.shape {
            Shape::Bucket(bucket) => !bucket.is_exploring(),
            Shape::Window(window) => !window.is_full(streak.admitted),
            Shape::Unknown | Shape::Measuring(_) => false,
        };
        let mut surprises = self.surprises;
        if surprises.streaks == 0.0 || streak.admitted - surprises.to > SURPRISE_SPACING {
            surprises = Surprises {
                from: self.last.admitted,
                ..Surprises::default()
            };
        }
        // No test ends so soon, so what seems to be one is a limit that never holds.
        let is_short = self.streaks >= 2
            && streak.admitted - self.last.admitted
                < if matches!(self.shape, Shape::Bucket(_)) {
                    3.0
                } else {
                    SHORT_RUN
                };
        if is_surprise || is_short {
            surprises.streaks += 1.0;
            surprises.rejections += streak.rejections.min(3.0);
            surprises.to = streak.admitted;
        } else if streak.is_costly
            && self.streaks >= 2
            && streak.admitted - self.last.admitted < SURPRISE_SPACING / 2.0
        {
            surprises.streaks += 0.7;
            surprises.rejections += streak.rejections.min(2.0);
            surprises.to = streak.admitted;
        } else if streak.admitted - self.last.admitted >= 2.0 * SHORT_RUN {
            surprises.streaks = (surprises.streaks - 0.34).max(0.0);
        }
        surprises
    }
}

/// How many calls go between tests that cost so many `rejections`, at this `rate`. A limit that has
/// held for many `calls` is tested more seldom.
fn test_interval(rate: f64, rejections: f64, calls: f64) -> f64 {
    let (least, most) = CALLS_PER_REJECTION;
    (rejections * (calls / 8.0).clamp(least, most)).max(rate * MIN_TEST_INTERVAL)
}

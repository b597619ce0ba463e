//! An unreported limit that refills steadily.
//!
//! Calls go at the least rate that the count allows, or at a guess above it. A bucket that was full
//! has spilled some of its refill, which a count leaves out. How far the calls can have drawn it down
//! tells whether it has, and what to guess. A test before it can fill again then settles the rate.

use super::refill::{Exhaustion, JITTER, Refill, highest_rate};
use super::{Measured, SLOW, test_interval};
use crate::layers::rate::bucket::TokenBucket;
use crate::layers::rate::quota::history::History;
use crate::layers::rate::quota::streak::Streak;
use crate::layers::rate::quota::{Seconds, TIMER_SLACK};

/// However slow it seems, a call goes this often a second, so that none gives up waiting.
const MIN_RATE: f64 = 1.0 / 30.0;
/// The pace is this share under the measured rate.
const MARGIN: f64 = 0.003;
/// A test begins this share above the rate, and that share grows by the factor with each step.
const FIRST_EXCESS: f64 = 0.05;
const EXCESS_GROWTH: f64 = 1.5;
/// One that calls are piling up for begins at this share.
const URGENT_EXCESS: f64 = 0.5;
/// Past this share, the pace no longer spaces calls to speak of.
const WIDE_OPEN: f64 = 10.0;
/// A measurement is tested once this many times its calls have gone.
const EXTRAPOLATION: f64 = 4.0;
/// After a surprise the pace is this share of the last. A test soon measures it.
const CUT: f64 = 0.7;
/// A test that is to follow soon comes after this many calls, which give the bucket some to spare.
const CALLS_BEFORE_RETEST: f64 = 8.0;
/// The calls this long before the first streak show how much the bucket holds.
const OPENING: Seconds = 10.0;
/// A test that finds this many calls to spare may have found the bucket full.
const SURPLUS: f64 = 2.5;
/// A bucket that has just rejected a test is taken to hold this part of a call.
const LEFT_OVER: f64 = 0.5;
/// The likely rate is tried if it is this many times the counted one.
const LIKELY_SPILL: f64 = 1.02;
/// A test follows soon if the rate may be this many times as high, unless it is under so many calls a
/// second, where a rejection weighs more.
const POSSIBLE_SPILL: f64 = 1.15;
const RATE_WORTH_A_TEST: f64 = 4.0;
/// A test that raises the rate by this factor has not found its top, and is repeated after so many calls.
const RISE: f64 = 1.1;
const CALLS_AFTER_RISE: f64 = 16.0;
/// A bucket is large if it holds the refill of this many seconds.
const LARGE: Seconds = 2.5;
/// Above this rate, the next whole number is too near to be worth a guess.
const MAX_WHOLE_GUESS: f64 = 12.0;
/// A guess is at most this many times what has been measured.
const MAX_GUESS: f64 = 1.5;
/// A guess that has held for this many calls was right, so a rejection then means a change.
const CALLS_TO_PROVE_GUESS: f64 = 40.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bucket {
    /// It grows longer for as long as new counts agree with it.
    refill: Refill,
    /// A higher rate that is being tried, and the lowest that was tried in vain.
    guess: Option<f64>,
    too_fast: f64,
    /// The most calls that it is known to hold.
    capacity: f64,
    /// The limit has not been seen to change since this time.
    steady_since: Seconds,
    /// The latest time that it ran empty.
    last: Exhaustion,
    pace: TokenBucket,
    calls_to_test: f64,
    /// A test is also due from this time, however few calls have gone.
    test_by: Seconds,
    /// During a test, the share by which the pace is above the rate.
    excess: Option<f64>,
}

impl Bucket {
    /// The bucket that was empty at `first`, and again in `streak`. It has stayed empty through a `gap`.
    pub(super) fn measured_from(
        first: Exhaustion,
        streak: &Streak,
        gap: Seconds,
        history: &History,
    ) -> Self {
        let mut refill = first.until(Exhaustion::entering(streak, 0.0));
        refill.time = refill.time.max(gap * refill.calls);
        let mut bucket = Self::new(refill, 1.0, first.at - OPENING);
        bucket.guess = Some(refill.rate().round()).filter(|it| {
            *it > refill.least_rate() && *it <= refill.most_rate().min(MAX_WHOLE_GUESS)
        });
        let test_after = bucket.allow_for_spill(0.0, streak, history);
        let mut bucket = bucket.restarted(Exhaustion::leaving(streak, 0.0), Some(streak));
        bucket.calls_to_test = bucket.calls_to_test.min(test_after);
        bucket
    }

    /// Guesses at a higher rate if the counts seem to have left out a spill. Returns after how many
    /// calls to test the bucket, which is before it can fill again if they may have. The pace was
    /// `before` until this `streak`.
    fn allow_for_spill(&mut self, before: f64, streak: &Streak, history: &History) -> f64 {
        let span = self.steady_since..streak.full_until.max(streak.last_rejected);
        // The opening burst shows the capacity best, so the whole history counts. After a limit has
        // fallen far, that hides a spill, and the rate is only what was counted.
        let all = f64::MIN..span.end;
        let highest = |left_over| highest_rate(history, &all, self.refill.least_rate(), left_over);
        // Two bursts that are alike say little of the rate, where a burst and a test say much.
        let likely = highest(if self.is_testing() { LEFT_OVER } else { 0.0 });
        let possible = highest(1.0);
        let counted = self.refill.most_rate();
        let has_spilled = likely > counted.max(self.rate()) * LIKELY_SPILL;
        self.guess = match has_spilled {
            true => Some(likely),
            // A large bucket has spilled nothing, so a guess above its count is wrong.
            false => {
                (self.guess).filter(|guess| *guess <= counted || self.capacity <= LARGE * guess)
            }
        };
        let rate = self.rate();
        // A test that found no more than the last would only find the same again.
        let is_open = possible > rate * POSSIBLE_SPILL && rate > before * LIKELY_SPILL;
        self.capacity = history.drawdown(&span, likely.max(rate)).deepest.max(1.0);
        match has_spilled || (is_open && rate >= RATE_WORTH_A_TEST) {
            true => (2.0 * self.capacity + CALLS_BEFORE_RETEST) * (rate / possible).min(1.0),
            false => f64::INFINITY,
        }
    }

    /// A bucket at the rate of `limit`, which may be wrong by the share `error`.
    pub(super) fn assumed(limit: Measured<Seconds>, error: f64, last: Exhaustion) -> Self {
        let refill = Refill {
            calls: limit.calls,
            time: limit.seconds,
            error: error * limit.calls,
        };
        Self::new(refill, (refill.rate() / 2.0).max(1.0), last.at).restarted(last, None)
    }

    fn new(refill: Refill, capacity: f64, steady_since: Seconds) -> Self {
        Self {
            steady_since,
            refill,
            guess: None,
            too_fast: f64::INFINITY,
            capacity,
            last: Exhaustion::default(),
            pace: TokenBucket::new(0.0, 0.0, 0.0, 0.0),
            calls_to_test: 0.0,
            test_by: 0.0,
            excess: None,
        }
    }

    /// Sets the pace from `last` on, and plans a test. That may cost as many rejections as `streak` did.
    fn restarted(mut self, last: Exhaustion, streak: Option<&Streak>) -> Self {
        let rejections = streak.map_or(1.0, |streak| streak.rejections);
        let rate = self.rate();
        // A bucket with no room to spare must also allow for calls that arrive closer than they left.
        let margin = MARGIN
            + if self.capacity < 2.0 {
                JITTER * rate.min(2.0)
            } else {
                0.0
            };
        // A small window is full after one call too many, so a guess is tried with even gaps.
        let saved = if self.guess.is_some() {
            1.0
        } else {
            self.capacity / 2.0
        };
        let burst = saved.max(1.0) + rate * TIMER_SLACK;
        let level = last.least - last.admitted_late - rate * JITTER;
        self.pace = TokenBucket::new(last.at, level, rate * (1.0 - margin), burst);
        let trust = if self.guess.is_some() && rejections == 1.0 {
            3.0
        } else {
            1.0
        };
        self.calls_to_test = test_interval(rate, rejections, self.refill.calls)
            .min(trust * EXTRAPOLATION * self.refill.calls / self.refill.error.max(0.3));
        // A false or low limit would then do harm quickly, so it is extended only a little at a time.
        if streak.is_some_and(|streak| streak.is_costly) || rate < SLOW {
            self.calls_to_test = self.calls_to_test.min(2.0 * self.refill.calls);
        }
        self.test_by = last.at + 2.0 * self.calls_to_test / rate;
        (self.last, self.excess) = (last, None);
        self
    }

    /// The bucket after it has run empty again.
    pub(super) fn revised(mut self, streak: &Streak, history: &History) -> Self {
        let rate = self.rate();
        let recent = self.last.until(Exhaustion::entering(streak, rate));
        let mut test_after = f64::INFINITY;
        if let Some(excess) = self.excess {
            let surplus = recent.calls - rate * recent.time;
            if surplus >= SURPLUS.max(0.7 * self.capacity) {
                test_after = CALLS_BEFORE_RETEST;
            }
            self.add(recent);
            self.guess_below(rate, rate * (1.0 + excess));
            test_after = test_after.min(self.allow_for_spill(rate, streak, history));
            if self.rate() > RISE * rate {
                self.too_fast = f64::INFINITY;
                test_after = test_after.min(CALLS_AFTER_RISE);
            }
        } else if self.guess.is_some() && recent.calls < CALLS_TO_PROVE_GUESS {
            self.too_fast = self.guess.take().unwrap_or(rate);
            self.add(recent);
        } else {
            // The limit has fallen, and a long count is mostly from before it did.
            let calls = CALLS_BEFORE_RETEST;
            let cut = Refill {
                calls,
                time: calls / (CUT * rate),
                error: 0.0,
            };
            self.refill = if recent.rate() < cut.rate() {
                recent
            } else {
                cut
            };
            (self.guess, self.too_fast, test_after) = (None, rate, calls);
            self.steady_since = streak.first_rejected;
        }
        if recent.calls <= 2.0 && streak.failed_probes > 0 && streak.longest_gap * self.rate() > 1.0
        {
            // It stayed empty for longer than that rate allows.
            self.refill = Refill {
                calls: 1.0,
                time: streak.blocked_for(),
                error: 1.0,
            };
            self.guess = None;
        }
        let mut bucket = self.restarted(Exhaustion::leaving(streak, rate), Some(streak));
        bucket.calls_to_test = bucket.calls_to_test.min(test_after);
        bucket
    }

    /// Takes in a `recent` count. One that is too low may have left out a spill, so it is ignored.
    fn add(&mut self, recent: Refill) {
        if self.refill.error == 0.0 {
            self.refill = recent;
            return;
        }
        let both = self.refill.then(recent);
        let agrees = recent.agrees_with(self.refill);
        // The highest of many short counts would be too high.
        if agrees && recent.calls < self.refill.calls {
            self.refill = both;
            return;
        }
        let counts = [self.refill, recent]
            .into_iter()
            .chain(agrees.then_some(both));
        let bound = |count: &Refill| (count.calls - count.error) / count.time;
        let best = counts.max_by(|one, other| bound(one).total_cmp(&bound(other)));
        self.refill = best.unwrap_or(recent);
    }

    /// Guesses at a rate under `peak`, the pace at which a test was rejected. The pace before the test
    /// had `held`.
    fn guess_below(&mut self, held: f64, peak: f64) {
        let least = self.refill.least_rate();
        let most = peak.min(MAX_GUESS * least.max(held));
        // Limits are mostly whole numbers a second.
        let guess = match least.ceil() {
            whole if self.capacity > LARGE * whole => None,
            _ if self.capacity < (0.75 * least + 0.5).max(2.0)
                && least >= 2.0
                && self.capacity < 4.0 =>
            {
                Some(((least.max(held) + most) / 2.0).floor())
            }
            whole if whole <= most.min(MAX_WHOLE_GUESS) => Some(whole),
            _ if self.capacity < 2.0 && self.too_fast.is_infinite() && least < 0.66 => {
                Some((least + most) / 2.0)
            }
            _ => None,
        };
        let kept = self
            .guess
            .filter(|kept| *kept > least && self.capacity >= 2.0);
        let guess = guess.filter(|guess| *guess > least && *guess < self.too_fast);
        self.guess = kept.or(guess).or(self.guess.filter(|kept| *kept > least));
    }

    pub(super) fn rate(&self) -> f64 {
        self.guess.unwrap_or(self.refill.least_rate()).max(MIN_RATE)
    }

    pub(super) fn measured(&self) -> Measured<Seconds> {
        let calls = self.refill.calls.max(1.0);
        Measured {
            calls,
            seconds: calls / self.rate(),
            edge: None,
        }
    }

    pub(super) fn is_testing(&self) -> bool {
        self.excess.is_some()
    }

    /// Whether a test has raised the pace above that at which calls come.
    pub(super) fn is_wide_open(&self, now: Seconds) -> bool {
        (self.excess).is_some_and(|excess| excess > WIDE_OPEN || self.pace.level(now) >= 2.0)
    }

    pub(super) fn test_now(&mut self) {
        self.calls_to_test = 0.0;
        self.excess = Some(self.excess.unwrap_or(0.0).max(URGENT_EXCESS));
    }

    /// Whether calls are going faster than has been measured, so that a rejection is no surprise.
    pub(super) fn is_exploring(&self) -> bool {
        self.is_testing() || self.guess.is_some()
    }

    /// When it has regained a call since it last ran empty.
    pub(super) fn refilled_at(&self) -> Seconds {
        self.pace.ready_at(1.0, self.last.at)
    }

    /// When the next call may go, or `None` if a test has gone so far that the limit must be gone.
    pub(super) fn ready_at(&self, now: Seconds, history: &History) -> Option<Seconds> {
        let admitted = history.total().calls - self.last.admitted;
        let allowed = self.rate() * (now - self.last.at) + self.capacity;
        let is_gone = self.is_testing() && admitted > 2.0 * allowed + 20.0;
        (!is_gone).then(|| self.pace.ready_at(1.0, now))
    }

    pub(super) fn take(&mut self, calls: f64, now: Seconds) {
        self.pace.take(calls, now);
    }

    /// Notes a call, and moves a test on. Its steps are long enough for a rejection to come back.
    pub(super) fn spend(&mut self, now: Seconds, rejection_delay: Seconds) {
        self.take(1.0, now);
        self.calls_to_test -= 1.0;
        let is_due = self.calls_to_test <= 0.0 || now >= self.test_by;
        // Only calls that the pace holds back can test it.
        if !is_due || self.pace.level(now) >= 1.0 {
            return;
        }
        let calls_per_step = (4.0 * rejection_delay * self.pace.rate()).max(1.0);
        let excess = match self.excess {
            Some(excess) => (excess * EXCESS_GROWTH.powf(calls_per_step.recip())).min(1e6),
            None => FIRST_EXCESS.max(self.refill.relative_error().min(1.0) / 4.0),
        };
        self.excess = Some(excess);
        let rate = self.rate() * (1.0 + excess);
        // A burst of one would let only one call go at each tick of the timer.
        let burst = self.pace.capacity().max(rate * TIMER_SLACK);
        self.pace.resize(rate, burst, now);
    }
}

//! An unreported limit that returns all at once.

use super::{Measured, SLOW, test_interval};
use crate::layers::rate::quota::history::History;
use crate::layers::rate::quota::round::{round_period_above, round_period_below};
use crate::layers::rate::quota::streak::Streak;
use crate::layers::rate::quota::{Seconds, TIMER_SLACK};

/// A test that adds this many times the size shows that the limit is gone.
const GONE: f64 = 8.0;
/// A window is doubtful if its size has changed this often in a row, or if it has more than this many
/// seconds for each of its first ten calls.
const MAX_CHANGES: u32 = 3;
const MAX_PERIOD_PER_CALL: Seconds = 6.0;
/// Calls cross an edge this much later than the probe that found it, in case they travel faster.
const EDGE_MARGIN: Seconds = 0.015;
/// An edge that has held and is then missed has drifted by up to this share of the period.
const DRIFT: f64 = 0.02;
/// Room that comes this share of the period early shows that the period is shorter.
const EARLY: f64 = 0.15;
/// A window that seems to slide is tested after one period, or this many calls if that is more.
const CALLS_TO_TRY_SLIDING: f64 = 30.0;
/// An edge has held once it has been crossed this many times.
const CROSSINGS_TO_HOLD: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    size: f64,
    period: Seconds,
    /// When the present window began, and how many calls had been admitted by then.
    edge: Seconds,
    admitted: f64,
    is_edge_unprobed: bool,
    /// It has no edges. Each call counts for one period from when it was sent.
    is_sliding: bool,
    /// How many calls the window before it held.
    previous_count: f64,
    /// How many edges have been crossed, and calls admitted, since the period or the size changed.
    crossings: f64,
    stable_from: f64,
    /// The longest that it has been seen to stay full, since its period changed.
    longest_block: Seconds,
    /// How many times in a row the size has changed.
    changes: u32,
    /// From this count of admitted calls on, calls go beyond the size to test it.
    test_from: f64,
    /// How many have done so, and when the latest call went.
    extras: (f64, Seconds),
}

impl Window {
    /// A window of unknown length, after one that held `size` calls.
    pub(super) fn new(size: f64) -> Self {
        Self {
            size: size.max(1.0),
            period: f64::INFINITY,
            edge: 0.0,
            is_edge_unprobed: false,
            is_sliding: false,
            admitted: 0.0,
            previous_count: 0.0,
            crossings: 0.0,
            stable_from: 0.0,
            changes: 0,
            longest_block: 0.0,
            test_from: 0.0,
            extras: (0.0, f64::NEG_INFINITY),
        }
    }

    pub(super) fn assumed(
        limit: Measured<Seconds>,
        edge: Seconds,
        now: Seconds,
        history: &History,
    ) -> Self {
        let (size, period) = (limit.calls, limit.seconds);
        let edge = now - (now - edge).rem_euclid(period);
        let admitted = (history.total() - history.since(edge)).calls;
        Self {
            period,
            admitted,
            stable_from: admitted,
            test_from: admitted + test_interval(size / period, 1.0, 0.0),
            edge,
            ..Self::new(size)
        }
    }

    pub(super) fn measured(&self) -> Measured<Seconds> {
        Measured {
            calls: self.size,
            seconds: self.period,
            edge: Some(self.edge),
        }
    }

    pub(super) fn ends_at(&self) -> Seconds {
        self.edge + self.period
    }

    /// When to probe in a `streak`. Calls that were counted across an edge make a period seem longer
    /// than it is, so the next shorter one is tried until the window has stayed full for that long.
    pub(super) fn room_at(&self, streak: &Streak) -> Seconds {
        let shorter = round_period_below(self.period);
        match self.longest_block < shorter && shorter < self.period && !self.is_sliding {
            true => self
                .ends_at()
                .min(streak.first_rejected + shorter + EDGE_MARGIN),
            false => self.ends_at(),
        }
    }

    /// Whether the present window is full once so many calls have been `admitted` in all.
    pub(super) fn is_full(&self, admitted: f64) -> bool {
        admitted - self.admitted >= self.size
    }

    /// Whether one call should try this edge before the others follow. True once for each edge.
    pub(super) fn needs_probe(&mut self) -> bool {
        std::mem::take(&mut self.is_edge_unprobed)
    }

    /// Whether outages that come and go would explain it as well.
    pub(super) fn is_doubtful(&self) -> bool {
        self.changes >= MAX_CHANGES || self.period > MAX_PERIOD_PER_CALL * self.size.min(10.0)
    }

    /// Whether it is so short and unsettled that an even pace would serve better.
    pub(super) fn is_better_paced(&self) -> bool {
        self.changes >= MAX_CHANGES && self.period <= 2.0
    }

    /// Whether two windows have been seen to hold the same.
    pub(super) fn is_confirmed(&self) -> bool {
        self.test_from > self.stable_from
    }

    pub(super) fn test_now(&mut self) {
        self.test_from = self.test_from.min(self.stable_from + 1.0);
    }

    /// Starts a window with a probe that was sent at `sent`, after so many `admitted` calls.
    pub(super) fn begin(&mut self, sent: Seconds, admitted: f64) {
        if self.is_sliding {
            return;
        }
        if sent < self.ends_at() - self.period * EARLY && self.period.is_finite() {
            // There was room long before the window should have ended.
            (self.stable_from, self.test_from) = (admitted, admitted);
            self.changes += 1;
            let shorter =
                round_period_above(self.longest_block).max(round_period_below(self.period));
            (self.period, self.crossings) = (shorter.min(self.period), 0.0);
        }
        // A probe that left on time confirms the edge. One that was late says nothing against it.
        let is_as_foreseen = self.crossings > 0.0 && sent >= self.ends_at();
        self.edge = match is_as_foreseen {
            true => sent - (sent - self.edge) % self.period,
            false => sent + EDGE_MARGIN,
        };
        (self.admitted, self.previous_count, self.extras.1) = (admitted, self.size, sent);
    }

    /// When the next call may go, or `None` if the limit is gone.
    pub(super) fn ready_at(
        &mut self,
        now: Seconds,
        rejection_delay: Seconds,
        history: &History,
    ) -> Option<Seconds> {
        let total = history.total().calls;
        self.advance(now, history);
        if self.extras.0 > GONE * self.size {
            None
        } else if total - self.admitted < self.size {
            Some(now)
        } else if total < self.test_from {
            Some(self.ends_at())
        } else {
            let next = self.next_extra(rejection_delay);
            Some(next.min(self.ends_at()).max(now))
        }
    }

    /// The extra calls double in about the time that two rejections take to come back.
    fn next_extra(&self, rejection_delay: Seconds) -> Seconds {
        let (extras, last) = self.extras;
        last + 2.0 * rejection_delay / extras.max(1.0)
    }

    /// Notes a call, before the history does.
    pub(super) fn spend(&mut self, now: Seconds, rejection_delay: Seconds, history: &History) {
        let total = history.total().calls;
        self.advance(now, history);
        if total - self.admitted < self.size {
            self.extras.1 = now;
            return;
        }
        // It counts from when it was due, so that more than one can go at each tick of the timer.
        let due = self.next_extra(rejection_delay);
        self.extras = (self.extras.0 + 1.0, due.clamp(now - TIMER_SLACK, now));
    }

    /// The window after `streak`. No period is shorter than the `longest_block`.
    pub(super) fn revised(
        mut self,
        streak: &Streak,
        longest_block: Seconds,
        history: &History,
    ) -> Self {
        let count = streak.admitted - self.admitted;
        self.longest_block = self.longest_block.max(streak.blocked_for());
        if self.period.is_finite() && (self.is_sliding || (1.0..self.size).contains(&count)) {
            let mut sliding = Self {
                is_sliding: true,
                ..self
            };
            sliding.slide(streak.first_rejected, streak.admitted, history);
            let held = streak.admitted - sliding.admitted;
            if held >= 0.98 * self.size && streak.failed_probes == 0 {
                sliding.size = if self.is_sliding { held } else { self.size };
                sliding.slide(streak.first_rejected, streak.admitted, history);
                let rate = sliding.size / self.period;
                let interval =
                    test_interval(rate, streak.rejections, streak.admitted - self.stable_from);
                // A fixed window whose edge was missed looks the same at first.
                let interval = match self.is_sliding {
                    true => interval,
                    false => interval.min(self.size.max(CALLS_TO_TRY_SLIDING)),
                };
                (sliding.test_from, sliding.extras.0) = (streak.admitted + interval, 0.0);
                return sliding;
            }
            self.is_sliding = false;
        }
        if count >= 1.0 || self.period.is_infinite() {
            return self.revised_to(count.max(1.0), streak, longest_block);
        }
        // The window that we took for a new one was still the one before.
        let has_drifted = self.crossings > CROSSINGS_TO_HOLD
            && streak.full_until - self.edge < DRIFT * self.period;
        self.edge -= self.period;
        self.crossings = 0.0;
        if has_drifted {
            self.edge += DRIFT * self.period;
            return self;
        }
        self.revised_to(self.previous_count.max(1.0), streak, longest_block)
    }

    /// The same, for a streak that came after `count` calls in the present window.
    fn revised_to(mut self, count: f64, streak: &Streak, longest_block: Seconds) -> Self {
        let shortest = round_period_above((streak.full_until - self.edge).max(longest_block));
        let has_grown = shortest > self.period;
        let is_confirmed = (count - self.size).abs() <= 0.02 * self.size;
        // Calls that were counted across an edge make a period seem longer than it is.
        if !is_confirmed || has_grown || self.period.is_infinite() {
            (self.period, self.crossings) = (shortest, 0.0);
            self.longest_block = longest_block;
        }
        self.changes = if is_confirmed {
            self.changes / 2
        } else {
            self.changes + 1
        };
        if !is_confirmed {
            self.stable_from = streak.admitted;
        }
        let stable_for = streak.admitted - self.stable_from;
        let rate = count / self.period;
        let mut interval = test_interval(rate, streak.rejections, stable_for);
        // A false limit that is so low does harm quickly, so it is extended only a little at a time.
        if rate < SLOW {
            interval = interval.min(2.0 * stable_for.max(count));
        }
        self.test_from = streak.admitted
            + if is_confirmed && !has_grown {
                interval + 1.0
            } else {
                0.0
            };
        (self.size, self.extras) = (count, (0.0, f64::NEG_INFINITY));
        self
    }

    /// Makes the present window the one that holds `now`.
    fn advance(&mut self, now: Seconds, history: &History) {
        let total = history.total().calls;
        if self.is_sliding {
            self.slide(now, total, history);
        } else if now >= self.ends_at() {
            self.edge = now - (now - self.edge) % self.period;
            self.previous_count = total - std::mem::replace(&mut self.admitted, total);
            self.crossings += 1.0;
            self.is_edge_unprobed = self.crossings <= CROSSINGS_TO_HOLD || self.period >= 2.0;
        }
    }

    /// Counts the last period's calls, of the first so many `admitted`, as the present window. It ends
    /// when the first of them that fills it stops counting.
    fn slide(&mut self, now: Seconds, admitted: f64, history: &History) {
        let later = history.total().calls - admitted;
        let filling = history.reach_back(|load| load.calls >= later + self.size);
        self.edge = filling.unwrap_or(now - self.period) + EDGE_MARGIN;
        self.admitted = (history.total() - history.since(now - self.period - EDGE_MARGIN)).calls;
    }
}

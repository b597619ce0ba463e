//! What was sent, and when.

use std::ops::{Add, Mul, Range, Sub};

use super::Seconds;

/// Sends closer together than this share a mark. It is the resolution of tokio's timer.
const TICK: Seconds = 0.000_9;
/// Old marks are merged while each spans less than this share of its age.
const RESOLUTION: f64 = 1.0 / 256.0;
const MIN_MARKS_TO_THIN: usize = 256;

/// The features of one or more calls that a provider may charge for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Load {
    pub(super) calls: f64,
    pub(super) input: f64,
    pub(super) max_output: f64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            input: self.input + other.input,
            max_output: self.max_output + other.max_output,
        }
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            calls: self.calls * factor,
            input: self.input * factor,
            max_output: self.max_output * factor,
        }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

/// How many calls a bucket was short of full.
#[derive(Clone, Copy, Debug)]
pub(super) struct Drawdown {
    pub(super) at_end: f64,
    pub(super) deepest: f64,
}

#[derive(Clone, Copy, Debug)]
struct Mark {
    first: Seconds,
    last: Seconds,
    /// The sum of all earlier marks.
    before: Load,
}

/// Running totals of the calls that the provider is believed to have admitted.
///
/// History grows coarser with age, so its size is logarithmic in the time covered.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    marks: Vec<Mark>,
    total: Load,
    kept_when_thinned: usize,
}

impl History {
    pub(super) fn record(&mut self, now: Seconds, load: Load) {
        match self.marks.last_mut() {
            Some(mark) if now - mark.first < TICK => mark.last = now,
            _ => {
                if self.marks.len() >= MIN_MARKS_TO_THIN.max(2 * self.kept_when_thinned) {
                    self.thin(now);
                }
                self.marks.push(Mark {
                    first: now,
                    last: now,
                    before: self.total,
                });
            }
        }
        self.total = self.total + load;
    }

    /// Takes back a call that was not admitted. Few marks follow it, as rejections come quickly.
    pub(super) fn refund(&mut self, sent: Seconds, load: Load) {
        let later = self.marks.iter_mut().rev();
        for mark in later.take_while(|mark| mark.first > sent) {
            mark.before = mark.before - load;
        }
        self.total = self.total - load;
    }

    /// Adds a call that was `sent` some time ago.
    pub(super) fn insert(&mut self, sent: Seconds, load: Load) {
        let index = self.first_mark(|mark| mark.first > sent);
        if self.marks[..index]
            .last()
            .is_none_or(|mark| mark.last < sent)
        {
            let mark = Mark {
                first: sent,
                last: sent,
                before: self.total - self.sum_from(index),
            };
            self.marks.insert(index, mark);
        }
        self.refund(sent, load * -1.0);
    }

    pub(super) fn total(&self) -> Load {
        self.total
    }

    /// What was certainly sent after `time`.
    pub(super) fn after(&self, time: Seconds) -> Load {
        self.sum_from(self.first_mark(|mark| mark.first > time))
    }

    /// What may have been sent after `time`.
    pub(super) fn since(&self, time: Seconds) -> Load {
        self.sum_from(self.first_mark(|mark| mark.last > time))
    }

    /// The time of the latest send from which the calls until now are `too_much`.
    pub(super) fn reach_back(&self, too_much: impl Fn(Load) -> bool) -> Option<Seconds> {
        let count = (self.marks).partition_point(|mark| too_much(self.total - mark.before));
        self.marks[..count].last().map(|mark| mark.last)
    }

    /// How far the calls sent during `span` would have drawn down a bucket that regains `rate`, and
    /// that was full before them.
    pub(super) fn drawdown(&self, span: &Range<Seconds>, rate: f64) -> Drawdown {
        let (mut depth, mut deepest, mut time) = (0.0, 0.0, span.start.max(0.0));
        let first = self.first_mark(|mark| mark.first >= span.start);
        for index in first..self.first_mark(|mark| mark.first > span.end) {
            let mark = self.marks[index];
            let calls = (self.sum_from(index) - self.sum_from(index + 1)).calls;
            depth = f64::max(depth - rate * (mark.first - time), 0.0);
            depth = f64::max(depth + calls - rate * (mark.last - mark.first), 0.0);
            (deepest, time) = (depth.max(deepest), mark.last);
        }
        Drawdown {
            at_end: depth - rate * (span.end - time).max(0.0),
            deepest,
        }
    }

    /// Searches back from the newest mark in growing steps, since most questions are about the
    /// last few moments.
    fn first_mark(&self, is_later: impl Fn(&Mark) -> bool) -> usize {
        let (mut start, mut step) = (self.marks.len(), 1);
        while start > 0 {
            start = start.saturating_sub(step);
            step *= 4;
            if !is_later(&self.marks[start]) {
                break;
            }
        }
        start + self.marks[start..].partition_point(|mark| !is_later(mark))
    }

    fn sum_from(&self, index: usize) -> Load {
        (self.marks.get(index)).map_or_else(Load::default, |mark| self.total - mark.before)
    }

    fn thin(&mut self, now: Seconds) {
        self.marks.dedup_by(|next, kept| {
            let merge = next.last - kept.first < (now - next.last) * RESOLUTION;
            if merge {
                kept.last = next.last;
            }
            merge
        });
        self.kept_when_thinned = self.marks.len();
    }
}

#[cfg(test)]
mod tests;

//! The running state of one quota.

use std::collections::VecDeque;
use std::time::Duration;

use crate::limiter::Level;
use crate::quota::{Change, Quota, Shape};

/// Absorbs rounding error before a level is cut down to a whole number.
const SLACK: f64 = 1e-6;

#[derive(Clone, Debug)]
pub(crate) struct Meter {
    pub(crate) quota: Quota,
    now: Duration,
    limit: f64,
    rival: f64,
    used: f64,
    changes_made: usize,
    /// For a sliding window: when each charge comes back, oldest first.
    returns: VecDeque<(Duration, f64)>,
}

impl Meter {
    pub(crate) fn new(quota: Quota) -> Self {
        let mut meter = Self {
            now: Duration::ZERO,
            limit: quota.limit as f64,
            rival: 0.0,
            used: 0.0,
            changes_made: 0,
            returns: VecDeque::new(),
            quota,
        };
        meter.advance(Duration::ZERO);
        if let Some(level) = meter.quota.start {
            meter.take((meter.left() as u64).saturating_sub(level));
        }
        meter
    }

    /// Moves on to `now`. A time in the past changes nothing.
    pub(crate) fn advance(&mut self, now: Duration) {
        while let Some((at, change)) = self.next_change().filter(|(at, _)| *at <= now) {
            self.refill(at);
            self.changes_made += 1;
            match change {
                Change::Rival(share) => self.rival = share,
                Change::Limit(limit) => {
                    if self.quota.shape == Shape::Bucket {
                        self.used = (limit as f64 - self.left()).max(0.0);
                    }
                    self.limit = limit as f64;
                }
            }
        }
        self.refill(now.max(self.now));
    }

    fn next_change(&self) -> Option<(Duration, Change)> {
        self.quota.changes.get(self.changes_made).copied()
    }

    fn refill(&mut self, now: Duration) {
        let elapsed = now - self.now;
        match self.quota.shape {
            Shape::Bucket => {
                let gain = elapsed.as_secs_f64() * self.rate() * (1.0 - self.rival);
                self.used = (self.used - gain).max(0.0);
            }
            Shape::Window if elapsed >= self.until_window_ends() => self.used = 0.0,
            Shape::Window => {}
            Shape::Sliding => {
                while let Some((_, amount)) = self.returns.pop_front_if(|(at, _)| *at <= now) {
                    self.used -= amount;
                }
            }
        }
        self.now = now;
    }

    /// Charges `cost`, or what is left if that is less.
    pub(crate) fn take(&mut self, cost: u64) {
        let amount = self.left().min(cost as f64);
        self.used += amount;
        if self.quota.shape == Shape::Sliding && amount > 0.0 {
            self.returns
                .push_back((self.now + self.quota.period, amount));
        }
    }

    /// The true time until `cost` fits, given the rival and the changes to come.
    pub(crate) fn wait(&self, cost: u64) -> Option<Duration> {
        let steady = self.steady_wait(cost as f64, self.rival);
        match self.next_change() {
            Some((at, _)) if steady.is_none_or(|wait| wait >= at - self.now) => {
                let mut later = self.clone();
                later.advance(at);
                Some(at - self.now + later.wait(cost)?)
            }
            _ => steady,
        }
    }

    /// The wait that a provider would state: it foresees neither rivals nor changes.
    pub(crate) fn stated_wait(&self, cost: u64) -> Duration {
        self.steady_wait(cost as f64, 0.0)
            .unwrap_or(self.quota.period)
    }

    pub(crate) fn level(&self) -> Level {
        let reset = match self.quota.shape {
            Shape::Bucket => self.steady_wait(self.limit, 0.0),
            Shape::Window => Some(self.until_window_ends()),
            Shape::Sliding => self.returns.back().map(|(at, _)| *at - self.now),
        };
        Level {
            unit: self.quota.unit,
            limit: self.limit as u64,
            period: self.quota.period,
            remaining: (self.left() + SLACK) as u64,
            reset: reset.unwrap_or_default(),
            hidden: self.quota.hidden,
        }
    }

    /// The time until `cost` fits if nothing changes and `lost` of a bucket's refill goes elsewhere.
    fn steady_wait(&self, cost: f64, lost: f64) -> Option<Duration> {
        if cost <= self.left() {
            return Some(Duration::ZERO);
        }
        if cost > self.capacity() {
            return None;
        }
        let mut short = self.used + cost - self.capacity();
        match self.quota.shape {
            Shape::Bucket => Duration::try_from_secs_f64(short / (self.rate() * (1.0 - lost))).ok(),
            Shape::Window => Some(self.until_window_ends()),
            Shape::Sliding => self.returns.iter().find_map(|(at, amount)| {
                short -= amount;
                (short <= 0.0).then(|| *at - self.now)
            }),
        }
    }

    /// The most that our side can hold. A rival takes its part of a window up front.
    fn capacity(&self) -> f64 {
        match self.quota.shape {
            Shape::Bucket => self.limit,
            Shape::Window | Shape::Sliding => (self.limit * (1.0 - self.rival) + SLACK).floor(),
        }
    }

    fn left(&self) -> f64 {
        (self.capacity() - self.used).max(0.0)
    }

    fn rate(&self) -> f64 {
        self.limit / self.quota.period.as_secs_f64()
    }

    fn until_window_ends(&self) -> Duration {
        let gone = (self.now + self.quota.phase).as_nanos() % self.quota.period.as_nanos();
        self.quota.period - Duration::from_nanos_u128(gone)
    }
}

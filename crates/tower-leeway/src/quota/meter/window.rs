//! A quota that returns all at once.

use super::Sighting;
use crate::quota::{GUARD, Seconds};
use crate::reading::Refill;

/// Real windows have round lengths, so an unstated one is looked for at these.
const ROUND_PERIODS: [Seconds; 15] = [
    1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 15.0, 20.0, 30.0, 45.0, 60.0, 90.0,
];
/// The renewals that must go as foreseen, after one did not, before an edge is trusted again.
const RENEWALS_TO_REGAIN_TRUST: u8 = 3;

/// When a window ends, as a time of sending.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    /// The window began no later than this.
    start: Seconds,
    /// A call sent from this time on, plus the guard, is expected to land in the next window.
    end: Seconds,
    /// A call sent before this time landed in this window or an earlier one.
    earliest_end: Seconds,
    period: Seconds,
    guard: Seconds,
    /// Added to an instant on the provider's clock, gives a time on ours that is not earlier.
    clock_offset: Seconds,
    stamp: Option<Seconds>,
    shortest_stamp_gap: Seconds,
    /// The end is a guess: the provider has given no reset.
    guessed: bool,
    renewed_before: bool,
    distrust: u8,
    scouted: Seconds,
}

impl Window {
    pub(super) fn new(start: Seconds) -> Self {
        Self {
            start,
            end: f64::NEG_INFINITY,
            earliest_end: f64::NEG_INFINITY,
            period: ROUND_PERIODS[0],
            guard: GUARD,
            clock_offset: f64::INFINITY,
            stamp: None,
            shortest_stamp_gap: f64::INFINITY,
            guessed: true,
            renewed_before: false,
            distrust: 1,
            scouted: f64::NEG_INFINITY,
        }
    }

    pub(super) fn period(&self) -> Seconds {
        self.period
    }

    pub(super) fn began_after(&self, time: Seconds) -> bool {
        self.renewed_before && self.start > time
    }

    pub(super) fn is_guessed(&self) -> bool {
        self.guessed
    }

    pub(super) fn opens_at(&self) -> Seconds {
        self.end + self.guard
    }

    /// For a time past the end: calls sent after the result may count against the window then.
    ///
    /// With no idea where the edge lies this is one period back, which is safe for any limiter.
    pub(super) fn counts_from(&self, now: Seconds) -> Seconds {
        let passed = ((now - self.opens_at()) / self.period).floor().max(0.0);
        (self.earliest_end + passed * self.period).max(now - self.period - self.guard)
    }

    /// The first time, past the end and from `now` on, when a call sent at `sent` no longer counts.
    pub(super) fn forgets(&self, sent: Seconds, now: Seconds) -> Seconds {
        let edges = ((sent - self.earliest_end) / self.period).ceil().max(0.0);
        let at_an_edge = self.opens_at() + edges * self.period;
        let by_age = sent + self.period + self.guard;
        at_an_edge.min(by_age).max(self.opens_at()).max(now)
    }

    /// Whether one call should try this edge before the others follow. True once for each edge.
    pub(super) fn wants_scout(&mut self, now: Seconds) -> bool {
        let wanted = (self.guessed || self.distrust > 0) && now >= self.scouted + 0.9 * self.period;
        if wanted {
            self.scouted = now;
        }
        wanted
    }

    /// Learns from a reading. Its window began no later than `began`.
    pub(super) fn observe(&mut self, seen: &Sighting<'_>, renewed: bool, began: Seconds) {
        let sent = seen.ticket.sent;
        let overdue = sent >= self.opens_at();
        if renewed {
            self.renewed_before = true;
            self.distrust = self.distrust.saturating_sub(1);
        }
        if seen.short && overdue && !renewed {
            self.distrust = RENEWALS_TO_REGAIN_TRUST;
            self.clock_offset = f64::INFINITY;
        }
        if renewed || overdue {
            (self.end, self.earliest_end) = (f64::INFINITY, sent);
        }
        self.start = self.start.max(began);
        self.earliest_end = self.earliest_end.max(sent);
        self.guessed = seen.report.reset.is_none();
        match seen.report.reset {
            Some(reset) => self.read_reset(seen, reset.as_secs_f64()),
            None => self.guess(seen),
        }
    }

    fn read_reset(&mut self, seen: &Sighting<'_>, reset: Seconds) {
        let sent = seen.ticket.sent;
        let step = seen.report.reset_step.as_secs_f64();
        let (earliest, mut end) = match seen.report.reset_stamp {
            Some(stamp) => {
                let end = self.read_stamp(stamp.as_secs_f64(), seen.now + reset);
                (sent, end)
            }
            None => (sent + reset - step, sent + reset),
        };
        // A reset that was rounded down says "now" for most of a step.
        if end <= sent + GUARD {
            end = sent + step;
        }
        self.period = seen.window().unwrap_or_else(|| {
            let longest = self.period.max((end - sent).round());
            longest.min(self.shortest_stamp_gap)
        });
        if let Some(window) = seen.window() {
            end = end.min(self.start + window).max(sent);
        }
        self.earliest_end = self.earliest_end.max(earliest);
        self.end = self.end.min(end).max(self.earliest_end);
    }

    /// Places an instant of the provider's on our clock, given that it is no later than `latest`.
    fn read_stamp(&mut self, stamp: Seconds, latest: Seconds) -> Seconds {
        let gap = stamp - self.stamp.replace(stamp).unwrap_or(stamp);
        if gap >= 1.0 {
            self.shortest_stamp_gap = self.shortest_stamp_gap.min(gap);
        }
        self.clock_offset = self.clock_offset.min(latest - stamp);
        stamp + self.clock_offset
    }

    fn guess(&mut self, seen: &Sighting<'_>) {
        let age = seen.ticket.sent - self.start;
        let longer = ROUND_PERIODS.into_iter().find(|period| *period > age);
        let longer = longer.unwrap_or(1.5 * age);
        self.period = seen.window().unwrap_or(self.period.max(longer));
        let mut length = self.period.max(longer.min(age + 0.1 * self.period));
        if seen.report.refill == Refill::Unknown && !self.renewed_before {
            // It may be a bucket, and waiting for a whole period would never show that.
            length = length.min(longer.max(3.0 * age));
        }
        self.end = self.start + length;
    }
}

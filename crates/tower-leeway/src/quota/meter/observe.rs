//! Correcting a meter by a reading.

use super::bucket::{Brim, Period};
use super::tariff::{Span, Tariff};
use super::window::Window;
use super::{Anchor, LEAST_SHARE, Meter};
use crate::quota::ledger::{Ledger, Load};
use crate::quota::{Seconds, Ticket};
use crate::reading::{QuotaReport, Refill, Unit};

/// Calls sent this close together may reach the provider in either order.
const REORDERING: Seconds = 0.02;
/// The margin fades over this many calls.
const MARGIN_MEMORY: f64 = 200.0;

const MOST_VOTES: i8 = 3;

/// One report, with the call that brought it.
#[derive(Debug)]
pub(in crate::quota) struct Sighting<'a> {
    pub(in crate::quota) report: &'a QuotaReport,
    pub(in crate::quota) ticket: &'a Ticket,
    pub(in crate::quota) now: Seconds,
    /// The calls sent since this one, admitted or not.
    pub(in crate::quota) followers: f64,
    pub(in crate::quota) admitted: bool,
    /// The call was rejected, and this quota is low enough to be the cause.
    pub(in crate::quota) short: bool,
}

impl Sighting<'_> {
    pub(super) fn window(&self) -> Option<Seconds> {
        let window = self.report.window.map(|window| window.as_secs_f64());
        window.filter(|window| *window > 0.0)
    }

    /// The levels that round to the reported figure.
    pub(super) fn rounded_range(&self) -> (f64, f64) {
        let remaining = self.report.remaining as f64;
        let slack = (self.report.remaining_step / 2) as f64;
        ((remaining - slack).max(0.0), remaining + slack)
    }
}

/// The levels that a reading allows at the new anchor.
#[derive(Clone, Copy)]
struct Range {
    least: f64,
    most: f64,
}

impl Range {
    fn nearest(self, level: f64) -> f64 {
        level.min(self.most).max(self.least)
    }
}

impl Meter {
    /// A meter that has yet to [observe](Self::observe) `seen`, its first report.
    pub(in crate::quota) fn new(seen: &Sighting<'_>, ledger: &Ledger) -> Self {
        let (report, sent) = (seen.report, seen.ticket.sent);
        Self {
            id: report.id,
            unit: report.unit,
            limit: 1.0,
            limit_is_stated: false,
            seen_at: f64::NEG_INFINITY,
            anchor: Anchor {
                at: sent,
                level: 0.0,
                unread: ledger.after(sent),
                emptied: false,
            },
            tariff: Tariff::new(report.unit),
            bucket_votes: -1,
            period: Period::UNKNOWN,
            nominal_refill: 0.0,
            brim: Brim::new(seen.now, f64::INFINITY),
            window: Window::new(sent),
            foreign: 0.0,
            risen: (0.0, sent),
            shortfall: 0.0,
            margin: 0.0,
            rounding: 0.0,
        }
    }

    /// Whether so little is left that it explains the rejection of `load`.
    pub(in crate::quota) fn explains(&self, report: &QuotaReport, load: Load) -> bool {
        let least = report.remaining.saturating_sub(report.remaining_step / 2);
        (least as f64) < self.tariff.worst_cost(load).max(1.0)
    }

    pub(in crate::quota) fn observe(&mut self, seen: &Sighting<'_>, ledger: &Ledger) {
        let first = !std::mem::replace(&mut self.seen_at, seen.now).is_finite();
        if self.is_outdated(seen) {
            return;
        }
        self.read_terms(seen);
        let at = seen.ticket.sent.max(self.anchor.at);
        let unread = ledger.after(at);
        let range = self.range(seen, unread, ledger);
        let span = Span {
            elapsed: at - self.anchor.at,
            load: self.anchor.unread - unread,
            refill: self.nominal_refill.max(self.refill()),
            vagueness: range.most - range.least,
        };
        let (level, renewed) = match (first, self.is_bucket()) {
            (true, _) => (range.least, false),
            (false, true) => (self.correct_bucket(seen, span, range), false),
            (false, false) => self.correct_window(seen, span, range, ledger),
        };
        self.anchor = Anchor {
            at,
            level,
            unread,
            emptied: seen.short,
        };

        if self.is_bucket() {
            self.read_refill(seen);
            let surely_left = self.unrefilled() - self.brim.level(seen.now, self.refill());
            self.brim.give_back(surely_left.max(0.0));
        } else {
            // The window is at least as old as the calls that account for what it has lost.
            let used = self.limit - range.most + self.cost(unread);
            let oldest = ledger.reach_back(|load| self.cost(load) >= used - 1e-6);
            let mut began = oldest.unwrap_or(f64::NEG_INFINITY).min(at);
            if first || renewed {
                let previous = at - span.elapsed;
                began = if began > previous { began } else { at };
                self.risen = (0.0, at);
            }
            self.window.observe(seen, renewed, began);
        }
    }

    /// Whether the anchor is known to be the later news.
    fn is_outdated(&self, seen: &Sighting<'_>) -> bool {
        let sent = seen.ticket.sent;
        sent < self.anchor.at - REORDERING
            || (sent <= self.anchor.at && self.anchor.emptied && !seen.short)
            || (sent < self.anchor.at && !self.is_bucket() && self.window.began_after(sent))
    }

    fn read_terms(&mut self, seen: &Sighting<'_>) {
        let report = seen.report;
        let stated = report.limit.filter(|limit| *limit > 0);
        self.limit_is_stated = stated.is_some();
        let before_call = report.remaining as f64 + self.cost(seen.ticket.load);
        self.limit = match stated {
            Some(limit) => limit.max(report.remaining) as f64,
            None => self.limit.max(before_call),
        };
        self.rounding = (report.remaining_step / 2) as f64;
        match report.refill {
            Refill::Bucket if self.bucket_votes < MOST_VOTES => {
                self.period.narrow(seen, self.limit);
                self.vote(if self.period.is_known() {
                    2 * MOST_VOTES
                } else {
                    0
                });
            }
            Refill::Window => self.bucket_votes = -MOST_VOTES,
            _ => {}
        }
    }

    fn read_refill(&mut self, seen: &Sighting<'_>) {
        if seen.report.refill == Refill::Bucket || seen.window().is_some() {
            self.period.narrow(seen, self.limit);
        }
        let mut fastest = f64::INFINITY;
        if self.period.is_known() {
            self.nominal_refill = self.limit / self.period.likely();
            fastest = self.limit / self.period.shortest();
        }
        let nominal = self.nominal_refill;
        (self.tariff).bound_drain(nominal - fastest, nominal * (1.0 - LEAST_SHARE));
    }

    /// The levels that `seen` allows just before the `unread` calls.
    fn range(&self, seen: &Sighting<'_>, unread: Load, ledger: &Ledger) -> Range {
        let (mut least, mut most) = seen.rounded_range();
        if seen.short {
            let since = self.cost(ledger.after(seen.ticket.sent) - unread);
            return Range {
                least: least - since,
                most: (most + least) / 2.0 - since,
            };
        }
        if self.is_bucket() {
            most += 1.0;
        }
        let sent = seen.ticket.sent;
        let own = seen.ticket.load * f64::from(u8::from(seen.admitted));
        // Neighbours that we count as earlier may have arrived later, if they were still in flight.
        let earlier = ledger.since(sent - REORDERING) - unread - own;
        let in_flight = f64::from(seen.ticket.crowd) + (seen.followers - unread.calls).max(0.0);
        if earlier.calls > 0.0 {
            least -= self.cost(earlier) * (in_flight / earlier.calls).min(1.0);
        }
        most += self.cost(unread - ledger.after(sent + REORDERING)).max(0.0);
        Range { least, most }
    }

    fn correct_bucket(&mut self, seen: &Sighting<'_>, mut span: Span, range: Range) -> f64 {
        let gain = span.elapsed * self.refill();
        let unrefilled = self.anchor.level - self.cost(span.load);
        let brimful = self.limit - self.cost(seen.ticket.load);
        let predicted = (unrefilled + gain).min(brimful);
        let level = range.nearest(predicted);
        let correction = level - predicted;

        if seen.report.refill != Refill::Bucket {
            let call = self.cost(seen.ticket.load);
            let stalled = gain >= 2.0 * call && range.most < unrefilled + gain / 8.0 + call;
            let leapt = correction > gain.max(4.0 * call) && correction > self.limit / 4.0;
            let rose = range.least > unrefilled && gain > 0.0;
            self.vote(if leapt || (stalled && seen.short) {
                -2
            } else {
                i8::from(rose)
            });
            if !self.is_bucket() {
                self.window = Window::new(seen.ticket.sent);
                self.risen = (0.0, seen.ticket.sent);
            }
        }
        // Refill that a full bucket spilled is no sign of a rival.
        if correction > 0.0 || self.anchor.level + gain <= self.limit {
            if unrefilled + gain > brimful {
                span = Span {
                    elapsed: 0.0,
                    load: seen.ticket.load,
                    ..span
                };
            }
            self.learn(seen, span, correction);
        }
        level
    }

    /// The corrected level, and whether the reading is of a new window.
    fn correct_window(
        &mut self,
        seen: &Sighting<'_>,
        span: Span,
        range: Range,
        ledger: &Ledger,
    ) -> (f64, bool) {
        let at = self.anchor.at + span.elapsed;
        let spent = self.cost(span.load);
        let if_same = self.anchor.level - spent;
        let overdue = at >= self.window.opens_at();
        let from = if overdue {
            self.window.counts_from(at)
        } else {
            self.anchor.at
        };
        let if_new = self.opening() - self.cost(ledger.since(from) - ledger.after(at));

        // A charge in tokens is only an estimate, so only a plain rise proves a refill.
        let unsure = if self.unit == Unit::Requests {
            0.0
        } else {
            spent
        };
        let rise = range.least - if_same.max(0.0).min(if_same + spent) - unsure;
        let rise = if seen.admitted {
            rise.max(range.least - if_same - unsure)
        } else {
            rise
        };
        let rose = rise > 1e-6 && span.elapsed > 0.0;
        let leapt = rose && rise > (if_new - if_same) / 2.0;
        let renewed = leapt || (rose && overdue) || (overdue && seen.admitted && if_same < 0.0);

        if seen.report.refill != Refill::Window {
            self.weigh_rise(seen, if rose && !leapt { rise } else { 0.0 }, leapt);
        }
        let predicted = if renewed { if_new } else { if_same };
        let level = range.nearest(predicted);
        let correction = level - predicted;
        self.foreign = (self.foreign - correction).min(self.limit).max(0.0);
        if !renewed {
            let span = Span {
                elapsed: 0.0,
                refill: 0.0,
                ..span
            };
            self.learn(seen, span, correction);
        }
        (level, renewed)
    }

    /// A level that creeps up belongs to a bucket, and one that leaps to a window.
    fn weigh_rise(&mut self, seen: &Sighting<'_>, crept: f64, leapt: bool) {
        if leapt {
            self.vote(-1);
        } else if crept > 0.0 {
            self.risen.0 += crept;
            self.vote(1);
        }
        if self.is_bucket() {
            let elapsed = (seen.ticket.sent - self.risen.1).max(REORDERING);
            self.nominal_refill = self.risen.0.max(1.0) / elapsed;
            self.tariff.bound_drain(0.0, 0.0);
            self.foreign = 0.0;
        }
    }

    fn vote(&mut self, for_bucket: i8) {
        self.bucket_votes = (self.bucket_votes + for_bucket).clamp(-MOST_VOTES, MOST_VOTES);
    }

    fn learn(&mut self, seen: &Sighting<'_>, span: Span, correction: f64) {
        self.tariff.observe(span, correction);
        let latency = (seen.now - seen.ticket.sent).max(REORDERING);
        let kept = latency / (latency + span.elapsed);
        self.shortfall = (self.shortfall * kept - correction).max(0.0);
        self.margin *= MARGIN_MEMORY / (MARGIN_MEMORY + span.load.calls.max(0.0));
        if correction < -1e-3 {
            // The prediction now stands at the very top of what the reading allows.
            self.margin = self.margin.max(self.shortfall + span.vagueness / 2.0);
        }
        if seen.short && self.is_bucket() {
            self.margin += self.cost(seen.ticket.load);
        }
        self.margin = self.margin.min(self.limit / 4.0);
    }
}

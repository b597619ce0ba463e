//! Correcting a meter by a reading.

use super::bucket::{Brim, Period};
use super::tariff::{Span, Tariff};
use super::window::Window;
use super::{Anchor, LEAST_SHARE, Meter};
use crate::quota::ledger::{Ledger, Load};
use crate::quota::{GUARD, Seconds, Ticket};
use crate::reading::{QuotaReport, Refill, Unit};

/// Calls sent this close together may reach the provider in either order.
const REORDERING: Seconds = 0.02;
/// The margin fades over this many calls.
const MARGIN_MEMORY: f64 = 200.0;

const CLOSE_FIT: f64 = 0.05;
const MOST_VOTES: i8 = 3;

/// One report, with the call that brought it.
#[derive(Debug)]
pub(in crate::quota) struct Sighting<'a> {
    pub(in crate::quota) report: &'a QuotaReport,
    pub(in crate::quota) ticket: &'a Ticket,
    pub(in crate::quota) now: Seconds,
    /// The calls sent so far, admitted or not.
    pub(in crate::quota) sends: u64,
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

/// What became of a window between two readings.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Same,
    /// It gave back the calls of a period ago.
    Slid,
    /// A new one began.
    Renewed,
    /// The level rose a little, as a bucket's does.
    Crept,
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
                next_number: seen.sends,
            },
            tariff: Tariff::new(report.unit),
            bucket_votes: -1,
            kind_is_settled: false,
            period: Period::UNKNOWN,
            nominal_refill: 0.0,
            brim: Brim::new(seen.now, f64::INFINITY),
            window: Window::new(sent),
            foreign: 0.0,
            foreign_since: sent,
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
        if seen.admitted && seen.ticket.sent > self.foreign_since {
            // However late it comes, a reading shows the least that its window held.
            let held = seen.rounded_range().0 + self.cost(seen.ticket.load);
            self.foreign = self.foreign.min(self.limit - held).max(0.0);
        }
        if self.is_outdated(seen) {
            return;
        }
        let was_bucket = self.is_bucket();
        self.read_terms(seen);
        // What was predicted for one kind of quota says nothing of the other.
        let first = first || was_bucket != self.is_bucket();
        let at = seen.ticket.sent.max(self.anchor.at);
        let unread = ledger.after(at);
        let range = self.range(seen, unread, ledger);
        let span = Span {
            elapsed: at - self.anchor.at,
            load: self.anchor.unread - unread,
            refill: self.nominal_refill.max(self.refill()),
            vagueness: range.most - range.least,
        };
        let (level, turn) = match (first, self.is_bucket()) {
            (true, _) => (range.least, Turn::Same),
            (false, true) => (self.correct_bucket(seen, span, range), Turn::Same),
            (false, false) => self.correct_window(seen, span, range, ledger),
        };
        self.anchor = Anchor {
            at,
            level,
            unread,
            emptied: seen.short,
            next_number: seen.sends,
        };

        if self.is_bucket() {
            self.read_refill(seen);
            let surely_left = self.unrefilled() - self.brim.level(seen.now, self.refill());
            self.brim.give_back(surely_left.max(0.0));
        } else {
            self.place_window(seen, turn, at - span.elapsed, range, ledger);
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
            Refill::Bucket if !self.is_bucket() => {
                self.period.narrow(seen, self.limit);
                if self.period.is_known() {
                    self.settle_kind(true);
                }
            }
            Refill::Window => self.settle_kind(false),
            Refill::Unknown => match Period::fits_a_bucket(seen, self.limit) {
                // One reset that no bucket would give is proof, and a window's may fit by chance.
                Some(fits) if !fits || !self.kind_is_settled => self.settle_kind(fits),
                _ => {}
            },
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
            // A round period that fits so closely is the true one, and to drift from it only errs.
            if fastest < (1.0 + CLOSE_FIT) * self.nominal_refill {
                fastest = self.nominal_refill;
            }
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
        let followers = (seen.sends - seen.ticket.number - 1) as f64;
        let in_flight = f64::from(seen.ticket.crowd) + (followers - unread.calls).max(0.0);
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

        if !self.kind_is_settled {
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
        // A bucket of very few calls is full whenever we have waited too long, and so could never
        // show that a rival was imagined.
        if range.least >= brimful && self.margin + 2.0 * (self.limit - brimful) >= self.limit {
            let lesser = 0.8 * self.tariff.drain().max(0.0);
            self.tariff.bound_drain(f64::NEG_INFINITY, lesser);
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

    fn correct_window(
        &mut self,
        seen: &Sighting<'_>,
        span: Span,
        range: Range,
        ledger: &Ledger,
    ) -> (f64, Turn) {
        let at = self.anchor.at + span.elapsed;
        let spent = self.cost(span.load);
        let sent_since = |time| self.cost(ledger.since(time) - ledger.after(at));
        let nearby = sent_since(self.anchor.at - REORDERING);
        let all_ours = sent_since(at - self.window.period() - REORDERING);
        let since_edge = sent_since(self.window.opens_at() - GUARD);
        let overdue = at >= self.window.opens_at();
        let if_same = self.anchor.level - spent;
        let if_fresh = self.opening() - spent;
        let if_overdue = self.opening() - sent_since(self.window.counts_from(at));

        // A charge in tokens is only an estimate, so only a plain rise proves a refill.
        let unsure = if self.unit == Unit::Requests {
            0.0
        } else {
            spent
        };
        let floor = if seen.admitted {
            if_same
        } else {
            if_same.max(0.0)
        };
        let rise = range.least - floor - unsure;
        let overdrawn = overdue && seen.admitted && if_same < 0.0;
        let turn = if (rise < 1e-6 || span.elapsed == 0.0) && !overdrawn {
            Turn::Same
        } else if self.window.is_guessed() && self.has_slid(rise, at, ledger) {
            Turn::Slid
        } else if rise > (if_fresh - if_same) / 2.0
            || rise > 4.0 * span.vagueness.max(spent).max(2.0)
        {
            Turn::Renewed
        } else {
            Turn::Crept
        };
        if !self.kind_is_settled {
            self.weigh(seen, turn, rise);
        }
        // Rejections come back first, so other calls since the edge may well have been admitted.
        let overfilled = seen.short && overdue && since_edge > 0.0;
        let slides = self.window.is_guessed() && self.window.period_is_stated();
        let turn = match turn {
            _ if overfilled && slides => Turn::Slid,
            _ if overfilled => Turn::Renewed,
            Turn::Crept if overdue => Turn::Renewed,
            turn => turn,
        };

        let predicted = match turn {
            Turn::Renewed if overdue && !overfilled => if_overdue.max(self.opening() - since_edge),
            _ if overdue && slides => if_overdue.max(if_same),
            Turn::Same | Turn::Crept => if_same,
            Turn::Slid | Turn::Renewed => {
                if overdue {
                    if_overdue.max(if_same)
                } else {
                    if_fresh
                }
            }
        };
        let level = range.nearest(predicted);
        let correction = level - predicted;
        let mut foreign = self.foreign - correction.min(0.0);
        if self.window.is_guessed() && correction < 0.0 {
            // Nothing tells which of our calls still count, so others are blamed only beyond them all.
            foreign = foreign.min(self.foreign.max(self.limit - range.most - all_ours));
        }
        self.foreign = foreign.min(self.limit).max(0.0);
        if turn == Turn::Renewed && self.window.is_guessed() {
            self.foreign = self.foreign.max(
                self.limit
                    - range.most
                    - if self.window.period_is_stated() {
                        all_ours
                    } else {
                        nearby
                    },
            );
        }
        if correction < 0.0 {
            self.foreign_since = at;
        }
        if turn == Turn::Same {
            self.learn(
                seen,
                Span {
                    elapsed: 0.0,
                    refill: 0.0,
                    ..span
                },
                correction,
            );
        }
        (level, turn)
    }

    /// Whether `rise` is about what our own calls of a period ago have given back.
    fn has_slid(&self, rise: f64, at: Seconds, ledger: &Ledger) -> bool {
        let (from, to) = (
            self.anchor.at - self.window.period(),
            at - self.window.period(),
        );
        let least = self.cost(ledger.after(from + REORDERING) - ledger.since(to - REORDERING));
        let most = self.cost(ledger.since(from - REORDERING) - ledger.after(to + REORDERING));
        (least / 2.0..=1.25 * most).contains(&rise)
    }

    /// Tells the window of a reading that has just become the anchor.
    fn place_window(
        &mut self,
        seen: &Sighting<'_>,
        turn: Turn,
        previous: Seconds,
        range: Range,
        ledger: &Ledger,
    ) {
        // The window is at least as old as the calls that account for what it has lost.
        let Anchor { at, unread, .. } = self.anchor;
        // Without sign of a renewal, the start moves only as far as the reading compels it to.
        let left = if turn == Turn::Same {
            range.least
        } else {
            range.most
        };
        let used = self.opening() - left + self.cost(unread);
        let oldest = ledger.reach_back(|load| self.cost(load) >= used - 1e-6);
        let oldest = oldest.unwrap_or(f64::NEG_INFINITY).min(at);
        let began = match turn {
            Turn::Same | Turn::Crept => oldest,
            Turn::Slid => oldest.max(at - self.window.period()),
            Turn::Renewed => {
                if oldest > previous {
                    oldest
                } else {
                    at
                }
            }
        };
        let renewed = matches!(turn, Turn::Slid | Turn::Renewed);
        if renewed {
            self.risen = (0.0, at);
        }
        self.window.observe(seen, renewed, began);
        let ours = self.cost(ledger.since(self.window.start() - 1e-6) - unread);
        if seen.short
            && self.window.has_renewed()
            && ours > 0.0
            && (turn != Turn::Same || previous == at)
        {
            self.foreign = self.foreign.max(self.limit - range.most - ours);
        }
        self.foreign = self.foreign.min(self.limit - range.least - ours).max(0.0);
    }

    /// A level that creeps up belongs to a bucket, and one that leaps to a window.
    fn weigh(&mut self, seen: &Sighting<'_>, turn: Turn, rise: f64) {
        match turn {
            Turn::Same => {}
            // No period then holds more than the limit, which suits a bucket as well.
            Turn::Slid if self.window.period_is_stated() && self.window.has_renewed() => {
                self.settle_kind(false)
            }
            Turn::Slid | Turn::Renewed => self.vote(-1),
            Turn::Crept => {
                self.risen.0 += rise.max(0.0);
                self.vote(1);
            }
        }
        if self.is_bucket() {
            let elapsed = (seen.ticket.sent - self.risen.1).max(REORDERING);
            self.nominal_refill = self.risen.0.max(1.0) / elapsed;
            self.tariff.bound_drain(0.0, 0.0);
            self.foreign = 0.0;
        }
    }

    fn settle_kind(&mut self, is_bucket: bool) {
        self.kind_is_settled = true;
        self.bucket_votes = if is_bucket { MOST_VOTES } else { -MOST_VOTES };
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
            self.margin = self
                .margin
                .max(self.shortfall + (span.vagueness / 2.0).min(4.0 * self.shortfall));
        }
        if seen.short && self.is_bucket() {
            self.margin += self.cost(seen.ticket.load);
        }
        self.margin = self.margin.min(self.limit / 4.0);
    }
}

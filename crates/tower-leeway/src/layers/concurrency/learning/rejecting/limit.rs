//! A limit in force, and the probes that keep testing it.
//!
//! A probe is a call beyond the limit. While probes are accepted the limit rises in steps that
//! double. Each one that is rejected at the same edge makes the next wait longer.

use std::time::Duration;

use tokio::time::Instant;

use super::Finding;
use super::rejection::{Rejection, Signal, with_jitter};
use crate::call::Overflow;
use crate::layers::concurrency::learning::open_calls::{CallId, OpenCall, OpenCalls};
use crate::util::clock::doubled;

/// The calls served between probes, by how often the edge has been confirmed.
const CALLS_BETWEEN_PROBES: [u64; 5] = [0, 4, 16, 32, 64];
/// However many probes were rejected, the next goes after so many calls for each slot.
const MAX_ROUNDS_TO_PROBE: u64 = 8;
/// When no call ends, the time before the first probe. It doubles with each.
const FIRST_STALL: Duration = Duration::from_millis(250);
const LONGEST_STALL: Duration = Duration::from_secs(60);
/// A limit that has not been reached for this long is probed as soon as it is.
const STALE_AFTER: Duration = Duration::from_secs(30);
/// And after this long it is dropped.
const LIFETIME: Duration = Duration::from_secs(600);
/// How many times in quick succession the limit is believed to have fallen. A rate or a random
/// fault also rejects below the limit, but keeps doing so.
const MAX_FALLS: f64 = 2.0;
/// It is believed once more after this many calls for each slot.
const CALLS_PER_SLOT_BETWEEN_FALLS: f64 = 3.0;

/// In a fleet the probes of other processes cause falls too, so they are believed more often.
const CALLS_BETWEEN_SHARED_FALLS: f64 = 12.0;
/// A trial ends when the edge has been confirmed twice and this many calls have been served.
const CALLS_ON_TRIAL: u64 = 8;
/// A rate takes longer to show, so after a bare 429 each slot must also have served this many.
const ROUNDS_ON_TRIAL: u64 = 2;
/// So many bare 429s away from the edge refute the limit. Each one at the edge makes up for a part of one.
const MAX_MISSES: f64 = 6.0;
const MISSES_PER_HIT: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// One observation that does not fit refutes it. It began when so many calls had been served.
    OnTrial(u64),
    Established,
    Refuted,
}

#[derive(Debug)]
pub(super) struct Limit {
    /// How its rejections look, once one has been seen.
    signal: Option<Signal>,
    /// The count at the latest rejection.
    edge: usize,
    /// The least and the most that the edge can be.
    at_least: usize,
    at_most: usize,
    /// The edge, raised by any probes that have been accepted since.
    slots: usize,
    confirmations: usize,
    standing: Standing,
    /// It is this process's share of a fleet's limit. A probe may then take a slot that another
    /// process has just left, so eager probing would only pass rejections around.
    is_shared: bool,
    /// How many calls may go beyond the limit when a probe is due.
    step: usize,
    /// When the furthest unanswered probe was sent, and the count that it made.
    probe: Option<(Instant, usize)>,
    /// A probe is due once this many calls have been served.
    probe_from: u64,
    /// The latest end of a call or rejection, and how many probes have failed since an end.
    stall: (Instant, u32),
    last_reached: Instant,
    /// The first call that was sent in knowledge of the latest rejection.
    informed_from: CallId,
    /// While the limit is falling, how far beneath a rejection's count to go next.
    descent: Option<usize>,
    falls_left: f64,
    /// How many rejections have lately missed the edge.
    misses: f64,
}

impl Limit {
    pub(super) fn new(slots: usize, rejection: &Rejection, open: &OpenCalls) -> Self {
        let is_stated = rejection.signal == Signal::Stated;
        let mut limit = Self {
            signal: Some(rejection.signal),
            at_least: rejection.at_least,
            at_most: rejection.at_most.max(slots),
            confirmations: usize::from(rejection.signal != Signal::Shed),
            standing: if is_stated {
                Standing::Established
            } else {
                Standing::OnTrial(open.served())
            },
            is_shared: false,
            falls_left: 0.0,
            ..Self::assumed(rejection.arrived, slots, open)
        };
        limit.schedule_probe(open);
        limit
    }

    /// A limit that another process has confirmed.
    pub(super) fn assumed(now: Instant, slots: usize, open: &OpenCalls) -> Self {
        let confirmations = CALLS_BETWEEN_PROBES.len() - 1;
        Self {
            signal: None,
            edge: slots,
            at_least: 0,
            at_most: slots,
            slots,
            confirmations,
            standing: Standing::Established,
            is_shared: true,
            step: 1,
            probe: None,
            probe_from: open.served() + CALLS_BETWEEN_PROBES[confirmations],
            stall: (now, 0),
            last_reached: now,
            informed_from: open.next_id(),
            descent: None,
            falls_left: MAX_FALLS,
            misses: 0.0,
        }
    }

    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    pub(super) fn move_to(&mut self, slots: usize, has_peers: bool) {
        self.is_shared = has_peers;
        if slots != self.slots {
            (self.edge, self.slots) = (slots, slots);
            (self.at_least, self.at_most) = (0, slots);
        }
        self.standing = Standing::Established;
    }

    /// How many calls may be open now, and when that may grow without any call ending.
    pub(super) fn allowance(
        &self,
        now: Instant,
        open: &OpenCalls,
        rejection_time: Duration,
    ) -> (usize, Option<Instant>) {
        let (since, failed_probes) = self.stall;
        let gap = doubled(FIRST_STALL, failed_probes, LONGEST_STALL);
        let stall_end = since + gap.max(open.usual_duration() * 4);
        if open.served() < self.probe_from && now < stall_end {
            return (self.slots, Some(stall_end));
        }
        let verdict_due = self.probe.map(|(sent, _)| sent + rejection_time);
        // Streams that nobody reads stay open here after the provider has finished with them.
        let floor = if now >= stall_end && self.probe.is_none() {
            self.slots.max(open.len())
        } else {
            self.slots
        };
        (
            floor + self.step,
            verdict_due.or((now < stall_end).then_some(stall_end)),
        )
    }

    pub(super) fn sent(&mut self, call: OpenCall) {
        let count = call.ahead + 1;
        if count >= self.slots {
            if call.sent - self.last_reached > STALE_AFTER {
                self.probe_from = 0;
            }
            self.last_reached = call.sent;
        }
        if count > self.probe.map_or(self.slots, |(_, highest)| highest) {
            self.probe = Some((call.sent, count));
        }
    }

    pub(super) fn call_ended(&mut self, now: Instant, open: &OpenCalls) {
        if open.len() >= self.slots {
            self.last_reached = now;
        }
        self.stall = (now, 0);
        if let Standing::OnTrial(since) = self.standing
            && self.confirmations > 1
            && open.served() >= since + self.calls_on_trial()
        {
            self.standing = Standing::Established;
        }
        if self.is_established() {
            let calls = match self.is_shared {
                true => CALLS_BETWEEN_SHARED_FALLS,
                false => CALLS_PER_SLOT_BETWEEN_FALLS * (self.edge + 2) as f64,
            };
            self.falls_left = (self.falls_left + calls.recip()).min(MAX_FALLS);
        }
    }

    pub(super) fn provider_held(&mut self, calls: usize) {
        // After a fall, the calls that were accepted before it prove nothing.
        if self.descent.is_none() {
            self.at_least = self.at_least.max(calls);
        }
        if !self.is_established() && self.at_least > with_jitter(self.at_most) {
            self.standing = Standing::Refuted;
        }
    }

    pub(super) fn cancel_probe(&mut self) {
        self.probe = None;
    }

    /// Raises the limit if a probe has outlived the time that its rejection would take.
    pub(super) fn settle_probe(&mut self, now: Instant, rejection_time: Duration) {
        let is_accepted = |(sent, _): &mut (Instant, usize)| now >= *sent + rejection_time;
        if let Some((_, count)) = self.probe.take_if(is_accepted) {
            if count >= self.slots + self.step {
                // All of a step that overshoots is rejected, so none adds more than half.
                self.step = (2 * self.step).min(count.div_ceil(2));
            }
            (self.slots, self.probe_from) = (self.slots.max(count), 0);
        }
    }

    pub(super) fn is_established(&self) -> bool {
        self.standing == Standing::Established
    }

    pub(super) fn is_refuted(&self) -> bool {
        self.standing == Standing::Refuted
    }

    pub(super) fn is_outdated(&self, now: Instant, open: usize) -> bool {
        open < self.slots && now - self.last_reached > LIFETIME
    }

    pub(super) fn rejected(&mut self, rejection: &Rejection, open: &OpenCalls) -> Finding {
        self.probe = None;
        let is_stated = rejection.signal == Signal::Stated;
        let is_alike = *self.signal.get_or_insert(rejection.signal) == rejection.signal;
        if !is_alike && !is_stated {
            return Finding::default();
        }
        let is_informed = rejection.id >= self.informed_from;
        // A call that left before the limit fell does not show where it is now.
        let is_within = rejection.at_most == 0
            || rejection.at_most < self.at_least.min(self.edge)
            || (self.descent.is_some() && (rejection.at_most < self.edge || !is_informed));
        let is_at_edge =
            !is_within && self.at_least.max(rejection.at_least) <= with_jitter(self.at_most);
        let is_in_doubt = !self.is_established() && self.confirmations < 2;
        if !is_within && is_in_doubt && rejection.may_be_the_requests_fault() {
            return Finding::default();
        }
        let is_falling = is_within && self.descent.is_some();
        if is_informed && !is_falling && self.looks_like_rate(rejection, is_at_edge) {
            self.standing = Standing::Refuted;
            return Finding::default();
        }
        if !is_within {
            self.met_edge(rejection, is_at_edge, is_informed);
        } else if !self.fell(rejection, is_stated) {
            self.failed_to_explain(rejection, open);
            return Finding::default();
        }
        if is_informed {
            self.stall = (rejection.arrived, self.stall.1 + 1 + u32::from(is_stated));
            self.schedule_probe(open);
        } else {
            // Probes that overshot together are paid for together.
            let due = self.probe_from.max(open.served()) + self.calls_between_probes();
            let most = MAX_ROUNDS_TO_PROBE * (self.slots as u64).max(self.calls_between_probes());
            self.probe_from = due.min(open.served() + most);
        }
        (self.step, self.informed_from) = (1, open.next_id());
        (self.signal, self.last_reached) = (Some(rejection.signal), rejection.arrived);
        Finding {
            overflow: Some(match self.is_established() {
                true => Overflow::Known,
                false => Overflow::OnTrial,
            }),
            is_at_edge,
            is_sure: self.is_established() || rejection.signal != Signal::Shed,
            was_futile: false,
        }
    }

    /// Under a rate the count of open calls is steady too, but it wanders by a few. So this keeps score
    /// of the bare 429s that miss the edge, and returns whether they are too many.
    fn looks_like_rate(&mut self, rejection: &Rejection, is_at_edge: bool) -> bool {
        if rejection.signal != Signal::Bare || self.is_shared {
            return false;
        }
        self.misses = match is_at_edge && rejection.is_at(self.edge) {
            true => (self.misses - MISSES_PER_HIT).max(0.0),
            false => self.misses + 1.0,
        };
        self.misses >= MAX_MISSES
    }

    fn calls_on_trial(&self) -> u64 {
        match self.signal {
            Some(Signal::Bare) => CALLS_ON_TRIAL.max(ROUNDS_ON_TRIAL * self.edge as u64),
            _ => CALLS_ON_TRIAL,
        }
    }

    /// A call beyond the edge was rejected. The edge is where it was, or else higher.
    fn met_edge(&mut self, rejection: &Rejection, is_at_edge: bool, is_informed: bool) {
        if !is_at_edge {
            self.confirmations = self.confirmations.min(1);
        } else if is_informed && rejection.at_most >= self.edge {
            self.confirmations += 1;
        }
        self.edge = self.edge.max(rejection.open).min(rejection.at_most);
        self.at_least = self.at_least.max(rejection.at_least).min(self.edge);
        self.at_most = rejection.at_most;
        (self.slots, self.descent) = (self.edge, None);
    }

    /// A call within the limit was rejected. Returns whether that is taken for a lower limit.
    fn fell(&mut self, rejection: &Rejection, is_stated: bool) -> bool {
        if rejection.may_be_the_requests_fault() && self.descent.is_none() {
            return false;
        }
        let goes_on = rejection.id <= self.informed_from;
        let descent = self.descent.take().filter(|_| goes_on);
        if rejection.at_most == 0 || !(is_stated || descent.is_some() || self.falls_left >= 1.0) {
            return false;
        }
        if descent.is_none() {
            self.falls_left = (self.falls_left - 1.0).max(0.0);
        }
        // The open calls may far outnumber the new limit, so each rejection in a row goes further.
        let below = descent.filter(|_| !self.is_shared).unwrap_or(0);
        self.slots = (rejection.open.saturating_sub(below).min(self.slots)).max(1);
        (self.edge, self.at_least, self.at_most) = (self.slots, 0, rejection.at_most);
        self.descent = Some(below.saturating_mul(2) | 1);
        self.confirmations = 0;
        true
    }

    /// A call within the limit was rejected for some other reason, which may be the only one.
    fn failed_to_explain(&mut self, rejection: &Rejection, open: &OpenCalls) {
        match (self.standing, rejection.signal) {
            (Standing::OnTrial(_), _) => self.standing = Standing::Refuted,
            // A 429 may come from a rate that holds beside this limit, but a 503 is a fault.
            // `looks_like_rate` drops the limit if such 429s go on.
            (_, Signal::Shed) => {
                (self.standing, self.confirmations) = (Standing::OnTrial(open.served()), 0);
                self.probe_from = 0;
            }
            _ => {}
        }
    }

    fn calls_between_probes(&self) -> u64 {
        let most = CALLS_BETWEEN_PROBES.len() - 1;
        CALLS_BETWEEN_PROBES[if self.is_shared {
            most
        } else {
            self.confirmations.min(most)
        }]
    }

    fn schedule_probe(&mut self, open: &OpenCalls) {
        // After a fall, the probe waits until the open calls are down to the limit and refilled.
        let surplus = match self.descent {
            Some(_) => open.len().saturating_sub(self.slots) as u64 + 2,
            None => 0,
        };
        self.probe_from = open.served() + surplus + self.calls_between_probes();
    }
}

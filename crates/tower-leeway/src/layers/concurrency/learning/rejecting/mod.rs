//! Learning the limit of a provider that rejects the calls beyond it.
//!
//! Such a limit has a sharp edge: every rejection comes with the same number of calls open, and the
//! provider never holds more. Rates and random faults reject at any number. So a [`Suspicion`]
//! watches rejections without holding anything back, and only when they agree does it become a
//! [`Limit`], which keeps testing itself with probes.

mod limit;
mod rejection;
mod suspicion;

use std::time::Duration;

use tokio::time::Instant;

use self::limit::Limit;
pub(super) use self::rejection::{Rejection, Response, Signal};
use self::suspicion::Suspicion;
use super::open_calls::{OpenCall, OpenCalls};
use crate::call::Overflow;

/// Added to the time that a rejection takes, for the jitter of timers.
const TIMER_SLACK: Duration = Duration::from_millis(2);
/// After this many doublings, a refuted limit holds nothing back.
const DOUBLINGS_TO_REOPEN: u32 = 14;
/// Doubt is forgotten after this long without a rejection.
const DOUBT_LIFETIME: Duration = Duration::from_secs(600);

/// What a rejection turned out to be.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Finding {
    /// Set if a limit on calls at once explains it.
    pub(super) overflow: Option<Overflow>,
    /// That limit has stood the test of several calls.
    pub(super) is_sure: bool,
    /// It came with as many calls open as the one before.
    pub(super) is_at_edge: bool,
    /// No call has ended since that one, so this send had no more chance than the last.
    pub(super) was_futile: bool,
}

#[derive(Debug, Default)]
pub(super) struct Rejecting {
    limit: Option<Limit>,
    suspicion: Option<Suspicion>,
    /// When a limit was last refuted, and what it was, while the calls that it held back go.
    reopening: Option<(Instant, usize)>,
    /// A call that has gone this long without a rejection was accepted.
    rejection_time: Duration,
    /// Grows with each refuted suspicion or limit, so that the next needs more evidence.
    doubt: u32,
    last_rejection: Option<Instant>,
    /// How the latest rejection looked that was left to the pacer. It may prove to be an overflow.
    left_to_pacer: Option<Signal>,
}

impl Rejecting {
    pub(super) fn limit(&self) -> Option<usize> {
        self.limit.as_ref().map(Limit::slots)
    }

    pub(super) fn restricts(&self) -> bool {
        self.limit.is_some() || self.reopening.is_some()
    }

    pub(super) fn established_limit(&self) -> Option<usize> {
        self.limit
            .as_ref()
            .filter(|limit| limit.is_established())
            .map(Limit::slots)
    }

    /// How many calls may be open now, and when that may grow without any call ending.
    pub(super) fn allowance(
        &mut self,
        now: Instant,
        open: &OpenCalls,
    ) -> Option<(usize, Option<Instant>)> {
        self.refresh(now, open);
        match &self.limit {
            Some(limit) => Some(limit.allowance(now, open, self.rejection_time)),
            None => self.reopening_allowance(now),
        }
    }

    /// A refuted limit may only have moved. So the calls beyond it double each time that a rejection
    /// could have come back, and a new limit is found before the whole queue has been rejected.
    fn reopening_allowance(&self, now: Instant) -> Option<(usize, Option<Instant>)> {
        let (since, slots) = self.reopening?;
        let step = self.rejection_time.max(TIMER_SLACK);
        let doublings = (now - since).div_duration_f64(step) as u32;
        (doublings < DOUBLINGS_TO_REOPEN).then(|| {
            (
                slots + (1 << doublings),
                Some(since + step * (doublings + 1)),
            )
        })
    }

    /// Takes on a limit that was learned elsewhere.
    pub(super) fn assume(&mut self, now: Instant, slots: usize, has_peers: bool, open: &OpenCalls) {
        match &mut self.limit {
            Some(limit) => limit.move_to(slots, has_peers),
            None => self.limit = Some(Limit::assumed(now, slots, open)),
        }
    }

    pub(super) fn sent(&mut self, call: OpenCall, open: &OpenCalls) {
        self.refresh(call.sent, open);
        if let Some(limit) = &mut self.limit {
            limit.sent(call);
        }
    }

    /// Notes that a call which was not rejected is about to end.
    pub(super) fn ending(&mut self, now: Instant, open: &OpenCalls) {
        self.refresh(now, open);
        if let Some(limit) = &mut self.limit {
            limit.call_ended(now, open);
        }
    }

    /// Notes a rejection that says nothing of slots. Its call is no proof of room either.
    pub(super) fn rejected_otherwise(&mut self) {
        if let Some(limit) = &mut self.limit {
            limit.cancel_probe();
        }
    }

    pub(super) fn rejected(&mut self, rejection: &Rejection, open: &OpenCalls) -> Finding {
        if rejection.is_slow_failure(open.usual_duration()) {
            return Finding::default();
        }
        self.note_timing(rejection);
        let mut finding = (self.limit.as_mut())
            .map(|limit| limit.rejected(rejection, open))
            .unwrap_or_default();
        self.drop_if_refuted(rejection.arrived);
        if finding.overflow.is_none() {
            finding = self.suspect(rejection, open);
        } else {
            self.suspicion = None;
        }
        if finding.overflow.is_none() && rejection.signal != Signal::Shed {
            self.left_to_pacer = Some(rejection.signal);
        }
        finding
    }

    fn suspect(&mut self, rejection: &Rejection, open: &OpenCalls) -> Finding {
        if rejection.at_most == 0 {
            // None of our calls was in the way, so none will make room by ending.
            self.suspicion = None;
            return Finding::default();
        }
        let mut finding = Finding::default();
        match &mut self.suspicion {
            Some(suspicion) if suspicion.agrees_with(rejection) => {
                finding.is_at_edge = true;
                finding.was_futile = suspicion.add(rejection, open);
            }
            refuted => {
                // A rate is the likelier cause of a bare 429, so any disagreement counts.
                let was_tested = |old: &Suspicion| {
                    rejection.signal == Signal::Bare || old.has_turned_over(rejection, open)
                };
                let more = u32::from(refuted.as_ref().is_some_and(was_tested));
                self.doubt = self.doubt.saturating_add(more);
                *refuted = Some(Suspicion::new(rejection, open));
            }
        }
        let is_proven = |suspicion: &mut Suspicion| suspicion.outweighs(self.doubt);
        if let Some(suspicion) = self.suspicion.take_if(is_proven) {
            self.limit = Some(Limit::new(suspicion.slots(), rejection, open));
            finding.is_sure = rejection.signal != Signal::Shed;
            let was_paced = self.left_to_pacer.take() == Some(rejection.signal);
            finding.overflow = Some(match (was_paced, rejection.signal == Signal::Stated) {
                (true, true) => Overflow::Discovered,
                (true, false) => Overflow::Suspected,
                (false, true) => Overflow::Known,
                (false, false) => Overflow::OnTrial,
            });
        }
        finding
    }

    fn note_timing(&mut self, rejection: &Rejection) {
        let time = (rejection.arrived - rejection.sent).mul_f64(1.5) + TIMER_SLACK;
        self.rejection_time = time.max(self.rejection_time.mul_f64(0.75));
        let previous = self.last_rejection.replace(rejection.arrived);
        if previous.is_some_and(|at| rejection.arrived - at > DOUBT_LIFETIME) {
            self.doubt /= 2;
        }
    }

    /// Draws the conclusions that need only time to have passed.
    fn refresh(&mut self, now: Instant, open: &OpenCalls) {
        if self.reopening.is_some() && self.reopening_allowance(now).is_none() {
            self.reopening = None;
        }
        if self.limit.is_none() && self.suspicion.is_none() {
            return;
        }
        // The provider held all of these at one moment, as each is too old to be rejected yet.
        let held = (now.checked_sub(self.rejection_time)).map_or(0, |time| open.sent_by(time));
        if let Some(suspicion) = &mut self.suspicion {
            suspicion.provider_held(held);
        }
        let Some(limit) = &mut self.limit else { return };
        limit.provider_held(held);
        limit.settle_probe(now, self.rejection_time);
        self.limit
            .take_if(|limit| limit.is_outdated(now, open.len()));
        self.drop_if_refuted(now);
    }

    fn drop_if_refuted(&mut self, now: Instant) {
        if let Some(limit) = self.limit.take_if(|limit| limit.is_refuted()) {
            self.reopening = Some((now, limit.slots()));
            self.doubt = self.doubt.saturating_mul(2) | 1;
        }
    }
}

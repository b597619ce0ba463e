//! Learning the limit of a server that queues in silence.
//!
//! A queue shows in one way only: of calls that are sent together, those with more ahead of them
//! wait longer for their first output. A provider that is merely slow keeps them all alike. So
//! nothing is held back until a [`Survey`] shows that beyond doubt, and from then on a [`Sweep`]
//! tests it again every few rounds of calls.

mod estimate;
mod limit;
mod opening;
mod order;
mod survey;
mod sweep;

use std::time::Duration;

use tokio::time::Instant;

use self::estimate::Estimate;
use self::limit::Limit;
use self::opening::Opening;
use self::order::Order;
use self::survey::{Sample, Survey};
use self::sweep::Sweep;
use super::open_calls::{CallId, MAX_OVERTAKING, OpenCall, OpenCalls};

/// A queue that takes fewer seconds than this is left alone.
const SHORTEST_QUEUE: f64 = 0.25;
/// Calls at the top of a climb must wait this many times as long as those at its foot.
const SLOWDOWN_TO_LIMIT: f64 = 1.5;
/// Less is enough in a sweep that the order of replies has called for, which was evidence too.
const SLOWDOWN_AFTER_ORDER: f64 = 1.3;

#[derive(Debug, Default)]
pub(super) struct Queueing {
    survey: Survey,
    order: Order,
    opening: Opening,
    limit: Option<Limit>,
    sweep: Option<Box<Sweep>>,
}

impl Queueing {
    pub(super) fn limit(&self) -> Option<usize> {
        self.limit.as_ref().map(Limit::calls)
    }

    pub(super) fn restricts(&self) -> bool {
        self.limit.is_some() || self.sweep.is_some()
    }

    /// How many calls may be open now, and when that may grow without any call ending.
    pub(super) fn allowance(
        &mut self,
        now: Instant,
        is_local_batch: bool,
        open: &OpenCalls,
    ) -> Option<(usize, Instant)> {
        self.refresh(now, open);
        let usual = (self.limit.as_mut()).map(|limit| limit.allowance(is_local_batch, open));
        self.sweep
            .as_ref()
            .and_then(|sweep| sweep.allowance(now, open))
            .or(usual)
    }

    /// The same while nothing is known yet of a local model server.
    pub(super) fn opening_allowance(
        &mut self,
        now: Instant,
        open: &OpenCalls,
    ) -> Option<(usize, Instant)> {
        self.opening.allowance(now, open)
    }

    pub(super) fn end_opening(&mut self) {
        self.opening.end();
    }

    pub(super) fn sent(&mut self, call: OpenCall, open: &OpenCalls) {
        if let Some(limit) = &mut self.limit {
            limit.note_activity(call.sent, open);
        }
        if let Some(sweep) = &mut self.sweep {
            sweep.sent(call);
        } else if self.limit.is_none() {
            if self.survey.unanswered() == 0 && self.survey.has_receded_to(call.ahead) {
                self.survey.begin_climb();
            }
            self.survey.sent(call);
        }
        self.refresh(call.sent, open);
    }

    /// Notes a call's first output.
    pub(super) fn output(&mut self, now: Instant, call: OpenCall, open: &OpenCalls) {
        // A call that was sent just before this one may have arrived after it.
        let jitter = MAX_OVERTAKING + (now - call.sent) / 100;
        let earlier = call
            .sent
            .checked_sub(jitter)
            .map_or(0, |time| open.sent_by(time));
        let overtaken = earlier.max(open.producing() - 1);
        let sample = Sample {
            ahead: call.ahead,
            delay: (now - call.sent).as_secs_f64(),
            producing: open.producing() - 1,
            overtaken,
        };
        self.opening.heard(now, open.usual_duration());
        if let Some(sweep) = &mut self.sweep {
            sweep.survey.answer(call.id, sample);
        }
        if let Some(limit) = &mut self.limit {
            limit.note_activity(now, open);
            limit.ran_together(overtaken + 1);
        } else if self.sweep.is_none() {
            if self.survey.answer(call.id, sample) {
                self.judge_survey(now, sample, open);
            }
            // A climb that is still being answered is a better test than a sweep, which would end it.
            if self.order.add(sample) && self.limit.is_none() && self.survey.unanswered() == 0 {
                let sweep = Sweep::new(now, open.len() / 2, open.len(), open.usual_duration());
                self.sweep = Some(Box::new(sweep));
            }
        }
    }

    pub(super) fn ended(&mut self, now: Instant, id: CallId, open: &OpenCalls) {
        self.survey.ended(id);
        if let Some(sweep) = &mut self.sweep {
            sweep.survey.ended(id);
        }
        if let Some(limit) = &mut self.limit {
            limit.note_activity(now, open);
        }
        if open.len() == 0 {
            self.opening.rest();
        }
        self.refresh(now, open);
    }

    /// A call has timed out while others were answered. That is as much evidence as the survey may get.
    pub(super) fn timed_out(&mut self, now: Instant, waited: Duration, open: &OpenCalls) {
        if self.limit.is_none()
            && let Some(estimate) = Estimate::of(&self.survey.samples()).filter(shows_queue)
        {
            self.impose(now, estimate, waited.as_secs_f64(), open);
        }
    }

    /// Looks at the survey when it is complete, and each time that it has grown by an eighth.
    fn judge_survey(&mut self, now: Instant, latest: Sample, open: &OpenCalls) {
        let (answered, is_complete) = (self.survey.answered(), self.survey.unanswered() == 0);
        let ends_round = is_complete
            && self
                .opening
                .window()
                .is_some_and(|window| answered >= window);
        if ends_round {
            self.opening.widen();
        }
        let is_due = is_complete || answered.is_multiple_of(1 + answered.next_power_of_two() / 16);
        if !is_due || latest.delay < SHORTEST_QUEUE {
            return;
        }
        let samples = self.survey.samples();
        let Some(estimate) = Estimate::of(&samples).filter(shows_queue) else {
            return;
        };
        // Batch calls are being held back already, so for them a hint is enough to go on doing so.
        if ends_round || estimate.is_significant(&samples) {
            self.impose(now, estimate, latest.delay, open);
        }
    }

    fn impose(&mut self, now: Instant, estimate: Estimate, delay: f64, open: &OpenCalls) {
        self.limit = Some(Limit::new(now, estimate, delay, open));
        self.survey = Survey::default();
        self.opening.end();
    }

    fn refresh(&mut self, now: Instant, open: &OpenCalls) {
        if let Some(sweep) = self.sweep.take_if(|sweep| sweep.advance(now, open.len())) {
            self.judge_sweep(now, &sweep, open);
        }
        let Some(limit) = &mut self.limit else { return };
        limit.double_if_stalled(now, open);
        // During a sweep it is the sweep that keeps calls from reaching the limit.
        if self.sweep.is_some() {
            return;
        }
        if limit.is_outdated(now, open) {
            self.limit = None;
        } else {
            self.sweep = limit.due_sweep(now, open).map(Box::new);
        }
    }

    fn judge_sweep(&mut self, now: Instant, sweep: &Sweep, open: &OpenCalls) {
        let samples = sweep.survey.samples();
        let Some(estimate) = Estimate::of(&samples) else {
            return;
        };
        if let Some(limit) = &mut self.limit {
            limit.revise(sweep, estimate, &samples, open);
            self.limit.take_if(|limit| limit.is_refuted());
        } else if estimate.slowdown() >= SLOWDOWN_AFTER_ORDER
            && estimate.queue_time() >= SHORTEST_QUEUE
        {
            self.impose(now, estimate, samples[0].delay, open);
        }
    }
}

fn shows_queue(estimate: &Estimate) -> bool {
    estimate.slowdown() >= SLOWDOWN_TO_LIMIT && estimate.queue_time() >= SHORTEST_QUEUE
}

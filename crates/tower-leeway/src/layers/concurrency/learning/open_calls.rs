//! The calls that have been sent and have not ended, in the order of sending.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A call sent this much later than another may still reach the provider first.
pub(super) const MAX_OVERTAKING: Duration = Duration::from_millis(10);
/// The weight of the latest call in the usual duration.
const SMOOTHING: f64 = 0.1;

/// A call's number, which rises in the order of sending.
pub(super) type CallId = u64;

#[derive(Clone, Copy, Debug)]
pub(super) struct OpenCall {
    pub(super) id: CallId,
    pub(super) sent: Instant,
    /// The calls that were open when it was sent, without those that were rejected since.
    pub(super) ahead: usize,
    pub(super) has_output: bool,
}

#[derive(Debug, Default)]
pub(super) struct OpenCalls {
    calls: VecDeque<OpenCall>,
    next_id: CallId,
    /// How many are streams whose output has begun.
    producing: usize,
    /// How many calls have been served to their end.
    served: u64,
    usual_seconds: f64,
}

impl OpenCalls {
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn next_id(&self) -> CallId {
        self.next_id
    }

    pub(super) fn producing(&self) -> usize {
        self.producing
    }

    pub(super) fn served(&self) -> u64 {
        self.served
    }

    /// How long a served call has lately taken. It is zero until one has ended.
    pub(super) fn usual_duration(&self) -> Duration {
        Duration::from_secs_f64(self.usual_seconds)
    }

    pub(super) fn add(&mut self, now: Instant) -> OpenCall {
        let call = OpenCall {
            id: self.next_id,
            // Threads read the clock before they take the lock, so `now` can run backwards.
            sent: self.calls.back().map_or(now, |last| last.sent.max(now)),
            ahead: self.calls.len(),
            has_output: false,
        };
        self.next_id += 1;
        self.calls.push_back(call);
        call
    }

    /// How many earlier calls are still open, if this one is.
    pub(super) fn position(&self, id: CallId) -> Option<usize> {
        self.calls.binary_search_by_key(&id, |call| call.id).ok()
    }

    pub(super) fn get(&self, id: CallId) -> Option<OpenCall> {
        Some(self.calls[self.position(id)?])
    }

    /// How many of the open calls were sent at `time` or before.
    pub(super) fn sent_by(&self, time: Instant) -> usize {
        self.calls.partition_point(|call| call.sent <= time)
    }

    /// Lets one call after another be sent, up to `most`, with `gap` between them so that they arrive
    /// in order. Returns how many may be open now, and when that grows if it is less than `most`.
    pub(super) fn paced(
        &self,
        now: Instant,
        most: usize,
        gap: Duration,
    ) -> (usize, Option<Instant>) {
        match self.calls.back().map(|last| last.sent + gap) {
            Some(due) if now < due && self.len() < most => (self.len(), Some(due)),
            _ => (most.min(self.len() + 1), None),
        }
    }

    /// Notes that the output of the call at `position` has begun.
    pub(super) fn begin_output(&mut self, position: usize) -> OpenCall {
        let call = &mut self.calls[position];
        self.producing += usize::from(!call.has_output);
        call.has_output = true;
        *call
    }

    pub(super) fn remove(&mut self, position: usize, now: Instant) {
        if let Some(call) = self.calls.remove(position).filter(|call| call.has_output) {
            self.producing -= 1;
            let weight = if self.served == 0 { 1.0 } else { SMOOTHING };
            self.usual_seconds += weight * ((now - call.sent).as_secs_f64() - self.usual_seconds);
            self.served += 1;
        }
    }

    /// Removes a call that never had a slot, and so was ahead of nobody.
    pub(super) fn remove_rejected(&mut self, position: usize) -> Option<OpenCall> {
        let call = self.calls.remove(position)?;
        for later in self.calls.range_mut(position..) {
            later.ahead = later.ahead.saturating_sub(1);
        }
        Some(call)
    }
}

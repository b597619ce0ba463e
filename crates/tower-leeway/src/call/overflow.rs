//! How the concurrency layer tells the layers above that a rejection is its to deal with.

use std::time::Duration;

use tokio::time::Instant;

use super::Call;
use super::frame::{Outcome, Resend};
use super::report::Delivery;
use crate::inspect::reading::Verdict;

/// A rejection for want of a slot, or of a loaded model. It says nothing of a rate or of the
/// provider's health, and a new send would wait beneath until there is room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overflow {
    /// The limit has stood its trial, or the provider has stated it.
    Known,
    /// The limit may still prove to be something else.
    OnTrial,
    /// The model is loading, which says nothing of any limit.
    Loading,
    /// The rejections before this one look like overflows too, and a limit goes on trial.
    Suspected,
    /// It has only now become clear that the rejections before this one were overflows too, so any
    /// rate that was measured from them is wrong.
    Discovered,
}

impl<E> Outcome<E> {
    /// Makes this a rejection whatever its status, and refunds the send.
    pub(crate) fn mark_overflow(&mut self, call: &Call, overflow: Overflow) {
        let Some(response) = self.reply.response_mut() else {
            return;
        };
        response.extensions_mut().insert(overflow);
        let status = Some(response.status());
        let rejected = (Verdict::RateLimited, Delivery::Rejected);
        (self.class.reading.verdict, self.class.delivery) = rejected;
        self.class.resend = Resend::Queued;
        if let Some(attempt) = call
            .record()
            .attempts
            .iter_mut()
            .rfind(|attempt| attempt.status == status)
        {
            (attempt.verdict, attempt.delivery) = rejected;
        }
        call.shared.refund_send();
    }

    /// For an attempt that timed out in a provider's queue: counts its time as waiting, and has the
    /// call sent again. That does nothing for a call that has passed a deadline of its own.
    pub(crate) fn requeue(&mut self, call: &Call, waited: Duration) {
        call.record().waited += waited;
        if Instant::now() < call.deadline() {
            (self.class.reading.verdict, self.class.resend) =
                (Verdict::RateLimited, Resend::Queued);
            call.shared.refund_send();
        }
    }

    pub(crate) fn overflow(&self) -> Option<Overflow> {
        let rejection = self
            .response()
            .filter(|_| self.class.verdict() == Verdict::RateLimited);
        rejection?.extensions().get().copied()
    }
}

//! A call from when it is handed on until its usage is known.

use std::sync::Arc;

use http::StatusCode;
use tokio::time::Instant;

use super::account::{Account, Observed};
use super::backoff::Rejections;
use super::pacer::{Pacer, Reservation};
use super::quota::{Reply, Witness};
use crate::call::Overflow;
use crate::call::frame::{Outcome, Outgoing, Resend};
use crate::call::gate::{Capacity, Gate, Permit};
use crate::call::report::{Delivery, Source};
use crate::inspect::reading::Verdict;
use crate::inspect::tokens::Usage;

/// A call that has been handed on. If it is dropped, the provider may have charged for it.
pub(super) struct InFlight<'a>(Permit<'a, Pacer>);

impl<'a> InFlight<'a> {
    pub(super) fn new(permit: Permit<'a, Pacer>) -> Self {
        Self(permit)
    }

    /// Tells the quota how the call went. Returns a settlement if the reply's usage is wanted.
    pub(super) fn finish<E>(
        &mut self,
        account: &Account,
        keys: &[u64],
        request: &Outgoing,
        outcome: &mut Outcome<E>,
    ) -> Option<Settlement> {
        let now = Instant::now();
        if let Some(overflow) = outcome.overflow() {
            self.overflowed(overflow, now);
            return None;
        }
        let status = outcome.response().map(|response| response.status());
        let class = &mut outcome.class;
        if matches!(class.delivery, Delivery::NotSent | Delivery::Unreached) {
            self.0.release();
            return None;
        }
        if class.delivery == Delivery::Unknown || class.source != Source::Upstream {
            return None;
        }
        let verdict = class.verdict();
        let is_server_error = status.is_some_and(|status| status.is_server_error());
        if verdict == Verdict::RateLimited && is_server_error && self.release_if_down(now) {
            class.reading.verdict = Verdict::Transient;
            if let Some(attempt) = request.call.record().attempts.last_mut() {
                attempt.verdict = Verdict::Transient;
            }
            return None;
        }
        class.resend = Resend::Queued;
        let is_payment = status == Some(StatusCode::PAYMENT_REQUIRED);
        let earlier = Rejections::of(request).filter(|_| verdict == Verdict::RateLimited);
        let mut witness = match earlier {
            Some(earlier) => earlier.next_witness(),
            None => first_witness(account, request, verdict, is_payment),
        };
        let is_repeat = witness != Witness::New;
        if verdict == Verdict::QuotaExhausted {
            if is_payment && is_repeat {
                self.disregard(now);
                return None;
            }
            witness = if is_payment {
                Witness::Suspect
            } else {
                Witness::New
            };
        }
        let reply = Reply {
            reading: &class.reading,
            witness,
        };
        let observed = Observed {
            keys,
            sent: self.0.ticket()?.taken,
            reading: &class.reading,
            is_repeat,
        };
        let used = self.0.gate().clone();
        let settlement =
            account.route_reply(&used, &observed, |other| self.answered(other, reply, now));
        if verdict == Verdict::RateLimited {
            let gate = account.gate_for(keys);
            gate.inspect(|pacer| Rejections::add(earlier, request, reply, pacer.model()));
        }
        settlement
    }

    /// Gives the reply to the call's own gate, or moves the call to the `other` and gives it there.
    fn answered(
        &mut self,
        other: Option<Arc<Gate<Pacer>>>,
        reply: Reply<'_>,
        now: Instant,
    ) -> Option<Settlement> {
        let answer = |pacer: &mut Pacer, call| pacer.answered(now, call, reply).then_some(call);
        let Some(gate) = other else {
            let answer = |pacer: &mut Pacer, call, backlog| {
                pacer.set_backlog(backlog);
                answer(pacer, call)
            };
            return Some(Settlement {
                call: self.0.redeem_with_backlog(now, answer)??,
                gate: self.0.gate().clone(),
            });
        };
        let moved = *self.0.ticket()?;
        self.disregard(now);
        let call = gate.update(now, |pacer| {
            let call = pacer.take_over(now, moved);
            answer(pacer, call)
        })?;
        Some(Settlement { gate, call })
    }

    /// The call was rejected for want of a slot, so it cost nothing and teaches no rate.
    fn overflowed(&mut self, overflow: Overflow, now: Instant) {
        self.0.redeem(now, |pacer, call| {
            pacer.release(now, call);
            pacer.overflowed(now, overflow);
        });
    }

    fn disregard(&mut self, now: Instant) {
        self.0.redeem(now, |pacer, call| pacer.disregard(now, call));
    }

    /// For a 5xx that reads as a rate limit: whether the server is in truth down.
    fn release_if_down(&mut self, now: Instant) -> bool {
        let is_down = self.0.gate().update(now, |pacer| pacer.is_down(now));
        if is_down {
            self.disregard(now);
        }
        is_down
    }
}

/// What the first rejection of a call is worth, given those of equal requests.
fn first_witness(
    account: &Account,
    request: &Outgoing,
    verdict: Verdict,
    is_payment: bool,
) -> Witness {
    let (witnesses, key) = (&account.witnesses, || request.request_key());
    match verdict {
        Verdict::RateLimited => witnesses.rejected(key(), true),
        Verdict::QuotaExhausted if is_payment => witnesses.rejected(key(), false),
        Verdict::Success => {
            witnesses.served(key);
            Witness::New
        }
        _ => Witness::New,
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if self.0.ticket().is_some() {
            let now = Instant::now();
            self.0
                .redeem(now, |pacer, call| pacer.unanswered(now, call));
        }
    }
}

/// A served call whose usage is still to come.
pub(super) struct Settlement {
    gate: Arc<Gate<Pacer>>,
    call: Reservation,
}

impl Settlement {
    /// Without a usage the estimate stands.
    pub(super) fn settle(self, usage: Option<Usage>) {
        if let Some(usage) = usage {
            let now = Instant::now();
            (self.gate).update(now, |pacer| {
                pacer.settle(now, self.call, usage.for_rate_limits());
            });
        }
    }
}

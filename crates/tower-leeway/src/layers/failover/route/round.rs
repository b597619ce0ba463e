//! One pass over the providers, and what each outcome in it means for the call.

use std::ops::ControlFlow::{self, Break, Continue};

use http::StatusCode;

use super::failure::{Usefulness, is_unavailable};
use super::preference::Preference;
use super::{Route, Tally};
use crate::call::advice::Reason;
use crate::call::events;
use crate::call::frame::{Outcome, Outgoing, Refusal, Repeat};
use crate::call::gate::{Grant, Line};
use crate::inspect::reading::{ErrorKind, Verdict};
use crate::layers::failover::history::History;
use crate::layers::failover::plan::MAY_HAVE_ACTED;
use crate::layers::failover::strategy::Order;

pub(super) struct Round {
    untried: Order,
    /// Providers that were not sent the request, and why.
    pub(super) refusals: Vec<(usize, Refusal)>,
    /// Providers that were taken out of play by a failure that may not happen again.
    pub(super) failed: Order,
    pub(super) was_rate_limited: bool,
    /// A provider that failed has asked not to be sent the request again.
    pub(super) forbids_retry: bool,
}

impl Round {
    pub(super) fn new(
        route: &Route<'_>,
        preference: Option<&Preference>,
        grant: Option<&(usize, Grant)>,
    ) -> Self {
        let mut untried = route.order.clone();
        if let Some(preference) = preference {
            untried.retain(|index| preference.covers(route, *index));
        }
        if let Some((granted, _)) = grant {
            untried.sort_by_key(|index| index != granted);
        }
        Self {
            untried,
            refusals: Vec::new(),
            failed: Order::new(),
            was_rate_limited: false,
            forbids_retry: false,
        }
    }

    pub(super) fn next_provider(&mut self, route: &Route<'_>, request: &Outgoing) -> Option<usize> {
        while !self.untried.is_empty() {
            let index = self.untried.remove(0);
            if route.order.contains(&index) && route.may_use(request, index) {
                return Some(index);
            }
        }
        None
    }

    /// Whether a provider that had no room will have some while the call can still wait.
    pub(super) fn has_queue_in_reach(&self, unavailable: &Order) -> bool {
        self.refusals
            .iter()
            .any(|(index, refusal)| is_full(refusal) && !unavailable.contains(index))
    }

    /// Waits for whichever provider has room first.
    pub(super) async fn wait_for_room(self, request: &Outgoing) -> Result<(usize, Grant), Refusal> {
        let line_of = |(index, refusal): &(usize, Refusal)| Some((*index, refusal.line.clone()?));
        let lines: Vec<_> = self.refusals.iter().filter_map(line_of).collect();
        if lines.is_empty() || request.call.fails_fast() {
            return Err(Refusal::soonest(
                self.refusals.into_iter().map(|(_, refusal)| refusal),
            ));
        }
        Box::pin(Line::first_of(&request.call, &lines)).await
    }
}

/// Whether the provider is healthy and has no room.
pub(super) fn is_full(refusal: &Refusal) -> bool {
    matches!(refusal.reason, Reason::RateLimited | Reason::Overloaded)
}

impl Route<'_> {
    /// Takes in the outcome at `index`, and breaks with the call's outcome if that is now settled.
    pub(super) fn judge<E>(
        &mut self,
        request: &Outgoing,
        index: usize,
        outcome: Outcome<E>,
        round: &mut Round,
        tally: &mut Tally<E>,
    ) -> ControlFlow<Outcome<E>> {
        let verdict = outcome.class.verdict();
        if verdict == Verdict::Success {
            self.affinity
                .iter()
                .for_each(|affinity| affinity.move_to(index));
            return Break(outcome);
        }
        self.unavailable.retain(|other| *other != index);
        let is_unavailable = is_unavailable(request, &outcome.class);
        if is_unavailable {
            self.unavailable.push(index);
        }
        if let Some(refusal) = outcome.class.turned_away() {
            if !self.skip(request, index, refusal) || request.is_in_doubt() {
                return Break(tally.failure.or_refusal(outcome));
            }
            round.refusals.push((index, refusal.clone()));
            return Continue(());
        }
        tally.answers += 1;
        tally.waited_for.clear();
        if !self.has_choice || !self.may_move_on(request, index, &outcome) {
            return Break(outcome);
        }
        events::failing_over(self.name(index), verdict);
        self.set_aside(request, index, &outcome, round);
        let usefulness = Usefulness::of(&outcome.class, self.is_fallback(index), is_unavailable);
        tally.failure.offer(usefulness, outcome);
        let is_spent =
            request.call.sends_left() == 0 || tally.answers >= request.call.max_attempts();
        is_spent
            .then(|| tally.failure.take())
            .flatten()
            .map_or(Continue(()), Break)
    }

    /// Notes a provider as skipped, unless the refusal would be the same at any other. Returns
    /// whether the call goes on to the next.
    fn skip(&mut self, request: &Outgoing, index: usize, refusal: &Refusal) -> bool {
        let is_untranslatable = refusal.reason == Reason::BadRequest;
        // A layer beneath has found fault with the request as it was written, as with a model that has
        // no price. To move on would hide that, and give every such call to another model.
        let is_invalid = is_untranslatable && refusal.advice.is_some() && !self.is_fallback(index);
        // A budget that cannot pay a fallback's price may still pay that of the first choice.
        let is_too_dear = refusal.reason == Reason::BudgetSpent && self.is_fallback(index);
        let is_unfit = is_untranslatable || is_too_dear;
        if is_invalid || (refusal.line.is_none() && !is_unfit) {
            return false;
        }
        let name = &self.layer.members[index].provider.name;
        request
            .call
            .record()
            .skipped(name, refusal.reason.verdict());
        if is_unfit && self.has_choice {
            self.order.retain(|other| *other != index);
            refusal
                .cause
                .into_iter()
                .for_each(|cause| request.call.record().restrict(cause));
        }
        if self.has_choice {
            events::skipped(name, refusal.reason);
        }
        self.has_choice
    }

    fn may_move_on<E>(&self, request: &Outgoing, index: usize, outcome: &Outcome<E>) -> bool {
        if outcome.class.verdict() == Verdict::BadRequest
            && !self.is_providers_fault(request, index, outcome)
        {
            return false;
        }
        let is_safe = request.repeat() == Repeat::Anywhere
            || !(outcome.class.delivery.may_have_acted() || request.is_in_doubt());
        if !is_safe {
            request.call.record().restrict(MAY_HAVE_ACTED);
        }
        is_safe
    }

    /// Whether another provider may take a request that this one has called bad.
    fn is_providers_fault<E>(
        &self,
        request: &Outgoing,
        index: usize,
        outcome: &Outcome<E>,
    ) -> bool {
        let kind = outcome.class.reading.error_kind;
        if kind == Some(ErrorKind::ContentRefused) {
            return false;
        }
        // What was rejected is then not what the caller wrote.
        if self.layer.members[index].provider.request_adapter.is_some()
            || self.adjustments(request, index).is_translated
        {
            return true;
        }
        // At other APIs a 404 is an answer, whichever provider gives it. So is a 402 to a request that
        // may be a payment, which another provider must not be asked to make.
        match outcome.response().map(|response| response.status()) {
            _ if request.is_inference() => kind.is_some() || self.is_fallback(index),
            Some(StatusCode::NOT_IMPLEMENTED) => true,
            Some(StatusCode::PAYMENT_REQUIRED) => request.head.method.is_safe(),
            Some(StatusCode::BAD_REQUEST) => self.is_fallback(index),
            _ => false,
        }
    }

    /// Takes a provider out of play after a failure, with those of its other keys that would fail alike.
    fn set_aside<E>(
        &mut self,
        request: &Outgoing,
        index: usize,
        outcome: &Outcome<E>,
        round: &mut Round,
    ) {
        let (layer, class) = (self.layer, &outcome.class);
        let is_key = |other: &usize| layer.is_same_service(index, *other);
        let concerns_every_key = match (class.verdict(), class.reading.error_kind) {
            (Verdict::BadRequest, None | Some(ErrorKind::Unsupported)) => true,
            // A 400 is about the model's context. Any other status is about the key's quota.
            (Verdict::BadRequest, Some(ErrorKind::TooLarge)) => outcome
                .response()
                .is_some_and(|response| response.status() == StatusCode::BAD_REQUEST),
            (Verdict::Transient, _) => {
                round.forbids_retry |= class.reading.forbids_retry;
                round.untried.sort_by_key(is_key);
                // The next key is tried after the retry layer's backoff, where one will follow.
                request.call.attempt.retries.is_some()
                    && !class.reading.forbids_retry
                    && class.wait().is_none()
            }
            _ => {
                // Finding a key that works does not use up the provider's sends.
                if round.untried.iter().any(is_key) {
                    request.call.shared.refund_send();
                }
                false
            }
        };
        if class.verdict() == Verdict::RateLimited {
            round.was_rate_limited = true;
            return;
        }
        let is_out = |other: &usize| *other == index || (concerns_every_key && is_key(other));
        for other in self.order.iter().copied().filter(is_out) {
            match class.verdict() {
                Verdict::BadRequest => {
                    History::add_rejection(&mut request.call.record(), &layer.members[other]);
                }
                Verdict::Transient => round.failed.push(other),
                _ => {}
            }
        }
        self.order.retain(|other| !is_out(other));
    }
}

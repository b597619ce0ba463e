//! One call's way through the providers.
//!
//! The call goes in rounds. Each round offers it to every provider that is still in play, and ends
//! in a final outcome, or in a wait for whichever provider has room first.

mod attempt;
mod contention;
mod failure;
mod limits;
mod preference;
mod round;

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use self::contention::Contention;
use self::failure::BestFailure;
use self::preference::Preference;
use self::round::Round;
use super::ProviderFailoverLayer;
use super::affinity::Affinity;
use super::overdue::Second;
use super::plan::Plan;
use super::state::RequestState;
use super::strategy::Order;
use super::target::Target;
use crate::call::advice::Reason;
use crate::call::frame::{Next, Outcome, Outgoing, Refusal, Resend};
use crate::call::gate::Grant;

/// The most rounds with no real wait between them. Only a fault in a layer between ours could reach it.
const MAX_ROUNDS: usize = 1024;

#[derive(Clone)]
pub(super) struct Route<'a> {
    pub(super) layer: &'a ProviderFailoverLayer,
    target: Target,
    /// The provider that the request was written for. All others are fallbacks.
    primary: usize,
    /// The providers still in play, best first.
    order: Order,
    /// Those that cannot serve the call in time, so that no sends are kept for them.
    unavailable: Order,
    /// Those with an attempt still out, which the chain does not show yet.
    slow: Order,
    affinity: Option<Affinity>,
    state: Option<Arc<RequestState>>,
    /// Whether there was ever more than one. If not, waits are left to the layers beneath.
    has_choice: bool,
}

/// What one run of a route has gathered over its rounds.
struct Tally<E> {
    failure: BestFailure<E>,
    /// How many attempts have been answered.
    answers: u32,
    /// The place that the call has won in a provider's queue.
    grant: Option<(usize, Grant)>,
    /// The providers where it has won one since its last answer.
    waited_for: Order,
}

impl<E> Tally<E> {
    /// The grant for an attempt at `index`. A call that has already waited for that provider brings an
    /// empty one. Otherwise two providers' open breakers would keep sending it to each other.
    fn grant_for(&mut self, index: usize) -> Option<Grant> {
        let has_waited = self.waited_for.contains(&index);
        let Some((_, grant)) = self.grant.take() else {
            return has_waited.then(Grant::default);
        };
        if !has_waited {
            self.waited_for.push(index);
        }
        Some(grant)
    }
}

impl<'a> Route<'a> {
    pub(super) fn new(
        layer: &'a ProviderFailoverLayer,
        request: &Outgoing,
        target: Target,
        plan: Plan,
    ) -> Self {
        let Plan {
            order,
            primary,
            affinity,
            state,
        } = plan;
        let services = layer.count_services(order.iter().copied());
        request
            .call
            .shared
            .allow_providers(services.min(layer.max_providers) as u32);
        Self {
            layer,
            target,
            primary,
            has_choice: order.len() > 1,
            order,
            unavailable: Order::new(),
            slow: Order::new(),
            affinity,
            state,
        }
    }

    pub(super) async fn run<N: Next>(
        &mut self,
        request: &mut Outgoing,
        next: &N,
    ) -> Outcome<N::Error> {
        let mut tally = Tally {
            failure: BestFailure::none(),
            answers: 0,
            grant: None,
            waited_for: Order::new(),
        };
        let mut preference = Preference::of(self, request);
        let mut last_resorts = self.reserve_last_send(request);
        let mut has_failed = false;
        let (mut rounds, mut contention) = (0, Contention::default());
        while rounds < MAX_ROUNDS {
            rounds += 1;
            let (had_place, answers) = (tally.grant.is_some(), tally.answers);
            let mut round = Round::new(self, preference.as_ref(), tally.grant.as_ref());
            while let Some(index) = round.next_provider(self, request) {
                let grant = tally.grant_for(index);
                let (index, outcome) = self.attempt_with_hedge(request, index, grant, next).await;
                request.call.adopt_inner_settings();
                if let Break(outcome) = self.judge(request, index, outcome, &mut round, &mut tally)
                {
                    return outcome;
                }
            }
            if tally.answers > answers {
                contention = Contention::default();
            } else if had_place && Box::pin(contention.lose_place(&request.call)).await {
                rounds = 0;
            }
            has_failed |= !round.failed.is_empty();
            if let Some(preferred) = &mut preference {
                match Box::pin(preferred.wait(self, request, round)).await {
                    Continue(grant) => tally.grant = grant,
                    Break(()) => preference = None,
                }
                continue;
            }
            // A retry layer above comes back after a backoff, with the failed providers in play again.
            if std::mem::take(&mut has_failed)
                && request.call.attempt.retries.is_some()
                && let Some(mut failure) = tally.failure.take_if_temporary()
            {
                if round.was_rate_limited || round.has_queue_in_reach(&self.unavailable) {
                    failure.class.resend = Resend::Elsewhere;
                }
                return failure;
            }
            if round.was_rate_limited {
                continue;
            }
            if round.refusals.is_empty()
                && last_resorts.is_empty()
                && let Some(failure) = tally.failure.take()
            {
                return failure;
            }
            match round.wait_for_room(request).await {
                Ok(grant) => tally.grant = Some(grant),
                Err(_) if !last_resorts.is_empty() => {
                    self.order = std::mem::take(&mut last_resorts);
                }
                Err(refusal) => return tally.failure.or_refusal(refusal.into()),
            }
        }
        tally
            .failure
            .or_refusal(Refusal::new(Reason::Overloaded).into())
    }

    pub(super) fn name(&self, index: usize) -> &str {
        &self.layer.members[index].provider.name
    }

    /// The route for a `second` attempt, while the one at `index` is out.
    pub(super) fn beside(&self, index: usize, second: Second) -> Self {
        let mut rest = self.clone();
        if second == Second::OtherProvider {
            rest.order.retain(|other| *other != index);
        }
        rest.slow.push(index);
        rest
    }

    fn is_fallback(&self, index: usize) -> bool {
        !self.layer.is_same_service(index, self.primary)
    }
}

//! Which providers a call may use, and in what order.

use std::sync::Arc;

use smallvec::smallvec;

use super::ProviderFailoverLayer;
use super::affinity::Affinity;
use super::history::History;
use super::member::Member;
use super::provider::Support;
use super::rewrite::has_private_query;
use super::state::RequestState;
use super::strategy::Order;
use super::target::Target;
use crate::call::Profile;
use crate::call::advice::Reason;
use crate::call::frame::{Outgoing, Refusal, Repeat};
use crate::inspect::endpoint;
use crate::inspect::reading::Verdict;

pub(super) const MAY_HAVE_ACTED: &str =
    "It may have taken effect, and is not safe to repeat elsewhere.";

pub(super) struct Plan {
    pub(super) order: Order,
    /// The provider that the request was written for, whose verdict on it is final.
    pub(super) primary: usize,
    pub(super) affinity: Option<Affinity>,
    pub(super) state: Option<Arc<RequestState>>,
}

impl Plan {
    /// Keeps the call with these providers, and has its report say why.
    fn restricted_to(mut self, order: Order, request: &Outgoing, cause: &'static str) -> Self {
        request.call.record().restrict(cause);
        self.order = order;
        self
    }
}

impl ProviderFailoverLayer {
    /// `unreadable` says why the request's body could not be unpacked, if it could not.
    pub(super) async fn plan(
        &self,
        request: &Outgoing,
        target: &Target,
        unreadable: Option<&'static str>,
    ) -> Result<Plan, Refusal> {
        let primary = self.primary(request, target);
        let mut plan = Plan {
            order: smallvec![primary],
            primary,
            affinity: None,
            state: None,
        };
        if self.members.len() == 1 {
            return Ok(plan);
        }
        let facts = request.facts();
        let is_inference = request.is_inference();
        let is_about_stored = request.call.profile() == Profile::Llm && !is_inference;
        let needs_issuer = is_about_stored || facts.bound_to_provider;
        if needs_issuer || facts.has_sealed_reasoning {
            let presumed = self.members[primary].issuer;
            let state = RequestState::read(request, needs_issuer, presumed, &self.issuers);
            plan.state = Some(Arc::new(Box::pin(state).await));
        }

        if has_private_query(request, &self.members[target.home].provider) {
            let cause = "Its query has a part that may be a secret.";
            return Ok(plan.restricted_to(smallvec![target.home], request, cause));
        }
        let holds_secret = facts
            .may_hold_credential
            .then_some("Its body may hold a credential.");
        if let Some(cause) = unreadable.or(holds_secret) {
            // A request that gives only a path was not addressed to any one provider.
            if request.head.uri.authority().is_some() {
                plan.primary = target.home;
            }
            let order = smallvec![plan.primary];
            return Ok(plan.restricted_to(order, request, cause));
        }

        if plan.state.as_ref().is_some_and(|state| state.needs_issuer) || request.body.is_none() {
            return self.keep_in_place(plan, request);
        }

        let mut order = self.strategy.order(&self.members, request);
        self.keep_capable(&mut order, request, target, is_inference);
        if order.len() == 1 {
            request
                .call
                .record()
                .restrict("No other provider has its endpoint and a model for it.");
        }
        plan.affinity = (self.affinities.chosen(request, order[0]))
            .or_else(|| self.affinities.recognised(request, order[0], self.strategy));
        let usual = plan.affinity.as_ref().map(Affinity::index);
        let issuer = plan.state.as_ref().and_then(|state| state.reasoned_at());
        if usual.is_some() || issuer.is_some() {
            order.sort_by_key(|&index| {
                (
                    Some(self.members[index].issuer) != issuer,
                    Some(index) != usual,
                )
            });
        }
        plan.order = order;
        match request
            .call
            .shared
            .recall(|record| !record.attempts.is_empty())
        {
            true => Ok(self.heed_attempts(plan, request)),
            false => Ok(plan),
        }
    }

    /// The home or, if that lacks the endpoint, the first provider that has it. What an earlier
    /// call stored through that endpoint cannot be at the home.
    fn primary(&self, request: &Outgoing, target: &Target) -> usize {
        let path = target.path(request);
        let home = &self.members[target.home].provider;
        if home.has_endpoint(path) || home.lists(path) {
            return target.home;
        }
        let has_it = |Member { provider, .. }: &Member| match request.is_inference() {
            true => provider.has_endpoint(path),
            false => provider.lists(path),
        };
        self.members.iter().position(has_it).unwrap_or(target.home)
    }

    /// The plan for a call that cannot try one provider and then another.
    fn keep_in_place(&self, mut plan: Plan, request: &Outgoing) -> Result<Plan, Refusal> {
        let state = plan.state.as_deref();
        if state.is_some_and(|state| state.names_translated_reply) {
            let cause = "It refers to a reply that was translated from chat completions, which no \
                provider has stored. Send the whole conversation instead.";
            return Err(Refusal::because(Reason::BadRequest, cause));
        }
        let issuer = state.and_then(RequestState::stored_at);
        let mut order: Order = (0..self.members.len())
            .filter(|&index| Some(self.members[index].issuer) == issuer)
            .collect();
        let cause = match () {
            () if request.body.is_none() => "Its body can be sent only once.",
            () if order.is_empty()
                && !request.facts().bound_to_provider
                && !request.is_inference() =>
            {
                "It is not an inference call, so it may concern what one provider holds."
            }
            () => "It refers to state that only one provider holds.",
        };
        if order.is_empty() {
            plan.affinity = self.affinities.chosen(request, plan.primary);
            order.push(plan.affinity.as_ref().map_or(plan.primary, Affinity::index));
        }
        if request.body.is_none() {
            order.truncate(1);
        }
        plan.primary = order[0];
        let plan = plan.restricted_to(order, request, cause);
        Ok(self.heed_attempts(plan, request))
    }

    /// Leaves out the providers that lack the request's model or endpoint.
    fn keep_capable(
        &self,
        order: &mut Order,
        request: &Outgoing,
        target: &Target,
        is_inference: bool,
    ) {
        let provider = |index: usize| &self.members[index].provider;
        let path = target.path(request);
        if endpoint::is_embedding(path) {
            let is_renamed = |index| {
                request
                    .model()
                    .and_then(|model| provider(index).model_for(path, model))
            };
            order.retain(|index| {
                *index == target.home
                    || provider(*index).model.is_none()
                    || is_renamed(*index).is_some()
            });
        }
        // An endpoint that none is known to have may be newer than the lists.
        if is_inference {
            let model = request.model();
            prefer(order, |index| {
                provider(index).support(path, model) != Support::Missing
            });
        }
    }

    /// Narrows and sorts the order by what the call has met so far.
    fn heed_attempts(&self, mut plan: Plan, request: &Outgoing) -> Plan {
        let record = request.call.record();
        let tried = |index: usize| record.sent_to(&self.members[index].provider.name);
        let order = &mut plan.order;
        let has_acted =
            |index: &usize| tried(*index).any(|attempt| attempt.delivery.may_have_acted());
        if let Some(index) = order.iter().copied().find(has_acted)
            && request.repeat() != Repeat::Anywhere
        {
            drop(record);
            return plan.restricted_to(smallvec![index], request, MAY_HAVE_ACTED);
        }
        // A provider that has called the request invalid will do so again.
        prefer(order, |index| {
            !History::has_rejected(&record, &self.members[index])
        });

        let count = |index, verdicts: &[Verdict]| {
            tried(index)
                .filter(|attempt| verdicts.contains(&attempt.verdict))
                .count()
        };
        let of_key = |index| count(index, &[Verdict::Auth, Verdict::QuotaExhausted]);
        let of_service = |index: usize| -> usize {
            let keys = (0..self.members.len()).filter(|&other| self.is_same_service(index, other));
            keys.map(|key| count(key, &[Verdict::Transient])).sum()
        };
        let failures = |index| of_key(index) + of_service(index);
        prefer(order, |index| {
            failures(index) < request.call.max_attempts_at_one() as usize
        });
        order.sort_by_key(|&index| (failures(index), count(index, &[Verdict::Transient])));
        drop(record);
        plan
    }
}

/// Keeps only those that pass `test`, unless none does.
fn prefer(order: &mut Order, test: impl Fn(usize) -> bool) {
    if order.iter().any(|&index| test(index)) {
        order.retain(|index| test(*index));
    }
}

//! Chooses a provider for each call, rewrites the request for it, and keeps a breaker for each.
//!
//! A 429 says that a healthy provider has no room for us, and a 500 that it is ill:
//!
//! | Outcome | The call | The provider |
//! |---|---|---|
//! | Rate limited | moves on at once; when none has room, waits for whichever frees first | is skipped until it has room |
//! | 5xx, timeout, connection error | moves on, if repeating it is safe | is charged a failure by its [breaker](BreakerPolicy) |
//! | Spent credit, bad key | moves on | is set aside, and probed at growing intervals |
//! | Context too small, model missing, endpoint or field unsupported, any 400 from a fallback | moves on | is unaffected |
//! | Content refused, or the first provider calls the request invalid | ends | is unaffected |
//!
//! A request is routed if its URI is only a path, or starts with a provider's base URL; that
//! provider, or else the first, is its *home*. Requests to anywhere else pass unchanged. The
//! caller's own credentials go to the home alone, and only if it has none of its own.
//!
//! An agent's session stays with one provider, and state goes back to the provider that issued it.
//! A request with sealed reasoning can go elsewhere without it. One that refers to something stored,
//! or may hold a secret, cannot move, and its [report](crate::Report::restriction) says why. With
//! the `translate` feature, a provider that has only chat completions serves callers of Anthropic's
//! Messages and OpenAI's Responses.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_leeway::{Profile, Provider, ProviderFailoverLayer};
//!
//! # let (client, openai_key, groq_key) = ((), "one", "two");
//! let failover = ProviderFailoverLayer::new([
//!     Provider::new("openai", "https://api.openai.com/v1").bearer(openai_key),
//!     Provider::new("groq", "https://api.groq.com/openai/v1")
//!         .bearer(groq_key)
//!         .model("llama-3.3-70b-versatile"),
//! ])?;
//! let service = ServiceBuilder::new().layer(failover.profile(Profile::Llm)).service(client);
//! # Ok::<_, tower_leeway::failover::InvalidProvider>(())
//! ```

mod adapter;
mod adjustments;
mod affinity;
mod breaker;
mod cooldown;
mod hedge;
mod history;
#[cfg(feature = "config")]
mod inherit;
mod member;
mod overdue;
mod plan;
mod provider;
mod rewrite;
mod route;
mod state;
mod strategy;
mod target;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "translate")]
pub use leeway_translate::Effort;
use tokio::time::Instant;

pub use self::adapter::{
    AdaptResponse, RequestAdapter, ResponseAdapter, StreamAdapter, Untranslatable,
};
use self::affinity::Affinities;
#[allow(unused_imports, reason = "only a store implements it")]
pub(crate) use self::breaker::BreakerStore;
use self::breaker::Health;
pub use self::breaker::{BreakerPolicy, BreakerState, BreakerStatus};
use self::member::Member;
pub(crate) use self::provider::Quirks;
pub use self::provider::{InvalidProvider, Provider, Support};
use self::route::Route;
use self::state::Issuers;
#[allow(unused_imports, reason = "only a store implements it")]
pub(crate) use self::state::{Issuer, IssuerStore};
use self::strategy::Order;
pub use self::strategy::Strategy;
use self::target::Target;
use crate::call::advice::Reason;
use crate::call::frame::decompress;
use crate::call::frame::{Next, Outcome, Outgoing, Refusal, Step, service};
use crate::call::observer::Watchlist;
use crate::call::{Allowance, Settings};
use crate::util::table::Table;
use crate::util::url::host_label;

/// How many origins outside the list of providers have a breaker at once.
const MAX_ORIGINS: usize = 16_384;

/// Applies [`ProviderFailover`]. Clones, and every service made from them, share what is known of
/// the providers.
#[derive(Clone)]
#[must_use]
pub struct ProviderFailoverLayer {
    pub(crate) settings: Settings,
    strategy: Strategy,
    max_providers: usize,
    prefer_for: Duration,
    hedge_after: Option<Duration>,
    breaker: BreakerPolicy,
    members: Arc<[Member]>,
    origins: Arc<Table<u64, Health>>,
    affinities: Arc<Affinities>,
    issuers: Arc<Issuers>,
    /// For hedges, when no retry layer above has one.
    allowance: Arc<Allowance>,
}

service! {
    /// Routes each call to a provider that can serve it. See the [module](self).
    ProviderFailover for ProviderFailoverLayer, replays
}

impl ProviderFailoverLayer {
    /// Routes between these providers, in order of preference. List each of several keys for
    /// one API as a provider with a name of its own.
    ///
    /// # Errors
    ///
    /// If there is no provider, one's URL or key is unusable, or two have the same name.
    pub fn new(providers: impl IntoIterator<Item = Provider>) -> Result<Self, InvalidProvider> {
        let mut checked = Vec::<Provider>::new();
        for provider in providers {
            let is_taken = checked.iter().any(|other| other.name == provider.name);
            checked.push(provider.checked(is_taken)?);
        }
        if checked.is_empty() {
            return Err(InvalidProvider::none_given());
        }
        Ok(Self {
            members: Member::all(&checked, BreakerPolicy::default()),
            ..Self::per_origin()
        })
    }

    /// No providers to choose from: every request goes where it says, behind a breaker for its
    /// origin.
    pub fn per_origin() -> Self {
        Self {
            settings: Settings::resending(),
            strategy: Strategy::default(),
            max_providers: 3,
            prefer_for: Duration::ZERO,
            hedge_after: None,
            breaker: BreakerPolicy::default(),
            members: Arc::new([]),
            origins: Arc::new(Table::new(MAX_ORIGINS)),
            affinities: Arc::new(Affinities::new()),
            issuers: Arc::new(Issuers::new()),
            allowance: Allowance::usual(),
        }
    }

    /// How to choose among the providers that have room.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// The most providers that one call is sent to; 3 by default. Those skipped do not count,
    /// and providers that differ only in their keys count as one.
    pub fn max_providers(mut self, providers: usize) -> Self {
        self.max_providers = providers.max(1);
        self
    }

    /// How long a call waits for its first choice, or retries it, before it moves on. A move can cost
    /// a warm prompt cache or a better model. The default is zero.
    ///
    /// The call moves on at once if its first choice cannot serve it in that time, and the other
    /// providers keep at least half of any deadline.
    pub fn prefer_for(mut self, time: Duration) -> Self {
        self.prefer_for = time;
        self
    }

    /// When a breaker opens, and for how long. The layer then shares nothing that it learns with
    /// clones that were made earlier.
    pub fn breaker(mut self, policy: BreakerPolicy) -> Self {
        self.members = Member::all(&self.providers().cloned().collect::<Vec<_>>(), policy);
        self.origins = Arc::new(Table::new(MAX_ORIGINS));
        self.breaker = policy;
        self
    }

    /// Sends a call that is unanswered after `delay` to a second provider too, and takes the first
    /// success. Only calls that are safe to repeat are hedged, on spare quota and within the retry
    /// allowance. Both providers may bill.
    pub fn hedge_after(mut self, delay: Duration) -> Self {
        self.hedge_after = Some(delay);
        self
    }

    /// The state of each provider's breaker, and then of each other origin's.
    pub fn health(&self) -> Vec<BreakerStatus> {
        let listed = self.members.iter().map(|member| member.health.status());
        listed.chain(origin_statuses(&self.origins)).collect()
    }

    /// Closes every breaker and takes back every provider that was set aside.
    pub fn reset(&self) {
        let now = Instant::now();
        self.origins
            .values()
            .iter()
            .for_each(|health| health.reset(now));
        for member in self.members.iter() {
            member.health.reset(now);
            member.cooldowns.reset(now);
            member.known_adjustments.reset();
        }
    }

    pub(crate) fn providers(&self) -> impl Iterator<Item = &Provider> + Clone {
        self.members.iter().map(|member| &member.provider)
    }

    /// Whether the two providers differ only in their keys.
    fn is_same_service(&self, one: usize, other: usize) -> bool {
        self.members[one].service == self.members[other].service
    }

    /// How many providers these are, if those that differ only in their keys count as one.
    fn count_services(&self, indices: impl Iterator<Item = usize>) -> usize {
        let mut services: Order = indices.map(|index| self.members[index].service).collect();
        services.sort_unstable();
        services.dedup();
        services.len()
    }

    async fn route<N: Next>(
        &self,
        request: &mut Outgoing,
        target: Target,
        next: &N,
    ) -> Outcome<N::Error> {
        let unreadable = decompress(request).err();
        let mut route = match self.plan(request, &target, unreadable).await {
            Ok(plan) => Route::new(self, request, target, plan),
            Err(refusal) => return refusal.into(),
        };
        route.run(request, next).await
    }

    /// Sends a request that is for none of the providers to where it says.
    async fn send_to_origin<N: Next>(&self, request: &mut Outgoing, next: &N) -> Outcome<N::Error> {
        let make = || Health::new(host_label(&request.head.uri).into(), self.breaker);
        let Some(health) = self
            .origins
            .get_or_insert(request.origin, request.call.started, make)
        else {
            return Refusal::because(Reason::Overloaded, "Too many origins are in use.").into();
        };
        if overdue::may_repeat_beside(request) {
            let outcome = overdue::send_with_repeats(&health, request, next).await;
            request.call.adopt_inner_settings();
            return outcome;
        }
        health.send(request, None, next).await
    }
}

impl Step for ProviderFailoverLayer {
    async fn run<N: Next>(&self, request: &mut Outgoing, next: &N) -> Outcome<N::Error> {
        if let Some(target) = Target::of(&request.head.uri, &self.members) {
            // Boxed, so that a stack with no providers does not carry the router.
            return Box::pin(self.route(request, target, next)).await;
        }
        self.send_to_origin(request, next).await
    }

    fn show_in(&self, watchlist: &Watchlist) {
        watchlist.watch(&self.members, |members, rows| {
            rows.add(members.iter().map(|member| member.health.status()));
        });
        watchlist.watch(&self.origins, |origins, rows| {
            rows.add(origin_statuses(&origins));
        });
    }
}

fn origin_statuses(origins: &Table<u64, Health>) -> Vec<BreakerStatus> {
    let mut statuses: Vec<_> = origins
        .values()
        .iter()
        .map(|health| health.status())
        .collect();
    statuses.sort_by(|a, b| a.provider.cmp(&b.provider));
    statuses
}

impl fmt::Debug for ProviderFailoverLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let providers: Vec<_> = self.members.iter().map(|member| &member.provider).collect();
        f.debug_struct("ProviderFailoverLayer")
            .field("providers", &providers)
            .field("strategy", &self.strategy)
            .finish_non_exhaustive()
    }
}

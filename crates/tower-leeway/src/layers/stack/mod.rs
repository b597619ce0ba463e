//! All the layers, in the recommended order.

#[cfg(test)]
mod tests;

use crate::call::frame::decompress;
use crate::call::frame::{Next, Outcome, Outgoing, Step, Then, service};
use crate::call::observer::Watchlist;
use crate::call::{Profile, Settings};
use crate::layers::budget::BudgetLayer;
use crate::layers::concurrency::ConcurrencyLimitLayer;
use crate::layers::failover::ProviderFailoverLayer;
use crate::layers::prompt_cache::PromptCacheLayer;
use crate::layers::rate::RateHeaderLayer;
use crate::layers::retry::ClassifiedRetryLayer;

/// The most calls in flight to one provider, however large its quota.
pub(crate) const MAX_IN_FLIGHT: usize = 8192;

/// The ready-made stack: cache, retry, failover, prompt cache, budget, pacing and concurrency,
/// outermost first.
///
/// It behaves as those layers do when stacked by hand, at less cost per call. Any of them can be
/// replaced with one that you have set up, and a clone of that one is your handle on it.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_leeway::{BudgetLayer, BudgetLimits, LeewayLayer, Profile};
///
/// # let client = ();
/// let stack = LeewayLayer::new(Profile::Llm)
///     .budget(BudgetLayer::new().per_run(BudgetLimits::new().calls(25)));
/// let service = ServiceBuilder::new().layer(stack).service(client);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LeewayLayer {
    pub(crate) settings: Settings,
    #[cfg(feature = "cache")]
    cache: Option<crate::layers::cache::DedupeCacheLayer>,
    retry: ClassifiedRetryLayer,
    failover: ProviderFailoverLayer,
    prompt_cache: Option<PromptCacheLayer>,
    budget: BudgetLayer,
    rate: RateHeaderLayer,
    concurrency: ConcurrencyLimitLayer,
    detects_inference: bool,
}

service! {
    /// A service behind the ready-made stack. See [`LeewayLayer`].
    Leeway for LeewayLayer, replays
}

impl LeewayLayer {
    /// The stack with this profile's defaults.
    pub fn new(profile: Profile) -> Self {
        Self {
            settings: Settings::default(),
            #[cfg(feature = "cache")]
            cache: Some(crate::layers::cache::DedupeCacheLayer::new()),
            retry: ClassifiedRetryLayer::new(),
            failover: ProviderFailoverLayer::per_origin(),
            prompt_cache: Some(PromptCacheLayer::new()),
            budget: BudgetLayer::new(),
            rate: RateHeaderLayer::new(),
            concurrency: ConcurrencyLimitLayer::per_provider(MAX_IN_FLIGHT).learning_by_default(),
            detects_inference: false,
        }
        .profile(profile)
    }

    /// Whether a call that is plainly inference gets the [`Llm`](Profile::Llm) rules, whatever the
    /// stack's profile. That is a POST to a known path, such as `/chat/completions`, that names a model.
    pub fn detect_inference(mut self, detect: bool) -> Self {
        self.detects_inference = detect;
        self
    }

    /// Replaces the cache layer, or with `None` leaves it out.
    #[cfg(feature = "cache")]
    pub fn cache(
        mut self,
        layer: impl Into<Option<crate::layers::cache::DedupeCacheLayer>>,
    ) -> Self {
        self.cache = layer.into();
        self.scope_cache();
        self
    }

    /// Replaces the retry layer.
    pub fn retry(mut self, layer: ClassifiedRetryLayer) -> Self {
        self.retry = layer;
        self
    }

    /// Replaces the failover layer, which by default has no providers and only keeps breakers.
    pub fn failover(mut self, layer: ProviderFailoverLayer) -> Self {
        self.failover = layer;
        #[cfg(feature = "cache")]
        self.scope_cache();
        self
    }

    /// Replaces the prompt cache layer, or with `None` leaves it out.
    pub fn prompt_cache(mut self, layer: impl Into<Option<PromptCacheLayer>>) -> Self {
        self.prompt_cache = layer.into();
        self
    }

    /// Replaces the budget layer, which by default enforces only the budgets that calls bring.
    pub fn budget(mut self, layer: BudgetLayer) -> Self {
        self.budget = layer;
        self
    }

    /// Replaces the pacing layer, which by default has no ceilings and learns every limit.
    pub fn rate(mut self, layer: RateHeaderLayer) -> Self {
        self.rate = layer;
        self
    }

    /// Replaces the concurrency layer, which by default allows 8,192 calls to each provider. It
    /// [learns](ConcurrencyLimitLayer::learn_limits) lower limits unless it has been told not to.
    pub fn concurrency(mut self, layer: ConcurrencyLimitLayer) -> Self {
        self.concurrency = layer.learning_by_default();
        self
    }

    /// Keeps the cache from sharing replies with a stack that has other providers or keys.
    #[cfg(feature = "cache")]
    fn scope_cache(&mut self) {
        use crate::layers::cache::remote::Providers;
        use crate::util::digest::Digest;

        let all = || self.failover.providers();
        let providers = all().next().map(|_| Providers {
            digest: Digest::of("providers", |digester| {
                all().for_each(|provider| provider.hash_identity(digester));
            }),
            bases: all().map(|provider| provider.base.clone()).collect(),
            all_have_credentials: all().all(|provider| provider.has_credential),
        });
        if let Some(cache) = &mut self.cache {
            cache.scope.providers = providers.map(Into::into);
        }
    }

    /// Takes over the state of the stack that this one replaces, apart from its budgets. Quotas are
    /// made with their ceilings, so they are kept only with `has_same_pacing`.
    #[cfg(feature = "config")]
    pub(crate) fn inherit(&mut self, previous: &Self, has_same_pacing: bool) {
        if let (Some(new), Some(old)) = (&mut self.cache, &previous.cache) {
            new.inherit(old);
        }
        self.failover.inherit(&previous.failover);
        if let (Some(new), Some(old)) = (&mut self.prompt_cache, &previous.prompt_cache) {
            new.inherit(old);
        }
        if has_same_pacing {
            self.rate = previous.rate.clone();
        }
        self.concurrency.inherit(&previous.concurrency);
    }

    /// Forgets every pause and learned limit and closes every breaker, as after topping up an account.
    pub fn reset(&self) {
        self.failover.reset();
        self.rate.handle().forget_all();
        self.concurrency.forget_limits();
    }
}

impl Default for LeewayLayer {
    fn default() -> Self {
        Self::new(Profile::default())
    }
}

impl Step for LeewayLayer {
    fn attach(&self, settings: &Settings) {
        self.budget.attach(settings);
        #[cfg(feature = "cache")]
        self.cache.iter().for_each(|cache| cache.attach(settings));
    }

    async fn run<N: Next>(&self, request: &mut Outgoing, next: &N) -> Outcome<N::Error> {
        // Unpacked here, the body is read by every layer. The failover layer reports one that cannot be.
        if self.detects_inference || request.call.profile() == Profile::Llm {
            decompress(request).ok();
        }
        if self.detects_inference && request.is_inference() && request.model().is_some() {
            request.call.settings.profile = Some(Profile::Llm);
        }
        let next = self.concurrency.beneath(&self.rate, next);
        let next = Then(&self.budget, next);
        let next = Then(&self.prompt_cache, next);
        let next = Then(&self.failover, next);
        let next = Then(&self.retry, next);
        #[cfg(feature = "cache")]
        if let Some(cache) = &self.cache {
            return cache.run(request, &next).await;
        }
        next.send(request).await
    }

    fn add_parts_settings(&self, settings: &mut Settings) {
        #[cfg(feature = "cache")]
        if let Some(cache) = &self.cache {
            settings.absorb(&cache.settings);
        }
        settings.absorb(&self.retry.settings);
        settings.absorb(&self.failover.settings);
        if let Some(layer) = &self.prompt_cache {
            settings.absorb(&layer.settings);
        }
        settings.absorb(&self.budget.settings);
        settings.absorb(&self.rate.settings);
        settings.absorb(&self.concurrency.settings);
    }

    fn show_in(&self, watchlist: &Watchlist) {
        self.failover.show_in(watchlist);
        self.rate.show_in(watchlist);
        self.concurrency.show_in(watchlist);
    }
}

//! The settings of a trial's layers and providers.

use std::time::Duration;

use leeway_testkit::{Dialect, Quota};
use tower_leeway::failover::Strategy;
use tower_leeway::rate::Ceiling;
use tower_leeway::{
    BudgetLayer, ClassifiedRetryLayer, ConcurrencyLimitLayer, DedupeCacheLayer, Profile,
    ProviderFailoverLayer, RateHeaderLayer,
};

use super::upstream::routes;
use crate::{BufferLog, Layers, Part, secs};

/// The settings of a trial's layers and providers.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Given to the outermost of our layers alone, as is the deadline.
    pub profile: Profile,
    /// The time for each call that has none of its own.
    pub deadline: Duration,
    /// Given to the retry layer alone, unless there is none.
    pub max_attempts: u32,
    /// The concurrency limit.
    pub slots: usize,
    /// Whether that limit is for each provider.
    pub slots_per_provider: bool,
    /// The length of each queue.
    pub max_queue: usize,
    /// The ceiling on requests a second, which is also the burst.
    pub ceiling: u32,
    /// Each run's budget in calls.
    pub run_calls: u64,
    /// Each run's budget in tokens.
    pub run_tokens: u64,
    /// How providers are chosen.
    pub strategy: Strategy,
    /// When to hedge.
    pub hedge_after: Option<Duration>,
    /// What each provider speaks and enforces.
    pub providers: [(Dialect, Vec<Quota>); 4],
    /// Seeds the layers' jitter.
    pub seed: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            profile: Profile::Llm,
            deadline: secs(30),
            max_attempts: 4,
            slots: 2,
            slots_per_provider: false,
            max_queue: 1000,
            ceiling: 50,
            run_calls: 1000,
            run_tokens: 1_000_000,
            strategy: Strategy::Ordered,
            hedge_after: None,
            providers: [(); 4].map(|()| (Dialect::OpenAi, vec![Quota::per_minute(6000)])),
            seed: 0,
        }
    }
}

impl Setup {
    /// The layers for `order`. Each setting goes to one layer, and has to reach the others.
    pub fn layers(&self, order: &[Part]) -> Layers {
        let outermost = order.iter().copied().find(|part| Part::OURS.contains(part));
        let outermost = outermost.unwrap_or(Part::Cache);
        let counts_attempts = if order.contains(&Part::Retry) {
            Part::Retry
        } else {
            outermost
        };
        macro_rules! set_up {
            ($part:ident, $layer:expr) => {{
                let mut layer = $layer;
                if Part::$part == outermost {
                    layer = layer.profile(self.profile).deadline(self.deadline);
                }
                if Part::$part == counts_attempts {
                    layer = layer.max_attempts(self.max_attempts);
                }
                layer
            }};
        }
        let failover = ProviderFailoverLayer::new(routes())
            .unwrap()
            .strategy(self.strategy);
        let failover = self
            .hedge_after
            .into_iter()
            .fold(failover, ProviderFailoverLayer::hedge_after);
        let rate = RateHeaderLayer::new().request_ceiling(Ceiling::per_second(self.ceiling));
        let concurrency = match self.slots_per_provider {
            true => ConcurrencyLimitLayer::per_provider(self.slots),
            false => ConcurrencyLimitLayer::new(self.slots),
        };
        Layers {
            profile: self.profile,
            cache: set_up!(Cache, DedupeCacheLayer::new()),
            retry: set_up!(Retry, ClassifiedRetryLayer::new()),
            failover: set_up!(Failover, failover),
            budget: set_up!(Budget, BudgetLayer::new()),
            rate: set_up!(Rate, rate.max_queue(self.max_queue)),
            concurrency: set_up!(Concurrency, concurrency.max_queue(self.max_queue)),
            buffer_log: BufferLog::default(),
        }
    }
}

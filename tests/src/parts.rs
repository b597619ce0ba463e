//! Stacks whose order is chosen at run time.

use http::{Request, Response};
use tower::timeout::TimeoutLayer;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service};
use tower_leeway::{
    Body, BudgetLayer, ClassifiedRetryLayer, ConcurrencyLimitLayer, DedupeCacheLayer, LeewayLayer,
    Profile, ProviderFailoverLayer, RateHeaderLayer,
};

use crate::{BufferLog, secs};

/// A service with its type erased.
pub type Stack = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

/// Erases the type of a service, which shows that it is `Clone + Send + Sync`.
pub fn erase<S>(service: S) -> Stack
where
    S: Service<Request<Body>, Response = Response<Body>, Error = BoxError, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    BoxCloneSyncService::new(service)
}

/// One layer of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Part {
    Cache,
    Retry,
    Failover,
    Budget,
    Rate,
    Concurrency,
    /// The ready-made stack of the six above.
    ReadyMade,
    TowerLimit,
    TowerBuffer,
    TowerTimeout,
}

impl Part {
    /// Our layers, in the recommended order.
    pub const OURS: [Self; 6] = [
        Self::Cache,
        Self::Retry,
        Self::Failover,
        Self::Budget,
        Self::Rate,
        Self::Concurrency,
    ];
    /// tower's own layers.
    pub const TOWERS: [Self; 3] = [Self::TowerLimit, Self::TowerBuffer, Self::TowerTimeout];
}

/// Every order of `parts`.
pub fn orders(parts: &[Part]) -> Vec<Vec<Part>> {
    let Some((&first, rest)) = parts.split_first() else {
        return vec![Vec::new()];
    };
    let insertions = |order: Vec<Part>| {
        (0..=order.len()).map(move |at| [&order[..at], &[first], &order[at..]].concat())
    };
    orders(rest).into_iter().flat_map(insertions).collect()
}

/// One of each of our layers. They are also the handles on the stacks made from them.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Layers {
    pub profile: Profile,
    pub cache: DedupeCacheLayer,
    pub retry: ClassifiedRetryLayer,
    pub failover: ProviderFailoverLayer,
    pub budget: BudgetLayer,
    pub rate: RateHeaderLayer,
    pub concurrency: ConcurrencyLimitLayer,
    pub buffer_log: BufferLog,
}

impl Layers {
    /// Puts `order`, outermost first, over `inner`.
    pub fn stack(&self, order: &[Part], inner: Stack) -> Stack {
        order.iter().rev().fold(inner, |inner, part| match part {
            Part::Cache => erase(self.cache.layer(inner)),
            Part::Retry => erase(self.retry.layer(inner)),
            Part::Failover => erase(self.failover.layer(inner)),
            Part::Budget => erase(self.budget.layer(inner)),
            Part::Rate => erase(self.rate.layer(inner)),
            Part::Concurrency => erase(self.concurrency.layer(inner)),
            Part::ReadyMade => erase(self.ready_made().layer(inner)),
            Part::TowerLimit => erase(tower::limit::ConcurrencyLimit::new(inner, 2)),
            Part::TowerBuffer => self.buffer_log.buffer(inner),
            Part::TowerTimeout => erase(TimeoutLayer::new(secs(15)).layer(inner)),
        })
    }

    fn ready_made(&self) -> LeewayLayer {
        LeewayLayer::new(self.profile)
            .cache(self.cache.clone())
            .retry(self.retry.clone())
            .failover(self.failover.clone())
            .budget(self.budget.clone())
            .rate(self.rate.clone())
            .concurrency(self.concurrency.clone())
    }
}

//! What is measured.

use std::cell::Cell;
use std::time::Duration;

use tower::{Layer, ServiceBuilder};
use tower_leeway::failover::BreakerPolicy;
use tower_leeway::{
    Body, Budget, BudgetLayer, ClassifiedRetryLayer, ConcurrencyLimitLayer, DedupeCacheLayer,
    LeewayLayer, Profile, Provider, ProviderFailoverLayer, RateHeaderLayer,
};

use crate::measure::{Case, Contender, Runner, runner};
use crate::rival;
use crate::traffic::{Caller, Upstream};

const KB: usize = 1024;

fn case<L>(name: &str, upstream: Upstream, layer: L) -> Case
where
    L: Layer<Upstream, Service: Contender<Response = http::Response<Body>>>,
{
    Case {
        name: name.to_owned(),
        caller: Caller::new(KB),
        calls: 20_000,
        threads: 1,
        bare: runner(upstream.failing(|_| false)),
        ours: runner(layer.layer(upstream)),
        rival: None,
    }
}

impl Case {
    fn against(self, rival: Runner) -> Self {
        Self {
            rival: Some(rival),
            ..self
        }
    }

    fn on_two_threads(self) -> Self {
        Self {
            name: self.name + ", two threads",
            threads: 2,
            ..self
        }
    }

    fn sized(self, label: &str, bytes: usize) -> Self {
        Self {
            name: format!("{}, {label}", self.name),
            caller: Caller::new(bytes),
            calls: (20_000 * KB / bytes) as u32,
            ..self
        }
    }

    fn plain(self) -> Self {
        Self {
            caller: self.caller.plain(),
            ..self
        }
    }

    fn all_different(self) -> Self {
        Self {
            caller: self.caller.unique(),
            ..self
        }
    }
}

pub(crate) fn providers() -> ProviderFailoverLayer {
    let provider =
        |name| Provider::new(name, format!("https://{name}.example.com/v1")).bearer(name);
    ProviderFailoverLayer::new(["a", "b"].map(provider)).expect("valid providers")
}

pub(crate) fn all() -> Vec<Case> {
    let (plain, quotas) = (Upstream::json(), Upstream::json().with_quotas());
    let stack = LeewayLayer::new;
    let generic = || {
        case(
            "Generic, no cache",
            plain,
            stack(Profile::Generic).cache(None),
        )
        .plain()
        .against(runner(rival::uncached(plain)))
    };
    let search = |name| {
        case(name, plain, stack(Profile::Search))
            .plain()
            .against(runner(rival::cached(plain)))
    };
    let llm = || {
        case("LLM with quotas and usage", quotas, stack(Profile::Llm))
            .against(runner(rival::cached(quotas)))
    };
    let by_hand = ServiceBuilder::new()
        .layer(ClassifiedRetryLayer::new())
        .layer(ProviderFailoverLayer::per_origin())
        .layer(BudgetLayer::new())
        .layer(RateHeaderLayer::new())
        .layer(ConcurrencyLimitLayer::per_provider(8192));

    thread_local!(static FAILED: Cell<bool> = const { Cell::new(false) });
    let every_other = plain.failing(|_| !FAILED.replace(!FAILED.get()));
    let first_provider = plain.failing(|request| request.uri().host() == Some("a.example.com"));
    let at_once = ClassifiedRetryLayer::new()
        .backoff(Duration::ZERO, Duration::ZERO)
        .allowance(200, 100);
    let budget = || BudgetLayer::new().total(Budget::calls(u64::MAX));

    vec![
        generic(),
        generic().on_two_threads(),
        search("Cache miss").all_different(),
        search("Cache miss").all_different().on_two_threads(),
        search("Cache miss")
            .sized("100 KB", 100 * KB)
            .all_different(),
        search("Cache hit"),
        search("Cache hit").on_two_threads(),
        search("Cache hit").sized("100 KB", 100 * KB),
        llm().all_different(),
        llm().all_different().on_two_threads(),
        llm().sized("100 KB", 100 * KB).all_different(),
        llm().sized("5 MB", 5 * KB * KB).all_different(),
        case(
            "LLM with two providers and a budget",
            quotas,
            stack(Profile::Llm).failover(providers()).budget(budget()),
        ),
        case(
            "LLM stream of 100 events",
            Upstream::events(100).with_quotas(),
            stack(Profile::Llm),
        )
        .sized("10 KB", 10 * KB),
        case(
            "One retry",
            every_other,
            stack(Profile::Llm)
                .retry(at_once)
                .failover(ProviderFailoverLayer::per_origin().breaker(BreakerPolicy::off())),
        ),
        case(
            "One failover",
            first_provider,
            stack(Profile::Llm).failover(providers().breaker(BreakerPolicy::off())),
        ),
        case("Five layers stacked by hand", plain, by_hand)
            .plain()
            .against(runner(rival::uncached(plain))),
        case(
            "DedupeCacheLayer alone, a write",
            plain,
            DedupeCacheLayer::new(),
        ),
        case(
            "ClassifiedRetryLayer alone",
            plain,
            ClassifiedRetryLayer::new(),
        ),
        case("ProviderFailoverLayer alone", plain, providers()),
        case("BudgetLayer alone", plain, budget()),
        case("RateHeaderLayer alone", quotas, RateHeaderLayer::new()),
        case(
            "ConcurrencyLimitLayer alone",
            plain,
            ConcurrencyLimitLayer::new(8192),
        ),
    ]
}

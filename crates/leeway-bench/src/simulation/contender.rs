//! The clients that are compared.

use std::convert::Infallible;
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use governor::RateLimiter;
use governor::clock::Clock;
use http::Request;
use leeway_testkit::{Network, Upstream};
use retry_policies::policies::ExponentialBackoff;
use retry_policies::{RetryDecision, RetryPolicy};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};
use tower_leeway::{Body, LeewayLayer, Profile, ProviderFailoverLayer};
use tower_resilience::ratelimiter::RateLimiterLayer;
use tower_resilience::retry::RetryLayer;

use super::Case;
use super::case::Call;
use super::supplier::Shape;

/// Every contender may send a call this often, and wait this long.
const SENDS: u32 = 5;
const DEADLINE: Duration = Duration::from_secs(600);

/// Makes a call, and says whether it was served.
pub(super) type Client = BoxCloneSyncService<Call, bool, Infallible>;
type Transport =
    BoxCloneSyncService<Request<Body>, http::Response<leeway_testkit::Body>, io::Error>;

/// A way to call a rate-limited API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    /// The ready-made stack, told nothing.
    Leeway,
    /// governor, told the limit that binds and each call's true cost, with the backoff below.
    Governor,
    /// tower-resilience's rate limiter, told the calls that the limit allows, under its retry.
    Resilience,
    /// reqwest-retry's default exponential backoff, from its retry-policies crate.
    Backoff,
}

impl Contender {
    /// All of them, in the order of the results.
    pub const ALL: [Self; 4] = [
        Self::Leeway,
        Self::Governor,
        Self::Resilience,
        Self::Backoff,
    ];

    /// The name in tables and charts, and what it is told.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Leeway => ("tower-leeway", "told nothing"),
            Self::Governor => ("governor", "told the true limit"),
            Self::Resilience => ("tower-resilience", "told the true limit"),
            Self::Backoff => ("reqwest-retry backoff", "told nothing"),
        }
    }

    pub(super) fn client(self, case: &Case, providers: &[Upstream]) -> Client {
        let transport = transport(case, providers);
        match self {
            Self::Leeway => plain(stack(case).layer(transport)),
            Self::Governor => with_backoff(governed(case, plain(transport))),
            Self::Resilience => resilient(case, plain(transport)),
            Self::Backoff => with_backoff(plain(transport)),
        }
    }
}

/// Delays each request by up to a quarter of the time on the network, so that some overtake others.
pub(super) fn transport(case: &Case, providers: &[Upstream]) -> Transport {
    let add = |network: Network, (index, provider)| network.host(format!("{index}.test"), provider);
    let network = providers.iter().enumerate().fold(Network::new(), add);
    let most_jitter = case.one_way.as_millis() as u64 / 4;
    Transport::new(service_fn(move |request| {
        let network = network.clone();
        async move {
            if let jitter @ 1.. = fastrand::u64(0..=most_jitter) {
                sleep(Duration::from_millis(jitter)).await;
            }
            network.oneshot(request).await
        }
    }))
}

pub(super) fn plain<S, B>(service: S) -> Client
where
    S: tower::Service<Request<Body>, Response = http::Response<B>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    Client::new(service_fn(move |call: Call| {
        let response = service.clone().oneshot(call.request());
        async {
            Ok(response
                .await
                .is_ok_and(|response| response.status().is_success()))
        }
    }))
}

pub(super) fn stack(case: &Case) -> LeewayLayer {
    let profile = if case.prompts.is_some() {
        Profile::Llm
    } else {
        Profile::Generic
    };
    let mut stack = LeewayLayer::new(profile)
        .deadline(DEADLINE)
        .max_attempts(SENDS);
    if case.suppliers.len() > 1 {
        let providers = (0..case.suppliers.len()).map(|index| {
            tower_leeway::Provider::new(index.to_string(), format!("http://{index}.test"))
                .forward_header(Call::number_header())
        });
        stack = stack.failover(ProviderFailoverLayer::new(providers).expect("the URLs are valid"));
    }
    stack
}

fn with_backoff(inner: Client) -> Client {
    let policy = ExponentialBackoff::builder().build_with_max_retries(SENDS - 1);
    Client::new(service_fn(move |call: Call| {
        let inner = inner.clone();
        async move {
            let mut retries = 0;
            while !inner.clone().oneshot(call).await? {
                let now = SystemTime::now();
                let RetryDecision::Retry { execute_after } = policy.should_retry(now, retries)
                else {
                    return Ok(false);
                };
                sleep(execute_after.duration_since(now).unwrap_or_default()).await;
                retries += 1;
            }
            Ok(true)
        }
    }))
}

struct PausedClock(Instant);

impl Clock for PausedClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

fn governed(case: &Case, inner: Client) -> Client {
    let supplier = case.suppliers[0].clone();
    let positive = |amount: u64| NonZeroU32::new(amount as u32).unwrap_or(NonZeroU32::MIN);
    // A burst on top of the steady rate would overdraw a window, so there it only spans timer ticks.
    let (burst, level) = match supplier.shape {
        Shape::Bucket => (supplier.limit, supplier.level),
        Shape::Window | Shape::Sliding => (2 + (supplier.rate * 0.002) as u64, 1),
    };
    let interval = supplier.period.div_f64(supplier.limit as f64);
    let quota = governor::Quota::with_period(interval).expect("the interval is above zero");
    let clock = PausedClock(Instant::now());
    let limiter = RateLimiter::direct_with_clock(quota.allow_burst(positive(burst)), clock);
    // It starts as low as the provider does, less one call as a margin for jitter.
    let margin = (supplier.limit as f64 / supplier.rate / supplier.period.as_secs_f64()) as u64;
    drop(limiter.check_n(positive((burst - level + margin).min(burst))));
    let shared = Arc::new((Mutex::new(limiter), supplier));
    Client::new(service_fn(move |call: Call| {
        let (shared, inner) = (shared.clone(), inner.clone());
        async move {
            let cost = positive(shared.1.cost(call.usage, call.max_tokens));
            let limiter = shared.0.lock().await;
            while let Ok(Err(refusal)) = limiter.check_n(cost) {
                sleep(refusal.wait_time_from(limiter.clock().now())).await;
            }
            drop(limiter);
            inner.oneshot(call).await
        }
    }))
}

fn resilient(case: &Case, inner: Client) -> Client {
    let supplier = &case.suppliers[0];
    // Its limiter is a window, so a bucket is described to it in slices of about a second.
    let (calls, period) = match supplier.shape {
        Shape::Bucket => {
            let calls = supplier.rate.floor().max(1.0);
            (
                calls as usize,
                Duration::from_secs_f64(calls / supplier.rate),
            )
        }
        Shape::Window | Shape::Sliding => (supplier.limit as usize, supplier.period),
    };
    let limiter = RateLimiterLayer::builder()
        .limit_for_period(calls)
        .refresh_period(period)
        .timeout_duration(DEADLINE)
        .build()
        .expect("the limit is above zero");
    let limited = limiter.layer(inner);
    let limited = service_fn(move |call| {
        let served = limited.clone().oneshot(call);
        async { Ok(served.await.unwrap_or(false)) }
    });
    let retry = RetryLayer::<Call, bool, Infallible>::builder()
        .max_attempts(SENDS as usize)
        .exponential_backoff(Duration::from_secs(1))
        .retry_on_response(|served| !served)
        .build();
    Client::new(retry.layer(limited))
}

//! The nearest stacks that tower-resilience offers.

use std::time::Duration;

use http_body_util::BodyExt;
use tower::{Layer, ServiceExt};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::cache::CacheLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::coalesce::CoalesceLayer;
use tower_resilience::fallback::FallbackLayer;
use tower_resilience::ratelimiter::RateLimiterLayer;
use tower_resilience::retry::RetryLayer;

use crate::measure::Contender;
use crate::traffic::{Call, Reply, Upstream};

/// Its retry and coalescing need an error that can be cloned, and its own are not.
#[derive(Clone, Debug)]
pub(crate) struct Failed;

/// Retry, fallback, breaker, limiter and bulkhead.
pub(crate) fn uncached(
    upstream: Upstream,
) -> impl Contender<Response = Reply, Error = Failed, Future: Send> {
    let bulkhead = BulkheadLayer::builder().max_concurrent_calls(8192).build();
    let limiter = RateLimiterLayer::per_second(1 << 40).build();
    let breaker = CircuitBreakerLayer::builder().build();
    let service = bulkhead.expect("valid settings").layer(upstream);
    let service = limiter.expect("valid settings").layer(service);
    let service = breaker
        .expect("valid settings")
        .layer(service)
        .map_err(|_| Failed);
    let backup = move |request| async move { upstream.oneshot(request).await.map_err(|_| Failed) };
    let service = FallbackLayer::service(backup)
        .layer(service)
        .map_err(|_| Failed);
    RetryLayer::builder().max_attempts(5).build().layer(service)
}

/// The same, under its cache and coalescing.
pub(crate) fn cached(upstream: Upstream) -> impl Contender<Response = Reply> {
    // About as many 1 KB replies as our default cache holds.
    let cache = CacheLayer::builder()
        .max_size(32_768)
        .ttl(Duration::from_secs(300))
        .key_extractor(key)
        .build();
    let service = CoalesceLayer::new(key as fn(&Call) -> Vec<u8>).layer(uncached(upstream));
    cache.expect("valid settings").layer(service)
}

/// The bytes that our key covers: method, URI, headers and body.
fn key(request: &Call) -> Vec<u8> {
    let frame = futures_util::FutureExt::now_or_never(request.body().clone().frame());
    let body = frame
        .flatten()
        .and_then(|frame| frame.ok()?.into_data().ok())
        .unwrap_or_default();
    let uri = request.uri();
    let line = [
        request.method().as_str(),
        uri.host().unwrap_or_default(),
        uri.path(),
    ];
    let headers = request
        .headers()
        .iter()
        .flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    let mut key = Vec::with_capacity(body.len() + 256);
    for field in line
        .map(str::as_bytes)
        .into_iter()
        .chain(headers)
        .chain([&body[..]])
    {
        key.extend_from_slice(field);
        key.push(b'\n');
    }
    key
}

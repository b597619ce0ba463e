//! The public types can cross threads. Losing that would break users, so it is pinned here.

use std::cell::Cell;
use std::convert::Infallible;

use http::{Request, Response};
use leeway_testkit as kit;
use tower::Service;
use tower_leeway::*;

fn send<T: Send>() {}

fn shareable<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}

fn handle<T: Clone + Send + Sync + Unpin + std::fmt::Debug + 'static>() {}

macro_rules! each {
    ($check:ident: $($type:ty),+ $(,)?) => { $($check::<$type>();)+ };
}

#[test]
fn layers_and_services_are_clone_send_and_sync() {
    each!(handle:
        BudgetLayer, ClassifiedRetryLayer, ConcurrencyLimitLayer, DedupeCacheLayer, LeewayLayer,
        ProviderFailoverLayer, RateHeaderLayer, HttpClient,
        budget::Budgeted<HttpClient>, retry::ClassifiedRetry<HttpClient>, ConcurrencyLimit<HttpClient>,
        cache::DedupeCache<HttpClient>, Leeway<HttpClient>, failover::ProviderFailover<HttpClient>,
        rate::RateHeader<HttpClient>,
    );
}

#[test]
fn settings_handles_and_reports_are_clone_send_and_sync() {
    each!(handle:
        Advice, Attempt, Budget, BudgetLimits, CallOptions, Money, Price, Priority, Profile, Provider,
        Report, Spending, Verdict, advice::AdviceTexts, advice::ToolResult, failover::BreakerPolicy,
        failover::BreakerStatus, rate::Ceiling, rate::QuotaStatus, rate::RateHandle, reading::Reader,
        kit::Limiter, kit::Network, kit::Upstream, kit::Quota, kit::Received, kit::Reply,
    );
}

#[test]
fn bodies_and_errors_are_send_and_sync() {
    each!(shareable: Body, BodyError, InvalidMoney, failover::InvalidProvider, kit::Body, kit::Server);
}

#[test]
fn neither_the_inner_service_nor_its_error_has_to_be_sync() {
    type Unshareable<E> = tower::util::BoxCloneService<Request<Body>, Response<String>, E>;
    each!(send:
        <Leeway<Unshareable<Cell<u8>>> as Service<Request<Body>>>::Future,
        <Leeway<Unshareable<Infallible>> as Service<Request<Body>>>::Future,
    );
}

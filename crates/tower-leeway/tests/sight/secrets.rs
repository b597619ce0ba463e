//! Secrets are planted wherever a request, a provider or a reply can hold one, and must show nowhere.

use std::error::Error;
use std::fmt::{Debug, Write};
use std::io;

use http::{Request, Response};
use leeway_testkit::{Quota, Reply, Upstream};
use serde_json::json;
use tower::{Layer, Service, service_fn};
use tower_leeway::failover::BreakerPolicy;
use tower_leeway::{
    Body, Budget, BudgetLayer, BudgetLimits, ClassifiedRetryLayer, ConcurrencyLimitLayer,
    LeewayLayer, Monitor, Profile, Provider, ProviderFailoverLayer, RateHeaderLayer, Report,
    tool_result,
};

use crate::{chat, network, start_logging, take_log};

pub(crate) const SECRET: &str = "s3cr3t0f9a7c";

/// All the text that a user could be shown.
#[derive(Default)]
pub(crate) struct Shown(String);

impl Shown {
    pub(crate) fn add(&mut self, value: impl Debug) {
        writeln!(self.0, "{value:?}").unwrap();
    }

    /// An error and each of its causes, in both forms.
    pub(crate) fn error(&mut self, error: &(dyn Error + 'static)) {
        for error in std::iter::successors(Some(error), |&error| error.source()) {
            self.add((error.to_string(), error));
        }
    }

    async fn call<S>(&mut self, service: &S, request: Request<Body>)
    where
        S: Service<Request<Body>, Response = Response<Body>, Error: 'static, Future: Debug> + Clone,
    {
        let call = service.clone().call(request);
        self.add(&call);
        let outcome = call.await;
        if let Ok(response) = &outcome {
            let report = Report::of(response).unwrap();
            self.add((report, report.advice(), response.body()));
            self.add(Vec::from_iter(
                report.attempts().iter().map(ToString::to_string),
            ));
        }
        self.add(tool_result(outcome, "fallback").await);
    }

    pub(crate) fn monitor(&mut self, monitor: &Monitor) {
        let snapshot = monitor.snapshot();
        self.add((
            monitor,
            &snapshot,
            serde_json::to_string(&snapshot).unwrap(),
        ));
        #[cfg(feature = "prometheus")]
        self.add(tower_leeway::monitor::prometheus([("route", monitor)]));
    }

    /// `witnesses` prove that the secret had its chance to show.
    #[track_caller]
    pub(crate) fn assert_clean(self, witnesses: &[&str]) {
        let text = self.0 + &take_log();
        let as_bytes = format!("{:?}", SECRET.as_bytes());
        for form in [SECRET, as_bytes.trim_matches(['[', ']'])] {
            assert_eq!(text.lines().find(|line| line.contains(form)), None);
        }
        for witness in witnesses {
            assert!(text.contains(witness), "{witness} was never shown");
        }
    }
}

fn planted(base: &str, stream: bool) -> Request<Body> {
    // Under an odd name it keeps the call at home, and some calls must fail over.
    let name = if stream { "odd" } else { "q" };
    let mut request = chat(
        &format!("{base}/chat/completions?key={SECRET}&{name}={SECRET}"),
        stream,
    );
    for name in [
        "authorization",
        "x-api-key",
        "cookie",
        "x-zebra",
        "x-run-id",
        "idempotency-key",
    ] {
        request.headers_mut().insert(name, SECRET.parse().unwrap());
    }
    request
}

fn provider(name: &str) -> Provider {
    Provider::new(name, format!("http://{name}.test/v1"))
        .bearer(SECRET)
        .secret_header("x-walrus", SECRET)
        .secret_query("otter", SECRET)
        .header("x-plain", SECRET)
        .query("plain", SECRET)
}

/// Every kind of failure, each of which echoes the key, and then success.
fn echoing() -> Upstream {
    let error =
        json!({"error": {"message": format!("Bad key {SECRET}"), "type": SECRET, "code": SECRET}});
    let reply = |status| {
        Reply::status(status)
            .header("x-echo", SECRET)
            .json(error.clone())
    };
    let in_stream = Reply::events().named_event(Default::default(), "error", &error);
    let script = [400, 429, 500, 500, 200, 403, 401]
        .map(reply)
        .into_iter()
        .chain([in_stream, Reply::reset()]);
    Upstream::openai()
        .quota(Quota::per_minute(600))
        .script(script)
}

#[tokio::test(start_paused = true)]
async fn no_secret_shows_whatever_becomes_of_a_call() {
    start_logging();
    let (mut shown, monitor) = (Shown::default(), Monitor::new());
    let providers = ["a", "b"].map(provider);
    shown.add(&providers);
    let failover = ProviderFailoverLayer::new(providers).unwrap();
    let failover = failover.breaker(BreakerPolicy::new().failures_in_a_row(2));
    let (rate, budget) = (
        RateHeaderLayer::new(),
        BudgetLayer::new().per_run(BudgetLimits::new().calls(100)),
    );
    let stack = LeewayLayer::new(Profile::Llm)
        .failover(failover.clone())
        .rate(rate.clone())
        .budget(budget.clone())
        .monitor(monitor.clone());
    let upstreams = network(&echoing(), &echoing()).host("c.test", &echoing());
    let client = stack.layer(upstreams);

    let unrouted = format!("http://user:{SECRET}@c.test/bot1:{SECRET}");
    for round in 0..12 {
        for base in ["http://a.test/v1", &unrouted] {
            shown.call(&client, planted(base, round % 2 == 0)).await;
        }
        tokio::time::advance(std::time::Duration::from_secs(400)).await;
    }
    Budget::calls(0)
        .scope(shown.call(&client, planted(&unrouted, false)))
        .await;

    shown.add((
        &stack,
        &failover,
        failover.health(),
        &rate,
        rate.handle(),
        rate.handle().quotas(),
    ));
    shown.add((
        &budget,
        budget.run_budget(SECRET),
        ConcurrencyLimitLayer::new(1).layer(stack.layer(())),
    ));
    shown.monitor(&monitor);
    shown.assert_clean(&[
        "url.full=http://c.test/REDACTED/chat/completions",
        "failing over",
        "retrying",
        "breaker opened",
        "call failed",
        "call refused",
        "Success",
    ]);
}

#[tokio::test(start_paused = true)]
async fn the_text_of_an_inner_error_is_never_repeated() {
    start_logging();
    let (mut shown, monitor) = (Shown::default(), Monitor::new());
    let telltale = service_fn(|request: Request<Body>| async move {
        Err::<Response<Body>, _>(io::Error::other(format!("cannot reach {}", request.uri())))
    });
    let retry = ClassifiedRetryLayer::new()
        .profile(Profile::Llm)
        .monitor(monitor.clone());
    shown
        .call(&retry.layer(telltale), planted("http://a.test", false))
        .await;
    shown
        .call(
            &retry.answer_errors(true).layer(telltale),
            planted("http://a.test", false),
        )
        .await;
    shown.monitor(&monitor);
    shown.assert_clean(&[r#"error.type="transport""#, "call failed"]);
}

#[test]
fn a_provider_that_is_unusable_is_named_without_its_key() {
    start_logging();
    let mut shown = Shown::default();
    for provider in [
        provider("a").bearer(format!("{SECRET}\n{SECRET}")),
        provider("a").secret_header(format!("Bearer {SECRET}"), "authorization"),
        provider("a").base_url(format!("http://user:{SECRET}@a test/?key={SECRET}")),
        provider("a").base_url(SECRET.to_owned() + " "),
    ] {
        shown.add(&provider);
        let error = ProviderFailoverLayer::new([provider]).unwrap_err();
        shown.error(&error);
    }
    shown.assert_clean(&["InvalidProvider"]);
}

#[cfg(feature = "cache")]
#[tokio::test(start_paused = true)]
async fn a_cache_shows_nothing_of_what_it_holds() {
    start_logging();
    let (mut shown, cache) = (Shown::default(), tower_leeway::DedupeCacheLayer::new());
    let client = cache
        .clone()
        .profile(Profile::Search)
        .layer(Upstream::openai());
    for _ in 0..2 {
        shown.call(&client, planted("http://a.test", false)).await;
    }
    shown.add(&cache);
    shown.assert_clean(&["Cached"]);
}

#[cfg(feature = "serving")]
#[tokio::test(start_paused = true)]
async fn a_callers_key_is_not_shown_to_anyone() {
    start_logging();
    let mut shown = Shown::default();
    let quota = tower_leeway::CallerQuotaLayer::per_minute(1).x_ratelimit_headers(true);
    for _ in 0..2 {
        let response = quota
            .layer(Upstream::openai())
            .call(planted("", false))
            .await
            .unwrap();
        shown.add(response.headers());
        shown.add(
            http_body_util::BodyExt::collect(response)
                .await
                .unwrap()
                .to_bytes(),
        );
    }
    shown.add(quota.layer(()));
    shown.assert_clean(&["caller refused", "rate_limited"]);
}

#[cfg(feature = "search")]
#[tokio::test(start_paused = true)]
async fn a_failed_search_shows_no_key() {
    use tower_leeway::search::{self, Engine, Query, SearchClient};

    start_logging();
    let mut shown = Shown::default();
    let provider = Engine::Brave
        .provider(SECRET)
        .base_url("http://127.0.0.1:1");
    let client = SearchClient::new(search::stack([provider]).unwrap().layer(echoing()));
    let error = client.search(&Query::new("anything")).await.unwrap_err();
    shown.error(&error);
    shown.assert_clean(&["call failed"]);
}

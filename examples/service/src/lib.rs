//! A service that answers lists of questions with a language model.
//!
//! It stands on both sides of a rate limit. Each of its callers has a quota, and all of them
//! together draw on one upstream key, with a budget for each request.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};
use tower_leeway::monitor::{PROMETHEUS_CONTENT_TYPE, prometheus};
use tower_leeway::{
    Body, Budget, CallerQuotaLayer, HttpClient, Leeway, LeewayLayer, Monitor, Profile, Provider,
    ProviderFailoverLayer, tool_result,
};

const REQUESTS_PER_MINUTE: u32 = 5;
const UPSTREAM_CALLS_PER_REQUEST: u64 = 3;
const MAX_QUESTIONS: usize = 20;

type Upstream = Leeway<HttpClient>;

/// Who a request is from, once its key has been checked.
#[derive(Clone)]
struct Customer(String);

/// The service. `customers` gives the name that each API key belongs to.
///
/// # Errors
///
/// If the provider's URL or key is unusable, or the system has no trust roots.
pub fn app(provider: Provider, customers: HashMap<String, String>) -> Result<Router, BoxError> {
    let monitor = Monitor::new();
    let upstream = LeewayLayer::new(Profile::Llm)
        .failover(ProviderFailoverLayer::new([provider])?)
        .monitor(monitor.clone())
        .layer(HttpClient::new()?);

    let quota = CallerQuotaLayer::per_minute(REQUESTS_PER_MINUTE)
        .caller(|request| Some(request.extensions.get::<Customer>()?.0.clone()));
    // Keys are checked first, so that a made-up one gets no quota.
    let guards = ServiceBuilder::new()
        .layer(from_fn_with_state(Arc::new(customers), authenticate))
        .layer(quota)
        .layer(from_fn(with_budget));

    Ok(Router::new()
        .route("/ask", post(ask).with_state(upstream).layer(guards))
        .route("/metrics", get(metrics).with_state(monitor)))
}

async fn authenticate(
    State(customers): State<Arc<HashMap<String, String>>>,
    mut request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let key = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let name = key.and_then(|key| customers.get(key.strip_prefix("Bearer ")?));
    let customer = Customer(name.ok_or(StatusCode::UNAUTHORIZED)?.clone());
    request.extensions_mut().insert(customer);
    Ok(next.run(request).await)
}

/// Every upstream call that the handler makes is charged to this request's own budget.
async fn with_budget(request: Request, next: Next) -> Response {
    Budget::calls(UPSTREAM_CALLS_PER_REQUEST)
        .scope(next.run(request))
        .await
}

#[derive(Deserialize)]
struct Questions {
    questions: Vec<String>,
}

async fn ask(
    State(upstream): State<Upstream>,
    Json(Questions { questions }): Json<Questions>,
) -> Response {
    if questions.len() > MAX_QUESTIONS {
        let complaint = format!("Ask at most {MAX_QUESTIONS} questions at once.");
        return (StatusCode::BAD_REQUEST, complaint).into_response();
    }
    let answers = questions
        .iter()
        .map(|question| answer(upstream.clone(), question));
    Json(join_all(answers).await).into_response()
}

async fn answer(upstream: Upstream, question: &str) -> Value {
    let prompt =
        json!({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": question}]});
    // A path alone goes to the provider, with the provider's key.
    let request = Request::post("/chat/completions")
        .header(CONTENT_TYPE, "application/json")
        .body(Body::from(prompt.to_string()))
        .expect("the path and the header are valid");
    let result = tool_result(upstream.oneshot(request).await, "The model did not answer.").await;
    if result.is_error {
        return json!({"error": result.text});
    }
    let reply: Value = serde_json::from_str(&result.text).unwrap_or_default();
    match reply["choices"][0]["message"]["content"].as_str() {
        Some(answer) => json!({"answer": answer}),
        None => json!({"error": "The model's reply held no text."}),
    }
}

async fn metrics(State(monitor): State<Monitor>) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, PROMETHEUS_CONTENT_TYPE)],
        prometheus([("llm", &monitor)]),
    )
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/services.md")]
struct ServicesPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/observability.md")]
struct ObservabilityPage;

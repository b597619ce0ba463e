//! The example, against a simulated provider on loopback.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use leeway_testkit::{Reply, Server, Upstream};
use serde_json::{Value, json};
use tower::ServiceExt;

fn start(upstream: &Upstream) -> (Router, Server) {
    let server = upstream.serve();
    let provider = tower_leeway::Provider::new("simulated", format!("{}/v1", server.url()))
        .bearer("upstream-key");
    let customers =
        [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(key, name)| (key.into(), name.into()));
    (service::app(provider, customers.into()).unwrap(), server)
}

async fn ask(app: &Router, key: &str, questions: &[&str]) -> Response<Body> {
    let request = Request::post("/ask")
        .header("authorization", format!("Bearer {key}"))
        .header("content-type", "application/json")
        .body(json!({"questions": questions}).to_string());
    app.clone().oneshot(request.unwrap()).await.unwrap()
}

async fn text(response: Response<Body>) -> String {
    let bytes = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    String::from_utf8(bytes.into()).unwrap()
}

#[tokio::test]
async fn each_request_has_its_own_budget() {
    let upstream = Upstream::openai().key("upstream-key");
    let (app, _server) = start(&upstream);
    for _ in 0..2 {
        let response = ask(&app, "a1", &["one", "two", "three", "four"]).await;
        let answers: Value = serde_json::from_str(&text(response).await).unwrap();
        assert_eq!(answers[2]["answer"], "three");
        assert!(answers[3]["error"].as_str().unwrap().contains("budget"));
    }
    assert_eq!(upstream.statuses(), [200; 6]);
}

#[tokio::test]
async fn each_customer_has_one_quota_over_all_of_its_keys() {
    let (app, _server) = start(&Upstream::openai());
    let mut statuses = Vec::new();
    for key in ["a1", "a2", "a1", "a2", "a1", "a2", "b1", "made-up"] {
        statuses.push(ask(&app, key, &[]).await.status());
    }
    assert_eq!(statuses, [200, 200, 200, 200, 200, 429, 200, 401]);
}

#[tokio::test]
async fn an_upstream_rejection_shows_in_the_metrics_and_not_to_the_caller() {
    let upstream = Upstream::openai().script([Reply::status(429).header("retry-after-ms", 1)]);
    let (app, _server) = start(&upstream);
    assert_eq!(
        text(ask(&app, "a1", &["hello"]).await).await,
        r#"[{"answer":"hello"}]"#
    );

    let scrape = app.oneshot(Request::get("/metrics").body(Body::empty()).unwrap());
    let page = text(scrape.await.unwrap()).await;
    assert!(page.contains(r#"leeway_rate_limit_hits_total{route="llm",provider="simulated"} 1"#));
}

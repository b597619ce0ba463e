//! The `metrics` facade, with a real exporter, gives what the library's own Prometheus text does.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::Request;
use leeway_testkit::{Quota, Upstream};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::{Layer, ServiceExt};
use tower_leeway::monitor::{Histogram, prometheus};
use tower_leeway::{Body, LeewayLayer, Monitor, Profile};

/// Each series and its value, whatever the order of labels and the notation of numbers.
fn series(page: &str) -> BTreeMap<Vec<String>, String> {
    let number = |text: &str| format!("{:.6}", text.parse::<f64>().unwrap());
    let label = |part: &str| match part.strip_prefix("le=") {
        Some(bound) => number(bound.trim_matches('"')),
        None => part.to_owned(),
    };
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.filter_map(|line| line.split_once("} "));
    let entry = |(name, value): (&str, &str)| {
        let mut parts: Vec<_> = name.split(['{', ',']).map(label).collect();
        parts.sort();
        (parts, number(value))
    };
    samples.map(entry).collect()
}

#[tokio::test(start_paused = true)]
async fn the_facade_has_the_same_series_and_its_gauges_follow_an_idle_quota() {
    let bounds = Histogram::BOUNDS.split_last().unwrap().1;
    let recorder = PrometheusBuilder::new()
        .set_buckets(bounds)
        .unwrap()
        .build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);

    let monitor = Monitor::with_metrics("llm");
    let upstream = Upstream::openai()
        .quota(Quota::per_minute(6))
        .script([503, 400]);
    let client = LeewayLayer::new(Profile::Llm)
        .monitor(monitor.clone())
        .layer(upstream);
    for _ in 0..8 {
        let request = Request::post("http://a.test/v1/chat/completions");
        let request = request.body(Body::from(r#"{"model":"m","messages":[]}"#));
        client.clone().oneshot(request.unwrap()).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(90)).await;

    let page = recorder.handle().render();
    assert_eq!(series(&page), series(&prometheus([("llm", &monitor)])));
    assert!(page.contains(r#"leeway_calls_total{route="llm",provider="a.test"} 8"#));
    let remaining = page
        .lines()
        .find(|line| line.starts_with("leeway_quota_remaining"));
    assert!(remaining.unwrap().ends_with(" 6"));
}

//! The official Python SDKs, through the gateway. Each script fails if a reply is lost or wrong.

use std::time::Duration;

use leeway_testkit::{Provider, Quota, Received, Reply};
use tokio::process::Command;
use tokio::time::timeout;

use crate::harness::Gateway;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const LATENCY: Duration = Duration::from_millis(50);

async fn python(script: &str, base_url: &str) -> String {
    let mut command = Command::new(format!("{ROOT}/.venv/bin/python"));
    command.args([&format!("{ROOT}/tests/python/{script}"), base_url]);
    let run = command.env_clear().kill_on_drop(true).output();
    let output = timeout(Duration::from_secs(180), run)
        .await
        .unwrap()
        .expect("no .venv: run .ci/run");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A provider under a tight quota, whose first answers are a 429 and a 503, and its fallback.
fn troubled_pair(provider: fn() -> Provider) -> [Provider; 2] {
    let faults = [
        Reply::status(429).header("retry-after", 1),
        Reply::status(503),
    ];
    let tight = |key| {
        provider()
            .key(key)
            .quota(Quota::per_second(8))
            .latency(LATENCY)
    };
    [tight("first-key").script(faults), tight("second-key")]
}

/// Runs a script against `providers`, and gives its output and the gateway's figures.
async fn through_gateway(
    script: &str,
    preset: &str,
    providers: &[Provider; 2],
) -> (String, serde_json::Value) {
    let servers = providers.each_ref().map(Provider::serve);
    let [first, second] = servers.each_ref().map(|server| server.url());
    let settings = format!(
        "[[route]]
        run_budget.calls = 3
        provider = [
            {{ preset = '{preset}', url = '{first}', key_env = 'FIRST_KEY' }},
            {{ preset = '{preset}', url = '{second}', key_env = 'SECOND_KEY' }},
        ]"
    );
    let keys = [("FIRST_KEY", "first-key"), ("SECOND_KEY", "second-key")];
    let gateway = Gateway::with_file(&settings, &keys).await;
    let output = python(
        script,
        &gateway.url(if preset == "openai" { "/v1" } else { "" }),
    )
    .await;
    let status = gateway.fetch("/_leeway/status").await.json();
    (output, status["routes"]["/"]["total"].clone())
}

fn served(providers: &[Provider], wanted: impl Fn(&Received) -> bool) -> usize {
    let requests = providers.iter().flat_map(Provider::requests);
    requests
        .filter(|sent| sent.status.is_some_and(|status| status == 200) && wanted(sent))
        .count()
}

fn is_streamed(sent: &Received) -> bool {
    sent.json()["stream"] == true
}

#[tokio::test]
#[ignore = "needs the Python SDKs in .venv"]
async fn openai_completes_300_concurrent_calls_under_a_quota() {
    let provider = Provider::openai()
        .key("my-key")
        .quota(Quota::per_second(30))
        .latency(LATENCY);
    let server = provider.serve();
    let gateway = Gateway::start(&["--upstream", &server.url(), "--profile", "llm"], &[]).await;

    let output = python("openai_burst.py", &gateway.url("/v1")).await;

    assert_eq!(output.trim(), "300 of 300 calls completed");
    assert_eq!(provider.accepted(), 300);
    assert!(
        provider.rejected() <= 15,
        "{} rejections",
        provider.rejected()
    );
}

#[tokio::test]
#[ignore = "needs the Python SDKs in .venv"]
async fn agents_complete_their_runs_and_stop_at_the_budget() {
    let providers = troubled_pair(Provider::openai);
    let (output, figures) = through_gateway("openai_agents_swarm.py", "openai", &providers).await;

    assert!(output.contains("20 of 20 plain runs completed"), "{output}");
    assert!(
        output.contains("20 of 20 streamed runs completed"),
        "{output}"
    );
    assert_eq!(
        output.matches("the budget for this run is used up").count(),
        2,
        "{output}"
    );
    // Two turns in each of 40 runs, and three calls on each of two budgets.
    assert_eq!(
        (
            served(&providers, |_| true),
            served(&providers, is_streamed)
        ),
        (86, 43)
    );
    assert_eq!(providers[0].statuses()[..2], [429, 503]);
    assert!(providers.iter().all(|provider| provider.accepted() > 0));
    // An SDK that retried the refusals would have made more calls.
    assert_eq!(
        (
            &figures["calls"],
            &figures["failure_reasons"]["budget_spent"]
        ),
        (&88.into(), &2.into())
    );
}

#[tokio::test]
#[ignore = "needs the Python SDKs in .venv"]
async fn anthropic_completes_its_messages_and_stops_at_the_budget() {
    let providers = troubled_pair(Provider::anthropic);
    let (output, figures) = through_gateway("anthropic_messages.py", "anthropic", &providers).await;

    assert!(
        output.contains("20 of 20 plain messages completed"),
        "{output}"
    );
    assert!(
        output.contains("20 of 20 streamed messages completed"),
        "{output}"
    );
    assert_eq!(
        output.matches("the budget for this run is used up").count(),
        2,
        "{output}"
    );
    assert_eq!(
        (
            served(&providers, |_| true),
            served(&providers, is_streamed)
        ),
        (46, 23)
    );
    assert_eq!(providers[0].statuses()[..2], [429, 503]);
    assert!(providers.iter().all(|provider| provider.accepted() > 0));
    assert_eq!(
        (
            &figures["calls"],
            &figures["failure_reasons"]["budget_spent"]
        ),
        (&48.into(), &2.into())
    );
}

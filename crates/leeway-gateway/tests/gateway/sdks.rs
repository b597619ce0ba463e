//! The official Python SDKs, through the gateway. Each script fails if a reply is lost or wrong.

use std::time::Duration;

use leeway_testkit::{Quota, Reply, Upstream};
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

/// Runs a script that does 20 jobs of `turns` calls at once and then overspends a run, first plain
/// and then streamed. Both providers have a tight quota, and the first begins with a 429 and a 503.
async fn assert_weathers_trouble(
    script: &str,
    preset: &str,
    provider: fn() -> Upstream,
    turns: usize,
) {
    const BUDGET: usize = 3;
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
    let providers = [tight("first-key").script(faults), tight("second-key")];
    let servers = providers.each_ref().map(Upstream::serve);
    let [first, second] = servers.each_ref().map(|server| server.url());
    let settings = format!(
        "[[route]]
        run_budget.calls = {BUDGET}
        provider = [
            {{ preset = '{preset}', url = '{first}', key_env = 'FIRST_KEY' }},
            {{ preset = '{preset}', url = '{second}', key_env = 'SECOND_KEY' }},
        ]"
    );
    let keys = [("FIRST_KEY", "first-key"), ("SECOND_KEY", "second-key")];
    let gateway = Gateway::with_file(&settings, &keys).await;

    let output = python(script, &gateway.url("")).await;

    assert!(
        output.contains("20 of 20 plain") && output.contains("20 of 20 streamed"),
        "{output}"
    );
    assert_eq!(
        output.matches("the budget for this run is used up").count(),
        2,
        "{output}"
    );
    assert_eq!(providers[0].statuses()[..2], [429, 503]);
    assert!(providers.iter().all(|provider| provider.accepted() > 0));

    let each_way = 20 * turns + BUDGET;
    let (streamed, plain): (Vec<_>, Vec<_>) = (providers.iter().flat_map(Upstream::requests))
        .filter(|sent| sent.status.is_some_and(|status| status == 200))
        .partition(|sent| sent.json()["stream"] == true);
    assert_eq!((plain.len(), streamed.len()), (each_way, each_way));

    // An SDK that retried the refusals would have made more calls.
    let figures = &gateway.fetch("/_leeway/status").await.json()["routes"]["/"]["total"];
    assert_eq!(figures["failure_reasons"]["budget_spent"], 2);
    assert_eq!(figures["calls"], 2 * each_way + 2);
}

#[tokio::test]
#[ignore = "needs the Python SDKs in .venv"]
async fn openai_completes_300_concurrent_calls_under_a_quota() {
    let provider = Upstream::openai()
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
    assert_weathers_trouble("openai_agents_swarm.py", "openai", Upstream::openai, 2).await;
}

#[tokio::test]
#[ignore = "needs the Python SDKs in .venv"]
async fn anthropic_completes_its_messages_and_stops_at_the_budget() {
    assert_weathers_trouble("anthropic_messages.py", "anthropic", Upstream::anthropic, 1).await;
}

use std::time::UNIX_EPOCH;

use http::Response;
use leeway_testkit::{Charge, Dialect, Quota, Tokens, Unit, Upstream};
use serde_json::json;

use crate::{get, json_of, ms, post, secs, send, with_header};

/// 2001-09-09T01:46:40Z.
fn provider(dialect: Dialect) -> Upstream {
    Upstream::new(dialect).wall_clock(UNIX_EPOCH + secs(1_000_000_000))
}

fn assert_headers(response: &Response<String>, expected: &str) {
    for (name, value) in expected
        .lines()
        .filter_map(|line| line.trim().split_once(": "))
    {
        assert_eq!(response.headers().get(name).expect(name), value, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_dialect_reports_and_rejects_in_its_own_way() {
    let cases = [
        (
            Dialect::OpenAi,
            429,
            "x-ratelimit-reset-requests: 1m10s\nretry-after-ms: 23334\nretry-after: 24",
        ),
        (
            Dialect::Azure,
            429,
            "x-ratelimit-reset-requests: 70\nx-ratelimit-renewalperiod-requests: 70",
        ),
        (
            Dialect::Anthropic,
            429,
            "anthropic-ratelimit-requests-reset: 2001-09-09T01:47:50Z",
        ),
        (
            Dialect::Groq,
            429,
            "x-ratelimit-limit-requests: 3\nretry-after: 24",
        ),
        (
            Dialect::Mistral,
            429,
            "x-ratelimit-remaining-req-70-second: 0",
        ),
        (
            Dialect::GitHub,
            403,
            "x-ratelimit-used: 3\nx-ratelimit-reset: 1000000070",
        ),
        (
            Dialect::Serply,
            429,
            "x-ratelimit-requests-limit: 3\nx-ratelimit-requests-remaining: 0",
        ),
        (
            Dialect::Ietf,
            429,
            "ratelimit: \"p0\";r=0;t=70\nratelimit-policy: \"p0\";q=3;w=70",
        ),
    ];
    for (dialect, status, headers) in cases {
        let provider = provider(dialect).quota(Quota::bucket(3, secs(70)).starting_at(0));
        let response = send(&provider, get("/")).await;
        assert_eq!(
            (response.status().as_u16(), provider.rejected()),
            (status, 1)
        );
        assert_headers(&response, headers);
    }
}

#[tokio::test(start_paused = true)]
async fn brave_lists_its_windows_and_hidden_quotas_stay_out() {
    let quotas = [
        Quota::window(1, secs(1)),
        Quota::window(2000, secs(2_592_000)),
        Quota::per_second(9).hidden(),
    ];
    let response = send(&provider(Dialect::Brave).quotas(quotas), get("/")).await;
    assert_headers(
        &response,
        "x-ratelimit-policy: 1;w=1, 2000;w=2592000
         x-ratelimit-remaining: 0, 1999
         x-ratelimit-reset: 1, 2592000",
    );
}

#[tokio::test(start_paused = true)]
async fn gemini_gives_its_wait_only_in_the_body() {
    let provider = provider(Dialect::Gemini).quota(Quota::window(1, ms(39_500)).starting_at(0));
    let response = send(&provider, get("/")).await;
    assert!(!response.headers().contains_key("retry-after"));
    assert_eq!(
        json_of(&response)["error"]["details"][1]["retryDelay"],
        "39s"
    );
    assert!(response.body().contains("retry in 39.5s"));
}

#[tokio::test(start_paused = true)]
async fn anthropic_rounds_tokens_to_the_nearest_thousand() {
    let provider = provider(Dialect::Anthropic)
        .quota(Quota::per_minute(80_000).of(Unit::InputTokens))
        .tokens(|_| Tokens::new(1400, 0));
    let response = send(&provider, get("/")).await;
    assert_headers(
        &response,
        "anthropic-ratelimit-input-tokens-remaining: 79000",
    );
}

#[tokio::test(start_paused = true)]
async fn quota_headers_are_as_old_as_the_admission() {
    let provider = provider(Dialect::OpenAi)
        .quota(Quota::per_minute(10_000))
        .latency(secs(5))
        .network_delay(ms(10))
        .clock_behind(secs(40));
    let response = send(&provider, get("/")).await;
    assert_eq!(
        (provider.times(), provider.elapsed()),
        (vec![ms(10)], ms(5020))
    );
    assert_headers(
        &response,
        "x-ratelimit-remaining-requests: 9999
         x-ratelimit-reset-requests: 6ms
         date: Sun, 09 Sep 2001 01:46:05 GMT",
    );
}

#[tokio::test(start_paused = true)]
async fn tokens_are_charged_as_chosen() {
    let body =
        json!({"max_tokens": 300, "messages": [{"role": "user", "content": "x".repeat(400)}]});
    let cases = [
        (Charge::Usage, 880),
        (Charge::Input, 900),
        (Charge::InputPlusMaxTokens, 600),
        (Charge::LargerOfInputAndMaxTokens, 700),
    ];
    for (charge, left) in cases {
        let provider = Upstream::openai()
            .quota(Quota::per_minute(1000).of(Unit::Tokens))
            .charge(charge);
        let response = send(&provider, post("/v1/chat/completions", body.clone())).await;
        assert_headers(&response, &format!("x-ratelimit-remaining-tokens: {left}"));
        assert_eq!(json_of(&response)["usage"]["total_tokens"], 120);
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_request_is_named_as_such() {
    for (dialect, status) in [(Dialect::OpenAi, 429), (Dialect::Groq, 413)] {
        let provider = provider(dialect).quota(Quota::per_minute(10).of(Unit::Tokens));
        let response = send(&provider, get("/")).await;
        assert_eq!(response.status(), status);
        assert!(response.body().contains("Request too large"));
    }
}

#[tokio::test(start_paused = true)]
async fn quotas_can_be_kept_for_each_credential_and_model() {
    let provider = Upstream::openai()
        .quota(Quota::per_minute(1))
        .per_credential()
        .per_model();
    for (key, model) in [("1", "x"), ("1", "y"), ("2", "x"), ("1", "x")] {
        send(
            &provider,
            with_header(post("/", json!({"model": model})), "x-api-key", key),
        )
        .await;
    }
    assert_eq!(provider.statuses(), [200, 200, 200, 429]);
}

use super::Verdict::*;
use super::*;

fn check(expected: Verdict, cases: &[(&str, &str)]) {
    for (head, body) in cases {
        assert_eq!(read(head, body).verdict, expected, "{head} {body}");
    }
}

#[test]
#[rustfmt::skip]
fn spent_credit_is_recognised_under_any_status() {
    check(QuotaExhausted, &[
        ("429", r#"{"error":{"type":"insufficient_quota","code":null}}"#),
        ("429", r#"{"error":{"code":"project_spend_limit_exceeded"}}"#),
        ("429", r#"{"error":{"type":"insufficient_quota","message":"cut sho"#),
        ("401", r#"{"error":{"code":401,"type":"insufficient_quota"}}"#),
        ("429", r#"{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}"#),
        ("400", r#"{"error":{"message":"Your credit balance is too low to go on."}}"#),
        ("400", r#"{"error":{"message":"You have reached your specified workspace API usage limits."}}"#),
        ("429", r#"[{"error":{"details":[{"violations":[{"quotaId":"APerMinute"},{"quotaId":"BPerDayPerModel"}]}]}}]"#),
        ("429", r#"{"error":{"message":"Quota exceeded for metric: requests, limit: 0\nPlease retry in 4s."}}"#),
        ("429", r#"{"error":{"message":"Rate limit exceeded: free-models-per-day."}}"#),
        ("429", r#"{"code":"request_quota_exceeded","message":"Requests per day limit exceeded"}"#),
        ("400 | x-amzn-errortype: ServiceQuotaExceededException:http://example.com/", ""),
        ("429", r#"{"error":{"code":"QUOTA_LIMITED"}}"#),
        ("400", r#"{"statusCode":400,"message":"Not enough credits"}"#),
        ("429", r#"{"title":"UsageCapExceeded","type":"https://api.x.com/2/problems/usage-capped"}"#),
        ("429", r#"{"error":{"code":429,"message":"Your project has exceeded its monthly spending cap."}}"#),
        ("429", r#"{"error":{"code":429,"message":"Your prepayment credits are depleted."}}"#),
        ("403", r#"{"error":{"details":[{"reason":"BILLING_DISABLED"}]}}"#),
        ("429", r#"{"error":"Your team t has either used all available credits or reached its monthly spending limit."}"#),
        ("403", r#"{"error":"Your team t has either used all available credits or reached its monthly spending limit."}"#),
        ("403", r#"{"error":"Your newly created team doesn't have any credits or licenses yet."}"#),
        ("429", r#"{"error":{"code":"1113","message":"余额不足或无可用资源包,请充值。"}}"#),
        ("429", r#"{"error":{"code":"1308","message":"Usage limit reached for 5 hour."}}"#),
        ("429", r#"{"error":{"type":"exceeded_current_quota_error"}}"#),
        ("429", r#"{"error":{"message":"Your account a request reached organization TPD rate limit, current: 9, limit: 8"}}"#),
        ("403", r#"{"error":{"message":"You've reached your usage limit for this billing cycle."}}"#),
        ("429 | x-amzn-errortype: ThrottlingException", r#"{"message":"Too many tokens per day, please wait."}"#),
        ("400", r#"{"error":{"code":"Arrearage"}}"#),
        ("403", r#"{"error":{"code":"AllocationQuota.FreeTierOnly"}}"#),
        ("403", r#"{"error":{"code":403,"message":"Key limit exceeded (total limit)."}}"#),
        ("429", r#"{"error":{"type":"usage_limit_reached","resets_in_seconds":900}}"#),
        ("402", ""), ("432", ""), ("433", ""),
        ("200", r#"{"error":{"code":402,"message":"no credit"},"user_id":"u"}"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_rate_limit_is_not_made_final_by_its_wording() {
    check(RateLimited, &[
        ("429", "slow down"),
        ("429", r#"{"error":{"message":"You exceeded your current quota, check your plan and billing details. limit: 0.5"}}"#),
        ("429", r#"{"error":{"code":"429","message":"The request has too many tokens for the token rate limit."}}"#),
        ("429", r#"{"error":{"message":"Rate limit reached on tokens per day (TPD): Used 9. See /settings/billing"}}"#),
        ("429", r#"{"code":"token_quota_exceeded","message":"Tokens per hour limit exceeded"}"#),
        ("429", r#"{"error":{"code":"RATE_LIMITED","meta":{"quota_limit":9}}}"#),
        ("429", r#"{"error":{"metadata":{"raw":"{\"code\":\"insufficient_quota\"}"}}}"#),
        ("402", r#"{"error":{"metadata":{"limit_source":"openrouter_in_flight_budget"}}}"#),
        ("429", r#"{"error":{"code":"insufficient_quota","message":"See: https://help.example/error-code#token-limit"}}"#),
        ("429", r#"{"error":{"code":"1302","message":"Rate limit reached for requests"}}"#),
        ("429 | x-amzn-errortype: ThrottlingException", r#"{"message":"Too many tokens, please wait."}"#),
        ("403 | x-ratelimit-remaining: 0", ""),
        ("403 | retry-after: 30", ""),
        ("403", r#"{"errors":["Rate limit exceeded."]}"#),
        ("403 | x-ratelimit-remaining: 90", r#"{"message":"You have hit a secondary rate limit."}"#),
        ("400 | x-amzn-errortype: ThrottlingException", ""),
        ("503 | x-envoy-ratelimited: true", ""),
        ("503", "<body><center><h1>503</h1></center><hr><center>nginx/1.22.1</center></body>"),
        ("200 | grpc-status: 8", ""),
        ("200", r#"{"data":null,"errors":[{"type":"RATE_LIMITED"}]}"#),
        ("200", r#"{ "errors" : [{"extensions":{"code":"THROTTLED"}}], "extensions": {"cost":{}} }"#),
        ("200", r#"[{"error":{"code":429,"message":"busy"}}]"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn trouble_at_the_provider_is_transient() {
    check(Transient, &[
        ("500", ""), ("529", ""), ("498", ""), ("408", ""),
        ("504", "<html>rate limit exceeded</html>"),
        ("503", r#"{"error":{"code":"rate_limit_exceeded"}}"#),
        ("429", r#"{"type":"service_tier_capacity_exceeded"}"#),
        ("429", r#"{"error":{"code":"lock_timeout"}}"#),
        ("429", r#"{"error":{"type":"engine_overloaded_error"}}"#),
        ("429", r#"{"error":{"code":"1305","message":"The service may be temporarily overloaded"}}"#),
        ("424 | x-amzn-errortype: ModelErrorException", ""),
        ("400 | stripe-should-retry: true", ""),
        ("200 | grpc-status: 14", ""),
        ("200", r#"{"id":"g","choices":[{"finish_reason":null,"error":{"code":503}}]}"#),
        ("200", r#"{"type":"error","error":{"type":"overloaded_error"}}"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_request_at_fault_is_a_bad_request() {
    check(BadRequest, &[
        ("404", ""), ("409", ""), ("501", ""),
        ("429", r#"{"error":{"code":"rate_limit_exceeded","message":"Request too large for m: Limit 5, Requested 9."}}"#),
        ("413", r#"{"error":{"code":"rate_limit_exceeded"}}"#),
        ("403", r#"{"error":{"code":403,"metadata":{"flagged_input":"..."}}}"#),
        ("200 | grpc-status: 3", ""),
        ("200", r#"{"error":"no such city"}"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_error_that_quotes_the_request_is_not_steered_by_it() {
    check(BadRequest, &[
        ("400", r#"{"error":{"message":"Invalid value: 'Your credit balance is too low'"}}"#),
        ("400", r#"{"error":{"message":"Unknown model `incorrect api key`"}}"#),
        ("422", r#"{"detail":[{"msg":"bad","input":{"code":"insufficient_quota"}}]}"#),
        ("200", r#"{"error":"no match for 'rate limit'"}"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_success_may_mention_errors() {
    check(Success, &[
        ("101", ""), ("304", ""), ("302 | retry-after: 5", r#"{"error":"moved"}"#), ("200 | grpc-status: 0", ""),
        ("200", r#"{"error":null}"#),
        ("200", r#"{"error":"","errors":[]}"#),
        ("200", r#"{"error":{"code":0,"message":"ok"}}"#),
        ("200", r#"{"id":"j1","status":"failed","error":{"code":"rate_limit_exceeded"}}"#),
        ("200", r#"{"status":"failed","error":"out of memory"}"#),
        ("200", r#"{"object":"batch","errors":{"data":[{"code":"x"}]}}"#),
        ("200", r#"{"errors":[{"type":"RATE_LIMITED"}],"data":{"a":1}}"#),
        ("200", r#"{"errors":[{"type":"RATE_LIMITED"}"#),
        ("200", r#"{"choices":[{"message":{"content":"{\"error\":{\"code\":429}}"}}]}"#),
        ("200", r#"{"choices":[{"error":{"code":502}},{"message":{"content":"hi"}}]}"#),
        ("200", r#"[{"error":"row 1"},{"error":"row 2"}]"#),
        ("200", r#"A log line: {"error":{"code":500}}"#),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_bad_key_is_told_from_a_missing_permission() {
    for (head, body, bad_credential) in [
        ("401", "", true),
        ("400", r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#, true),
        ("400", r#"{"error":"Incorrect API key provided: xa***"}"#, true),
        ("422", r#"{"error":{"code":"SUBSCRIPTION_TOKEN_INVALID"}}"#, true),
        ("403", r#"{"message":"Unauthorized."}"#, true),
        ("403 | x-amzn-errortype: UnrecognizedClientException:http://example.com/", "", true),
        ("403 | x-ratelimit-remaining: 12", r#"{"message":"Must have admin rights"}"#, false),
        ("401", r#"{"error":{"message":"Missing scopes: model.request"}}"#, false),
    ] {
        let reading = read(head, body);
        assert_eq!((reading.verdict, reading.bad_credential), (Auth, bad_credential), "{head} {body}");
    }
}

#[test]
fn the_provider_can_forbid_a_retry() {
    assert!(read("500 | x-should-retry: false", "").forbids_retry);
    assert!(read("429 | stripe-should-retry: false", "").forbids_retry);
    assert!(!read("500 | x-should-retry: true", "").forbids_retry);
    assert!(!read("500", "").forbids_retry);
}

#[test]
#[rustfmt::skip]
fn refused_content_is_neither_a_bad_key_nor_an_outage() {
    check(BadRequest, &[
        ("403", r#"{"error":"Blocked.","tag":"PROHIBITED_CONTENT"}"#),
        ("403", r#"{"error":"Blocked.","tag":"CONTENT_FILTER_ERROR"}"#),
    ]);
    for code in ["bio_policy", "data_residency_mismatch", "empty_image_file", "image_file_too_large"] {
        let stream = format!("data: {{\"error\":{{\"code\":\"{code}\"}}}}\n\n");
        check(BadRequest, &[("200 | content-type: text/event-stream", &stream)]);
    }
}

//! The codes and wordings of providers' errors. The first rule that matches decides.

use super::Pattern::{self, *};
use super::Wait::{self, *};
use super::{Failure, Rule, Statuses};
use crate::inspect::reading::ErrorKind::{self, *};
use crate::inspect::reading::Verdict::{self, *};

const ANY: Statuses = |_| true;
const CLIENT: Statuses = |status| status < 500;
/// Statuses that find fault with the request itself.
const INVALID: Statuses = |status| matches!(status, 400 | 404 | 410 | 422);
/// Local servers also answer 500 to a request that they can never serve.
const INVALID_OR_500: Statuses = |status| INVALID(status) || status == 500;
const PAYMENT: Statuses = |status| status == 402;
const FORBIDDEN: Statuses = |status| status == 403;
const LIMITED: Statuses = |status| status == 429;
const REFUSED: Statuses = |status| matches!(status, 403 | 429);
const NO_ROOM: Statuses = |status| matches!(status, 429 | 503 | 529);

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = &[
    // A request that can never fit a limit on size or a whole quota: Groq, OpenAI.
    invalid(|status| status == 413, Test(|_| true), TooLarge),
    invalid(LIMITED, Test(exceeds_whole_quota), TooLarge),

    // OpenRouter: credit held by calls in flight comes back when they end.
    rule(CLIENT, Code(&["openrouter_in_flight_budget", "in_flight_budget_exhausted"]), RateLimited),
    // Alibaba words its limit on tokens a minute as OpenAI words spent credit, but for the link.
    rule(ANY, Test(is_alibaba_throttle), RateLimited),

    // One request that cannot be paid for: OpenRouter, Stripe, the x402 protocol.
    invalid(PAYMENT, Says(&["fewer max_tokens", "prompt tokens limit exceeded"]), PaymentDeclined),
    invalid(PAYMENT, Code(&["card_error", "card_declined", "x402"]), PaymentDeclined),
    invalid(PAYMENT, Header("stripe-version"), PaymentDeclined),

    // Spent credit or allowance: OpenAI, Perplexity.
    spent(ANY, Code(&["insufficient_quota", "credit_balance_exhausted", "billing_hard_limit_reached"])),
    spent(ANY, Code(&["organization_usage_limit_exceeded", "organization_spend_limit_exceeded"])),
    spent(ANY, Code(&["project_spend_limit_exceeded", "billing_not_active"])),
    // Codex.
    spent(CLIENT, Code(&["usage_limit_reached", "usage_not_included"])).wait(UntilPlanResets),
    // Anthropic.
    spent(ANY, Code(&["enforced_spend_limit_reached", "billing_error"])),
    spent(CLIENT, Says(&["credit balance is too low", "reached your specified api usage limits"])),
    spent(CLIENT, Says(&["specified workspace api usage limits"])),
    // Gemini.
    spent(LIMITED, Test(has_no_allowance)),
    spent(LIMITED, CodeWith("PerDay")).wait(PacificMidnight),
    spent(REFUSED, Says(&["exceeded its *spending cap", "prepayment credits are depleted"])),
    spent(FORBIDDEN, Code(&["BILLING_DISABLED"])),
    // OpenRouter.
    spent(LIMITED, Code(&["openrouter_free_tier_daily"])).wait(UtcMidnight),
    spent(LIMITED, Says(&["free-models-per-day"])).wait(UtcMidnight),
    spent(FORBIDDEN, Says(&["key limit exceeded"])),
    // xAI.
    spent(REFUSED, Says(&["used all available credits", "doesn't have any credits"])),
    // Z.ai: no balance, a day's calls, a window of hours, an expired plan, a week's or month's usage.
    spent(LIMITED, Code(&["1113", "1304", "1308", "1309", "1310"])),
    // Moonshot.
    spent(CLIENT, Code(&["exceeded_current_quota_error"])),
    spent(REFUSED, Says(&["insufficient balance", "organization tpd rate limit", "reached your usage limit for this"])),
    // Alibaba.
    spent(CLIENT, Code(&["Arrearage", "AllocationQuota.FreeTierOnly"])),
    // Cerebras, Bedrock. Groq's daily limits refill steadily and are worded otherwise.
    spent(LIMITED, Says(&["per day limit exceeded", "too many tokens per day"])),
    // Groq, Brave, Bedrock, Exa, Serper, X.
    spent(CLIENT, Code(&["blocked_api_access", "QUOTA_LIMITED", "ServiceQuotaExceededException"])),
    spent(CLIENT, Code(&["NO_MORE_CREDITS", "API_KEY_BUDGET_EXCEEDED"])),
    spent(CLIENT, Says(&["not enough credits"])),
    spent(CLIENT, CodeWith("usage-capped")),

    // Bad keys: OpenAI, Perplexity, Gemini, Brave, xAI, Serper, Bedrock.
    bad_key(CLIENT, Code(&["invalid_api_key", "API_KEY_INVALID", "SUBSCRIPTION_TOKEN_INVALID"])),
    bad_key(CLIENT, Says(&["incorrect api key", "api key not valid", "api key expired"])),
    bad_key(FORBIDDEN, Test(|failure| failure.error_body.messages.iter().any(|text| text == "unauthorized."))),
    bad_key(CLIENT, Code(&["UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException"])),
    // OpenAI answers 401 to a good key that lacks a scope.
    rule(|status| status == 401, Says(&["insufficient permissions", "missing scopes"]), Auth),

    // Refused content: OpenAI, Azure, Moonshot, Alibaba, OpenRouter, Exa.
    invalid(CLIENT, Code(&["content_filter", "content_policy_violation", "image_content_policy_violation"]), ContentRefused),
    invalid(CLIENT, Code(&["moderation_blocked", "bio_policy", "data_inspection_failed", "DataInspectionFailed"]), ContentRefused),
    invalid(FORBIDDEN, Code(&["flagged_input", "PROHIBITED_CONTENT", "CONTENT_FILTER_ERROR"]), ContentRefused),
    // OpenRouter, xAI; then OpenAI, Anthropic, DeepSeek, Z.ai.
    invalid(FORBIDDEN, Says(&["requires moderation", "was flagged", "violates usage guidelines"]), ContentRefused),
    invalid(INVALID, Mentions(&["violating our usage polic", "blocked by content filtering"]), ContentRefused),
    invalid(INVALID, Mentions(&["content exists risk", "unsafe or sensitive content"]), ContentRefused),

    // Too small a context: OpenAI, llama.cpp.
    invalid(CLIENT, Code(&["context_length_exceeded", "exceed_context_size_error", "request_too_large"]), TooLarge),
    // OpenAI, vLLM, OpenRouter, Mistral, DeepSeek, xAI, Groq.
    invalid(INVALID, Mentions(&["maximum context length", "maximum model length", "maximum prompt length"]), TooLarge),
    invalid(INVALID, Mentions(&["exceeds the context window", "reduce the length of the messages"]), TooLarge),
    // Anthropic, Bedrock, Gemini, Moonshot, Z.ai, Alibaba.
    invalid(INVALID, Mentions(&["prompt is too long", "exceed context limit", "input is too long"]), TooLarge),
    invalid(INVALID, Mentions(&["input token count*exceeds the maximum", "exceeded model token limit"]), TooLarge),
    invalid(INVALID, Mentions(&["prompt exceeds max length", "range of input length should be"]), TooLarge),
    // llama.cpp, Ollama, LM Studio, SGLang.
    invalid(INVALID_OR_500, Mentions(&["exceeds the available context size", "exceeds the context length"]), TooLarge),
    invalid(INVALID_OR_500, Mentions(&["greater than the context length", "longer than the model's context"]), TooLarge),

    // An unsupported field or endpoint: OpenAI, Azure, Mistral, llama.cpp.
    invalid(INVALID, Code(&["unsupported_parameter", "unsupported_value", "unknown_parameter", "unknown_url"]), Unsupported),
    invalid(INVALID, Code(&["OperationNotSupported", "extra_forbidden", "not_supported_error"]), Unsupported),
    // OpenAI, Anthropic, Gemini, Groq, OpenRouter.
    invalid(INVALID, Mentions(&["unrecognized request argument", "invalid url (", "extra inputs are not permitted"]), Unsupported),
    invalid(INVALID, Mentions(&["cannot find field", "property * is unsupported", "no endpoints found that support"]), Unsupported),

    // A missing or retired model: OpenAI, Groq, Azure, Mistral, Together.
    invalid(INVALID, Code(&["model_not_found", "model_decommissioned", "DeploymentNotFound"]), ModelNotFound),
    invalid(INVALID, Code(&["invalid_model", "model_not_available"]), ModelNotFound),
    invalid(INVALID, Test(names_missing_model), ModelNotFound),
    // Ollama, vLLM, xAI, Z.ai, DeepSeek, Gemini, Moonshot, OpenRouter, Bedrock. Two spaces remain
    // where a quoted name has been removed.
    invalid(INVALID, Mentions(&["model  not found", "model not found", "model  does not exist", "model does not exist"]), ModelNotFound),
    invalid(|status| status == 404, Mentions(&["the model * does not exist", "publisher model * not found"]), ModelNotFound),
    invalid(INVALID, Mentions(&["model not exist", "unknown model", "not found the model", "models/* is not found"]), ModelNotFound),
    invalid(INVALID, Mentions(&["model * no longer available", "is not a valid model id", "no endpoints found for"]), ModelNotFound),
    invalid(INVALID, Mentions(&["model identifier is invalid", "model version has reached the end of its life"]), ModelNotFound),

    // Looser wordings of what is unsupported come last, as Gemini's for a missing model has one.
    invalid(INVALID, Mentions(&["does not support", "doesn't support", "not supported"]), Unsupported),
    // Serper's free plan.
    invalid(INVALID, Mentions(&["query pattern not allowed"]), Unsupported),
    // llama.cpp and vLLM, started without what the request needs.
    invalid(INVALID_OR_500, Mentions(&["requires --", "input is not supported"]), Unsupported),

    // Overloaded or failing under a 4xx: Mistral, Stripe, Moonshot, ElevenLabs, Z.ai, Bedrock.
    rule(CLIENT, Code(&["service_tier_capacity_exceeded", "3505", "lock_timeout"]), Transient),
    rule(LIMITED, Code(&["engine_overloaded_error", "system_busy"]), Transient),
    rule(LIMITED, Says(&["temporarily overloaded", "experiencing high traffic"]), Transient),
    rule(CLIENT, Code(&["ModelErrorException", "ModelStreamErrorException"]), Transient),

    // Too many calls at once: ElevenLabs, Stripe, Anthropic, Z.ai, Moonshot and others.
    concurrency(Code(&["too_many_concurrent_requests", "concurrency_limit_exceeded"])),
    concurrency(HeaderWith("stripe-rate-limited-reason", &["concurrency"])),
    concurrency(Says(&["concurrent connections", "concurrent request", "concurrency limit"])),
    concurrency(Says(&["high concurrency", "organization concurrency"])),

    // A model that is loading: llama.cpp, Ollama, Hugging Face, Bedrock.
    no_room(Says(&["loading model", "is currently loading"]), ModelLoading),
    no_room(Code(&["ModelNotReadyException"]), ModelLoading),

    // A full server: Ollama, vLLM, SGLang, llama.cpp, llm-d, Envoy.
    no_room(Says(&["server busy", "engine is currently busy", "queue is full", "no slot available"]), ServerBusy),
    no_room(HeaderWith("x-llm-d-request-dropped-reason", &["saturated", "ttl-expired", "evicted"]), ServerBusy),
    no_room(Header("x-envoy-overloaded"), ServerBusy),
    // Text Generation Inference.
    Rule { statuses: LIMITED, ..no_room(Code(&["overloaded"]), ServerBusy) },

    // Rate limits: GitHub, Shopify, Envoy, nginx, AWS, Google.
    rule(REFUSED, Says(&["secondary rate limit", "abuse detection"]), RateLimited).wait(Minute),
    rule(LIMITED, Code(&["THROTTLED"]), RateLimited).wait(UntilAffordable),
    rule(ANY, Header("x-envoy-ratelimited"), RateLimited),
    rule(|status| status == 503, Test(is_nginxs_own_page), RateLimited),
    rule(CLIENT, Code(&["ThrottlingException", "rateLimitExceeded", "userRateLimitExceeded"]), RateLimited),
    rule(FORBIDDEN, Says(&["rate limit exceeded", "rate limit already exceeded"]), RateLimited),
    rule(FORBIDDEN, Test(|failure| failure.quota_is_spent), RateLimited),
    rule(FORBIDDEN, Header("retry-after"), RateLimited),
];

const fn rule(statuses: Statuses, pattern: Pattern, verdict: Verdict) -> Rule {
    Rule {
        statuses,
        pattern,
        verdict: Some(verdict),
        error_kind: None,
        bad_credential: false,
        wait: Unstated,
    }
}

const fn spent(statuses: Statuses, pattern: Pattern) -> Rule {
    rule(statuses, pattern, QuotaExhausted)
}

const fn bad_key(statuses: Statuses, pattern: Pattern) -> Rule {
    Rule {
        bad_credential: true,
        ..rule(statuses, pattern, Auth)
    }
}

const fn invalid(statuses: Statuses, pattern: Pattern, kind: ErrorKind) -> Rule {
    Rule {
        error_kind: Some(kind),
        ..rule(statuses, pattern, BadRequest)
    }
}

const fn concurrency(pattern: Pattern) -> Rule {
    Rule {
        verdict: Some(RateLimited),
        ..no_room(pattern, ConcurrencyLimit)
    }
}

const fn no_room(pattern: Pattern, kind: ErrorKind) -> Rule {
    Rule {
        verdict: None,
        ..invalid(NO_ROOM, pattern, kind)
    }
}

impl Rule {
    const fn wait(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }
}

/// OpenAI gives the amount already used only when waiting would help.
fn exceeds_whole_quota(failure: &Failure<'_>) -> bool {
    failure.says(|text| text.starts_with("request too large") && !text.contains(", used "))
}

/// Gemini states a quota of 0 for a model that the plan does not include.
fn has_no_allowance(failure: &Failure<'_>) -> bool {
    let is_zero = |rest: &str| {
        let rest = rest.strip_prefix('.').unwrap_or(rest);
        !rest.starts_with(|next: char| next.is_ascii_digit())
    };
    failure.says(|text| text.contains("quota") && text.split("limit: 0").skip(1).any(is_zero))
}

/// Anthropic's whole message is `model: ` and the name.
fn names_missing_model(failure: &Failure<'_>) -> bool {
    failure.error_body.has_code("not_found_error") && failure.says(|text| text == "model")
}

/// A 503 is how `limit_req` and `limit_conn` reject by default. For a failing upstream nginx makes a
/// 502 or 504, and it passes on an upstream's own 503 with that one's body.
fn is_nginxs_own_page(failure: &Failure<'_>) -> bool {
    memchr::memmem::find(failure.body, b"<hr><center>nginx").is_some()
}

fn is_alibaba_throttle(failure: &Failure<'_>) -> bool {
    let has_link = |message: &String| message.contains("error-code#token-limit");
    (failure.status == 429 || failure.error_body.has_code("insufficient_quota"))
        && failure.unquoted.iter().any(has_link)
}

//! The replies with which each provider says no.

use std::time::Duration;

use serde_json::json;

use super::{Dialect, go_duration, millis_up, seconds_up};
use crate::limiter::Rejection;
use crate::quota::Unit;
use crate::reply::Reply;

const DAY: Duration = Duration::from_secs(86_400);
/// OpenAI says this when the money has run out, and Gemini for any limit.
const CHECK_BILLING: &str =
    "You exceeded your current quota, please check your plan and billing details.";

impl Dialect {
    /// The reply that this provider gives when the account has no credit or allowance left.
    ///
    /// Where that reply is not publicly known, it is a bare 402.
    pub fn out_of_credit(self) -> Reply {
        match self {
            Self::OpenAi | Self::Azure => openai(
                429,
                "insufficient_quota",
                "insufficient_quota",
                CHECK_BILLING,
            ),
            Self::Anthropic => anthropic(
                400,
                "invalid_request_error",
                "Your credit balance is too low to access the Anthropic API.",
            ),
            Self::Gemini => gemini("RequestsPerDay", 50, Duration::from_secs(30)),
            Self::Brave => brave(
                429,
                "QUOTA_LIMITED",
                "Request quota limit exceeded for plan.",
            ),
            Self::Tavily => tavily(432, "This request exceeds your plan's set usage limit."),
            _ => Reply::status(402),
        }
    }

    /// The reply that this provider gives to a wrong or missing key.
    pub fn bad_key(self) -> Reply {
        match self {
            Self::OpenAi | Self::Azure | Self::Groq => openai(
                401,
                "invalid_request_error",
                "invalid_api_key",
                "Incorrect API key provided.",
            ),
            Self::Anthropic => anthropic(401, "authentication_error", "invalid x-api-key"),
            Self::Gemini => Reply::status(400).json(json!({"error": {
                "code": 400,
                "message": "API key not valid. Please pass a valid API key.",
                "status": "INVALID_ARGUMENT",
                "details": [{
                    "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                    "reason": "API_KEY_INVALID",
                }],
            }})),
            Self::Brave => brave(
                422,
                "SUBSCRIPTION_TOKEN_INVALID",
                "The provided subscription token is invalid.",
            ),
            Self::Tavily => tavily(401, "Unauthorized: missing or invalid API key."),
            _ => Reply::status(401).json(json!({"message": "Unauthorized"})),
        }
    }

    pub(crate) fn reject(self, rejection: &Rejection) -> Reply {
        let Rejection {
            level,
            stated_wait: wait,
            ..
        } = *rejection;
        let counted = if level.unit == Unit::Requests {
            "requests"
        } else {
            "tokens"
        };
        let seconds = seconds_up(wait);
        let too_large = rejection.is_too_large();
        let limited = |status| {
            openai(
                status,
                counted,
                "rate_limit_exceeded",
                &prose(rejection, counted),
            )
        };
        match self {
            Self::OpenAi if too_large => limited(429),
            Self::OpenAi => limited(429)
                .header("retry-after", seconds)
                .header("retry-after-ms", millis_up(wait).as_millis()),
            Self::Groq if too_large => limited(413),
            Self::Groq => limited(429).header("retry-after", seconds),
            Self::Azure => {
                let message = format!(
                    "Your requests have exceeded the rate limit of your pricing tier. \
                     Please retry after {seconds} seconds."
                );
                Reply::status(429)
                    .header("retry-after", seconds)
                    .json(json!({"error": {"code": "RateLimitReached", "message": message}}))
            }
            Self::Anthropic => {
                let message = format!(
                    "This request would exceed the rate limit for your organization of {} {counted}.",
                    level.limit
                );
                anthropic(429, "rate_limit_error", &message)
                    .header("retry-after", seconds)
                    .header("x-should-retry", true)
            }
            Self::Gemini => {
                let unit = if level.unit == Unit::Requests {
                    "Requests"
                } else {
                    "InputTokens"
                };
                let period = if level.period >= DAY { "Day" } else { "Minute" };
                gemini(&format!("{unit}Per{period}"), level.limit, wait)
            }
            Self::Mistral => Reply::status(429).json(json!({
                "object": "error",
                "message": "Rate limit exceeded",
                "type": "rate_limited",
                "param": null,
                "code": "1300",
            })),
            Self::GitHub if level.hidden => Reply::status(403)
                .header("retry-after", seconds)
                .json(json!({"message": "You have exceeded a secondary rate limit."})),
            Self::GitHub => Reply::status(403)
                .json(json!({"message": "API rate limit exceeded for user ID 1."})),
            Self::Brave if level.period >= DAY => self.out_of_credit(),
            Self::Brave => brave(429, "RATE_LIMITED", "Request rate limit exceeded for plan."),
            Self::Serply => Reply::status(429).json(
                json!({"error": {"code": "too_many_requests", "message": "Too many requests"}}),
            ),
            Self::Tavily => tavily(
                429,
                "Your request has been blocked due to excessive requests.",
            ),
            Self::Ietf => Reply::status(429).header("retry-after", seconds),
            Self::Silent => Reply::status(429),
        }
    }
}

fn prose(rejection: &Rejection, counted: &str) -> String {
    let Rejection {
        level, requested, ..
    } = rejection;
    let per = if level.period >= DAY { "day" } else { "min" };
    let quota = format!("on {counted} per {per}: Limit {}", level.limit);
    if rejection.is_too_large() {
        return format!("Request too large for this model {quota}, Requested {requested}.");
    }
    format!(
        "Rate limit reached for this model {quota}, Used {}, Requested {requested}. \
         Please try again in {}.",
        level.limit - level.remaining,
        go_duration(millis_up(rejection.stated_wait)),
    )
}

fn openai(status: u16, kind: &str, code: &str, message: &str) -> Reply {
    let error = json!({"message": message, "type": kind, "param": null, "code": code});
    Reply::status(status).json(json!({"error": error}))
}

fn anthropic(status: u16, kind: &str, message: &str) -> Reply {
    Reply::status(status)
        .json(json!({"type": "error", "error": {"type": kind, "message": message}}))
}

fn gemini(quota: &str, limit: u64, wait: Duration) -> Reply {
    let message = format!(
        "{CHECK_BILLING}\n* Quota exceeded for metric: generate_content, limit: {limit}\n\
         Please retry in {}s.",
        wait.as_secs_f64()
    );
    Reply::status(429).json(json!({"error": {
        "code": 429,
        "message": message,
        "status": "RESOURCE_EXHAUSTED",
        "details": [
            {
                "@type": "type.googleapis.com/google.rpc.QuotaFailure",
                "violations": [{
                    "quotaId": format!("Generate{quota}PerProjectPerModel"),
                    "quotaValue": limit.to_string(),
                }],
            },
            {
                "@type": "type.googleapis.com/google.rpc.RetryInfo",
                "retryDelay": format!("{}s", wait.as_secs()),
            },
        ],
    }}))
}

fn brave(status: u16, code: &str, detail: &str) -> Reply {
    let mut error = json!({"status": status, "code": code, "detail": detail});
    if status == 429 {
        // Both kinds of 429 mention the monthly quota, which misleads a search for that word.
        error["meta"] = json!({"plan": "Free", "quota_limit": 2000});
    }
    Reply::status(status).json(json!({"type": "ErrorResponse", "error": error}))
}

fn tavily(status: u16, text: &str) -> Reply {
    Reply::status(status).json(json!({"detail": {"error": text}}))
}

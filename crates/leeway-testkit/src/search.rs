//! Search APIs that are as strict about a request's shape as the real ones.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use http::Method;
use serde_json::{Value, json};

use crate::received::form_field;
use crate::{Dialect, Received, Reply};

/// A search API, for [`Upstream::search`](crate::Upstream::search).
///
/// It returns as many results as were asked for. Each has the decoded query as its title, a URL
/// such as `https://brave.example/1`, and a snippet that names the engine and the query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// `GET /v1/search/q=…&num=…` with `X-Api-Key`. A query after `?` finds nothing.
    Serply,
    /// `POST /search` of `q` and `num`, with `X-API-KEY`.
    Serper,
    /// `GET /res/v1/web/search?q=…&count=…` with `X-Subscription-Token`.
    Brave,
    /// `POST /search` of `query` and `max_results`, with a bearer token.
    Tavily,
    /// `POST /search` of `query` and `numResults`, with `x-api-key` or a bearer token. Snippets
    /// come only if `contents` asks for `text` or `highlights`.
    Exa,
    /// `POST /search` of `query` and `max_results`, with a bearer token.
    Perplexity,
}

/// Where an engine takes its query and count.
struct Form {
    method: Method,
    path: &'static str,
    query: &'static str,
    count: &'static str,
    counts: RangeInclusive<u64>,
    default_count: u64,
}

impl Engine {
    /// Every engine.
    pub const ALL: [Self; 6] = [
        Self::Serply,
        Self::Serper,
        Self::Brave,
        Self::Tavily,
        Self::Exa,
        Self::Perplexity,
    ];

    /// The engine's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Serply => "serply",
            Self::Serper => "serper",
            Self::Brave => "brave",
            Self::Tavily => "tavily",
            Self::Exa => "exa",
            Self::Perplexity => "perplexity",
        }
    }

    /// The reply that this engine gives when the account has no credit or allowance left.
    pub fn out_of_credit(self) -> Reply {
        match self {
            Self::Serper => self.error(400, "", "Not enough credits"),
            Self::Exa => self.error(
                402,
                "NO_MORE_CREDITS",
                "You have exceeded your credits limit.",
            ),
            Self::Perplexity => self.error(
                401,
                "insufficient_quota",
                "You exceeded your current quota.",
            ),
            Self::Serply | Self::Brave | Self::Tavily => self.dialect().out_of_credit(),
        }
    }

    /// The reply that this engine gives to a wrong or missing key.
    pub fn bad_key(self) -> Reply {
        match self {
            Self::Serper => self.error(403, "", "Unauthorized."),
            Self::Exa => self.error(401, "INVALID_API_KEY", "Invalid API key"),
            Self::Perplexity => self.error(401, "invalid_api_key", "Invalid API key provided."),
            Self::Serply | Self::Brave | Self::Tavily => self.dialect().bad_key(),
        }
    }

    pub(crate) fn dialect(self) -> Dialect {
        match self {
            Self::Serply => Dialect::Serply,
            Self::Brave => Dialect::Brave,
            Self::Tavily => Dialect::Tavily,
            Self::Serper | Self::Exa | Self::Perplexity => Dialect::Silent,
        }
    }

    /// The results, or the error for a request that the engine would not take.
    pub(crate) fn answer(self, request: &Received, key: Option<&str>) -> Result<Reply, Box<Reply>> {
        let form = self.form();
        let in_path = (request.uri.path().strip_prefix(form.path))
            .filter(|rest| rest.is_empty() || (self == Self::Serply && is_one_segment(rest)))
            .ok_or_else(|| self.error(404, "NOT_FOUND", "Not found"))?;
        if request.method != form.method {
            return Err(self
                .error(405, "METHOD_NOT_ALLOWED", "Method not allowed")
                .into());
        }
        if self.key_in(request) != key {
            return Err(self.bad_key().into());
        }
        let fields = match self {
            Self::Serply if request.query("q").is_some() => {
                return Ok(self.results("", 0, &Value::Null));
            }
            Self::Serply => form_as_json(in_path.trim_start_matches('/'), &form),
            Self::Brave => form_as_json(request.uri.query().unwrap_or_default(), &form),
            _ if request
                .header("content-type")
                .is_some_and(|t| t.starts_with("application/json")) =>
            {
                request.json()
            }
            _ => return Err(self.invalid("the body must be application/json").into()),
        };
        let query = (fields[form.query].as_str())
            .filter(|query| !query.trim().is_empty())
            .ok_or_else(|| self.invalid(&format!("{} is required", form.query)))?;
        if self == Self::Brave
            && (query.chars().count() > 400 || query.split_whitespace().count() > 50)
        {
            return Err(self
                .invalid("q is limited to 400 characters and 50 words")
                .into());
        }
        let count = match &fields[form.count] {
            Value::Null => form.default_count,
            count => (count.as_u64())
                .filter(|count| form.counts.contains(count))
                .ok_or_else(|| {
                    self.invalid(&format!("{} must be in {:?}", form.count, form.counts))
                })?,
        };
        Ok(self.results(query, count, &fields["contents"]))
    }

    fn form(self) -> Form {
        let (method, path, query, count, counts, default_count) = match self {
            Self::Serply => (Method::GET, "/v1/search", "q", "num", 1..=100, 10),
            Self::Serper => (Method::POST, "/search", "q", "num", 1..=100, 10),
            Self::Brave => (Method::GET, "/res/v1/web/search", "q", "count", 1..=20, 20),
            Self::Tavily => (Method::POST, "/search", "query", "max_results", 0..=20, 5),
            Self::Exa => (Method::POST, "/search", "query", "numResults", 1..=100, 10),
            Self::Perplexity => (Method::POST, "/search", "query", "max_results", 1..=20, 10),
        };
        Form {
            method,
            path,
            query,
            count,
            counts,
            default_count,
        }
    }

    fn key_in(self, request: &Received) -> Option<&str> {
        match self {
            Self::Serply | Self::Serper => request.header("x-api-key"),
            Self::Brave => request.header("x-subscription-token"),
            Self::Tavily | Self::Perplexity => request.bearer(),
            Self::Exa => request.header("x-api-key").or(request.bearer()),
        }
    }

    fn results(self, query: &str, count: u64, contents: &Value) -> Reply {
        let wanted = |part| !matches!(contents[part], Value::Null | Value::Bool(false));
        let result = |rank| {
            let url = format!("https://{}.example/{rank}", self.name());
            let snippet = format!("{} result {rank} for {query}", self.name());
            match self {
                Self::Serply => json!({"title": query, "link": url, "description": snippet}),
                Self::Serper => {
                    json!({"title": query, "link": url, "snippet": snippet, "position": rank})
                }
                Self::Brave => json!({"title": query, "url": url, "description": snippet}),
                Self::Tavily => {
                    json!({"title": query, "url": url, "content": snippet, "score": 0.5})
                }
                Self::Perplexity => json!({"title": query, "url": url, "snippet": snippet}),
                Self::Exa => {
                    let mut result = json!({"id": url, "title": query, "url": url});
                    if wanted("text") {
                        result["text"] = json!(snippet);
                    }
                    if wanted("highlights") {
                        result["highlights"] = json!([snippet]);
                    }
                    result
                }
            }
        };
        let results: Value = (1..=count).map(result).collect();
        Reply::ok().json(match self {
            Self::Serply => json!({"results": results}),
            Self::Serper => {
                json!({"searchParameters": {"q": query}, "organic": results, "credits": 1})
            }
            Self::Brave => json!({
                "type": "search",
                "query": {"original": query},
                "web": {"type": "search", "results": results},
            }),
            Self::Tavily => json!({"query": query, "results": results, "response_time": 0.1}),
            Self::Exa => json!({"requestId": "search", "results": results}),
            Self::Perplexity => json!({"id": "search", "results": results}),
        })
    }

    fn invalid(self, message: &str) -> Reply {
        match self {
            Self::Serply | Self::Brave => self.error(422, "VALIDATION", message),
            Self::Exa => self.error(400, "INVALID_REQUEST_BODY", message),
            Self::Serper | Self::Tavily | Self::Perplexity => {
                self.error(400, "invalid_request", message)
            }
        }
    }

    fn error(self, status: u16, code: &str, message: &str) -> Reply {
        Reply::status(status).json(match self {
            Self::Serply => json!({"detail": [{"msg": message, "type": "value_error"}]}),
            Self::Serper => json!({"message": message, "statusCode": status}),
            Self::Brave => json!({
                "type": "ErrorResponse",
                "error": {"status": status, "code": code, "detail": message},
            }),
            Self::Tavily => json!({"detail": {"error": message}}),
            Self::Exa => json!({"error": message, "tag": code}),
            Self::Perplexity => {
                json!({"error": {"message": message, "type": code, "code": status}})
            }
        })
    }
}

fn is_one_segment(path: &str) -> bool {
    path.strip_prefix('/')
        .is_some_and(|segment| !segment.contains('/'))
}

/// The query and count of a form-encoded request, as a JSON request would give them.
fn form_as_json(encoded: &str, form: &Form) -> Value {
    let number = |text: Cow<'_, str>| {
        text.parse::<u64>()
            .map_or_else(|_| json!(text), Value::from)
    };
    json!({
        form.query: form_field(encoded, form.query),
        form.count: form_field(encoded, form.count).map(number),
    })
}

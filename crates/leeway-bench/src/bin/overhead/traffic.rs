//! The requests, and the in-memory provider that answers them.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use tower::Service;

pub(crate) type Call = Request<Full<Bytes>>;
pub(crate) type Reply = Response<Full<Bytes>>;

const PROSE: &str = "Agents send at loop speed, meet limits together, and retry together. ";

fn prose(bytes: usize) -> String {
    PROSE.chars().cycle().take(bytes).collect()
}

/// Makes POSTs of one size.
#[derive(Clone)]
pub(crate) struct Caller {
    uri: Uri,
    body: Bytes,
    /// Whether each request differs from all others.
    unique: bool,
}

impl Caller {
    pub(crate) fn new(bytes: usize) -> Self {
        let text = prose(bytes - 80);
        let body = format!(
            r#"{{"model":"large","max_tokens":200,"messages":[{{"role":"user","content":"{text}"}}]}}"#
        );
        Self {
            uri: Uri::from_static("https://a.example.com/v1/chat/completions"),
            body: body.into(),
            unique: false,
        }
    }

    /// The same bytes to a path that is not a language model's.
    pub(crate) fn plain(self) -> Self {
        let uri = Uri::from_static("https://a.example.com/v1/search");
        Self { uri, ..self }
    }

    pub(crate) fn unique(self) -> Self {
        Self {
            unique: true,
            ..self
        }
    }

    /// A copy that shares no reference count with this one, as another thread's requests would not.
    pub(crate) fn apart(&self) -> Self {
        Self {
            body: Bytes::copy_from_slice(&self.body),
            ..self.clone()
        }
    }

    pub(crate) fn request(&self) -> Call {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut request = Request::new(Full::new(self.body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        let headers = request.headers_mut();
        headers.insert(
            AUTHORIZATION,
            HeaderValue::from_static("Bearer 0123456789abcdef0123456789abcdef"),
        );
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.unique {
            headers.insert(
                HeaderName::from_static("x-page"),
                NEXT.fetch_add(1, Ordering::Relaxed).into(),
            );
        }
        request
    }
}

/// Answers at once, always with the same reply.
#[derive(Clone, Copy)]
pub(crate) struct Upstream {
    headers: &'static HeaderMap,
    body: &'static [u8],
    fails: fn(&Call) -> bool,
}

impl Upstream {
    fn new(content_type: &'static str, body: String) -> Self {
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        Self {
            headers: Box::leak(Box::new(headers)),
            body: body.leak().as_bytes(),
            fails: |_| false,
        }
    }

    /// A chat completion of 1 KB.
    pub(crate) fn json() -> Self {
        let text = prose(880);
        let body = format!(
            r#"{{"choices":[{{"message":{{"role":"assistant","content":"{text}"}}}}],"usage":{{"prompt_tokens":250,"completion_tokens":200}}}}"#
        );
        Self::new("application/json", body)
    }

    /// A chat stream of so many events.
    pub(crate) fn events(count: usize) -> Self {
        let event = r#"data: {"id":"c1","object":"chat.completion.chunk","model":"large","choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}]}"#;
        Self::new(
            "text/event-stream",
            format!("{event}\n\n").repeat(count) + "data: [DONE]\n\n",
        )
    }

    /// Adds OpenAI's headers for a vast quota of requests and of tokens.
    pub(crate) fn with_quotas(self) -> Self {
        let mut headers = self.headers.clone();
        for unit in ["requests", "tokens"] {
            for (field, value) in [
                ("limit", "1000000000000000"),
                ("remaining", "999900000000000"),
                ("reset", "6ms"),
            ] {
                let name = format!("x-ratelimit-{field}-{unit}").leak();
                headers.insert(
                    HeaderName::from_static(name),
                    HeaderValue::from_static(value),
                );
            }
        }
        Self {
            headers: Box::leak(Box::new(headers)),
            ..self
        }
    }

    pub(crate) fn failing(self, fails: fn(&Call) -> bool) -> Self {
        Self { fails, ..self }
    }
}

impl Service<Call> for Upstream {
    type Response = Reply;
    type Error = Infallible;
    type Future = Ready<Result<Reply, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Call) -> Self::Future {
        let mut reply = Response::new(Full::new(Bytes::from_static(self.body)));
        *reply.headers_mut() = self.headers.clone();
        if (self.fails)(&request) {
            *reply.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            *reply.body_mut() = Full::default();
        }
        ready(Ok(reply))
    }
}

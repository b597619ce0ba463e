//! A span for each call and each attempt, with OpenTelemetry's names for an HTTP client's fields.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;

use http::request::Parts;
use http::{Method, StatusCode, Uri};
use tracing::field::{Empty, display};
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::{Level, Span};

use super::events::TARGET;
use super::observed::Ending;
use crate::call::frame::{Outcome, Outgoing, Reply};
use crate::call::report::{Attempt, Delivery};
use crate::call::{HandOff, Record};
use crate::inspect::price::Money;
use crate::inspect::reading::Verdict;
use crate::util::url::host_label;
use crate::util::url::port;

/// A path segment this short is a version or a small number, and too short for a key.
const SHORT_SEGMENT: usize = 8;
/// A longer one is shown only if it reads as words, and is no longer than this.
const LONG_SEGMENT: usize = 24;

/// One load. The span macros are not enough: with tracing's `log` feature and no subscriber, they
/// work out their fields anyway.
#[inline]
fn are_wanted() -> bool {
    Level::INFO <= STATIC_MAX_LEVEL && Level::INFO <= LevelFilter::current()
}

/// A span with the fields that calls and attempts have in common. `None` if it is filtered out.
macro_rules! http_span {
    ($name:literal, $head:expr, $($fields:tt)*) => {{
        let (method, uri) = (method_name(&$head.method), &$head.uri);
        let span = tracing::info_span!(
            target: TARGET,
            $name,
            http.request.method = method,
            server.address = uri.host(),
            server.port = port(uri).map(i64::from),
            url.full = %SafeUrl(uri),
            http.response.status_code = Empty,
            error.type = Empty,
            otel.status_code = Empty,
            $($fields)*
        );
        (!span.is_disabled()).then(|| Box::new(span))
    }};
}

#[inline]
pub(crate) fn call_span(head: &Parts) -> Option<Box<Span>> {
    are_wanted().then(|| call(head)).flatten()
}

fn call(head: &Parts) -> Option<Box<Span>> {
    http_span!(
        "leeway.call",
        head,
        leeway.provider = Empty,
        leeway.source = Empty,
        leeway.attempts = Empty,
        leeway.waited_ms = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        leeway.cost = Empty,
    )
}

pub(super) fn end_call(span: &Span, ending: &Ending<'_>, record: &Record) {
    record_answer(
        span,
        ending.status,
        ending.reason.map(|reason| reason.as_str()),
    );
    span.record("leeway.provider", ending.class.provider.as_deref());
    span.record("leeway.source", ending.class.source.as_str());
    record_effort(span, record);
}

/// Not an error, since the caller chose it.
pub(super) fn cancel_call(span: &Span, record: &Record) {
    span.record("leeway.source", "cancelled");
    record_effort(span, record);
    settle_call(Some(span), &record.attempts);
}

/// Records what all the call's attempts used and cost.
pub(super) fn settle_call(span: Option<&Span>, attempts: &[Attempt]) {
    let Some(span) = span else { return };
    let usages = || attempts.iter().filter_map(Attempt::usage);
    let input = usages().map(|it| it.input).reduce(u64::saturating_add);
    let output = usages().map(|it| it.output).reduce(u64::saturating_add);
    let cost = attempts
        .iter()
        .filter_map(Attempt::cost)
        .reduce(Money::plus);
    span.record("gen_ai.usage.input_tokens", input.map(integer));
    span.record("gen_ai.usage.output_tokens", output.map(integer));
    span.record("leeway.cost", cost.map(display));
}

fn record_effort(span: &Span, record: &Record) {
    span.record("leeway.attempts", integer(record.sends()));
    span.record("leeway.waited_ms", integer(record.waited.as_millis()));
}

fn record_answer(span: &Span, status: Option<StatusCode>, error: Option<&str>) {
    span.record(
        "http.response.status_code",
        status.map(|status| integer(status.as_u16())),
    );
    if let Some(error) = error {
        span.record("error.type", error);
        span.record("otel.status_code", "ERROR");
    }
}

/// OpenTelemetry's integers are signed, and its bridge turns unsigned ones into text.
pub(super) fn integer(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The span of one send. Boxed, so that an attempt which nobody traces carries one word.
pub(crate) struct AttemptSpan(Option<Box<Span>>);

impl AttemptSpan {
    /// For a request that the inner service has just been given. If a layer of ours beneath has
    /// claimed it, that one makes the attempts.
    #[inline]
    pub(crate) fn new(request: &Outgoing, hand_off: &HandOff<'_>) -> Self {
        Self(
            (are_wanted() && !hand_off.is_claimed())
                .then(|| attempt(request))
                .flatten(),
        )
    }

    pub(crate) fn over<F: Future>(
        &self,
        mut future: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let _entered = self.0.as_deref().map(Span::enter);
            future.as_mut().poll(cx)
        })
    }

    /// `was_sent` is false if a layer of ours claimed the request late, as from behind a `Buffer`.
    #[inline]
    pub(crate) fn end<E>(self, outcome: &Outcome<E>, was_sent: bool) {
        let Some(span) = self.0 else { return };
        if !was_sent {
            span.record("otel.kind", "internal");
            span.record("otel.name", "leeway.hand_off");
            return;
        }
        let verdict = outcome.class.verdict();
        let status = outcome.response().map(http::Response::status);
        let error = match (&outcome.reply, &status) {
            _ if verdict == Verdict::Success => None,
            (_, Some(status)) if status.as_u16() >= 400 => Some(status.as_str()),
            (Reply::Response(_), _) => Some(verdict.as_str()),
            (Reply::Refused, _) => Some("timeout"),
            (Reply::Error(_), _) if outcome.class.delivery == Delivery::Unreached => {
                Some("connect")
            }
            (Reply::Error(_), _) => Some("transport"),
        };
        record_answer(&span, status, error);
        span.record("leeway.verdict", verdict.as_str());
    }
}

fn attempt(request: &Outgoing) -> Option<Box<Span>> {
    let resends = request.call.record().sends().saturating_sub(1);
    let name = match method_name(&request.head.method) {
        "_OTHER" => "HTTP",
        method => method,
    };
    http_span!(
        "leeway.attempt",
        request.head,
        otel.name = name,
        otel.kind = "client",
        http.request.resend_count = (resends > 0).then_some(i64::from(resends)),
        leeway.provider = request.call.attempt.provider_name().map(|name| &**name),
        leeway.verdict = Empty,
    )
}

fn method_name(method: &Method) -> &str {
    match method.as_str() {
        known @ ("GET" | "HEAD" | "POST" | "PUT" | "DELETE" | "CONNECT" | "OPTIONS" | "TRACE"
        | "PATCH" | "QUERY") => known,
        _ => "_OTHER",
    }
}

/// A URL without its userinfo and query. Some APIs take their key in the path, so a segment that
/// could be one is left out too.
struct SafeUrl<'a>(&'a Uri);

impl fmt::Display for SafeUrl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(scheme) = self.0.scheme_str() {
            write!(f, "{scheme}://{}", host_label(self.0))?;
        }
        for segment in self.0.path().split('/').skip(1) {
            let is_words = segment
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'-' | b'.'));
            let longest = if is_words {
                LONG_SEGMENT
            } else {
                SHORT_SEGMENT
            };
            write!(
                f,
                "/{}",
                if segment.len() <= longest {
                    segment
                } else {
                    "REDACTED"
                }
            )?;
        }
        Ok(())
    }
}

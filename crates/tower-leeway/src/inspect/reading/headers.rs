//! The one pass over a response's headers.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use smallvec::SmallVec;

use super::families::Line;
use super::values::{self, ResponseTime};

/// Quota headers past this many are ignored. The most that a provider sends is 18.
const MAX_LINES: usize = 96;

/// The headers that matter, sorted by what they say.
#[derive(Default)]
pub(super) struct HeaderSummary<'a> {
    pub(super) lines: SmallVec<[Line<'a>; 18]>,
    pub(super) has_ietf_field: bool,
    pub(super) resource: Option<&'a HeaderValue>,
    pub(super) should_retry: Option<bool>,
    pub(super) grpc_status: Option<u64>,
    pub(super) is_cached: bool,
    pub(super) is_event_stream: bool,
}

impl<'a> HeaderSummary<'a> {
    pub(super) fn read(&mut self, headers: &'a HeaderMap) {
        for (name, value) in headers {
            match name.as_str() {
                "content-type" => self.is_event_stream = names_event_stream(value),
                "age" => self.is_cached = values::count(text(value)).is_some_and(|age| age > 0),
                "grpc-status" => self.grpc_status = values::count(text(value)),
                "ratelimit" => self.has_ietf_field = true,
                "x-ratelimit-resource" | "x-ratelimit-bucket" => {
                    self.resource = Some(value).filter(|value| !value.is_empty());
                }
                "x-should-retry" | "stripe-should-retry" => {
                    if self.should_retry != Some(false) {
                        self.should_retry = text(value).parse().ok();
                    }
                }
                name => {
                    if let Some(line) = Line::parse(name, value)
                        && self.lines.len() < MAX_LINES
                    {
                        self.lines.push(line);
                    }
                }
            }
        }
    }
}

/// A header's value, or nothing if it is not text.
pub(super) fn text(value: &HeaderValue) -> &str {
    str::from_utf8(value.as_bytes().trim_ascii()).unwrap_or_default()
}

pub(super) fn texts<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().map(text)
}

/// The wait that the headers ask for. Of repeated headers the longest counts.
pub(super) fn stated_wait(headers: &HeaderMap, time: &ResponseTime<'_>) -> Option<Duration> {
    let in_milliseconds = [
        "retry-after-ms",
        "x-ms-retry-after-ms",
        "grpc-retry-pushback-ms",
    ]
    .into_iter()
    .flat_map(|name| texts(headers, name))
    .filter_map(|line| longest(line, values::milliseconds))
    .max();
    // Azure sends 0 ms beside a real `Retry-After`.
    in_milliseconds.filter(|wait| !wait.is_zero()).or_else(|| {
        let wait = |line| match values::instant(line) {
            Some(stamp) => Some(time.until(stamp)),
            None => longest(line, |item| {
                values::seconds(item).or_else(|| values::with_units(item))
            }),
        };
        texts(headers, "retry-after").filter_map(wait).max()
    })
}

/// Proxies join repeated headers with commas.
fn longest(line: &str, parse: impl Fn(&str) -> Option<Duration>) -> Option<Duration> {
    line.split(',').filter_map(|item| parse(item.trim())).max()
}

fn media_type(value: &HeaderValue) -> &[u8] {
    let mut parts = value.as_bytes().split(|&byte| byte == b';');
    parts.next().unwrap_or_default().trim_ascii()
}

fn names_event_stream(content_type: &HeaderValue) -> bool {
    media_type(content_type).eq_ignore_ascii_case(b"text/event-stream")
}

pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(names_event_stream)
}

/// Whether the body is compressed, so that its bytes cannot be read as they are.
pub(crate) fn is_encoded(headers: &HeaderMap) -> bool {
    let encoding = headers.get(http::header::CONTENT_ENCODING);
    encoding.is_some_and(|it| !(it.is_empty() || it.as_bytes().eq_ignore_ascii_case(b"identity")))
}

/// Whether the body is declared as one JSON document, such as `application/problem+json`.
pub(crate) fn is_json(headers: &HeaderMap) -> bool {
    let ending = headers
        .get(CONTENT_TYPE)
        .and_then(|value| media_type(value).last_chunk());
    matches!(ending, Some([b'/' | b'+', a, b, c, d]) if [*a, *b, *c, *d].eq_ignore_ascii_case(b"json"))
}

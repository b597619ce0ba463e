//! A request as the provider saw it.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::Value;

/// A request as the provider saw it: what closures are given, and what the record holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    /// The place in order of arrival, from 1.
    pub number: usize,
    /// The time of arrival, since the provider was made.
    pub at: Duration,
    /// The time of arrival on the provider's wall clock.
    pub wall: SystemTime,
    /// The request's method.
    pub method: Method,
    /// The request's URI. A loopback server sees only the path and query.
    pub uri: Uri,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// In the record, the status chosen for it; `None` for a hang, a reset or a refusal.
    pub status: Option<StatusCode>,
    /// In the record, whether the connection was refused, so that it cannot have taken effect.
    pub refused: bool,
}

impl Received {
    /// The first value of a header, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The decoded value of a query parameter.
    pub fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        form_field(self.uri.query()?, name)
    }

    /// The body as text.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body as JSON, or `null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The API key: a bearer token, one of the usual key headers, or the `key` parameter.
    pub fn credential(&self) -> Option<Cow<'_, str>> {
        let key_headers = [
            "x-api-key",
            "api-key",
            "x-goog-api-key",
            "x-subscription-token",
        ];
        (self.bearer())
            .or_else(|| key_headers.iter().find_map(|name| self.header(name)))
            .map(Cow::from)
            .or_else(|| self.query("key"))
    }

    pub(crate) fn bearer(&self) -> Option<&str> {
        self.header("authorization")?.strip_prefix("Bearer ")
    }
}

pub(crate) fn form_field<'a>(form: &'a str, name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(form.as_bytes()).find_map(|(key, value)| (key == name).then_some(value))
}

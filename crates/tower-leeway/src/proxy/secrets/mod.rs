//! Keeps a proxy's keys from its callers when a provider quotes one back.

mod body;
mod patterns;

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_LOCATION, LINK, LOCATION};
use hyper::ext::ReasonPhrase;
use tokio::time::Instant;

use crate::call::body::Body;
use crate::call::report::Report;
use crate::inspect::credentials::shape::looks_generated;
use crate::inspect::reading::is_encoded;
use crate::inspect::reading::is_event_stream;
use crate::util::clock::after;
use body::MaskedBody;
use patterns::Patterns;

const MAX_ERROR_BYTES: usize = 1 << 20;
const ERROR_TIME: Duration = Duration::from_secs(2);

/// The keys that a proxy holds and its callers must not learn.
///
/// Some providers quote the key in an error, some endpoints echo the request, and a key given in the
/// query comes back in redirects and in links to the next page.
///
/// ```
/// use http_body_util::BodyExt;
/// use tower_leeway::{Body, proxy::Secrets};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let mut response = http::Response::builder().status(401).body(Body::from("Bad key: sk-4f9a2c"))?;
/// Secrets::new(["sk-4f9a2c"]).conceal(&mut response).await;
/// assert_eq!(response.collect().await?.to_bytes(), "Bad key: *********");
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Secrets {
    /// Every secret.
    in_errors: Patterns,
    /// Those that a success cannot hold by chance, or must not hold anyway.
    everywhere: Patterns,
}

impl Secrets {
    /// These keys, as they are and as a URL or JSON would hold them. Those under 8 bytes are left out.
    ///
    /// A short key made of words, such as `lm-studio`, is most likely a placeholder that ordinary text
    /// may hold too. It is hidden [only in errors](Self::in_errors).
    pub fn new(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let keys = Vec::from_iter(keys);
        let generated = keys
            .iter()
            .filter(|key| looks_generated(key.as_ref().trim()));
        Self {
            in_errors: Patterns::default().with(&keys),
            everywhere: Patterns::default().with(generated),
        }
    }

    /// Adds the keys that are sent in a query. A success may repeat its URL, as a page does to name
    /// the next, so these are hidden everywhere, whatever they look like.
    #[must_use]
    pub fn in_urls(self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let keys = Vec::from_iter(keys);
        Self {
            in_errors: self.in_errors.with(&keys),
            everywhere: self.everywhere.with(&keys),
        }
    }

    /// Adds values that may be keys and may as well be ids, which a success is free to hold. They are
    /// hidden in failures, error events, trailers, the status line and the queries of links.
    #[must_use]
    pub fn in_errors(mut self, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.in_errors = self.in_errors.with(values);
        self
    }

    /// Overwrites the keys with `*` in the response's status line, headers, body and trailers.
    ///
    /// A success is passed on as it comes, with no delay to a stream's events. A failure is read first.
    /// If its body is compressed, is over 1 MiB or takes over 2 s, the advice takes its place.
    pub async fn conceal(&self, response: &mut Response<Body>) {
        if self.in_errors.is_empty() {
            return;
        }
        // An error can come inside a 200.
        let is_success = response.status().is_success()
            && Report::of(response).and_then(Report::advice).is_none();
        self.conceal_head(response, is_success);
        if !is_success {
            // Boxed, so that successes do not carry it.
            Box::pin(replace_unsearchable_error(response)).await;
        }
        let in_body = if is_success {
            &self.everywhere
        } else {
            &self.in_errors
        };
        let is_stream = is_success && is_event_stream(response.headers());
        let body = std::mem::take(response.body_mut());
        *response.body_mut() = match body.whole().filter(|_| !is_stream) {
            Some(bytes) => in_body.mask(bytes.clone()).into(),
            None => Body::new(MaskedBody::new(body, in_body, &self.in_errors, is_stream)),
        };
    }

    fn conceal_head(&self, response: &mut Response<Body>, is_success: bool) {
        let phrase = response.extensions().get::<ReasonPhrase>();
        if phrase.is_some_and(|phrase| self.in_errors.occur_in(phrase.as_bytes())) {
            // The server then writes the status's usual phrase.
            response.extensions_mut().remove::<ReasonPhrase>();
        }
        for (name, value) in response.headers_mut() {
            if !is_success {
                self.in_errors.mask_header(value, 0);
                continue;
            }
            // A value that only may be a key is an id where it stands in a link's path.
            if [LINK, LOCATION, CONTENT_LOCATION].contains(name)
                && let Some(query) = memchr::memchr(b'?', value.as_bytes())
            {
                self.in_errors.mask_header(value, query);
            }
            self.everywhere.mask_header(value, 0);
        }
    }
}

/// Reads a failure's body to its end, or else puts the advice in its place.
async fn replace_unsearchable_error(response: &mut Response<Body>) {
    let limit = after(Instant::now(), ERROR_TIME);
    let is_compressed = is_encoded(response.headers());
    let body = response.body_mut();
    body.read_ahead(MAX_ERROR_BYTES, limit, |_, _| false).await;
    if !(body.is_open() || body.is_broken() || (is_compressed && !body.held().is_empty())) {
        return;
    }
    let advice = Report::of(response).and_then(Report::advice);
    let refusal = advice.map(|advice| advice.to_response());
    let (head, body) = refusal.unwrap_or_default().into_parts();
    if response.status().is_success() {
        *response.status_mut() = head.status;
    }
    let headers = response.headers_mut();
    headers.remove(CONTENT_LENGTH);
    headers.remove(CONTENT_ENCODING);
    headers.extend(head.headers);
    *response.body_mut() = body;
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

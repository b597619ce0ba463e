//! Keeps a proxy's keys from its callers when a provider quotes one back.

use std::fmt;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, CONTENT_LOCATION, LINK, LOCATION};
use http::{HeaderValue, Response};
use memchr::memmem;

use crate::identity::escape;
use crate::{Body, Report, clock};

/// Anything shorter is a placeholder, and may well occur in harmless text.
const MIN_SECRET_BYTES: usize = 8;
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(2);

/// The keys that a proxy holds and its callers must not learn.
///
/// Some providers quote the key in an error, and one given in the query comes back in redirects and
/// in links to the next page.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// These keys, as they are and as a URL would hold them. Those under 8 bytes are left out.
    pub fn new(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut forms = Vec::new();
        for key in keys {
            let key = key.as_ref().trim();
            if key.len() >= MIN_SECRET_BYTES {
                forms.extend([key.to_owned(), escape(key).to_string()]);
            }
        }
        forms.sort_unstable();
        forms.dedup();
        Self(forms)
    }

    /// Overwrites the keys with `*` in the links of a success, and anywhere in any other response.
    /// A failure's body that is over 1 MiB, or takes over 2 s, gives way to the advice.
    pub async fn conceal(&self, response: &mut Response<Body>) {
        if self.0.is_empty() {
            return;
        }
        // An error can come inside a 200.
        let is_success = response.status().is_success()
            && Report::of(response).and_then(Report::advice).is_none();
        for (name, value) in response.headers_mut() {
            if (!is_success || [LINK, LOCATION, CONTENT_LOCATION].contains(name))
                && let Some(masked) = self.mask(value.as_bytes())
            {
                *value = masked.try_into().unwrap_or(HeaderValue::from_static("*"));
            }
        }
        if !is_success {
            // Boxed, so that successes do not carry it.
            Box::pin(self.conceal_body(response)).await;
        }
    }

    async fn conceal_body(&self, response: &mut Response<Body>) {
        let limit = clock::after(clock::now(), BODY_TIME);
        response
            .body_mut()
            .read_ahead(MAX_BODY_BYTES, limit, |_, _| false)
            .await;
        *response.body_mut() = match response.body().whole().map(|bytes| self.mask(bytes)) {
            Some(None) => return,
            Some(Some(masked)) => masked.into(),
            None => {
                let advice = Report::of(response).and_then(Report::advice);
                let (head, body) = advice
                    .map(|advice| advice.to_response())
                    .unwrap_or_default()
                    .into_parts();
                if response.status().is_success() {
                    *response.status_mut() = head.status;
                }
                response.headers_mut().remove(CONTENT_LENGTH);
                response.headers_mut().extend(head.headers);
                body
            }
        };
    }

    /// `None` if `text` holds no key.
    fn mask(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for secret in &self.0 {
            for start in memmem::find_iter(text, secret) {
                masked.get_or_insert_with(|| text.to_vec())[start..][..secret.len()].fill(b'*');
            }
        }
        masked
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

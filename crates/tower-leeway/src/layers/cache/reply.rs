//! A whole reply, in the form in which it is stored and given to other calls.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use headers::{Age, HeaderMapExt};
use http::header::{AGE, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version};

use super::policy::stated_lifetime;
use crate::call::body::Body;
use crate::call::frame::{Classification, Outcome, Reply};
use crate::call::report::{Delivery, Source};
use crate::inspect::reading::Verdict;

/// A smaller body may be a slice that pins a much larger read buffer, and so is copied.
const SMALL_BODY: usize = 256 << 10;
/// The bookkeeping of an entry and of each of its headers, roughly.
pub(super) const ENTRY_OVERHEAD: usize = 640;
const HEADER_OVERHEAD: usize = 128;

pub(crate) struct StoredReply {
    status: StatusCode,
    version: Version,
    headers: HeaderMap,
    body: Bytes,
    /// Its `Age` when it arrived, in seconds.
    age: u64,
    /// Whether its headers give it a lifetime, beyond which it is then not kept.
    pub(super) states_lifetime: bool,
    class: Classification,
    size: usize,
}

impl StoredReply {
    /// `None` unless the whole body has arrived.
    pub(crate) fn of(response: &Response<Body>, class: &Classification) -> Option<Arc<Self>> {
        let body = response.body().whole()?;
        // A cookie is for the caller that it was set for.
        let kept = || {
            response
                .headers()
                .iter()
                .filter(|(name, _)| *name != SET_COOKIE)
        };
        let is_small = body.len() < SMALL_BODY;
        let copied = || {
            kept()
                .map(|(_, value)| value.as_bytes())
                .chain(is_small.then_some(&body[..]))
        };
        let mut buffer = Vec::with_capacity(copied().map(<[u8]>::len).sum());
        copied().for_each(|bytes| buffer.extend_from_slice(bytes));
        let mut buffer = Bytes::from(buffer);
        let mut size = body.len() + ENTRY_OVERHEAD;
        let mut headers = HeaderMap::try_with_capacity(response.headers().keys_len() + 1).ok()?;
        for (name, value) in kept() {
            let mut copy = HeaderValue::from_maybe_shared(buffer.split_to(value.len())).ok()?;
            copy.set_sensitive(value.is_sensitive());
            headers.try_append(name, copy).ok()?;
            size += name.as_str().len() + value.len() + HEADER_OVERHEAD;
        }
        // An age also tells any client above not to learn from the old quota headers.
        let age = headers.typed_get().map_or(0, |age: Age| age.as_secs());
        if age == 0 {
            headers
                .try_insert(AGE, HeaderValue::from_static("1"))
                .ok()?;
        }
        let mut class = class.clone();
        (class.delivery, class.usage) = (Delivery::NotSent, None);
        class.reading.retry_after = class.wait();
        class.reading.quotas = Vec::new();
        Some(Arc::new(Self {
            status: response.status(),
            version: response.version(),
            headers,
            body: if is_small { buffer } else { body.clone() },
            age,
            states_lifetime: stated_lifetime(response.headers()).is_some(),
            class,
            size,
        }))
    }

    pub(super) fn verdict(&self) -> Verdict {
        self.class.verdict()
    }

    /// Roughly the memory that it takes.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// The reply as a hit of this age.
    pub(super) fn cached<E>(&self, age: Duration) -> Outcome<E> {
        let mut outcome = self.outcome(Source::Cached);
        if let (Reply::Response(response), 1..) = (&mut outcome.reply, age.as_secs()) {
            let seconds = self.age.saturating_add(age.as_secs());
            response.headers_mut().insert(AGE, seconds.into());
        }
        outcome
    }

    pub(crate) fn outcome<E>(&self, source: Source) -> Outcome<E> {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.status_mut() = self.status;
        *response.version_mut() = self.version;
        *response.headers_mut() = self.headers.clone();
        let class = Classification {
            source,
            ..self.class.clone()
        };
        Outcome::new(Reply::Response(response), class)
    }
}

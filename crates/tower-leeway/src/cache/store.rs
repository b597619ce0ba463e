//! Replies at rest.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use headers::{Age, HeaderMapExt};
use http::header::{AGE, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri, Version};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::time::Instant;

use super::key::Key;
use crate::identity::{fingerprint, hash_origin};
use crate::report::Fate;
use crate::step::{Finding, Outcome, Reply};
use crate::{Body, Source};

/// A larger reply is neither shared nor kept.
pub(super) const MAX_SHARED_BYTES: usize = 8 << 20;
/// Paths share this many version counters. Two that meet on one only cost each other misses.
pub(super) const VERSIONS: usize = 4096;
/// A smaller body may be a slice that pins a much larger read buffer, and so is copied.
const SMALL_BODY: usize = 256 << 10;
/// The bookkeeping of an entry and of each of its headers, roughly.
const ENTRY_OVERHEAD: usize = 640;
const HEADER_OVERHEAD: usize = 128;

/// A whole reply, as it is given to other calls.
pub(super) struct Snapshot {
    status: StatusCode,
    version: Version,
    headers: HeaderMap,
    body: Bytes,
    finding: Finding,
    size: usize,
}

impl Snapshot {
    pub(super) fn of(response: &Response<Body>, finding: &Finding) -> Option<Arc<Self>> {
        let body = response.body().whole()?;
        // A cookie is for the caller that it was set for.
        let kept = || {
            response
                .headers()
                .iter()
                .filter(|(name, _)| *name != SET_COOKIE)
        };
        let mut values = BytesMut::with_capacity(kept().map(|(_, value)| value.len()).sum());
        let size =
            body.len() + values.capacity() + kept().count() * HEADER_OVERHEAD + ENTRY_OVERHEAD;
        let mut headers = HeaderMap::with_capacity(response.headers().keys_len());
        for (name, value) in kept() {
            values.extend_from_slice(value.as_bytes());
            let mut copy = HeaderValue::from_maybe_shared(values.split().freeze()).ok()?;
            copy.set_sensitive(value.is_sensitive());
            headers.try_append(name, copy).ok()?;
        }
        let mut finding = finding.clone();
        (finding.fate, finding.usage) = (Fate::NotSent, None);
        finding.reading.retry_after = finding.wait();
        finding.reading.quotas = Vec::new();
        Some(Arc::new(Self {
            status: response.status(),
            version: response.version(),
            headers,
            body: if body.len() < SMALL_BODY {
                Bytes::copy_from_slice(body)
            } else {
                body.clone()
            },
            finding,
            size,
        }))
    }

    #[cfg(feature = "redis")]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// The reply as a hit of this age.
    pub(super) fn cached<E>(&self, age: Duration) -> Outcome<E> {
        let mut outcome = self.outcome(Source::Cached);
        if let Reply::Response(response) = &mut outcome.reply {
            // An age also tells any client above not to learn from the old quota headers.
            let before = response
                .headers()
                .typed_get()
                .map_or(0, |age: Age| age.as_secs());
            let seconds = before.saturating_add(age.as_secs() + 1);
            response.headers_mut().insert(AGE, seconds.into());
        }
        outcome
    }

    pub(super) fn outcome<E>(&self, source: Source) -> Outcome<E> {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.status_mut() = self.status;
        *response.version_mut() = self.version;
        *response.headers_mut() = self.headers.clone();
        let finding = Finding {
            source,
            ..self.finding.clone()
        };
        Outcome::new(Reply::Response(response), finding)
    }
}

#[derive(Clone)]
struct Entry {
    snapshot: Arc<Snapshot>,
    stored: Instant,
    lifetime: Duration,
}

pub(super) struct Store {
    /// Expiry is ours, because moka's clock is not tokio's.
    entries: Cache<Key, Entry>,
    max_entry: u64,
    versions: Box<[AtomicU64]>,
}

impl Store {
    pub(super) fn new(bytes: u64) -> Self {
        let entries = Cache::builder()
            .max_capacity(bytes)
            // The default policy turns new keys away from a full cache.
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|_, entry: &Entry| entry.snapshot.size.try_into().unwrap_or(u32::MAX))
            .build();
        Self {
            entries,
            max_entry: bytes / 8,
            versions: (0..VERSIONS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    pub(super) fn get<E>(&self, key: &Key, max_age: Duration) -> Option<Outcome<E>> {
        let entry = self.entries.get(key)?;
        let age = entry.stored.elapsed();
        if age >= entry.lifetime.min(max_age) {
            return None;
        }
        Some(entry.snapshot.cached(age))
    }

    /// Keeps a reply of this `age` until it is as old as `lifetime`.
    pub(super) fn put(&self, key: Key, snapshot: Arc<Snapshot>, age: Duration, lifetime: Duration) {
        let stored = Instant::now().checked_sub(age);
        if let Some(stored) = stored.filter(|_| snapshot.size as u64 <= self.max_entry) {
            self.entries.insert(
                key,
                Entry {
                    snapshot,
                    stored,
                    lifetime,
                },
            );
        } else {
            self.entries.invalidate(&key);
        }
    }

    fn counter(&self, uri: &Uri) -> &AtomicU64 {
        let path = fingerprint(|hasher| {
            hash_origin(uri, hasher);
            uri.path().hash(hasher);
        });
        &self.versions[path as usize % VERSIONS]
    }

    pub(super) fn version(&self, uri: &Uri) -> u64 {
        self.counter(uri).load(Ordering::Acquire)
    }

    pub(super) fn invalidate(&self, uri: &Uri) {
        drop(Writing(self.counter(uri)));
    }

    /// Invalidates the path now and again when the write ends, since a read made meanwhile may
    /// have seen either side of it.
    pub(super) fn write(&self, uri: &Uri) -> Writing<'_> {
        let counter = self.counter(uri);
        drop(Writing(counter));
        Writing(counter)
    }

    pub(super) fn clear(&self) {
        self.versions
            .iter()
            .for_each(|counter| drop(Writing(counter)));
        self.entries.invalidate_all();
    }
}

/// Moves a path's version on when dropped.
pub(super) struct Writing<'a>(&'a AtomicU64);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::AcqRel);
    }
}

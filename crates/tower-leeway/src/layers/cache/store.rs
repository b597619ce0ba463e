//! The replies that this process has stored.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use tokio::time::Instant;

use super::key::Key;
use super::policy::ReadPolicy;
use super::reply::{ENTRY_OVERHEAD, StoredReply};
use crate::call::frame::Outcome;

/// No reply may take more than one part in this many of the cache.
const MAX_SHARE: u64 = 8;
/// moka evicts only after this many writes, unless it is asked to.
const WRITES_PER_EVICTION: u64 = 64;

#[derive(Clone)]
enum Entry {
    Reply {
        reply: Arc<StoredReply>,
        stored: Instant,
        lifetime: Duration,
    },
    Private,
}

pub(super) enum Lookup<E> {
    Hit(Outcome<E>),
    Miss,
    /// The last reply was for its own caller alone, so it is no use waiting for another's.
    Private,
}

/// moka bounds the bytes. Expiry is checked here, because moka's clock cannot be paused in tests.
pub(super) struct Store {
    entries: moka::sync::Cache<Key, Entry, foldhash::fast::RandomState>,
    max_reply_bytes: u64,
}

impl Store {
    pub(super) fn new(max_bytes: u64) -> Self {
        let weigh = |_: &Key, entry: &Entry| match entry {
            Entry::Reply { reply, .. } => reply.size().try_into().unwrap_or(u32::MAX),
            Entry::Private => ENTRY_OVERHEAD as u32,
        };
        Self {
            // A full cache with moka's default policy turns new keys away.
            entries: moka::sync::Cache::builder()
                .eviction_policy(EvictionPolicy::lru())
                .max_capacity(max_bytes)
                .weigher(weigh)
                .build_with_hasher(Default::default()),
            max_reply_bytes: max_bytes / MAX_SHARE,
        }
    }

    pub(super) fn get<E>(&self, key: &Key, policy: &ReadPolicy) -> Lookup<E> {
        match self.entries.get(key) {
            Some(Entry::Reply {
                reply,
                stored,
                lifetime,
            }) => {
                let age = stored.elapsed();
                match age < lifetime && policy.takes(&reply, age) {
                    true => Lookup::Hit(reply.cached(age)),
                    false => Lookup::Miss,
                }
            }
            Some(Entry::Private) => Lookup::Private,
            None => Lookup::Miss,
        }
    }

    /// Keeps a reply of this `age` until it is as old as `lifetime`.
    pub(super) fn put(&self, key: Key, reply: Arc<StoredReply>, age: Duration, lifetime: Duration) {
        let size = reply.size() as u64;
        let stored = Instant::now().checked_sub(age);
        let Some(stored) = stored.filter(|_| size <= self.max_reply_bytes) else {
            return self.entries.invalidate(&key);
        };
        let entry = Entry::Reply {
            reply,
            stored,
            lifetime,
        };
        self.entries.insert(key, entry);
        // Smaller replies cannot add up to more than one large one before moka evicts by itself.
        if size > self.max_reply_bytes / WRITES_PER_EVICTION {
            self.entries.run_pending_tasks();
        }
    }

    /// Notes whether the latest reply for `key` was for its own caller alone.
    pub(super) fn set_private(&self, key: Key, is_private: bool) {
        match (self.entries.get(&key), is_private) {
            (Some(Entry::Private), false) => self.entries.invalidate(&key),
            (Some(Entry::Private), true) | (_, false) => {}
            (_, true) => self.entries.insert(key, Entry::Private),
        }
    }

    pub(super) fn clear(&self) {
        self.entries.invalidate_all();
        self.entries.run_pending_tasks();
    }
}

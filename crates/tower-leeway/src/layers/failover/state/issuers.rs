//! The map from state to the provider that issued it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

use super::Reference;
use crate::call::frame::Outgoing;
use crate::layers::failover::provider::Provider;
use crate::util::BoxFuture;
use crate::util::digest::Digest;
use crate::util::hash::hash_field;
use crate::util::table::Table;
use crate::util::url::{base_path, hash_origin};

/// How many ids and sealed values a process remembers. The longest unused are forgotten first.
const MAX_ENTRIES: usize = 262_144;

/// How many are looked up in a store, or written to it, at once.
pub(super) const MAX_BATCH: usize = 1024;

/// One account at one API. It is the same in every process that has the same settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Issuer(pub(crate) u64);

impl Issuer {
    /// For reasoning that the provider which should have read it has rejected.
    pub(super) const NOBODY: Self = Self(0);

    /// Keys that name no account may belong to different organisations, so each is an issuer.
    pub(in crate::layers::failover) fn of(provider: &Provider) -> Self {
        let digest = Digest::of("issuer", |digester| {
            hash_origin(&provider.base, digester);
            hash_field(base_path(&provider.base), digester);
            hash_field(
                &**provider.account.as_ref().unwrap_or(&provider.name),
                digester,
            );
        });
        Self(digest.0 as u64)
    }
}

/// Where the processes of a fleet tell each other who issued what. It must be bounded, and when it
/// is out of reach it knows and keeps nothing.
pub(crate) trait IssuerStore: Send + Sync {
    /// The issuer of each digest, in order.
    fn get<'a>(
        &'a self,
        request: &'a Outgoing,
        digests: Vec<Digest>,
    ) -> BoxFuture<'a, Vec<Option<Issuer>>>;

    fn put(&self, entries: Vec<(Digest, Issuer)>) -> BoxFuture<'static, ()>;
}

pub(in crate::layers::failover) struct Issuers(Table<Digest, AtomicU64>);

impl Issuers {
    pub(in crate::layers::failover) fn new() -> Self {
        Self(Table::new(MAX_ENTRIES))
    }

    /// Fills in the issuers that this process knows, and asks the store for the rest.
    pub(super) async fn look_up(&self, request: &Outgoing, mut references: Vec<&mut Reference>) {
        references.retain_mut(|reference| {
            let known = self.0.find(&reference.digest, request.call.started);
            reference.issuer = known.map(|issuer| Issuer(issuer.load(Relaxed)));
            reference.issuer.is_none()
        });
        references.truncate(MAX_BATCH);
        let Some(store) = store_of(request).filter(|_| !references.is_empty()) else {
            return;
        };
        let digests = references
            .iter()
            .map(|reference| reference.digest)
            .collect();
        for (reference, issuer) in references
            .into_iter()
            .zip(store.get(request, digests).await)
        {
            reference.issuer = issuer.inspect(|issuer| self.insert(reference.digest, *issuer));
        }
    }

    pub(super) fn insert(&self, digest: Digest, issuer: Issuer) {
        if let Some(entry) = self
            .0
            .get_or_insert(digest, Instant::now(), || issuer.0.into())
        {
            entry.store(issuer.0, Relaxed);
        }
    }
}

pub(super) fn store_of(request: &Outgoing) -> Option<&Arc<dyn IssuerStore>> {
    request.call.settings.store()
}

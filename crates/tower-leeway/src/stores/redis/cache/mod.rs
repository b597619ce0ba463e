//! The cache's second level: stored replies, calls in flight, and the versions of paths.

mod cipher;
mod flight;
mod versions;

use std::sync::Arc;

use http::Uri;

use crate::call::frame::Outgoing;
use crate::layers::cache::DedupeCacheLayer;
use crate::layers::cache::remote::store::{RemoteFlight, RemoteStore, Version};
use crate::stores::redis::Fleet;
use crate::util::BoxFuture;
use flight::Flight;
use versions::Versions;

struct RedisCache {
    fleet: Fleet,
    versions: Arc<Versions>,
}

pub(super) fn store(fleet: &Fleet) -> Arc<dyn RemoteStore> {
    Arc::new(RedisCache {
        fleet: fleet.clone(),
        versions: Arc::new(Versions::new(fleet.clone())),
    })
}

impl RemoteStore for RedisCache {
    fn version<'a>(&'a self, request: &'a Outgoing) -> BoxFuture<'a, Version> {
        Box::pin(self.versions.read(request))
    }

    fn note_change(&self, uri: Option<&Uri>) {
        self.versions.note_change(uri);
    }

    fn send_changes(&self) {
        self.versions.send_changes();
    }

    fn flight(&self, secret: &[u8]) -> Box<dyn RemoteFlight + '_> {
        Box::new(Flight::new(&self.fleet, secret))
    }
}

impl DedupeCacheLayer {
    /// Shares replies with the caches of a [`fleet`](Self::fleet) that have this name.
    ///
    /// Without a name, a reply is shared only if its request has a credential or a named account,
    /// or gets a credential from a provider of the same [stack](crate::LeewayLayer). Any other
    /// request might be given one further down, and so its reply stays in this process.
    pub fn fleet_name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.scope.name = Some(name.into());
        self
    }
}

#[cfg(test)]
mod tests;

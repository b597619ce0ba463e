//! What the cache needs from a store that processes share.
#![allow(dead_code, reason = "a build may have no store that implements these")]

use std::sync::Arc;
use std::time::Duration;

use http::Uri;

use crate::call::frame::Outgoing;
use crate::layers::cache::flight::FlightResult;
use crate::layers::cache::reply::StoredReply;
use crate::util::BoxFuture;

/// No method fails. While the store is out of reach, each process caches for itself.
pub(crate) trait RemoteStore: Send + Sync {
    /// The version of the request's path. Asking also delivers the changes noted so far.
    fn version<'a>(&'a self, request: &'a Outgoing) -> BoxFuture<'a, Version>;

    /// Notes that one path has changed, or with `None` that all have.
    fn note_change(&self, uri: Option<&Uri>);

    /// Delivers the noted changes in the background.
    fn send_changes(&self);

    /// The state of the request that `secret` stands for. Only who knows the secret can read it.
    fn flight(&self, secret: &[u8]) -> Box<dyn RemoteFlight + '_>;
}

pub(crate) struct Version {
    pub(crate) number: u64,
    /// False if the store is out of reach, and this is only the last version seen.
    pub(crate) is_current: bool,
}

/// One call's part in a flight over all processes. Dropping a leader's ends the flight as abandoned.
pub(crate) trait RemoteFlight: Send {
    /// Finds a reply no older than `max_age`, or a leader, or else becomes the leader. With no
    /// `max_age` it always becomes the leader.
    fn join<'a>(
        &'a mut self,
        request: &'a Outgoing,
        max_age: Option<Duration>,
    ) -> BoxFuture<'a, Joined>;

    /// Whether another process is waiting for this leader. If none is, the flight ends.
    fn is_followed<'a>(&'a mut self, request: &'a Outgoing) -> BoxFuture<'a, bool>;

    /// Whether this call leads a flight that has not ended.
    fn is_leader(&self) -> bool;

    /// Gives `result` to the followers, and stores it for `lifetime`. If it `replaces` an older
    /// reply, that one is dropped even where the lifetime is zero.
    fn complete<'a>(
        &'a mut self,
        request: &'a Outgoing,
        result: &'a FlightResult,
        lifetime: Duration,
        replaces: bool,
    ) -> BoxFuture<'a, ()>;
}

pub(crate) enum Joined {
    Stored {
        reply: Arc<StoredReply>,
        age: Duration,
        time_left: Duration,
    },
    /// Another process is making the call.
    Following {
        /// Whether it is another leader than at the last time of asking.
        is_new_leader: bool,
    },
    /// The leader that this call was following has left a result.
    Completed(FlightResult),
    /// This call is the leader, or the store is out of reach.
    Send,
}

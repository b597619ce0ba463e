//! What the layer needs of a store that processes share.

use std::time::Duration;

use crate::call::frame::Outgoing;
use crate::util::BoxFuture;
use crate::util::digest::Digest;

pub(crate) trait ConcurrencyStore: Send + Sync {
    /// A claim on one of the `limit` slots of a cap that the user set. It holds none yet.
    fn lease(&self, subject: Digest, limit: usize) -> Box<dyn SlotLease>;

    /// Publishes this process's load under a learned limit, and any new total for it, of which zero
    /// means none. `None` if the store is out of reach.
    fn exchange(
        &self,
        subject: Digest,
        load: Load,
        total: Option<usize>,
    ) -> BoxFuture<'_, Option<Shares>>;

    /// Lets every process know for a time that there is a learned limit.
    fn announce(&self, subject: Digest, lasts: Duration);

    /// Whether one has been announced. It takes no round trip.
    fn is_announced(&self, subject: Digest) -> bool;
}

/// Dropping it gives back any slot that it holds.
pub(crate) trait SlotLease: Send + Sync {
    /// Takes a slot if one is free, or if the store is out of reach.
    fn try_take<'a>(&'a mut self, request: &'a Outgoing) -> BoxFuture<'a, bool>;

    /// Gives the slot back, and waits for one try at that.
    fn release(self: Box<Self>, request: &Outgoing) -> BoxFuture<'_, ()>;
}

/// One process's calls under a learned limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub(crate) open: usize,
    /// The open calls and those that are waiting.
    pub(crate) wanted: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shares {
    /// The limit over the whole fleet, or zero if there is none.
    pub(crate) total: usize,
    pub(crate) others: Vec<Load>,
}

//! What the layer needs of a store, to give each caller one bucket over many processes.

use std::time::Duration;

use crate::util::BoxFuture;

/// Whether a request was within its caller's quota.
#[derive(Clone, Copy)]
pub(crate) enum Decision {
    Admitted {
        remaining: u32,
    },
    /// The next request fits after `wait`.
    Refused {
        wait: Duration,
    },
}

/// Keeps the buckets of a fleet. A charge gives `None` if the store is out of reach.
pub(crate) trait BucketStore: Send + Sync {
    /// Takes one request from the bucket of the `caller` with this digest, if it has one. The bucket
    /// holds `size` requests, and regains one in each `interval`.
    fn charge(
        &self,
        caller: [u8; 16],
        size: u32,
        interval: Duration,
    ) -> BoxFuture<'_, Option<Decision>>;
}

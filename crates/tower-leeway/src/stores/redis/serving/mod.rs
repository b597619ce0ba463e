//! A bucket for each caller of a service.
//!
//! A process takes no share of a bucket in advance, or it could hold unused requests while another
//! refuses the caller.

use std::sync::Arc;
use std::time::Duration;

use super::{Fleet, Script};
use crate::layers::serving::CallerQuotaLayer;
use crate::layers::serving::store::{BucketStore, Decision};
use crate::util::BoxFuture;
use crate::util::digest::Digest;
use crate::util::hash::hash_field;

static CHARGE: Script = Script::new(include_str!("bucket.lua"));

impl CallerQuotaLayer {
    /// Gives each caller one quota over all the processes of the fleet, at one round trip for each
    /// request. Layers with equal quotas in one namespace share their buckets. While Redis is out of
    /// reach, each process enforces the whole quota by itself.
    pub fn fleet(mut self, fleet: Fleet) -> Self {
        self.store = Some(Arc::new(fleet));
        self
    }
}

impl BucketStore for Fleet {
    fn charge(
        &self,
        caller: [u8; 16],
        size: u32,
        interval: Duration,
    ) -> BoxFuture<'_, Option<Decision>> {
        let interval = interval.as_nanos() as u64;
        let subject = Digest::of("caller", |digest| {
            hash_field(size.to_le_bytes(), digest);
            hash_field(interval.to_le_bytes(), digest);
            hash_field(caller, digest);
        });
        let command = CHARGE
            .on(&[self.key(subject, "bucket")])
            .arg((size, interval));
        Box::pin(async move {
            Some(match self.run(&command).await.ok()? {
                (remaining, 0) => Decision::Admitted { remaining },
                (_, wait) => Decision::Refused {
                    wait: Duration::from_nanos(wait),
                },
            })
        })
    }
}

//! Limits on calls at once: leases under a cap that the user set, and shares of a learned limit.

use std::time::Duration;

use tokio::time::Instant;

use super::{Command, Fleet, Lease, Script, unique_id};
use crate::call::frame::Outgoing;
use crate::layers::concurrency::ConcurrencyLimitLayer;
use crate::layers::concurrency::store::{ConcurrencyStore, Load, Shares, SlotLease};
use crate::util::BoxFuture;
use crate::util::digest::Digest;

static SLOTS: Script = Script::new(include_str!("slots.lua"));
static SHARES: Script = Script::new(include_str!("shares.lua"));

impl ConcurrencyLimitLayer {
    /// Also caps the calls in flight over a whole [`fleet`](Self::fleet), in all or per provider as
    /// this layer does. Layers that give the same `name` share the cap.
    ///
    /// It costs two round trips a call. While the server is out of reach only this process's own
    /// limit holds.
    ///
    /// ```
    /// use tower_leeway::{ConcurrencyLimitLayer, Fleet};
    ///
    /// let layer = ConcurrencyLimitLayer::per_provider(16)
    ///     .fleet_limit("chat", 50)
    ///     .fleet(Fleet::new("redis://127.0.0.1")?);
    /// # Ok::<_, tower_leeway::fleet::InvalidFleet>(())
    /// ```
    ///
    /// # Panics
    /// If `limit` is zero.
    pub fn fleet_limit(self, name: impl Into<String>, limit: usize) -> Self {
        self.with_fleet_cap(name.into(), limit)
    }
}

pub(super) struct RedisConcurrency {
    fleet: Fleet,
    /// This store's name among those that share a learned limit.
    member: String,
}

impl RedisConcurrency {
    pub(super) fn new(fleet: Fleet) -> Self {
        Self {
            fleet,
            member: unique_id(),
        }
    }
}

impl ConcurrencyStore for RedisConcurrency {
    fn lease(&self, subject: Digest, limit: usize) -> Box<dyn SlotLease> {
        let fleet = &self.fleet;
        let (key, id) = ([fleet.key(subject, "slots")], unique_id());
        let command = |verb| (SLOTS.on(&key).arg(verb).arg(&id)).millis(fleet.lease_time());
        Box::new(RedisLease {
            fleet: fleet.clone(),
            take: command("take").arg(limit),
            renew: command("renew"),
            free: command("free"),
            lease: None,
        })
    }

    fn exchange(
        &self,
        subject: Digest,
        load: Load,
        total: Option<usize>,
    ) -> BoxFuture<'_, Option<Shares>> {
        let command = (SHARES
            .on(&[self.fleet.key(subject, "shares")])
            .arg(&self.member))
        .arg(load.open)
        .arg(load.wanted)
        .arg(total.map(|total| total.to_string()).unwrap_or_default());
        Box::pin(async move {
            let (total, others): (u32, Vec<(u32, u32)>) = self.fleet.run(&command).await.ok()?;
            let load = |(open, wanted)| Load {
                open: open as usize,
                wanted: wanted as usize,
            };
            Some(Shares {
                total: total as usize,
                others: others.into_iter().map(load).collect(),
            })
        })
    }

    fn announce(&self, subject: Digest, lasts: Duration) {
        self.fleet.post(subject, lasts);
    }

    fn is_announced(&self, subject: Digest) -> bool {
        (self.fleet.notice(|| subject)).is_some_and(|end| end > Instant::now())
    }
}

struct RedisLease {
    fleet: Fleet,
    take: Command,
    renew: Command,
    free: Command,
    lease: Option<Lease>,
}

impl SlotLease for RedisLease {
    fn try_take<'a>(&'a mut self, request: &'a Outgoing) -> BoxFuture<'a, bool> {
        Box::pin(async {
            let lease = self
                .lease
                .insert(Lease::new(&self.fleet, self.free.clone()));
            let is_taken = self
                .fleet
                .run_for(request, &self.take)
                .await
                .unwrap_or(true);
            match is_taken {
                true => lease.keep(self.renew.clone()),
                false => lease.end_with(None),
            }
            is_taken
        })
    }

    fn release(self: Box<Self>, request: &Outgoing) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if let Some(lease) = self.lease {
                lease.end_for(request).await;
            }
        })
    }
}

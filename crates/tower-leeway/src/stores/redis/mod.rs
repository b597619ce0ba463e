//! Shares quotas, budgets, the cache and breakers between processes, through Redis or Valkey.
//!
//! Without it, each replica of a program believes that it owns the whole quota and the whole
//! budget. Give every replica a [`Fleet`] on the same server, and they act as one:
//!
//! ```
//! use tower_leeway::{Fleet, LeewayLayer, Profile};
//!
//! let stack = LeewayLayer::new(Profile::Llm).fleet(Fleet::new("redis://127.0.0.1:6379")?);
//! # Ok::<_, tower_leeway::fleet::InvalidFleet>(())
//! ```
//!
//! Decisions are still made in each process. The server holds counters, leases and cached replies,
//! and only digests of credentials and run names. While it is out of reach, the layers carry on
//! with what they know and rejoin by themselves; only calls under a budget are refused, as it
//! cannot be checked.

mod attach;
mod board;
mod breaker;
mod budget;
mod builder;
#[cfg(feature = "cache")]
mod cache;
mod command;
mod concurrency;
mod connection;
mod id;
mod issuers;
mod lease;
mod link;
mod rate;
#[cfg(feature = "serving")]
mod serving;

mod status;

#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use redis::FromRedisValue;
use tokio::time::Instant;

use crate::call::frame::Outgoing;
#[doc(hidden)]
pub use crate::stores::memory::MemoryStore;
use crate::util::clock::before;
pub(crate) use crate::util::digest::Digest;
pub use builder::{FleetBuilder, InvalidFleet};
pub(crate) use command::{Command, Script};
pub(crate) use id::unique_id;
pub(crate) use lease::Lease;
use link::Link;
pub use status::{FleetState, FleetStatus};

#[cfg(feature = "cache")]
pub(crate) use lease::Undelivered;

/// Part of every key. Processes with different formats share nothing.
const FORMAT: &str = "v1";

/// A handle on the state that processes share. Clones share one connection.
///
/// Give it to the stack, or to the outermost layer, with [`fleet`](crate::LeewayLayer::fleet). It
/// connects on first use.
#[derive(Clone)]
pub struct Fleet(Arc<Link>);

/// A command got no usable answer. It may have run all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unavailable;

impl Fleet {
    /// The fleet at `redis://[[user]:password@]host[:port][/db]`, or `rediss://` for TLS. The
    /// server may be any node of a cluster.
    ///
    /// # Errors
    ///
    /// If the URL is unusable. A server that is out of reach is no error.
    pub fn new(url: &str) -> Result<Self, InvalidFleet> {
        Self::builder(url).build()
    }

    /// The same, with a namespace, timeouts or certificates of your choice.
    pub fn builder(url: &str) -> FleetBuilder {
        FleetBuilder::new(url)
    }

    /// Connects now rather than on first use, and says how the first try went.
    pub async fn connect(&self) -> FleetStatus {
        let _ = self.0.session().await;
        self.status()
    }

    /// Whether the server is in reach, and how much it has been used.
    pub fn status(&self) -> FleetStatus {
        self.0.status()
    }

    /// Waits until what finished calls have cost is written, or the server is out of reach. A
    /// process that exits without this may leave its last calls charged at their estimates.
    pub async fn flush(&self) {
        self.0.flush().await;
    }

    /// Runs a script atomically. Fails at once while the server is known to be out of reach.
    pub(crate) async fn run<T: FromRedisValue>(&self, command: &Command) -> Result<T, Unavailable> {
        self.0.run(command).await
    }

    /// The same on behalf of a call, which keeps half of its time for the provider.
    pub(crate) async fn run_for<T: FromRedisValue>(
        &self,
        request: &Outgoing,
        command: &Command,
    ) -> Result<T, Unavailable> {
        let answer = before(patience(request), pin!(self.run(command))).await;
        answer.unwrap_or(Err(Unavailable))
    }

    /// The key of one `kind` of state about `subject`. Keys with one subject are on one node of a
    /// cluster, and so may be used in one script.
    pub(crate) fn key(&self, subject: impl fmt::Display, kind: &str) -> String {
        self.0.key(subject, kind)
    }

    /// How long a lease lasts unless it is renewed.
    pub(crate) fn lease_time(&self) -> Duration {
        self.0.options.lease
    }

    /// Whether a command would fail at once.
    pub(crate) fn is_down(&self) -> bool {
        self.0.state() == FleetState::Down
    }

    /// Ends once the server is in reach.
    pub(crate) async fn reachable(&self) {
        self.0.reachable().await;
    }

    /// False if the server is out of reach, unless the outage is new and ends within a moment.
    pub(crate) async fn is_worth_asking(&self, request: &Outgoing) -> bool {
        let recovery = pin!(self.0.rides_out_outage());
        !self.is_down() || before(patience(request), recovery).await == Some(true)
    }

    /// Changes each time that the server may have lost data: on rejoining, and when it is emptied.
    pub(crate) fn losses(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.losses.subscribe()
    }
}

/// The latest that a call waits for the server.
fn patience(request: &Outgoing) -> Instant {
    let now = Instant::now();
    now + request.call.deadline().duration_since(now) / 2
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fleet").field(&self.status()).finish()
    }
}

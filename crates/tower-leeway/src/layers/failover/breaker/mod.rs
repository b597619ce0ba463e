//! A provider's health: whether it fails, as opposed to whether it has room.
//!
//! Each route, which is a model at an endpoint, has a breaker. One more stands for the whole
//! provider, and opens when many routes fail alike. An open breaker concerns only calls in the
//! [scope](scope::Scope) of the failures that opened it.

mod attempt;
mod evidence;
mod policy;
mod recovery;
mod scope;
mod state;
mod status;
mod store;

#[cfg(test)]
mod tests;

use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

pub(super) use self::attempt::Progress;
pub use self::policy::BreakerPolicy;
use self::state::Breaker;
pub use self::status::{BreakerState, BreakerStatus};
pub(crate) use self::store::BreakerStore;
use crate::call::Profile;
use crate::call::frame::Outgoing;
use crate::call::gate::{Gate, MAX_QUEUE};
use crate::util::hash::hash_field;
use crate::util::table::Table;

/// How many routes of one provider have a breaker at once. The longest unused are forgotten first.
const MAX_ROUTES: usize = 1024;

/// The breakers of one provider or origin.
pub(super) struct Health {
    name: Arc<str>,
    policy: BreakerPolicy,
    routes: Table<u64, Gate<Breaker>>,
    provider_wide: Arc<Gate<Breaker>>,
    /// Whether the provider-wide breaker may be holding calls back or counting failures. While it is false, a
    /// call need only pass its own route's breaker.
    is_troubled: AtomicBool,
    trips: AtomicU64,
}

impl Health {
    pub(super) fn new(name: Arc<str>, policy: BreakerPolicy) -> Self {
        Self {
            provider_wide: Arc::new(Gate::new(
                Breaker::new(name.clone(), policy, true),
                MAX_QUEUE,
            )),
            routes: Table::new(MAX_ROUTES),
            is_troubled: AtomicBool::new(false),
            trips: AtomicU64::new(0),
            name,
            policy,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn status(&self) -> BreakerStatus {
        let now = Instant::now();
        let state_of = |gate: &Arc<Gate<Breaker>>| gate.inspect(|breaker| breaker.state(now));
        let routes: Vec<_> = self.routes.values().iter().map(state_of).collect();
        let any = |state| routes.contains(&state);
        BreakerStatus {
            provider: self.name.to_string(),
            state: match state_of(&self.provider_wide) {
                BreakerState::Closed if routes.is_empty() || any(BreakerState::Closed) => {
                    BreakerState::Closed
                }
                BreakerState::Closed if any(BreakerState::Open) => BreakerState::Open,
                BreakerState::Closed => BreakerState::HalfOpen,
                state => state,
            },
            trips: self.trips.load(Relaxed),
            failing_routes: routes
                .iter()
                .filter(|state| **state != BreakerState::Closed)
                .count(),
        }
    }

    pub(super) fn reset(&self, now: Instant) {
        for gate in self.routes.values().iter().chain([&self.provider_wide]) {
            gate.update(now, Breaker::reset);
        }
    }
}

/// Feeds `hasher` the request's model, where it has one, and its endpoint.
fn hash_route(request: &Outgoing, hasher: &mut impl Hasher) {
    request.hash_endpoint(hasher);
    if request.call.profile() == Profile::Llm || request.is_inference() {
        hash_field(request.model().unwrap_or_default(), hasher);
    }
}

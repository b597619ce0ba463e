//! Budgets across a fleet.
//!
//! Each budget has a tally on the server. A cluster may keep two tallies on different nodes, so a
//! call reserves in one after another, and gives back what it holds if a later one refuses.

mod counter;
mod hold;

use std::cmp::Reverse;
use std::sync::{Arc, Once, Weak};

use tokio::sync::watch;
use tokio::time::Instant;

use super::{Fleet, Unavailable};
use crate::call::frame::{Outgoing, Refusal};
use crate::layers::budget::limits::Tally;
use crate::layers::budget::scopes::MAX_BUDGETS;
use crate::layers::budget::store::{BudgetStore, Charge, Demand, Hold, StoredBudget};
use crate::layers::budget::{BudgetLayer, StoreError, refusals};
use crate::util::BoxFuture;
use crate::util::digest::Digest;
use crate::util::table::Table;
use counter::{Counter, Reply};
use hold::CounterHold;

pub(super) struct RedisBudgets {
    fleet: Fleet,
    counters: Arc<Table<Digest, Counter>>,
    restoring: Once,
}

impl RedisBudgets {
    pub(super) fn new(fleet: &Fleet) -> Self {
        Self {
            fleet: fleet.clone(),
            counters: Arc::new(Table::new(MAX_BUDGETS)),
            restoring: Once::new(),
        }
    }

    fn counter(&self, budget: &StoredBudget) -> Option<Arc<Counter>> {
        self.restoring.call_once(|| {
            let counters = Arc::downgrade(&self.counters);
            tokio::spawn(restore_after_losses(counters, self.fleet.losses()));
        });
        let id = budget.fleet_id.unwrap_or(budget.id);
        let make = || Counter::new(&self.fleet, id);
        let counter = self.counters.get_or_insert(id, Instant::now(), make);
        Some(counter?.into_owned())
    }
}

impl BudgetStore for RedisBudgets {
    fn reserve<'a>(
        &'a self,
        request: &'a Outgoing,
        demand: &'a Demand,
    ) -> BoxFuture<'a, Result<Box<dyn Hold>, Refusal>> {
        Box::pin(async move {
            let mut holds = Vec::with_capacity(demand.budgets.len());
            for budget in &demand.budgets {
                let counter = self
                    .counter(budget)
                    .ok_or_else(refusals::too_many_budgets)?;
                holds.push(CounterHold::take(counter, budget, demand, request).await?);
            }
            Ok(Box::new(holds) as Box<dyn Hold>)
        })
    }

    fn tally<'a>(&'a self, budget: &'a StoredBudget) -> BoxFuture<'a, Result<Tally, StoreError>> {
        Box::pin(async move {
            let error = |message: &str| StoreError(message.to_owned());
            let counter =
                (self.counter(budget)).ok_or_else(|| error("too many budgets are in use"))?;
            let (command, sent) = (
                counter.checked_command("read", "", budget.lifetime),
                Instant::now(),
            );
            match self.fleet.run::<Reply>(&command).await {
                Ok(reply) => Ok(counter.observe(reply, sent, budget.lifetime)),
                Err(Unavailable) => Err(error("Redis is out of reach")),
            }
        })
    }
}

impl Hold for Vec<CounterHold> {
    fn charge(&mut self, charge: &Charge) {
        self.iter_mut()
            .for_each(|hold| hold.charge(&charge.tally()));
    }

    fn settle(self: Box<Self>, request: &Outgoing) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            for hold in *self {
                hold.settle(request).await;
            }
        })
    }
}

/// Tells a server that may have lost data what this process remembers, latest budget first.
async fn restore_after_losses(
    counters: Weak<Table<Digest, Counter>>,
    mut losses: watch::Receiver<()>,
) {
    while losses.changed().await.is_ok()
        && let Some(mut counters) = counters.upgrade().map(|counters| counters.values())
    {
        counters.sort_by_cached_key(|counter| Reverse(counter.last_seen()));
        for counter in counters {
            counter.restore().await;
        }
    }
}

impl BudgetLayer {
    /// Sets the layer's [`name`](Self::name). In a fleet, layers with no name share a run that has no
    /// period only if its limits are equal, so that changing a limit starts every run anew.
    pub fn fleet_name(self, name: impl Into<Arc<str>>) -> Self {
        self.name(name)
    }
}

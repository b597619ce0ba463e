//! What the layer asks of a store that keeps budgets outside the process's memory.
//!
//! A call is reserved first in the process's own budgets, and then in each store.

#![allow(
    dead_code,
    reason = "only the stores read these, and a build may have none"
)]

use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;

use super::balance::StoreError;
use super::limits::{BudgetLimits, Spending, Tally};
use crate::call::frame::{Outgoing, Refusal};
use crate::inspect::price::Money;
use crate::inspect::tokens::Usage;
use crate::util::BoxFuture;
use crate::util::digest::Digest;

pub(crate) trait BudgetStore: Send + Sync {
    /// Reserves in all of the budgets or in none, and waits while other calls hold the room.
    fn reserve<'a>(
        &'a self,
        request: &'a Outgoing,
        demand: &'a Demand,
    ) -> BoxFuture<'a, Result<Box<dyn Hold>, Refusal>>;

    fn tally<'a>(&'a self, budget: &'a StoredBudget) -> BoxFuture<'a, Result<Tally, StoreError>>;
}

/// A reservation in a store. Dropping it settles it at what it has been charged.
pub(crate) trait Hold: Send + Sync {
    fn charge(&mut self, charge: &Charge);

    /// Settles now, so that what is given back is there for the next attempt or call.
    fn settle(self: Box<Self>, _: &Outgoing) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// What one attempt asks of a store.
pub(crate) struct Demand {
    /// The narrowest first. There may be none, for a store that also records spending.
    pub(crate) budgets: Vec<StoredBudget>,
    /// What must fit for the attempt to be sent.
    pub(crate) needed: Spending,
    /// What is set aside for it, with room for what is not yet known.
    pub(crate) wanted: Spending,
    /// What it is charged if the process dies before it is settled.
    pub(crate) estimate: Charge,
    pub(crate) spender: Spender,
    /// Whether the attempt goes ahead when the store cannot be used.
    pub(crate) allows_unchecked: bool,
}

/// One period of one budget.
pub(crate) struct StoredBudget {
    /// Rests on names and the period, so that a change of limits keeps what has been spent.
    pub(crate) id: Digest,
    /// The id in a fleet, where version 1 of the stored format has another. There a run that never
    /// renews also goes by its route's profile or, in a layer with no name, by its limits.
    pub(crate) fleet_id: Option<Digest>,
    pub(crate) limits: BudgetLimits,
    /// How long the budget is kept after this call.
    pub(crate) lifetime: Duration,
}

/// Whose call it is. A name that was not given is empty.
#[derive(Clone)]
pub(crate) struct Spender {
    pub(crate) day: NaiveDate,
    pub(crate) layer: Arc<str>,
    pub(crate) caller: Arc<str>,
    pub(crate) run: Arc<str>,
}

/// What one attempt cost.
#[derive(Clone)]
pub(crate) struct Charge {
    /// The provider's name, or else its host.
    pub(crate) provider: Arc<str>,
    pub(crate) model: Arc<str>,
    /// One for the first attempt of a call that counts, and zero for any other.
    pub(crate) calls: u64,
    pub(crate) usage: Usage,
    pub(crate) money: Money,
}

impl Charge {
    pub(crate) fn spending(&self) -> Spending {
        Spending {
            calls: self.calls,
            tokens: self.usage.total(),
            money: self.money,
        }
    }

    pub(crate) fn tally(&self) -> Tally {
        let spent = self.spending();
        Tally {
            spent,
            estimated: if self.usage.is_estimate {
                spent
            } else {
                Spending::default()
            },
            reserved: Spending::default(),
        }
    }
}

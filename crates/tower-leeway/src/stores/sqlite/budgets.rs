//! Reserves and settles in the file's budgets.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::SqliteStore;
use super::journal::{Entry, Journal, millis, millis_after};
use crate::call::advice::Reason;
use crate::call::frame::{Outgoing, Refusal};
use crate::call::gate::{MAX_QUEUE, PollQueue};
use crate::layers::budget::limits::{Fit, Tally};
use crate::layers::budget::period::wall_clock;
use crate::layers::budget::store::{BudgetStore, Charge, Demand, Hold, Spender, StoredBudget};
use crate::layers::budget::{Spending, StoreError, refusals};
use crate::util::BoxFuture;
use crate::util::digest::Digest;

/// Why a reservation was not made.
enum Shortfall {
    Spent(Refusal),
    /// Calls in flight hold the room, and this is where others wait for it.
    Reserved(Arc<PollQueue>),
    Failed(StoreError),
}

impl BudgetStore for SqliteStore {
    fn reserve<'a>(
        &'a self,
        request: &'a Outgoing,
        demand: &'a Demand,
    ) -> BoxFuture<'a, Result<Box<dyn Hold>, Refusal>> {
        Box::pin(async move {
            let mut tried = self.try_reserve(demand);
            if let Err(Shortfall::Reserved(queue)) = &tried {
                let queue = queue.clone();
                let mut turn = queue.turn("budget");
                while matches!(tried, Err(Shortfall::Reserved(_))) && turn.wait(request).await {
                    tried = self.try_reserve(demand);
                }
            }
            match tried {
                Ok(hold) => Ok(Box::new(hold) as Box<dyn Hold>),
                Err(Shortfall::Spent(refusal)) => Err(refusal),
                Err(Shortfall::Reserved(_)) => Err(refusals::held_by_others()),
                Err(Shortfall::Failed(_)) if !must_be_stored(demand) => {
                    Ok(Box::new(Unrecorded) as Box<dyn Hold>)
                }
                Err(Shortfall::Failed(error)) => {
                    tracing::warn!(%error, "a budget cannot be checked");
                    let cause = "The file that holds it cannot be used.";
                    Err(Refusal::because(Reason::BudgetUnchecked, cause))
                }
            }
        })
    }

    fn tally<'a>(&'a self, budget: &'a StoredBudget) -> BoxFuture<'a, Result<Tally, StoreError>> {
        Box::pin(async move {
            let mut journal = self.file()?.journal();
            Ok(journal.tally(budget.id, millis(wall_clock()))?.tally)
        })
    }
}

/// A call that is only recorded is not refused for the sake of the record.
fn must_be_stored(demand: &Demand) -> bool {
    !demand.budgets.is_empty() && !demand.allows_unchecked
}

impl SqliteStore {
    fn try_reserve(&self, demand: &Demand) -> Result<FileHold, Shortfall> {
        let mut journal = self.file().map_err(Shortfall::Failed)?.journal();
        let (now, mut busy, mut budgets) = (millis(wall_clock()), None, Budgets::new());
        for budget in &demand.budgets {
            let cached = journal.tally(budget.id, now).map_err(Shortfall::Failed)?;
            let fit = budget.limits.check(&cached.tally, demand.needed);
            if fit.map_err(Shortfall::Spent)? == Fit::OnceSettled {
                let make = || Arc::new(PollQueue::new(MAX_QUEUE));
                busy = Some(cached.queue.get_or_insert_with(make).clone());
            }
            budgets.push((budget.id, cached.since, budget.lifetime));
        }
        if let Some(queue) = busy {
            return Err(Shortfall::Reserved(queue));
        }
        let mut entry = Entry {
            id: journal.take_id(),
            is_open: true,
            budgets: describe(&budgets, now),
            spender: demand.spender.clone(),
            charges: vec![demand.estimate.clone()],
        };
        match journal.write(&entry) {
            Err(error) if must_be_stored(demand) => return Err(Shortfall::Failed(error)),
            _ => entry.charges.clear(),
        }
        for (id, ..) in &budgets {
            let cached = journal.tallies.entry(*id).or_default();
            cached.tally.reserved = cached.tally.reserved.plus(demand.wanted);
            cached.reservations += 1;
        }
        Ok(FileHold {
            store: self.clone(),
            id: entry.id,
            budgets,
            reserved: demand.wanted,
            spender: entry.spender,
            charges: entry.charges,
        })
    }
}

/// The id, start and lifetime of each budget that a call is charged to.
type Budgets = SmallVec<[(Digest, i64, Duration); 3]>;

fn describe(budgets: &Budgets, now: i64) -> String {
    let describe = |&(id, since, lifetime): &(Digest, i64, Duration)| {
        format!("[\"{id}\",{since},{}]", millis_after(now, lifetime))
    };
    format!(
        "[{}]",
        Vec::from_iter(budgets.iter().map(describe)).join(",")
    )
}

struct FileHold {
    store: SqliteStore,
    id: i64,
    budgets: Budgets,
    reserved: Spending,
    spender: Spender,
    charges: Vec<Charge>,
}

impl FileHold {
    fn settle_in(&mut self, journal: &mut Journal) {
        let now = millis(wall_clock());
        for &(id, _, lifetime) in &self.budgets {
            let cached = journal.tallies.entry(id).or_default();
            cached.tally.reserved = cached.tally.reserved.minus(self.reserved);
            cached.reservations = cached.reservations.saturating_sub(1);
            cached.last_used_round = journal.round;
            for charge in &self.charges {
                cached.tally.add(&charge.tally());
                cached.expires = cached.expires.max(millis_after(now, lifetime));
            }
        }
        journal.write_eventually(Entry {
            id: self.id,
            is_open: false,
            budgets: describe(&self.budgets, now),
            spender: self.spender.clone(),
            charges: std::mem::take(&mut self.charges),
        });
    }
}

impl Hold for FileHold {
    fn charge(&mut self, charge: &Charge) {
        self.charges.push(charge.clone());
    }
}

impl Drop for FileHold {
    fn drop(&mut self) {
        if let Ok(file) = self.store.clone().file() {
            self.settle_in(&mut file.journal());
        }
    }
}

/// For a call that goes ahead although the file cannot be read.
struct Unrecorded;

impl Hold for Unrecorded {
    fn charge(&mut self, _: &Charge) {}
}

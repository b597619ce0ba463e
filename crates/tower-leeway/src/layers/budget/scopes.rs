//! The budgets that the layer itself keeps: for each run, for each caller, and for all calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::account::Budget;
use super::limits::BudgetLimits;
use super::period::Period;
use super::refusals;
use super::store::{Spender, StoredBudget};
use crate::call::CallOptions;
use crate::call::frame::Refusal;
use crate::util::digest::Digest;
use crate::util::hash::{fingerprint, hash_field};
use crate::util::table::Table;

/// How many runs, and how many callers, are remembered. One beyond them is refused, since
/// forgetting another would hand that one a new budget.
pub(crate) const MAX_BUDGETS: usize = 262_144;

/// How long a caller's or a total budget that never renews is kept after its last call.
const UNRENEWED_LIFETIME: Duration = Duration::from_secs(400 * 24 * 3600);

/// How long a store keeps a period that has ended, for late settlements and slow clocks.
const GRACE: Duration = Duration::from_secs(3600);

/// Whom a call is made for.
pub(crate) struct Caller {
    pub(crate) name: Arc<str>,
    /// False where run names are already the caller's own, as a proxy makes them.
    pub(crate) owns_run_names: bool,
}

/// What people call a run whose name in the options is a digest.
pub(crate) struct RunLabel(pub(crate) Arc<str>);

impl CallOptions {
    /// Names whom the call is made for, such as a customer.
    /// [`BudgetLayer::per_caller`](crate::BudgetLayer::per_caller) gives each a budget. Two callers'
    /// runs are separate even if they have the same name.
    pub fn caller(mut self, name: impl Into<Arc<str>>) -> Self {
        self.attachments.set(Caller {
            name: name.into(),
            owns_run_names: true,
        });
        self
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Run,
    Caller,
    Total,
}

/// A budget for each name.
#[derive(Clone)]
pub(super) struct PerName {
    pub(super) limits: BudgetLimits,
    pub(super) idle: Duration,
    pub(super) budgets: Arc<Table<u64, Budget>>,
}

impl PerName {
    /// Without a period, a budget ends when it has been charged nothing for `idle`.
    pub(super) fn new(limits: BudgetLimits, idle: Option<Duration>) -> Self {
        let period = limits.period.map(Period::max_length);
        let idle = period.or(idle).unwrap_or(UNRENEWED_LIFETIME);
        let budgets = Arc::new(Table::expiring(MAX_BUDGETS, idle));
        Self {
            limits,
            idle,
            budgets,
        }
    }

    /// A budget from the table, which may have been made under earlier limits.
    fn under_limits(&self, budget: &Budget) -> Budget {
        budget.with_limits(self.limits, Some(self.idle))
    }
}

#[derive(Clone, Default)]
pub(super) struct Scopes {
    pub(super) name: Option<Arc<str>>,
    /// Takes the place of the name in a fleet, for runs that have no period.
    pub(super) fleet_run_name: Option<Arc<str>>,
    pub(super) runs: Option<PerName>,
    pub(super) callers: Option<PerName>,
    /// The callers that have limits of their own.
    pub(super) listed_callers: HashMap<Arc<str>, Budget>,
    pub(super) total: Option<Budget>,
}

/// One of the layer's budgets, as a call's options pick it.
pub(super) struct Selected<'a> {
    pub(super) scope: Scope,
    source: Source<'a>,
    caller: Option<&'a str>,
    run: Option<&'a str>,
}

enum Source<'a> {
    One(&'a Budget),
    ByName(&'a PerName),
}

impl Scopes {
    /// The budgets that a call with these options is charged to, the narrowest first.
    pub(super) fn select<'a>(
        &'a self,
        options: &'a CallOptions,
    ) -> impl Iterator<Item = Selected<'a>> {
        let caller = options.attachments.get::<Caller>();
        let run = self.runs.as_ref().and_then(|runs| {
            // Leaving a name out must not lift the cap, so the calls that belong to no run are one.
            let unnamed = options.attachments.get::<Budget>().is_none().then_some("");
            Some(Selected {
                scope: Scope::Run,
                source: Source::ByName(runs),
                caller: caller.filter(|it| it.owns_run_names).map(|it| &*it.name),
                run: Some(options.run.as_deref().or(unnamed)?),
            })
        });
        let name = caller.map_or("", |caller| &caller.name);
        let listed = self.listed_callers.get(name).map(Source::One);
        let caller =
            (listed.or(self.callers.as_ref().map(Source::ByName))).map(|source| Selected {
                scope: Scope::Caller,
                source,
                caller: Some(name),
                run: None,
            });
        let total = self.total.as_ref().map(|total| Selected {
            scope: Scope::Total,
            source: Source::One(total),
            caller: None,
            run: None,
        });
        [run, caller, total].into_iter().flatten()
    }

    /// Days are those of the widest budget that has a period, and otherwise those of UTC.
    pub(super) fn spender(&self, options: &CallOptions, now: SystemTime) -> Spender {
        let periods = self
            .select(options)
            .filter_map(|budget| budget.limits().period);
        let label = options.attachments.get::<RunLabel>().map(|label| &label.0);
        let caller = options
            .attachments
            .get::<Caller>()
            .map(|caller| &caller.name);
        Spender {
            day: periods.last().unwrap_or(Period::DAY).date(now),
            layer: self.name.clone().unwrap_or_default(),
            caller: caller.cloned().unwrap_or_default(),
            run: label.or(options.run.as_ref()).cloned().unwrap_or_default(),
        }
    }
}

impl Selected<'_> {
    pub(super) fn limits(&self) -> BudgetLimits {
        match self.source {
            Source::One(budget) => budget.own_limits(),
            Source::ByName(names) => names.limits,
        }
    }

    fn hash_names(&self, hasher: &mut impl std::hash::Hasher) {
        for name in self.caller.into_iter().chain(self.run) {
            hash_field(name, hasher);
        }
    }

    fn key(&self) -> u64 {
        fingerprint(|hasher| self.hash_names(hasher))
    }

    /// The budget in this process, if a call has been charged to it.
    pub(super) fn find(&self) -> Option<Budget> {
        match self.source {
            Source::One(budget) => Some(budget.clone()),
            Source::ByName(names) => Some(names.under_limits(&*names.budgets.get(&self.key())?)),
        }
    }

    /// The budget in this process, made if need be.
    pub(super) fn open(&self, now: Instant) -> Result<Budget, Refusal> {
        self.open_with(now, Budget::expiring)
    }

    /// As [`open`](Self::open), where `make` is given a new budget's limits and idle time.
    pub(super) fn open_with(
        &self,
        now: Instant,
        make: impl Fn(BudgetLimits, Duration) -> Budget,
    ) -> Result<Budget, Refusal> {
        let names = match self.source {
            Source::One(budget) => return Ok(budget.clone()),
            Source::ByName(names) => names,
        };
        let make = || make(names.limits, names.idle);
        // A budget renews itself, since only it knows of the calls that are open or ended lately.
        let budget = (names.budgets.find(&self.key(), now))
            .or_else(|| names.budgets.get_or_insert(self.key(), now, make));
        Ok(names.under_limits(&*budget.ok_or_else(refusals::too_many_budgets)?))
    }

    pub(super) fn stored(&self, scopes: &Scopes, now: SystemTime) -> StoredBudget {
        let (layer, limits) = (scopes.name.as_deref(), self.limits());
        let (purpose, periodic_purpose) = match self.scope {
            Scope::Run => ("run", "run in a period"),
            Scope::Caller => ("caller's budget", "caller's budget in a period"),
            Scope::Total => ("total", "total in a period"),
        };
        let id = |layer: &str| {
            let purpose = limits.period.map_or(purpose, |_| periodic_purpose);
            Digest::of(purpose, |digester| {
                hash_field(layer, digester);
                self.hash_names(digester);
                if let Some(period) = limits.period {
                    hash_field(period.label(now), digester);
                }
            })
        };
        let [calls, tokens, money] = limits.parts();
        let fleet_id = match (&scopes.fleet_run_name, layer) {
            _ if self.scope != Scope::Run || limits.period.is_some() => None,
            (Some(name), _) => Some(id(name)),
            (None, None) => Some(id(&format!("{calls} {tokens} {money}"))),
            (None, Some(_)) => None,
        };
        StoredBudget {
            id: id(layer.unwrap_or_default()),
            fleet_id,
            limits,
            lifetime: match (limits.period, &self.source) {
                (Some(period), _) => period.time_left(now) + GRACE,
                (None, Source::ByName(names)) => names.idle,
                (None, Source::One(_)) => UNRENEWED_LIFETIME,
            },
        }
    }
}

//! Caps what a run, a caller or all calls spend, in calls, tokens and money.
//!
//! A call counts once however often it is sent. Tokens and money are reserved before each attempt,
//! and settled from the usage in the reply, or from an estimate where there is none. Cache hits and
//! 4xx rejections are free. A call that does not fit is refused with a 429 that tells the model to
//! stop; one that fits only once others have settled waits for them.
//!
//! A run is named by a [`Budget`] in the call's options, by a scope around a future:
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_leeway::{Body, Budget, BudgetLayer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! # let client = service_fn(|_| async { Ok::<_, std::convert::Infallible>(http::Response::new(Body::empty())) });
//! let service = BudgetLayer::new().layer(client);
//!
//! let budget = Budget::calls(25);
//! let agent = async {
//!     let call = || service.clone().oneshot(http::Request::new(Body::empty()));
//!     while call().await.is_ok_and(|response| response.status() == 200) {}
//! };
//! budget.scope(agent).await;
//! assert_eq!(budget.spent().calls, 25);
//! # }
//! ```
//!
//! or, with [`BudgetLayer::per_run`], by the `x-run-id` header. A budget with a [`Period`] renews:
//!
//! ```
//! use tower_leeway::budget::Period;
//! use tower_leeway::{BudgetLayer, BudgetLimits, CallOptions, Money};
//!
//! let daily = BudgetLimits::new().money(Money::from_cents(500)).per(Period::DAY);
//! let layer = BudgetLayer::new().per_caller(daily);
//! # async fn agent() {}
//! let work = CallOptions::new().caller("acme").scope(agent());
//! ```

mod account;
mod balance;
mod forecast;
#[cfg(feature = "config")]
mod inherit;
pub(crate) mod limits;
pub(crate) mod period;
mod prices;
pub(crate) mod refusals;
mod reservation;
pub(crate) mod scopes;
pub(crate) mod store;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::call::frame::{Next, Outcome, Outgoing, Refusal, Step, service};
use crate::call::{CallOptions, Profile, Settings};
use crate::inspect::price::Price;
use crate::util::table::Table;
pub use account::Budget;
pub use balance::{Balance, Balances, StoreError};
use limits::Tally;
pub use limits::{BudgetLimits, Spending};
use period::wall_clock;
pub use period::{InvalidPeriod, Period};
use prices::Prices;
#[cfg(feature = "prices")]
pub use prices::{InvalidPriceTable, PriceTable};
use reservation::Reservation;
use scopes::{PerName, Scope, Scopes};
use store::BudgetStore;

const RUN_LIFETIME: Duration = Duration::from_secs(3600);

/// How many stored replies' sizes are remembered. One that is forgotten counts as of unknown size.
const MAX_REPLY_SIZES: usize = 65_536;

/// Applies [`Budgeted`]. Clones, and every service made from them, share the budgets.
#[derive(Clone)]
#[must_use]
pub struct BudgetLayer {
    pub(crate) settings: Settings,
    scopes: Scopes,
    prices: Arc<Prices>,
    allows_unchecked: bool,
    /// A store that was given to this layer alone. It also records what every call spends.
    pub(crate) own_store: Option<Arc<dyn BudgetStore>>,
    /// The store of the stack that the layer is part of, for reading balances.
    stack_store: Arc<OnceLock<Arc<dyn BudgetStore>>>,
    /// The tokens in replies that a later request may continue from, by the fingerprint of their id.
    reply_sizes: Arc<Table<u64, u64>>,
    /// Stands in for a budget where a call has none, and is only to be recorded.
    unlimited: Budget,
}

service! {
    /// Caps what a run, a caller or all calls spend. See the [module](self).
    Budgeted for BudgetLayer, replays
}

impl BudgetLayer {
    /// Enforces the [`Budget`] that a call's options or scope give. Other calls pass freely.
    pub fn new() -> Self {
        Self {
            settings: Settings::default(),
            scopes: Scopes::default(),
            prices: Arc::default(),
            allows_unchecked: false,
            own_store: None,
            stack_store: Arc::default(),
            reply_sizes: Arc::new(Table::new(MAX_REPLY_SIZES)),
            unlimited: Budget::new(BudgetLimits::new()),
        }
    }

    /// Also charges every call to `budget`. If the layer has a store, its limits hold for all that
    /// is charged there under the layer's [`name`](Self::name).
    pub fn total(mut self, budget: Budget) -> Self {
        self.scopes.total = Some(budget);
        self
    }

    /// Also gives these limits to each run named by the `x-run-id` header or by
    /// [`CallOptions::run`]. Unless they have a period, a run ends when it has been charged nothing
    /// for an hour.
    ///
    /// Calls with neither a name nor a [`Budget`] of their own are one run.
    pub fn per_run(self, limits: BudgetLimits) -> Self {
        self.per_run_for(limits, RUN_LIFETIME)
    }

    /// As [`per_run`](Self::per_run), with `idle` in place of the hour.
    pub fn per_run_for(mut self, limits: BudgetLimits, idle: Duration) -> Self {
        self.scopes.runs = Some(PerName::new(limits, Some(idle)));
        self
    }

    /// Also gives these limits to each caller named by [`CallOptions::caller`], over all of its
    /// runs. Calls that name none are one caller.
    pub fn per_caller(mut self, limits: BudgetLimits) -> Self {
        self.scopes.callers = Some(PerName::new(limits, None));
        self
    }

    /// Gives one caller these limits, in place of those of [`per_caller`](Self::per_caller).
    pub fn caller(mut self, name: impl Into<Arc<str>>, limits: BudgetLimits) -> Self {
        (self.scopes.listed_callers).insert(name.into(), Budget::new(limits));
        self
    }

    /// Names the layer in its store. Layers with the same name and store share their budgets, and so
    /// do layers with no name. In a fleet, those share a run that has no period only if its limits are
    /// equal.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.scopes.name = Some(name.into());
        self
    }

    /// Lets calls go on while the store cannot be used. Each process may then spend up to the whole
    /// budget, and stores what it spent once it can. By default such a call is refused.
    pub fn allow_unchecked(mut self, allow: bool) -> Self {
        self.allows_unchecked = allow;
        self
    }

    /// The price of the model with this name, with or without a date at its end. A provider's own
    /// price comes first.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        (Arc::make_mut(&mut self.prices).by_model).insert(model.into(), price);
        self
    }

    /// The price of any call that no other price covers.
    pub fn default_price(mut self, price: Price) -> Self {
        Arc::make_mut(&mut self.prices).default = Some(price);
        self
    }

    /// Replaces the built-in table of prices, or with `None` leaves only the prices that you give.
    #[cfg(feature = "prices")]
    pub fn price_table(mut self, table: impl Into<Option<PriceTable>>) -> Self {
        Arc::make_mut(&mut self.prices).table = table.into();
        self
    }

    /// The budget of a named run that has made a call. It shows this process's share. For a run that
    /// has a caller, use [`balances`](Self::balances).
    pub fn run_budget(&self, name: &str) -> Option<Budget> {
        let options = CallOptions::new().run(name);
        let mut budgets = self.scopes.select(&options);
        budgets.find(|budget| budget.scope == Scope::Run)?.find()
    }

    /// The balances of the layer's budgets that a call with these options is charged to, from the
    /// store if there is one.
    ///
    /// ```
    /// use tower_leeway::{BudgetLayer, BudgetLimits, CallOptions};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// let layer = BudgetLayer::new().per_caller(BudgetLimits::new().calls(100));
    /// let balances = layer.balances(&CallOptions::new().caller("acme")).await?;
    /// assert_eq!(balances.caller.unwrap().calls_left, Some(100));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the store cannot be read.
    pub async fn balances(&self, options: &CallOptions) -> Result<Balances, StoreError> {
        let shared = self.settings.store().or(self.stack_store.get());
        let (mut balances, now) = (Balances::default(), wall_clock());
        for budget in self.scopes.select(options) {
            let of = |tally: &Tally| Balance::of(&budget.limits(), tally, now);
            let balance = match shared.or(self.own_store.as_ref()) {
                Some(store) => of(&store.tally(&budget.stored(&self.scopes, now)).await?),
                None => (budget.find()).map_or_else(|| of(&Tally::default()), |own| own.balance()),
            };
            *match budget.scope {
                Scope::Run => &mut balances.run,
                Scope::Caller => &mut balances.caller,
                Scope::Total => &mut balances.total,
            } = Some(balance);
        }
        Ok(balances)
    }

    #[cfg(feature = "config")]
    pub(crate) fn fleet_run_name(mut self, name: &str) -> Self {
        self.scopes.fleet_run_name = Some(name.into());
        self
    }

    /// Whether the layer's own prices or its table cover the model there.
    #[cfg(feature = "config")]
    pub(crate) fn has_price(&self, to: &crate::inspect::price::Recipient, model: &str) -> bool {
        use crate::inspect::price::PriceList;

        let tier = crate::inspect::tokens::ServiceTier::Standard;
        self.prices.rates(to, Some(model), tier, 0).is_some()
    }

    fn stores<'a>(
        &'a self,
        settings: &'a Settings,
    ) -> impl Iterator<Item = &'a Arc<dyn BudgetStore>> {
        settings.store().into_iter().chain(&self.own_store)
    }

    /// Every budget that the call is charged to, as one.
    fn budget_of(&self, request: &mut Outgoing) -> Result<Option<Budget>, Refusal> {
        // Of two stacked layers, only the outer one charges the budgets that came with the call.
        let own_id = std::ptr::from_ref(self).addr();
        let is_outermost = *request.call.attempt.budget_layer.get_or_insert(own_id) == own_id;
        let options = request.call.options();
        let given = options.attachments.all::<Budget>().filter(|_| is_outermost);
        let mut all = given.fold(None, |inner, outer| Budget::nest(inner, Some(outer)));
        for budget in self.scopes.select(options) {
            all = Budget::nest(all, Some(&budget.open(request.call.started)?));
        }
        Ok(all.or_else(|| self.own_store.as_ref().map(|_| self.unlimited.clone())))
    }

    async fn reserve(&self, request: &mut Outgoing) -> Result<Option<Box<Reservation>>, Refusal> {
        if request.is_free() {
            return Ok(None);
        }
        let budget = self.budget_of(request)?;
        let has_table = cfg!(feature = "prices") && request.call.profile() == Profile::Llm;
        // Of two stacked layers, the inner one uses the outer one's prices unless it has its own.
        let attempt = &mut request.call.attempt;
        let is_wanted = budget.is_some() || has_table;
        if self.prices.are_given() || (is_wanted && attempt.prices.is_none()) {
            attempt.prices = Some(self.prices.clone());
        }
        let Some((budget, pricing)) = budget.and_then(|budget| Some((budget, request.pricing()?)))
        else {
            return Ok(None);
        };
        // Boxed, so that calls with no budget do not carry it.
        let opening = Box::pin(Reservation::open(self, budget, request, pricing));
        opening.await.map(Some)
    }
}

impl Default for BudgetLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl Step for BudgetLayer {
    async fn run<N: Next>(&self, request: &mut Outgoing, next: &N) -> Outcome<N::Error> {
        let reservation = match self.reserve(request).await {
            Ok(reservation) => reservation,
            Err(refusal) => return refusal.into(),
        };
        let mut outcome = next.send(request).await;
        let Some(mut reservation) = reservation else {
            return outcome;
        };
        if !reservation.close() {
            for hold in reservation.settle() {
                hold.settle(request).await;
            }
        } else if request.is_billed_by_usage() {
            // Hooks run in order, so the usage is in the attempt chain by then.
            outcome.on_end(move |_| drop(reservation));
        }
        outcome
    }

    fn attach(&self, settings: &Settings) {
        if let Some(store) = settings.store::<Arc<dyn BudgetStore>>() {
            self.stack_store.get_or_init(|| store.clone());
        }
    }
}

impl fmt::Debug for BudgetLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = |names: &Option<PerName>| names.as_ref().map(|names| names.limits);
        f.debug_struct("BudgetLayer")
            .field("total", &self.scopes.total)
            .field("per_caller", &limits(&self.scopes.callers))
            .field("per_run", &limits(&self.scopes.runs))
            .field("prices", &self.prices)
            .finish_non_exhaustive()
    }
}

//! What a run may spend, and what it has spent.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::Money;
use crate::advice::Reason;
use crate::gate::{Gate, MAX_QUEUE, Slots};
use crate::step::Refusal;

/// The most that one run may spend. What is not set is not limited.
///
/// ```
/// use tower_leeway::{BudgetLimits, Money};
///
/// let limits = BudgetLimits::new().calls(25).tokens(200_000).money(Money::from_cents(50));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BudgetLimits {
    pub(crate) calls: Option<u64>,
    pub(crate) tokens: Option<u64>,
    pub(crate) money: Option<Money>,
}

impl BudgetLimits {
    /// No limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Caps calls. A call counts once, however often it is sent.
    #[must_use]
    pub fn calls(mut self, calls: u64) -> Self {
        self.calls = Some(calls);
        self
    }

    /// Caps input and output tokens together.
    #[must_use]
    pub fn tokens(mut self, tokens: u64) -> Self {
        self.tokens = Some(tokens);
        self
    }

    /// Caps money. A call to a model with no [`Price`](crate::Price) is then refused.
    #[must_use]
    pub fn money(mut self, money: Money) -> Self {
        self.money = Some(money);
        self
    }

    /// Calls, tokens and money, with the greatest number for no limit.
    pub(crate) fn parts(&self) -> [u64; 3] {
        [self.calls, self.tokens, self.money.map(Money::as_nanos)].map(|it| it.unwrap_or(u64::MAX))
    }

    /// The most calls, tokens and money that may be used if `amount` more is to fit; `None` where it
    /// never can. Nothing fits a limit that is used up, since the true cost of a call is known only
    /// afterwards.
    pub(crate) fn most_used_before(&self, amount: Spending) -> [Option<u64>; 3] {
        let (limits, amount) = (self.parts(), amount.parts());
        std::array::from_fn(|part| match (part, limits[part], amount[part]) {
            (0, _, 0) | (_, u64::MAX, _) => Some(u64::MAX),
            (_, limit, amount) => limit.checked_sub(amount.max(1)),
        })
    }

    fn allow(&self, used: Spending, amount: Spending) -> bool {
        std::iter::zip(used.parts(), self.most_used_before(amount))
            .all(|(used, most)| Some(used) <= most)
    }

    /// Whether `wanted` may be reserved, given that `needed` is the part of it that is not a guess.
    pub(crate) fn judge(
        &self,
        tally: &Tally,
        needed: Spending,
        wanted: Spending,
    ) -> Result<Fit, Refusal> {
        let used = tally.spent.plus(tally.reserved);
        // Calls in flight will most likely count; their tokens will most likely shrink.
        let certain = Spending {
            calls: used.calls,
            ..tally.spent
        };
        if !self.allow(certain, needed) {
            let least = Spending {
                calls: needed.calls,
                ..Spending::default()
            };
            let too_large = "What is left does not cover this request with its longest reply.";
            return Err(Refusal {
                cause: self.allow(certain, least).then_some(too_large),
                ..Refusal::new(Reason::BudgetSpent)
            });
        }
        Ok(match used == certain || self.allow(used, wanted) {
            true => Fit::Now,
            false => Fit::OnceSettled,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    Now,
    /// It may fit once calls in flight have settled.
    OnceSettled,
}

/// An amount of calls, tokens and money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spending {
    /// Calls.
    pub calls: u64,
    /// Input and output tokens.
    pub tokens: u64,
    /// Money.
    pub money: Money,
}

impl Spending {
    pub(crate) fn parts(self) -> [u64; 3] {
        [self.calls, self.tokens, self.money.as_nanos()]
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            calls: operation(self.calls, other.calls),
            tokens: operation(self.tokens, other.tokens),
            money: Money::from_nanos(operation(self.money.as_nanos(), other.money.as_nanos())),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// The budget of one agent run. Clones share it.
///
/// Give it to calls with [`CallOptions::budget`](crate::CallOptions::budget) or [`Budget::scope`];
/// a [`BudgetLayer`](crate::BudgetLayer) in the stack enforces it.
///
/// ```
/// use tower_leeway::{Budget, BudgetLimits};
///
/// let run = Budget::calls(25);
/// // What the sub-agent spends also counts against the run.
/// let sub_agent = run.child(BudgetLimits::new().calls(5));
/// assert_eq!(sub_agent.spent().calls, 0);
/// ```
#[derive(Clone)]
pub struct Budget {
    own: Arc<Account>,
    /// This account and all that it is nested in, oldest first, which is also the locking order.
    accounts: SmallVec<[Arc<Account>; 1]>,
}

struct Account {
    id: u64,
    limits: BudgetLimits,
    tally: Mutex<Tally>,
    settled: Notify,
    turnstile: OnceLock<Arc<Gate<Slots>>>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) spent: Spending,
    pub(crate) reserved: Spending,
}

/// Why a reservation was not made.
pub(crate) enum Shortfall {
    Spent(Refusal),
    /// It may fit once calls in flight on this account have settled.
    Reserved(Budget),
}

impl Budget {
    /// A budget with these limits.
    pub fn new(limits: BudgetLimits) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self::of(Arc::new(Account {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            limits,
            tally: Mutex::default(),
            settled: Notify::new(),
            turnstile: OnceLock::new(),
        }))
    }

    /// A budget of so many calls.
    pub fn calls(calls: u64) -> Self {
        Self::new(BudgetLimits::new().calls(calls))
    }

    /// A budget within this one, as for a sub-agent.
    pub fn child(&self, limits: BudgetLimits) -> Self {
        Self::new(limits).within(self)
    }

    /// Runs `future` with every call in it charged to this budget, and to that of any enclosing
    /// scope. Tasks that it spawns need a scope of their own.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        crate::CallOptions::new().budget(self.clone()).scope(future)
    }

    /// What finished calls have cost.
    pub fn spent(&self) -> Spending {
        self.own.tally.lock().spent
    }

    /// What is set aside for calls in flight.
    pub fn reserved(&self) -> Spending {
        self.own.tally.lock().reserved
    }

    fn of(own: Arc<Account>) -> Self {
        let accounts = smallvec::smallvec![own.clone()];
        Self { own, accounts }
    }

    /// This budget, bound by `outer` too.
    fn within(mut self, outer: &Self) -> Self {
        self.accounts.extend(outer.accounts.iter().cloned());
        self.accounts.sort_unstable_by_key(|account| account.id);
        self.accounts.dedup_by_key(|account| account.id);
        self
    }

    /// Whichever of the two there are, as one budget.
    pub(crate) fn nest(inner: Option<Self>, outer: Option<&Self>) -> Option<Self> {
        match (inner, outer) {
            (Some(inner), Some(outer)) => Some(inner.within(outer)),
            (inner, outer) => inner.or_else(|| outer.cloned()),
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.own.id
    }

    /// The id of the outermost budget, which stands for the run.
    pub(crate) fn run_id(&self) -> u64 {
        self.accounts[0].id
    }

    pub(crate) fn limits(&self) -> impl Iterator<Item = &BudgetLimits> {
        self.accounts.iter().map(|account| &account.limits)
    }

    /// Reserves `wanted` in every account or in none, provided that each can still afford `needed`,
    /// the part of it that is not a guess.
    pub(crate) fn reserve(&self, needed: Spending, wanted: Spending) -> Result<(), Shortfall> {
        let mut tallies: SmallVec<[_; 2]> = (self.accounts.iter())
            .map(|account| (account, account.tally.lock()))
            .collect();
        let mut busy = None;
        for (account, tally) in &tallies {
            let fit = account.limits.judge(tally, needed, wanted);
            if fit.map_err(Shortfall::Spent)? == Fit::OnceSettled {
                busy = Some(*account);
            }
        }
        if let Some(account) = busy {
            return Err(Shortfall::Reserved(Self::of(account.clone())));
        }
        for (_, tally) in &mut tallies {
            tally.reserved = tally.reserved.plus(wanted);
        }
        Ok(())
    }

    /// Replaces a reservation with what it came to.
    pub(crate) fn settle(&self, reserved: Spending, cost: Spending) {
        for account in &self.accounts {
            let mut tally = account.tally.lock();
            tally.reserved = tally.reserved.minus(reserved);
            tally.spent = tally.spent.plus(cost);
            drop(tally);
            account.settled.notify_one();
        }
    }

    /// Calls that wait for reservations to settle queue here, and only the first of them watches.
    pub(crate) fn turnstile(&self) -> &Arc<Gate<Slots>> {
        let make = || Arc::new(Gate::new(Slots { free: 1 }, MAX_QUEUE));
        self.own.turnstile.get_or_init(make)
    }

    /// Ends when a reservation has been settled since this last ended.
    pub(crate) async fn settlement(&self) {
        self.own.settled.notified().await;
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget")
            .field("limits", &self.own.limits)
            .field("spent", &self.spent())
            .finish_non_exhaustive()
    }
}

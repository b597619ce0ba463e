//! One pass of a call through its budgets: reserved on the way down, settled on the way up.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use smallvec::SmallVec;

use super::account::{Budget, Shortfall, Ticket};
use super::forecast::Forecast;
use super::limits::Tally;
use super::period::wall_clock;
use super::store::{Charge, Demand, Hold};
use super::{BudgetLayer, refusals};
use crate::call::frame::{Outgoing, Refusal};
use crate::call::gate::Permit;
use crate::call::report::{Attempt, Delivery};
use crate::call::{Record, SharedRecord, WhenFull};
use crate::inspect::price::Pricing;
use crate::inspect::tokens::{ItemizedUsage, Usage};
use crate::util::table::Table;
use crate::util::url::host_label;

/// Dropping it settles it at what the attempt chain shows.
pub(super) struct Reservation {
    budget: Budget,
    ticket: Ticket,
    holds: Vec<Box<dyn Hold>>,
    record: SharedRecord,
    /// The attempts of this pass are those to its provider from this index on, less those that
    /// another pass beside it has been charged for.
    first_attempt: usize,
    /// Once the pass is over, those of its attempts that the provider may have acted on.
    attempts: Option<SmallVec<[usize; 1]>>,
    /// One if this pass is the first to count the call.
    calls: u64,
    is_settled: bool,
    is_uncapped: bool,
    /// What an attempt is charged if it is cancelled.
    unanswered: ItemizedUsage,
    pricing: Pricing,
    reply_sizes: Arc<Table<u64, u64>>,
}

impl Reservation {
    pub(super) async fn open(
        layer: &BudgetLayer,
        budget: Budget,
        request: &Outgoing,
        pricing: Pricing,
    ) -> Result<Box<Self>, Refusal> {
        let calls = u64::from(!Charged::has_call(&request.call.record(), &budget));
        let forecast = Forecast::of(layer, &budget, request, &pricing, calls)?;
        let (needed, ticket) = (forecast.needed, reserve(&budget, request, &forecast).await?);
        let wanted = ticket.reserved;
        let mut reservation = Box::new(Self {
            budget,
            ticket,
            holds: Vec::new(),
            record: request.call.shared.clone(),
            first_attempt: request.call.record().attempts.len(),
            attempts: None,
            calls: 0,
            is_settled: false,
            is_uncapped: request.has_uncapped_output(),
            unanswered: request.unanswered_usage(),
            pricing,
            reply_sizes: layer.reply_sizes.clone(),
        });
        let mut stores = layer.stores(&request.call.settings).peekable();
        if stores.peek().is_none() {
            return Ok(reservation);
        }
        let (now, options, likely) = (wall_clock(), request.call.options(), request.likely_usage());
        let budgets = layer.scopes.select(options);
        let mut demand = Demand {
            budgets: budgets.map(|it| it.stored(&layer.scopes, now)).collect(),
            needed,
            wanted,
            estimate: Charge {
                calls,
                usage: Usage {
                    is_estimate: true,
                    ..likely.summary()
                },
                money: reservation.pricing.cost(&likely).unwrap_or_default(),
                ..reservation.no_charge(None)
            },
            spender: layer.scopes.spender(options, now),
            allows_unchecked: layer.allows_unchecked,
        };
        for store in stores {
            reservation
                .holds
                .push(store.reserve(request, &demand).await?);
            // The first store has checked the call, so a second is there for its history.
            demand.allows_unchecked = true;
        }
        Ok(reservation)
    }

    /// Ends the pass, and counts the call. True if a reply's body may still change the cost.
    pub(super) fn close(&mut self) -> bool {
        let mut record = self.record.lock();
        let provider = &self.pricing.to.provider;
        let is_own = |attempt: &Attempt| provider.is_none() || attempt.provider == *provider;
        let attempts: SmallVec<_> = (self.first_attempt..record.attempts.len())
            .filter(|&index| {
                let attempt = &record.attempts[index];
                // A 5xx that the concurrency layer took for a full server is a call all the same.
                let has_failed = attempt.status.is_some_and(|it| it.is_server_error());
                is_own(attempt)
                    && !Charged::has_attempt(&record, &self.budget, index)
                    && (attempt.delivery.may_have_acted() || has_failed)
            })
            .collect();
        let is_served = |&index: &usize| record.attempts[index].delivery == Delivery::Served;
        let has_reply = attempts.iter().any(is_served);
        if !attempts.is_empty() {
            self.calls = u64::from(!Charged::has_call(&record, &self.budget));
            let Charged(charged) = record.notes.get_or_insert_default();
            charged.extend(attempts.iter().map(|&index| (self.budget.id(), index)));
        }
        drop(record);
        self.attempts = Some(attempts);
        self.budget.count_calls(&mut self.ticket, self.calls);
        has_reply
    }

    /// Settles in this process, and returns the reservations in stores with their charges.
    pub(super) fn settle(&mut self) -> Vec<Box<dyn Hold>> {
        if std::mem::replace(&mut self.is_settled, true) {
            return Vec::new();
        }
        if self.attempts.is_none() {
            self.close();
        }
        let mut cost = Tally::default();
        for (order, index) in self.attempts.take().into_iter().flatten().enumerate() {
            let attempt = self.charged_attempt(index);
            let usage = Usage {
                is_estimate: attempt.is_estimate(),
                ..attempt.usage().unwrap_or_default()
            };
            self.learn_from(&attempt, usage);
            let charge = Charge {
                calls: if order == 0 { self.calls } else { 0 },
                usage,
                money: attempt.cost().unwrap_or_default(),
                ..self.no_charge(Some(&attempt))
            };
            cost.add(&charge.tally());
            self.holds.iter_mut().for_each(|hold| hold.charge(&charge));
        }
        // `close` has counted the call.
        cost.spent.calls = 0;
        self.budget.settle(&self.ticket, &cost);
        std::mem::take(&mut self.holds)
    }

    /// Nothing else charges an attempt that was cancelled, so this does, for the monitor too.
    fn charged_attempt(&self, index: usize) -> Attempt {
        let attempt = &mut self.record.lock().attempts[index];
        if attempt.delivery.may_be_billed() && !attempt.is_charged {
            let mut pricing = self.pricing.clone();
            pricing.price = attempt.price.clone().or(pricing.price);
            attempt.charge(&self.unanswered, pricing.cost(&self.unanswered));
        }
        attempt.clone()
    }

    fn learn_from(&self, attempt: &Attempt, usage: Usage) {
        if self.is_uncapped {
            self.budget.note_reply(usage.output);
        }
        if let Some(id) = attempt.reply_id {
            (self.reply_sizes).get_or_insert(id, tokio::time::Instant::now(), || usage.total());
        }
    }

    fn no_charge(&self, attempt: Option<&Attempt>) -> Charge {
        let to = &self.pricing.to;
        let provider = attempt.map_or(&to.provider, |attempt| &attempt.provider);
        Charge {
            provider: (provider.clone()).unwrap_or_else(|| host_label(&to.uri).into()),
            model: self.pricing.model.clone().unwrap_or_default(),
            calls: 0,
            usage: Usage::default(),
            money: Default::default(),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.settle();
    }
}

/// Reserves in this process. Of the calls that wait for one budget, only the first keeps trying.
async fn reserve(
    budget: &Budget,
    request: &Outgoing,
    forecast: &Forecast<'_>,
) -> Result<Ticket, Refusal> {
    let (call, mut turn) = (&request.call, None);
    loop {
        let busy = match budget.reserve(forecast.needed, forecast.wanted(budget)) {
            Ok(ticket) => return Ok(ticket),
            Err(Shortfall::Reserved(busy)) => busy,
            Err(Shortfall::Spent(refusal)) => return Err(refusal),
        };
        if !matches!(&turn, Some((account, _)) if *account == busy.id()) {
            drop(turn.take());
            let permit =
                Permit::take(Cow::Owned(busy.queue().clone()), call, (), WhenFull::Wait).await;
            turn = Some((busy.id(), permit.map_err(|_| refusals::held_by_others())?));
            continue;
        }
        let settlement = pin!(busy.settlement());
        if call.fails_fast() || call.wait_for_turn("budget", settlement).await.is_err() {
            return Err(refusals::held_by_others());
        }
    }
}

/// Which attempts of a call have been charged: the id of the budget, and the index of the attempt.
#[derive(Clone, Default)]
struct Charged(SmallVec<[(u64, usize); 1]>);

impl Charged {
    fn has_call(record: &Record, budget: &Budget) -> bool {
        (record.notes.get()).is_some_and(|Self(all)| all.iter().any(|(id, _)| *id == budget.id()))
    }

    fn has_attempt(record: &Record, budget: &Budget, index: usize) -> bool {
        (record.notes.get()).is_some_and(|Self(all)| all.contains(&(budget.id(), index)))
    }
}

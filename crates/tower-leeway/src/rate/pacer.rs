//! A quota behind a gate, and a call's passage through it.

use std::sync::Arc;

use tokio::time::Instant;

use super::account::Account;
#[cfg(feature = "ceilings")]
use super::ceiling::Ceilings;
use crate::advice::Reason;
use crate::clock;
use crate::gate::{Blocked, Capacity, Gate, Permit};
use crate::quota::{Cause, Demand, Quota, Ticket, Wait};
use crate::reading::Reading;
use crate::report::Fate;
use crate::step::Finding;
use crate::tokens::Usage;
use crate::{Source, Verdict};

/// The learned quota and the configured ceilings, as one capacity.
pub(super) struct Pacer {
    pub(super) quota: Quota,
    /// How often the quota has been forgotten. Older tickets mean nothing to the present one.
    generation: u32,
    #[cfg(feature = "ceilings")]
    ceilings: Ceilings,
}

#[derive(Clone, Copy)]
pub(super) struct Pass {
    ticket: Ticket,
    generation: u32,
    demand: Demand,
    #[cfg(feature = "ceilings")]
    taken: Instant,
}

impl Pacer {
    pub(super) fn new(quota: Quota, #[cfg(feature = "ceilings")] ceilings: Ceilings) -> Self {
        Self {
            quota,
            generation: 0,
            #[cfg(feature = "ceilings")]
            ceilings,
        }
    }

    pub(super) fn forget(&mut self, now: Instant) {
        self.quota = self.quota.forgotten(now);
        self.generation = self.generation.wrapping_add(1);
    }

    fn tell(&mut self, pass: Pass, event: impl FnOnce(&mut Quota, Ticket)) {
        if pass.generation == self.generation {
            event(&mut self.quota, pass.ticket);
        }
    }

    /// Returns whether the reply's usage is wanted.
    fn answered(&mut self, now: Instant, pass: Pass, reading: &Reading) -> bool {
        self.tell(pass, |quota, ticket| quota.answered(now, ticket, reading));
        let served = reading.verdict == Verdict::Success;
        #[cfg(feature = "ceilings")]
        match served {
            true if self.ceilings.counts_tokens() => return true,
            true => {}
            false => self.ceilings.settle(&pass.demand, 0),
        }
        served && self.quota.wants_usage()
    }
}

impl Capacity for Pacer {
    type Demand = Demand;
    type Ticket = Pass;

    const NAME: &'static str = "quota";

    fn check(&mut self, now: Instant, demand: &Demand) -> Result<(), Blocked> {
        let learned = self.quota.check(now, demand);
        #[cfg(feature = "ceilings")]
        if let Some(wait) = self.ceilings.wait(demand)
            && learned
                .err()
                .is_none_or(|learned| learned.until < wait.until)
        {
            return Err(wait.into());
        }
        Ok(learned?)
    }

    fn take(&mut self, now: Instant, demand: &Demand) -> Pass {
        #[cfg(feature = "ceilings")]
        self.ceilings.spend(demand);
        Pass {
            ticket: self.quota.take(now, demand),
            generation: self.generation,
            demand: *demand,
            #[cfg(feature = "ceilings")]
            taken: now,
        }
    }

    fn release(&mut self, _: Instant, pass: Pass) {
        #[cfg(feature = "ceilings")]
        self.ceilings.refund(&pass.demand, pass.taken.elapsed());
        self.tell(pass, Quota::unsent);
    }
}

impl From<Wait> for Blocked {
    fn from(wait: Wait) -> Self {
        Self {
            recheck_at: Some(wait.until),
            not_before: wait.certain.then_some(wait.until),
            tentative: wait.tentative,
            passable: wait.passable,
            reason: match wait.cause {
                Cause::RateLimited => Reason::RateLimited,
                Cause::CreditSpent => Reason::CreditSpent,
                Cause::Unavailable => Reason::ProviderDown,
            },
        }
    }
}

/// A call that has been handed on. If it is dropped, the provider may have charged for it.
pub(super) struct InFlight(Option<Permit<Pacer>>);

impl InFlight {
    pub(super) fn new(permit: Permit<Pacer>) -> Self {
        Self(Some(permit))
    }

    /// Tells the quota how the call went. Returns a settlement if the reply's usage is wanted.
    pub(super) fn finish(
        mut self,
        account: &Account,
        path: &str,
        finding: &mut Finding,
    ) -> Option<Settlement> {
        let unsent = matches!(finding.fate, Fate::NotSent | Fate::Unreached);
        if !unsent && (finding.fate == Fate::Unknown || finding.source != Source::Upstream) {
            return None;
        }
        let permit = self.0.take().filter(|_| !unsent)?;
        finding.paced = true;
        let (now, reading) = (clock::now(), &finding.reading);
        let named = reading.resource.as_ref();
        let owner = named.and_then(|resource| account.learn_route(path, resource, permit.gate()));
        let (gate, pass, wants_usage) = match owner {
            None => {
                let gate = permit.gate().clone();
                let answer = |pacer: &mut Pacer, pass| (pass, pacer.answered(now, pass, reading));
                let (pass, wants_usage) = permit.redeem(now, answer)?;
                (gate, pass, wants_usage)
            }
            Some(owner) => {
                let demand = permit.redeem(now, |pacer, pass| {
                    pacer.release(now, pass);
                    pass.demand
                })?;
                let (pass, wants_usage) = owner.update(now, |pacer| {
                    let pass = pacer.take(now, &demand);
                    (pass, pacer.answered(now, pass, reading))
                });
                (owner, pass, wants_usage)
            }
        };
        wants_usage.then_some(Settlement { gate, pass })
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take() {
            permit.redeem(clock::now(), |pacer, pass| {
                pacer.tell(pass, Quota::unanswered)
            });
        }
    }
}

/// A served call whose usage is still to come.
pub(super) struct Settlement {
    gate: Arc<Gate<Pacer>>,
    pass: Pass,
}

impl Settlement {
    /// Without a usage the estimate stands.
    pub(super) fn settle(self, usage: Option<Usage>) {
        let Some(usage) = usage else { return };
        self.gate.update(clock::now(), |pacer| {
            #[cfg(feature = "ceilings")]
            pacer.ceilings.settle(&self.pass.demand, usage.total());
            pacer.tell(self.pass, |quota, ticket| quota.settle(ticket, usage));
        });
    }
}

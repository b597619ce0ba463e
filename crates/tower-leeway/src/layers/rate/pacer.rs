//! A learned quota and the configured ceilings, as the capacity behind a gate.

use std::time::Duration;

use tokio::time::Instant;

use super::ceiling::LocalCeilings;
use super::journal::CallResult;
use super::quota::{Cause, Demand, Quota, QuotaStatus, Reply, Ticket, Wait};
use super::sharing::SharedQuota;
use crate::call::Overflow;
use crate::call::advice::Reason;
use crate::call::gate::{Blocked, Capacity};
use crate::inspect::reading::Verdict;
use crate::inspect::tokens::Usage;

pub(super) struct Pacer {
    pub(super) quota: Quota,
    /// How often the quota has been replaced. Older tickets mean nothing to the present one.
    generation: u32,
    ceilings: LocalCeilings,
    /// Its 5xx replies read as a rate limit, but it admits nothing.
    is_down: bool,
    /// In a fleet this decides, and the fields above serve only while the store is out of reach.
    pub(super) shared: Option<Box<SharedQuota>>,
}

/// What a call has been charged, to be handed back with its outcome.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    pub(super) demand: Demand,
    pub(super) taken: Instant,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Local {
        ticket: Ticket,
        generation: u32,
    },
    /// The call's number in a lease from the fleet.
    Lease(u32),
}

impl Pacer {
    pub(super) fn new(
        quota: Quota,
        ceilings: LocalCeilings,
        shared: Option<Box<SharedQuota>>,
    ) -> Self {
        Self {
            quota,
            generation: 0,
            ceilings,
            is_down: false,
            shared,
        }
    }

    /// The model that decides: the fleet's, or else this process's own.
    pub(super) fn model(&self) -> &Quota {
        let shared = self.shared.as_ref().and_then(|shared| shared.quota());
        shared.unwrap_or(&self.quota)
    }

    pub(super) fn status(&self, now: Instant) -> QuotaStatus {
        let shared = self.shared.as_ref().and_then(|shared| shared.status(now));
        shared.unwrap_or_else(|| self.quota.status(now))
    }

    /// Paces by what the fleet knew, and keeps to this process's part of the ceilings.
    pub(super) fn continue_alone(&mut self, known: Quota, members: usize) {
        self.replace_quota(known);
        self.ceilings.divide(members);
    }

    pub(super) fn forget(&mut self, now: Instant) {
        if let Some(shared) = &mut self.shared {
            shared.forget(now);
        }
        self.replace_quota(self.quota.forgotten(now));
    }

    pub(super) fn forget_unreported_limit(&mut self, now: Instant) {
        if let Some(shared) = &mut self.shared {
            shared.forget(now);
        }
        self.quota.forget_unreported_limit();
    }

    /// A call was rejected for want of a slot, as those that were taken for a rate may have been.
    pub(super) fn overflowed(&mut self, now: Instant, overflow: Overflow) {
        match overflow {
            // A fleet's journal can only forget a limit.
            Overflow::Suspected if self.shared.is_none() => {
                self.quota.set_unreported_limit_aside();
            }
            Overflow::Discovered if self.shared.is_none() => self.quota.discard_unreported_limit(),
            Overflow::Suspected | Overflow::Discovered => self.forget_unreported_limit(now),
            Overflow::Known => self.quota.drop_limit_set_aside(),
            Overflow::OnTrial | Overflow::Loading => {}
        }
    }

    /// For a 5xx that reads as a rate limit: whether the server is down, since a limit would have
    /// admitted something. Calls are then no longer held here, so that a breaker sees them fail.
    pub(super) fn is_down(&mut self, now: Instant) -> bool {
        if !self.is_down && self.model().admits_nothing(now) {
            self.is_down = true;
            self.forget_unreported_limit(now);
        }
        self.is_down
    }

    /// Notes how many calls are waiting in this process.
    pub(super) fn set_backlog(&mut self, calls: usize) {
        self.quota.set_backlog(calls);
        if let Some(shared) = &mut self.shared {
            shared.set_backlog(calls);
        }
    }

    /// Takes over a `call` that went through another gate.
    pub(super) fn take_over(&mut self, now: Instant, call: Reservation) -> Reservation {
        // An account's quotas share their local ceilings, which have counted a local call already.
        if let Source::Lease(_) = call.source {
            self.ceilings.charge(&call.demand, now);
        }
        let source = Source::Local {
            ticket: self.quota.take_earlier(now, call.taken, &call.demand),
            generation: self.generation,
        };
        Reservation { source, ..call }
    }

    /// Takes a call that was sent out of the quota. Unlike an unsent one, it still counts against
    /// the local ceilings.
    pub(super) fn disregard(&mut self, now: Instant, call: Reservation) {
        if let Source::Lease(_) = call.source {
            self.release(now, call);
        } else if let Some(ticket) = self.current_ticket(call) {
            self.quota.unsent(ticket);
        }
    }

    /// Learns from a reply, and returns whether its usage is wanted too.
    pub(super) fn answered(&mut self, now: Instant, call: Reservation, reply: Reply<'_>) -> bool {
        let is_served = reply.reading.verdict == Verdict::Success;
        self.is_down = false;
        if let Some(shared) = &mut self.shared {
            // What the fleet missed while the store was out of reach is published on rejoining.
            let is_missed = shared.is_alone() && !is_served;
            if is_missed {
                shared.wake_task();
            }
            let result = CallResult::Answered(reply, call.taken);
            if let Source::Lease(number) = call.source {
                shared.end(now, Some(number), &call.demand, result);
                if is_missed {
                    let ticket = self.quota.take(now, &call.demand);
                    self.quota.answered(now, ticket, reply);
                }
                return is_served && shared.wants_usage();
            }
            // A rejection may come while the process is rejoining, too late for its summary.
            if is_missed || !shared.is_alone() {
                shared.end(now, None, &call.demand, result);
            }
        }
        if let Some(ticket) = self.current_ticket(call) {
            self.quota.answered(now, ticket, reply);
        }
        if !is_served {
            self.ceilings.settle(&call.demand, 0, now);
        }
        is_served && (self.ceilings.counts_tokens() || self.quota.wants_usage())
    }

    /// The call failed or was abandoned after it was sent, so its charge stands.
    pub(super) fn unanswered(&mut self, now: Instant, call: Reservation) {
        if let Some((shared, number)) = self.lease_of(call) {
            shared.end(now, Some(number), &call.demand, CallResult::Unanswered);
        } else if let Some(ticket) = self.current_ticket(call) {
            self.quota.unanswered(ticket);
        }
    }

    /// Replaces a served call's estimate by its real usage.
    pub(super) fn settle(&mut self, now: Instant, call: Reservation, usage: Usage) {
        if let Some((shared, _)) = self.lease_of(call) {
            return shared.settle(now, &call.demand, usage);
        }
        self.ceilings.settle(&call.demand, usage.total(), now);
        if self.current_ticket(call).is_some() {
            self.quota.settle(&call.demand, usage);
        }
    }

    fn replace_quota(&mut self, quota: Quota) {
        self.quota = quota;
        self.generation = self.generation.wrapping_add(1);
    }

    /// The call's ticket, if the present local quota issued it.
    fn current_ticket(&self, call: Reservation) -> Option<Ticket> {
        match call.source {
            Source::Local { ticket, generation } if generation == self.generation => Some(ticket),
            _ => None,
        }
    }

    fn lease_of(&mut self, call: Reservation) -> Option<(&mut SharedQuota, u32)> {
        match call.source {
            Source::Lease(number) => Some((self.shared.as_mut()?, number)),
            Source::Local { .. } => None,
        }
    }
}

impl Capacity for Pacer {
    type Demand = Demand;
    type Ticket = Reservation;

    const NAME: &'static str = "quota";

    fn check(&mut self, now: Instant, demand: &Demand) -> Result<(), Blocked> {
        if let Some(room) = self.shared.as_mut().and_then(|it| it.check(now, demand)) {
            return Ok(room?);
        }
        let learned = self.quota.check(now, demand).err();
        let waits = self.ceilings.wait(demand, now).into_iter().chain(learned);
        let longest = waits.max_by_key(|wait| wait.until);
        longest.map_or(Ok(()), |wait| Err(wait.into()))
    }

    fn take(&mut self, now: Instant, demand: &Demand) -> Reservation {
        let lease = self.shared.as_mut().and_then(|it| it.take(now, demand));
        let charge_locally = || {
            self.ceilings.charge(demand, now);
            Source::Local {
                ticket: self.quota.take(now, demand),
                generation: self.generation,
            }
        };
        Reservation {
            demand: *demand,
            taken: now,
            source: lease.map_or_else(charge_locally, Source::Lease),
        }
    }

    fn release(&mut self, now: Instant, call: Reservation) {
        if let Some((shared, number)) = self.lease_of(call) {
            shared.end(now, Some(number), &call.demand, CallResult::Unsent);
        }
        if let Source::Local { .. } = call.source {
            self.ceilings.refund(&call.demand, now - call.taken, now);
        }
        if let Some(ticket) = self.current_ticket(call) {
            self.quota.unsent(ticket);
        }
    }

    fn last_progress(&self, _: Instant) -> Option<Instant> {
        self.model().last_admitted()
    }

    fn time_per_call(&self, demand: &Demand) -> Option<Duration> {
        let configured = self.ceilings.configured.time_per_call(demand);
        self.model().time_per_call(demand).max(configured)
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

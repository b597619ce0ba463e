//! All that is learned about one account or model, as the capacity behind a gate.

use std::time::Duration;

use tokio::time::Instant;

use super::loading::Loading;
use super::open_calls::{CallId, OpenCalls};
use super::queueing::Queueing;
use super::rejecting::{Finding, Rejecting, Rejection, Response};
use crate::call::Overflow;
use crate::call::advice::Reason;
use crate::call::gate::{Blocked, Capacity};
use crate::layers::concurrency::status::LimitCause;
use crate::util::clock::least;

#[derive(Clone, Copy, Debug)]
pub(in crate::layers::concurrency) struct Demand {
    /// A batch call to a model server on this machine or network.
    pub(super) is_local_batch: bool,
}

#[derive(Debug, Default)]
pub(in crate::layers::concurrency) struct Limiter {
    open: OpenCalls,
    /// Calls that have been given a slot and are not sent yet.
    reserved: usize,
    rejecting: Rejecting,
    queueing: Queueing,
    loading: Option<Loading>,
    last_served: Option<Instant>,
}

impl Limiter {
    pub(super) fn in_flight(&self) -> usize {
        self.open.len()
    }

    /// Whether any call could be held back.
    pub(super) fn restricts(&self) -> bool {
        self.rejecting.restricts() || self.queueing.restricts() || self.loading.is_some()
    }

    /// The limit that rejections have shown.
    pub(super) fn rejection_limit(&self) -> Option<usize> {
        self.rejecting.limit()
    }

    /// The same, once it is past its trial.
    pub(super) fn established_limit(&self) -> Option<usize> {
        self.rejecting.established_limit()
    }

    pub(super) fn assume_limit(&mut self, now: Instant, slots: usize, has_peers: bool) {
        self.rejecting.assume(now, slots, has_peers, &self.open);
    }

    /// The tightest limit, and what shows it.
    pub(super) fn limit(&self, now: Instant) -> Option<(usize, LimitCause)> {
        let loading = self
            .loading
            .as_ref()
            .and_then(|loading| loading.allowance(now));
        let limits = [
            (loading.map(|_| 0), LimitCause::ModelLoading),
            (self.rejecting.limit(), LimitCause::Rejections),
            (self.queueing.limit(), LimitCause::SilentQueue),
        ];
        let known = limits
            .into_iter()
            .filter_map(|(limit, cause)| Some((limit?, cause)));
        known.min_by_key(|(limit, _)| *limit)
    }

    /// Forgets every limit. The calls that are open stay counted.
    pub(super) fn forget(&mut self) {
        (self.rejecting, self.queueing, self.loading) = Default::default();
    }

    pub(super) fn sent(&mut self, now: Instant) -> CallId {
        let call = self.open.add(now);
        self.rejecting.sent(call, &self.open);
        self.queueing.sent(call, &self.open);
        if let Some(loading) = &mut self.loading {
            loading.sent(now);
        }
        call.id
    }

    /// The provider reports quotas, which no model server of one's own does.
    pub(super) fn reports_quotas(&mut self) {
        self.queueing.end_opening();
    }

    /// The call's reply has begun.
    pub(super) fn output(&mut self, now: Instant, id: CallId) {
        if let Some(position) = self.open.position(id) {
            let call = self.open.begin_output(position);
            self.queueing.output(now, call, &self.open);
            (self.loading, self.last_served) = (None, Some(now));
        }
    }

    /// Notes that a call is timing out, which may impose a limit. Returns how long it has been open, if
    /// it went to the server before that was known to queue, and the queue has moved without reaching it.
    pub(super) fn timing_out(&mut self, now: Instant, id: CallId) -> Option<Duration> {
        let call = self.open.get(id).filter(|call| !call.has_output)?;
        let age = now - call.sent;
        if now - self.last_served? >= age / 2 {
            return None;
        }
        self.queueing.timed_out(now, age, &self.open);
        (call.ahead >= 2 * self.queueing.limit()?).then_some(age)
    }

    /// The call has ended, failed or been dropped.
    pub(super) fn ended(&mut self, now: Instant, id: CallId) {
        if let Some(position) = self.open.position(id) {
            self.rejecting.ending(now, &self.open);
            self.open.remove(position, now);
            self.queueing.ended(now, id, &self.open);
        }
    }

    /// Also returns how many of these calls may have been in its way.
    pub(super) fn rejected(
        &mut self,
        now: Instant,
        id: CallId,
        response: Response,
    ) -> (Finding, usize) {
        let Some(rejection) = Rejection::of(id, response, now, &mut self.open) else {
            return Default::default();
        };
        self.queueing.ended(now, id, &self.open);
        let finding = self.rejecting.rejected(&rejection, &self.open);
        (finding, rejection.calls_in_the_way())
    }

    /// The call was rejected for a reason that has nothing to do with slots. Returns when it was sent.
    pub(super) fn rejected_otherwise(&mut self, now: Instant, id: CallId) -> Option<Instant> {
        let call = self.open.remove_rejected(self.open.position(id)?)?;
        self.rejecting.rejected_otherwise();
        self.queueing.ended(now, id, &self.open);
        Some(call.sent)
    }

    pub(super) fn found_loading(
        &mut self,
        now: Instant,
        id: CallId,
        stated_wait: Option<Duration>,
    ) -> Option<Overflow> {
        let sent = self.rejected_otherwise(now, id)?;
        let loading = self.loading.get_or_insert_with(|| Loading::new(now));
        loading.rejected(now, sent, stated_wait);
        (!loading.is_overdue(now)).then_some(Overflow::Loading)
    }
}

impl Capacity for Limiter {
    type Demand = Demand;
    type Ticket = ();

    const NAME: &'static str = "concurrency";

    fn check(&mut self, now: Instant, demand: &Demand) -> Result<(), Blocked> {
        let loading = self
            .loading
            .as_ref()
            .and_then(|loading| loading.allowance(now));
        if let Some((_, recheck_at)) = loading.filter(|(probes, _)| self.reserved >= *probes) {
            return Err(Blocked {
                recheck_at,
                ..Blocked::new(Reason::ProviderDown)
            });
        }
        let taken = self.open.len() + self.reserved;
        let timed = |(calls, until)| (calls, Some(until));
        let allowances = [
            self.rejecting.allowance(now, &self.open),
            self.queueing
                .allowance(now, demand.is_local_batch, &self.open)
                .map(timed),
        ];
        let exhausted = allowances
            .into_iter()
            .flatten()
            .filter(|(calls, _)| taken >= *calls);
        // A time that has passed changed nothing, as when the slots are reserved and not yet used.
        if let Some(recheck_at) = exhausted
            .map(|(_, until)| until.filter(|until| *until > now))
            .reduce(least)
        {
            return Err(Blocked {
                recheck_at,
                ..Blocked::new(Reason::Overloaded)
            });
        }
        let opening = demand
            .is_local_batch
            .then(|| self.queueing.opening_allowance(now, &self.open));
        match opening.flatten() {
            Some((calls, until)) if taken >= calls => Err(Blocked {
                recheck_at: Some(until),
                tentative: true,
                ..Blocked::new(Reason::Overloaded)
            }),
            _ => Ok(()),
        }
    }

    fn take(&mut self, _: Instant, _: &Demand) {
        self.reserved += 1;
    }

    fn release(&mut self, _: Instant, (): ()) {
        self.reserved -= 1;
    }

    /// Waiting behind our own calls, or for a model that is on its way, is not a stall.
    fn last_progress(&self, now: Instant) -> Option<Instant> {
        let is_loading = self
            .loading
            .as_ref()
            .is_some_and(|loading| !loading.is_overdue(now));
        (is_loading || self.open.len() > 0)
            .then_some(now)
            .or(self.last_served)
    }
}

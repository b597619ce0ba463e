//! A bounded queue in front of something scarce: a quota, a concurrency limit or a breaker.
//!
//! Nothing is booked ahead. Whoever changes the capacity admits waiters from the front for as long
//! as there is room, and one timer does so when only time must pass. So urgent calls overtake,
//! cancelling is free, and waiters are never polled while they wait.

mod line;
mod permit;
mod polling;
mod queue;
mod slots;
mod state;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call::advice::Reason;
use crate::call::frame::Refusal;
use crate::call::{Call, Priority};
pub(crate) use line::{Grant, Line};
pub(crate) use permit::Permit;
pub(crate) use polling::{PollQueue, polling_pause};
pub(crate) use slots::Slots;
use state::State;

/// How many calls may wait at one gate, unless a layer is told otherwise.
pub(crate) const MAX_QUEUE: usize = 131_072;

/// The scarce thing: a state machine that is given the time.
pub(crate) trait Capacity: Send + 'static {
    type Demand: Clone + Send + Sync + 'static;
    type Ticket: Send + Sync + 'static;

    /// What a wait for it is called in logs.
    const NAME: &'static str;

    /// Whether a call that has been sent once goes to the front when it comes back.
    const RETRIES_GO_FIRST: bool = true;

    /// Whether there is room now. This may be asked about any waiter, any number of times.
    fn check(&mut self, now: Instant, demand: &Self::Demand) -> Result<(), Blocked>;

    /// Takes the room, right after a check that passed.
    fn take(&mut self, now: Instant, demand: &Self::Demand) -> Self::Ticket;

    /// The permit was dropped without being redeemed.
    fn release(&mut self, now: Instant, ticket: Self::Ticket);

    /// When the provider last admitted a call, if it is known to have. By default a call waits for
    /// as long as that keeps happening.
    fn last_progress(&self, _now: Instant) -> Option<Instant> {
        None
    }

    /// When a call that is still blocked should stop waiting, if that is sooner than its own limits say.
    fn gives_up_at(&self, _demand: &Self::Demand) -> Option<Instant> {
        None
    }

    /// The time that each call like this adds to the queue, if that is known.
    fn time_per_call(&self, _demand: &Self::Demand) -> Option<Duration> {
        None
    }
}

/// Why there is no room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocked {
    /// When to check again, unless the capacity changes first.
    pub(crate) recheck_at: Option<Instant>,
    /// There is certainly no room before this, so callers that cannot wait so long are refused.
    pub(crate) not_before: Option<Instant>,
    /// The lack of room is only caution, so even a call with other choices waits.
    pub(crate) tentative: bool,
    /// The fault lies with this demand, so those behind it may pass.
    pub(crate) passable: bool,
    /// What a refusal says. Nobody waits for a reason that does not pass by itself.
    pub(crate) reason: Reason,
}

impl Blocked {
    /// Until the capacity changes.
    pub(crate) fn new(reason: Reason) -> Self {
        Self {
            recheck_at: None,
            not_before: None,
            tentative: false,
            passable: false,
            reason,
        }
    }

    /// Until a known time.
    pub(crate) fn until(reason: Reason, end: Instant) -> Self {
        Self {
            recheck_at: Some(end),
            not_before: Some(end),
            ..Self::new(reason)
        }
    }

    /// Whether a call that can wait until `limit` waits in vain.
    fn outlasts(&self, limit: Instant) -> bool {
        !self.reason.may_pass() || self.not_before.is_some_and(|end| end > limit)
    }

    fn refusal(&self, now: Instant) -> Refusal {
        // Without the last nanoseconds, which would round a stated two seconds up to three.
        let wait_until = |end: Instant| {
            let wait = end.duration_since(now);
            Duration::new(wait.as_secs(), wait.subsec_micros() * 1000)
        };
        Refusal {
            wait: self.not_before.or(self.recheck_at).map(wait_until),
            ..Refusal::new(self.reason)
        }
    }
}

pub(crate) struct Gate<C: Capacity> {
    state: Mutex<State<C>>,
}

impl<C: Capacity> Gate<C> {
    pub(crate) fn new(capacity: C, max_queue: usize) -> Self {
        Self {
            state: Mutex::new(State::new(capacity, max_queue)),
        }
    }

    /// Reads or changes the capacity, and admits no waiter.
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(&mut C) -> T) -> T {
        read(&mut self.state.lock().capacity)
    }

    /// Shows the capacity what the waiting calls want, in their order.
    pub(crate) fn survey<T>(
        &self,
        look: impl FnOnce(&mut C, &mut dyn Iterator<Item = C::Demand>) -> T,
    ) -> T {
        let state = &mut *self.state.lock();
        let queue = &state.queue;
        let waiters = std::iter::successors(queue.next(None), |(key, ..)| queue.next(Some(*key)));
        let mut demands = waiters.map(|(.., waiter)| waiter.demand.clone());
        look(&mut state.capacity, &mut demands)
    }

    fn last_progress(&self) -> Option<Instant> {
        self.state.lock().capacity.last_progress(Instant::now())
    }

    fn outlook(&self, priority: Priority, demand: &C::Demand) -> Refusal {
        self.state.lock().outlook(Instant::now(), priority, demand)
    }

    /// How many calls are waiting.
    pub(crate) fn waiting(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// Changes the capacity, and admits whoever then has room.
    pub(crate) fn update<T>(self: &Arc<Self>, now: Instant, change: impl FnOnce(&mut C) -> T) -> T {
        self.update_with_backlog(now, |capacity, _| change(capacity))
    }

    fn update_with_backlog<T>(
        self: &Arc<Self>,
        now: Instant,
        change: impl FnOnce(&mut C, usize) -> T,
    ) -> T {
        let mut state = self.state.lock();
        let backlog = state.queue.len();
        let result = change(&mut state.capacity, backlog);
        if !state.is_quiet() {
            state.admit_waiters(self, now);
        }
        result
    }

    /// Takes the room that the call has won already, or else any that nobody has a better claim to.
    #[inline]
    fn try_enter(self: &Arc<Self>, call: &Call, demand: &C::Demand) -> Result<C::Ticket, Blocked> {
        let grant = call.attempt.grant.as_ref();
        if let Some(ticket) = grant.and_then(|grant| grant.take_for(self)) {
            return Ok(ticket);
        }
        let now = Instant::now();
        (self.state.lock()).try_admit(now, call.priority(), demand)
    }
}

impl<C: Capacity> fmt::Debug for Gate<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("of", &C::NAME)
            .finish_non_exhaustive()
    }
}

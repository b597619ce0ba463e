//! A bounded queue in front of something scarce: a quota, a concurrency limit or a breaker.
//!
//! Nothing is booked ahead. Whoever changes the capacity admits waiters from the front for as long
//! as there is room, and one timer does so when only time must pass. So urgent calls overtake,
//! cancelling is free, and waiters are never polled while they wait.

mod line;
mod queue;
mod slots;
mod state;

#[cfg(test)]
mod tests;

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::advice::Reason;
use crate::clock;
use crate::step::{Outgoing, Refusal};
pub(crate) use line::{Grant, Line};
use queue::{Key, Place};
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

    /// Whether there is room now. This may be asked about any waiter, any number of times.
    fn check(&mut self, now: Instant, demand: &Self::Demand) -> Result<(), Blocked>;

    /// Takes the room, right after a check that passed.
    fn take(&mut self, now: Instant, demand: &Self::Demand) -> Self::Ticket;

    /// The permit was dropped without being redeemed.
    fn release(&mut self, now: Instant, ticket: Self::Ticket);
}

/// Why there is no room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blocked {
    /// When to check again, unless the capacity changes first.
    pub(crate) recheck_at: Option<Instant>,
    /// There is certainly no room before this, so callers that cannot wait so long are refused.
    pub(crate) not_before: Option<Instant>,
    /// The lack of room is only caution, so even an impatient call waits.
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

    /// Reads the capacity.
    pub(crate) fn inspect<T>(&self, read: impl FnOnce(&mut C) -> T) -> T {
        read(&mut self.state.lock().capacity)
    }

    /// Shows the capacity what the waiting calls want, in their order.
    #[cfg(feature = "redis")]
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

    /// How many calls are waiting.
    pub(crate) fn waiting(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// Changes the capacity, and admits whoever then has room.
    pub(crate) fn update<T>(self: &Arc<Self>, now: Instant, change: impl FnOnce(&mut C) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.capacity);
        state.admit_waiters(self, now);
        result
    }

    /// Takes room for `request`, waiting for as long as the call may.
    ///
    /// An impatient request is refused instead, with the [`Line`] that it could have joined.
    pub(crate) fn enter(
        self: &Arc<Self>,
        request: &Outgoing,
        demand: C::Demand,
    ) -> impl Future<Output = Result<Permit<C>, Refusal>> {
        self.enter_as(request, demand, request.leg.impatient)
    }

    /// The same, for a gate at which it matters whether another provider could help.
    pub(crate) async fn enter_as(
        self: &Arc<Self>,
        request: &Outgoing,
        demand: C::Demand,
        impatient: bool,
    ) -> Result<Permit<C>, Refusal> {
        if let Some(permit) = request
            .leg
            .grant
            .as_ref()
            .and_then(|grant| grant.take_for(self))
        {
            return Ok(permit);
        }
        match self.try_enter(request, &demand, clock::now()) {
            Ok(permit) => Ok(permit),
            // Boxed, so that calls which never wait do not carry the timer.
            Err(blocked) => Box::pin(self.wait(request, demand, blocked, impatient)).await,
        }
    }

    /// Takes room if there is some and nobody has a better claim to it.
    fn try_enter(
        self: &Arc<Self>,
        request: &Outgoing,
        demand: &C::Demand,
        now: Instant,
    ) -> Result<Permit<C>, Blocked> {
        let ticket = self
            .state
            .lock()
            .try_admit(now, request.priority(), demand)?;
        Ok(Permit::new(self.clone(), ticket))
    }

    /// The refusal for a request that is not to wait here.
    fn bounce(self: &Arc<Self>, demand: C::Demand, blocked: &Blocked, now: Instant) -> Refusal {
        Refusal {
            line: Some(Line::new(self.clone(), demand)),
            ..blocked.refusal(now)
        }
    }

    async fn wait(
        self: &Arc<Self>,
        request: &Outgoing,
        demand: C::Demand,
        mut blocked: Blocked,
        impatient: bool,
    ) -> Result<Permit<C>, Refusal> {
        let now = clock::now();
        let place = Place::of(request, now, impatient || request.fails_fast());
        if !place.gives_up(&blocked) {
            let waiting = pin!(self.join(place, demand.clone(), now));
            blocked = match request.wait(C::NAME, waiting).await {
                Some(Ok(permit)) => return Ok(permit),
                Some(Err(blocked)) => blocked,
                None => self.state.lock().outlook(),
            };
        }
        Err(self.bounce(demand, &blocked, clock::now()))
    }

    fn join(self: &Arc<Self>, place: Place, demand: C::Demand, now: Instant) -> Waiting<C> {
        let (sender, answer) = oneshot::channel();
        let mut state = self.state.lock();
        let key = state.enqueue(place, demand, sender);
        state.admit_waiters(self, now);
        Waiting {
            gate: self.clone(),
            key,
            answer,
        }
    }
}

impl<C: Capacity> fmt::Debug for Gate<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("of", &C::NAME)
            .finish_non_exhaustive()
    }
}

/// Room taken at a gate. Dropping it gives the room back.
pub(crate) struct Permit<C: Capacity> {
    gate: Arc<Gate<C>>,
    ticket: Option<C::Ticket>,
}

impl<C: Capacity> Permit<C> {
    fn new(gate: Arc<Gate<C>>, ticket: C::Ticket) -> Self {
        Self {
            gate,
            ticket: Some(ticket),
        }
    }

    pub(crate) fn gate(&self) -> &Arc<Gate<C>> {
        &self.gate
    }

    pub(crate) fn ticket(&self) -> Option<&C::Ticket> {
        self.ticket.as_ref()
    }

    /// Ends the permit by telling the capacity what became of it.
    pub(crate) fn redeem<T>(
        mut self,
        now: Instant,
        tell: impl FnOnce(&mut C, C::Ticket) -> T,
    ) -> Option<T> {
        let ticket = self.ticket.take()?;
        Some(self.gate.update(now, |capacity| tell(capacity, ticket)))
    }
}

impl<C: Capacity> Drop for Permit<C> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            let now = clock::now();
            self.gate
                .update(now, |capacity| capacity.release(now, ticket));
        }
    }
}

/// A place in the queue. Dropping it leaves the queue, and gives back any room won meanwhile.
struct Waiting<C: Capacity> {
    gate: Arc<Gate<C>>,
    /// `None` once the gate's answer has been taken.
    key: Option<Key>,
    answer: oneshot::Receiver<Result<C::Ticket, Blocked>>,
}

impl<C: Capacity> Future for Waiting<C> {
    type Output = Result<Permit<C>, Blocked>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(cx));
        self.key = None;
        let ticket = answer.unwrap_or(Err(Blocked::new(Reason::Overloaded)))?;
        Poll::Ready(Ok(Permit::new(self.gate.clone(), ticket)))
    }
}

impl<C: Capacity> Drop for Waiting<C> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let (mut state, now) = (self.gate.state.lock(), clock::now());
        state.queue.remove(key);
        if let Ok(Ok(ticket)) = self.answer.try_recv() {
            state.capacity.release(now, ticket);
        }
        state.admit_waiters(&self.gate, now);
    }
}

//! Room at a gate, and the wait for it.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::queue::{Key, Place};
use super::{Blocked, Capacity, Gate, Line};
use crate::advice::Reason;
use crate::clock;
use crate::step::{Outgoing, Refusal};
use crate::table::Held;

/// Room taken at a gate. Dropping it gives the room back.
pub(crate) struct Permit<'a, C: Capacity> {
    gate: Held<'a, Gate<C>>,
    ticket: Option<C::Ticket>,
}

impl<'a, C: Capacity> Permit<'a, C> {
    /// Takes room for `request`, waiting for as long as the call may.
    ///
    /// An `impatient` request is refused instead, with the [`Line`] that it could have joined.
    #[expect(clippy::manual_async_fn, reason = "it would hold each argument twice")]
    pub(crate) fn take(
        gate: Held<'a, Gate<C>>,
        request: &Outgoing,
        demand: C::Demand,
        impatient: bool,
    ) -> impl Future<Output = Result<Self, Refusal>> {
        async move {
            let mut waiting = match gate.try_enter(request, &demand) {
                Ok(ticket) => return Ok(Self::new(gate, ticket)),
                Err(blocked) => {
                    match Waiting::unless_in_vain(&gate, request, &demand, blocked, impatient) {
                        Some(waiting) => waiting,
                        None => return Err(bounce(gate, demand, &blocked)),
                    }
                }
            };
            let blocked = match request.wait(C::NAME, Pin::new(&mut waiting)).await {
                Some(Ok(permit)) => return Ok(permit),
                Some(Err(blocked)) => blocked,
                None => gate.state.lock().outlook(),
            };
            Err(bounce(gate, demand, &blocked))
        }
    }

    fn new(gate: Held<'a, Gate<C>>, ticket: C::Ticket) -> Self {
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

    /// Leaves it to the taker to give the room back.
    pub(super) fn into_ticket(mut self) -> Option<C::Ticket> {
        self.ticket.take()
    }

    /// The same permit, fit to outlive the call's future.
    pub(crate) fn into_owned(mut self) -> Permit<'static, C> {
        Permit {
            gate: Cow::Owned(self.gate().clone()),
            ticket: self.ticket.take(),
        }
    }

    /// Ends the permit by telling the capacity what became of it. `None` if it has ended already.
    pub(crate) fn redeem<T>(
        &mut self,
        now: Instant,
        tell: impl FnOnce(&mut C, C::Ticket) -> T,
    ) -> Option<T> {
        let ticket = self.ticket.take()?;
        Some(self.gate.update(now, |capacity| tell(capacity, ticket)))
    }
}

impl<C: Capacity> Drop for Permit<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let now = clock::now();
            self.redeem(now, |capacity, ticket| capacity.release(now, ticket));
        }
    }
}

/// The refusal for a request that is not to wait here.
#[cold]
fn bounce<C: Capacity>(gate: Held<'_, Gate<C>>, demand: C::Demand, blocked: &Blocked) -> Refusal {
    Refusal {
        line: Some(Line::new(gate.into_owned(), demand)),
        ..blocked.refusal(clock::now())
    }
}

/// A place in the queue. Dropping it leaves the queue, and gives back any room won meanwhile.
pub(super) struct Waiting<C: Capacity> {
    gate: Arc<Gate<C>>,
    /// `None` once the gate's answer has been taken.
    key: Option<Key>,
    answer: oneshot::Receiver<Result<C::Ticket, Blocked>>,
}

impl<C: Capacity> Waiting<C> {
    pub(super) fn join(gate: &Arc<Gate<C>>, place: Place, demand: C::Demand, now: Instant) -> Self {
        let (sender, answer) = oneshot::channel();
        let mut state = gate.state.lock();
        let key = state.enqueue(place, demand, sender);
        state.admit_waiters(gate, now);
        Self {
            gate: gate.clone(),
            key,
            answer,
        }
    }

    #[cold]
    fn unless_in_vain(
        gate: &Arc<Gate<C>>,
        request: &Outgoing,
        demand: &C::Demand,
        blocked: Blocked,
        impatient: bool,
    ) -> Option<Self> {
        let now = clock::now();
        let place = Place::of(request, now, impatient || request.fails_fast());
        (!place.gives_up(&blocked)).then(|| Self::join(gate, place, demand.clone(), now))
    }
}

impl<C: Capacity> Future for Waiting<C> {
    type Output = Result<Permit<'static, C>, Blocked>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(cx));
        self.key = None;
        let ticket = answer.unwrap_or(Err(Blocked::new(Reason::Overloaded)))?;
        Poll::Ready(Ok(Permit::new(Cow::Owned(self.gate.clone()), ticket)))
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

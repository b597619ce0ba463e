//! Room at a gate, and the wait for it.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::queue::{Key, Place};
use super::{Blocked, Capacity, Gate, Grant, Line};
use crate::call::advice::Reason;
use crate::call::frame::Refusal;
use crate::call::{Call, Expired, WhenFull};
use crate::util::table::Held;

/// Room taken at a gate. Dropping it gives the room back.
pub(crate) struct Permit<'a, C: Capacity> {
    gate: Held<'a, Gate<C>>,
    ticket: Option<C::Ticket>,
}

impl<'a, C: Capacity> Permit<'a, C> {
    /// Takes room for `call`, waiting for as long as it may and `when_full` allows. A refusal holds
    /// the [`Line`] that the call could have joined.
    #[expect(clippy::manual_async_fn, reason = "it would hold each argument twice")]
    pub(crate) fn take(
        gate: Held<'a, Gate<C>>,
        call: &Call,
        demand: C::Demand,
        when_full: WhenFull,
    ) -> impl Future<Output = Result<Self, Refusal>> {
        async move {
            let blocked = match gate.try_enter(call, &demand) {
                Ok(ticket) => return Ok(Self::new(gate, ticket)),
                Err(blocked) => blocked,
            };
            // Boxed, so that calls which find room do not carry the wait.
            let waited = Box::pin(wait(&gate, call, &demand, blocked, when_full)).await;
            waited.map_err(|refusal| Refusal {
                line: Some(Line::new(gate.into_owned(), demand)),
                ..refusal
            })
        }
    }

    /// Takes room without asking or queueing, for a call that the lack of it does not concern.
    pub(crate) fn take_now(gate: Held<'a, Gate<C>>, demand: &C::Demand) -> Self {
        let ticket = gate.inspect(|capacity| capacity.take(Instant::now(), demand));
        Self::new(gate, ticket)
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
        self.redeem_with_backlog(now, |capacity, ticket, _| tell(capacity, ticket))
    }

    /// The same, for a capacity that must also know how many calls are waiting.
    pub(crate) fn redeem_with_backlog<T>(
        &mut self,
        now: Instant,
        tell: impl FnOnce(&mut C, C::Ticket, usize) -> T,
    ) -> Option<T> {
        let ticket = self.ticket.take()?;
        Some(
            self.gate
                .update_with_backlog(now, |capacity, backlog| tell(capacity, ticket, backlog)),
        )
    }

    /// Gives the room back now.
    #[inline]
    pub(crate) fn release(&mut self) {
        if self.ticket.is_some() {
            let now = Instant::now();
            self.redeem(now, |capacity, ticket| capacity.release(now, ticket));
        }
    }
}

impl<C: Capacity> Drop for Permit<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

async fn wait<C: Capacity>(
    gate: &Arc<Gate<C>>,
    call: &Call,
    demand: &C::Demand,
    blocked: Blocked,
    when_full: WhenFull,
) -> Result<Permit<'static, C>, Refusal> {
    let mut waiting = {
        let now = Instant::now();
        let place = Place::of(
            call,
            now,
            if call.fails_fast() {
                WhenFull::Refuse
            } else {
                when_full
            },
        );
        if let Some(refusal) = gate.state.lock().refusal_for(&place, demand, &blocked, now) {
            return Err(refusal);
        }
        Waiting::join(gate, place, demand.clone(), now)
    };
    // Room that the call has won at another gate would lie idle meanwhile, and then be out of date.
    call.attempt.grant.iter().for_each(Grant::release);
    let admitted = call
        .wait(C::NAME, Pin::new(&mut waiting), || gate.last_progress())
        .await;
    admitted
        .unwrap_or_else(|Expired(setting)| Err(gate.outlook(call.priority(), demand).by(setting)))
}

/// A place in the queue. Dropping it leaves the queue, and gives back any room won meanwhile.
pub(super) struct Waiting<C: Capacity> {
    gate: Arc<Gate<C>>,
    /// `None` once the gate's answer has been taken.
    key: Option<Key>,
    answer: oneshot::Receiver<Result<C::Ticket, Refusal>>,
}

impl<C: Capacity> Waiting<C> {
    pub(super) fn join(gate: &Arc<Gate<C>>, place: Place, demand: C::Demand, now: Instant) -> Self {
        let (sender, answer) = oneshot::channel();
        let mut state = gate.state.lock();
        let key = state.enqueue(place, demand, sender, now);
        state.admit_waiters(gate, now);
        Self {
            gate: gate.clone(),
            key,
            answer,
        }
    }
}

impl<C: Capacity> Future for Waiting<C> {
    type Output = Result<Permit<'static, C>, Refusal>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(cx));
        self.key = None;
        let ticket = answer.unwrap_or_else(|_| Err(Refusal::new(Reason::Overloaded)))?;
        Poll::Ready(Ok(Permit::new(Cow::Owned(self.gate.clone()), ticket)))
    }
}

impl<C: Capacity> Drop for Waiting<C> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let (mut state, now) = (self.gate.state.lock(), Instant::now());
        state.queue.remove(key);
        if let Ok(Ok(ticket)) = self.answer.try_recv() {
            state.capacity.release(now, ticket);
        }
        state.admit_waiters(&self.gate, now);
    }
}

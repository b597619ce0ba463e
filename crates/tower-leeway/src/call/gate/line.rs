//! Waiting at several gates at once, for whichever frees first.
//!
//! A layer that chooses between providers knows nothing of the gates beneath it. They hand it a
//! [`Line`] when they have no room, and it hands back the [`Grant`] that it won in one of them.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::permit::Waiting;
use super::queue::Place;
use super::{Capacity, Gate, Permit};
use crate::call::frame::Refusal;
use crate::call::{Call, Priority, WhenFull};

type Joined = Pin<Box<dyn Future<Output = Result<Grant, Refusal>> + Send>>;

/// A gate's queue, and what a request wants of that gate.
#[derive(Clone)]
pub(crate) struct Line(Arc<dyn Joinable>);

trait Joinable: Send + Sync {
    fn join(&self, place: Place, now: Instant) -> Joined;
    fn last_progress(&self) -> Option<Instant>;
    fn outlook(&self, priority: Priority) -> Refusal;
}

impl<C: Capacity> Joinable for (Arc<Gate<C>>, C::Demand) {
    fn join(&self, place: Place, now: Instant) -> Joined {
        let waiting = Waiting::join(&self.0, place, self.1.clone(), now);
        Box::pin(async { Ok(Grant(Arc::new(Mutex::new(Some(Box::new(waiting.await?)))))) })
    }

    fn last_progress(&self) -> Option<Instant> {
        self.0.last_progress()
    }

    fn outlook(&self, priority: Priority) -> Refusal {
        self.0.outlook(priority, &self.1)
    }
}

impl Line {
    pub(crate) fn new<C: Capacity>(gate: Arc<Gate<C>>, demand: C::Demand) -> Self {
        Self(Arc::new((gate, demand)))
    }

    /// Waits in all of `lines`, and returns the label of the first to admit the request.
    /// If none will in time, the refusal is that of the one which frees soonest.
    pub(crate) async fn first_of<T: Copy>(
        call: &Call,
        lines: &[(T, Self)],
    ) -> Result<(T, Grant), Refusal> {
        let now = Instant::now();
        let place = Place::of(call, now, WhenFull::Wait);
        let mut joined: Vec<_> = lines
            .iter()
            .map(|entry| (entry, entry.1.0.join(place, now)))
            .collect();
        let mut refusals = Vec::new();
        let race = poll_fn(|cx| {
            let mut winner = None;
            joined.retain_mut(|((label, _), waiting)| {
                if winner.is_none() {
                    match waiting.as_mut().poll(cx) {
                        Poll::Pending => return true,
                        Poll::Ready(Ok(grant)) => winner = Some((*label, grant)),
                        Poll::Ready(Err(refusal)) => refusals.push(refusal),
                    }
                }
                false
            });
            match winner.is_some() || joined.is_empty() {
                true => Poll::Ready(winner),
                false => Poll::Pending,
            }
        });
        let progress = || {
            lines
                .iter()
                .filter_map(|(_, line)| line.0.last_progress())
                .max()
        };
        match call.wait("provider", pin!(race), progress).await {
            Ok(Some(winner)) => return Ok(winner),
            Ok(None) => {}
            Err(expired) => {
                let outlook = |line: &Self| line.0.outlook(call.priority()).by(expired.0);
                refusals.extend(joined.iter().map(|((_, line), _)| outlook(line)));
            }
        }
        Err(Refusal::soonest(refusals))
    }
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Line")
    }
}

/// A permit on its way to the layer whose gate issued it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Grant(Arc<Mutex<Option<Box<dyn Any + Send>>>>);

impl Grant {
    pub(super) fn take_for<C: Capacity>(&self, gate: &Arc<Gate<C>>) -> Option<C::Ticket> {
        let is_ours = |permit: &mut Box<dyn Any + Send>| {
            let permit = permit.downcast_ref::<Permit<'_, C>>();
            permit.is_some_and(|permit| Arc::ptr_eq(permit.gate(), gate))
        };
        let permit = self.0.lock().take_if(is_ours)?;
        permit.downcast::<Permit<'_, C>>().ok()?.into_ticket()
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Gives the room back if no layer has taken it.
    pub(crate) fn release(&self) {
        let permit = self.0.lock().take();
        drop(permit);
    }
}

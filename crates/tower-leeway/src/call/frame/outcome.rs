//! What comes back up through the layers.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use http::Response;

use super::Refusal;
use crate::call::advice::Reason;
use crate::call::body::Body;
use crate::call::report::{Delivery, Source};
use crate::inspect::reading::{Reading, Refill, Verdict};
use crate::inspect::tokens::Usage;

/// Boxed, because every layer passes it up and it is some hundreds of bytes.
pub(crate) struct Outcome<E>(Box<Exchange<E>>);

/// What came back for a request, and what the layers make of it.
pub(crate) struct Exchange<E> {
    pub(crate) reply: Reply<E>,
    pub(crate) class: Classification,
}

pub(crate) enum Reply<E> {
    Response(Response<Body>),
    Error(E),
    /// A refusal. Its response is made only if it reaches the edge of a service.
    Refused,
}

impl<E> Reply<E> {
    pub(crate) fn response_mut(&mut self) -> Option<&mut Response<Body>> {
        match self {
            Self::Response(response) => Some(response),
            _ => None,
        }
    }
}

/// What the layers make of a reply.
#[derive(Clone, Debug)]
pub(crate) struct Classification {
    pub(crate) source: Source,
    pub(crate) delivery: Delivery,
    pub(crate) reading: Reading,
    /// Why a layer refused, or gave up on, the request.
    pub(crate) refusal: Option<Box<Refusal>>,
    pub(crate) provider: Option<Arc<str>>,
    pub(crate) usage: Option<Usage>,
    pub(crate) resend: Resend,
}

/// What the layers beneath would do with a new send of a call that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Resend {
    /// Nothing: it would go straight to the same place.
    #[default]
    Unchecked,
    /// They would hold it until the provider has room.
    Queued,
    /// They would hold it if the provider is down, so retries cannot pile onto an outage.
    Guarded,
    /// They would send it to a provider that this call has not seen fail.
    Elsewhere,
}

impl Classification {
    pub(crate) fn new(source: Source, delivery: Delivery, reading: Reading) -> Self {
        Self {
            source,
            delivery,
            reading,
            refusal: None,
            provider: None,
            usage: None,
            resend: Resend::default(),
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.reading.verdict
    }

    /// Whether a request left for this. Only such outcomes teach a quota or a breaker.
    pub(crate) fn was_sent(&self) -> bool {
        self.delivery != Delivery::NotSent
    }

    /// The refusal of a layer that sent nothing.
    pub(crate) fn turned_away(&self) -> Option<&Refusal> {
        let unsent = self.source == Source::Local && !self.was_sent();
        self.refusal.as_deref().filter(|_| unsent)
    }

    /// How long a new send should wait: as stated, or else until an empty quota has room.
    pub(crate) fn wait(&self) -> Option<Duration> {
        if self.verdict() == Verdict::Success {
            return None;
        }
        let refused = self.refusal.as_ref().and_then(|refusal| refusal.wait);
        let stated = self.reading.retry_after.filter(|wait| !wait.is_zero());
        let empty = self
            .reading
            .quotas
            .iter()
            .filter(|quota| quota.remaining == 0);
        let derived = empty.filter_map(|quota| match (quota.refill, quota.limit) {
            (Refill::Bucket, Some(limit)) => Some(quota.reset?.div_f64(limit.max(2) as f64)),
            _ => quota.reset,
        });
        let derived = derived.filter(|wait| !wait.is_zero() && self.delivery == Delivery::Rejected);
        refused
            .or(stated)
            .or(derived.max())
            .or(self.reading.customary_wait)
    }
}

impl<E> From<Refusal> for Outcome<E> {
    fn from(refusal: Refusal) -> Self {
        Self::new(Reply::Refused, refusal.into())
    }
}

impl From<Refusal> for Classification {
    fn from(refusal: Refusal) -> Self {
        let reading = Reading::new(refusal.reason.verdict());
        Self {
            refusal: Some(Box::new(refusal)),
            ..Self::new(Source::Local, Delivery::NotSent, reading)
        }
    }
}

impl<E> Deref for Outcome<E> {
    type Target = Exchange<E>;

    fn deref(&self) -> &Exchange<E> {
        &self.0
    }
}

impl<E> DerefMut for Outcome<E> {
    fn deref_mut(&mut self) -> &mut Exchange<E> {
        &mut self.0
    }
}

impl<E> Outcome<E> {
    pub(crate) fn new(reply: Reply<E>, class: Classification) -> Self {
        Self(Box::new(Exchange { reply, class }))
    }

    pub(super) fn into_exchange(self) -> Exchange<E> {
        *self.0
    }

    pub(crate) fn response(&self) -> Option<&Response<Body>> {
        match &self.reply {
            Reply::Response(response) => Some(response),
            _ => None,
        }
    }

    /// Whether the reply still holds a connection.
    pub(crate) fn is_open(&self) -> bool {
        self.response()
            .is_some_and(|response| response.body().is_open())
    }

    /// This failure, fit to be kept through a wait. One that holds a connection open is dropped.
    pub(crate) fn kept(self) -> Option<Self> {
        (!self.is_open()).then_some(self)
    }

    /// If a new attempt was turned away for lack of room or time, the provider's last real answer
    /// tells the caller more.
    pub(crate) fn or_earlier(self, earlier: Option<Self>) -> Self {
        match (self.class.turned_away(), earlier) {
            (Some(refusal), Some(mut earlier))
                if refusal.reason != Reason::BudgetSpent && refusal.advice.is_none() =>
            {
                let reading = &mut earlier.class.reading;
                reading.retry_after = refusal.wait.or(reading.retry_after);
                earlier
            }
            _ => self,
        }
    }
}

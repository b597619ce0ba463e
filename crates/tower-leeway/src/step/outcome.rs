//! What comes back up through the layers.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use http::Response;

use crate::advice::Reason;
use crate::body::Scan;
use crate::gate::Line;
use crate::reading::{Reader, Reading, Refill, is_event_stream, is_json};
use crate::report::Fate;
use crate::tokens::{JsonUsage, Usage, usage_in};
use crate::{Body, Source, Verdict};

/// Boxed, because every layer passes it up and it is some hundreds of bytes.
pub(crate) struct Outcome<E>(Box<Answer<E>>);

pub(crate) struct Answer<E> {
    pub(crate) reply: Reply<E>,
    pub(crate) finding: Finding,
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
pub(crate) struct Finding {
    pub(crate) source: Source,
    pub(crate) fate: Fate,
    pub(crate) reading: Reading,
    /// Why a layer refused, or gave up on, the request.
    pub(crate) refusal: Option<Box<Refusal>>,
    pub(crate) provider: Option<Arc<str>>,
    pub(crate) usage: Option<Usage>,
    /// A layer beneath has learned of this rejection, and will hold a new send until there is room.
    pub(crate) paced: bool,
    /// A new send would go to a provider that this call has not seen fail.
    pub(crate) reroutable: bool,
    /// The attempt timed out too soon to say anything of the provider's health.
    pub(crate) hurried: bool,
    /// A layer beneath, which may have seen more of the request, found its outcome unknown.
    pub(crate) unsure: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: Reason,
    pub(crate) wait: Option<Duration>,
    /// A sentence for the advice.
    pub(crate) cause: Option<&'static str>,
    /// The queue that a request which was not to wait could have joined.
    pub(crate) line: Option<Line>,
}

impl Refusal {
    pub(crate) fn new(reason: Reason) -> Self {
        Self {
            reason,
            wait: None,
            cause: None,
            line: None,
        }
    }

    pub(crate) fn because(reason: Reason, cause: &'static str) -> Self {
        Self {
            cause: Some(cause),
            ..Self::new(reason)
        }
    }

    pub(crate) fn deadline() -> Self {
        Self::because(Reason::TimedOut, "Its deadline passed.")
    }
}

impl Finding {
    pub(crate) fn new(source: Source, fate: Fate, reading: Reading) -> Self {
        Self {
            source,
            fate,
            reading,
            refusal: None,
            provider: None,
            usage: None,
            paced: false,
            reroutable: false,
            hurried: false,
            unsure: false,
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.reading.verdict
    }

    /// Whether a request left for this. Only such findings teach a quota or a breaker.
    pub(crate) fn was_sent(&self) -> bool {
        self.fate != Fate::NotSent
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
        let derived = derived.filter(|wait| !wait.is_zero() && self.fate == Fate::Rejected);
        refused
            .or(stated)
            .or(derived.max())
            .or(self.reading.customary_wait)
    }
}

impl<E> From<Refusal> for Outcome<E> {
    fn from(refusal: Refusal) -> Self {
        let reading = Reading::new(refusal.reason.verdict());
        let mut finding = Finding::new(Source::Local, Fate::NotSent, reading);
        finding.refusal = Some(Box::new(refusal));
        Self::new(Reply::Refused, finding)
    }
}

impl<E> Deref for Outcome<E> {
    type Target = Answer<E>;

    fn deref(&self) -> &Answer<E> {
        &self.0
    }
}

impl<E> DerefMut for Outcome<E> {
    fn deref_mut(&mut self) -> &mut Answer<E> {
        &mut self.0
    }
}

impl<E> Outcome<E> {
    pub(crate) fn new(reply: Reply<E>, finding: Finding) -> Self {
        Self(Box::new(Answer { reply, finding }))
    }

    pub(super) fn into_answer(self) -> Answer<E> {
        *self.0
    }

    pub(crate) fn response(&self) -> Option<&Response<Body>> {
        match &self.reply {
            Reply::Response(response) => Some(response),
            _ => None,
        }
    }

    /// Whether this is an event stream that is still running.
    pub(crate) fn is_live_stream(&self) -> bool {
        let live = |r: &Response<Body>| r.body().is_open() && is_event_stream(r.headers());
        self.finding.verdict() == Verdict::Success && self.response().is_some_and(live)
    }

    /// This failure, fit to be kept through a wait. One that holds a connection open is dropped.
    pub(crate) fn kept(self) -> Option<Self> {
        let open = self
            .response()
            .is_some_and(|response| response.body().is_open());
        (!open).then_some(self)
    }

    /// If a new attempt was turned away for lack of room or time, the provider's last real answer
    /// tells the caller more.
    pub(crate) fn or_earlier(self, earlier: Option<Self>) -> Self {
        match (self.finding.turned_away(), earlier) {
            (Some(refusal), Some(mut earlier)) if refusal.reason != Reason::BudgetSpent => {
                let reading = &mut earlier.finding.reading;
                reading.retry_after = refusal.wait.or(reading.retry_after);
                earlier
            }
            _ => self,
        }
    }

    /// Runs `hook` with the reply's usage, if it states any, once the body has ended or is dropped.
    /// That is at once for a reply that is already whole.
    pub(crate) fn on_end(&mut self, hook: impl FnOnce(Option<Usage>) + Send + Sync + 'static) {
        let Answer { reply, finding } = &mut *self.0;
        let Reply::Response(response) = reply else {
            return hook(None);
        };
        let (events, json) = (
            is_event_stream(response.headers()),
            is_json(response.headers()),
        );
        let body = response.body_mut();
        if !body.is_open() {
            let usage = &mut finding.usage;
            *usage = usage.or_else(|| match body.watch() {
                Some(watch) if !matches!(watch.scan, Scan::Nothing) => watch.usage(),
                _ => usage_in(body.whole().filter(|_| json)?),
            });
            return hook(*usage);
        }
        let held = body.held().clone();
        let watch = body.watch_mut();
        if matches!(watch.scan, Scan::Nothing) && (events || json) {
            watch.scan = match events {
                true => Scan::events(Reader::new()),
                false => Scan::Json(JsonUsage::default()),
            };
            watch.catch_up(&held);
        }
        watch.on_end(hook);
    }
}

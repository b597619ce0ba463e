//! The top edge of a service: from an HTTP request to a step, and from its outcome to a response.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::TRAILER;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body as HttpBody;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::outgoing::{asks_a_model, same_bytes};
use super::wire::{Carried, Wire};
use super::{Answer, Leg, Outcome, Outgoing, Refusal, Repeat, Reply, Step};
use crate::advice::{Advice, Reason, forbid_retry};
use crate::call::{Call, CallOptions, Settings};
use crate::clock::Moment;
use crate::monitor::Observed;
use crate::{Body, Report, Source, Verdict};

/// A larger request body is sent once, untouched.
pub(crate) const MAX_REPLAY_BYTES: usize = 32 << 20;

/// The response future of every service in this crate.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<E>(Pin<Box<dyn Future<Output = Result<Response<Body>, E>> + Send>>);

impl<E> ResponseFuture<E> {
    pub(crate) fn new(
        future: impl Future<Output = Result<Response<Body>, E>> + Send + 'static,
    ) -> Self {
        Self(Box::pin(future))
    }
}

impl<E> Future for ResponseFuture<E> {
    type Output = Result<Response<Body>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let _moment = Moment::begin();
        self.0.as_mut().poll(cx)
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// How a service takes a request's body apart and puts it together again.
pub(crate) struct Replay<B> {
    pub(super) open: fn(B) -> Body,
    pub(super) rebuild: fn(Bytes) -> B,
}

/// Has a body of known and moderate size collected, so that it can be read and sent again.
pub(crate) fn replay<B>(request: &Request<B>) -> Option<Replay<B>>
where
    B: HttpBody + From<Bytes> + Send + 'static,
    B::Error: Into<BoxError>,
{
    let size = request.body().size_hint().exact()?;
    let fits = size <= MAX_REPLAY_BYTES as u64 && !request.headers().contains_key(TRAILER);
    fits.then_some(Replay {
        open: Body::new,
        rebuild: B::from,
    })
}

pub(crate) fn serve<T, S, B, R>(
    step: Arc<T>,
    settings: &Settings,
    inner: S,
    request: Request<B>,
    replay: Option<Replay<B>>,
) -> ResponseFuture<S::Error>
where
    T: Step,
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    B: Send + 'static,
    R: HttpBody + Send + 'static,
    R::Error: Into<BoxError>,
{
    let (head, body) = request.into_parts();
    let (request, mut arrival) = arrive(head, settings);
    let (wire, mut unread) = Wire::new(inner, body, replay);
    Observed::new(request, arrival.is_outermost).run(move |mut call| {
        ResponseFuture::new(async move {
            arrival.take_options(&mut call.request);
            if let Some(body) = &mut unread {
                if body.is_open() {
                    let deadline = call.request.deadline();
                    // Boxed, as a body that is not yet in memory is the rare case.
                    Box::pin(body.read_ahead(MAX_REPLAY_BYTES, deadline, |_, _| false)).await;
                }
                if let Err(refusal) = arrival.take_body(&mut call.request, std::mem::take(body)) {
                    return depart(&mut call, &arrival, refusal.into());
                }
            }
            let outcome = pin!(step.run(&mut call.request, &wire)).await;
            // A monitor given to another layer, above or beneath, is known only through a call.
            if let Some(monitor) = call.request.monitor().filter(|_| !arrival.has_monitor) {
                step.show_in(monitor);
                call.request.settings.show_in(monitor);
            }
            depart(&mut call, &arrival, outcome)
        })
    })
}

/// How the request reached this service.
struct Arrival {
    is_outermost: bool,
    has_monitor: bool,
    /// The scope around `Service::call`.
    scoped: Option<Arc<CallOptions>>,
    /// The body that the request's facts were read from.
    known_body: Option<Bytes>,
}

/// Joins the call that a layer above has begun, or begins one.
#[inline]
fn arrive(mut head: Parts, own: &Settings) -> (Outgoing, Arrival) {
    let carried = head.extensions.remove::<Carried>();
    let mut arrival = Arrival {
        is_outermost: carried.is_none(),
        has_monitor: own.monitor().is_some(),
        scoped: None,
        known_body: None,
    };
    let has_idempotency_key = !head.method.is_safe()
        && head
            .headers
            .keys()
            .any(|name| name.as_str() == "idempotency-key");
    let (call, started, settings, leg, options, facts) = match carried {
        Some(mut above) => {
            above.settings.absorb(own);
            let mut record = above.call.record();
            record.claim(above.hand_off);
            record.settings = Some(above.settings.clone());
            drop(record);
            arrival.known_body = above.body;
            (
                above.call,
                above.started,
                above.settings,
                above.leg,
                above.options,
                above.facts,
            )
        }
        None => {
            arrival.scoped = CallOptions::scoped();
            (
                Call::new(),
                Instant::now(),
                own.clone(),
                Leg::default(),
                None,
                OnceLock::new(),
            )
        }
    };
    let request = Outgoing {
        is_inference: asks_a_model(&head),
        head,
        body: None,
        call,
        started,
        settings,
        leg,
        options,
        facts,
        has_idempotency_key,
        keep: false,
    };
    (request, arrival)
}

impl Arrival {
    fn take_options(&mut self, request: &mut Outgoing) {
        if self.is_outermost {
            // The scope may be around the future alone, as when a `Buffer` made the call.
            request.options = self.scoped.take().or_else(CallOptions::scoped);
        }
        if let Some(own) = request.head.extensions.remove::<CallOptions>() {
            request.options = Some(Arc::new(own.over(request.options.as_deref())));
        }
    }

    fn take_body(&mut self, request: &mut Outgoing, body: Body) -> Result<(), Refusal> {
        let Some(bytes) = body.whole() else {
            return Err(
                match body.is_open() && body.held().len() <= MAX_REPLAY_BYTES {
                    true => Refusal::deadline(),
                    false => Refusal::because(
                        Reason::BadRequest,
                        "Its body broke off, or did not end where its size and headers said.",
                    ),
                },
            );
        };
        if !self
            .known_body
            .take()
            .is_some_and(|known| same_bytes(&known, bytes))
        {
            request.facts.take();
        }
        request.body = Some(bytes.clone());
        Ok(())
    }
}

/// Makes the caller's response, with the report attached.
fn depart<E>(
    call: &mut Observed,
    arrival: &Arrival,
    outcome: Outcome<E>,
) -> Result<Response<Body>, E> {
    let (request, Answer { reply, mut finding }) = (&call.request, outcome.into_answer());
    let refusal = finding.refusal.as_deref();
    let reason = refusal
        .map(|refusal| refusal.reason)
        .or(Reason::of(finding.verdict()));
    finding.unsure |= reason.is_some()
        && (request.is_in_doubt()
            || (finding.fate.may_have_acted() && request.repeat() != Repeat::Anywhere));
    let advice = reason.map(|reason| {
        let reason = if finding.unsure {
            Reason::OutcomeUnknown
        } else {
            reason
        };
        let texts = request.settings.hook(|hooks| hooks.advice.clone());
        let cause = refusal.and_then(|refusal| refusal.cause);
        texts
            .unwrap_or_default()
            .advise_with_cause(reason, finding.wait(), cause)
    });
    let answers_errors = || {
        let hooks = request.settings.hooks.as_ref();
        arrival.is_outermost && hooks.is_some_and(|hooks| hooks.answers_errors)
    };
    let reason = advice.as_ref().map(Advice::reason);
    let mut response = match reply {
        // A server would hang up on a body that has broken off, and its client's SDK send again.
        Reply::Response(response)
            if !(advice.is_some() && response.body().is_broken() && answers_errors()) =>
        {
            response
        }
        Reply::Error(error) if !answers_errors() => {
            if let (Some(slot), Some(advice)) = (&request.options().error_advice, advice)
                && arrival.is_outermost
            {
                slot.get_or_init(|| advice);
            }
            call.end(&finding, reason, None);
            return Err(error);
        }
        Reply::Response(_) | Reply::Error(_) | Reply::Refused => {
            finding.source = Source::Local;
            advice
                .as_ref()
                .map(|advice| advice.to_response())
                .unwrap_or_default()
        }
    };
    if let Some(advice) = advice.as_ref().filter(|_| arrival.is_outermost) {
        // An SDK that repeated a call which was already retried here would multiply the retries.
        let retried = finding.verdict() == Verdict::Transient && request.call.record().sends() > 1;
        if retried || !advice.reason().may_pass() {
            forbid_retry(&mut response);
        }
    }
    call.end(&finding, reason, Some(&mut response));
    response.extensions_mut().insert(Report {
        call: call.request.call.clone(),
        finding,
        advice,
    });
    Ok(response)
}

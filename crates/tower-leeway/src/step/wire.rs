//! The bottom edge of a service: one send through the inner service.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body as HttpBody;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::judge::{self, Timing};
use super::shell::Replay;
use super::{Leg, Next, Outcome, Outgoing, Refusal, Repeat};
use crate::advice::Reason;
use crate::call::{Call, CallOptions, HandOff, Settings};
use crate::clock::{self, after, before};
use crate::monitor::AttemptSpan;
use crate::report::Fate;
use crate::tokens::RequestFacts;
use crate::{Body, Profile};

/// The request extension by which a call reaches our layers further down.
#[derive(Clone)]
pub(super) struct Carried {
    pub(super) hand_off: u32,
    pub(super) call: Call,
    pub(super) started: Instant,
    pub(super) settings: Settings,
    pub(super) leg: Leg,
    pub(super) options: Option<Arc<CallOptions>>,
    pub(super) facts: OnceLock<RequestFacts>,
    pub(super) body: Option<Bytes>,
}

pub(super) struct Wire<S, B> {
    /// The inner service, and a body that can be sent only once. The lock spares both from having
    /// to be `Sync`.
    inner: Mutex<(S, Option<B>)>,
    rebuild: Option<fn(Bytes) -> B>,
}

impl<S, B> Wire<S, B> {
    /// Also returns the body, if it is to be collected.
    pub(super) fn new(inner: S, body: B, replay: Option<Replay<B>>) -> (Self, Option<Body>) {
        let (once, unread) = match &replay {
            Some(replay) => (None, Some((replay.open)(body))),
            None => (Some(body), None),
        };
        let wire = Self {
            inner: Mutex::new((inner, once)),
            rebuild: replay.map(|replay| replay.rebuild),
        };
        (wire, unread)
    }

    fn build(&self, request: &mut Outgoing) -> Option<Request<B>> {
        let body = match request.body.clone().zip(self.rebuild) {
            Some((bytes, rebuild)) => rebuild(bytes),
            None => self.inner.lock().1.take()?,
        };
        let head = &mut request.head;
        let mut built = Request::new(body);
        *built.method_mut() = head.method.clone();
        *built.uri_mut() = head.uri.clone();
        *built.version_mut() = head.version;
        if request.keep {
            built.headers_mut().clone_from(&head.headers);
            built.extensions_mut().clone_from(&head.extensions);
        } else {
            std::mem::swap(built.headers_mut(), &mut head.headers);
            std::mem::swap(built.extensions_mut(), &mut head.extensions);
        }
        Some(built)
    }
}

impl<S, B, R> Next for Wire<S, B>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send + 'static,
    B: Send + 'static,
    R: HttpBody + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Error = S::Error;

    async fn send(&self, request: &mut Outgoing) -> Outcome<S::Error> {
        let deadline = request.deadline();
        let mut service = self.inner.lock().0.clone();
        match before(deadline, pin!(poll_fn(|cx| service.poll_ready(cx)))).await {
            Some(Ok(())) => {}
            Some(Err(error)) => return judge::unready(error),
            None => return Refusal::deadline().into(),
        }
        let now = clock::now();
        if now >= deadline {
            return Refusal::deadline().into();
        }
        // Checked here too, since a hedge and a retry may both have seen one send left.
        if request.sends_left() == 0 {
            return Refusal::because(Reason::ProviderDown, "It has had all of its attempts.")
                .into();
        }
        // In a block, so that the future has no room set aside for the request.
        let (hand_off, response) = {
            let Some(mut built) = self.build(request) else {
                return Refusal::because(Reason::BadRequest, "Its body can be sent only once.")
                    .into();
            };
            let hand_off = request.call.hand_off(&request.leg, now);
            built.extensions_mut().insert(carry(request, &hand_off));
            (hand_off, { service }.call(built))
        };
        let timing = Timing {
            sent: now,
            limit: attempt_limit(request, now, deadline),
        };
        let (span, mut outcome) = {
            let mut response = pin!(response);
            let span = AttemptSpan::new(request, &hand_off);
            let mut limit = timing.limit;
            loop {
                let outcome = match before(limit, pin!(span.over(response.as_mut()))).await {
                    Some(Ok(response)) => judge::unjudged(response.map(Body::new)),
                    Some(Err(error)) => judge::error(request, error),
                    // A layer beneath may be queueing the call, and times the real attempt itself.
                    None if limit < deadline && hand_off.is_claimed() => {
                        limit = deadline;
                        continue;
                    }
                    None => timed_out(request, Timing { limit, ..timing }),
                };
                break (span, outcome);
            }
        };
        clock::expire();
        judge::response(request, &mut outcome, timing).await;
        // A stream that said nothing in time is closed, or it would run on and be billed unseen.
        let is_open = |response: &Response<Body>| response.body().is_open();
        if outcome.finding.fate == Fate::Unknown && outcome.response().is_some_and(is_open) {
            outcome = timed_out(request, timing);
        }
        let index = hand_off.finish(|attempt| {
            attempt.verdict = outcome.finding.verdict();
            attempt.fate = outcome.finding.fate;
            attempt.status = outcome.response().map(Response::status);
        });
        span.end(&outcome, index.is_some());
        match index {
            Some(index) => note_usage(request, &mut outcome, index),
            None => request.adopt_inner_settings(),
        }
        outcome
    }
}

fn carry(request: &Outgoing, hand_off: &HandOff<'_>) -> Carried {
    Carried {
        hand_off: hand_off.id,
        call: request.call.clone(),
        started: request.started,
        settings: request.settings.clone(),
        leg: request.leg.clone(),
        options: request.options.clone(),
        facts: request.facts.clone(),
        body: request.facts.get().and_then(|_| request.body.clone()),
    }
}

/// When to give up on an attempt that starts now.
fn attempt_limit(request: &Outgoing, now: Instant, deadline: Instant) -> Instant {
    let timeout = request.limit(|limits| limits.attempt_timeout).or_else(|| {
        // Giving up early helps only where the call can then be sent again.
        let leg = &request.leg;
        let resendable = leg.may_be_resent() && request.repeat() == Repeat::Anywhere;
        resendable.then(|| request.profile().attempt_timeout())?
    });
    timeout.map_or(deadline, |timeout| after(now, timeout).min(deadline))
}

/// The outcome of an attempt that was given up at `timing.limit`.
pub(crate) fn timed_out<E>(request: &Outgoing, timing: Timing) -> Outcome<E> {
    let mut outcome = Outcome::from(match timing.limit >= request.deadline() {
        true => Refusal::deadline(),
        false => Refusal::because(Reason::TimedOut, "The service did not answer."),
    });
    outcome.finding.fate = Fate::Unknown;
    outcome.finding.hurried = timing.is_hurried(request);
    outcome
}

/// Has the reply's usage written into the attempt chain, where anybody could want it.
fn note_usage<E>(request: &Outgoing, outcome: &mut Outcome<E>, index: usize) {
    let wanted = request.profile() == Profile::Llm || request.leg.price.is_some();
    if wanted && request.is_billed_by_usage() && outcome.finding.fate == Fate::Served {
        let call = request.call.clone();
        outcome.on_end(move |usage| call.record().attempts[index].usage = usage);
    }
}
